//! What the trainer needs from a network, so that one trainer serves them all.

use traxel_layers::Phase;
use traxel_tracer::{Tensor, Tree, tree};

/// The order of the axes in a batch of images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// `[batch, height, width, channels]`.
    #[default]
    Nhwc,
    /// `[batch, channels, height, width]`.
    Nchw,
}

impl Layout {
    /// The sizes `[batch, height, width, channels]`, in this order.
    pub fn shape(self, [batch, height, width, channels]: [usize; 4]) -> [usize; 4] {
        match self {
            Self::Nhwc => [batch, height, width, channels],
            Self::Nchw => [batch, channels, height, width],
        }
    }

    /// Images in this layout, rearranged into another.
    #[track_caller]
    pub fn convert(self, images: &Tensor, to: Layout) -> Tensor {
        match (self, to) {
            (Self::Nchw, Self::Nhwc) => images.move_axis(1, 3),
            (Self::Nhwc, Self::Nchw) => images.move_axis(3, 1),
            _ => images.clone(),
        }
    }
}

/// A network that scores images.
pub trait Classifier: Tree + Clone + Send + Sync + 'static {
    /// Maps images to logits `[batch, classes]`, for inference.
    ///
    /// The images' type is the type to compute in.
    fn forward(&self, images: &Tensor) -> Tensor;

    /// Maps images to logits in training or in inference. A network with a
    /// [`BatchNorm`](traxel_layers::BatchNorm) must implement this, and pass the phase on.
    fn forward_in(&mut self, images: &Tensor, _phase: Phase) -> Tensor {
        self.forward(images)
    }

    /// The layout of the images that it takes.
    fn layout(&self) -> Layout {
        Layout::Nhwc
    }

    /// How many numbers are [trained](tree::trained).
    fn parameters(&self) -> usize {
        let mut count: usize = 0;
        for (leaf, is_trained) in tree::leaves(self).into_iter().zip(tree::trained(self)) {
            if is_trained {
                count = count.saturating_add(leaf.size());
            }
        }
        count
    }
}
