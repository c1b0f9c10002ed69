//! Transposes that move the last axis, where their result is stored anyway.
//!
//! They are chosen after every other kernel and loop, since those read through many of them.

use super::call_of;
use super::view::View;
use traxel_ir::{Builder, Op, Var};
use traxel_kernels::Transpose;

/// With fewer elements, XLA is done before a call could start.
const LEAST_ELEMENTS: usize = 1 << 12;
/// With fewer rows or columns, most of each vector would be idle.
const LEAST_SIDE: usize = 8;

/// The kernel's call that gives `y` from its operand, if `y` is such a transpose.
pub(super) fn call(b: &Builder, y: Var) -> Option<Op> {
    let (Op::Transpose(order), &[x]) = b.origin(y)? else {
        return None;
    };
    let ty = b.ty(y);
    if ty.dtype.size() != size_of::<f32>() || ty.count() < LEAST_ELEMENTS {
        return None;
    }
    let view = View::of(b, x).transposed(order);
    let all = Vec::from_iter(0..ty.rank());
    // The operand's last axes, as far as they stay together.
    let last = (0..ty.rank()).find(|&axis| view.strides[axis] == 1 && ty.shape[axis] > 1)?;
    let (first, (rows, _)) =
        (0..=last).find_map(|first| Some((first, view.merged(&all[first..=last])?)))?;
    let kernel = Transpose {
        batch: view.batch(&all[..first])?,
        rows,
        columns: view.batch(&all[last + 1..])?,
    };
    let columns: usize = ty.shape[last + 1..].iter().product();
    (rows.min(columns) >= LEAST_SIDE).then(|| call_of(kernel, b.extract(&[x], &[y])))
}
