//! Ways to call a function that change what is kept or run, and not what is computed.

use crate::{Result, Tree, trace};
use std::sync::Arc;
use traxel_ir::{Call, CallKind, Checkpoint, Op, Program, Source};

/// Gradient checkpointing (rematerialisation): `f`, whose intermediate values reverse mode computes
/// again instead of keeping. It trades time for memory, and changes no result.
///
/// ```
/// use traxel::{Tensor, checkpoint, grad};
///
/// let block = checkpoint(|x: Tensor| x.square().square());
/// let slope = grad(|x: Tensor| block(x))(Tensor::scalar(2f32));
/// assert_eq!(slope.item::<f32>()?, 32.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn checkpoint<A: Tree, O: Tree>(f: impl Fn(A) -> O) -> impl Fn(A) -> O {
    let source = trace::here();
    let op = |body| {
        Op::Checkpoint(Checkpoint {
            body,
            recomputed: false,
        })
    };
    move |args| {
        if trace::is_tracing() {
            as_one_op(op, &f, &args, &source)
        } else {
            f(args)
        }
    }
}

/// `f(args)`. Outside a trace it runs as one cached executable, and not op by op.
#[track_caller]
pub(crate) fn fuse<A: Tree, O: Tree>(args: A, f: impl FnOnce(A) -> O) -> O {
    if trace::is_tracing() {
        f(args)
    } else {
        call("composite", CallKind::Plain, args, f)
    }
}

/// `f(args)` as one op, which a target may have a kernel for. Of any other `kind` than `Plain`, `f`
/// must compute what that says, and capture nothing but scalars.
#[track_caller]
pub(crate) fn call<A: Tree, O: Tree>(
    name: &'static str,
    kind: CallKind,
    args: A,
    f: impl FnOnce(A) -> O,
) -> O {
    as_one_op(
        |body| Op::Call(Call { name, kind, body }),
        f,
        &args,
        &trace::here(),
    )
}

/// Traces `f`, and applies the op that `op` makes of its program.
fn as_one_op<A: Tree, O: Tree>(
    op: impl FnOnce(Arc<Program>) -> Op,
    f: impl FnOnce(A) -> O,
    args: &A,
    source: &Source,
) -> O {
    let (template, closed) = trace::trace(f, args, source);
    let results = closed.map(|closed| {
        let operands = closed.operands(args);
        let results = trace::apply_at(op(closed.program.clone().into()), &operands, source);
        let results = trace::shaped_like(&template, results);
        trace::keep_digits(&results, &operands, || Ok(closed.in_f64()?.program));
        results
    });
    results.unwrap_or_else(|error| crate::tree::failed(&template, error))
}

/// The shapes and types of `f(args)`, as placeholders.
///
/// It builds no program, starts no driver and allocates no array. `args` may hold placeholders.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{eval_shape, random};
///
/// // This layer would take 40 GB.
/// let dense = eval_shape(|key| Dense::new(&key, 100_000, 100_000), random::key(0))?;
/// assert_eq!(dense.weight.shape(), [100_000, 100_000]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn eval_shape<A: Tree, O: Tree>(f: impl FnOnce(A) -> O, args: A) -> Result<O> {
    super::leaves::check(&args)?;
    let result = trace::unstaged(trace::Mode::Shapes, || f(trace::stand_ins(&args)))?;
    super::leaves::check(&result).map(|()| trace::stand_ins(&result))
}
