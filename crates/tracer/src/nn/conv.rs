//! Convolutions in any layout, brought to the one layout that the IR has.

use super::sliding::{Padding, PerAxis, Sliding, fits_layout, positions, spatial_letters};
use crate::trace::{self, apply, attempt};
use crate::transforms::fuse;
use crate::{Error, Result, Tensor};
use traxel_ir::{Conv, ConvAxis, ConvRole, Dims, Op, Precision, Range, Window};

/// How [`conv`] and [`conv_transpose`] slide their kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvOptions {
    sliding: Sliding,
    input_dilation: PerAxis,
    groups: usize,
    layout: Option<[String; 3]>,
    transpose_kernel: bool,
    precision: Option<Precision>,
}

impl Default for ConvOptions {
    fn default() -> Self {
        ConvOptions {
            sliding: Sliding::new(1.into()),
            input_dilation: 1.into(),
            groups: 1,
            layout: None,
            transpose_kernel: false,
            precision: None,
        }
    }
}

impl ConvOptions {
    /// Stride 1, no padding, no dilation, one group, and channels last.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between the kernel's positions.
    pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
        self.sliding.stride = stride.into();
        self
    }

    /// The zeros around the input.
    pub fn padding(mut self, padding: Padding) -> Self {
        self.sliding.padding = padding;
        self
    }

    /// The distance between the kernel's elements: JAX's `rhs_dilation`.
    pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
        self.sliding.dilation = dilation.into();
        self
    }

    /// The distance between the input's elements, with zeros between them: JAX's `lhs_dilation`.
    /// Only [`conv`] takes it.
    pub fn input_dilation(self, dilation: impl Into<PerAxis>) -> Self {
        Self {
            input_dilation: dilation.into(),
            ..self
        }
    }

    /// Splits the channels into consecutive groups that do not mix: JAX's `feature_group_count`.
    /// The kernel's `I` axis then has the size of one group.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The order of axes, as JAX's `dimension_numbers`: for PyTorch's, `"NCHW", "OIHW", "NCHW"`.
    /// Strides, dilations and paddings are in the order of the kernel's spatial letters.
    pub fn layout(self, input: &str, kernel: &str, output: &str) -> Self {
        Self {
            layout: Some([input, kernel, output].map(String::from)),
            ..self
        }
    }

    /// Flips the kernel and swaps its `I` and `O`, which makes [`conv_transpose`] the gradient of
    /// [`conv`] with the same kernel, as in Keras and PyTorch. Only `conv_transpose` takes it.
    pub fn transpose_kernel(self, transpose_kernel: bool) -> Self {
        Self {
            transpose_kernel,
            ..self
        }
    }

    /// The convolution's precision, in place of that of [`with_precision`](crate::with_precision)
    /// or of the process.
    pub fn precision(self, precision: Precision) -> Self {
        Self {
            precision: Some(precision),
            ..self
        }
    }

    /// For input, kernel and output: where each axis of the IR's layout stands in the user's.
    fn axes(&self, op: &str, x: &Tensor, kernel: &Tensor) -> Result<[Dims; 3]> {
        if x.rank() != kernel.rank() || x.rank() < 3 {
            return Err(
                Error::mismatch(format!("{op} needs two operands of one rank, 3 or more"))
                    .note(format!("its operands are {} and {}", x.ty(), kernel.ty()))
                    .help(
                        "the input is [batch, spatial..., in] and the kernel [window..., in, out]",
                    ),
            );
        }
        let Some([input, weights, output]) = &self.layout else {
            return Ok(std::array::from_fn(|_| (0..x.rank()).collect()));
        };
        fits_layout(op, x, input)?;
        let spatial = spatial_letters(weights, "IO");
        let weights = positions(op, weights, &format!("{spatial}IO"))?;
        let image = format!("N{spatial}C");
        Ok([
            positions(op, input, &image)?,
            weights,
            positions(op, output, &image)?,
        ])
    }
}

/// Slides `kernel` over `x`, as `jax.lax.conv_general_dilated`: a cross-correlation.
///
/// By default `x` is `[batch, spatial..., in]`, `kernel` is `[window..., in / groups, out]` and
/// the result is `[batch, positions..., out]`. Both have the same float type.
///
/// ```
/// use traxel::nn::{self, ConvOptions};
/// use traxel::Tensor;
///
/// // In one dimension, this kernel takes the differences of neighbours.
/// let signal = Tensor::new(&[1f32, 4.0, 9.0, 16.0], [1, 4, 1]);
/// let kernel = Tensor::new(&[-1f32, 1.0], [2, 1, 1]);
/// let differences = nn::conv(&signal, &kernel, &ConvOptions::new());
/// assert_eq!(differences.to_vec::<f32>()?, [3.0, 5.0, 7.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn conv(x: &Tensor, kernel: &Tensor, options: &ConvOptions) -> Tensor {
    in_layout("conv", x, kernel, options, |x, kernel| {
        if options.transpose_kernel {
            return Err(Error::mismatch("conv does not take `transpose_kernel`")
                .help("call `conv_transpose`, or leave the option out"));
        }
        let spatial = x.rank() - 2;
        let dilations = options
            .input_dilation
            .each("conv", "input dilation", spatial)?;
        let axis = |i: usize, window| ConvAxis {
            input: x.shape()[i + 1],
            input_dilation: dilations[i],
            window,
        };
        let sizes: Dims = (0..spatial)
            .map(|i| axis(i, Window::UNIT).dilated())
            .collect();
        let windows = options
            .sliding
            .windows("conv", &kernel.shape()[..spatial], &sizes)?;
        let axes = windows
            .into_iter()
            .enumerate()
            .map(|(i, window)| axis(i, window));
        convolve(x, kernel, axes.collect(), options)
    })
}

