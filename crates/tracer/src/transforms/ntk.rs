//! Computing a matrix of values between two sets of rows, over devices or a block at a time.

use super::{Jit, Pmap, jit, map, pmap};
use crate::trace::{self, attempt};
use crate::{Error, Tensor, Tree, tree};

/// A function between the rows of two arrays, such as a neural tangent kernel.
///
/// Every leaf of its output starts with an axis for the rows of `x1` and one for those of `x2`.
/// Any `Fn(&Tensor, &Tensor, &E) -> O` is one. Put extra arguments that are not tensors in
/// [`Static`](crate::Static): each new value is compiled for.
pub trait Kernel<E> {
    /// A tree of arrays `[rows of x1, rows of x2, ...]`.
    type Output: Tree;

    /// Computes it. With no `x2`, that is `x1`.
    #[track_caller]
    fn apply(&self, x1: &Tensor, x2: Option<&Tensor>, extra: &E) -> Self::Output;
}

impl<E, O: Tree, F: Fn(&Tensor, &Tensor, &E) -> O> Kernel<E> for F {
    type Output = O;

    fn apply(&self, x1: &Tensor, x2: Option<&Tensor>, extra: &E) -> O {
        self(x1, x2.unwrap_or(x1), extra)
    }
}

type Arguments<E> = (Tensor, Tensor, E);

/// The same kernel, with the rows of `x1` split among the first `devices` devices.
///
/// With fewer rows it uses fewer devices. Rows that do not divide evenly are padded and trimmed.
///
/// ```
/// use traxel::ntk::{self, Kernel};
/// use traxel::{Config, Tensor, configure};
///
/// configure(Config::new().cpu_devices(2))?;
/// let linear = |x1: &Tensor, x2: &Tensor, _: &()| x1.matmul(&x2.t());
/// let x = Tensor::new(&[1f32, 2.0, 3.0], [3, 1]);
/// let gram = ntk::parallel(linear, 2).apply(&x, None, &());
/// assert_eq!(gram.index(2).to_vec::<f32>()?, [3.0, 6.0, 9.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn parallel<E: Tree, K: Kernel<E>>(
    kernel: K,
    devices: usize,
) -> impl Kernel<E, Output = K::Output> {
    let share = pmap(move |(x1, x2, extra): Arguments<E>| checked(&kernel, &x1, &x2, &extra));
    Parallel {
        share: share.in_axes((0, None, None)).name("parallel"),
        devices,
    }
}

struct Parallel<E, O, F> {
    share: Pmap<Arguments<E>, O, F>,
    devices: usize,
}

impl<E: Tree, O: Tree, F: Fn(Arguments<E>) -> O> Kernel<E> for Parallel<E, O, F> {
    type Output = O;

    #[track_caller]
    fn apply(&self, x1: &Tensor, x2: Option<&Tensor>, extra: &E) -> O {
        let x1 = &divisible(x1, "devices", self.devices);
        let shares = blocks(x1, |rows| {
            [rows.min(self.devices), rows.div_ceil(self.devices)]
        });
        let output = self.share.apply((
            shares,
            x2.unwrap_or(x1).clone(),
            tree::map(extra, Tensor::clone),
        ));
        tree::map(&output, |leaf| joined(leaf, x1))
    }
}

/// The same kernel, computed for `block` rows of each array at a time, to bound its memory.
///
/// It can wrap [`parallel`], which then splits each block.
///
/// ```
/// use traxel::ntk::{self, Kernel};
/// use traxel::Tensor;
///
/// let linear = |x1: &Tensor, x2: &Tensor, _: &()| x1.matmul(&x2.t());
/// let x = Tensor::new(&[1f32, 2.0, 3.0], [3, 1]);
/// let gram = ntk::serial(linear, 2).apply(&x, None, &());
/// assert_eq!(gram.index(2).to_vec::<f32>()?, [3.0, 6.0, 9.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn serial<E: Tree, K: Kernel<E>>(
    kernel: K,
    block: usize,
) -> impl Kernel<E, Output = K::Output> {
    let whole = jit(move |(x1, x2, extra): Arguments<E>| {
        let [rows, columns] =
            [&x1, &x2].map(|x| blocks(x, |rows| [rows.div_ceil(block), rows.min(block)]));
        let bands = map(rows, |row| {
            let tiles = map(columns.clone(), |column| {
                checked(&kernel, &row, &column, &extra)
            });
            tree::map(&tiles, |leaf| {
                joined(&leaf.move_axis(2, 1), &x2).move_axis(0, 1)
            })
        });
        tree::map(&bands, |leaf| joined(leaf, &x1))
    });
    Serial {
        whole: whole.name("serial"),
        block,
    }
}

struct Serial<E, O, F> {
    whole: Jit<Arguments<E>, O, F>,
    block: usize,
}

impl<E: Tree, O: Tree, F: Fn(Arguments<E>) -> O> Kernel<E> for Serial<E, O, F> {
    type Output = O;

    #[track_caller]
    fn apply(&self, x1: &Tensor, x2: Option<&Tensor>, extra: &E) -> O {
        let x2 = divisible(x2.unwrap_or(x1), "block", self.block);
        self.whole.apply((
            divisible(x1, "block", self.block),
            x2,
            tree::map(extra, Tensor::clone),
        ))
    }
}

/// The kernel's output, poisoned if it could not be put together from parts.
fn checked<E, K: Kernel<E>>(kernel: &K, x1: &Tensor, x2: &Tensor, extra: &E) -> K::Output {
    let rows = [x1.dim(0), x2.dim(0)];
    tree::map_named(&kernel.apply(x1, Some(x2), extra), |path, leaf| {
        if leaf.check().is_err() || leaf.shape().starts_with(&rows) {
            return leaf.clone();
        }
        let name = if path.is_empty() {
            "output".into()
        } else {
            format!("output.{path}")
        };
        trace::fail(
            Error::mismatch(format!(
                "a kernel's `{name}` is {} for {rows:?} rows",
                leaf.ty()
            ))
            .help("start each leaf with an axis for the rows of x1 and one for those of x2"),
        )
    })
}

/// `x`, poisoned if its rows cannot be divided as `setting` says.
#[track_caller]
fn divisible(x: &Tensor, setting: &str, value: usize) -> Tensor {
    attempt(&[x], || {
        if value == 0 {
            return Err(Error::mismatch(format!("`{setting}` is 0")).help("give 1 or more"));
        }
        if x.shape().first().is_none_or(|&rows| rows == 0) {
            return Err(
                Error::mismatch(format!("a kernel needs rows, but has {}", x.ty()))
                    .help("give an array with one example in each row"),
            );
        }
        Ok(x.clone())
    })
}

/// `x` with the two axes `split(rows)` for its rows. The padding repeats the last row, on which the
/// kernel is known to be defined.
fn blocks(x: &Tensor, split: impl FnOnce(usize) -> [usize; 2]) -> Tensor {
    attempt(&[x], || {
        let rows = x.dim(0);
        let [count, size] = split(rows);
        let order: Vec<i64> = (0..count * size)
            .map(|row| row.min(rows - 1) as i64)
            .collect();
        Ok(x.take(&Tensor::new(&order, [count, size]), 0))
    })
}

/// Undoes [`blocks`] of `x`, on the two leading axes of `leaf`.
fn joined(leaf: &Tensor, x: &Tensor) -> Tensor {
    attempt(&[leaf, x], || {
        let rows = leaf.reshape([&[leaf.dim(0) * leaf.dim(1)], &leaf.shape()[2..]].concat());
        Ok(rows.slice(0, 0..x.dim(0)))
    })
}
