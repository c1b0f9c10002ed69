//! Trees of tensors: what transforms take and return.
//!
//! Tuples, `Vec`s, arrays, `Option`s, maps, and structs and enums with `#[derive(Tree)]` are trees.
//! Each leaf has a dotted path, such as `layers.0.weight`, which errors and weight files both use.
//!
//! ```
//! use traxel::layers::Dense;
//! use traxel::{Tensor, Tree, random, tree};
//!
//! #[derive(Tree)]
//! struct Model {
//!     layers: Vec<Dense>,
//!     #[tree(frozen)]
//!     input_mean: Tensor,
//!     #[tree(static)]
//!     dropout: f64,
//! }
//!
//! let layers = vec![Dense::new(&random::key(0), 3, 2)];
//! let model = Model { layers, input_mean: Tensor::scalar(0f32), dropout: 0.1 };
//! let paths = Vec::from_iter(tree::named_leaves(&model).into_iter().map(|(path, _)| path));
//! assert_eq!(paths, ["layers.0.weight", "layers.0.bias", "input_mean"]);
//! ```

mod containers;
mod mask;
mod role;
mod stack;
mod structure;
mod visitor;

pub use containers::Static;
pub use mask::{Mask, replace, select};
pub use role::{Role, roles};
pub use stack::{stack, unstack};
pub(crate) use structure::Structure;
pub(crate) use visitor::{Event, walk};
pub use visitor::{Fixed, Visitor};

use crate::{Error, Result, Tensor, trace};

/// A value made of tensors. Derive it, or implement both methods to go through the same leaves
/// in the same order.
#[diagnostic::on_unimplemented(
    note = "add `#[derive(Tree)]` to a struct of tensors",
    note = "for a value that is not a tensor, use `#[tree(static)]` on its field, or \
            `Static(value)`"
)]
pub trait Tree: Sized {
    /// Shows the visitor each child.
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>);

    /// The same structure, with `map` of each leaf.
    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self;
}

/// The leaves of a tree, in order.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{random, tree};
///
/// let dense = Dense::new(&random::key(0), 3, 2);
/// let parameters: usize = tree::leaves(&dense).iter().map(|leaf| leaf.size()).sum();
/// assert_eq!(parameters, 3 * 2 + 2);
/// ```
pub fn leaves(tree: &impl Tree) -> Vec<&Tensor> {
    let mut leaves = Vec::new();
    for_each(tree, |leaf| leaves.push(leaf));
    leaves
}

pub(crate) fn for_each<'a>(tree: &'a impl Tree, mut f: impl FnMut(&'a Tensor)) {
    walk(tree, |_, event| {
        if let Event::Leaf(leaf) = event {
            f(leaf);
        }
    });
}

/// Whether each leaf is trained. One that is no float, or is in a field marked `#[tree(frozen)]`,
/// is carried and saved like the others, but has a derivative of zero, and no optimiser changes it.
///
/// ```
/// use traxel::layers::BatchNorm;
/// use traxel::tree;
///
/// // The scale and offset are trained, and the running statistics are not.
/// assert_eq!(tree::trained(&BatchNorm::new(4)), [true, true, false, false]);
/// ```
pub fn trained(tree: &impl Tree) -> Vec<bool> {
    let mut flags = Vec::new();
    walk(tree, |path, event| {
        if let Event::Leaf(leaf) = event {
            flags.push(leaf.dtype().is_inexact() && !path.is_frozen());
        }
    });
    flags
}

/// The leaves in order, each with its dotted path.
pub fn named_leaves(tree: &impl Tree) -> Vec<(String, &Tensor)> {
    rooted_leaves("", tree)
}

/// As [`named_leaves`], with paths that start at `root`.
pub(crate) fn rooted_leaves<'a>(root: &str, tree: &'a impl Tree) -> Vec<(String, &'a Tensor)> {
    let mut leaves = Vec::new();
    walk(tree, |path, event| {
        if let Event::Leaf(leaf) = event {
            leaves.push((path.show(root), leaf));
        }
    });
    leaves
}

/// The same structure, with `f` of each leaf.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{DType, random, tree};
///
/// let dense = Dense::new(&random::key(0), 3, 2);
/// let half = tree::map(&dense, |leaf| leaf.cast(DType::Bf16));
/// assert_eq!(half.weight.dtype(), DType::Bf16);
/// ```
pub fn map<T: Tree>(tree: &T, mut f: impl FnMut(&Tensor) -> Tensor) -> T {
    tree.map_leaves(&mut f)
}

