//! Pools: the largest or the mean of each window.

use super::sliding::{Padding, PerAxis, Sliding, fits_layout, positions, spatial_letters};
use crate::trace::{apply, attempt};
use crate::transforms::fuse;
use crate::{DType, Error, Result, Tensor};
use traxel_ir::{Dims, Op, ReduceOp, Window};

/// The window of [`max_pool`] or [`avg_pool`], and how it slides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct PoolOptions {
    window: Dims,
    sliding: Sliding,
    layout: Option<String>,
    count_padding: bool,
}

impl PoolOptions {
    /// A window with a size for each spatial axis, that moves by its own size, with no padding.
    /// The input is `[batch..., spatial..., channels]`, with any number of batch axes.
    pub fn new(window: impl AsRef<[usize]>) -> Self {
        let sliding = Sliding::new(window.as_ref().into());
        let window = window.as_ref().into();
        PoolOptions {
            window,
            sliding,
            layout: None,
            count_padding: true,
        }
    }

    /// The distance between the window's positions.
    pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
        self.sliding.stride = stride.into();
        self
    }

    /// What goes around the input: the least value for a maximum, and zeros for a mean.
    pub fn padding(mut self, padding: Padding) -> Self {
        self.sliding.padding = padding;
        self
    }

    /// The distance between the window's elements.
    pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
        self.sliding.dilation = dilation.into();
        self
    }

    /// The order of axes, such as `"NCHW"`. Letters other than `N` and `C` are spatial.
    pub fn layout(self, layout: &str) -> Self {
        Self {
            layout: Some(layout.into()),
            ..self
        }
    }

    /// Whether padding counts among the elements that [`avg_pool`] divides by. By default it does.
    pub fn count_padding(self, count_padding: bool) -> Self {
        Self {
            count_padding,
            ..self
        }
    }

    /// A window for every axis of `x`.
    fn windows(&self, op: &str, x: &Tensor) -> Result<Vec<Window>> {
        let rank = x.rank();
        let spatial = self.window.len();
        let axes: Dims = match &self.layout {
            None => (rank.saturating_sub(spatial + 1)..rank.saturating_sub(1)).collect(),
            Some(layout) => {
                fits_layout(op, x, layout)?;
                let wanted = format!("NC{}", spatial_letters(layout, "NC"));
                positions(op, layout, &wanted)?[2..].into()
            }
        };
        if axes.len() != spatial {
            let title = format!(
                "{op} cannot slide a window {:?} over {}",
                self.window,
                x.ty()
            );
            return Err(Error::mismatch(title)
                .help("give the window a size for each axis but those of batch and channels"));
        }
        let sizes: Dims = axes.iter().map(|&axis| x.shape()[axis]).collect();
        let mut windows = vec![Window::UNIT; rank];
        for (axis, window) in
            axes.into_iter()
                .zip(self.sliding.windows(op, &self.window, &sizes)?)
        {
            windows[axis] = window;
        }
        Ok(windows)
    }
}

/// The largest element of each window. The gradient goes to the first of those that tie.
///
/// ```
/// use traxel::nn::{self, PoolOptions};
/// use traxel::Tensor;
///
/// let image = Tensor::new(&[1f32, 2.0, 3.0, 6.0], [1, 2, 2, 1]);
/// let window = PoolOptions::new([2, 2]);
/// assert_eq!(nn::max_pool(&image, &window).item::<f32>()?, 6.0);
/// assert_eq!(nn::avg_pool(&image, &window).item::<f32>()?, 3.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn max_pool(x: &Tensor, options: &PoolOptions) -> Tensor {
    attempt(&[x], || {
        apply(
            Op::Pool {
                op: ReduceOp::Max,
                windows: options.windows("max_pool", x)?,
            },
            &[x],
        )
    })
}

/// The mean of each window, summed in at least `f32`. The mean of integers is `f32`.
#[track_caller]
pub fn avg_pool(x: &Tensor, options: &PoolOptions) -> Tensor {
    attempt(&[x], || {
        let windows = options.windows("avg_pool", x)?;
        let dtype = if x.dtype().is_inexact() {
            x.dtype()
        } else {
            DType::F32
        };
        let wide = dtype.widened();
        let sum = Op::Pool {
            op: ReduceOp::Sum,
            windows: windows.clone(),
        };
        let sum = |x: Tensor| attempt(&[&x], || apply(sum.clone(), &[&x]));
        Ok(fuse(x.clone(), |x| {
            let total = sum(x.cast(wide));
            if options.count_padding {
                let count: f64 = options.window.iter().map(|&size| size as f64).product();
                return (total / count).cast(dtype);
            }
            // The count is the same along axes that the window leaves alone.
            let size = |(window, &size)| if window == &Window::UNIT { 1 } else { size };
            let shape: Vec<usize> = windows.iter().zip(x.shape().iter()).map(size).collect();
            (total / sum(Tensor::ones(shape, wide))).cast(dtype)
        }))
    })
}
