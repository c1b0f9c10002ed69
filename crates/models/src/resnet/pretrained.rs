//! Reads ImageNet ResNets as other libraries save them, whose names and axes differ from ours.

use std::collections::BTreeMap;
use std::path::Path;

use traxel_files::weights::{self, Loader};
use traxel_tracer::tree::{self, Mask};
use traxel_tracer::{Result, Tensor, eval_shape, random};

use super::{ResNet, ResNetOptions};

/// The shape of each of a file's tensors, by its name.
type Shapes = BTreeMap<String, Vec<usize>>;

/// A counter that PyTorch's batch norm saves, and ours lacks.
const BATCH_COUNTER: &str = ".num_batches_tracked";

/// The library whose names a file has.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Traxel,
    /// timm or torchvision.
    Timm,
    Transformers,
}

impl Dialect {
    const ALL: [Self; 3] = [Self::Timm, Self::Transformers, Self::Traxel];

    /// What the library calls the leaf at our `path`.
    fn name(self, path: &str) -> String {
        let parts: Vec<_> = path.split('.').collect();
        let name = match self {
            Self::Traxel => None,
            Self::Timm => timm_name(&parts),
            Self::Transformers => transformers_name(&parts),
        };
        name.unwrap_or_else(|| path.into())
    }

    /// The shape in which the library stores a leaf. PyTorch's kernels are OIHW, its matrices OI.
    fn shape(self, leaf: &Tensor) -> Vec<usize> {
        match leaf.shape()[..] {
            _ if self == Self::Traxel => leaf.shape().to_vec(),
            [height, width, inputs, outputs] => vec![outputs, inputs, height, width],
            [inputs, outputs] => vec![outputs, inputs],
            _ => leaf.shape().to_vec(),
        }
    }

    /// Reads a file of the library's into a network like `like`.
    fn load(self, like: &ResNet, path: &Path) -> Result<ResNet> {
        let mut loader = Loader::new().ignore(format!("*{BATCH_COUNTER}").as_str());
        if self != Self::Traxel {
            loader = loader
                .permute(Mask::rank(4), [2, 3, 1, 0])
                .transpose(Mask::rank(2));
        }
        let mut renamed = BTreeMap::new();
        for (path, leaf) in tree::named_leaves(like) {
            renamed.insert(self.name(&path), leaf.clone());
        }
        let loaded = loader.load(&renamed, path)?;
        Ok(tree::map_named(like, |path, _| {
            loaded[&self.name(path)].clone()
        }))
    }
}

fn timm_name(path: &[&str]) -> Option<String> {
    let from_one = |index: &str| index.parse().map_or(0, |index: usize| index + 1);
    let kind = |layer| if layer == "conv" { "conv" } else { "bn" };
    Some(match *path {
        ["dense", leaf] => format!("fc.{leaf}"),
        ["stem", layer, leaf] => format!("{}1.{leaf}", kind(layer)),
        ["groups", group, block, "units", unit, layer, leaf] => {
            format!(
                "layer{}.{block}.{}{}.{leaf}",
                from_one(group),
                kind(layer),
                from_one(unit)
            )
        }
        ["groups", group, block, "shortcut", layer, leaf] => {
            let position = u8::from(layer == "norm");
            format!(
                "layer{}.{block}.downsample.{position}.{leaf}",
                from_one(group)
            )
        }
        _ => return None,
    })
}

fn transformers_name(path: &[&str]) -> Option<String> {
    let kind = |layer| {
        if layer == "conv" {
            "convolution"
        } else {
            "normalization"
        }
    };
    let prefix = |group, block| format!("resnet.encoder.stages.{group}.layers.{block}");
    Some(match *path {
        ["dense", leaf] => format!("classifier.1.{leaf}"),
        ["stem", layer, leaf] => format!("resnet.embedder.embedder.{}.{leaf}", kind(layer)),
        ["groups", group, block, "units", unit, layer, leaf] => {
            format!(
                "{}.layer.{unit}.{}.{leaf}",
                prefix(group, block),
                kind(layer)
            )
        }
        ["groups", group, block, "shortcut", layer, leaf] => {
            format!("{}.shortcut.{}.{leaf}", prefix(group, block), kind(layer))
        }
        _ => return None,
    })
}

impl ResNet {
    /// Reads a safetensors file with timm's, Hugging Face's or traxel's names, in any float type.
    /// The number of classes is the file's.
    ///
    /// Without `options`, the file's tensors choose among ResNet-18, 34, 50, 101, 152 and 50 v2.
    /// They do not tell v1 from v1.5, which is assumed.
    ///
    /// # Errors
    /// If the file is missing or damaged, or does not fit. The differences are listed.
    pub fn load(path: impl AsRef<Path>, options: Option<&ResNetOptions>) -> Result<Self> {
        let mut shapes = weights::shapes(&path)?;
        shapes.retain(|name, _| !name.ends_with(BATCH_COUNTER));
        let best = match options {
            Some(options) => Fit::of(options, &shapes)?,
            None => Fit::best_known(&shapes)?,
        };
        best.dialect
            .load(&best.like, path.as_ref())
            .map_err(|mut error| {
                if best.misfits == 0 {
                    return error;
                }
                if best.dialect != Dialect::Traxel {
                    error =
                        error.note("shapes are shown with the outputs last, as traxel has them");
                }
                error.help("use the weights of a plain ResNet, as timm or transformers saves them")
            })
    }
}

/// How well a network fits a file, in the dialect that fits best.
struct Fit {
    /// The network, as placeholders.
    like: ResNet,
    dialect: Dialect,
    /// How many tensors of the network or of the file have no counterpart in the other.
    misfits: usize,
}

impl Fit {
    fn of(options: &ResNetOptions, shapes: &Shapes) -> Result<Self> {
        let bias = Dialect::ALL
            .iter()
            .find_map(|dialect| shapes.get(&dialect.name("dense.bias")));
        let classes = bias
            .and_then(|shape| shape.first().copied())
            .unwrap_or(1000);
        let like = eval_shape(|key| ResNet::new(&key, 3, classes, options), random::key(0))?;

        let leaves = tree::named_leaves(&like);
        let mut dialect = Dialect::ALL[0];
        let mut most_shared = 0;
        for candidate in Dialect::ALL {
            let is_shared = |(path, leaf): &&(String, &Tensor)| {
                shapes.get(&candidate.name(path)) == Some(&candidate.shape(leaf))
            };
            let shared = leaves.iter().filter(is_shared).count();
            if shared > most_shared {
                dialect = candidate;
                most_shared = shared;
            }
        }
        let misfits = leaves.len() + shapes.len() - 2 * most_shared;
        Ok(Self {
            like,
            dialect,
            misfits,
        })
    }

    /// The best fit among the published ResNets.
    fn best_known(shapes: &Shapes) -> Result<Self> {
        let mut best = Self::of(&ResNetOptions::resnet50(), shapes)?;
        for options in [
            ResNetOptions::resnet50_v2(),
            ResNetOptions::resnet18(),
            ResNetOptions::imagenet([3, 4, 6, 3], false),
            ResNetOptions::imagenet([3, 4, 23, 3], true),
            ResNetOptions::imagenet([3, 8, 36, 3], true),
        ] {
            let fit = Self::of(&options, shapes)?;
            if fit.misfits < best.misfits {
                best = fit;
            }
        }
        Ok(best)
    }
}
