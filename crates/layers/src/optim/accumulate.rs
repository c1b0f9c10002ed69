//! A large batch as several small ones.

use traxel_tracer::{DType, Tensor, Tree, cond, tree};

use super::{Optimizer, cast_like, zeros, zip};
use crate::refuse;

/// Gradient accumulation: gives an optimiser the mean of several steps' gradients, as optax's
/// `MultiSteps` does. In the steps between, the weights stay as they are, and a schedule does not
/// advance.
///
/// ```
/// use traxel::optim::{self, Accumulate, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = Accumulate::new(2, optim::sgd(1.0));
/// let mut weight = Tensor::scalar(0f32);
/// let mut state = optimizer.init(&weight);
/// optimizer.apply(&mut weight, &mut state, Tensor::scalar(1f32));
/// assert_eq!(weight.item::<f32>()?, 0.0);
/// optimizer.apply(&mut weight, &mut state, Tensor::scalar(3f32));
/// assert_eq!(weight.item::<f32>()?, -2.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Accumulate<O> {
    #[tree(static)]
    steps: u32,
    optimizer: O,
}

/// [`Accumulate`]'s state.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Accumulated<W, S> {
    count: Tensor,
    mean: W,
    inner: S,
}

impl<O: Optimizer> Accumulate<O> {
    /// Updates at every `steps`-th step.
    pub fn new(steps: u32, optimizer: O) -> Self {
        Self { steps, optimizer }
    }
}

impl<O: Optimizer> Optimizer for Accumulate<O> {
    type State<W: Tree + Clone> = Accumulated<W, O::State<W>>;

    #[track_caller]
    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        let mut count = Tensor::zeros([], DType::U32);
        if self.steps == 0 {
            count = refuse(&count, "cannot accumulate over 0 steps", "give at least 1");
        }
        Accumulated {
            count,
            mean: zeros(weights),
            inner: self.optimizer.init(weights),
        }
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        let count = state.count + 1;
        let mean = zip(&state.mean, &gradients, |mean, g| {
            mean + (g - mean) / &count
        });
        let due = || {
            let whole = cast_like(&mean, &gradients);
            let (updates, inner) = self.optimizer.update(whole, state.inner.clone(), weights);
            let next = Accumulated {
                count: count.zeros_like(),
                mean: zeros(weights),
                inner,
            };
            (cast_like(&updates, weights), next)
        };
        let early = || {
            let next = Accumulated {
                count: count.clone(),
                mean: mean.clone(),
                inner: state.inner.clone(),
            };
            (tree::map(weights, Tensor::zeros_like), next)
        };
        let (updates, state) = cond(&count.greater_equal(self.steps), due, early);
        // Nothing then reads the branches' zeros for a frozen leaf, and so they are never made.
        (cast_like(&updates, weights), state)
    }

    fn is_elementwise(&self) -> bool {
        self.optimizer.is_elementwise()
    }
}
