//! Each role of a convolution as one operand sliding over the other, which is all that HLO has.

use traxel_ir::{ConvAxis, ConvRole, Padding, Range, Window};

/// A window along one axis of an array that is first dilated, then padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slide {
    pub size: usize,
    pub stride: usize,
    pub window_dilation: usize,
    pub base_dilation: usize,
    /// Negative padding cuts elements off.
    pub low: i64,
    pub high: i64,
}

impl From<Window> for Slide {
    fn from(
        Window {
            size,
            stride,
            dilation,
            low,
            high,
        }: Window,
    ) -> Slide {
        let low = low as i64;
        let high = high as i64;
        Slide {
            size,
            stride,
            window_dilation: dilation,
            base_dilation: 1,
            low,
            high,
        }
    }
}

impl Slide {
    /// Takes the dilation and padding out of this slide, and gives the pad and then the slice that
    /// do the same to an axis of `size`.
    pub fn detach(&mut self, size: usize) -> (Padding, Range) {
        let [low, high, cut_low, cut_high] =
            [self.low, self.high, -self.low, -self.high].map(|amount| amount.max(0) as usize);
        let padding = Padding {
            low,
            high,
            interior: self.base_dilation - 1,
        };
        self.low = 0;
        self.high = 0;
        self.base_dilation = 1;
        (padding, Range::new(cut_low, padding.apply(size) - cut_high))
    }

    /// How the second operand of `role` slides over the first. No array may be empty.
    ///
    /// Output `p`, tap `k` and input `i` meet where
    /// `p * stride + k * dilation = i * input_dilation + low`, and each role solves that for its
    /// own index. For `Input` the taps then run backwards, so the kernel must be reversed.
    pub fn of(axis: &ConvAxis, role: ConvRole) -> Slide {
        let forward = Slide {
            base_dilation: axis.input_dilation,
            ..axis.window.into()
        };
        let between = Padding {
            interior: forward.stride - 1,
            ..Padding::default()
        };
        let [input, kernel, output] = [
            axis.dilated(),
            axis.window.span(),
            between.apply(axis.output()),
        ]
        .map(|n| n as i64);
        match role {
            ConvRole::Output => forward,
            ConvRole::Input => Slide {
                stride: forward.base_dilation,
                base_dilation: forward.stride,
                low: kernel - 1 - forward.low,
                high: input + forward.low - output,
                ..forward
            },
            ConvRole::Kernel => Slide {
                size: axis.output(),
                stride: forward.window_dilation,
                window_dilation: forward.stride,
                high: kernel + output - 1 - input - forward.low,
                ..forward
            },
        }
    }
}
