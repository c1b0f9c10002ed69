//! Refuses collectives that only some of their replicas might reach. The others would wait for
//! them, until XLA aborts the process.

use super::Scope;
use std::ops::Range;
use std::sync::Arc;
use traxel_ir::{Axis, Collective, Control, Error, Mesh, Op, Program, Result, Sharding};

/// The enclosing maps along which something may differ: a bit for each.
type Maps = u64;

pub(super) fn check(program: &Program, scope: &Scope, uniform: &[bool]) -> Result<()> {
    let param = |i| if uniform.get(i) == Some(&true) { 0 } else { bit(scope) };
    let params: Vec<_> = (0..program.params().len()).map(param).collect();
    Place { scope, diverged: 0 }.program(program, &params).map(drop)
}

/// For each result of a `shard_map`'s body, the axes of the mesh along which it may differ. A parameter differs along
/// those that its sharding uses. The body is checked too.
pub(crate) fn varying(
    body: &Program,
    mesh: &Mesh,
    params: &[Sharding],
) -> Result<Vec<Vec<Arc<str>>>> {
    if super::width(body)? > 1 {
        return Err(Error::unsupported("a `shard_map` holds another, or a `pmap`")
            .help("give one mesh all the axes, and use one `shard_map`"));
    }
    let names = || mesh.axes().iter().map(|axis| &axis.0);
    let of = |name: &str| mesh.digit(name).map_or(0, |(stride, size)| digit_bit(stride, size));
    let param = |it: &Sharding| names().filter(|name| it.uses(name)).map(|name| of(name)).sum();
    let place = Place { scope: &Scope::of(mesh, true), diverged: 0 };
    let results = place.program(body, &Vec::from_iter(params.iter().map(param)))?;
    let named = |maps: Maps| names().filter(|name| maps & of(name) != 0).cloned().collect();
    Ok(results.into_iter().map(named).collect())
}

/// Each nested axis of two or more instances at least halves the stride, so their bits differ.
fn digit_bit(stride: usize, size: usize) -> Maps {
    if size > 1 { 1 << stride.ilog2() } else { 0 }
}

/// That of a map, or those of its mesh's axes.
fn bit(scope: &Scope) -> Maps {
    let Some(mesh) = scope.mesh else { return digit_bit(scope.stride, scope.size) };
    let digits = mesh.axes().iter().filter_map(|axis| mesh.digit(&axis.0));
    digits.map(|(stride, size)| digit_bit(stride * scope.stride, size)).sum()
}

/// Adds `more` to `maps`, and tells whether that changed nothing.
fn absorbs(maps: &mut [Maps], more: impl IntoIterator<Item = Maps>) -> bool {
    maps.iter_mut().zip(more).fold(true, |same, (maps, more)| {
        let before = std::mem::replace(maps, *maps | more);
        same && before == *maps
    })
}

#[derive(Clone, Copy)]
struct Place<'a> {
    scope: &'a Scope<'a>,
    /// The maps whose instances may disagree on whether, or how often, this place is reached.
    diverged: Maps,
}

impl Place<'_> {
    fn under(self, predicate: Maps) -> Self {
        Place { diverged: self.diverged | predicate, ..self }
    }

    fn program(self, program: &Program, args: &[Maps]) -> Result<Vec<Maps>> {
        program.evaluate(args.iter().copied(), |instruction, args| {
            self.op(&instruction.op, args, instruction.results.len())
                .map_err(|error| error.at(&instruction.source))
        })
    }

    /// The results of a loop, whose `step` gives the carries first.
    fn settle(
        mut state: Vec<Maps>,
        carries: Range<usize>,
        step: impl Fn(&[Maps]) -> Result<Vec<Maps>>,
    ) -> Result<Vec<Maps>> {
        loop {
            let mut results = step(&state)?;
            if absorbs(&mut state[carries.clone()], results.iter().copied()) {
                results[..carries.len()].copy_from_slice(&state[carries]);
                return Ok(results);
            }
        }
    }

    fn op(self, op: &Op, mut args: Vec<Maps>, results: usize) -> Result<Vec<Maps>> {
        let any = args.iter().fold(0, |any, arg| any | arg);
        if let Op::Collective { op: collective, axis } = op {
            return self.collective(op.name(), collective, axis, any);
        }
        let Some(control) = op.control() else { return Ok(vec![any; results]) };
        match control {
            Control::Scan(scan) => {
                let carries = scan.constants..scan.constants + scan.carries;
                Self::settle(args, carries, |state| self.program(&scan.body, state))
            }
            Control::While(loop_) => {
                let carries = loop_.constants..args.len();
                Self::settle(args, carries, |state| {
                    let predicate = self.program(&loop_.cond, state)?[0];
                    let inside = self.under(predicate);
                    if inside.diverged != self.diverged {
                        inside.program(&loop_.cond, state)?;
                    }
                    let next = inside.program(&loop_.body, state)?;
                    Ok(next.into_iter().map(|carry| carry | predicate).collect())
                })
            }
            Control::Cond(branches) => {
                let mut results = vec![args[0]; results];
                for branch in branches {
                    absorbs(&mut results, self.under(args[0]).program(branch, &args[1..])?);
                }
                Ok(results)
            }
            Control::Call(call) => self.program(&call.body, &args),
            Control::Checkpoint(checkpoint) => self.program(&checkpoint.body, &args),
            Control::Custom(custom) => self.program(&custom.primal, &args),
            Control::Pmap(pmap) => {
                let scope = &self.scope.enter(pmap);
                absorbs(
                    &mut args,
                    pmap.mapped.iter().map(|&mapped| bit(scope) * Maps::from(mapped)),
                );
                let rows = Place { scope, diverged: self.diverged }.program(&pmap.body, &args)?;
                Ok(rows.into_iter().map(|row| row & !bit(scope)).collect())
            }
        }
    }

    /// `any` is the maps along which the operand may differ.
    fn collective(
        self,
        name: &str,
        collective: &Collective,
        axis: &Axis,
        any: Maps,
    ) -> Result<Vec<Maps>> {
        // Any other axis is the hosts', an enclosing `vmap`'s, or refused later.
        let Ok(Axis::Replicas { stride, size }) = self.scope.find(axis) else {
            return Ok(vec![any]);
        };
        let map = digit_bit(stride, size);
        let (waits_for, result) = match collective {
            Collective::Index => (0, map),
            Collective::Reduce(_) | Collective::Gather => (map, any & !map),
            Collective::ReduceScatter | Collective::AllToAll => (map, any | map),
            // XLA has no groups for this one: all replicas meet at it.
            Collective::Permute(_) => (Maps::MAX, any | map),
        };
        if self.diverged & waits_for == 0 {
            return Ok(vec![result]);
        }
        let title = format!("{name} is in a branch or loop that devices may not all take alike");
        Err(Error::unsupported(title)
            .note("those that reach it would wait forever for those that do not")
            .help(
                "move it out of the `cond` or `while_loop`, or make the devices agree on the \
                   predicate with `psum` or `pmax`",
            ))
    }
}
