//! The members of the ResNet family, as numbers.

use crate::Layout;

/// Which [`ResNet`](super::ResNet) to build.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ResNetOptions {
    pub(super) form: Form,
    /// Each group's number of blocks, and their inner width.
    pub(super) groups: Vec<(usize, usize)>,
    /// The windows of a block's convolutions. With three, the last widens by 4.
    pub(super) windows: &'static [usize],
    /// Which of a block's convolutions has its stride.
    pub(super) strided: usize,
}

/// What the forward pass has to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub layout: Layout,
    /// Whether batch norm and ReLU come before each convolution.
    pub preactivated: bool,
    /// Whether the stem shrinks the images by 4, as for ImageNet.
    pub shrinks: bool,
}

impl ResNetOptions {
    pub(super) fn imagenet(blocks: [usize; 4], bottleneck: bool) -> Self {
        Self {
            form: Form {
                layout: Layout::Nhwc,
                preactivated: false,
                shrinks: true,
            },
            groups: blocks.into_iter().zip([64, 128, 256, 512]).collect(),
            windows: if bottleneck { &[1, 3, 1] } else { &[3, 3] },
            strided: bottleneck.into(),
        }
    }

    /// ResNet-18.
    pub fn resnet18() -> Self {
        Self::imagenet([2, 2, 2, 2], false)
    }

    /// ResNet-50 v1.5, with a block's stride on its 3x3 convolution, as timm's weights need.
    pub fn resnet50() -> Self {
        Self::imagenet([3, 4, 6, 3], true)
    }

    /// ResNet-50 as first published, with a block's stride on its first 1x1 convolution.
    pub fn resnet50_v1() -> Self {
        Self {
            strided: 0,
            ..Self::resnet50()
        }
    }

    /// ResNet-50 with pre-activation.
    pub fn resnet50_v2() -> Self {
        let v15 = Self::resnet50();
        Self {
            form: Form {
                preactivated: true,
                ..v15.form
            },
            ..v15
        }
    }

    /// The Wide ResNet of depth `6 * blocks + 4` for small images: a stem of 16 channels, and
    /// groups of pre-activation blocks with 16, 32 and 64 times `widen`.
    pub fn wide(blocks: usize, widen: usize) -> Self {
        Self {
            form: Form {
                layout: Layout::Nhwc,
                preactivated: true,
                shrinks: false,
            },
            groups: [16usize, 32, 64]
                .map(|width| (blocks, width.saturating_mul(widen)))
                .into(),
            windows: &[3, 3],
            strided: 0,
        }
    }

    /// The layout of the images that it takes; NHWC by default. The weights are the same.
    pub fn layout(self, layout: Layout) -> Self {
        Self {
            form: Form {
                layout,
                ..self.form
            },
            ..self
        }
    }
}
