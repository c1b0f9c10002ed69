//! What the transforms share in matching one tree's leaves to another's.

use crate::trace::{self, apply};
use crate::tree::{self, Structure};
use crate::{DType, Error, Result, Tensor, Tree};
use traxel_ir::{Dims, Literal, Op, Source, Type};

/// `f`'s result, poisoned, for arguments that a transform has refused.
pub(crate) fn abandon<A: Tree, O: Tree>(
    f: impl FnOnce(A) -> O,
    args: &A,
    error: Error,
    source: &Source,
) -> O {
    let error = error.at(source);
    tree::failed(&template(f, args, &error, source), error)
}

/// The structure of `f`'s result, for arguments that a transform has refused.
pub(super) fn template<A: Tree, O: Tree>(
    f: impl FnOnce(A) -> O,
    args: &A,
    error: &Error,
    source: &Source,
) -> O {
    trace::trace(f, &tree::poisoned(args, error.clone()), source).0
}

/// The first error among a tree's leaves.
pub(crate) fn check(tree: &impl Tree) -> Result<()> {
    tree::leaves(tree).into_iter().try_for_each(Tensor::check)
}

/// Whether `leaf` came from Rust scalars, and can become a `dtype` without losing its kind.
pub(super) fn yields_to(leaf: &Tensor, dtype: DType) -> bool {
    let level = |dtype: DType| (dtype.is_complex(), dtype.is_inexact());
    leaf.is_weak() && dtype != DType::Bool && level(dtype) >= level(leaf.dtype())
}

/// `given`, with each weak leaf cast to the type of its counterpart in `like`.
pub(super) fn adopt<T: Tree>(like: &T, given: T) -> T {
    if Structure::of(like) != Structure::of(&given) {
        return given;
    }
    tree::zip(&given, like, |leaf, like| {
        let casts = leaf.dtype() != like.dtype() && yields_to(leaf, like.dtype());
        if casts {
            leaf.cast(like.dtype()).with_weak(like.is_weak())
        } else {
            leaf.clone()
        }
    })
}

/// The first way in which two trees' types differ. `describe` words it for a pair of leaves.
pub(super) fn difference<T: Tree>(
    root: &str,
    first: &T,
    second: &T,
    describe: impl Fn(&Type, &Type) -> String,
) -> Option<String> {
    Structure::difference(root, first, second).or_else(|| {
        let mut pairs = tree::leaves(first)
            .into_iter()
            .zip(tree::leaves(second))
            .enumerate();
        let (index, (a, b)) = pairs.find(|(_, (a, b))| a.ty() != b.ty())?;
        Some(format!(
            "`{}` {}",
            path(root, first, index),
            describe(a.ty(), b.ty())
        ))
    })
}

/// The path of a tree's leaf number `index`.
pub(crate) fn path(root: &str, tree: &impl Tree, index: usize) -> String {
    tree::rooted_leaves(root, tree).swap_remove(index).0
}

/// Whether each leaf is a float, and so has a derivative.
pub(super) fn float_flags(tree: &impl Tree) -> Vec<bool> {
    tree::leaves(tree)
        .iter()
        .map(|leaf| leaf.dtype().is_inexact())
        .collect()
}

/// The float leaves of `derivative`, which must have the types of those of `value`.
pub(super) fn derivative_leaves<T: Tree>(
    (root, value): (&str, &T),
    (name, derivative): (&str, T),
) -> Result<Vec<Tensor>> {
    check(value).and(check(&derivative))?;
    let refuse = |difference: String| {
        Error::mismatch(format!("the {name} does not match its {root}"))
            .note(difference)
            .help(format!(
                "give each leaf of the {root} a {name} of its own shape and type"
            ))
    };
    Structure::difference(root, value, &derivative).map_or(Ok(()), |text| Err(refuse(text)))?;
    let derivative = tree::zip(value, &adopt(value, derivative), |value, derivative| {
        if value.dtype().is_inexact() {
            derivative
        } else {
            value
        }
        .clone()
    });
    let describe = |a: &Type, b: &Type| format!("is {a}, but its {name} is {b}");
    difference(root, value, &derivative, describe).map_or(Ok(()), |text| Err(refuse(text)))?;
    Ok(tree::flatten(&derivative)
        .into_iter()
        .filter(|leaf| leaf.dtype().is_inexact())
        .collect())
}

/// The tree like `template` whose float leaves are `floats`, and whose others are zeros.
pub(super) fn with_floats<T: Tree>(template: &T, floats: Result<Vec<Tensor>>) -> T {
    with_flagged(template, float_flags(template), floats)
}

/// The tree like `template` whose flagged leaves are `given`, and whose others are zeros.
pub(super) fn with_flagged<T: Tree>(
    template: &T,
    flags: Vec<bool>,
    given: Result<Vec<Tensor>>,
) -> T {
    let leaves = given.and_then(|given| {
        let mut given = given.into_iter();
        let leaf = |(like, flag): (&Tensor, bool)| match flag.then(|| given.next()).flatten() {
            Some(leaf) => Ok(leaf),
            None => zeros(like.ty()),
        };
        tree::leaves(template)
            .into_iter()
            .zip(flags)
            .map(leaf)
            .collect()
    });
    trace::shaped_like(template, leaves)
}

fn zeros(ty: &Type) -> Result<Tensor> {
    let zero = Tensor::literal(Literal::scalar(ty.dtype, 0));
    apply(
        Op::Broadcast {
            shape: ty.shape.clone(),
            axes: Dims::new(),
        },
        &[&zero],
    )
}
