//! How a kernel reads an array in place: before it is widened, transposed or repeated.

use traxel_ir::{Builder, DType, Dims, Op, Var};
use traxel_kernels::Batch;

/// An array as the elements of `stored`, with a stride for each of its axes.
pub(super) struct View {
    pub stored: Var,
    shape: Dims,
    pub strides: Dims,
}

impl View {
    /// `x` itself.
    pub fn of(b: &Builder, x: Var) -> View {
        let shape = b.shape(x);
        let strides = (0..shape.len())
            .map(|axis| shape[axis + 1..].iter().product())
            .collect();
        View {
            stored: x,
            shape,
            strides,
        }
    }

    /// The earliest array that `x` only rearranges, or with `widened` also converts to `f32`.
    pub fn behind(b: &Builder, x: Var, widened: bool) -> View {
        let own = View::of(b, x);
        let Some((op, &[source])) = b.origin(x) else {
            return own;
        };
        let behind = || View::behind(b, source, widened);
        let widens = *op == Op::Convert(DType::F32) && b.ty(source).dtype.widened() == DType::F32;
        if widened && widens {
            return behind();
        }
        if let Op::Transpose(order) = op {
            let inner = behind();
            let strides = order.iter().map(|&axis| inner.strides[axis]).collect();
            return View {
                stored: inner.stored,
                strides,
                ..own
            };
        }
        if let Op::Broadcast { shape, axes } = op {
            let inner = behind();
            let mut strides = Dims::from_elem(0, shape.len());
            for (&axis, &stride) in axes.iter().zip(&inner.strides) {
                strides[axis] = stride;
            }
            return View {
                stored: inner.stored,
                strides,
                ..own
            };
        }
        if let Op::Reshape(_) = op {
            let inner = behind();
            if let Some(strides) = inner.reshaped(&own.shape) {
                return View {
                    stored: inner.stored,
                    strides,
                    ..own
                };
            }
        }
        own
    }

    /// The size and the stride of each run of `axes` that has one stride, from the innermost out.
    fn runs(&self, axes: impl DoubleEndedIterator<Item = usize>) -> Vec<(usize, usize)> {
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for axis in axes.rev().filter(|&axis| self.shape[axis] > 1) {
            match runs.last_mut() {
                Some((size, stride)) if self.strides[axis] == *size * *stride => {
                    *size *= self.shape[axis]
                }
                _ => runs.push((self.shape[axis], self.strides[axis])),
            }
        }
        runs
    }

    /// The strides of the same elements in another shape, if each of its axes has one.
    fn reshaped(&self, shape: &[usize]) -> Option<Dims> {
        let mut runs = self.runs(0..self.shape.len()).into_iter();
        let mut strides = Dims::new();
        let mut left = 1;
        let mut stride = 1;
        for &size in shape.iter().rev() {
            if left == 1 && size > 1 {
                (left, stride) = runs.next()?;
            }
            if size == 0 || !left.is_multiple_of(size) {
                return None;
            }
            strides.insert(0, stride);
            left /= size;
            stride *= size;
        }
        Some(strides)
    }

    /// The size and the stride of `axes` taken as one, if they have one stride.
    pub fn merged(&self, axes: &[usize]) -> Option<(usize, usize)> {
        match self.runs(axes.iter().copied())[..] {
            [] => Some((1, 1)),
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn batch(&self, axes: &[usize]) -> Option<Batch> {
        let mut batch = Batch {
            sizes: [1; 4],
            strides: [0; 4],
        };
        for (index, run) in self
            .runs(axes.iter().copied())
            .into_iter()
            .rev()
            .enumerate()
        {
            (*batch.sizes.get_mut(index)?, batch.strides[index]) = run;
        }
        Some(batch)
    }
}
