//! Convolutions and their gradients.

use super::Site;
use traxel_ir::{Conv, ConvAxis, ConvRole, DType, Op, Var};
use traxel_kernels::{Axis, Convolution, Role};

/// How the CPU computes convolutions of `f32`, `f16` and `bf16`. All but `Xla` also give products,
/// attention, reductions and sorts to traxel's own kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Convolutions {
    /// As `Direct`, with the gradients of 3x3 convolutions by Winograd's F(2x2, 3x3), which is the
    /// fastest. Each pixel's gradient still depends only on its own window.
    Winograd,
    /// By traxel's own kernels, as plain sums of products.
    Direct,
    /// By XLA alone, so that the HLO calls no kernel of ours.
    Xla,
}

fn is_transposed(conv: &Conv) -> bool {
    conv.axes.iter().any(|axis| axis.input_dilation > 1)
}

/// Whether a kernel takes this convolution.
pub(crate) fn covers(choice: Convolutions, conv: &Conv, dtype: DType) -> bool {
    let is_strided = conv.axes.iter().any(|axis| axis.window.stride > 1);
    let is_known = conv.axes.len() <= 3 && !(is_strided && is_transposed(conv));
    choice != Convolutions::Xla && dtype == DType::F32 && is_known
}

pub(super) fn convolution(site: &mut Site) -> Option<Vec<Var>> {
    let Op::Conv(conv) = site.op else { return None };
    let [first, second] = [0, 1].map(|i| site.b.shape(site.args[i]));
    covers(site.convolutions, conv, site.b.ty(site.args[0]).dtype).then_some(())?;
    let mut axes = [Axis { input: 1, output: 1, window: 1, stride: 1, dilation: 1, low: 0 }; 3];
    for (to, from) in axes.iter_mut().rev().zip(conv.axes.iter().rev()) {
        let ConvAxis { input, input_dilation, window } = *from;
        let (stride, low) = (window.stride * input_dilation, window.low.try_into().ok()?);
        // Positions are computed without checks, and these sizes need no memory.
        (stride.max(window.span()).max(window.low) <= i32::MAX as usize).then_some(())?;
        *to = Axis {
            input,
            output: from.output(),
            window: window.size,
            stride,
            dilation: window.dilation,
            low,
        };
    }
    let (last, groups) = (conv.axes.len() + 1, conv.groups);
    let (role, inputs) = match conv.role {
        ConvRole::Output => (Role::Output, second[last - 1]),
        ConvRole::Input => (Role::Input, second[last - 1]),
        ConvRole::Kernel => (Role::Kernel, first[last] / groups),
    };
    let (batch, outputs) = (first[0], second[last] / groups);
    let [transposed, winograd] =
        [is_transposed(conv), site.convolutions == Convolutions::Winograd].map(usize::from);
    site.call(
        Convolution { role, batch, axes, groups, inputs, outputs, transposed, winograd },
        site.args,
    )
}
