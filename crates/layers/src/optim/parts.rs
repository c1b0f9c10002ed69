//! The parts of an optimiser that take a line or two each.

use traxel_tracer::{DType, Tensor, Tree, tree};

use super::{IntoSchedule, Optimizer, Schedule, cast_like, map, zeros, zip};

/// A part with one number and no state.
macro_rules! stateless {
    ($(
        $(#[$doc:meta])* $name:ident, elementwise: $elementwise:literal,
        |$number:ident, $gradients:ident, $weights:pat_param| $body:expr;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Tree)]
        #[tree(crate = traxel_tracer)]
        pub struct $name {
            $number: Tensor,
        }

        impl $name {
            /// The part, with its one number.
            pub fn new($number: impl Into<Tensor>) -> Self {
                Self { $number: $number.into() }
            }
        }

        impl Optimizer for $name {
            type State<W: Tree + Clone> = ();

            fn init<W: Tree + Clone>(&self, _: &W) {}

            fn update<W: Tree + Clone>(&self, $gradients: W, (): (), $weights: &W) -> (W, ()) {
                let $number = &self.$number;
                ($body, ())
            }

            fn is_elementwise(&self) -> bool {
                $elementwise
            }
        }
    )*};
}

stateless! {
    /// Multiplies by a factor. To descend, it must be negative.
    Scale, elementwise: true,
    |factor, gradients, _| map(&gradients, |g| factor * g);

    /// Adds `decay * weight`. Before [`Momentum`] that is an L2 penalty, and after
    /// [`ScaleByAdam`](super::ScaleByAdam) it is AdamW's decay.
    WeightDecay, elementwise: true,
    |decay, gradients, weights| zip(&gradients, weights, |g, w| g + decay * w);

    /// Keeps each element between `-limit` and `limit`.
    Clip, elementwise: true,
    |limit, gradients, _| map(&gradients, |g| g.clip(-limit, limit));

    /// Scales all the leaves down together, until their Euclidean norm is at most `limit`.
    ClipByNorm, elementwise: false,
    |limit, gradients, _| clipped(&gradients, limit);
}

fn clipped<W: Tree + Clone>(gradients: &W, limit: &Tensor) -> W {
    // The norm is taken in a unit near the largest element, so that no square overflows.
    let mut largest = Tensor::scalar(1f32);
    for leaf in tree::leaves(gradients).into_iter().filter(|leaf| leaf.size() > 0) {
        largest = largest.maximum(crate::widened(&leaf.stop_gradient()).abs().max(..));
    }
    let most = if largest.dtype() == DType::F64 { 1e300 } else { 1e30 };
    let scale = largest.greater(1e9).select(1 / largest.minimum(most), 1);
    let norm = crate::sum_of_squares(&tree::map(gradients, |g| &scale * g)).sqrt();
    let is_clipped = norm.greater(limit * &scale);
    let (scale, factor) = (is_clipped.select(scale, 1), is_clipped.select(limit / norm, 1));
    map(gradients, |g| &factor * (&scale * g))
}

/// Makes every update zero.
#[derive(Clone, Copy, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Freeze;

impl Optimizer for Freeze {
    type State<W: Tree + Clone> = ();

    fn init<W: Tree + Clone>(&self, _: &W) {}

    fn update<W: Tree + Clone>(&self, gradients: W, (): (), _: &W) -> (W, ()) {
        (tree::map(&gradients, Tensor::zeros_like), ())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// Multiplies by minus the learning rate. Its state counts the steps, for the schedule.
///
/// Unless its schedule is a closure it is a tree, whose leaves are the schedule's numbers. So a
/// jitted function that takes it is traced once for all learning rates.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Rate<S: IntoSchedule> {
    schedule: S::Schedule,
}

impl<S: IntoSchedule> Rate<S> {
    /// A learning rate that is a number, a tensor, or a function of the steps taken so far.
    pub fn new(schedule: S) -> Self {
        Self { schedule: schedule.into_schedule() }
    }
}

impl<S: IntoSchedule> Optimizer for Rate<S> {
    type State<W: Tree + Clone> = Tensor;

    fn init<W: Tree + Clone>(&self, _: &W) -> Tensor {
        Tensor::zeros([], DType::I32)
    }

    fn update<W: Tree + Clone>(&self, gradients: W, step: Tensor, weights: &W) -> (W, Tensor) {
        (Scale::new(-self.schedule.at(&step)).update(gradients, (), weights).0, step + 1)
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// Sums the gradients so far, the older ones decayed: `velocity = decay * velocity + gradient`.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Momentum {
    decay: Tensor,
    #[tree(static)]
    nesterov: bool,
}

/// [`Momentum`]'s state.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Velocity<W> {
    pub(super) velocity: W,
}

impl Momentum {
    /// The update is the velocity.
    pub fn new(decay: impl Into<Tensor>) -> Self {
        Self { decay: decay.into(), nesterov: false }
    }

    /// The update looks a step ahead: `decay * velocity + gradient` once more.
    pub fn nesterov(decay: impl Into<Tensor>) -> Self {
        Self { decay: decay.into(), nesterov: true }
    }
}

impl Optimizer for Momentum {
    type State<W: Tree + Clone> = Velocity<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Velocity<W> {
        Velocity { velocity: zeros(weights) }
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Velocity<W>,
        weights: &W,
    ) -> (W, Velocity<W>) {
        let push = |velocity: &W| zip(velocity, &gradients, |v, g| &self.decay * v + g);
        let velocity = push(&state.velocity);
        let updates = if self.nesterov { push(&velocity) } else { velocity.clone() };
        (cast_like(&updates, weights), Velocity { velocity })
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
