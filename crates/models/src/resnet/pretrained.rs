//! Reads ImageNet ResNets as other libraries save them, whose names and axes differ from ours.

use std::path::Path;

use traxel_files::weights::{Stored, Types, differences};
use traxel_tracer::{DType, Error, Result, Tensor, eval_shape, random, tree};

use super::{ResNet, ResNetOptions};

/// Whose names a file has.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Traxel,
    /// torchvision's too.
    Timm,
    Transformers,
}

impl Dialect {
    /// What it calls the leaf at our `path`.
    fn name(self, path: &str) -> String {
        let next = |index: &str| index.parse().map_or(0, |index: usize| index + 1);
        let (timm, kind) =
            (self == Self::Timm, |layer| if layer == "conv" { "conv" } else { "bn" });
        let long = |layer| if layer == "conv" { "convolution" } else { "normalization" };
        match path.split('.').collect::<Vec<_>>()[..] {
            _ if self == Self::Traxel => path.into(),
            ["dense", leaf] if timm => format!("fc.{leaf}"),
            ["dense", leaf] => format!("classifier.1.{leaf}"),
            ["stem", layer, leaf] if timm => format!("{}1.{leaf}", kind(layer)),
            ["stem", layer, leaf] => format!("resnet.embedder.embedder.{}.{leaf}", long(layer)),
            ["groups", g, b, "units", u, layer, leaf] if timm => {
                format!("layer{}.{b}.{}{}.{leaf}", next(g), kind(layer), next(u))
            }
            ["groups", g, b, "units", u, layer, leaf] => {
                format!("resnet.encoder.stages.{g}.layers.{b}.layer.{u}.{}.{leaf}", long(layer))
            }
            ["groups", g, b, "shortcut", layer, leaf] if timm => {
                format!("layer{}.{b}.downsample.{}.{leaf}", next(g), u8::from(layer == "norm"))
            }
            ["groups", g, b, "shortcut", layer, leaf] => {
                format!("resnet.encoder.stages.{g}.layers.{b}.shortcut.{}.{leaf}", long(layer))
            }
            _ => path.into(),
        }
    }

    /// Where each axis of our leaf stands in theirs: kernels are OIHW there, and matrices OI.
    fn axes(self, rank: usize) -> Vec<usize> {
        match (self, rank) {
            (Self::Timm | Self::Transformers, 4) => vec![2, 3, 1, 0],
            (Self::Timm | Self::Transformers, 2) => vec![1, 0],
            _ => (0..rank).collect(),
        }
    }

    /// The tensors that a file of this network would have.
    fn types(self, like: &ResNet) -> Types {
        let entry = |(path, leaf): (String, &Tensor)| {
            let mut shape = leaf.shape().to_vec();
            self.axes(leaf.rank())
                .iter()
                .zip(leaf.shape().iter())
                .for_each(|(&i, &n)| shape[i] = n);
            (self.name(&path), (DType::F32.to_string(), shape))
        };
        tree::named_leaves(like).into_iter().map(entry).collect()
    }
}

impl ResNet {
    /// Reads a safetensors file with timm's, Hugging Face's or traxel's names, in any float type.
    /// The number of classes is the file's.
    ///
    /// Without `options`, its tensors choose among ResNet-18, 34, 50, 101, 152 and 50 v2. They do
    /// not tell v1 from v1.5, which is assumed.
    ///
    /// # Errors
    /// If the file is missing or damaged, or does not fit. The differences are listed.
    pub fn load(path: impl AsRef<Path>, options: Option<&ResNetOptions>) -> Result<Self> {
        let mut file = Stored::open(path.as_ref())?;
        file.unwrap_names(&Types::new());
        let mut found = file.types();
        found.retain(|name, _| !name.ends_with(".num_batches_tracked"));
        let floats =
            found.values_mut().filter(|(dtype, _)| ["f16", "bf16", "f64"].contains(&&**dtype));
        floats.for_each(|(dtype, _)| *dtype = DType::F32.to_string());

        let (dialect, like) = closest(&found, options)?;
        let wrong = differences(&dialect.types(&like), &found);
        if !wrong.is_empty() {
            return Err(wrong
                .into_iter()
                .fold(file.error("does not fit a ResNet"), Error::note)
                .help("use the weights of a plain ResNet, as timm or transformers saves them"));
        }
        let read = |(path, leaf): (String, &Tensor)| {
            let leaf =
                file.read_as(&dialect.name(&path), DType::F32, &dialect.axes(leaf.rank()))?;
            Ok((path, leaf))
        };
        let leaves = tree::named_leaves(&like).into_iter().map(read).collect::<Result<_>>()?;
        Ok(tree::replace(&like, &leaves))
    }
}

/// The dialect and the network that the most tensors of a file fit, less those that they lack.
fn closest(found: &Types, options: Option<&ResNetOptions>) -> Result<(Dialect, ResNet)> {
    let known = [
        ResNetOptions::resnet50(),
        ResNetOptions::resnet50_v2(),
        ResNetOptions::resnet18(),
        ResNetOptions::imagenet([3, 4, 6, 3], false),
        ResNetOptions::imagenet([3, 4, 23, 3], true),
        ResNetOptions::imagenet([3, 8, 36, 3], true),
    ];
    let dialects = [Dialect::Timm, Dialect::Transformers, Dialect::Traxel];
    let classes = dialects.iter().find_map(|dialect| found.get(&dialect.name("dense.bias")));
    let classes = classes.and_then(|(_, shape)| shape.first().copied()).unwrap_or(1000);
    let mut fits = Vec::new();
    for options in options.map_or(&known[..], std::slice::from_ref) {
        let like = eval_shape(|key| ResNet::new(&key, 3, classes, options), random::key(0))?;
        for dialect in dialects {
            let wanted = dialect.types(&like);
            let shared = wanted.iter().filter(|(name, ty)| found.get(*name) == Some(ty)).count();
            fits.push((wanted.len() + found.len() - 2 * shared, dialect, like.clone()));
        }
    }
    let best = fits.into_iter().min_by_key(|fit| fit.0).map(|fit| (fit.1, fit.2));
    best.ok_or_else(|| Error::internal("there is no ResNet to compare with"))
}
