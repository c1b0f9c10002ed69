//! A tree as one matrix, so that it travels in one piece and can be cut into equal slices.
//!
//! Each leaf is flattened, padded with zeros and cut into as many rows as there are parts. The
//! leaves' rows lie side by side.

use traxel_tracer::{Tensor, Tree, concatenate, tree};

/// One leaf as `[parts, ...]`.
pub fn rows(leaf: &Tensor, parts: usize) -> Tensor {
    let width = leaf.size().div_ceil(parts);
    leaf.flatten(0).pad([(0, parts * width - leaf.size())], 0).reshape([parts, width])
}

pub fn pack(values: &impl Tree, parts: usize) -> Tensor {
    concatenate(tree::leaves(values).into_iter().map(|leaf| rows(leaf, parts)), 1)
}

/// The tree that [`pack`] made these numbers from, in any shape.
pub fn unpack<T: Tree>(like: &T, packed: &Tensor, parts: usize) -> T {
    let blocks = columns(like, &packed.reshape((parts, -1)), parts);
    tree::zip(&blocks, like, |block, leaf| {
        block.flatten(0).slice(0, ..leaf.size()).reshape(leaf.shape())
    })
}

/// Each leaf's columns of the matrix, or of one of its rows.
pub fn columns<T: Tree>(like: &T, packed: &Tensor, parts: usize) -> T {
    let mut end = 0;
    tree::map(like, |leaf| {
        let start = end;
        end += leaf.size().div_ceil(parts);
        packed.slice(-1, start..end)
    })
}
