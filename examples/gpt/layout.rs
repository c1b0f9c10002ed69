//! The ways to share the model and its batches among a mesh of devices. They differ only in these
//! rules.

use clap::ValueEnum;
use traxel::sharding::{Mesh, Rules, Sharding};
use traxel::tree::Mask;

/// The weights that widen a block's features, and those that narrow them again.
const WIDEN: [&str; 2] = ["*.qkv.weight", "*.widen.weight"];
const NARROW: [&str; 2] = ["*.output.weight", "*.narrow.weight"];
const WIDE_BIASES: [&str; 2] = ["*.qkv.bias", "*.widen.bias"];
const ALL: [&str; 2] = ["data", "model"];

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Layout {
    /// Each device has the whole model, and a share of the batch
    Data,
    /// Each has a slice of every weight too, and gathers the rest when it needs them
    FullySharded,
    /// Along `model` they share each block's products, and along `data` the batch
    Tensor,
    /// The same, with the weights fully sharded along `data`
    Both,
}

impl Layout {
    /// For the model, which the optimiser's state follows, and for a batch.
    pub fn rules(self, mesh: &Mesh) -> (Rules, Sharding) {
        let rules = Rules::new(mesh);
        let rows = mesh.sharding("data");
        match self {
            Self::Data => (rules, mesh.sharding(ALL)),
            Self::FullySharded => (
                rules.with(Mask::rank(2), (.., ALL)).with("*", ALL),
                mesh.sharding(ALL),
            ),
            Self::Tensor => (
                rules
                    .with(WIDEN, (.., "model"))
                    .with(NARROW, "model")
                    .with(WIDE_BIASES, "model"),
                rows,
            ),
            Self::Both => {
                let blocks = rules
                    .with(WIDEN, ("data", "model"))
                    .with(NARROW, ("model", "data"));
                (blocks.with(Mask::rank(2), (.., ALL)).with("*", ALL), rows)
            }
        }
    }
}
