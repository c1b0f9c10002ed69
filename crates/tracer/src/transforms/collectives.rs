//! The ops through which the instances of a named map talk to each other.

use crate::ops::resolve_axis;
use crate::trace::{self, apply, attempt};
use crate::{DType, Result, Tensor, Tree, tree};
use traxel_ir::{Collective, HOSTS, Op, ReduceOp};

/// A sum over hosts is sliced among a host's devices only for an array of at least this many
/// elements.
const WORTH_SLICING: usize = 1 << 10;

/// The name of one mapped axis, or an array of several.
pub trait AxisNames {
    /// The names, in order.
    fn to_names(&self) -> Vec<&str>;
}

impl AxisNames for &str {
    fn to_names(&self) -> Vec<&str> {
        vec![self]
    }
}

impl<const N: usize> AxisNames for [&str; N] {
    fn to_names(&self) -> Vec<&str> {
        self.to_vec()
    }
}

impl AxisNames for &[String] {
    fn to_names(&self) -> Vec<&str> {
        self.iter().map(String::as_str).collect()
    }
}

fn collective(op: Collective, axis: &str, args: &[&Tensor]) -> Result<Tensor> {
    apply(
        Op::Collective {
            op,
            axis: trace::named_axis(axis)?,
        },
        args,
    )
}

#[track_caller]
fn each_leaf<T: Tree>(tree: &T, f: impl Fn(&Tensor) -> Result<Tensor>) -> T {
    trace::at(trace::here(), || {
        tree::map(tree, |leaf| {
            attempt(&[leaf], || f(leaf)).with_weak(leaf.is_weak())
        })
    })
}

fn reduce(op: ReduceOp, leaf: &Tensor, axes: &[&str]) -> Result<Tensor> {
    let counts = op == ReduceOp::Sum && leaf.dtype() == DType::Bool;
    let leaf = if counts {
        leaf.cast(DType::I32)
    } else {
        leaf.clone()
    };
    if op == ReduceOp::Sum
        && leaf.size() >= WORTH_SLICING
        && let [HOSTS, inner] | [inner, HOSTS] = *axes
        && inner != HOSTS
        && trace::named_axis(HOSTS)?.size() > 1
        && trace::named_axis(inner)?.size() > 1
    {
        return sum_in_slices(&leaf, inner);
    }
    axes.iter().try_fold(leaf, |x, axis| {
        collective(Collective::Reduce(op), axis, &[&x])
    })
}

/// The sum over the hosts and over `inner`. Each device of a host sends only one slice to the other
/// hosts, so that the link between them carries each number once.
fn sum_in_slices(leaf: &Tensor, inner: &str) -> Result<Tensor> {
    let devices = trace::named_axis(inner)?.size();
    let length = leaf.size().div_ceil(devices);
    let padding = devices * length - leaf.size();
    let rows = leaf
        .flatten(0)
        .pad([(0, padding)], 0)
        .reshape([devices, length]);
    let slice = collective(Collective::ReduceScatter, inner, &[&rows])?;
    let slice = collective(Collective::Reduce(ReduceOp::Sum), HOSTS, &[&slice])?;
    let rows = collective(Collective::Gather, inner, &[&slice])?;
    Ok(rows
        .flatten(0)
        .slice(0, ..leaf.size())
        .reshape(leaf.shape()))
}

/// The sum of each leaf over the instances of the named axes. Booleans are counted.
///
/// An axis is named by `pmap`, by a mesh in `shard_map`, or by `Vmap`, which needs only one device.
///
/// ```
/// use traxel::{Tensor, Vmap, pmax, pmean, psum};
///
/// let x = Tensor::from(vec![1f32, 3.0]);
/// let reduce = |x: Tensor| (psum(&x, "i"), pmean(&x, "i"), pmax(&x, "i"));
/// let (sum, mean, max) = Vmap::new(reduce).axis_name("i").apply(x);
/// assert_eq!(sum.to_vec::<f32>()?, [4.0, 4.0]);
/// assert_eq!(mean.to_vec::<f32>()?, [2.0, 2.0]);
/// assert_eq!(max.to_vec::<f32>()?, [3.0, 3.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn psum<T: Tree>(tree: &T, axes: impl AxisNames) -> T {
    each_leaf(tree, |leaf| reduce(ReduceOp::Sum, leaf, &axes.to_names()))
}

