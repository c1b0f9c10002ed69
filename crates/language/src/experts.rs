//! A sparse mixture of experts: Shazeer and others, "Outrageously large neural networks" (2017).

use traxel_layers::Dense;
use traxel_tracer::{Keep, Tensor, Tree, layer, nn};

use crate::{Activation, Mlp};

/// Gated MLPs, of which a router chooses a few for each position. No position is dropped.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[non_exhaustive]
pub struct Experts {
    /// Gives a logit for each expert.
    pub router: Dense,
    /// `[experts, features, hidden]`.
    pub gate: Tensor,
    /// `[experts, features, hidden]`.
    pub up: Tensor,
    /// `[experts, hidden, features]`.
    pub down: Tensor,
    /// An expert that every position goes through, and the logit of its weight.
    pub shared: Option<(Mlp, Dense)>,
    /// How many experts each position goes through.
    #[tree(static)]
    pub chosen: usize,
    /// Whether the weights of the chosen experts are scaled to add up to 1.
    #[tree(static)]
    pub is_normalized: bool,
    /// The function of the gate.
    #[tree(static)]
    pub activation: Activation,
}

impl Experts {
    /// Maps `[..., features]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer("experts", || {
            let width = x.dim(-1);
            let count = x.size() / width.max(1);
            let rows = x.reshape([count, width]);
            let logits = self.router.forward(&rows).cast(x.dtype().widened());
            let (mut weights, experts) = nn::softmax(&logits, -1).top_k(self.chosen);
            if self.is_normalized {
                weights = &weights / weights.sum(Keep(-1));
            }

            // Each choice gets a copy of its row, and an expert's copies lie together.
            let experts = experts.flatten(0);
            let order = experts.argsort(0);
            let sizes = experts.bincount(self.gate.dim(0));
            let copies = rows.take(&order.floor_divide(self.chosen), 0);
            let through = |x: &Tensor, w: &Tensor| nn::ragged_matmul(x, &w.cast(x.dtype()), &sizes);
            let gates = self.activation.apply(&through(&copies, &self.gate));
            let results = through(&(gates * through(&copies, &self.up)), &self.down);

            let results = results.take(&order.argsort(0), 0);
            let results = results.reshape([count, self.chosen, width]);
            let mut y = (results * weights.cast(x.dtype()).expand_dims(-1)).sum(1);
            if let Some((mlp, gate)) = &self.shared {
                y += nn::sigmoid(&gate.forward(&rows)) * mlp.forward(&rows);
            }
            y.reshape(x.shape())
        })
    }
}
