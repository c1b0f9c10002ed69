//! Different optimisers for different leaves.

use std::collections::BTreeMap;

use traxel_tracer::tree::{self, Mask};
use traxel_tracer::{Tensor, Tree};

use super::{Freeze, Optimizer};

type Leaves = BTreeMap<String, Tensor>;

/// `part` for the leaves that `mask` chooses. The others' updates pass as they are, so this is for a
/// link of a chain, such as a weight decay of the matrices alone.
pub fn masked<O: Optimizer>(mask: impl Into<Mask>, part: O) -> ByPath<O, ()> {
    ByPath::new(mask, part, ())
}

/// `optimizer` for the leaves that `mask` chooses. The others stay as they are, and have no state.
pub fn only<O: Optimizer>(mask: impl Into<Mask>, optimizer: O) -> ByPath<O, Freeze> {
    ByPath::new(mask, optimizer, Freeze)
}

/// One optimiser for the leaves that a [`Mask`] chooses, and one for the rest. For more, nest it.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct ByPath<A, B> {
    #[tree(static)]
    mask: Mask,
    chosen: A,
    rest: B,
}

impl<A: Optimizer, B: Optimizer> ByPath<A, B> {
    /// Each sees only its own leaves. A pattern that matches no leaf fails the update.
    pub fn new(mask: impl Into<Mask>, chosen: A, rest: B) -> Self {
        Self { mask: mask.into(), chosen, rest }
    }

    /// The chosen leaves and the rest, without those that are not trained.
    fn split(&self, values: &impl Tree) -> (Leaves, Leaves) {
        let leaves = tree::named_leaves(values).into_iter().zip(tree::trained(values));
        let trained = leaves.filter(|it| it.1).map(|((path, leaf), _)| (path, leaf.clone()));
        trained.partition(|(path, leaf)| self.mask.has(path, leaf))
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
        let (own, weights) = (self.split(&gradients), self.split(weights));
        let (mut updates, first) = self.chosen.update(own.0, state.0, &weights.0);
        let (rest, second) = self.rest.update(own.1, state.1, &weights.1);
        updates.extend(rest);
        (tree::replace(&gradients, &updates), (first, second))
    }

    /// A slice of a leaf has its path, but not its shape.
    fn is_elementwise(&self) -> bool {
        self.mask.is_by_path() && self.chosen.is_elementwise() && self.rest.is_elementwise()
    }
}
