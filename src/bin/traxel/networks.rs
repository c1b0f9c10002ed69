//! The networks that `--model` names, and the way from that name to code for its type.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::ValueEnum;
use traxel::data::Outline;
use traxel::models::{Classifier, Layout, Mlp, ResNet, ResNet9, ResNet9Options, ResNetOptions};
use traxel::random::{self, Key};
use traxel::{ErrorKind, Tensor, Tree};

use crate::bad_flags;
use crate::parsers::{name_of, positive, up_to};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Model {
    Resnet9,
    Resnet9Bn,
    Mlp,
    Wrn,
    Resnet18,
    Resnet50,
    Resnet50V1,
    Resnet50V2,
}

impl Model {
    /// Its sizes, if it is one of ImageNet's ResNets.
    pub fn imagenet(self) -> Option<ResNetOptions> {
        match self {
            Self::Resnet18 => Some(ResNetOptions::resnet18()),
            Self::Resnet50 => Some(ResNetOptions::resnet50()),
            Self::Resnet50V1 => Some(ResNetOptions::resnet50_v1()),
            Self::Resnet50V2 => Some(ResNetOptions::resnet50_v2()),
            Self::Resnet9 | Self::Resnet9Bn | Self::Mlp | Self::Wrn => None,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// The network [default: resnet9; for `bench train` resnet50-v1, for `bench infer`
    /// resnet50-v2]
    #[arg(long)]
    pub model: Option<Model>,
    /// Channels of ResNet-9's first convolution, or the speedrun's first block; 64 is full size
    /// [default: 16; 64 with a preset]
    #[arg(long, value_name = "W", value_parser = up_to::<{ 1 << 24 }>)]
    pub width: Option<usize>,
    /// Stride of ResNet-9's pools [default: 2]
    #[arg(long, value_name = "S", value_parser = positive)]
    pub pool_stride: Option<usize>,
    /// Blocks in each of the Wide ResNet's groups, whose depth is 6N + 4 [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to::<1000>)]
    pub blocks: Option<usize>,
    /// How many times wider the Wide ResNet is [default: 1]
    #[arg(long, value_name = "K", value_parser = up_to::<{ 1 << 20 }>)]
    pub widen: Option<usize>,
}

/// A network, with nothing left to decide.
#[derive(Clone, Copy)]
pub struct Network {
    pub model: Model,
    pub width: usize,
    pub pool_stride: usize,
    pub blocks: usize,
    pub widen: usize,
}

/// Makes a network's initial weights from `key(seed)`.
pub trait Initializer<M>: Fn(Key) -> M + Clone + Send + Sync + 'static {}

impl<M, F: Fn(Key) -> M + Clone + Send + Sync + 'static> Initializer<M> for F {}

/// Work that is written once for every kind of network.
pub trait Job {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()>;
}

impl ModelFlags {
    pub fn or(&self, default: Network) -> Result<Network> {
        let network = Network {
            model: self.model.unwrap_or(default.model),
            width: self.width.unwrap_or(default.width),
            pool_stride: self.pool_stride.unwrap_or(default.pool_stride),
            blocks: self.blocks.unwrap_or(default.blocks),
            widen: self.widen.unwrap_or(default.widen),
        };
        let given = [self.width, self.pool_stride, self.blocks, self.widen];
        match network
            .sizes()
            .into_iter()
            .zip(given)
            .find(|((_, used), given)| used.is_none() && given.is_some())
        {
            None => Ok(network),
            Some(((flag, _), _)) => Err(bad_flags(
                format!("--{flag} does not apply to --model {}", network.name()),
                "ResNet-9 takes --width and --pool-stride, and wrn --blocks and --widen",
            )),
        }
    }
}

impl Network {
    /// The narrow form of a model.
    pub fn of(model: Model) -> Self {
        Self {
            model,
            width: 16,
            pool_stride: 2,
            blocks: 1,
            widen: 1,
        }
    }

    pub fn name(&self) -> String {
        name_of(self.model)
    }

    /// What a log calls its width.
    pub fn logged_width(&self) -> usize {
        match self.model {
            Model::Resnet9 | Model::Resnet9Bn => self.width,
            Model::Wrn => self.widen,
            Model::Mlp => 300,
            _ => 64,
        }
    }

    /// The flags that decide it.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let sizes = self
            .sizes()
            .into_iter()
            .filter_map(|(flag, size)| Some((flag.into(), size?.to_string())));
        sizes.chain([("model".into(), self.name())]).collect()
    }

    fn sizes(&self) -> [(&'static str, Option<usize>); 4] {
        let nine = matches!(self.model, Model::Resnet9 | Model::Resnet9Bn);
        let wide = self.model == Model::Wrn;
        [
            ("width", nine.then_some(self.width)),
            ("pool-stride", nine.then_some(self.pool_stride)),
            ("blocks", wide.then_some(self.blocks)),
            ("widen", wide.then_some(self.widen)),
        ]
    }

    /// Runs a job with this network, sized for the data and taking images in the layout.
    pub fn run(&self, data: Outline, layout: Layout, job: impl Job) -> Result<()> {
        let image = data.shape;
        let classes = data.classes;
        // The trainer folds each epoch's number into the same key, and u32::MAX - 1 to augment.
        let own = |key: Key| random::fold_in(&key, u32::MAX);
        match self.model {
            Model::Mlp => job.run(move |key| Turned(Mlp::new(&own(key), image, classes), layout)),
            Model::Resnet9 | Model::Resnet9Bn => {
                let size = ResNet9Options::new()
                    .width(self.width)
                    .pool_stride(self.pool_stride);
                let size = size.batch_norm(self.model == Model::Resnet9Bn);
                size.check(image)?;
                job.run(move |key| Turned(ResNet9::new(&own(key), image, classes, &size), layout))
            }
            model => {
                let size = model
                    .imagenet()
                    .unwrap_or(ResNetOptions::wide(self.blocks, self.widen));
                let size = size.layout(layout);
                job.run(move |key| ResNet::new(&own(key), image.channels, classes, &size))
            }
        }
    }
}

/// An NHWC network that takes another layout. Its leaves keep their paths.
#[derive(Clone)]
struct Turned<M>(M, Layout);

impl<M: Tree> Tree for Turned<M> {
    fn visit<'tree>(&'tree self, visitor: &mut traxel::tree::Visitor<'tree, '_>) {
        self.0.visit(visitor);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self(self.0.map_leaves(map), self.1)
    }
}

impl<M: Classifier> Classifier for Turned<M> {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.0.forward(&self.1.convert(images, Layout::Nhwc))
    }

    fn forward_in(&mut self, images: &Tensor, phase: traxel::layers::Phase) -> Tensor {
        self.0
            .forward_in(&self.1.convert(images, Layout::Nhwc), phase)
    }

    fn layout(&self) -> Layout {
        self.1
    }
}

/// The library's advice is for programmers; here the flags are what can change.
pub fn with_memory_advice(error: traxel::Error) -> traxel::Error {
    match error.kind() {
        ErrorKind::Memory => error.help("lower --batch or the model's size, or free some memory"),
        _ => error,
    }
}
