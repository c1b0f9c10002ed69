//! The parts of an optimiser that take a line or two each.

use traxel_tracer::{DType, Tensor, Tree, tree};

use super::{IntoSchedule, Optimizer, Schedule, cast_like, map, zeros, zip};

/// An elementwise part with one number and no state.
macro_rules! stateless {
    ($(
        $(#[$doc:meta])* $name:ident,
        |$number:ident, $gradients:ident, $weights:pat_param| $body:expr;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Tree)]
        #[tree(crate = traxel_tracer)]
        pub struct $name {
            $number: Tensor,
        }

        impl $name {
            #[doc = concat!("The part with this `", stringify!($number), "`.")]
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
                true
            }
        }
    )*};
}

stateless! {
    /// Multiplies the updates by a factor. To descend, it must be negative.
    ///
    /// ```
    /// use traxel::optim::{Optimizer, Scale};
    /// use traxel::Tensor;
    ///
    /// let optimizer = Scale::new(-0.5);
    /// let weight = Tensor::scalar(3f32);
    /// let (weight, ()) = optimizer.step(&weight, optimizer.init(&weight), Tensor::scalar(2f32));
    /// assert_eq!(weight.item::<f32>()?, 2.0);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    Scale,
    |factor, gradients, _| map(&gradients, |g| factor * g);

    /// Adds `decay * weight`. Before [`Momentum`] that is an L2 penalty, and after
    /// [`ScaleByAdam`](super::ScaleByAdam) it is AdamW's decay.
    ///
    /// ```
    /// use traxel::optim::{self, Optimizer, WeightDecay};
    /// use traxel::Tensor;
    ///
    /// let optimizer = (WeightDecay::new(0.25), optim::sgd(1.0));
    /// let weight = Tensor::scalar(8f32);
    /// let (weight, _) = optimizer.step(&weight, optimizer.init(&weight), Tensor::scalar(1f32));
    /// assert_eq!(weight.item::<f32>()?, 8.0 - (1.0 + 0.25 * 8.0));
    /// # Ok::<(), traxel::Error>(())
    /// ```
    WeightDecay,
    |decay, gradients, weights| zip(&gradients, weights, |g, w| g + decay * w);

    /// Clips gradients by value: keeps each element between `-limit` and `limit`.
    ///
    /// ```
    /// use traxel::optim::{Clip, Optimizer};
    /// use traxel::{DType, Tensor};
    ///
    /// let part = Clip::new(1.0);
    /// let weights = Tensor::zeros([3], DType::F32);
    /// let gradients = Tensor::from(vec![-5f32, 0.5, 2.0]);
    /// let (clipped, ()) = part.update(gradients, part.init(&weights), &weights);
    /// assert_eq!(clipped.to_vec::<f32>()?, [-1.0, 0.5, 1.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    Clip,
    |limit, gradients, _| map(&gradients, |g| g.clip(-limit, limit));
}

/// Makes every update zero, so that the weights stay as they are.
///
/// ```
/// use traxel::optim::{Freeze, Optimizer};
/// use traxel::Tensor;
///
/// let weight = Tensor::scalar(3f32);
/// let (weight, ()) = Freeze.step(&weight, Freeze.init(&weight), Tensor::scalar(2f32));
/// assert_eq!(weight.item::<f32>()?, 3.0);
/// # Ok::<(), traxel::Error>(())
/// ```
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
///
/// ```
/// use traxel::optim::{Optimizer, Rate};
/// use traxel::Tensor;
///
/// // A learning rate of 1, 1/2, 1/3 and so on.
/// let optimizer = Rate::new(|step: &Tensor| 1.0 / (step + 1));
/// let mut weight = Tensor::scalar(0f32);
/// let mut state = optimizer.init(&weight);
/// for _ in 0..2 {
///     optimizer.apply(&mut weight, &mut state, Tensor::scalar(1f32));
/// }
/// assert_eq!(weight.item::<f32>()?, -1.5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Rate<S: IntoSchedule> {
    schedule: S::Schedule,
}

impl<S: IntoSchedule> Rate<S> {
    /// A learning rate that is a number, a tensor, or a function of the steps taken so far.
    pub fn new(schedule: S) -> Self {
        Self {
            schedule: schedule.into_schedule(),
        }
    }
}

impl<S: IntoSchedule> Optimizer for Rate<S> {
    type State<W: Tree + Clone> = Tensor;

    fn init<W: Tree + Clone>(&self, _: &W) -> Tensor {
        Tensor::zeros([], DType::I32)
    }

    fn update<W: Tree + Clone>(&self, gradients: W, step: Tensor, weights: &W) -> (W, Tensor) {
        let scale = Scale::new(-self.schedule.at(&step));
        let (updates, ()) = scale.update(gradients, (), weights);
        (updates, step + 1)
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// Sums the gradients so far, the older ones decayed: `velocity = decay * velocity + gradient`.
///
/// ```
/// use traxel::optim::{Momentum, Optimizer};
/// use traxel::Tensor;
///
/// let part = Momentum::new(0.5);
/// let weight = Tensor::scalar(0f32);
/// let (_, state) = part.update(Tensor::scalar(4f32), part.init(&weight), &weight);
/// let (velocity, _) = part.update(Tensor::scalar(1f32), state, &weight);
/// assert_eq!(velocity.item::<f32>()?, 0.5 * 4.0 + 1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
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
    /// Plain momentum, whose update is the velocity.
    pub fn new(decay: impl Into<Tensor>) -> Self {
        Self {
            decay: decay.into(),
            nesterov: false,
        }
    }

    /// Nesterov momentum, whose update looks a step ahead: `decay * velocity + gradient` once more.
    pub fn nesterov(decay: impl Into<Tensor>) -> Self {
        Self {
            decay: decay.into(),
            nesterov: true,
        }
    }
}

impl Optimizer for Momentum {
    type State<W: Tree + Clone> = Velocity<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Velocity<W> {
        Velocity {
            velocity: zeros(weights),
        }
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Velocity<W>,
        weights: &W,
    ) -> (W, Velocity<W>) {
        let push = |velocity: &W| zip(velocity, &gradients, |v, g| &self.decay * v + g);
        let velocity = push(&state.velocity);
        let updates = if self.nesterov {
            push(&velocity)
        } else {
            velocity.clone()
        };
        (cast_like(&updates, weights), Velocity { velocity })
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
