//! The network: a layer that whitens patches, three blocks of two convolutions, and a linear head.

use traxel::data::ImageShape;
use traxel::layers::{BatchNorm, Conv, Dense, Phase, init};
use traxel::models::Classifier;
use traxel::nn::{self, Padding, PoolOptions};
use traxel::random::{self, Key};
use traxel::{DType, Tensor, Tree, linalg, scope};

/// The side of the patches that are whitened.
const PATCH: usize = 2;
/// Added to each eigenvalue, so that whitening does not blow up the noise in flat directions.
const WHITENING_EPSILON: f64 = 5e-4;
/// The whitening takes a pixel off each side, and three pools then halve what is left.
pub const SMALLEST_SIDE: usize = 9;

#[derive(Clone, Tree)]
pub struct Network {
    pub whiten: Conv,
    blocks: [Block; 3],
    head: Dense,
}

#[derive(Clone, Tree)]
struct Block {
    conv1: Conv,
    norm1: BatchNorm,
    conv2: Conv,
    norm2: BatchNorm,
}

impl Network {
    /// Blocks of `width`, `4 * width` and `4 * width` channels. The first layer is random until
    /// [`Network::fit_whitening`].
    pub fn new(key: &Key, image: ImageShape, classes: usize, width: usize) -> Self {
        let keys = random::split::<6>(key);
        let patch_size = PATCH * PATCH * image.channels;
        let whitened = 2 * patch_size;
        let weight = uniform(&keys[0], [PATCH, PATCH, image.channels, whitened]);
        let bias = random::uniform_between(&keys[1], -1.0, 1.0, [whitened], DType::F32);
        let whiten = Conv::from_weights(weight, Some(bias / (patch_size as f64).sqrt()));

        let wide = 4 * width;
        let head = uniform(&keys[5], [wide, classes]);
        let head = &head / head.var_ddof(.., 1).sqrt();
        Self {
            whiten: whiten.padding(Padding::Valid).named("whiten"),
            blocks: [
                Block::new(&keys[2], whitened, width),
                Block::new(&keys[3], width, wide),
                Block::new(&keys[4], wide, wide),
            ],
            head: Dense::from_weights(head, None).named("head"),
        }
    }

    /// Makes the first layer's filters the principal components of the patches of `images`, scaled
    /// to unit variance. Each comes with both signs, so that the activation after it loses
    /// nothing.
    pub fn fit_whitening(&mut self, images: &Tensor) {
        let [_, height, width, channels] = images.dims();
        let mut corners = Vec::new();
        for top in 0..PATCH {
            for left in 0..PATCH {
                let rows = images.slice(1, top..top + height + 1 - PATCH);
                corners.push(rows.slice(2, left..left + width + 1 - PATCH));
            }
        }
        let patches = traxel::concatenate(corners, -1).reshape((-1, PATCH * PATCH * channels));
        let covariance = patches.t().matmul(&patches) / patches.dim(0) as f64;
        let (variances, components) = linalg::eigh(&covariance);
        // A component's sign is arbitrary. This picks the same one on every platform.
        let ramp = (Tensor::arange(patches.dim(1)) + 1)
            .square()
            .cast(DType::F32);
        let signs = ramp.matmul(&components).less(0).select(-1.0, 1.0);
        let filters = components * signs * (variances + WHITENING_EPSILON).rsqrt();
        let both_signs = traxel::concatenate([filters.clone(), -filters], 1);
        self.whiten.weight = both_signs.reshape(self.whiten.weight.shape());
    }
}

impl Classifier for Network {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.clone().forward_in(images, Phase::Inference)
    }

    fn forward_in(&mut self, images: &Tensor, phase: Phase) -> Tensor {
        let mut x = nn::gelu_exact(&self.whiten.forward(images));
        for (index, block) in self.blocks.iter_mut().enumerate() {
            x = scope(&format!("block{index}"), || block.forward(&x, phase));
        }
        let [_, height, width, channels] = x.dims();
        let features = nn::max_pool(&x, &PoolOptions::new([height, width])).flatten(1);
        self.head.forward(&features) / channels as f64
    }
}

impl Block {
    fn new(key: &Key, inputs: usize, outputs: usize) -> Self {
        let [first, second] = random::split(key);
        let norm = || BatchNorm::new(outputs).momentum(0.4).epsilon(1e-12);
        Self {
            conv1: near_identity(&first, inputs, outputs).named("conv1"),
            norm1: norm().named("norm1"),
            conv2: near_identity(&second, outputs, outputs).named("conv2"),
            norm2: norm().named("norm2"),
        }
    }

    fn forward(&mut self, x: &Tensor, phase: Phase) -> Tensor {
        let x = nn::max_pool(&self.conv1.forward(x), &PoolOptions::new([2, 2]));
        let x = nn::gelu_exact(&self.norm1.forward(&x, phase));
        let x = self.conv2.forward(&x);
        nn::gelu_exact(&self.norm2.forward(&x, phase))
    }
}

/// A 3x3 convolution whose first outputs copy its inputs. Any others are random.
fn near_identity(key: &Key, inputs: usize, outputs: usize) -> Conv {
    let shape = [3, 3, inputs, outputs];
    let [row, column, input, output] =
        [0, 1, 2, 3].map(|axis| Tensor::iota(shape, axis, DType::I32));
    let identity = row.equal(1) & column.equal(1) & input.equal(&output);
    let weight = output
        .less(inputs as i32)
        .select(identity.cast(DType::F32), uniform(key, shape));
    Conv::from_weights(weight, None)
}

/// Uniform within one over the root of the inputs, as PyTorch's layers start.
fn uniform(key: &Key, shape: impl AsRef<[usize]>) -> Tensor {
    init::lecun_uniform(key, shape) / 3f64.sqrt()
}
