//! The `pmap` rewrite: nested maps over devices become one program that every device runs.
//!
//! At any depth, one instance is run by a block of consecutive replicas that all hold the same
//! values. A `Pmap` splits that block evenly among its own instances.

mod divergence;

pub(crate) use divergence::varying;

use crate::rows::take;
use std::sync::Arc;
use traxel_ir::{
    Axis, Builder, Collective, DType, Error, HOSTS, Mesh, Op, Pmap, Program, Result, Sharding, Var,
};

/// `program` as each replica runs it: with no `Pmap`, and with collectives only over
/// [`Axis::Replicas`] and [`Axis::Hosts`].
///
/// `program` is what one device of the mesh `instances` computes, and may use the names of its
/// axes. Each instance is run by `copies` consecutive replicas, which take the same arguments and
/// give the same results. `copies` must be a multiple of the program's [`width`].
///
/// `params` say along which axes each parameter may differ. A parameter that is not listed is the
/// same everywhere. Custom derivatives must have been stripped.
pub fn replicate(
    program: &Program,
    instances: &Mesh,
    copies: usize,
    params: &[Sharding],
) -> Result<Program> {
    let needed = width(program)?;
    if !copies.is_multiple_of(needed) {
        let title = format!("a pmap over {needed} devices does not fit a mesh of {copies}");
        return Err(Error::mismatch(title).help("use `shard_map` on that mesh, or `vmap`"));
    }
    let scope = Scope::of(instances, copies);
    if times(instances.size(), copies)? > 1 {
        divergence::of_results(program, &scope, params)?;
    }
    scope.program(program)
}

fn times(a: usize, b: usize) -> Result<usize> {
    a.checked_mul(b)
        .filter(|&product| i32::try_from(product).is_ok())
        .ok_or_else(|| {
            Error::mismatch("these pmaps need more than 2^31 devices")
                .help("use `vmap` for some of them")
        })
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The fewest replicas that every map in `program` can split evenly.
pub fn width(program: &Program) -> Result<usize> {
    let mut total = 1;
    for instruction in program.instructions() {
        let size = if let Op::Pmap(pmap) = &instruction.op {
            pmap.size
        } else {
            1
        };
        for body in instruction.op.programs() {
            let least_multiple = |needed| times(total / gcd(total, needed), needed);
            total = times(size, width(body)?)
                .and_then(least_multiple)
                .map_err(|error| error.at(&instruction.source))?;
        }
    }
    Ok(total)
}

/// One of the maps around an instruction.
struct Scope<'a> {
    name: Option<&'a str>,
    mesh: Option<&'a Mesh>,
    size: usize,
    /// How many replicas run each instance.
    stride: usize,
    outer: Option<&'a Scope<'a>>,
}

/// What a replica holds of a value of the program. Only a map's result has a `row`, and only it may
/// lack `whole`.
#[derive(Clone, Copy)]
struct Value {
    whole: Option<Var>,
    /// The row of this replica's own instance.
    row: Option<Var>,
}

impl Value {
    fn new(whole: Var) -> Value {
        Value {
            whole: Some(whole),
            row: None,
        }
    }

    fn whole(self) -> Var {
        self.whole
            .expect("a result is gathered if anything needs all of it")
    }
}

/// For each value, whether it has a use other than as a mapped operand.
fn needed_whole(program: &Program) -> Vec<bool> {
    let mut needed = vec![false; program.var_count()];
    program
        .results()
        .iter()
        .for_each(|result| needed[result.index()] = true);
    for instruction in program.instructions() {
        for (i, arg) in instruction.args.iter().enumerate() {
            needed[arg.index()] |= !matches!(&instruction.op, Op::Pmap(pmap) if pmap.mapped[i]);
        }
    }
    needed
}

impl<'a> Scope<'a> {
    fn of(instances: &'a Mesh, copies: usize) -> Scope<'a> {
        let size = instances.size();
        Scope {
            name: None,
            mesh: Some(instances),
            size,
            stride: copies,
            outer: None,
        }
    }

    fn enter(&'a self, pmap: &'a Pmap) -> Scope<'a> {
        let name = pmap.name.as_deref();
        let mesh = pmap.mesh.as_ref();
        let size = pmap.size;
        Scope {
            name,
            mesh,
            size,
            stride: self.stride / size,
            outer: Some(self),
        }
    }

    fn axis(&self) -> Axis {
        Axis::Replicas {
            stride: self.stride,
            size: self.size,
        }
    }

