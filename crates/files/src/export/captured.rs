//! The tensors that a file's functions captured, which are its weights.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use traxel_tracer::tree::{self, Visitor};
use traxel_tracer::{Error, Result, Tensor, Tree};

/// A tree that has each tensor under its label's name.
#[derive(Clone, Default)]
pub(super) struct Captured {
    pub tensors: Vec<Tensor>,
    /// One for each tensor.
    pub labels: Arc<Vec<Label>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Label {
    name: String,
    frozen: bool,
}

impl Label {
    /// The label of a weight that was given no name.
    pub fn numbered(number: usize) -> Label {
        Label {
            name: format!("captured.{number}"),
            frozen: false,
        }
    }
}

impl Captured {
    /// The number of each of a trace's captures, which is added if it is new.
    ///
    /// `before` has the numbers for the same function's previous trace. A tensor that the function
    /// makes from Rust's data is new in each trace, and gets the number that its equal had.
    pub fn place(&mut self, captures: &[Tensor], before: &[usize]) -> Vec<usize> {
        let mut numbers = Vec::new();
        for (position, capture) in captures.iter().enumerate() {
            let is_remade = |&number: &usize| {
                let earlier = &self.tensors[number];
                !captures.iter().any(|x| x.is_same(earlier)) && are_equal(earlier, capture)
            };
            let known = self.tensors.iter().position(|x| x.is_same(capture));
            let known = known.or_else(|| before.get(position).copied().filter(is_remade));
            numbers.push(known.unwrap_or_else(|| self.push(capture)));
        }
        numbers
    }

    fn push(&mut self, tensor: &Tensor) -> usize {
        let number = self.tensors.len();
        self.tensors.push(tensor.clone());
        Arc::make_mut(&mut self.labels).push(Label::numbered(number));
        number
    }

    /// Gives the leaves of `model` their paths, and freezes all but those that it trains.
    pub fn name(&mut self, model: &impl Tree) -> Result<()> {
        let leaves = tree::named_leaves(model);
        let trained = tree::trained(model);
        let mut labels = Vec::new();
        let mut is_any_named = false;
        for (number, tensor) in self.tensors.iter().enumerate() {
            let mut label = Label::numbered(number);
            label.frozen = true;
            if let Some(index) = leaves.iter().position(|(_, leaf)| leaf.is_same(tensor)) {
                label.name.clone_from(&leaves[index].0);
                label.frozen = !trained[index];
                is_any_named = true;
            }
            labels.push(label);
        }
        if !is_any_named {
            let title = "the exported functions captured no leaf of this tree";
            return Err(Error::mismatch(title).help("pass the model that their closures use"));
        }
        self.labels = labels.into();
        Ok(())
    }
}

fn are_equal(x: &Tensor, y: &Tensor) -> bool {
    x.dtype() == y.dtype()
        && x.shape()[..] == y.shape()[..]
        && x.to_bytes().is_ok_and(|bytes| y.to_bytes() == Ok(bytes))
}

impl Tree for Captured {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.fixed("labels", &self.labels);
        for (label, tensor) in self.labels.iter().zip(&self.tensors) {
            if label.frozen {
                visitor.frozen(&label.name, tensor);
            } else {
                visitor.field(&label.name, tensor);
            }
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Captured {
            tensors: self.tensors.map_leaves(map),
            labels: self.labels.clone(),
        }
    }
}
