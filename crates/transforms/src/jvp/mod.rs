//! Forward mode: every value travels with its tangent.
//!
//! A rule applies only linear ops to tangents, and computes their coefficients from primal
//! values alone. That is what lets reverse mode split the result and transpose it.

mod call;
mod control;
mod elementwise;
mod pool;
mod selection;

use crate::flags::{check_floats, keep_results, pick, spread};
use traxel_ir::{
    Builder, CustomLinear, Error, Linearity, Op, Program, ReduceOp, Result, ScatterOp, Var,
};

/// Differentiates `program` by the parameters flagged in `wrt`, in forward mode:
/// `(params..., a tangent for each of those) -> (results..., a tangent for each float result)`.
pub fn jvp(program: &Program, wrt: &[bool]) -> Result<Program> {
    let floats: Vec<_> = program
        .result_types()
        .iter()
        .map(|ty| ty.dtype.is_inexact())
        .collect();
    jvp_of(program, wrt, &floats)
}

/// [`jvp`] with the tangents of only the results flagged in `of`.
pub(crate) fn jvp_of(program: &Program, wrt: &[bool], of: &[bool]) -> Result<Program> {
    let types = program.param_types();
    check_floats(wrt, &types, "parameter")?;
    let both = Program::build(
        [&types[..], &pick(&types, wrt, true)].concat(),
        |b, params| {
            let (primals, tangents) = params.split_at(types.len());
            let results = push_forward(b, program, pair(primals, spread(tangents.to_vec(), wrt)))?;
            let tangents = pick(&results, of, true)
                .into_iter()
                .map(|y| y.tangent_or_zeros(b));
            Ok(results.iter().map(|y| y.primal).chain(tangents).collect())
        },
    )?;
    // A tangent that nothing needs may be one that cannot run, or cannot be transposed.
    keep_results(&both, &vec![true; both.results().len()])
}

/// A value and its tangent. `None` is a zero that is never computed with.
#[derive(Clone, Copy)]
struct Dual {
    primal: Var,
    tangent: Option<Var>,
}

impl Dual {
    fn tangent_or_zeros(self, b: &mut Builder) -> Var {
        self.tangent.unwrap_or_else(|| b.full_like(self.primal, 0))
    }
}

fn pair(primals: &[Var], tangents: Vec<Option<Var>>) -> Vec<Dual> {
    primals
        .iter()
        .zip(tangents)
        .map(|(&primal, tangent)| Dual { primal, tangent })
        .collect()
}

fn primals(duals: &[Dual]) -> Vec<Var> {
    duals.iter().map(|x| x.primal).collect()
}

/// The sum of two tangents or cotangents, either of which may be zero.
pub(crate) fn sum(b: &mut Builder, x: Option<Var>, y: Option<Var>) -> Option<Var> {
    match (x, y) {
        (Some(x), Some(y)) => Some(b.add(x, y)),
        (only, None) | (None, only) => only,
    }
}

fn push_forward(b: &mut Builder, program: &Program, args: Vec<Dual>) -> Result<Vec<Dual>> {
    b.translate(program, args, |b, instruction, args| {
        rule(b, &instruction.op, &args).map_err(|error| error.at(&b.source))
    })
}

