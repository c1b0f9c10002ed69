//! Networks that classify images.

#![warn(missing_debug_implementations)]

mod classifier;
mod mlp;
mod resnet;
mod resnet9;

pub use classifier::{Classifier, Layout};
pub use mlp::Mlp;
pub use resnet::{ResNet, ResNetOptions};
pub use resnet9::{ResNet9, ResNet9Options};
