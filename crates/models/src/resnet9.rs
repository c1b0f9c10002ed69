//! ResNet-9: eight convolutions, two of whose pairs are residual, and a dense layer.

use traxel_data::ImageShape;
use traxel_layers::{BatchNorm, Conv, Dense, Phase};
use traxel_tracer::nn::{PoolOptions, max_pool, relu};
use traxel_tracer::random::{self, Key};
use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree, layer};

use crate::Classifier;

/// The size of a [`ResNet9`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ResNet9Options {
    width: usize,
    pool_stride: usize,
    batch_norm: bool,
}

impl Default for ResNet9Options {
    fn default() -> Self {
        Self {
            width: 64,
            pool_stride: 2,
            batch_norm: false,
        }
    }
}

impl ResNet9Options {
    /// The full-size network: width 64, and pools with stride 2.
    pub fn new() -> Self {
        Self::default()
    }

    /// The first convolution's channels. The later ones have 2, 4 and 8 times as many.
    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// The stride of every pool. At 1 the images hardly shrink, and CIFAR-10 is 15 times the work.
    pub fn pool_stride(self, pool_stride: usize) -> Self {
        Self {
            pool_stride,
            ..self
        }
    }

    /// Whether each convolution has a batch norm in place of its bias, and the logits are scaled by
    /// 1/8 with no bias, as in the `cifar10-fast` recipe.
    pub fn batch_norm(self, batch_norm: bool) -> Self {
        Self { batch_norm, ..self }
    }

    /// Checks that a network of this size can take these images.
    ///
    /// # Errors
    /// If the width or the stride is 0, or the pools would leave nothing of an image.
    pub fn check(&self, image: ImageShape) -> Result<()> {
        self.head(image).map(drop)
    }

    /// The last pool's window along a side of the image, and the positions left after it. The
    /// window is what three pools of stride 2 leave, so at that stride one position is left.
    fn last_pool(&self, side: usize) -> Option<(usize, usize)> {
        let pool = |side: usize, window| Some(side.checked_sub(window)? / self.pool_stride + 1);
        let left = pool(pool(pool(side, 2)?, 2)?, 2)?;
        let window = (side / 8).clamp(1, left);
        Some((window, pool(left, window)?))
    }

    /// The last pool's window, and the number of features that reach the dense layer.
    fn head(&self, image: ImageShape) -> Result<([usize; 2], usize)> {
        let Self {
            width, pool_stride, ..
        } = *self;
        if width == 0 || pool_stride == 0 {
            let title = format!("ResNet-9 cannot have width {width} and pool stride {pool_stride}");
            return Err(Error::new(ErrorKind::Input, title).help("both must be at least 1"));
        }
        let (Some(rows), Some(columns)) =
            (self.last_pool(image.height), self.last_pool(image.width))
        else {
            let before_pool =
                |side: usize| (side - 1).saturating_mul(pool_stride).saturating_add(2);
            let least = before_pool(before_pool(2));
            return Err(
                Error::new(ErrorKind::Input, "the images are too small for ResNet-9")
                    .note(format!(
                        "they are {image}, and three pools of stride {pool_stride} need \
                         {least}x{least}"
                    ))
                    .help("use larger images, a smaller pool stride, or the MLP"),
            );
        };
        let features = [rows.1, columns.1, width]
            .into_iter()
            .fold(8, usize::saturating_mul);
        Ok(([rows.0, columns.0], features))
    }
}

/// The residual network of the DAWNBench CIFAR-10 entries.
///
/// Its leaves are `conv0.weight`, `conv0.bias`, and so on to `conv7.bias`, then `dense.weight` and
/// `dense.bias`. With batch norm, `norms.0` to `norms.7` take the biases' place.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct ResNet9 {
    conv0: Conv,
    conv1: Conv,
    conv2: Conv,
    conv3: Conv,
    conv4: Conv,
    conv5: Conv,
    conv6: Conv,
    conv7: Conv,
    norms: Vec<BatchNorm>,
    dense: Dense,
    #[tree(static)]
    pool_stride: usize,
    #[tree(static)]
    last_window: [usize; 2],
}

impl ResNet9 {
    /// A network for images of this shape, which must be at least 8x8 at the usual pool stride.
    ///
    /// With sizes that [`ResNet9Options::check`] refuses, `forward` fails.
    #[track_caller]
    pub fn new(key: &Key, image: ImageShape, classes: usize, options: &ResNet9Options) -> Self {
        // Sizes that cannot work leave no features, which a dense layer that wants one refuses.
        let (last_window, features) = options.head(image).unwrap_or(([1, 1], 1));
        let keys = random::split::<9>(key);
        let [w, w2, w4, w8] = [1, 2, 4, 8].map(|factor| options.width.saturating_mul(factor));
        let conv = |index: usize, inputs, outputs| {
            let conv = Conv::new(&keys[index], [3, 3], inputs, outputs);
            let conv = conv.named(format!("conv{index}"));
            if options.batch_norm {
                conv.without_bias()
            } else {
                conv
            }
        };
        let normed = [w, w2, w2, w2, w4, w8, w8, w8]
            .into_iter()
            .filter(|_| options.batch_norm);
        let norm = |(index, channels)| BatchNorm::new(channels).named(format!("norm{index}"));
        let dense = Dense::new(&keys[8], features, classes);
        Self {
            conv0: conv(0, image.channels, w),
            conv1: conv(1, w, w2),
            conv2: conv(2, w2, w2),
            conv3: conv(3, w2, w2),
            conv4: conv(4, w2, w4),
            conv5: conv(5, w4, w8),
            conv6: conv(6, w8, w8),
            conv7: conv(7, w8, w8),
            norms: normed.enumerate().map(norm).collect(),
            dense: if options.batch_norm {
                dense.without_bias()
            } else {
                dense
            },
            pool_stride: options.pool_stride,
            last_window,
        }
    }
}

impl Classifier for ResNet9 {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.clone().forward_in(images, Phase::Inference)
    }

    fn forward_in(&mut self, images: &Tensor, phase: Phase) -> Tensor {
        let mut norms = self.norms.iter_mut();
        let mut act = |x: Tensor| match norms.next() {
            Some(norm) => relu(&norm.forward(&x, phase)),
            None => relu(&x),
        };
        let stride = self.pool_stride;

        let x = act(self.conv0.forward(images));
        let x = pool(&act(self.conv1.forward(&x)), [2, 2], stride);
        let y = act(self.conv2.forward(&x));
        let x = x + act(self.conv3.forward(&y));
        let x = pool(&act(self.conv4.forward(&x)), [2, 2], stride);
        let x = pool(&act(self.conv5.forward(&x)), [2, 2], stride);
        let y = act(self.conv6.forward(&x));
        let x = x + act(self.conv7.forward(&y));
        let logits = self
            .dense
            .forward(&pool(&x, self.last_window, stride).flatten(1));
        if self.norms.is_empty() {
            logits
        } else {
            logits * 0.125
        }
    }
}

#[track_caller]
fn pool(x: &Tensor, window: [usize; 2], stride: usize) -> Tensor {
    layer("pool", || {
        max_pool(x, &PoolOptions::new(window).stride(stride))
    })
}
