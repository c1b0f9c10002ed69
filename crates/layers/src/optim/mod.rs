//! Optimisers as parts that compose, in the manner of optax.
//!
//! Each part turns gradients into updates, and a tuple of parts applies them in order. Learning
//! rates, weight decays and limits are tensors: pass an optimiser to a jitted function, and
//! changing one compiles nothing. For `f16` and `bf16` weights the parts compute, and keep their
//! state, in `f32`. They keep no state for a leaf that is not [trained](tree::trained), and never
//! change it.
//!
//! ```
//! use traxel::optim::{self, ClipByNorm, Optimizer, schedule};
//! use traxel::{Tensor, grad};
//!
//! let optimizer = (ClipByNorm::new(1.0), optim::adamw(schedule::cosine(0.1, 5, 100), 0.0));
//! let mut weight = Tensor::scalar(0f32);
//! let mut state = optimizer.init(&weight);
//! for _ in 0..100 {
//!     let gradient = grad(|w: Tensor| (w - 2.0).square())(weight.clone());
//!     optimizer.apply(&mut weight, &mut state, gradient);
//! }
//! assert!((weight.item::<f32>()? - 2.0).abs() < 0.1);
//! # Ok::<(), traxel::Error>(())
//! ```

mod accumulate;
mod adam;
mod average;
mod by_path;
mod clip_by_norm;
mod distributed;
mod lion;
mod loss_scale;
mod muon;
mod parts;
pub mod schedule;

pub use accumulate::{Accumulate, Accumulated};
pub use adam::{Moments, ScaleByAdam};
pub use average::MovingAverage;
pub use by_path::{ByPath, masked, only};
pub use clip_by_norm::ClipByNorm;
pub use distributed::{Across, Sliced, across, sliced};
pub use lion::{ScaleByLion, lion};
pub use loss_scale::{LossScale, all_finite};
pub use muon::{Orthogonalize, ScaleByMuon, muon};
pub use parts::{Clip, Freeze, Momentum, Rate, Scale, Velocity, WeightDecay};
pub use schedule::{IntoSchedule, Schedule};

use traxel_tracer::sharding::Slices;
use traxel_tracer::{DType, Tensor, Tree, tree};

/// A pure function from gradients and its own state to updates, which are added to the weights.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::sgd(0.5);
/// let weight = Tensor::scalar(3f32);
/// let gradient = Tensor::scalar(2f32);
/// let state = optimizer.init(&weight);
///
/// let (update, _) = optimizer.update(gradient.clone(), state.clone(), &weight);
/// assert_eq!(update.item::<f32>()?, -1.0);
/// let (weight, _) = optimizer.step(&weight, state, gradient);
/// assert_eq!(weight.item::<f32>()?, 2.0);
/// # Ok::<(), traxel::Error>(())
/// ```
pub trait Optimizer {
    /// What it remembers between steps, for weights of type `W`.
    type State<W: Tree + Clone>: Tree + Clone;

    /// The state to start from.
    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W>;

    /// Turns gradients into updates, and gives the next state.
    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>);

    /// Whether no element's update depends on another element, so that each device can update a
    /// slice of the weights.
    fn is_elementwise(&self) -> bool {
        false
    }

    /// [`Optimizer::update`] under [`sliced`], where each device has only its slices of the
    /// gradients, the state and the weights.
    ///
    /// The default is right for any optimiser: unless it [is elementwise](Self::is_elementwise), it
    /// gathers whole arrays first. Override this to exchange less, as [`ClipByNorm`] does.
    #[track_caller]
    fn update_slices<W: Tree + Clone>(
        &self,
        slices: &Slices,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        match self.is_elementwise() {
            true => self.update(gradients, state, weights),
            false => distributed::update_gathered(self, slices, gradients, state, weights),
        }
    }

    /// The weights and the state after one step. Each leaf keeps its type.
    #[track_caller]
    fn step<W: Tree + Clone>(
        &self,
        weights: &W,
        state: Self::State<W>,
        gradients: W,
    ) -> (W, Self::State<W>) {
        let (updates, state) = self.update(gradients, state, weights);
        (
            zip(weights, &updates, |weight, update| weight + update),
            state,
        )
    }

    /// Takes one step, and replaces `weights` and `state` with its results.
    #[track_caller]
    fn apply<W: Tree + Clone>(&self, weights: &mut W, state: &mut Self::State<W>, gradients: W) {
        (*weights, *state) = self.step(weights, state.clone(), gradients);
    }
}