/// The mean of each leaf over the instances of the named axes. Integers give `f32`.
#[track_caller]
pub fn pmean<T: Tree>(tree: &T, axes: impl AxisNames) -> T {
    each_leaf(tree, |leaf| {
        let names = axes.to_names();
        let sizes = names.iter().map(|axis| Ok(trace::named_axis(axis)?.size()));
        let count = sizes.product::<Result<usize>>()?;
        let sum = reduce(ReduceOp::Sum, &leaf.cast(leaf.dtype().widened()), &names)?;
        let mean = sum / count as f64;
        Ok(if leaf.dtype().is_inexact() {
            mean.cast(leaf.dtype())
        } else {
            mean
        })
    })
}

/// The maximum of each leaf over the instances of the named axes.
#[track_caller]
pub fn pmax<T: Tree>(tree: &T, axes: impl AxisNames) -> T {
    each_leaf(tree, |leaf| reduce(ReduceOp::Max, leaf, &axes.to_names()))
}

/// The minimum of each leaf over the instances of the named axes.
#[track_caller]
pub fn pmin<T: Tree>(tree: &T, axes: impl AxisNames) -> T {
    each_leaf(tree, |leaf| reduce(ReduceOp::Min, leaf, &axes.to_names()))
}

/// Every instance's leaf, stacked along a new leading axis.
///
/// ```
/// use traxel::{Tensor, Vmap, all_gather};
///
/// let gather = Vmap::new(|x: Tensor| all_gather(&x, "i")).axis_name("i");
/// let both = gather.apply(Tensor::from(vec![1, 2]));
/// assert_eq!(both.to_vec::<i32>()?, [1, 2, 1, 2]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn all_gather<T: Tree>(tree: &T, axis: &str) -> T {
    each_leaf(tree, |leaf| collective(Collective::Gather, axis, &[leaf]))
}

/// For instance `i`, row `i` of the sum. Each leaf has a row for each instance.
#[track_caller]
pub fn psum_scatter<T: Tree>(tree: &T, axis: &str) -> T {
    each_leaf(tree, |leaf| {
        collective(Collective::ReduceScatter, axis, &[leaf])
    })
}

/// Deals each leaf out along `split_axis`, which has an index for each instance, and stacks what
/// an instance receives along `concat_axis`.
#[track_caller]
pub fn all_to_all<T: Tree>(tree: &T, axis: &str, split_axis: isize, concat_axis: isize) -> T {
    each_leaf(tree, |leaf| {
        resolve_axis(split_axis, leaf.rank()).and(resolve_axis(concat_axis, leaf.rank()))?;
        let received = collective(
            Collective::AllToAll,
            axis,
            &[&leaf.move_axis(split_axis, 0)],
        )?;
        Ok(received.move_axis(0, concat_axis))
    })
}

/// Sends each leaf along `(source, destination)` pairs. An instance that is sent nothing gets
/// zeros.
///
/// ```
/// use traxel::{Tensor, Vmap, ppermute};
///
/// let pass_on = |x: Tensor| ppermute(&x, "i", &[(0, 1), (1, 2)]);
/// let received = Vmap::new(pass_on).axis_name("i").apply(Tensor::from(vec![5, 6, 7]));
/// assert_eq!(received.to_vec::<i32>()?, [0, 5, 6]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn ppermute<T: Tree>(tree: &T, axis: &str, pairs: &[(usize, usize)]) -> T {
    each_leaf(tree, |leaf| {
        collective(Collective::Permute(pairs.to_vec()), axis, &[leaf])
    })
}

/// The number of instances along the named axis. If there is no such axis this gives 1, and the
/// enclosing trace fails.
///
/// # Panics
/// Outside a trace.
#[track_caller]
pub fn axis_size(axis: &str) -> usize {
    let size = trace::named_axis(axis).map(|axis| axis.size());
    trace::or_fail(size, 1)
}

/// This instance's index along the named axis, as an `i32` scalar.
#[track_caller]
pub fn axis_index(axis: &str) -> Tensor {
    attempt(&[], || collective(Collective::Index, axis, &[]))
}
