//! The arithmetic and the memory traffic of one instruction, without those of its sub-programs.

use traxel_ir::{Access, ConvRole, Instruction, Program, Storage, Type, Work};

fn product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes
        .into_iter()
        .fold(1, |all, size| all.saturating_mul(size as u64))
}

/// A sum that saturates.
pub(super) fn total(terms: impl IntoIterator<Item = u64>) -> u64 {
    terms.into_iter().fold(0, u64::saturating_add)
}

/// The bytes in an array of this type.
pub(super) fn size(ty: &Type) -> u64 {
    product([ty.count(), ty.dtype.size()])
}

pub(super) fn flops(program: &Program, instruction: &Instruction) -> u64 {
    let Instruction {
        op, args, results, ..
    } = instruction;
    let arg = |index: usize| program.ty(args[index]);
    let Some(result) = results
        .first()
        .map(|&y| program.ty(y))
        .filter(|y| y.dtype.is_inexact())
    else {
        return 0;
    };
    match op.properties().work {
        Work::None => 0,
        Work::PerResult => product([result.count()]),
        Work::PerOperand(index) => product([arg(index).count()]),
        Work::Windows(windows) => product(windows.iter().map(|w| w.size).chain([result.count()])),
        Work::Dot(dot) => {
            let summed = dot.contract[0].iter().map(|&axis| arg(0).shape[axis]);
            product(summed.chain([2, result.count()]))
        }
        // All three roles make the same products. Those with a dilated input's zeros are not work.
        Work::Conv(conv) => {
            let (output, kernel) = match conv.role {
                ConvRole::Output => (result, arg(1)),
                ConvRole::Input => (arg(0), arg(1)),
                ConvRole::Kernel => (arg(1), result),
            };
            let taps = kernel.shape[..kernel.rank() - 1].iter().copied();
            product(taps.chain([2, output.count()]))
                / product(conv.axes.iter().map(|axis| axis.input_dilation))
        }
        // The usual 5 n log2 n for each complex transform, and half of that for a real one.
        Work::Fft(fft) => {
            let depth: f64 = fft
                .lengths
                .iter()
                .map(|&length| (length.max(1) as f64).log2())
                .sum();
            let is_real = !result.dtype.is_complex() || !arg(0).dtype.is_complex();
            let points = result.count().max(arg(0).count()) as f64;
            (if is_real { 2.5 } else { 5.0 } * points * depth) as u64
        }
    }
}

pub(super) fn bytes(program: &Program, instruction: &Instruction) -> u64 {
    let Instruction {
        op, args, results, ..
    } = instruction;
    let of = |vars: &[_]| total(vars.iter().map(|&var| size(program.ty(var))));
    let properties = op.properties();
    if properties.storage == Storage::View || op.control().is_some() {
        return 0;
    }
    match properties.access {
        Access::Whole => of(args).saturating_add(of(results)),
        Access::Result => of(results).saturating_mul(2),
        Access::Updates => of(&args[2..]).saturating_mul(2),
    }
}
