//! The multi-layer perceptron: the smallest network worth training, and all matmuls.

use traxel_data::ImageShape;
use traxel_layers::Dense;
use traxel_tracer::nn::relu;
use traxel_tracer::random::{self, Key};
use traxel_tracer::{Tensor, Tree};

use crate::Classifier;

/// Three dense layers with ReLUs between them, over flattened images.
///
/// Its leaves are `dense0.weight`, `dense0.bias`, and so on to `dense2.bias`.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Mlp {
    dense0: Dense,
    dense1: Dense,
    dense2: Dense,
}

impl Mlp {
    /// A network with hidden layers of 300 and 100 units.
    #[track_caller]
    pub fn new(key: &Key, image: ImageShape, classes: usize) -> Self {
        let pixels = image
            .height
            .saturating_mul(image.width)
            .saturating_mul(image.channels);
        let keys = random::split::<3>(key);
        Self {
            dense0: Dense::new(&keys[0], pixels, 300).named("dense0"),
            dense1: Dense::new(&keys[1], 300, 100).named("dense1"),
            dense2: Dense::new(&keys[2], 100, classes).named("dense2"),
        }
    }
}

impl Classifier for Mlp {
    fn forward(&self, images: &Tensor) -> Tensor {
        let x = relu(&self.dense0.forward(&images.flatten(1)));
        let x = relu(&self.dense1.forward(&x));
        self.dense2.forward(&x)
    }
}
