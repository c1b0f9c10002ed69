#![doc = include_str!("../README.md")]

// Each name here is a promise, so none comes by a glob.

pub use traxel_tracer::{
    Complex, Config, CustomOp, DType, Ellipsis, Error, ErrorKind, Gpu, Jit, Keep, Kernels, NewAxis,
    Precision, ProductOptions, Result, Scan, SolverOptions, Static, Step, Tensor, Tree, Vmap,
    all_gather, all_to_all, associative_scan, axis_index, axis_size, backend, bounded_while_loop,
    check, checkpoint, concatenate, cond, configure, custom_jvp, custom_root, custom_vjp, debug,
    device_put, einsum, eval_shape, fft, fixed_point, fori_loop, grad, grad_mut, hessian,
    hessian_tree, jacfwd, jacfwd_tree, jacrev, jacrev_tree, jit, jvp, layer, linalg, map, meshgrid,
    meshgrid_ij, nn, planning_for, pmap, pmax, pmean, pmin, ppermute, psum, psum_scatter,
    pure_callback, random, root, scan, scope, sharding, stack, stats, switch, tree, value_and_grad,
    vjp, vmap, while_loop, with_precision,
};

/// The argument and result types of [`Tensor`]'s methods.
pub mod ops {
    #[doc(inline)]
    pub use traxel_tracer::{
        At, Element, Indices, IntoAxes, IntoShape, NewShape, OutOfRange, PadMode, Shape, Side,
        Span, promote_types,
    };
}

/// The argument and result types of the transforms, and the solvers that also return a residual.
/// The transforms themselves, such as [`jit`] and [`grad`], are at the crate's root.
pub mod transforms {
    #[doc(inline)]
    pub use traxel_tracer::{
        Axes, AxisNames, Bound, Compilation, Input, Objective, Output, Pmap,
        fixed_point_with_residual, root_with_residual,
    };
}

/// The report of [`Jit::explain`]: a program's work, memory and communication, by source line.
pub mod explain {
    #[doc(inline)]
    pub use traxel_tracer::{CollectiveCost, Explanation, LineCost, LiveBuffer, ShardedArray};
}

/// The devices that [`backend`] opens: their platform, driver and profiler.
pub mod devices {
    #[doc(inline)]
    pub use traxel_runtime::{install_plugin, install_plugin_wheel, quiet_xla};
    #[doc(inline)]
    pub use traxel_tracer::{Backend, DeviceInfo, DeviceOp, Driver, Platform, Profiler, launches};
}

/// Kernel matrices, such as a neural tangent kernel's, computed across devices or block by block.
pub mod ntk {
    #[doc(inline)]
    pub use traxel_tracer::{Kernel, parallel, serial};
}

#[doc(inline)]
pub use traxel_data as data;
#[doc(inline)]
pub use traxel_files::{Exported, npy};
#[doc(inline)]
pub use traxel_layers::{metrics, optim};
#[doc(inline)]
pub use traxel_training::input;

/// Models in ONNX's format, as ordinary functions with a tree of weights.
#[cfg(feature = "onnx")]
pub mod onnx {
    #[doc(inline)]
    pub use traxel_onnx::{Input, Model, Size};
}

/// Language models that load from transformers' files: generating, embedding and fine-tuning.
pub mod language {
    #[doc(inline)]
    pub use traxel_language::{
        Activation, Block, Decoder, Encoder, EncoderBlock, Experts, FeedForward, GenerateOptions,
        Generator, LoadOptions, Mlp, Norm, Steps,
    };
    #[cfg(feature = "text")]
    #[doc(inline)]
    pub use traxel_language::{Chat, Embedder, LanguageModel, Message, Pieces, Prompt, Tokenizer};
}

/// Training on several hosts, which MPI joins.
pub mod parallel {
    #[doc(inline)]
    pub use traxel_hosts::Hosts;
}

/// Layers, losses and sampling.
///
/// A layer is a tree whose weights are public fields, and `from_weights` builds one. It casts them
/// to its input's type, which is all that mixed precision asks of it.
pub mod layers {
    #[doc(inline)]
    pub use traxel_layers::{
        Attention, AttentionOptions, BatchNorm, Buckets, Conv, ConvTranspose, CrossEntropy, Ctc,
        Dense, Embedding, GroupNorm, Gru, KeyValues, LayerNorm, Lora, Lstm, MultiHeadAttention,
        Phase, ProjectedContext, Quantization, Quantized, RmsNorm, Rotary, Sampler, attention,
        attention_with, binary_cross_entropy, cross_entropy, cross_entropy_each, dropout,
        huber_loss, init, is_correct, kl_divergence, soft_cross_entropy, sum_of_squares,
    };
}

/// Trees of tensors as safetensors files, with each leaf under its dotted path.
pub mod weights {
    #[doc(inline)]
    pub use traxel_files::Checkpoint;
    #[doc(inline)]
    pub use traxel_files::weights::{
        Loader, Repository, Unread, from_bytes, load, load_all, metadata, save, save_with_metadata,
        shapes, to_bytes,
    };
}

/// A folder that keeps a long loop's checkpoints, log and curves, so that it can stop and go on.
pub mod run {
    #[doc(inline)]
    pub use traxel_files::run::{
        Flags, Run, RunOptions, Signals, is_run_file, last_checkpoint, recorded_settings,
    };
}

/// The trainer of image classifiers, which `traxel train` runs.
pub mod trainer {
    #[doc(inline)]
    pub use traxel_training::train::{
        AutoL2, Epoch, Hyperparameters, Learner, Loss, Measurement, Method, Metrics, Mode,
        RateSchedule, TrainOptions, Trainer, TrainerState, VariableUpdate,
    };
}

/// Networks that classify images.
pub mod models {
    #[doc(inline)]
    pub use traxel_models::{
        Classifier, Layout, Mlp, ResNet, ResNet9, ResNet9Options, ResNetOptions,
    };
}

/// Each page that has Rust examples, so that `cargo test --doc` runs them. A failure names its
/// page.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/data.md")]
    mod data {}
    #[doc = include_str!("../docs/gpu.md")]
    mod gpu {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[cfg(feature = "text")]
    #[doc = include_str!("../docs/language.md")]
    mod language {}
    #[cfg(feature = "onnx")]
    #[doc = include_str!("../docs/onnx.md")]
    mod onnx {}
    #[doc = include_str!("../docs/pitfalls.md")]
    mod pitfalls {}
    #[doc = include_str!("../docs/profiling.md")]
    mod profiling {}
    #[doc = include_str!("../docs/scaling.md")]
    mod scaling {}
    #[doc = include_str!("../docs/science.md")]
    mod science {}
    #[doc = include_str!("../docs/serving.md")]
    mod serving {}
    #[doc = include_str!("../docs/sharding.md")]
    mod sharding {}
    #[doc = include_str!("../docs/tensors.md")]
    mod tensors {}
    #[doc = include_str!("../docs/training.md")]
    mod training {}
    #[doc = include_str!("../docs/transforms.md")]
    mod transforms {}
    #[doc = include_str!("../docs/tutorial.md")]
    mod tutorial {}
    #[doc = include_str!("../tests/manual/release-0.1.md")]
    mod release_0_1 {}
}
