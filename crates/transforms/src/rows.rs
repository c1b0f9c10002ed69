//! Picking rows by computed indices, which both kinds of map need.

use traxel_ir::{Builder, Op, Var};

/// The rows of `x` along `axis` that `indices`, `i32[batch..., 1]`, name: `[batch..., row...]`.
pub(crate) fn take(b: &mut Builder, x: Var, axis: usize, indices: Var) -> Var {
    let mut sizes = b.shape(x);
    sizes[axis] = 1;
    let blocks = b.emit(
        Op::Gather {
            axes: [axis][..].into(),
            sizes,
        },
        &[x, indices],
    );
    let shape = b
        .ty(blocks)
        .without_axis(b.ty(indices).rank() - 1 + axis)
        .shape;
    b.reshape(blocks, &shape)
}
