//! NumPy's ops on [`Tensor`], as plain code over the IR's primitives.
//!
//! The IR has no promotion, broadcasting or negative axes, so they are added here. A public op is
//! a call of [`op`] around helpers that return `Result`, and these emit nothing that is a no-op.

mod arguments;
mod binary;
mod complex;
mod counting;
mod create;
mod cumulative;
mod einsum;
mod formulas;
mod fuse;
mod grids;
mod index;
mod join;
mod layout;
mod matrices;
mod memo;
mod missing;
mod operators;
mod pad;
mod power;
mod products;
mod promote;
mod quantiles;
mod reduce;
mod slice;
mod sort;
pub(crate) mod special;
mod split;
mod unary;

pub(crate) use arguments::resolve_axes;
pub(crate) use arguments::resolve_axis;
pub use arguments::{IntoAxes, IntoShape, Keep, NewShape};
pub use cumulative::associative_scan;
pub use einsum::einsum;
pub use grids::{Side, meshgrid, meshgrid_ij};
pub use index::{At, Ellipsis, Indices, NewAxis, OutOfRange};
pub use join::{concatenate, stack};
pub(crate) use layout::common_shape;
pub use pad::PadMode;
pub use products::ProductOptions;
pub use promote::promote_types;
pub(crate) use promote::{as_floats, common, inexact_type};
pub use slice::{Span, Step};

use crate::{Error, Result, Tensor, trace};
use traxel_ir::Op;

/// The body of the public op `name`. Its errors get the caller's line and the operands' types,
/// and outside a trace it is at most one launch.
#[track_caller]
pub(crate) fn op(
    name: &'static str,
    operands: &[&Tensor],
    f: impl FnOnce() -> Result<Tensor>,
) -> Tensor {
    let [result] = op_n(name, operands, || Ok([f()?]));
    result
}

/// `f`, as one launch outside a trace.
pub(crate) fn one_launch(f: impl FnOnce() -> Tensor) -> Result<Tensor> {
    let checked = || {
        let result = f();
        result.check().map(|()| [result])
    };
    fuse::fused("composite", checked).map(|([result], _)| result)
}

/// [`op`], for one that its name and operands decide. Outside a trace, `f` is seldom called.
#[track_caller]
pub(crate) fn plain_op(
    name: &'static str,
    operands: &[&Tensor],
    f: impl FnOnce() -> Result<Tensor>,
) -> Tensor {
    let Some(key) = memo::Key::of(name, operands) else {
        return op(name, operands, f);
    };
    match key.find().map(|memo| memo.run(operands)) {
        Some(Ok(result)) => result,
        Some(Err(error)) => trace::fail(error.at(&trace::here())),
        None => trace::attempt(operands, || {
            let fused = fuse::fused(name, || Ok([f()?]));
            let ([result], launch) = fused.map_err(|error| within(error, name, operands))?;
            launch.inspect(|launch| key.remember(operands, launch, &result));
            Ok(result)
        }),
    }
}

/// [`op`] with several results.
#[track_caller]
pub(crate) fn op_n<const N: usize>(
    name: &'static str,
    operands: &[&Tensor],
    f: impl FnOnce() -> Result<[Tensor; N]>,
) -> [Tensor; N] {
    trace::attempt_n(operands, || {
        Ok(fuse::fused(name, f)
            .map_err(|error| within(error, name, operands))?
            .0)
    })
}

/// An error that has a place comes from a primitive or another op, and names that already.
fn within(error: Error, name: &str, operands: &[&Tensor]) -> Error {
    const MOST_SHOWN: usize = 8;
    if error.location().is_some() {
        return error;
    }
    let mut types: Vec<_> = operands
        .iter()
        .take(MOST_SHOWN)
        .map(|x| x.ty().to_string())
        .collect();
    if operands.len() > MOST_SHOWN {
        types.push(format!("{} more", operands.len() - MOST_SHOWN));
    }
    error.note(match types.as_slice() {
        [] => format!("in `{name}`"),
        [only] => format!("in `{name}` of {only}"),
        [most @ .., last] => format!("in `{name}` of {} and {last}", most.join(", ")),
    })
}

/// Fails with a problem and its fix.
pub(crate) fn refuse<T>(problem: impl Into<String>, help: impl Into<String>) -> Result<T> {
    Err(Error::mismatch(problem).help(help))
}

/// Applies a primitive whose result is as weak as its first operand.
pub(crate) fn emit(op: Op, args: &[&Tensor]) -> Result<Tensor> {
    Ok(trace::apply(op, args)?.with_weak(args[0].is_weak()))
}
