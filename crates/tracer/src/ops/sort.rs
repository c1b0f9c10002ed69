//! Ordering along an axis. NaN counts as the largest value, and equal elements keep their order.

use super::create::iota;
use super::layout::reverse;
use super::slice::slice;
use super::{emit, op, op_n, refuse, resolve_axis};
use crate::trace::attempt;
use crate::transforms::call;
use crate::{Result, Tensor, trace};
use traxel_ir::{CallKind, Op};

/// The sorted elements and their positions. Reversing before and after keeps ties in order.
fn ranked(x: &Tensor, axis: usize, descending: bool) -> Result<[Tensor; 2]> {
    let turn = |x: &Tensor| {
        if descending {
            reverse(x, &[axis])
        } else {
            Ok(x.clone())
        }
    };
    let sorted = trace::apply_all(
        Op::Sort(axis),
        &[&turn(x)?, &turn(&iota(x.shape(), axis)?)?],
    )?;
    Ok([turn(&sorted[0])?.with_weak(x.is_weak()), turn(&sorted[1])?])
}

fn order(x: &Tensor, axis: isize, descending: bool) -> Result<Tensor> {
    ranked(x, resolve_axis(axis, x.rank())?, descending).map(|[_, positions]| positions)
}

impl Tensor {
    /// The elements in ascending order along `axis`, with NaNs last.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![30, 10, 20]);
    /// assert_eq!(x.sort(0).to_vec::<i32>()?, [10, 20, 30]);
    /// assert_eq!(x.argsort(0).to_vec::<i32>()?, [1, 2, 0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn sort(&self, axis: isize) -> Tensor {
        op("sort", &[self], || {
            emit(Op::Sort(resolve_axis(axis, self.rank())?), &[self])
        })
    }

    /// The `i32` indices that sort it along `axis`. Of equal elements, the earlier comes first.
    #[track_caller]
    pub fn argsort(&self, axis: isize) -> Tensor {
        op("argsort", &[self], || order(self, axis, false))
    }

    /// [`Tensor::argsort`] from the largest down. Of equal elements, the earlier still comes first.
    #[track_caller]
    pub fn argsort_descending(&self, axis: isize) -> Tensor {
        op("argsort_descending", &[self], || order(self, axis, true))
    }

    /// The `k` largest elements along the last axis, largest first, and their `i32` indices.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let (largest, indices) = Tensor::from(vec![30, 10, 20]).top_k(2);
    /// assert_eq!(largest.to_vec::<i32>()?, [30, 20]);
    /// assert_eq!(indices.to_vec::<i32>()?, [0, 2]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Tensor, Tensor) {
        let results = op_n("top_k", &[self], || {
            let axis = resolve_axis(-1, self.rank())?;
            let size = self.shape()[axis];
            if k > size {
                let problem = format!("cannot take the {k} largest of {size} elements");
                return refuse(problem, "ask for at most the size of the last axis");
            }
            let largest =
                |x: Tensor| attempt(&[&x], || slice(&ranked(&x, axis, true)?[1], axis, ..k));
            // Widening keeps the order, and the kernel takes 32 bits.
            let positions = call(
                "top_k",
                CallKind::TopK,
                self.cast(self.dtype().widened()),
                largest,
            );
            Ok([
                self.take_along_axis(&positions, -1)
                    .with_weak(self.is_weak()),
                positions,
            ])
        });
        results.into()
    }
}
