//! The trees that the trainer's programs take and give.

use traxel_files::weights::Named;
use traxel_layers::metrics::Mean;
use traxel_layers::optim::LossScale;
use traxel_tracer::random::Key;
use traxel_tracer::{Tensor, Tree};

/// Everything that a step changes.
#[derive(Clone, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct State {
    /// The model's leaves that are trained.
    pub weights: Named,
    /// The optimiser's state.
    pub optimizer: Named,
    pub carry: Carry,
}

/// What a step reads or changes, beside the weights and the optimiser's state. As arguments, none
/// of these numbers is compiled in.
#[derive(Clone, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Carry {
    /// The model's leaves that are not trained.
    pub statistics: Named,
    /// The steps taken so far.
    pub step: Tensor,
    pub key: Key,
    pub rate: Tensor,
    /// The step at which the schedule first turns, and its last.
    pub turns: [Tensor; 2],
    pub momentum: Tensor,
    pub decay: Option<Tensor>,
    pub l2: Option<Tensor>,
    /// The mean and the deviation of each channel.
    pub pixels: [Tensor; 2],
    pub loss_scale: Option<LossScale>,
    /// Those of the epoch so far.
    pub scores: Scores,
    /// The first step whose loss was not finite, counted from 1, and that loss. Or zeros.
    pub failure: (Tensor, Tensor),
}

#[derive(Clone, Debug, Default, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Scores {
    pub loss: Mean,
    pub accuracy: Mean,
}

#[derive(Clone, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Report {
    pub scores: Scores,
    /// Those that the step has changed, in f32.
    pub statistics: Named,
    /// With loss scaling, the share of devices whose gradients were not finite.
    pub overflowed: Option<Tensor>,
}

impl Report {
    pub fn has_overflowed(&self) -> Option<Tensor> {
        self.overflowed.as_ref().map(|share| share.greater(0))
    }
}