fn rule(b: &mut Builder, op: &Op, args: &[Dual]) -> Result<Vec<Dual>> {
    let constant = |b: &mut Builder| {
        let results = b.apply(op.clone(), &primals(args));
        results
            .into_iter()
            .map(|primal| Dual {
                primal,
                tangent: None,
            })
            .collect()
    };
    // For an op with one result, from which `tangent` may compute.
    let with = |b: &mut Builder, tangent: &dyn Fn(&mut Builder, Var) -> Option<Var>| {
        let primal = b.emit(op.clone(), &primals(args));
        vec![Dual {
            primal,
            tangent: tangent(b, primal),
        }]
    };
    // For an op that is linear in its float operands taken together.
    let linear = |b: &mut Builder| {
        with(b, &|b, _| {
            let operand = |x: &Dual| {
                if b.ty(x.primal).dtype.is_inexact() {
                    x.tangent_or_zeros(b)
                } else {
                    x.primal
                }
            };
            let operands: Vec<_> = args.iter().map(operand).collect();
            Some(b.emit(op.clone(), &operands))
        })
    };

    if let Op::CustomLinear(CustomLinear { forward: None, .. }) = op {
        return Err(
            Error::unsupported("forward mode cannot go through `custom_vjp`")
                .help("use reverse mode (`grad`, `vjp`, `jacrev`), or define a `custom_jvp`"),
        );
    }
    if args.iter().all(|x| x.tangent.is_none()) {
        return Ok(constant(b));
    }
    match op.properties().linearity {
        Linearity::Constant => return Ok(constant(b)),
        Linearity::Linear => return Ok(linear(b)),
        Linearity::Bilinear => return Ok(with(b, &|b, _| product(b, op, args[0], args[1]))),
        Linearity::ByRule => {}
    }

    Ok(match op {
        Op::Unary(op) => with(b, &|b, y| elementwise::unary(b, *op, args[0], y)),
        Op::Binary(op) => with(b, &|b, z| elementwise::binary(b, *op, args[0], args[1], z)),
        Op::Scatter {
            op: ScatterOp::Max | ScatterOp::Min,
            axes,
        } => with(b, &|b, y| {
            Some(selection::scatter_extreme(b, axes, args, y))
        }),
        Op::Reduce {
            op: ReduceOp::Max | ReduceOp::Min,
            axes,
        } => with(b, &|b, y| selection::reduce_extreme(b, axes, args[0], y)),
        Op::Reduce {
            op: ReduceOp::Prod,
            axes,
        } => with(b, &|b, y| elementwise::reduce_product(b, axes, args[0], y)),
        Op::Pool { op, windows } => with(b, &|b, y| pool::extreme(b, *op, windows, args[0], y)),
        Op::Sort(axis) => selection::sort(b, *axis, args),

        Op::Scan(scan) => control::scan(b, scan, args)?,
        Op::While(loop_) => control::while_loop(b, loop_, args)?,
        Op::Cond(branches) => control::cond(b, branches, args)?,
        Op::Call(op) => call::rule(b, op, args)?,
        Op::Checkpoint(checkpoint) => control::checkpoint(b, checkpoint, args)?,
        Op::Custom(custom) => control::custom(b, custom, args)?,
        Op::Pmap(pmap) => control::pmap(b, pmap, args)?,

        Op::CustomLinear(CustomLinear {
            forward: Some(body),
            ..
        }) => push_forward(b, body, args.to_vec())?,

        Op::Host(host) => {
            return Err(
                Error::unsupported(format!("`{}` has no derivative", host.name)).help(
                    "give it a rule, as `custom_jvp` does, or apply `stop_gradient` to its \
                     operands",
                ),
            );
        }
        Op::Collective { .. } => {
            return Err(
                Error::unsupported(format!("{} has no derivative", op.name()))
                    .help("apply `stop_gradient` to its operand, or reduce an `all_gather`"),
            );
        }

        Op::Constant(_)
        | Op::Iota { .. }
        | Op::Compare(_)
        | Op::Select
        | Op::Convert(_)
        | Op::Complex
        | Op::Real
        | Op::Imag
        | Op::Bitcast(_)
        | Op::StopGradient
        | Op::Broadcast { .. }
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Reverse(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat(_)
        | Op::Gather { .. }
        | Op::Scatter {
            op: ScatterOp::Set | ScatterOp::Add,
            ..
        }
        | Op::Reduce {
            op: ReduceOp::Sum, ..
        }
        | Op::Dot(_)
        | Op::Conv(_)
        | Op::Fft(_)
        | Op::CustomLinear(CustomLinear { forward: None, .. })
        | Op::Callback(_)
        | Op::Check(_) => unreachable!("{} needs no rule of its own", op.name()),
    })
}

/// The product rule, for an op that is linear in each of its two operands.
fn product(b: &mut Builder, op: &Op, x: Dual, y: Dual) -> Option<Var> {
    let left = x.tangent.map(|t| b.emit(op.clone(), &[t, y.primal]));
    let right = y.tangent.map(|t| b.emit(op.clone(), &[x.primal, t]));
    sum(b, left, right)
}
