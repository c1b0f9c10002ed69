//! The ResNets with groups of like blocks: those for ImageNet, and the wide ones.

mod options;
mod pretrained;

pub use options::ResNetOptions;

use traxel_layers::{BatchNorm, Conv, Dense, Phase};
use traxel_tracer::nn::{Padding, PoolOptions, max_pool, relu};
use traxel_tracer::random::{self, Key};
use traxel_tracer::{Tensor, Tree, scope};

use crate::{Classifier, Layout};
use options::Form;

/// A stem, groups of residual blocks, a mean over the positions, and a dense layer.
///
/// Its leaves are under `stem`, `groups.G.B.units.U` and `groups.G.B.shortcut`, each with a `conv`
/// and perhaps a `norm`; then under `norm`, with pre-activation, and `dense`.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct ResNet {
    stem: Unit,
    groups: Vec<Vec<Block>>,
    norm: Option<BatchNorm>,
    dense: Dense,
    #[tree(static)]
    form: Form,
}

#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
struct Block {
    units: Vec<Unit>,
    /// Only where the block changes the shape.
    shortcut: Option<Unit>,
}

/// A convolution, and the batch norm after it or, with pre-activation, before it.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
struct Unit {
    conv: Conv,
    norm: Option<BatchNorm>,
}

impl ResNet {
    /// A network for images of any size with this many channels.
    #[track_caller]
    pub fn new(key: &Key, channels: usize, classes: usize, options: &ResNetOptions) -> Self {
        let ResNetOptions {
            form,
            windows,
            strided,
            ..
        } = *options;
        let mut count = 0;
        let mut unit = |window, [inputs, outputs]: [usize; 2], stride, in_branch: bool| {
            count += 1;
            let conv = Conv::new(&random::fold_in(key, count), [window; 2], inputs, outputs);
            let normed = if form.preactivated {
                in_branch.then_some(inputs)
            } else {
                Some(outputs)
            };
            Unit {
                conv: conv.stride(stride).without_bias(),
                norm: normed.map(BatchNorm::new),
            }
        };
        let (window, mut width, stride) = if form.shrinks { (7, 64, 2) } else { (3, 16, 1) };
        let stem = unit(window, [channels, width], stride, false);

        let mut groups = vec![Vec::new(); options.groups.len()];
        for (group, &(blocks, inner)) in options.groups.iter().enumerate() {
            for block in 0..blocks {
                let inputs = width;
                let stride = if block == 0 && group > 0 { 2 } else { 1 };
                let mut units = Vec::new();
                for (index, &window) in windows.iter().enumerate() {
                    let outputs = if index == 2 { 4 * inner } else { inner };
                    let stride = if index == strided { stride } else { 1 };
                    units.push(unit(window, [width, outputs], stride, true));
                    width = outputs;
                }
                let changes = stride > 1 || inputs != width;
                let shortcut = changes.then(|| unit(1, [inputs, width], stride, false));
                groups[group].push(Block { units, shortcut });
            }
        }
        let norm = form.preactivated.then(|| BatchNorm::new(width));
        let dense = Dense::new(&random::fold_in(key, 0), width, classes);
        Self {
            stem,
            groups,
            norm,
            dense,
            form,
        }
    }

    /// How many logits it gives an image.
    pub fn classes(&self) -> usize {
        self.dense.weight.dim(1)
    }
}

impl Classifier for ResNet {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.clone().forward_in(images, Phase::Inference)
    }

    fn forward_in(&mut self, images: &Tensor, phase: Phase) -> Tensor {
        let Form {
            layout,
            preactivated,
            shrinks,
        } = self.form;
        let mut x = scope("stem", || {
            self.stem
                .forward(&layout.convert(images, Layout::Nhwc), phase)
        });
        if !preactivated {
            x = relu(&x);
        }
        if shrinks {
            let padding = Padding::Explicit(vec![(1, 1); 2]);
            x = max_pool(&x, &PoolOptions::new([3, 3]).stride(2).padding(padding));
        }
        let forward = if preactivated {
            Block::preactivated
        } else {
            Block::postactivated
        };
        for (index, group) in self.groups.iter_mut().enumerate() {
            let name = format!("group{index}");
            for block in group {
                x = scope(&name, || forward(block, x, phase));
            }
        }
        if let Some(norm) = &mut self.norm {
            x = relu(&norm.forward(&x, phase));
        }
        self.dense.forward(&x.mean([1, 2]))
    }

    fn layout(&self) -> Layout {
        self.form.layout
    }
}

impl Block {
    fn postactivated(&mut self, x: Tensor, phase: Phase) -> Tensor {
        let mut y = self.units[0].forward(&x, phase);
        for unit in &mut self.units[1..] {
            y = unit.forward(&relu(&y), phase);
        }
        let shortcut = match &mut self.shortcut {
            Some(unit) => unit.forward(&x, phase),
            None => x,
        };
        relu(&(y + shortcut))
    }

    fn preactivated(&mut self, x: Tensor, phase: Phase) -> Tensor {
        let active = relu(&self.units[0].normalize(x.clone(), phase));
        let mut y = self.units[0].conv.forward(&active);
        for unit in &mut self.units[1..] {
            y = relu(&unit.normalize(y, phase));
            y = unit.conv.forward(&y);
        }
        match &self.shortcut {
            Some(unit) => y + unit.conv.forward(&active),
            None => y + x,
        }
    }
}

impl Unit {
    fn forward(&mut self, x: &Tensor, phase: Phase) -> Tensor {
        self.normalize(self.conv.forward(x), phase)
    }

    fn normalize(&mut self, x: Tensor, phase: Phase) -> Tensor {
        match &mut self.norm {
            Some(norm) => norm.forward(&x, phase),
            None => x,
        }
    }
}