/// Stochastic gradient descent: `weight -= learning rate * gradient`.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::sgd(0.25);
/// let mut weights = Tensor::from(vec![1f32, 2.0]);
/// let mut state = optimizer.init(&weights);
/// optimizer.apply(&mut weights, &mut state, Tensor::from(vec![4f32, -4.0]));
/// assert_eq!(weights.to_vec::<f32>()?, [0.0, 3.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn sgd<S: IntoSchedule>(rate: S) -> Rate<S> {
    Rate::new(rate)
}

/// SGD with momentum: `velocity = decay * velocity + gradient`, then `weight -= learning rate *
/// velocity`.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::momentum(1.0, 0.5);
/// let mut weight = Tensor::scalar(0f32);
/// let mut state = optimizer.init(&weight);
/// for _ in 0..2 {
///     optimizer.apply(&mut weight, &mut state, Tensor::scalar(1f32));
/// }
/// assert_eq!(weight.item::<f32>()?, -(1.0 + 1.5));
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn momentum<S: IntoSchedule>(rate: S, decay: impl Into<Tensor>) -> (Momentum, Rate<S>) {
    (Momentum::new(decay), Rate::new(rate))
}

/// SGD with Nesterov momentum: `velocity = decay * velocity + gradient`, then `weight -= learning
/// rate * (decay * velocity + gradient)`.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::nesterov(1.0, 0.5);
/// let mut weight = Tensor::scalar(0f32);
/// let mut state = optimizer.init(&weight);
/// optimizer.apply(&mut weight, &mut state, Tensor::scalar(1f32));
/// assert_eq!(weight.item::<f32>()?, -1.5);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn nesterov<S: IntoSchedule>(rate: S, decay: impl Into<Tensor>) -> (Momentum, Rate<S>) {
    (Momentum::nesterov(decay), Rate::new(rate))
}

/// Adam with this learning rate, betas of 0.9 and 0.999, and an epsilon of 1e-8. For others, chain
/// a [`ScaleByAdam`] and a [`Rate`].
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::adam(0.1);
/// let mut weight = Tensor::scalar(1f32);
/// let mut state = optimizer.init(&weight);
///
/// // The first step has the size of the learning rate, whatever the gradient's size.
/// optimizer.apply(&mut weight, &mut state, Tensor::scalar(250f32));
/// assert!((weight.item::<f32>()? - 0.9).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn adam<S: IntoSchedule>(rate: S) -> (ScaleByAdam, Rate<S>) {
    (ScaleByAdam::new(), Rate::new(rate))
}

/// AdamW: Adam with decoupled weight decay, which its moments do not see.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::adamw(0.5, 0.25);
/// let mut weight = Tensor::scalar(8f32);
/// let mut state = optimizer.init(&weight);
///
/// // With no gradient, only the decay acts: 8 - 0.5 * 0.25 * 8.
/// optimizer.apply(&mut weight, &mut state, Tensor::scalar(0f32));
/// assert_eq!(weight.item::<f32>()?, 7.0);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn adamw<S: IntoSchedule>(
    rate: S,
    decay: impl Into<Tensor>,
) -> (ScaleByAdam, WeightDecay, Rate<S>) {
    (ScaleByAdam::new(), WeightDecay::new(decay), Rate::new(rate))
}

/// `f` of each leaf, and of whether it is trained.
fn each<W: Tree>(values: &W, mut f: impl FnMut(&Tensor, bool) -> Tensor) -> W {
    let mut trained = tree::trained(values).into_iter();
    tree::map(values, |leaf| f(leaf, trained.next() == Some(true)))
}

/// Zeros like the weights, in at least f32: 16 bits would lose a running mean's small steps. They
/// have no elements for a leaf that is not trained.
#[track_caller]
fn zeros<W: Tree>(weights: &W) -> W {
    each(weights, |weight, trained| {
        let dtype = weight.dtype().widened();
        if trained {
            weight.zeros_as(dtype)
        } else {
            Tensor::zeros([0], dtype)
        }
    })
}

