//! Convolutions over sequences, images and volumes that have their channels last.

use traxel_tracer::nn::{self, ConvOptions, Padding, PerAxis};
use traxel_tracer::random::Key;
use traxel_tracer::tree::{Role, Visitor};
use traxel_tracer::{DType, Tensor, Tree, layer};

use crate::{compute_type, init, refuse};

/// All of a layer but its weights.
#[derive(Clone, Debug, PartialEq)]
struct Settings {
    /// The axes of the window. The weight's rank does not tell them once layers are stacked.
    spatial: usize,
    stride: PerAxis,
    dilation: PerAxis,
    groups: usize,
    padding: Option<Padding>,
    name: String,
}

impl Settings {
    fn options(&self, default_padding: Padding) -> ConvOptions {
        ConvOptions::new()
            .stride(self.stride.clone())
            .dilation(self.dilation.clone())
            .groups(self.groups)
            .padding(self.padding.clone().unwrap_or(default_padding))
    }
}

/// What the two layers have in common.
macro_rules! convolution {
    ($(#[$doc:meta])* $layer:ident, $name:literal, $role:ident, $weight:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer {
            #[doc = $weight]
            pub weight: Tensor,
            /// `[outputs]`.
            pub bias: Option<Tensor>,
            settings: Settings,
        }

        impl Tree for $layer {
            fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
                let role = Role::$role(self.settings.spatial);
                visitor.with_role(role, |visitor| visitor.field("weight", &self.weight));
                visitor.field("bias", &self.bias);
                visitor.fixed("settings", &self.settings);
            }

            fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
                Self {
                    weight: map(&self.weight),
                    bias: self.bias.map_leaves(map),
                    settings: self.settings.clone(),
                }
            }
        }

        impl $layer {
            /// A layer from `inputs` to `outputs` channels, with a window of `[length]`, `[height,
            /// width]` or `[depth, height, width]`. It has LeCun normal weights and zero biases.
            #[track_caller]
            pub fn new(
                key: &Key,
                window: impl AsRef<[usize]>,
                inputs: usize,
                outputs: usize,
            ) -> Self {
                Self::grouped(key, window, inputs, outputs, 1)
            }

            /// A new layer whose channels are in consecutive groups that do not mix. With a group
            /// for each input, it is depthwise. `groups` must divide `inputs` and `outputs`.
            #[track_caller]
            pub fn grouped(
                key: &Key,
                window: impl AsRef<[usize]>,
                inputs: usize,
                outputs: usize,
                groups: usize,
            ) -> Self {
                let divides = |channels: usize| groups > 0 && channels.is_multiple_of(groups);
                let weight = if divides(inputs) && divides(outputs) {
                    Self::initial_weight(key, window.as_ref(), inputs, outputs, groups)
                } else {
                    let problem = format!(
                        "cannot put {inputs} inputs and {outputs} outputs in {groups} groups"
                    );
                    refuse(key.data(), problem, "give a number of groups that divides both")
                };
                let bias = Tensor::zeros([outputs], DType::F32);
                Self::from_grouped_weights(weight, Some(bias), groups)
            }

            /// A layer with these weights.
            pub fn from_weights(weight: Tensor, bias: Option<Tensor>) -> Self {
                Self::from_grouped_weights(weight, bias, 1)
            }

            /// A layer with these weights, whose channels are in this many groups.
            pub fn from_grouped_weights(
                weight: Tensor,
                bias: Option<Tensor>,
                groups: usize,
            ) -> Self {
                let settings = Settings {
                    spatial: weight.rank().saturating_sub(2),
                    stride: 1.into(),
                    dilation: 1.into(),
                    groups,
                    padding: None,
                    name: $name.into(),
                };
                Self { weight, bias, settings }
            }

            /// The distance between the window's positions, for all axes or for each; 1 by default.
            #[must_use]
            pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
                self.settings.stride = stride.into();
                self
            }

            /// The distance between the window's elements, for all axes or for each; 1 by default.
            #[must_use]
            pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
                self.settings.dilation = dilation.into();
                self
            }

            /// Sets the padding, in place of the default that keeps the size at stride 1.
            #[must_use]
            pub fn padding(mut self, padding: Padding) -> Self {
                self.settings.padding = Some(padding);
                self
            }

            /// Drops the bias, which a batch norm after it would take away again.
            #[must_use]
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            /// Names the layer in errors and in HLO metadata.
            #[doc = concat!("The default is `", $name, "`.")]
            #[must_use]
            pub fn named(mut self, name: impl Into<String>) -> Self {
                self.settings.name = name.into();
                self
            }

            /// Maps `[batch, places..., inputs]` to `[batch, places..., outputs]`, with an axis of
            /// places for each axis of the window.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                layer(&self.settings.name, || {
                    let dtype = compute_type(x);
                    let mut y = self.convolve(&x.cast(dtype), &self.weight.cast(dtype));
                    if let Some(bias) = &self.bias {
                        y += bias.cast(dtype);
                    }
                    y
                })
            }
        }
    };
}

