//! Refuses collectives that only some of their replicas might reach. The others would wait for
//! them, until XLA aborts the process.

use super::Scope;
use std::ops::Range;
use std::sync::Arc;
use traxel_ir::{Axis, Collective, Control, Error, Mesh, Op, Program, Result, Sharding};

/// The enclosing maps along which something may differ: a bit for each.
type Maps = u64;

/// For each result, the maps along which it may differ. The program is checked too.
///
/// A parameter differs along the axes that its sharding uses.
pub(super) fn of_results(
    program: &Program,
    scope: &Scope,
    params: &[Sharding],
) -> Result<Vec<Maps>> {
    let mut args = vec![0; program.params().len()];
    for (arg, sharding) in args.iter_mut().zip(params) {
        let used = axis_bits(scope).filter(|(name, _)| sharding.uses(name));
        *arg = used.map(|(_, bit)| bit).sum();
    }
    Place { scope, diverged: 0 }.program(program, &args)
}

/// For each result of a `shard_map`'s body, the axes of the mesh along which it may differ.
pub(crate) fn varying(
    body: &Program,
    mesh: &Mesh,
    params: &[Sharding],
) -> Result<Vec<Vec<Arc<str>>>> {
    if super::width(body)? > 1 {
        return Err(
            Error::unsupported("a `shard_map` holds another, or a `pmap`")
                .help("give one mesh all the axes, and use one `shard_map`"),
        );
    }
    let scope = Scope::of(mesh, 1);
    let names = |maps: Maps| {
        let differing = axis_bits(&scope).filter(|(_, bit)| maps & bit != 0);
        differing.map(|(name, _)| name.clone()).collect()
    };
    Ok(of_results(body, &scope, params)?
        .into_iter()
        .map(names)
        .collect())
}

/// The name and the bit of each axis of a map's mesh.
fn axis_bits<'a>(scope: &'a Scope) -> impl Iterator<Item = (&'a Arc<str>, Maps)> {
    scope.mesh.into_iter().flat_map(move |mesh| {
        mesh.axes().iter().filter_map(move |(name, _)| {
            let (stride, size) = mesh.digit(name)?;
            Some((name, digit_bit(stride * scope.stride, size)))
        })
    })
}

/// Each nested axis of two or more instances at least halves the stride, so their bits differ.
fn digit_bit(stride: usize, size: usize) -> Maps {
    if size > 1 { 1 << stride.ilog2() } else { 0 }
}

/// The bit of a map, or the bits of its mesh's axes.
fn bit(scope: &Scope) -> Maps {
    match scope.mesh {
        Some(_) => axis_bits(scope).map(|(_, bit)| bit).sum(),
        None => digit_bit(scope.stride, scope.size),
    }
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
        Place {
            diverged: self.diverged | predicate,
            ..self
        }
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
        if let Op::Collective {
            op: collective,
            axis,
        } = op
        {
            return self.collective(op.name(), collective, axis, any);
        }
        let Some(control) = op.control() else {
            return Ok(vec![any; results]);
        };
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
                    absorbs(
                        &mut results,
                        self.under(args[0]).program(branch, &args[1..])?,
                    );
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
                    pmap.mapped
                        .iter()
                        .map(|&mapped| bit(scope) * Maps::from(mapped)),
                );
                let rows = Place {
                    scope,
                    diverged: self.diverged,
                }
                .program(&pmap.body, &args)?;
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
