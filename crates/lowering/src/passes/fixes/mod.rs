//! The passes that route around XLA's faults. Each has a [`Workaround`], which names its targets.

mod empty_arrays;
mod fences;
mod functions;
mod gathered_extremes;
mod long_sums;
mod unrounded_moves;
mod widen_halves;
mod wrapping_integers;

use super::Pass;
use crate::Workaround::{self, *};
use crate::{Options, Target};

/// The passes among these whose workarounds are in use, in order.
fn in_use(options: &Options, fixes: impl IntoIterator<Item = (Workaround, Pass)>) -> Vec<Pass> {
    let used = fixes
        .into_iter()
        .filter(|&(workaround, _)| options.uses(workaround));
    used.map(|(_, pass)| pass).collect()
}

pub(super) fn of_single_ops(options: &Options) -> Vec<Pass> {
    let on_cpu = options.target == Target::Cpu;
    let halves = if on_cpu {
        widen_halves::on_cpu
    } else {
        widen_halves::rule
    };
    let fixes = [
        // It comes first, so that the others can take sizes to be positive.
        (
            EmptyArrays,
            Pass::each_op("empty_arrays", empty_arrays::rule),
        ),
        (
            GatheredExtremes,
            Pass::each_op("gathered_extremes", gathered_extremes::rule),
        ),
        (
            WrappingIntegers,
            Pass::each_op("wrapping_integers", wrapping_integers::rule),
        ),
        (
            PreciseLog1p,
            Pass::each_op("precise_log1p", functions::precise_log1p),
        ),
        (
            ZeroAngles,
            Pass::each_op("zero_angles", functions::zero_angles),
        ),
        (WideHalves, Pass::each_op("widen_halves", halves)),
    ];
    in_use(options, fixes)
}

pub(super) fn of_long_sums(options: &Options) -> Vec<Pass> {
    in_use(
        options,
        [(LongSums, Pass::each_op("long_sums", long_sums::rule))],
    )
}

pub(super) fn of_shifts(options: &Options) -> Vec<Pass> {
    in_use(
        options,
        [(
            RoundedShifts,
            Pass::each_op("rounded_shifts", fences::rounded_shifts),
        )],
    )
}

pub(super) fn of_what_xla_compiles(options: &Options) -> Vec<Pass> {
    let on_cpu = options.target == Target::Cpu;
    let quotients = if on_cpu {
        fences::true_quotients
    } else {
        fences::true_quotients_on_gpu
    };
    let mut fixes = Vec::new();
    if options.partitioning.is_some() {
        fixes.push((
            ShardedNans,
            Pass::each_op("sharded_nans", gathered_extremes::sharded_nans),
        ));
    }
    let saturated_erf = Pass::each_op("saturated_erf", functions::saturated_erf);
    fixes.push((SaturatedErf, saturated_erf));
    fixes.push((KeptOrder, Pass::each_op("kept_order", fences::kept_order)));
    fixes.push((TrueQuotients, Pass::each_op("true_quotients", quotients)));
    // On a GPU, one of XLA's options does this. It comes last to take in the fences' selects too.
    if on_cpu {
        fixes.push((
            UnroundedMoves,
            Pass::whole("unrounded_moves", unrounded_moves::rewrite),
        ));
    }
    in_use(options, fixes)
}