/// The same structure, with `f` of each leaf's dotted path and the leaf.
pub fn map_named<T: Tree>(tree: &T, mut f: impl FnMut(&str, &Tensor) -> Tensor) -> T {
    rebuild(
        tree,
        named_leaves(tree)
            .into_iter()
            .map(|(path, leaf)| f(&path, leaf)),
    )
}

/// The same structure, with `f` of each pair of leaves. The two trees must have one structure.
///
/// ```
/// use traxel::{Tensor, tree};
///
/// let weights = (Tensor::scalar(1f32), Tensor::scalar(2f32));
/// let gradients = (Tensor::scalar(4f32), Tensor::scalar(-2f32));
/// let (a, b) = tree::zip(&weights, &gradients, |weight, gradient| weight - gradient * 0.5);
/// assert_eq!([a.item::<f32>()?, b.item::<f32>()?], [-1.0, 3.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn zip<T: Tree>(first: &T, second: &T, mut f: impl FnMut(&Tensor, &Tensor) -> Tensor) -> T {
    match Structure::difference("tree", first, second) {
        None => {
            let pairs = leaves(first).into_iter().zip(leaves(second));
            rebuild(first, pairs.map(|(x, y)| f(x, y)))
        }
        Some(difference) => {
            let error = Error::mismatch("zip needs trees of one structure").note(difference);
            let error = error.help("make the second from the first, as `tree::map` and `grad` do");
            poisoned(first, error.at(&trace::here()))
        }
    }
}

/// All the leaves' elements as one vector, and the function that makes such a vector a tree again.
///
/// With it, a function of a tree has a [`jacfwd`](crate::jacfwd) or a [`hessian`](crate::hessian).
///
/// ```
/// use traxel::{Tensor, tree};
///
/// let (vector, unravel) = tree::ravel(&(Tensor::scalar(1f32), Tensor::from(vec![2f32, 3.0])));
/// assert_eq!(vector.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
/// assert_eq!(unravel(&(vector * 10)).1.to_vec::<f32>()?, [20.0, 30.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn ravel<T: Tree>(tree: &T) -> (Tensor, impl Fn(&Tensor) -> T + use<T>) {
    let template = trace::stand_ins(tree);
    let source = trace::here();
    let sizes: Vec<_> = leaves(tree).iter().map(|leaf| leaf.size()).collect();
    let vector = trace::at(source.clone(), || {
        crate::concatenate(leaves(tree).into_iter().map(|leaf| leaf.flatten(0)), 0)
    });
    let unravel = move |vector: &Tensor| {
        trace::at(source.clone(), || {
            let parts = vector
                .split_sizes(&sizes, 0)
                .into_iter()
                .zip(leaves(&template));
            rebuild(
                &template,
                parts.map(|(x, like)| x.reshape(like.shape()).cast(like.dtype())),
            )
        })
    };
    (vector, unravel)
}

/// Waits until every leaf has been computed, and reports the first that could not be.
#[track_caller]
pub fn wait(tree: &impl Tree) -> Result<()> {
    for leaf in leaves(tree) {
        leaf.wait()?;
    }
    Ok(())
}

/// The structure of `template`, with these leaves.
pub(crate) fn rebuild<T: Tree>(template: &T, leaves: impl IntoIterator<Item = Tensor>) -> T {
    let mut leaves = leaves.into_iter();
    template.map_leaves(&mut |_| next_leaf(&mut leaves))
}

pub(crate) fn next_leaf(leaves: &mut impl Iterator<Item = Tensor>) -> Tensor {
    leaves.next().unwrap_or_else(|| {
        trace::fail(Error::mismatch(
            "a `Tree`'s `visit` and `map_leaves` see different leaves",
        ))
    })
}

/// The structure of `template`, with every leaf poisoned by `error`.
pub(crate) fn poisoned<T: Tree>(template: &T, error: Error) -> T {
    let poison = trace::fail(error);
    map(template, |_| poison.clone())
}

/// [`poisoned`], for a transform's result. With no leaf and no trace to carry the error, it panics.
pub(crate) fn failed<T: Tree>(template: &T, error: Error) -> T {
    assert!(
        trace::is_tracing() || !leaves(template).is_empty(),
        "{error}"
    );
    poisoned(template, error)
}

/// A handle to each leaf.
pub(crate) fn flatten(tree: &impl Tree) -> Vec<Tensor> {
    leaves(tree).into_iter().cloned().collect()
}
