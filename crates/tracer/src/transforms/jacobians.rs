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
///
/// ```
/// use traxel::{Tensor, jacfwd};
///
/// let jacobian = jacfwd(|x: Tensor| x.square())(Tensor::from(vec![1f32, 3.0]));
/// assert_eq!(jacobian.shape(), [2, 2]);
/// assert_eq!(jacobian.to_vec::<f32>()?, [2.0, 0.0, 0.0, 6.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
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
///
/// ```
/// use traxel::{Tensor, jacrev};
///
/// // A running sum depends on the elements so far.
/// let jacobian = jacrev(|x: Tensor| x.cumsum(0))(Tensor::from(vec![1f32, 3.0]));
/// assert_eq!(jacobian.to_vec::<f32>()?, [1.0, 0.0, 1.0, 1.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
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
            tree::map(&rows, |x| {
                x.reshape([&y.shape()[..], &x.shape()[1..]].concat())
            })
        })
    }
}

/// The second derivatives of `f`, with the axes of its result and then its argument's, twice.
///
/// ```
/// use traxel::{Tensor, hessian};
///
/// let second = hessian(|x: Tensor| x.index(0).square() * x.index(1));
/// assert_eq!(second(Tensor::from(vec![3f32, 5.0])).to_vec::<f32>()?, [10.0, 6.0, 6.0, 0.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn hessian(f: impl Fn(Tensor) -> Tensor) -> impl Fn(Tensor) -> Tensor {
    jacfwd(jacrev(f))
}

/// [`jacfwd`] of a function from any tree to any tree: for each leaf of the result, by its path, a
/// tree like the argument. Each block has the axes of the result's leaf, and then its own. A lone
/// tensor's path is empty.
///
/// ```
/// use traxel::{Tensor, jacfwd_tree};
///
/// let sum_and_product = |(x, y): (Tensor, Tensor)| (&x + &y, x * y);
/// let jacobian = jacfwd_tree(sum_and_product)((Tensor::scalar(2f32), Tensor::scalar(5f32)));
/// let (by_x, by_y) = &jacobian["1"]; // The product's derivatives.
/// assert_eq!([by_x.item::<f32>()?, by_y.item::<f32>()?], [5.0, 2.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn jacfwd_tree<A: Tree, O: Tree>(f: impl Fn(A) -> O) -> impl Fn(A) -> BTreeMap<String, A> {
    let source = trace::here();
    move |args| {
        let f = in_callers_context(&f);
        let inputs = tree::flatten(&args);
        let trained = tree::trained(&args);
        let (like, _) = trace::trace(&f, &trace::stand_ins(&args), &source);
        // The derivatives of all the result's leaves by one of the argument's.
        let column = |index: usize| {
            let input = &inputs[index];
            let of_one_input = |x| {
                f(tree::rebuild(
                    &args,
                    [&inputs[..index], &[x], &inputs[index + 1..]].concat(),
                ))
            };
            let zeros =
                |y: &Tensor| Tensor::zeros([&y.shape()[..], input.shape()].concat(), y.dtype());
            let blocks = match trained[index] {
                true => jacfwd(of_one_input)(input.clone()),
                false => tree::map(&like, zeros),
            };
            tree::flatten(&blocks)
        };
        let columns = trace::at(source.clone(), || {
            Vec::from_iter((0..inputs.len()).map(column))
        });
        let mut rows = BTreeMap::new();
        for (index, (path, _)) in tree::named_leaves(&like).into_iter().enumerate() {
            let blocks = columns.iter().map(|column| column[index].clone());
            rows.insert(path, tree::rebuild(&args, blocks));
        }
        rows
    }
}

/// [`jacrev`] of a function from any tree to any tree: for each leaf of the result, by its path, a
/// tree like the argument.
///
/// ```
/// use traxel::{Tensor, jacrev_tree};
///
/// let sum_and_product = |(x, y): (Tensor, Tensor)| (&x + &y, x * y);
/// let jacobian = jacrev_tree(sum_and_product)((Tensor::scalar(2f32), Tensor::scalar(5f32)));
/// let (by_x, by_y) = &jacobian["0"]; // The sum's derivatives.
/// assert_eq!([by_x.item::<f32>()?, by_y.item::<f32>()?], [1.0, 1.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn jacrev_tree<A: Tree, O: Tree>(f: impl Fn(A) -> O) -> impl Fn(A) -> BTreeMap<String, A> {
    let source = trace::here();
    move |args| {
        let f = in_callers_context(&f);
        let like = trace::trace(&f, &trace::stand_ins(&args), &source).0;
        let row = |(index, (path, y)): (usize, (String, &Tensor))| {
            let zeros = |x: &Tensor| Tensor::zeros([&y.shape()[..], x.shape()].concat(), x.dtype());
            let leaf = |args| tree::leaves(&f(args))[index].clone();
            let blocks = match y.dtype().is_inexact() {
                true => jacrev(leaf)(tree::map(&args, Tensor::clone)),
                false => tree::map(&args, zeros),
            };
            (path, blocks)
        };
        trace::at(source.clone(), || {
            tree::named_leaves(&like)
                .into_iter()
                .enumerate()
                .map(row)
                .collect()
        })
    }
}

/// The second derivatives of a function of any tree: for each leaf, by its path, the Jacobian of
/// its gradient.
///
/// ```
/// use traxel::{Tensor, hessian_tree};
///
/// let f = |(x, y): (Tensor, Tensor)| x.square() * y;
/// let second = hessian_tree(f)((Tensor::scalar(3f32), Tensor::scalar(5f32)));
/// let (by_x_twice, by_x_and_y) = &second["0"];
/// assert_eq!([by_x_twice.item::<f32>()?, by_x_and_y.item::<f32>()?], [10.0, 6.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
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
            let title = format!("a Jacobian cannot go along the complex {}", like.ty());
            let help =
                "go along its real and imaginary parts, or use the other of `jacfwd` and `jacrev`";
            return Err(Error::mismatch(title).help(help));
        }
        if !like.dtype().is_float() {
            return Err(Error::mismatch(format!("{} has no derivative", like.ty()))
                .help("cast it to a float type"));
        }
        let count = like.size();
        let index = |axis| {
            apply(
                Op::Iota {
                    ty: Type::new(DType::I32, &[count, count]),
                    axis,
                },
                &[],
            )
        };
        let diagonal = apply(Op::Compare(CompareOp::Eq), &[&index(0)?, &index(1)?])?;
        apply(
            Op::Reshape(like.ty().with_axis(0, count).shape),
            &[&diagonal.cast(like.dtype())],
        )
    })
}
