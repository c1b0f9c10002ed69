//! The geometry of slices, windows, products and convolutions.

use crate::{BinaryOp, Dims, dims_except};
use serde::{Deserialize, Serialize};

/// The indices `start, start + step, ...` below `end`, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Range {
    pub start: usize,
    pub end: usize,
    pub step: usize,
}

impl Range {
    /// Every index from `start` to below `end`.
    pub fn new(start: usize, end: usize) -> Range {
        Range {
            start,
            end,
            step: 1,
        }
    }

    /// Every index of each axis of `shape`.
    pub fn whole(shape: &[usize]) -> Vec<Range> {
        shape.iter().map(|&size| Range::new(0, size)).collect()
    }

    /// How many indices there are.
    pub fn count(&self) -> usize {
        (self.end - self.start).div_ceil(self.step)
    }
}

/// How many elements go before, after and between those of one axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Padding {
    pub low: usize,
    pub high: usize,
    pub interior: usize,
}

impl Padding {
    /// The size of an axis of `size` once padded. Saturates.
    pub fn apply(&self, size: usize) -> usize {
        let between = size.saturating_sub(1).saturating_mul(self.interior);
        [self.low, self.high, between]
            .into_iter()
            .fold(size, usize::saturating_add)
    }
}

/// A window that slides along one padded axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    /// The distance between the window's elements.
    pub dilation: usize,
    pub low: usize,
    pub high: usize,
}

impl Window {
    /// The window that leaves an axis as it is.
    pub const UNIT: Window = Window {
        size: 1,
        stride: 1,
        dilation: 1,
        low: 0,
        high: 0,
    };

    /// The distance from its first element to past its last.
    pub fn span(&self) -> usize {
        (self.size - 1)
            .saturating_mul(self.dilation)
            .saturating_add(1)
    }

    /// How many positions it takes along an axis of `size`.
    pub fn positions(&self, size: usize) -> usize {
        let padded = size.saturating_add(self.low).saturating_add(self.high);
        padded
            .checked_sub(self.span())
            .map_or(0, |room| room / self.stride + 1)
    }
}

/// How a scatter combines an update with what is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ScatterOp {
    Set,
    Add,
    Max,
    Min,
}

impl ScatterOp {
    /// The op that combines the two, or `None` if the update replaces what is there.
    pub fn binary(self) -> Option<BinaryOp> {
        match self {
            ScatterOp::Set => None,
            ScatterOp::Add => Some(BinaryOp::Add),
            ScatterOp::Max => Some(BinaryOp::Max),
            ScatterOp::Min => Some(BinaryOp::Min),
        }
    }
}

/// How far an accelerator may round the `f32` operands of a product or a convolution, for speed.
/// The sum is in `f32` with each. A CPU rounds only what a quantised matrix multiplies, to 16 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// Not at all.
    #[default]
    F32,
    /// To TensorFloat-32, with errors near 1e-3. It is JAX's default on a GPU.
    Tf32,
    /// To `bf16`, with errors near 1e-2. It is JAX's default on a TPU.
    Bf16,
}

/// A general product. Index 0 is the left operand's axes and index 1 the right's, in pairs.
///
/// The result has the batch axes, then the left's free axes, then the right's. 16-bit floats
/// are summed in `f32` and rounded once, as in convolutions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Dot {
    pub batch: [Dims; 2],
    pub contract: [Dims; 2],
    pub precision: Precision,
}

impl Dot {
    /// The axes of operand `side` that are neither batch nor contracted.
    pub fn free(&self, side: usize, rank: usize) -> Dims {
        dims_except(
            rank,
            &[&self.batch[side][..], &self.contract[side]].concat(),
        )
    }
}

/// One of the three arrays of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConvRole {
    /// `[batch, spatial..., groups * in]`.
    Input,
    /// `[window..., in, groups * out]`.
    Kernel,
    /// `[batch, positions..., groups * out]`.
    Output,
}

impl ConvRole {
    /// The roles of the two operands from which this one is computed.
    pub fn operands(self) -> [ConvRole; 2] {
        match self {
            ConvRole::Output => [ConvRole::Input, ConvRole::Kernel],
            ConvRole::Input => [ConvRole::Output, ConvRole::Kernel],
            ConvRole::Kernel => [ConvRole::Input, ConvRole::Output],
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            ConvRole::Output => "conv",
            ConvRole::Input => "conv_input_grad",
            ConvRole::Kernel => "conv_kernel_grad",
        }
    }
}

/// One spatial axis of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConvAxis {
    /// The input's size.
    pub input: usize,
    /// The distance between the input's elements, with zeros between them, before padding.
    pub input_dilation: usize,
    /// The kernel's window.
    pub window: Window,
}

impl ConvAxis {
    /// The input's size once dilated.
    pub fn dilated(&self) -> usize {
        Padding {
            interior: self.input_dilation - 1,
            ..Padding::default()
        }
        .apply(self.input)
    }

    /// The output's size.
    pub fn output(&self) -> usize {
        self.window.positions(self.dilated())
    }
}

/// A convolution (a cross-correlation, as everywhere in deep learning) or one of its gradients.
///
/// `sum(conv(input, kernel) * output)` is linear in each of the three arrays, and this op is
/// its derivative by the one that `role` names. So the transposes of one role are the other
/// two, and lowering still knows which it has in hand when it picks a form for the target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    /// The array that is computed.
    pub role: ConvRole,
    /// The spatial axes: one or more.
    pub axes: Vec<ConvAxis>,
    /// Channels are split into this many consecutive groups, which do not mix.
    pub groups: usize,
    /// How far its operands may be rounded.
    pub precision: Precision,
}

/// A discrete Fourier transform over the last axes. An inverse divides by the product of `lengths`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fft {
    /// Which one.
    pub kind: FftKind,
    /// The signal's size along each of one to three axes. None is zero.
    pub lengths: Dims,
}

/// A real signal's spectrum has only the first `length / 2 + 1` elements of the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum FftKind {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}
