//! Different optimisers for different leaves.

use std::collections::BTreeMap;

use traxel_tracer::sharding::Slices;
use traxel_tracer::tree::{self, Mask};
use traxel_tracer::{Tensor, Tree};

use super::{Freeze, Optimizer};

type Leaves = BTreeMap<String, Tensor>;

/// Applies `part` to the leaves that `mask` chooses, and passes the others' updates on unchanged.
/// Use it inside a chain, as for a weight decay that spares the biases.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::optim::{self, Optimizer, WeightDecay};
/// use traxel::{DType, Tensor, tree};
///
/// let optimizer = (optim::masked("weight", WeightDecay::new(0.5)), optim::sgd(1.0));
/// let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32);
/// let mut dense = Dense::from_weights(ones(&[1, 1]), Some(ones(&[1])));
/// let mut state = optimizer.init(&dense);
///
/// let no_gradients = tree::map(&dense, Tensor::zeros_like);
/// optimizer.apply(&mut dense, &mut state, no_gradients);
/// assert_eq!(dense.weight.item::<f32>()?, 0.5);
/// assert_eq!(dense.bias.unwrap().item::<f32>()?, 1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn masked<O: Optimizer>(mask: impl Into<Mask>, part: O) -> ByPath<O, ()> {
    ByPath::new(mask, part, ())
}

/// Trains only the leaves that `mask` chooses. The others stay as they are, and have no state.
///
/// ```
/// use traxel::layers::LayerNorm;
/// use traxel::optim::{self, Optimizer};
/// use traxel::{Tensor, tree};
///
/// let optimizer = optim::only("bias", optim::sgd(1.0));
/// let mut norm = LayerNorm::new(1);
/// let mut state = optimizer.init(&norm);
///
/// let gradients = tree::map(&norm, Tensor::ones_like);
/// optimizer.apply(&mut norm, &mut state, gradients);
/// assert_eq!(norm.weight.item::<f32>()?, 1.0);
/// assert_eq!(norm.bias.item::<f32>()?, -1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn only<O: Optimizer>(mask: impl Into<Mask>, optimizer: O) -> ByPath<O, Freeze> {
    ByPath::new(mask, optimizer, Freeze)
}

/// Parameter groups: one optimiser for the leaves that a [`Mask`] chooses, and one for the rest.
/// For more groups, nest it.
///
/// ```
/// use traxel::layers::LayerNorm;
/// use traxel::optim::{self, ByPath, Optimizer};
/// use traxel::{Tensor, tree};
///
/// let optimizer = ByPath::new("bias", optim::sgd(2.0), optim::sgd(0.5));
/// let mut norm = LayerNorm::new(1);
/// let mut state = optimizer.init(&norm);
///
/// let gradients = tree::map(&norm, Tensor::ones_like);
/// optimizer.apply(&mut norm, &mut state, gradients);
/// assert_eq!(norm.weight.item::<f32>()?, 0.5);
/// assert_eq!(norm.bias.item::<f32>()?, -2.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct ByPath<A, B> {
    #[tree(static)]
    mask: Mask,
    chosen: A,
    rest: B,
}

impl<A: Optimizer, B: Optimizer> ByPath<A, B> {
    /// Gives `chosen` the leaves that `mask` chooses, and `rest` the others. A pattern that matches
    /// no leaf fails the update.
    pub fn new(mask: impl Into<Mask>, chosen: A, rest: B) -> Self {
        Self {
            mask: mask.into(),
            chosen,
            rest,
        }
    }

    /// The chosen leaves and the rest, without those that are not trained.
    fn split(&self, values: &impl Tree) -> (Leaves, Leaves) {
        let mut chosen = Leaves::new();
        let mut rest = Leaves::new();
        let leaves = tree::named_leaves(values);
        for ((path, leaf), is_trained) in leaves.into_iter().zip(tree::trained(values)) {
            if is_trained {
                let part = if self.mask.has(&path, leaf) {
                    &mut chosen
                } else {
                    &mut rest
                };
                part.insert(path, leaf.clone());
            }
        }
        (chosen, rest)
    }
}

impl<A: Optimizer, B: Optimizer> Optimizer for ByPath<A, B> {
    type State<W: Tree + Clone> = (A::State<Leaves>, B::State<Leaves>);

    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        let (chosen, rest) = self.split(weights);
        (self.chosen.init(&chosen), self.rest.init(&rest))
    }

    #[track_caller]
    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        if let Err(error) = self.mask.check(weights) {
            let failed = Tensor::scalar(0).fail(error);
            return (tree::map(&gradients, |_| failed.clone()), state);
        }
        let (chosen_gradients, rest_gradients) = self.split(&gradients);
        let (chosen_weights, rest_weights) = self.split(weights);
        let (mut updates, chosen_state) =
            self.chosen
                .update(chosen_gradients, state.0, &chosen_weights);
        let (rest_updates, rest_state) = self.rest.update(rest_gradients, state.1, &rest_weights);
        updates.extend(rest_updates);
        (
            tree::replace(&gradients, &updates),
            (chosen_state, rest_state),
        )
    }

    #[track_caller]
    fn update_slices<W: Tree + Clone>(
        &self,
        slices: &Slices,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        // The mask sees each leaf's whole shape.
        let whole = tree::map_named(weights, |path, slice| slices.whole_like(path, slice));
        if let Err(error) = self.mask.check(&whole) {
            return (
                tree::map(&gradients, |leaf| leaf.fail(error.clone())),
                state,
            );
        }
        let (chosen, rest) = self.split(&whole);
        let part = |values: &W, paths: &Leaves| -> Leaves {
            let leaves = tree::named_leaves(values).into_iter();
            let wanted = leaves.filter(|(path, _)| paths.contains_key(path));
            wanted.map(|(path, leaf)| (path, leaf.clone())).collect()
        };
        let own_gradients = part(&gradients, &chosen);
        let (mut updates, first) =
            self.chosen
                .update_slices(slices, own_gradients, state.0, &part(weights, &chosen));
        let (others, second) = self.rest.update_slices(
            slices,
            part(&gradients, &rest),
            state.1,
            &part(weights, &rest),
        );
        updates.extend(others);
        (tree::replace(&gradients, &updates), (first, second))
    }

    /// A slice of a leaf has its path, but not its shape.
    fn is_elementwise(&self) -> bool {
        self.mask.is_by_path() && self.chosen.is_elementwise() && self.rest.is_elementwise()
    }
}