/// A convolution whose stride enlarges the image, as `jax.lax.conv_transpose`.
///
/// Shapes are as for [`conv`]. The stride and padding are those of the convolution that this
/// undoes (JAX's `use_consistent_padding`), so [`Padding::Same`] gives `size * stride` positions
/// and explicit padding is cut from the result.
#[track_caller]
pub fn conv_transpose(x: &Tensor, kernel: &Tensor, options: &ConvOptions) -> Tensor {
    const OP: &str = "conv_transpose";
    in_layout(OP, x, kernel, options, |x, kernel| {
        if options.input_dilation != 1.into() {
            return Err(
                Error::mismatch("conv_transpose does not take `input_dilation`")
                    .help("its `stride` is what dilates the input"),
            );
        }
        let spatial = x.rank() - 2;
        let sizes = &x.shape()[1..spatial + 1];
        let windows = options
            .sliding
            .windows(OP, &kernel.shape()[..spatial], sizes)?;
        let mut axes = Vec::new();
        let mut cuts = vec![[0, 0]];
        for (window, &input) in windows.into_iter().zip(sizes) {
            let reach = window.span() - 1;
            let stride = window.stride;
            let (low, high) = match options.sliding.padding {
                Padding::Valid => (reach, reach.max(stride - 1)),
                Padding::Same => {
                    let total = reach + stride - 1;
                    let low = total.div_ceil(2).min(reach);
                    (low, total - low)
                }
                Padding::Explicit(_) => (
                    reach.saturating_sub(window.low),
                    reach.saturating_sub(window.high),
                ),
            };
            let explicit = matches!(options.sliding.padding, Padding::Explicit(_));
            let cut = |side: usize| {
                if explicit {
                    side.saturating_sub(reach)
                } else {
                    0
                }
            };
            cuts.push([window.low, window.high].map(cut));
            let window = Window {
                stride: 1,
                low,
                high,
                ..window
            };
            axes.push(ConvAxis {
                input,
                input_dilation: stride,
                window,
            });
        }
        cuts.push([0, 0]);
        let kernel = match options.transpose_kernel {
            true => adjoint(kernel, options.groups)?,
            false => kernel.clone(),
        };
        let y = convolve(x, &kernel, axes, options)?;
        let kept = |(&size, [low, high]): (&usize, [usize; 2])| {
            let end = size.saturating_sub(high);
            Range::new(low.min(end), end)
        };
        apply(
            Op::Slice(y.shape().iter().zip(cuts).map(kept).collect()),
            &[&y],
        )
    })
}

/// The kernel flipped, with inputs and outputs swapped within each group.
fn adjoint(kernel: &Tensor, groups: usize) -> Result<Tensor> {
    let spatial = kernel.rank() - 2;
    let shape = kernel.shape();
    let window = &shape[..spatial];
    let inputs = shape[spatial];
    let outputs = shape[spatial + 1];
    if groups == 0 || !outputs.is_multiple_of(groups) {
        let title = format!("conv_transpose cannot split {outputs} channels into {groups} groups");
        return Err(Error::mismatch(title).help("give a number of groups that divides them"));
    }
    let reshaped = |x: &Tensor, channels: &[usize]| {
        apply(Op::Reshape([window, channels].concat().into()), &[x])
    };
    let flipped = apply(Op::Reverse((0..spatial).collect()), &[kernel])?;
    let grouped = reshaped(&flipped, &[inputs, groups, outputs / groups])?;
    let swapped = permuted(
        &grouped,
        (0..spatial).chain((spatial..spatial + 3).rev()).collect(),
    )?;
    reshaped(&swapped, &[outputs / groups, groups.saturating_mul(inputs)])
}

fn convolve(
    x: &Tensor,
    kernel: &Tensor,
    axes: Vec<ConvAxis>,
    options: &ConvOptions,
) -> Result<Tensor> {
    let groups = options.groups;
    let precision = options.precision.unwrap_or_else(trace::precision);
    apply(
        Op::Conv(Box::new(Conv {
            role: ConvRole::Output,
            axes,
            groups,
            precision,
        })),
        &[x, kernel],
    )
}

/// Runs `f` on operands with channels last, and lays its result out as the options say.
#[track_caller]
fn in_layout(
    op: &str,
    x: &Tensor,
    kernel: &Tensor,
    options: &ConvOptions,
    f: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Tensor {
    attempt(&[x, kernel], || {
        let [input, weights, output] = options.axes(op, x, kernel)?;
        let mut back: Dims = (0..output.len()).collect();
        back.sort_by_key(|&axis| output[axis]);
        Ok(fuse((x.clone(), kernel.clone()), |(x, kernel)| {
            attempt(&[], || {
                permuted(
                    &f(&permuted(&x, input)?, &permuted(&kernel, weights)?)?,
                    back,
                )
            })
        }))
    })
}

fn permuted(x: &Tensor, axes: Dims) -> Result<Tensor> {
    if axes.is_sorted() {
        Ok(x.clone())
    } else {
        apply(Op::Transpose(axes), &[x])
    }
}