/// `values` in the types of the weights, and zeros for those that are not trained.
#[track_caller]
fn cast_like<W: Tree>(values: &W, weights: &W) -> W {
    let mut trained = tree::trained(weights).into_iter();
    tree::zip(values, weights, |x, weight| {
        if trained.next() == Some(true) {
            x.cast(weight.dtype())
        } else {
            weight.zeros_like()
        }
    })
}

/// `1 - decay^count`, the divisor that corrects a running mean for having started at zero. It has
/// the precision of `like`.
fn bias_correction(count: &Tensor, decay: f64, like: &impl Tree) -> Tensor {
    let is_f64 = tree::leaves(like)
        .iter()
        .any(|leaf| leaf.dtype().real() == DType::F64);
    let dtype = if is_f64 { DType::F64 } else { DType::F32 };
    -(count.cast(dtype) * decay.ln()).expm1()
}

/// `f` of each leaf, computed in at least f32, and then in its own type.
#[track_caller]
fn map<W: Tree>(values: &W, f: impl Fn(&Tensor) -> Tensor) -> W {
    zip(values, values, |x, _| f(x))
}

/// `f` of each pair of leaves, computed in at least f32. It ends in the first one's type, so that a
/// loop can carry it. Where that one is not trained, it stays.
#[track_caller]
fn zip<W: Tree>(first: &W, second: &W, f: impl Fn(&Tensor, &Tensor) -> Tensor) -> W {
    let wide = |x: &Tensor| x.cast(x.dtype().widened());
    let mut trained = tree::trained(first).into_iter();
    tree::zip(first, second, |x, y| match trained.next() {
        Some(true) => f(&wide(x), &wide(y)).cast(x.dtype()),
        _ => x.clone(),
    })
}

/// The empty chain, which passes the updates on unchanged.
impl Optimizer for () {
    type State<W: Tree + Clone> = ();

    fn init<W: Tree + Clone>(&self, _: &W) {}

    fn update<W: Tree + Clone>(&self, gradients: W, (): (), _: &W) -> (W, ()) {
        (gradients, ())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// An optional part. `None` passes the updates on unchanged.
impl<O: Optimizer> Optimizer for Option<O> {
    type State<W: Tree + Clone> = Option<O::State<W>>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        self.as_ref().map(|part| part.init(weights))
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        let Some(part) = self else {
            return (gradients, state);
        };
        let state = state.unwrap_or_else(|| part.init(weights));
        let (updates, state) = part.update(gradients, state, weights);
        (updates, Some(state))
    }

    fn update_slices<W: Tree + Clone>(
        &self,
        slices: &Slices,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        let Some(part) = self else {
            return (gradients, state);
        };
        let state = state.unwrap_or_else(|| part.init(weights));
        let (updates, state) = part.update_slices(slices, gradients, state, weights);
        (updates, Some(state))
    }

    fn is_elementwise(&self) -> bool {
        self.as_ref().is_none_or(O::is_elementwise)
    }
}

macro_rules! chains {
    ($(($($part:ident $index:tt),*))*) => {$(
        /// A chain: each part's updates are the next part's gradients.
        impl<$($part: Optimizer),*> Optimizer for ($($part,)*) {
            type State<W: Tree + Clone> = ($($part::State<W>,)*);

            fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
                ($(self.$index.init(weights),)*)
            }

            fn update<W: Tree + Clone>(
                &self,
                mut updates: W,
                mut state: Self::State<W>,
                weights: &W,
            ) -> (W, Self::State<W>) {
                $((updates, state.$index) = self.$index.update(updates, state.$index, weights);)*
                (updates, state)
            }

            fn update_slices<W: Tree + Clone>(
                &self,
                slices: &Slices,
                mut updates: W,
                mut state: Self::State<W>,
                weights: &W,
            ) -> (W, Self::State<W>) {
                $(
                    (updates, state.$index) =
                        self.$index.update_slices(slices, updates, state.$index, weights);
                )*
                (updates, state)
            }

            fn is_elementwise(&self) -> bool {
                $(self.$index.is_elementwise())&&*
            }
        }
    )*};
}

chains!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
