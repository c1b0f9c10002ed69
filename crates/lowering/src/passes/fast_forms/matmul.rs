//! A short way for the passes that turn convolutions into matrix products to add one.

use traxel_ir::{Builder, Dims, Dot, Op, Var};

/// `x · y` over one pair of axes, and batched over another if that is given.
pub(super) fn product(
    b: &mut Builder,
    operands: [Var; 2],
    batch: Option<[usize; 2]>,
    contract: [usize; 2],
) -> Var {
    let lists = |pair: [usize; 2]| pair.map(|axis| Dims::from_slice(&[axis]));
    let dot = Dot {
        batch: batch.map(lists).unwrap_or_default(),
        contract: lists(contract),
        precision: Default::default(),
    };
    b.emit(Op::Dot(dot.into()), &operands)
}
