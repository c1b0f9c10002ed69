//! Reading and writing blocks at computed places.
//!
//! One block becomes a dynamic slice or update, which XLA fuses and does in place.

use super::Emitter;
use crate::Workaround;
use crate::hlo::{Attribute, Blocks, Id};
use traxel_ir::{DType, Dims, Literal, Range, Result, ScatterOp, Type};

fn blocks(indices: &Type, axes: &[usize], rank: usize) -> Blocks {
    let row = indices.rank() - 1;
    Blocks {
        window: (row..row + rank).collect(),
        indexed: axes.into(),
        row,
    }
}

/// The axes along which a block has more than one element of `x`, but not all.
fn parts(x: &Type, sizes: &[usize]) -> Dims {
    (0..x.rank())
        .filter(|&axis| sizes[axis] > 1 && sizes[axis] < x.shape[axis])
        .collect()
}

impl Emitter {
    pub(super) fn gather(
        &mut self,
        x: Id,
        indices: Id,
        axes: &[usize],
        sizes: &[usize],
        ty: Type,
    ) -> Id {
        if let Some(starts) = self.single_row(x, indices, axes, sizes) {
            let block = self.dynamic_slice(x, &starts, sizes);
            return self.reshape(block, &ty.shape);
        }
        let blocks = blocks(&self.ty(indices), axes, sizes.len());
        let parts = parts(&self.ty(x), sizes);
        let row = blocks.row;
        let args = [
            self.keep_whole(x, parts.clone()),
            self.keep_whole(indices, [row]),
        ];
        let y = self.add(
            "gather",
            ty,
            &args,
            [Attribute::Gather(blocks, sizes.into())],
        );
        self.keep_whole(y, parts.iter().map(|axis| row + axis))
    }

    pub(super) fn scatter(
        &mut self,
        op: ScatterOp,
        x: Id,
        indices: Id,
        updates: Id,
        axes: &[usize],
    ) -> Result<Id> {
        let ty = self.ty(x);
        let rows = self.ty(indices);
        let sizes = &self.ty(updates).shape[rows.rank() - 1..];
        if let Some(starts) = self.single_row(x, indices, axes, sizes) {
            let mut block = self.reshape(updates, sizes);
            // Whatever shares the array's memory is at least as large.
            if self.options.uses(Workaround::FinishedUpdates)
                && self.largest_source(block) >= ty.count()
            {
                block = self.finished(block)?;
            }
            if let Some(op) = op.binary() {
                let old = self.dynamic_slice(x, &starts, sizes);
                block = self.binary(op, old, block);
            }
            return Ok(self.dynamic_update(x, &starts, block));
        }

        // HLO's scatter drops a block that does not fit, where its other ops clamp the start.
        let indices = self.clamped(x, indices, axes, sizes);
        let blocks = Attribute::Scatter(blocks(&rows, axes, ty.rank()));
        let combiner = self.combiner(op.binary(), ty.dtype)?;
        let row = rows.rank() - 1;
        let parts = parts(&ty, sizes);
        let args = [
            self.keep_whole(x, parts.clone()),
            self.keep_whole(indices, [row]),
            self.keep_whole(updates, parts.iter().map(|axis| row + axis)),
        ];
        let y = self.add("scatter", ty, &args, [blocks, combiner]);
        Ok(self.keep_whole(y, parts))
    }

    /// `block`, by way of a call that XLA fuses nothing across.
    ///
    /// The CPU back end updates an array in place, and computes the block in the same loop. It sees
    /// that the two overlap only if no reshape lies between, and it moves reshapes there by itself.
    pub(super) fn finished(&mut self, block: Id) -> Result<Id> {
        let same = self.computation("finished", [self.shape(block)], |_, params| Ok(params[0]))?;
        let attributes = [
            Attribute::ToApply(same),
            Attribute::Hints(&[("inlineable", "false")]),
        ];
        Ok(self.add("call", self.shape(block), &[block], attributes))
    }

    /// The starts nearest to `indices` from which blocks of these `sizes` fit in `x`.
    fn clamped(&mut self, x: Id, indices: Id, axes: &[usize], sizes: &[usize]) -> Id {
        let shape = self.ty(x).shape;
        let rows = self.ty(indices);
        let last = |&axis: &usize| i32::try_from(shape[axis] - sizes[axis]).unwrap_or(i32::MAX);
        let lasts: Vec<i32> = axes.iter().map(last).collect();
        let mut high = self.constant(Literal::from_slice(&lasts, &[axes.len()]));
        if rows.rank() > 1 {
            high = self.along("broadcast", rows.clone(), &[high], &[rows.rank() - 1]);
        }
        let low = self.full(rows.clone(), 0);
        self.add("clamp", rows, &[low, indices, high], [])
    }

    /// A start for each axis of `x`, if `indices` has only one row.
    fn single_row(
        &mut self,
        x: Id,
        indices: Id,
        axes: &[usize],
        sizes: &[usize],
    ) -> Option<Vec<Id>> {
        if self
            .ty(indices)
            .shape
            .iter()
            .rev()
            .skip(1)
            .any(|&rows| rows != 1)
        {
            return None;
        }
        let mut row = self.reshape(indices, &[axes.len()]);
        // XLA merges nested slices and updates by adding their starts, as if they were in range.
        if self.options.uses(Workaround::ClampedStarts) {
            row = self.clamped(x, row, axes, sizes);
        }
        let start = |(i, &axis)| {
            let start = self.slice(row, &[Range::new(i, i + 1)]);
            (axis, self.reshape(start, &[]))
        };
        let given: Vec<_> = axes.iter().enumerate().map(start).collect();
        Some(self.starts(&given, sizes.len()))
    }

    /// A start for each of `rank` axes: the one that is given with it, or else 0.
    fn starts(&mut self, given: &[(usize, Id)], rank: usize) -> Vec<Id> {
        let mut zero = None;
        let start = |axis| match given.iter().find(|start| start.0 == axis) {
            Some(start) => start.1,
            None => *zero.get_or_insert_with(|| self.scalar(DType::I32, 0)),
        };
        (0..rank).map(start).collect()
    }

    fn dynamic_slice(&mut self, x: Id, starts: &[Id], sizes: &[usize]) -> Id {
        let ty = self.ty(x).with_shape(sizes);
        let operands = [&[x], starts].concat();
        self.add(
            "dynamic-slice",
            ty,
            &operands,
            [Attribute::DynamicSliceSizes(sizes.into())],
        )
    }

    fn dynamic_update(&mut self, x: Id, starts: &[Id], block: Id) -> Id {
        self.add(
            "dynamic-update-slice",
            self.ty(x),
            &[&[x, block], starts].concat(),
            [],
        )
    }

    /// `x[index]`.
    pub(super) fn row(&mut self, x: Id, index: Id) -> Id {
        let row = self.ty(x).without_axis(0);
        let starts = self.starts(&[(0, index)], row.rank() + 1);
        let block = self.dynamic_slice(x, &starts, &row.with_axis(0, 1).shape);
        self.reshape(block, &row.shape)
    }

    /// `x` with `x[index] = row`.
    pub(super) fn with_row(&mut self, x: Id, index: Id, row: Id) -> Id {
        let block = self.ty(row).with_axis(0, 1);
        let starts = self.starts(&[(0, index)], block.rank());
        let block = self.reshape(row, &block.shape);
        self.dynamic_update(x, &starts, block)
    }
}
