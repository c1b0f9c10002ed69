//! Typing rules of the ops that move elements without computing on them.

use super::Checker;
use crate::{DType, Dims, Domain, Padding, Range, Result, ScatterOp, Type, show_dims};

impl Checker<'_> {
    pub(super) fn broadcast(&self, shape: &[usize], axes: &[usize]) -> Result<Type> {
        let [x] = self.operands()?;
        self.ascending_axes(axes, shape.len())?;
        let fits = axes.iter().map(|&axis| &shape[axis]).eq(&x.shape);
        self.require(fits, || format!("cannot give shape {}", show_dims(shape)))?;
        Ok(x.with_shape(shape))
    }

    pub(super) fn reshape(&self, shape: &[usize]) -> Result<Type> {
        let [x] = self.operands()?;
        let result = x.with_shape(shape);
        self.require(result.count() == x.count(), || {
            format!(
                "cannot put {} elements in shape {}",
                x.count(),
                show_dims(shape)
            )
        })
        .map_err(|error| error.help("the sizes must multiply to the same number; -1 infers one"))?;
        Ok(result)
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Result<Type> {
        let [x] = self.operands()?;
        self.one_per_axis(permutation.len(), "a place", x)?;
        self.axes(permutation, x.rank())?;
        Ok(x.with_shape(
            &permutation
                .iter()
                .map(|&axis| x.shape[axis])
                .collect::<Dims>(),
        ))
    }

    pub(super) fn slice(&self, ranges: &[Range]) -> Result<Type> {
        let [x] = self.operands()?;
        self.one_per_axis(ranges.len(), "a range", x)?;
        for (axis, (&Range { start, end, step }, &size)) in ranges.iter().zip(&x.shape).enumerate()
        {
            self.require(step > 0, || "needs a step of at least 1".into())?;
            self.require(start <= end && end <= size, || {
                format!("{start}..{end} is outside axis {axis}, of size {size}")
            })?;
        }
        Ok(x.with_shape(&ranges.iter().map(Range::count).collect::<Dims>()))
    }

    pub(super) fn pad(&self, padding: &[Padding]) -> Result<Type> {
        let [x, value] = self.operands()?;
        self.one_per_axis(padding.len(), "a padding", x)?;
        self.require(*value == Type::scalar(x.dtype), || {
            "needs a scalar to pad with".into()
        })?;
        let sizes = padding
            .iter()
            .zip(&x.shape)
            .map(|(padding, &size)| padding.apply(size));
        Ok(x.with_shape(&sizes.collect::<Dims>()))
    }

    fn first(&self) -> Result<&Type> {
        self.args
            .first()
            .copied()
            .ok_or_else(|| self.fail("needs at least one operand".into()))
    }

    pub(super) fn concat(&self, axis: usize) -> Result<Type> {
        let first = self.first()?;
        self.axes(&[axis], first.rank())?;
        let rest = first.without_axis(axis);
        let mut size = 0usize;
        for x in self.args {
            self.one_dtype(Domain::Any, first, x)?;
            self.require(
                x.rank() == first.rank() && x.without_axis(axis) == rest,
                || format!("needs shapes that differ only along axis {axis}"),
            )?;
            size = size.saturating_add(x.shape[axis]);
        }
        Ok(rest.with_axis(axis, size))
    }

    /// The type of the blocks of `x` that `indices` point at.
    pub(super) fn blocks(
        &self,
        x: &Type,
        indices: &Type,
        axes: &[usize],
        sizes: &[usize],
    ) -> Result<Type> {
        self.axes(axes, x.rank())?;
        self.one_per_axis(sizes.len(), "a block size", x)?;
        let fits = indices.dtype == DType::I32 && indices.shape.last() == Some(&axes.len());
        self.require(fits, || {
            format!("needs i32 indices in rows of {}", axes.len())
        })?;
        self.require(
            sizes
                .iter()
                .zip(&x.shape)
                .all(|(block, size)| block <= size),
            || format!("cannot fit a block of {} in {x}", show_dims(sizes)),
        )?;
        Ok(x.with_shape(&[&indices.shape[..indices.rank() - 1], sizes].concat()))
    }

    pub(super) fn scatter(&self, op: ScatterOp, axes: &[usize]) -> Result<Type> {
        let [x, indices, updates] = self.operands()?;
        self.one_dtype(
            op.binary().map_or(Domain::Any, |op| op.domain()),
            x,
            updates,
        )?;
        let sizes = &updates.shape[updates.rank().saturating_sub(x.rank())..];
        let blocks = self.blocks(x, indices, axes, sizes)?;
        self.require(blocks == *updates, || {
            format!("needs updates of type {blocks}")
        })?;
        Ok(x.clone())
    }

    pub(super) fn sort(&self, axis: usize) -> Result<Vec<Type>> {
        let key = self.first()?;
        self.axes(&[axis], key.rank())?;
        self.domain(Domain::Ordered, key)?;
        let fits = self.args.iter().all(|x| x.shape == key.shape);
        self.require(fits, || "needs operands of one shape".into())?;
        Ok(self.args.iter().map(|&x| x.clone()).collect())
    }
}
