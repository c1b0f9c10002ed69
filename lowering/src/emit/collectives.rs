//! Collectives, over the groups of replicas that differ in one digit of their number.

use super::Emitter;
use crate::hlo::{Attribute, Id};
use traxel_ir::{Axis, BinaryOp, Collective, DType, Error, Result, Type};

impl Emitter {
    pub(super) fn collective(
        &mut self,
        op: &Collective,
        axis: &Axis,
        args: &[Id],
        ty: Type,
    ) -> Result<Id> {
        let (stride, size) = self.digit(axis)?;
        let firsts = (0..self.options.replicas).filter(|replica| replica / stride % size == 0);
        let groups = firsts.clone().map(|first| (first..).step_by(stride).take(size).collect());
        let groups = Attribute::ReplicaGroups(groups.collect());
        let leading = Attribute::Dimensions([0][..].into());
        Ok(match op {
            Collective::Index => {
                let replica = self.add("replica-id", Type::scalar(DType::U32), &[], []);
                let shifted = self.binary_scalar(BinaryOp::Div, replica, stride);
                let index = self.binary_scalar(BinaryOp::Rem, shifted, size);
                self.add("convert", ty, &[index], [])
            }
            Collective::Permute(pairs) if pairs.is_empty() => self.full(ty, 0),
            _ if size == 1 => self.reshape(args[0], &ty.shape),
            Collective::Reduce(op) => {
                let combiner = self.combiner(Some(op.binary()), ty.dtype)?;
                self.add("all-reduce", ty, args, [groups, combiner])
            }
            Collective::Gather => {
                let row = self.reshape(args[0], &self.ty(args[0]).with_axis(0, 1).shape);
                self.add("all-gather", ty, &[row], [groups, leading])
            }
            Collective::ReduceScatter => {
                let attributes = [groups, leading, self.combiner(Some(BinaryOp::Add), ty.dtype)?];
                let row = self.add("reduce-scatter", ty.with_axis(0, 1), args, attributes);
                self.reshape(row, &ty.shape)
            }
            Collective::AllToAll => self.add("all-to-all", ty, args, [groups, leading]),
            Collective::Permute(pairs) => {
                let within = |first| {
                    pairs.iter().map(move |(from, to)| (first + from * stride, first + to * stride))
                };
                let pairs = Attribute::SourceTargetPairs(firsts.flat_map(within).collect());
                self.add("collective-permute", ty, args, [pairs])
            }
        })
    }

    /// The stride and size of an axis that fits the module's replicas.
    fn digit(&self, axis: &Axis) -> Result<(usize, usize)> {
        match *axis {
            Axis::Named { ref name, .. } => {
                Err(Error::internal(format!("the axis `{name}` was left in a program to lower")))
            }
            Axis::Replicas { stride, size } => {
                if stride
                    .checked_mul(size)
                    .is_some_and(|span| self.options.replicas.is_multiple_of(span))
                {
                    return Ok((stride, size));
                }
                Err(Error::internal(format!(
                    "an axis of size {size} and stride {stride} does not fit {} replicas",
                    self.options.replicas
                )))
            }
        }
    }
}