convolution! {
    /// A convolution with a bias, over 1 to 3 dimensions: PyTorch's `Conv1d`, `2d` or `3d`,
    /// with the channels last. It is padded so that at stride 1 its input keeps its size. As in
    /// PyTorch, the padding is the same at any stride.
    ///
    /// ```
    /// use traxel::layers::Conv;
    /// use traxel::{DType, Tensor, random};
    ///
    /// // A 3x3 window, from 3 channels to 16.
    /// let conv = Conv::new(&random::key(0), [3, 3], 3, 16).stride(2);
    /// let images = Tensor::zeros([8, 32, 32, 3], DType::F32);
    /// assert_eq!(conv.forward(&images).shape(), [8, 16, 16, 16]);
    ///
    /// // Depthwise and dilated, along a sequence.
    /// let conv = Conv::grouped(&random::key(0), [5], 16, 16, 16).dilation(2);
    /// assert_eq!(conv.weight.shape(), [5, 1, 16]);
    /// assert_eq!(conv.forward(&Tensor::zeros([8, 100, 16], DType::F32)).shape(), [8, 100, 16]);
    /// ```
    Conv, "conv", Kernel, "`[window..., inputs / groups, outputs]`."
}

impl Conv {
    #[track_caller]
    fn initial_weight(
        key: &Key,
        window: &[usize],
        inputs: usize,
        outputs: usize,
        groups: usize,
    ) -> Tensor {
        init::lecun_normal(key, [window, &[inputs / groups, outputs]].concat())
    }

    fn convolve(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        let spatial = weight.rank().saturating_sub(2);
        let dilations = self.settings.dilation.clone().into_vec(spatial);
        let mut padding = Vec::new();
        for (size, dilation) in weight.shape().iter().zip(dilations) {
            let reach = size.saturating_sub(1).saturating_mul(dilation);
            padding.push((reach / 2, reach.div_ceil(2)));
        }
        let options = self.settings.options(Padding::Explicit(padding));
        nn::conv(x, weight, &options)
    }
}

convolution! {
    /// A transposed convolution over 1 to 3 dimensions, which makes each of them `stride` times as
    /// long. It is PyTorch's `ConvTranspose1d`, `2d` or `3d`, with the channels last.
    ///
    /// As in PyTorch, an explicit padding is removed from the result. For that library's `padding`
    /// and `output_padding`, remove `(padding, padding - output_padding)` from each axis.
    ///
    /// ```
    /// use traxel::layers::ConvTranspose;
    /// use traxel::{DType, Tensor, random};
    ///
    /// let upsample = ConvTranspose::new(&random::key(0), [4, 4], 16, 3).stride(2);
    /// let features = Tensor::zeros([8, 16, 16, 16], DType::F32);
    /// assert_eq!(upsample.forward(&features).shape(), [8, 32, 32, 3]);
    /// ```
    ConvTranspose, "conv_transpose", TransposedKernel, "`[window..., inputs, outputs / groups]`."
}

impl ConvTranspose {
    #[track_caller]
    fn initial_weight(
        key: &Key,
        window: &[usize],
        inputs: usize,
        outputs: usize,
        groups: usize,
    ) -> Tensor {
        let weight = init::lecun_normal(key, [window, &[inputs, outputs / groups]].concat());
        // An output reads only the inputs of its own group.
        match groups {
            1 => weight,
            _ => weight * (groups as f64).sqrt(),
        }
    }

    fn convolve(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        let options = self.settings.options(Padding::Same).transpose_kernel(true);
        nn::conv_transpose(x, &weight.swap_axes(-1, -2), &options)
    }
}
