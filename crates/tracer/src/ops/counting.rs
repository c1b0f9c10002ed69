//! Totals by group, and ops whose size would depend on the data, and so is given.

use super::layout::count;
use super::promote::{constant, exact_type, inexact_type, require};
use super::{At, Side, op, op_n, refuse, resolve_axis};
use crate::{DType, Result, Tensor, concatenate, promote_types};
use traxel_ir::{Domain, ReduceOp};

/// `ids`, with `count` for a negative one, which an index would count from the end.
fn past_the_end(ids: &Tensor, count: usize) -> Result<Tensor> {
    require(Domain::Integer, ids.dtype())?;
    let is_signed = ids.dtype().is_signed();
    Ok(if is_signed {
        ids.less(0)
            .select(count, ids.cast(promote_types(ids.dtype(), DType::I32)))
    } else {
        ids.clone()
    })
}

fn by_segment(
    x: &Tensor,
    ids: &Tensor,
    count: usize,
    op: ReduceOp,
    combine: fn(At, Tensor) -> Tensor,
) -> Result<Tensor> {
    let Some(rest) = x.shape().strip_prefix(&ids.shape()[..]) else {
        return refuse(
            "there is not one id for each row",
            "give ids whose shape is the start of the data's",
        );
    };
    require(op.domain(), x.dtype())?;
    let empty = constant(op.identity(x.dtype()), x.dtype()).broadcast_to([&[count], rest].concat());
    Ok(combine(empty.at(past_the_end(ids, count)?), x.clone()))
}

fn histogram(x: &Tensor, edges: &Tensor) -> Result<Tensor> {
    if edges.rank() != 1 || edges.size() < 2 {
        return refuse(
            "a histogram needs a vector of two edges or more",
            "ask for at least one bin",
        );
    }
    let mut x = x.flatten(0);
    if x.dtype().is_integer() != edges.dtype().is_integer() {
        x = x.cast(exact_type(&[&x, edges]));
    }
    let bins = edges.size() - 1;
    let ids = x
        .equal(edges.index(-1))
        .select(bins, edges.searchsorted(&x, Side::Right))
        - 1;
    Ok(ids.ones_like().segment_sum(&ids, bins))
}

/// The positions of the first `size` that are true in a vector, and then `fill`.
fn first_true(mask: &Tensor, size: usize, fill: usize) -> Tensor {
    let places = mask.select(mask.cumsum(0) - 1, size);
    Tensor::full([size], fill, DType::I32)
        .at(places)
        .set(Tensor::arange(mask.size()))
}

fn unique(x: &Tensor, size: usize) -> Result<[Tensor; 2]> {
    let sorted = x.flatten(0).sort(0);
    if x.size() == 0 {
        return Ok([x.dtype(), DType::I32].map(|dtype| Tensor::zeros([size], dtype)));
    }
    let later = sorted.slice(0, 1..);
    let earlier = sorted.slice(0, ..-1);
    let is_new = concatenate(
        [
            Tensor::from(vec![true]),
            later.not_equal(&earlier) & !earlier.is_nan(),
        ],
        0,
    );
    let starts = first_true(&is_new, size.saturating_add(1), x.size());
    Ok([
        sorted.index(starts.slice(0, ..-1) % x.size()),
        starts.diff(1, 0),
    ])
}

macro_rules! segments {
    ($($(#[$doc:meta])* $name:ident $op:ident $combine:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, ids: &Tensor, count: usize) -> Tensor {
                let combine = |at: At, values| at.$combine(values);
                op(stringify!($name), &[self, ids], || {
                    by_segment(self, ids, count, ReduceOp::$op, combine)
                })
            }
        )*}
    };
}

segments! {
    /// For each id below `count`, the sum of the rows that have it. Rows with other ids are left
    /// out.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let sums = Tensor::from(vec![1, 2, 4]).segment_sum(&Tensor::from(vec![0, 2, 0]), 3);
    /// assert_eq!(sums.to_vec::<i32>()?, [5, 0, 2]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    segment_sum Sum add;
    /// For each id below `count`, the maximum of the rows that have it, or the type's least value
    /// if none has. Rows with other ids are left out.
    segment_max Max max;
    /// For each id below `count`, the minimum of the rows that have it, or the type's greatest
    /// value if none has. Rows with other ids are left out.
    segment_min Min min;
}

impl Tensor {
    /// How often each integer below `length` occurs along the last axis. Others, negative ones too,
    /// are left out. For weights, use [`Tensor::segment_sum`].
    #[track_caller]
    pub fn bincount(&self, length: usize) -> Tensor {
        op("bincount", &[self], || {
            require(Domain::Integer, self.dtype())?;
            let batch = &self.shape()[..resolve_axis(-1, self.rank())?];
            let rows = Tensor::arange(count(batch)).reshape([batch, &[1]].concat());
            let ids = self.cast(DType::I64);
            let is_counted = ids.greater_equal(0) & ids.less(length);
            let ids = is_counted.select(rows * length + ids.cast(DType::I32), -1);
            let counts = ids
                .ones_like()
                .segment_sum(&ids, count(batch).saturating_mul(length));
            Ok(counts.reshape([batch, &[length]].concat()))
        })
    }

    /// The `i32` counts in so many equal bins from the least element to the greatest, and the bins'
    /// edges.
    #[track_caller]
    pub fn histogram(&self, bins: usize) -> (Tensor, Tensor) {
        let both = op_n("histogram", &[self], || {
            let x = self.cast(exact_type(&[self]));
            let (low, high) = match x.size() {
                0 => (Tensor::zeros([], x.dtype()), Tensor::ones([], x.dtype())),
                _ => (x.nanmin(..), x.nanmax(..)),
            };
            let margin = low.equal(&high).cast(x.dtype()) * 0.5;
            let low = low - &margin;
            let high = high + margin;
            let places = Tensor::arange(bins.saturating_add(1));
            let edges = places
                .equal(bins)
                .select(&high, &places * ((&high - &low) / bins) + low);
            Ok([
                histogram(&x, &edges)?,
                edges.cast(inexact_type(&[self]).widened()),
            ])
        });
        both.into()
    }

    /// The `i32` counts between ascending `edges`. A bin has its left edge, and the last its right
    /// one too.
    #[track_caller]
    pub fn histogram_with_edges(&self, edges: &Tensor) -> Tensor {
        op("histogram_with_edges", &[self, edges], || {
            histogram(self, edges)
        })
    }

    /// The smallest `size` distinct elements, ascending, and how often each occurs. If there are
    /// fewer, the first fills the rest, with a count of 0. All NaNs count as one.
    #[track_caller]
    pub fn unique(&self, size: usize) -> (Tensor, Tensor) {
        op_n("unique", &[self], || unique(self, size)).into()
    }

    /// For each axis, the `i32` indices of the first `size` elements that are not zero. Zeros fill
    /// the rest.
    #[track_caller]
    pub fn nonzero(&self, size: usize) -> Vec<Tensor> {
        let places = op("nonzero", &[self], || {
            resolve_axis(0, self.rank())?;
            Ok(first_true(&self.cast(DType::Bool).flatten(0), size, 0))
        });
        let along = |axis: usize| {
            let stride = count(&self.shape()[axis + 1..]);
            let size = self.shape()[axis];
            places.floor_divide(stride.max(1)) % size.max(1)
        };
        (0..self.rank().max(1))
            .map(|axis| {
                if self.rank() > 1 {
                    along(axis)
                } else {
                    places.clone()
                }
            })
            .collect()
    }
}
