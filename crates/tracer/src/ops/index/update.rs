//! Updating through an index. The scatter primitive clamps and cannot multiply, so dropping and
//! products are built here, at a cost that grows with the updates and not with the array.

use super::blocks::{over_blocks, rows};
use super::selection::Selection;
use crate::ops::binary::{binary, select};
use crate::ops::create::{countable, filled, iota};
use crate::ops::join::concat;
use crate::ops::layout::{broadcast, count, reshape, reverse, transpose};
use crate::ops::promote::{cast, constant, promote_types};
use crate::ops::slice::{Cut, cut, slice};
use crate::ops::{emit, refuse};
use crate::{DType, Result, Tensor, trace};
use traxel_ir::{BinaryOp, Dims, Op, Padding, ReduceOp, ScatterOp};

/// How an update meets what is there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Combine {
    Set,
    Add,
    Mul,
    Min,
    Max,
}

/// `values` as `dtype`, unless that would drop fractions or turn numbers into flags.
pub(super) fn storable(values: &Tensor, dtype: DType) -> Result<Tensor> {
    let from = values.dtype();
    let level = |dtype: DType| (dtype.is_complex(), dtype.is_inexact(), dtype != DType::Bool);
    if level(from) > level(dtype) {
        let wider = promote_types(from, dtype);
        let help = format!("`cast` the values to {dtype}, or the tensor to {wider}");
        return refuse(
            format!("cannot store {from} values in a tensor of {dtype}"),
            help,
        );
    }
    cast(values, dtype)
}

impl Selection {
    pub fn update(&self, x: &Tensor, combine: Combine, values: &Tensor) -> Result<Tensor> {
        let shape = self.shape();
        // As in NumPy, leading axes of size 1 may be in excess.
        let excess = values.rank().saturating_sub(shape.len());
        let excess = values
            .shape()
            .iter()
            .take(excess)
            .take_while(|&&size| size == 1)
            .count();
        let values = reshape(&storable(values, x.dtype())?, &values.shape()[excess..])?;
        let values = broadcast(&values, &shape)?;
        if count(&shape) == 0 || self.empty_axis().is_some() {
            return Ok(x.clone());
        }
        let mut order: Dims = (0..shape.len()).collect();
        order[..self.batch.len() + self.place].rotate_left(self.place);
        let blocks = [&[count(&self.batch)], &self.block()[..]].concat();
        let values = reshape(&transpose(&values, &order)?, &blocks)?;

        // A block has no gaps, so the axes with a step are cut out first and put back after.
        let stepped = |(cut, &size): (&Cut, _)| match cut.is_contiguous() {
            true => Cut::new(0, size),
            false => *cut,
        };
        let stepped: Vec<_> = self
            .cuts
            .iter()
            .zip(x.shape().iter())
            .map(stepped)
            .collect();
        let part = self.update_blocks(&cut(x, &stepped)?, combine, values)?;
        Ok(put_back(x, &stepped, &part)?.with_weak(x.is_weak()))
    }

    fn update_blocks(&self, x: &Tensor, combine: Combine, values: Tensor) -> Result<Tensor> {
        let mut axes = Dims::new();
        let mut columns = Vec::new();
        for (axis, cut) in self.cuts.iter().enumerate() {
            let column = match self.axes.iter().position(|&indexed| indexed == axis) {
                Some(i) => self.columns[i].clone(),
                None if cut.is_contiguous() && cut.range.count() < x.shape()[axis] => {
                    countable(cut.range.start)?;
                    constant(cut.range.start, DType::I32)
                }
                None => continue,
            };
            axes.push(axis);
            columns.push(column);
        }
        let op = match combine {
            Combine::Set => None,
            Combine::Add if x.dtype() == DType::Bool => Some(ReduceOp::Max),
            Combine::Add => Some(ReduceOp::Sum),
            Combine::Mul if x.dtype() == DType::Bool => Some(ReduceOp::Min),
            Combine::Mul => Some(ReduceOp::Prod),
            Combine::Min => Some(ReduceOp::Min),
            Combine::Max => Some(ReduceOp::Max),
        };
        if axes.is_empty() {
            let values = reshape(&values, x.shape())?;
            return op.map_or(Ok(values.clone()), |op| binary(op.binary(), x, &values));
        }
        let total = values.shape()[0];
        let starts = reshape(&rows(&columns, &self.batch)?, &[total, axes.len()])?;
        let inside = self
            .inside
            .as_ref()
            .map(|inside| reshape(inside, &[total]))
            .transpose()?;
        let mut updates = Updates {
            axes,
            starts,
            values,
        };
        let Some(op) = op else {
            return updates.set(x, inside.as_ref());
        };
        if let Some(inside) = inside {
            // Unlike 0, -0 leaves every float as it is.
            let neutral = if op == ReduceOp::Sum {
                (-0.0).into()
            } else {
                op.identity(x.dtype())
            };
            let inside = over_blocks(&inside, &updates.values)?;
            updates.values = select(&inside, &updates.values, &constant(neutral, x.dtype()))?;
        }
        match op {
            ReduceOp::Sum => updates.scatter(ScatterOp::Add, x),
            ReduceOp::Min => updates.scatter(ScatterOp::Min, x),
            ReduceOp::Max => updates.scatter(ScatterOp::Max, x),
            ReduceOp::Prod => updates.multiply(x),
        }
    }
}

