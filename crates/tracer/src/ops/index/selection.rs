//! What an index means for a shape, and reading through it.
//!
//! Integers and spans cut each axis. Index tensors then pick blocks of what is left, giving
//! `[batch..., block...]`, which NumPy's rules rearrange into the result.

use super::OutOfRange;
use super::blocks::{over_blocks, rows, wrapped};
use super::items::Item;
use crate::ops::binary::select;
use crate::ops::create::filled;
use crate::ops::layout::{broadcast, common_shape, count, reshape, transpose};
use crate::ops::promote::{cast, weak_integer};
use crate::ops::slice::{Cut, cut};
use crate::ops::{Span, emit, refuse};
use crate::{Result, Tensor};
use traxel_ir::{Dims, Op};

#[derive(Default)]
pub(super) struct Selection {
    /// For each axis. One that a tensor indexes is whole.
    pub cuts: Vec<Cut>,
    /// The axes that tensors index.
    pub axes: Dims,
    /// The indices along each of `axes`.
    pub columns: Vec<Tensor>,
    /// The shape to which the columns broadcast.
    pub batch: Dims,
    /// Which elements of the batch count, unless all do.
    pub inside: Option<Tensor>,
    /// The result's shape without the batch axes.
    pub rest: Dims,
    /// Where among `rest` the batch axes go.
    pub place: usize,
}

/// The items with whole spans for the axes that they leave. An ellipsis stays, as a separator.
fn expand(items: &[Item], rank: usize) -> Result<Vec<Item>> {
    let is_ellipsis = |item: &Item| matches!(item, Item::Ellipsis);
    if items.iter().filter(|item| is_ellipsis(item)).count() > 1 {
        return refuse(
            "an index can have only one ellipsis",
            "write `..` for each other axis",
        );
    }
    let used = items
        .iter()
        .filter(|item| !matches!(item, Item::NewAxis | Item::Ellipsis))
        .count();
    let Some(left) = rank.checked_sub(used) else {
        let problem = format!("{used} indices are too many for rank {rank}");
        return refuse(problem, "give at most one for each axis");
    };
    let (before, after) = items.split_at(items.iter().position(is_ellipsis).unwrap_or(items.len()));
    Ok([before, &vec![Item::Span((..).bounds()); left], after].concat())
}

impl Selection {
    pub fn new(shape: &[usize], items: &[Item], mode: OutOfRange) -> Result<Selection> {
        let mut this = Selection::default();
        // The items that pick positions, each with the number of result axes before it.
        let mut picks = Vec::new();
        for (i, item) in expand(items, shape.len())?.into_iter().enumerate() {
            let size = shape.get(this.cuts.len()).copied().unwrap_or(0);
            if matches!(item, Item::Position(_) | Item::Tensor(_) | Item::Inside(_)) {
                picks.push((i, this.rest.len()));
            }
            match item {
                Item::Ellipsis => {}
                Item::NewAxis => this.rest.push(1),
                Item::Span(bounds) => {
                    let cut = bounds.cut(size)?;
                    this.rest.push(cut.range.count());
                    this.cuts.push(cut);
                }
                Item::Position(at) if (-(size as i128)..size as i128).contains(&at) => {
                    let at = at.rem_euclid(size as i128) as usize;
                    this.cuts.push(Cut::new(at, at + 1));
                }
                Item::Position(at) => this.pick(&weak_integer(at), size, mode)?,
                Item::Tensor(indices) => this.pick(&indices, size, mode)?,
                Item::Inside(indices) => this.push(indices, size)?,
            }
        }
        // NumPy leaves the batch axes in place only if nothing separates the picks.
        if picks.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0) {
            this.place = picks.first().map_or(0, |&(_, place)| place);
        }
        this.inside = this
            .inside
            .map(|inside| broadcast(&inside, &this.batch))
            .transpose()?;
        Ok(this)
    }

    fn pick(&mut self, indices: &Tensor, size: usize, mode: OutOfRange) -> Result<()> {
        let indices = wrapped(indices, size)?;
        self.push(indices.clone(), size)?;
        if mode == OutOfRange::Drop {
            let inside = indices.greater_equal(0) & indices.less(size);
            self.inside = Some(match &self.inside {
                Some(other) => inside & other,
                None => inside,
            });
        }
        Ok(())
    }

    fn push(&mut self, column: Tensor, size: usize) -> Result<()> {
        self.batch = common_shape([&self.batch[..], column.shape()])?;
        self.axes.push(self.cuts.len());
        self.cuts.push(Cut::new(0, size));
        self.columns.push(column);
        Ok(())
    }

    /// The result's shape.
    pub(super) fn shape(&self) -> Dims {
        let (before, after) = self.rest.split_at(self.place);
        [before, &self.batch, after].concat().into()
    }

    /// The shape of the block that one element of the batch picks.
    pub(super) fn block(&self) -> Dims {
        let size = |(axis, cut): (usize, &Cut)| match self.axes.contains(&axis) {
            true => 1,
            false => cut.range.count(),
        };
        self.cuts.iter().enumerate().map(size).collect()
    }

    /// An axis that tensors index though it has no elements.
    pub(super) fn empty_axis(&self) -> Option<usize> {
        self.axes
            .iter()
            .copied()
            .find(|&axis| self.cuts[axis].range.count() == 0)
    }

    pub fn read(&self, x: &Tensor, fill: &Tensor) -> Result<Tensor> {
        let shape = self.shape();
        if count(&shape) == 0 {
            return Ok(filled(&shape, 0, x.dtype())?.with_weak(x.is_weak()));
        }
        if let Some(axis) = self.empty_axis() {
            let problem = format!("cannot index axis {axis}, which is empty");
            return refuse(
                problem,
                "check the sizes: only empty indices fit an empty axis",
            );
        }
        let part = cut(x, &self.cuts)?;
        if self.axes.is_empty() {
            return reshape(&part, &shape);
        }
        let gather = Op::Gather {
            axes: self.axes.clone(),
            sizes: self.block(),
        };
        let mut blocks = emit(gather, &[&part, &rows(&self.columns, &self.batch)?])?;
        if let Some(inside) = &self.inside {
            let fill = cast(fill, x.dtype())?.with_weak(x.is_weak());
            blocks = select(&over_blocks(inside, &blocks)?, &blocks, &fill)?;
        }
        let blocks = reshape(&blocks, &[&self.batch[..], &self.rest].concat())?;
        let mut order: Dims = (0..shape.len()).collect();
        order[..self.batch.len() + self.place].rotate_left(self.batch.len());
        transpose(&blocks, &order)
    }
}
