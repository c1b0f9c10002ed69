//! What XLA's partitioner is told: how arrays are laid out, and which parts each device runs by
//! itself.

use super::Emitter;
use crate::hlo::{Attribute, Id, Tiles};
use crate::{Options, Workaround};
use std::mem;
use traxel_ir::{Dims, Manual, Range, Result, Sharding, Type};

/// With no sharding, the array is whole on every device.
pub(super) fn tiles(sharding: Option<&Sharding>, rank: usize) -> Tiles {
    let Some(sharding) = sharding.filter(|it| !it.is_replicated()) else {
        return Tiles::Replicated;
    };
    let mut devices = Vec::from_iter(0..sharding.mesh().size());
    devices.sort_by_cached_key(|&position| sharding.block_index(position, rank));
    let mut counts = sharding.counts(rank);
    let copies = devices.len() / counts.iter().product::<usize>();
    if copies > 1 {
        counts.push(copies);
    }
    Tiles::Grid {
        counts,
        devices,
        has_copies: copies > 1,
    }
}

impl Emitter {
    /// `x`, with its last `rank` axes laid out so. XLA chooses for any others.
    pub(super) fn sharded(&mut self, x: Id, sharding: &Sharding, rank: usize) -> Id {
        let ty = self.ty(x);
        let free = self.ty(x).rank() - rank;
        let tiles = tiles(Some(&sharding.after(free)), ty.rank());
        self.mark("Sharding", x, ty, tiles, (0..free).collect())
    }

    /// `x`, which the partitioner may cut along any axes but these.
    pub(super) fn keep_whole(&mut self, x: Id, axes: impl IntoIterator<Item = usize>) -> Id {
        if self.options.partitioning.is_none() || !self.options.uses(Workaround::WholeWindows) {
            return x;
        }
        let ty = self.ty(x);
        let axes = Dims::from_iter(axes);
        let free =
            Dims::from_iter((0..ty.rank()).filter(|it| !axes.contains(it) || ty.shape[*it] == 1));
        if free.len() == ty.rank() {
            x
        } else {
            self.mark("Sharding", x, ty, Tiles::Replicated, free)
        }
    }

    /// `x`, to be sliced so. If the slice leaves each device's block as it is, XLA takes the two
    /// for one array, and may gather the wrong one. A mark that fixes no axis keeps them apart.
    pub(super) fn before_slice(&mut self, x: Id, ranges: &[Range]) -> Id {
        let ty = self.ty(x);
        let devices = self.options.replicas;
        let is_nearly_whole = |(range, size): (&Range, &usize)| size - range.count() < devices;
        let is_at_risk = self.options.partitioning.is_some()
            && self.options.uses(Workaround::DistinctSlices)
            && ranges.iter().zip(&ty.shape).all(is_nearly_whole);
        let free = (0..ty.rank()).collect();
        if is_at_risk {
            self.mark("Sharding", x, ty, Tiles::Replicated, free)
        } else {
            x
        }
    }

    fn mark(&mut self, target: &'static str, x: Id, ty: Type, tiles: Tiles, free: Dims) -> Id {
        let attributes = [Attribute::Mark { target, free }, Attribute::Sharding(tiles)];
        self.add("custom-call", ty, &[x], attributes)
    }

    fn enter(&mut self, x: Id, sharding: Option<&Sharding>, block: Type) -> Id {
        let x = self.mark(
            "Sharding",
            x,
            self.ty(x),
            tiles(sharding, block.rank()),
            Dims::new(),
        );
        self.mark("SPMDFullToShardShape", x, block, Tiles::Manual, Dims::new())
    }

    fn leave(&mut self, x: Id, sharding: Option<&Sharding>, whole: Type) -> Id {
        let x = self.mark("Sharding", x, self.ty(x), Tiles::Manual, Dims::new());
        let tiles = tiles(sharding, whole.rank());
        self.mark("SPMDShardToFullShape", x, whole, tiles, Dims::new())
    }

    /// In here nothing is cut, so the program is lowered as one replica's is, with the kernels.
    pub(super) fn manual(
        &mut self,
        manual: &Manual,
        args: &[Id],
        types: &[Type],
    ) -> Result<Vec<Id>> {
        let alone = Options {
            partitioning: None,
            ..self.options.clone()
        };
        let local = alone.rewrite(&manual.local)?;
        let effects = local.has_effects();
        let blocks = args.iter().zip(&manual.operands).zip(local.param_types());
        let blocks = Vec::from_iter(blocks.map(|((&x, it), ty)| self.enter(x, Some(it), ty)));
        if effects && let Some(ticket) = self.ticket {
            self.ticket = Some(self.enter(ticket, None, self.ty(ticket)));
        }
        let outer = mem::replace(&mut self.options, alone);
        self.is_manual = true;
        let results = self.inline(&local, &blocks)?;
        self.options = outer;
        self.is_manual = false;
        if effects && let Some(ticket) = self.ticket {
            self.ticket = Some(self.leave(ticket, None, self.ty(ticket)));
        }
        let results = results.into_iter().zip(&manual.results).zip(types);
        Ok(results
            .map(|((y, it), ty)| self.leave(y, Some(it), ty.clone()))
            .collect())
    }
}