/// `x` with `part` in the place that `cuts` take.
fn put_back(x: &Tensor, cuts: &[Cut], part: &Tensor) -> Result<Tensor> {
    let part = reverse(
        part,
        &(0..cuts.len())
            .filter(|&i| cuts[i].reversed)
            .collect::<Dims>(),
    )?;
    if part.shape() == x.shape() {
        return Ok(part);
    }
    let padding = |(Cut { range, .. }, size): (&Cut, &usize)| Padding {
        low: range.start,
        high: size - range.end,
        interior: range.step - 1,
    };
    let pad = Op::Pad(cuts.iter().zip(x.shape().iter()).map(padding).collect());
    let placed = |part: &Tensor| emit(pad.clone(), &[part, &constant(0, part.dtype())]);
    select(
        &placed(&filled(part.shape(), 1, DType::Bool)?)?,
        &placed(&part)?,
        x,
    )
}

/// A list of blocks: `starts` is `[n, axes]` and `values` is `[n, block...]`.
struct Updates {
    axes: Dims,
    starts: Tensor,
    values: Tensor,
}

impl Updates {
    fn len(&self) -> usize {
        self.values.shape()[0]
    }

    fn scatter(&self, op: ScatterOp, x: &Tensor) -> Result<Tensor> {
        emit(
            Op::Scatter {
                op,
                axes: self.axes.clone(),
            },
            &[x, &self.starts, &self.values],
        )
    }

    /// What `x` has in the blocks' places.
    fn old(&self, x: &Tensor) -> Result<Tensor> {
        let sizes = self.values.shape()[1..].into();
        emit(
            Op::Gather {
                axes: self.axes.clone(),
                sizes,
            },
            &[x, &self.starts],
        )
    }

    /// The blocks at these `n` positions of the list.
    fn reordered(self, order: &Tensor) -> Result<Updates> {
        let order = reshape(order, &[self.len(), 1])?;
        let pick = |list: &Tensor| {
            let sizes = crate::ops::layout::resized(list, 0, 1);
            reshape(
                &emit(
                    Op::Gather {
                        axes: [0][..].into(),
                        sizes,
                    },
                    &[list, &order],
                )?,
                list.shape(),
            )
        };
        Ok(Updates {
            starts: pick(&self.starts)?,
            values: pick(&self.values)?,
            axes: self.axes,
        })
    }

    /// Writes the `wanted` blocks. Each of the others repeats the last wanted one, or if there is
    /// none, writes back what is there.
    fn set(mut self, x: &Tensor, wanted: Option<&Tensor>) -> Result<Tensor> {
        if let Some(wanted) = wanted {
            if self.len() > 1 {
                let own = iota(&[self.len()], 0)?;
                self = self.reordered(&wanted.select(&own, wanted.select(&own, 0).max(0)))?;
            }
            self.values = select(&wanted.any(0), &self.values, &self.old(x)?)?;
        }
        self.scatter(ScatterOp::Set, x)
    }

    /// Sorts the blocks by place, multiplies along each run of one place in `log n` doublings,
    /// and writes the last of each run.
    fn multiply(mut self, x: &Tensor) -> Result<Tensor> {
        let n = self.len();
        let mut last = None;
        if n > 1 {
            let mut places = constant(
                0,
                if countable(x.size()).is_ok() {
                    DType::I32
                } else {
                    DType::I64
                },
            );
            for (i, &axis) in self.axes.iter().enumerate() {
                let size = x.shape()[axis];
                places = places * size + self.starts.index((.., i)).clip(0, size - 1);
            }
            let sorted = trace::apply_all(Op::Sort(0), &[&places, &iota(&[n], 0)?])?;
            self = self.reordered(&sorted[1])?;
            let same = |gap: usize| {
                sorted[0]
                    .slice(0, gap..)
                    .equal(sorted[0].slice(0, ..n - gap))
            };
            for gap in (0..)
                .map(|doublings| 1 << doublings)
                .take_while(|&gap| gap < n)
            {
                let earlier = slice(&self.values, 0, ..n - gap)?;
                let factors = select(&over_blocks(&same(gap), &earlier)?, &earlier, &1.into())?;
                let later = binary(BinaryOp::Mul, &slice(&self.values, 0, gap..)?, &factors)?;
                self.values = concat(&[&slice(&self.values, 0, ..gap)?, &later], 0)?;
            }
            last = Some(concat(&[&!same(1), &filled(&[1], 1, DType::Bool)?], 0)?);
        }
        self.values = binary(BinaryOp::Mul, &self.old(x)?, &self.values)?;
        self.set(x, last.as_ref())
    }
}
