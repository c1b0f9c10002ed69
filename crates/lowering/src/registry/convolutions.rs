//! Convolutions and their gradients.

use super::Site;
use traxel_ir::{Conv, ConvAxis, ConvRole, DType, Op, Var};
use traxel_kernels::{Axis, Convolution, Role};

/// Which of traxel's own kernels the CPU uses in place of XLA's code. There are kernels for
/// matmuls, convolutions, attention, reductions, sorts, FFTs and factorisations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernels {
    /// Every kernel, which is the fastest choice. The gradients of 3x3 convolutions are computed by
    /// Winograd's F(2x2, 3x3), and each pixel's gradient still depends only on its own window.
    All,
    /// Every kernel, with all convolutions computed as plain sums of products.
    NoWinograd,
    /// No kernel: XLA compiles everything, so any build of XLA can run the HLO.
    Off,
}

fn is_transposed(conv: &Conv) -> bool {
    conv.axes.iter().any(|axis| axis.input_dilation > 1)
}

/// Whether a kernel takes this convolution.
pub(crate) fn covers(choice: Kernels, conv: &Conv, dtype: DType) -> bool {
    let is_strided = conv.axes.iter().any(|axis| axis.window.stride > 1);
    let is_known = conv.axes.len() <= 3 && !(is_strided && is_transposed(conv));
    choice != Kernels::Off && dtype == DType::F32 && is_known
}

pub(super) fn convolution(site: &mut Site) -> Option<Vec<Var>> {
    let Op::Conv(conv) = site.op else { return None };
    let [first, second] = [0, 1].map(|i| site.b.shape(site.args[i]));
    if !covers(site.kernels, conv, site.b.ty(site.args[0]).dtype) {
        return None;
    }
    let mut axes = [Axis {
        input: 1,
        output: 1,
        window: 1,
        stride: 1,
        dilation: 1,
        low: 0,
    }; 3];
    for (to, from) in axes.iter_mut().rev().zip(conv.axes.iter().rev()) {
        let ConvAxis {
            input,
            input_dilation,
            window,
        } = *from;
        let stride = window.stride * input_dilation;
        let low = window.low.try_into().ok()?;
        // Positions are computed without checks, and these sizes need no memory.
        if stride.max(window.span()).max(window.low) > i32::MAX as usize {
            return None;
        }
        *to = Axis {
            input,
            output: from.output(),
            window: window.size,
            stride,
            dilation: window.dilation,
            low,
        };
    }
    let last = conv.axes.len() + 1;
    let groups = conv.groups;
    let (role, inputs) = match conv.role {
        ConvRole::Output => (Role::Output, second[last - 1]),
        ConvRole::Input => (Role::Input, second[last - 1]),
        ConvRole::Kernel => (Role::Kernel, first[last] / groups),
    };
    let batch = first[0];
    let outputs = second[last] / groups;
    let [transposed, winograd] =
        [is_transposed(conv), site.kernels == Kernels::All].map(usize::from);
    let stored = stored_outputs_first(site, conv);
    let kernel = Convolution {
        outputs_first: stored.is_some().into(),
        role,
        batch,
        axes,
        groups,
        inputs,
        outputs,
        transposed,
        winograd,
    };
    site.call(kernel, &[site.args[0], stored.unwrap_or(site.args[1])])
}

/// The array behind a forward convolution's kernel, if that is in PyTorch's layout.
fn stored_outputs_first(site: &Site, conv: &Conv) -> Option<Var> {
    let (Op::Transpose(order), &[stored]) = site.b.origin(site.args[1])? else {
        return None;
    };
    let is_forward = conv.role == ConvRole::Output && !is_transposed(conv);
    let is_pytorchs = order.iter().copied().eq((2..order.len()).chain([1, 0]));
    (is_forward && is_pytorchs).then_some(stored)
}
