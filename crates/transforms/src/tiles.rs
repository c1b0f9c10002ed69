//! Pooling windows that lie side by side, which a reshape turns into axes of their own.

use traxel_ir::{Builder, DType, Dims, Range, Var, Window, dims_except};

/// An array seen as `[position, offset, position, offset, ...]`, less the offsets of size 1.
pub(crate) struct Tiles {
    shape: Dims,
    /// The axes of offsets within a window.
    pub(crate) within: Dims,
    /// The shape of the part of the padded array that windows cover.
    pub(crate) covered: Dims,
}

impl Tiles {
    /// `None` if windows overlap or leave gaps. `positions` is the pooled shape.
    pub(crate) fn new(windows: &[Window], positions: &[usize]) -> Option<Tiles> {
        let mut tiles = Tiles {
            shape: Dims::new(),
            within: Dims::new(),
            covered: Dims::new(),
        };
        for (window, &positions) in windows.iter().zip(positions) {
            if window.span() != window.size || (positions > 1 && window.stride != window.size) {
                return None;
            }
            tiles.covered.push(positions * window.size);
            tiles.shape.push(positions);
            if window.size > 1 {
                tiles.within.push(tiles.shape.len());
                tiles.shape.push(window.size);
            }
        }
        Some(tiles)
    }

    /// The padded array, in tiles.
    pub(crate) fn cut(&self, b: &mut Builder, padded: Var) -> Var {
        let covered = b.slice(padded, Range::whole(&self.covered));
        b.reshape(covered, &self.shape)
    }

    /// A pooled array, with each element repeated over its tile.
    pub(crate) fn repeat(&self, b: &mut Builder, pooled: Var) -> Var {
        b.broadcast(
            pooled,
            &self.shape,
            &dims_except(self.shape.len(), &self.within),
        )
    }

    /// Each element's row-major offset within its tile.
    pub(crate) fn offsets(&self, b: &mut Builder, dtype: DType) -> Var {
        let tile: Dims = self.within.iter().map(|&axis| self.shape[axis]).collect();
        let flat = b.iota(dtype, &[tile.iter().product()], 0);
        let offsets = b.reshape(flat, &tile);
        b.broadcast(offsets, &self.shape, &self.within)
    }
}
