//! Fourier transforms, which XLA's CPU back end can run only on arrays in row-major order.

use super::Emitter;
use crate::Workaround;
use crate::hlo::{Attribute, Id};
use traxel_ir::{Fft, Result, Type};

impl Emitter {
    pub(super) fn fft(&mut self, fft: &Fft, x: Id, ty: Type) -> Result<Id> {
        let x = self.in_row_major(x)?;
        let y = self.add("fft", ty, &[x], [Attribute::Fft(fft.clone())]);
        self.in_row_major(y)
    }

    /// `x`, by way of a vector. On a mesh, an all-gather nearby would give it another layout.
    fn in_row_major(&mut self, x: Id) -> Result<Id> {
        let is_on_mesh = self.options.partitioning.is_some() || self.is_manual;
        let ty = self.ty(x);
        if !is_on_mesh || !self.options.uses(Workaround::RowMajorTransforms) || ty.rank() < 2 {
            return Ok(x);
        }
        let flat = self.reshape(x, &[ty.count()]);
        let flat = self.keep_whole(flat, [0]);
        let flat = self.finished(flat)?;
        let flat = self.keep_whole(flat, [0]);
        let whole = self.reshape(flat, &ty.shape);
        Ok(self.keep_whole(whole, 0..ty.rank()))
    }
}
