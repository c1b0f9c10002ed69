//! Whole Jacobians: `vmap` of `jvp` or of `vjp`, over a basis.

use super::derivatives::check_differentiable;
use super::leaves::abandon;
use super::{Vmap, jvp, vjp, vmap};
use crate::trace::{self, apply, attempt};
use crate::{DType, Error, Tensor, Tree, tree};
use std::collections::BTreeMap;
use traxel_ir::{CompareOp, Op, Source, Type};

/// The Jacobian of `f` in forward mode, which suits few inputs and many outputs.
///
/// Each leaf of the result has its own axes, and then those of the argument.
#[track_caller]
pub fn jacfwd<O: Tree>(f: impl Fn(Tensor) -> O) -> impl Fn(Tensor) -> O {
    let source = trace::here();
    move |x| {
        if let Err(error) = check_differentiable(&x) {
            return abandon(&f, &x, error, &source);
        }
        let f = in_callers_context(&f);
        trace::at(source.clone(), || {
            let column = |tangent| jvp(&f, x.clone(), tangent).1;
            let columns = Vmap::new(column).out_axes(-1).apply(basis(&x));
            tree::map(&columns, |y| {
                y.reshape([&y.shape()[..y.rank().max(1) - 1], x.shape()].concat())
            })
        })
    }
}

/// The Jacobian of `f` in reverse mode, which suits many inputs and few outputs.
///
/// Each leaf of the result has the axes of `f`'s result, and then its own.
#[track_caller]
pub fn jacrev<A: Tree>(f: impl Fn(A) -> Tensor) -> impl Fn(A) -> A {
    let source = trace::here();
    move |args| {
        if let Err(error) = check_differentiable(&args) {
            return tree::poisoned(&args, error.at(&source));
        }
        let f = in_callers_context(&f);
        trace::at(source.clone(), || {
            let (y, pullback) = vjp(f, args);
            let rows = vmap(pullback)(basis(&y));
            tree::map(&rows, |x| x.reshape([&y.shape()[..], &x.shape()[1..]].concat()))
        })
    }
}

/// The second derivatives of `f`, with the axes of its result and then its argument's, twice.
#[track_caller]
pub fn hessian(f: impl Fn(Tensor) -> Tensor) -> impl Fn(Tensor) -> Tensor {
    jacfwd(jacrev(f))
}

/// [`jacfwd`] of a function from any tree to any tree: for each leaf of the result, by its path, a tree like the
/// argument. Each block has the axes of the result's leaf, and then its own. A lone tensor's path is empty.
#[track_caller]
pub fn jacfwd_tree<A: Tree, O: Tree>(f: impl Fn(A) -> O) -> impl Fn(A) -> BTreeMap<String, A> {
    let source = trace::here();
    move |args| {
        let (f, leaves) = (in_callers_context(&f), tree::flatten(&args));
        let (like, trained) =
            (trace::trace(&f, &trace::stand_ins(&args), &source).0, tree::trained(&args));
        let by_leaf = |index: usize| {
            let along = |x| {
                f(tree::rebuild(&args, [&leaves[..index], &[x], &leaves[index + 1..]].concat()))
            };
            let zeros = |y: &Tensor| {
                Tensor::zeros([&y.shape()[..], leaves[index].shape()].concat(), y.dtype())
            };
            tree::flatten(&if trained[index] {
                jacfwd(along)(leaves[index].clone())
            } else {
                tree::map(&like, zeros)
            })
        };
        let columns = trace::at(source.clone(), || Vec::from_iter((0..leaves.len()).map(by_leaf)));
        let row = |(index, (path, _))| {
            (
                path,
                tree::rebuild(&args, columns.iter().map(|it: &Vec<_>| Tensor::clone(&it[index]))),
            )
        };
        (0usize..).zip(tree::named_leaves(&like)).map(row).collect()
    }
}

/// [`jacrev`] of a function from any tree to any tree, in the form of [`jacfwd_tree`].
#[track_caller]
pub fn jacrev_tree<A: Tree, O: Tree>(f: impl Fn(A) -> O) -> impl Fn(A) -> BTreeMap<String, A> {
    let source = trace::here();
    move |args| {
        let f = in_callers_context(&f);
        let like = trace::trace(&f, &trace::stand_ins(&args), &source).0;
        let row = |(index, (path, y)): (usize, (String, &Tensor))| {
            let zeros = |x: &Tensor| Tensor::zeros([&y.shape()[..], x.shape()].concat(), x.dtype());
            let leaf = |args| tree::leaves(&f(args))[index].clone();
            (
                path,
                if y.dtype().is_inexact() {
                    jacrev(leaf)(tree::map(&args, Tensor::clone))
                } else {
                    tree::map(&args, zeros)
                },
            )
        };
        trace::at(source.clone(), || {
            tree::named_leaves(&like).into_iter().enumerate().map(row).collect()
        })
    }
}

/// The second derivatives of a function of any tree: for each leaf, by its path, the Jacobian of its gradient.
#[track_caller]
pub fn hessian_tree<A: Tree>(f: impl Fn(A) -> Tensor) -> impl Fn(A) -> BTreeMap<String, A> {
    jacfwd_tree(jacrev(f))
}

/// `f`, whose ops report their own lines even where the ops around it report one of ours.
fn in_callers_context<A, O>(f: impl Fn(A) -> O) -> impl Fn(A) -> O {
    let source: Source = trace::inherited();
    move |args| trace::at(source.clone(), || f(args))
}

/// Every array of `like`'s type that holds a single one, stacked.
fn basis(like: &Tensor) -> Tensor {
    attempt(&[like], || {
        if like.dtype().is_complex() {
            return Err(Error::mismatch(format!(
                "a Jacobian cannot go along the complex {}",
                like.ty()
            ))
            .help(
                "go along its real and imaginary parts, or use the other of `jacfwd` and `jacrev`",
            ));
        }
        if !like.dtype().is_float() {
            return Err(Error::mismatch(format!("{} has no derivative", like.ty()))
                .help("cast it to a float type"));
        }
        let count = like.size();
        let index =
            |axis| apply(Op::Iota { ty: Type::new(DType::I32, &[count, count]), axis }, &[]);
        let diagonal = apply(Op::Compare(CompareOp::Eq), &[&index(0)?, &index(1)?])?;
        apply(Op::Reshape(like.ty().with_axis(0, count).shape), &[&diagonal.cast(like.dtype())])
    })
}
