//! How a kernel reads an array in place: before it is widened, transposed or repeated.

use traxel_ir::{Builder, DType, Dims, Op, Range, Var};
use traxel_kernels::Batch;

/// An array as the elements of `stored`, with a stride for each of its axes.
pub(super) struct View {
    pub stored: Var,
    /// Where its first element is. Only a view [`around`](View::around) a slice starts later.
    pub start: usize,
    pub shape: Dims,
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
            start: 0,
            shape,
            strides,
        }
    }

    /// The earliest array that `x` only rearranges, or with `widened` also converts to `f32`.
    pub fn behind(b: &Builder, x: Var, widened: bool) -> View {
        View::earliest(b, x, widened, false)
    }

    /// The earliest array that `x` only rearranges, widens, or is a part of.
    pub fn around(b: &Builder, x: Var) -> View {
        View::earliest(b, x, true, true)
    }

    fn earliest(b: &Builder, x: Var, widened: bool, sliced: bool) -> View {
        let own = View::of(b, x);
        let Some((op, &[source])) = b.origin(x) else {
            return own;
        };
        let behind = || View::earliest(b, source, widened, sliced);
        let widens = *op == Op::Convert(DType::F32) && b.ty(source).dtype.widened() == DType::F32;
        if widened && widens {
            return behind();
        }
        if let Op::Transpose(order) = op {
            return behind().transposed(order);
        }
        if let Op::Broadcast { shape, axes } = op {
            return behind().repeated(shape, axes);
        }
        // A slice that skips along what is left of its last axis is better copied.
        if sliced && let Op::Slice(ranges) = op {
            let part = behind().sliced(ranges);
            let mut axes = part.shape.iter().zip(&part.strides);
            let innermost = axes.rfind(|axis| *axis.0 > 1);
            if innermost.is_none_or(|axis| *axis.1 <= 1) {
                return part;
            }
        }
        if let Op::Reshape(_) = op {
            let inner = behind();
            if let Some(strides) = inner.reshaped(&own.shape) {
                return View {
                    strides,
                    shape: own.shape,
                    ..inner
                };
            }
        }
        own
    }

    pub fn transposed(self, order: &[usize]) -> View {
        View {
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            ..self
        }
    }

    /// Its broadcast to `shape`, in which its own axes are these.
    pub fn repeated(self, shape: &[usize], axes: &[usize]) -> View {
        let mut strides = Dims::from_elem(0, shape.len());
        for (&axis, &stride) in axes.iter().zip(&self.strides) {
            strides[axis] = stride;
        }
        View {
            shape: shape.into(),
            strides,
            ..self
        }
    }

    pub fn sliced(mut self, ranges: &[Range]) -> View {
        for (axis, range) in ranges.iter().enumerate() {
            self.start += range.start * self.strides[axis];
            self.shape[axis] = range.count();
            // The step of a lone element can be any number.
            if range.count() > 1 {
                self.strides[axis] *= range.step;
            }
        }
        self
    }

    /// The size and the stride of each run of `axes` that has one stride, from the innermost out.
    pub fn runs(&self, axes: impl DoubleEndedIterator<Item = usize>) -> Vec<(usize, usize)> {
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
