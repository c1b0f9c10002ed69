//! What a step computes, and the arithmetic that joins the devices' gradients.

use traxel_layers::optim::Optimizer;
use traxel_tracer::{Tensor, Tree, all_gather, psum_scatter, tree};

use super::Team;
use super::packing::{columns, pack, rows, unpack};
use super::team::AXIS;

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
    /// The weights, whole on every device.
    pub weights: P::Weights,
    /// Only its owners' copies count, and under `Sharded` each has a slice.
    pub(crate) slots: Slots<P>,
    /// The rest.
    pub carry: P::Carry,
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
    /// How many slices the weights are updated in.
    pub fn parts(&self) -> usize {
        if self.team.is_sharded() { self.team.size() } else { 1 }
    }

    /// The state to start from. `slots` are whole, and by default new.
    pub fn start(&self, weights: P::Weights, carry: P::Carry, slots: Option<Slots<P>>) -> State<P> {
        let optimizer = self.problem.optimizer(&carry);
        let mut slots = slots.unwrap_or_else(|| optimizer.init(&weights));
        if self.team.is_sharded() {
            // Slices are vectors, so a scalar among them is a count that all share.
            let own = |whole: &Tensor, like: &Tensor| {
                if like.rank() == 0 { whole.clone() } else { self.own_slice(whole) }
            };
            slots = tree::zip(&slots, &optimizer.init(&self.own(&weights)), own);
        }
        State { weights, slots, carry }
    }

    /// A whole step, for a team that does not need the host.
    pub fn step(&self, state: State<P>, batch: P::Batch) -> (State<P>, P::Report) {
        let (State { weights, slots, carry }, parts) = (state, self.parts());
        let (gradients, report) = self.problem.gradients(&weights, &carry, batch);
        let report = self.team.local_mean(report);
        let (weights, slots) = if self.team.is_sharded() {
            let mean = psum_scatter(&pack(&gradients, parts), AXIS) / parts as f64;
            let own = (self.own(&weights), columns(&weights, &mean, parts));
            let (slices, slots) = self.update(own, slots, &carry, &report);
            (unpack(&weights, &all_gather(&pack(&slices, 1), AXIS), parts), slots)
        } else {
            self.update((weights, self.team.local_mean(gradients)), slots, &carry, &report)
        };
        (State { weights, slots, carry: self.problem.advance(carry, &report) }, report)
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
    pub fn own(&self, weights: &P::Weights) -> P::Weights {
        tree::map(weights, |leaf| self.own_slice(leaf))
    }

    fn own_slice(&self, leaf: &Tensor) -> Tensor {
        rows(leaf, self.parts()).index(self.team.index())
    }
}
