//! Convolutions over NHWC images.

use traxel_tracer::nn::{self, ConvOptions, Padding};
use traxel_tracer::random::Key;
use traxel_tracer::{DType, Tensor, Tree, layer};

use crate::{compute_type, init};

/// What the two layers have in common.
macro_rules! convolution {
    ($(#[$doc:meta])* $layer:ident, $name:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Tree)]
        #[tree(crate = traxel_tracer)]
        pub struct $layer {
            /// `[height, width, inputs, outputs]`.
            pub weight: Tensor,
            /// `[outputs]`.
            pub bias: Option<Tensor>,
            #[tree(static)]
            stride: usize,
            #[tree(static)]
            padding: Option<Padding>,
            #[tree(static)]
            name: String,
        }

        impl $layer {
            /// A layer with a window of `[height, width]`, from `inputs` to `outputs` channels. It
            /// has LeCun normal weights and zero biases.
            #[track_caller]
            pub fn new(key: &Key, window: [usize; 2], inputs: usize, outputs: usize) -> Self {
                let [height, width] = window;
                let weight = init::lecun_normal(key, [height, width, inputs, outputs]);
                Self::from_weights(weight, Some(Tensor::zeros([outputs], DType::F32)))
            }

            /// A layer with these weights.
            pub fn from_weights(weight: Tensor, bias: Option<Tensor>) -> Self {
                Self { weight, bias, stride: 1, padding: None, name: $name.into() }
            }

            /// The distance between the window's positions; 1 by default.
            #[must_use]
            pub fn stride(self, stride: usize) -> Self {
                Self { stride, ..self }
            }

            /// Sets the padding, in place of the default that keeps the size at stride 1.
            #[must_use]
            pub fn padding(self, padding: Padding) -> Self {
                Self { padding: Some(padding), ..self }
            }

            /// Drops the bias, which a batch norm after it would take away again.
            #[must_use]
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            /// Names the layer in errors and in HLO metadata.
            #[doc = concat!("The default is `", $name, "`.")]
            #[must_use]
            pub fn named(self, name: impl Into<String>) -> Self {
                Self { name: name.into(), ..self }
            }

            /// Maps `[batch, height, width, inputs]` to `[batch, height, width, outputs]`.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                layer(&self.name, || {
                    let dtype = compute_type(x);
                    let mut y = self.convolve(&x.cast(dtype), &self.weight.cast(dtype));
                    if let Some(bias) = &self.bias {
                        y += bias.cast(dtype);
                    }
                    y
                })
            }

            fn options(&self, default_padding: Padding) -> ConvOptions {
                let padding = self.padding.clone().unwrap_or(default_padding);
                ConvOptions::new().stride(self.stride).padding(padding)
            }
        }
    };
}

convolution! {
    /// A 2-D convolution with a bias, over NHWC images, padded so that at stride 1 they keep
    /// their size. As in PyTorch, the padding is the same at any stride.
    ///
    /// ```
    /// use traxel::layers::Conv;
    /// use traxel::{DType, Tensor, random};
    ///
    /// // A 3x3 window, from 3 channels to 16.
    /// let conv = Conv::new(&random::key(0), [3, 3], 3, 16).stride(2);
    /// let images = Tensor::zeros([8, 32, 32, 3], DType::F32);
    /// assert_eq!(conv.forward(&images).shape(), [8, 16, 16, 16]);
    /// ```
    Conv, "conv"
}

impl Conv {
    fn convolve(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        let window = weight.shape().iter().take(2);
        let padding = window
            .map(|&size| (size.saturating_sub(1) / 2, size / 2))
            .collect();
        nn::conv(x, weight, &self.options(Padding::Explicit(padding)))
    }
}

convolution! {
    /// A transposed convolution, which makes NHWC images `stride` times as high and as wide.
    ///
    /// It is PyTorch's `ConvTranspose2d`, with that layer's weight axes in the order `[2, 3, 0,
    /// 1]`. As in PyTorch, an explicit padding is removed from the result.
    ///
    /// ```
    /// use traxel::layers::ConvTranspose;
    /// use traxel::{DType, Tensor, random};
    ///
    /// let upsample = ConvTranspose::new(&random::key(0), [4, 4], 16, 3).stride(2);
    /// let features = Tensor::zeros([8, 16, 16, 16], DType::F32);
    /// assert_eq!(upsample.forward(&features).shape(), [8, 32, 32, 3]);
    /// ```
    ConvTranspose, "conv_transpose"
}

impl ConvTranspose {
    fn convolve(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        let options = self.options(Padding::Same).transpose_kernel(true);
        nn::conv_transpose(x, &weight.swap_axes(-1, -2), &options)
    }
}