    /// The replicas that a collective spans.
    fn find(&self, axis: &Axis) -> Result<Axis> {
        let (name, size) = match axis {
            Axis::Named { name, size } => (&**name, *size),
            Axis::Hosts { .. } => return Ok(axis.clone()),
            Axis::Replicas { .. } => return Err(Error::internal("a program is replicated twice")),
        };
        let bound = |scope: &Scope| {
            let own = (scope.name == Some(name)).then_some((1, scope.size));
            let (stride, size) = own.or_else(|| scope.mesh?.digit(name))?;
            Some(Axis::Replicas {
                stride: stride * scope.stride,
                size,
            })
        };
        match std::iter::successors(Some(self), |scope| scope.outer).find_map(bound) {
            Some(found) if found.size() == size => Ok(found),
            Some(found) => Err(Error::mismatch(format!(
                "a collective over {size} instances is in a pmap of {}",
                found.size()
            ))),
            None => Err(
                Error::mismatch(format!("the axis name `{name}` is not bound"))
                    .help("give this name to an enclosing `pmap` or `vmap`"),
            ),
        }
    }

    /// The axis that a collective is emitted for. The outermost axis of a mesh may be over hosts.
    fn resolve(&self, axis: &Axis) -> Result<Axis> {
        let found = self.find(axis)?;
        let outermost = std::iter::successors(Some(self), |scope| scope.outer).last();
        if let Some(Scope {
            mesh: Some(mesh),
            stride: copies,
            ..
        }) = outermost
            && let Some((stride, size)) = mesh.digit(HOSTS).filter(|_| mesh.hosts() > 1)
            && found
                == (Axis::Replicas {
                    stride: stride * copies,
                    size,
                })
        {
            return Ok(Axis::Hosts { size });
        }
        Ok(found)
    }

    fn program(&self, program: &Program) -> Result<Program> {
        Program::build(program.param_types(), |b, params| {
            self.inline(b, program, params)
        })
    }

    fn inline(&self, b: &mut Builder, program: &Program, args: &[Var]) -> Result<Vec<Var>> {
        let needed = needed_whole(program);
        let args = args.iter().copied().map(Value::new);
        let results = b.translate(program, args, |b, instruction, args| {
            if let Op::Pmap(pmap) = &instruction.op {
                let gathered = instruction
                    .results
                    .iter()
                    .map(|result| needed[result.index()]);
                return self.enter(pmap).map(b, pmap, &args, gathered);
            }
            let args: Vec<_> = args.into_iter().map(Value::whole).collect();
            let results = self
                .op(b, &instruction.op, &args)
                .map_err(|error| error.at(&b.source))?;
            Ok(results.into_iter().map(Value::new).collect())
        })?;
        Ok(results.into_iter().map(Value::whole).collect())
    }

    /// Runs this replica's instance of the map that `self` stands for.
    fn map(
        &self,
        b: &mut Builder,
        pmap: &Pmap,
        args: &[Value],
        gathered: impl Iterator<Item = bool>,
    ) -> Result<Vec<Value>> {
        let collective = |op| Op::Collective {
            op,
            axis: self.axis(),
        };
        let mut index = None;
        let operand = |(arg, &mapped): (&Value, &bool)| match arg.row {
            _ if !mapped => arg.whole(),
            // It comes from a map of this size at this depth, which placed its instances alike.
            Some(row) => row,
            None => {
                let index = *index.get_or_insert_with(|| {
                    let index = b.emit(collective(Collective::Index), &[]);
                    b.reshape(index, &[1])
                });
                take(b, arg.whole(), 0, index)
            }
        };
        let args: Vec<_> = args.iter().zip(&pmap.mapped).map(operand).collect();
        let rows = self.inline(b, &pmap.body, &args)?;
        let result = |(row, gathered): (Var, bool)| Value {
            whole: gathered.then(|| b.emit(collective(Collective::Gather), &[row])),
            row: Some(row),
        };
        Ok(rows.into_iter().zip(gathered).map(result).collect())
    }

    fn op(&self, b: &mut Builder, op: &Op, args: &[Var]) -> Result<Vec<Var>> {
        if let Op::Collective { op, axis } = op {
            let axis = self.resolve(axis)?;
            return Ok(match op {
                // The same step then costs nothing more on one device.
                Collective::Reduce(_) if axis.size() == 1 => args.to_vec(),
                Collective::Index if axis.size() == 1 => vec![b.scalar(DType::I32, 0)],
                _ => b.apply(
                    Op::Collective {
                        op: op.clone(),
                        axis,
                    },
                    args,
                ),
            });
        }
        if matches!(op, Op::Callback(_)) && self.stride > 1 {
            // The index is clamped, so all but the first of an instance's replicas stay silent.
            let axis = Axis::Replicas {
                stride: 1,
                size: self.stride,
            };
            let copy = b.emit(
                Op::Collective {
                    op: Collective::Index,
                    axis,
                },
                &[],
            );
            let call = Program::build(b.types(args), |call, params| {
                call.source = b.source.clone();
                Ok(call.apply(op.clone(), params))
            })?;
            let silent = Program::build(b.types(args), |_, _| Ok(Vec::new()))?;
            let branches = vec![Arc::new(call), Arc::new(silent)];
            return Ok(b.apply(Op::Cond(branches), &[&[copy], args].concat()));
        }
        Ok(b.apply(op.map_programs(|body| self.program(body))?, args))
    }
}
