//! Collectives, over the groups of replicas that differ in one digit of their number.

use super::Emitter;
use crate::Options;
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
        let (mut stride, size) = self.digit(axis)?;
        let Options {
            replicas, hosts, ..
        } = self.options;
        // In a partitioned module the devices are partitions, and the hosts replicas. Only a
        // collective with a channel crosses partitions, and some of those number them on
        // each host apart.
        let has_channel = self.is_manual && !matches!(axis, Axis::Hosts { .. });
        let mut count = hosts * replicas;
        let is_global = !matches!(op, Collective::AllToAll | Collective::Permute(_));
        match (self.is_manual, has_channel) {
            (true, false) => (stride, count) = (1, hosts),
            (true, true) if !is_global => count = replicas,
            _ => {}
        }
        self.channels += 1;
        let channel = has_channel.then_some(Attribute::Channel {
            number: self.channels,
            is_global,
        });
        let firsts = (0..count).filter(|replica| replica / stride % size == 0);
        let groups = firsts
            .clone()
            .map(|first| (first..).step_by(stride).take(size).collect());
        let groups = Attribute::ReplicaGroups(groups.collect());
        let leading = Attribute::Dimensions([0][..].into());
        let add = |e: &mut Emitter, opcode, ty: Type, args: &[Id], attributes: &[Attribute]| {
            e.add(opcode, ty, args, [attributes, channel.as_slice()].concat())
        };
        Ok(match op {
            Collective::Index => {
                let opcode = if has_channel {
                    "partition-id"
                } else {
                    "replica-id"
                };
                let replica = self.add(opcode, Type::scalar(DType::U32), &[], []);
                let shifted = self.binary_scalar(BinaryOp::Div, replica, stride);
                let index = self.binary_scalar(BinaryOp::Rem, shifted, size);
                self.add("convert", ty, &[index], [])
            }
            Collective::Permute(pairs) if pairs.is_empty() => self.full(ty, 0),
            _ if size == 1 => self.reshape(args[0], &ty.shape),
            Collective::Reduce(op) => {
                let combiner = self.combiner(Some(op.binary()), ty.dtype)?;
                add(self, "all-reduce", ty, args, &[groups, combiner])
            }
            Collective::Gather => {
                let row = self.reshape(args[0], &self.ty(args[0]).with_axis(0, 1).shape);
                add(self, "all-gather", ty, &[row], &[groups, leading])
            }
            Collective::ReduceScatter => {
                let attributes = [
                    groups,
                    leading,
                    self.combiner(Some(BinaryOp::Add), ty.dtype)?,
                ];
                let row = add(
                    self,
                    "reduce-scatter",
                    ty.with_axis(0, 1),
                    args,
                    &attributes,
                );
                self.reshape(row, &ty.shape)
            }
            Collective::AllToAll => add(self, "all-to-all", ty, args, &[groups, leading]),
            Collective::Permute(pairs) => {
                let within = |first| {
                    pairs
                        .iter()
                        .map(move |(from, to)| (first + from * stride, first + to * stride))
                };
                let pairs = Attribute::SourceTargetPairs(firsts.flat_map(within).collect());
                add(self, "collective-permute", ty, args, &[pairs])
            }
        })
    }

    /// The stride and size of an axis that fits the module's replicas.
    fn digit(&self, axis: &Axis) -> Result<(usize, usize)> {
        match *axis {
            Axis::Named { ref name, .. } => Err(Error::internal(format!(
                "the axis `{name}` was left in a program to lower"
            ))),
            Axis::Hosts { size } if size == self.options.hosts => Ok((self.options.replicas, size)),
            Axis::Hosts { .. } => Err(Error::internal("a program to lower spans other hosts")),
            Axis::Replicas { stride, size } => {
                let span = stride.checked_mul(size);
                if span.is_some_and(|span| self.options.replicas.is_multiple_of(span)) {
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
