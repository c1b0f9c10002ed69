//! What a step computes, and the arithmetic that joins the devices' gradients.

use std::sync::Arc;

use traxel_layers::optim::Optimizer;
use traxel_tracer::{Tensor, Tree, tree};

use super::Team;

/// A step of training, as pure functions that run on each device.
pub trait Problem: Send + Sync + 'static {
    /// What is trained, in f32.
    type Weights: Tree + Clone + 'static;
    /// Whatever else a step reads or changes, such as a key, a rate, running statistics or
    /// metrics. It is the same on every device.
    type Carry: Tree + Clone + 'static;
    /// Examples, along the first axis of each leaf.
    type Batch: Tree + Clone + 'static;
    /// What a step tells, such as its loss, in f32. It is averaged over all the devices.
    type Report: Tree + Clone + 'static;
    /// What turns gradients into updates.
    type Optimizer: Optimizer + 'static;

    /// The gradients of the mean loss of one device's share of the batch.
    fn gradients(
        &self,
        weights: &Self::Weights,
        carry: &Self::Carry,
        batch: Self::Batch,
    ) -> (Self::Weights, Self::Report);

    /// The optimiser for the coming step.
    fn optimizer(&self, carry: &Self::Carry) -> Self::Optimizer;

    /// The carry after a step. By default it stays.
    fn advance(&self, carry: Self::Carry, _report: &Self::Report) -> Self::Carry {
        carry
    }

    /// Whether to leave the weights and the optimiser's state as they are, as after an overflow.
    fn skips(&self, _report: &Self::Report) -> Option<Tensor> {
        None
    }
}

/// The optimiser's state.
pub(crate) type Slots<P> = <<P as Problem>::Optimizer as Optimizer>::State<<P as Problem>::Weights>;

/// Everything that a step changes.
#[derive(Tree)]
#[tree(crate = traxel_tracer)]
pub struct State<P: Problem> {
    /// The weights, whole on every device. Under `FullySharded` each has a flat slice instead: see
    /// [`DataParallel::weights`](super::DataParallel::weights).
    pub weights: P::Weights,
    /// Only its owners' copies count, and under `Sharded` each has a slice.
    pub(crate) slots: Slots<P>,
    /// The rest.
    pub carry: P::Carry,
    /// Those of the whole weights.
    #[tree(static)]
    pub(super) shapes: Arc<[Vec<usize>]>,
}

impl<P: Problem> Clone for State<P> {
    fn clone(&self) -> Self {
        tree::map(self, Tensor::clone)
    }
}

/// A problem and a team. Its methods are traced, on each of a host's devices.
pub(super) struct Work<P> {
    pub problem: P,
    pub team: Team,
}

impl<P: Problem> Work<P> {
    /// The state to start from. `slots` are whole, and by default new.
    pub fn start(&self, weights: P::Weights, carry: P::Carry, slots: Option<Slots<P>>) -> State<P> {
        let (optimizer, team) = (self.problem.optimizer(&carry), &self.team);
        let mut slots = slots.unwrap_or_else(|| optimizer.init(&weights));
        if team.is_sharded() {
            // Slices are vectors, so a scalar among them is a count that all share.
            let own = |whole: &Tensor, like: &Tensor| {
                if like.rank() == 0 { whole.clone() } else { team.slice(whole) }
            };
            slots = tree::zip(&slots, &optimizer.init(&self.own(&weights)), own);
        }
        let shapes = tree::leaves(&weights).iter().map(|leaf| leaf.shape().to_vec()).collect();
        let weights = if team.is_fully_sharded() { self.own(&weights) } else { weights };
        State { weights, slots, carry, shapes }
    }

    /// A whole step, for a team that does not need the host.
    pub fn step(&self, state: State<P>, batch: P::Batch) -> (State<P>, P::Report) {
        let (whole, team) = (self.weights(&state), &self.team);
        let State { weights, slots, carry, shapes } = state;
        let (gradients, report) = self.problem.gradients(&whole, &carry, batch);
        let report = team.mean_of_few(report);
        let own = match team.is_sharded() {
            true if team.is_fully_sharded() => {
                (weights, tree::map(&gradients, |it| team.slice_of_mean(it)))
            }
            true => (self.own(&weights), tree::map(&gradients, |it| team.slice_of_mean(it))),
            false => (weights, team.mean(gradients)),
        };
        let (mut weights, slots) = self.update(own, slots, &carry, &report);
        if team.is_sharded() && !team.is_fully_sharded() {
            weights = self.gathered(&weights, &shapes);
        }
        (State { weights, slots, carry: self.problem.advance(carry, &report), shapes }, report)
    }

    /// The whole weights.
    pub fn weights(&self, State { weights, shapes, .. }: &State<P>) -> P::Weights {
        if self.team.is_fully_sharded() { self.gathered(weights, shapes) } else { weights.clone() }
    }

    /// The whole of a sharded optimiser's state.
    pub fn slots(&self, state: &State<P>) -> Slots<P> {
        let whole = |slice: &Tensor, like: &Tensor| {
            if slice.rank() == 0 { slice.clone() } else { self.team.gather(slice, like.shape()) }
        };
        tree::zip(
            &state.slots,
            &self.problem.optimizer(&state.carry).init(&self.weights(state)),
            whole,
        )
    }

    fn gathered(&self, slices: &P::Weights, shapes: &[Vec<usize>]) -> P::Weights {
        let mut shapes = shapes.iter();
        tree::map(slices, |slice| self.team.gather(slice, shapes.next().map_or(&[], Vec::as_slice)))
    }

    /// One update of the weights, or of slices of them.
    pub fn update(
        &self,
        (weights, gradients): (P::Weights, P::Weights),
        slots: Slots<P>,
        carry: &P::Carry,
        report: &P::Report,
    ) -> (P::Weights, Slots<P>) {
        let new = self.problem.optimizer(carry).step(&weights, slots.clone(), gradients);
        let Some(skips) = self.problem.skips(report) else { return new };
        tree::zip(&(weights, slots), &new, |old, new| skips.select(old, new))
    }

    /// This device's slice of each leaf, as a vector.
    fn own(&self, weights: &P::Weights) -> P::Weights {
        tree::map(weights, |leaf| self.team.slice(leaf))
    }
}
