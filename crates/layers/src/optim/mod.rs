//! Optimisers as parts that compose, in the manner of optax.
//!
//! Each part turns gradients into updates, and a tuple of parts applies them in order. Their
//! numbers are tensors: pass an optimiser to a jitted function, and changing one compiles nothing.
//! For `f16` and `bf16` weights they compute, and keep their state, in `f32`. They keep no state for
//! a leaf that is not [trained](tree::trained), and never change it.
//!
//! ```
//! # use traxel_layers::optim::{self, ClipByNorm, Optimizer, schedule};
//! # use traxel_tracer::{Tensor, grad};
//! let optimizer = (ClipByNorm::new(1.0), optim::adamw(schedule::cosine(0.1, 5, 100), 0.01));
//! let weights = Tensor::new(&[1f32, -2.0], [2]);
//! let state = optimizer.init(&weights);
//!
//! let gradients = grad(|w: Tensor| w.square().sum(..))(weights.clone());
//! let (weights, state) = optimizer.step(&weights, state, gradients);
//! ```

mod accumulate;
mod adam;
mod average;
mod by_path;
mod lion;
mod loss_scale;
mod muon;
mod parts;
pub mod schedule;

pub use accumulate::{Accumulate, Accumulated};
pub use adam::{Moments, ScaleByAdam};
pub use average::MovingAverage;
pub use by_path::{ByPath, masked, only};
pub use lion::{ScaleByLion, lion};
pub use loss_scale::{LossScale, all_finite};
pub use muon::{Orthogonalize, ScaleByMuon, muon};
pub use parts::{Clip, ClipByNorm, Freeze, Momentum, Rate, Scale, Velocity, WeightDecay};
pub use schedule::{IntoSchedule, Schedule};

use traxel_tracer::{DType, Tensor, Tree, tree};

/// A pure function from gradients and its own state to updates, which are added to the weights.
pub trait Optimizer {
    /// What it remembers between steps, for weights of type `W`.
    type State<W: Tree + Clone>: Tree + Clone;

    /// The state to start from.
    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W>;

    /// The updates, and the next state.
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

    /// The weights and the state after one step. Each leaf keeps its type.
    #[track_caller]
    fn step<W: Tree + Clone>(
        &self,
        weights: &W,
        state: Self::State<W>,
        gradients: W,
    ) -> (W, Self::State<W>) {
        let (updates, state) = self.update(gradients, state, weights);
        (zip(weights, &updates, |weight, update| weight + update), state)
    }

    /// [`Optimizer::step`], in place.
    #[track_caller]
    fn apply<W: Tree + Clone>(&self, weights: &mut W, state: &mut Self::State<W>, gradients: W) {
        (*weights, *state) = self.step(weights, state.clone(), gradients);
    }
}

/// `weight -= rate * gradient`.
pub fn sgd<S: IntoSchedule>(rate: S) -> Rate<S> {
    Rate::new(rate)
}

/// `velocity = decay * velocity + gradient`, then `weight -= rate * velocity`.
pub fn momentum<S: IntoSchedule>(rate: S, decay: impl Into<Tensor>) -> (Momentum, Rate<S>) {
    (Momentum::new(decay), Rate::new(rate))
}

/// As [`momentum`], with Nesterov's look ahead.
pub fn nesterov<S: IntoSchedule>(rate: S, decay: impl Into<Tensor>) -> (Momentum, Rate<S>) {
    (Momentum::nesterov(decay), Rate::new(rate))
}

/// Adam, with [`ScaleByAdam`]'s defaults.
pub fn adam<S: IntoSchedule>(rate: S) -> (ScaleByAdam, Rate<S>) {
    (ScaleByAdam::new(), Rate::new(rate))
}

/// Adam, with a weight decay that its moments do not see.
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
        if trained { weight.zeros_as(dtype) } else { Tensor::zeros([0], dtype) }
    })
}

/// `values` in the types of the weights, and zeros for those that are not trained.
#[track_caller]
fn cast_like<W: Tree>(values: &W, weights: &W) -> W {
    let mut trained = tree::trained(weights).into_iter();
    tree::zip(values, weights, |x, weight| {
        if trained.next() == Some(true) { x.cast(weight.dtype()) } else { weight.zeros_like() }
    })
}

/// By how much a mean that started at zero falls short: `1 - decay^count`, with the digits of `like`.
fn warmth(count: &Tensor, decay: f64, like: &impl Tree) -> Tensor {
    let is_f64 = tree::leaves(like).iter().any(|leaf| leaf.dtype().real() == DType::F64);
    -(count.cast(if is_f64 { DType::F64 } else { DType::F32 }) * decay.ln()).expm1()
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

/// It changes nothing.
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

/// `None` changes nothing.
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
        let Some(part) = self else { return (gradients, state) };
        let state = state.unwrap_or_else(|| part.init(weights));
        let (updates, state) = part.update(gradients, state, weights);
        (updates, Some(state))
    }

    fn is_elementwise(&self) -> bool {
        self.as_ref().is_none_or(O::is_elementwise)
    }
}

macro_rules! chains {
    ($(($($part:ident $index:tt),*))*) => {$(
        /// Each part in turn.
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

            fn is_elementwise(&self) -> bool {
                $(self.$index.is_elementwise())&&*
            }
        }
    )*};
}

chains!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
