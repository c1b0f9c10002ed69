//! The arithmetic and the memory traffic of one instruction, without those of its sub-programs.

use traxel_ir::{ConvRole, Instruction, Op, Program, Type};

fn product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes.into_iter().fold(1, |all, size| all.saturating_mul(size as u64))
}

pub(super) fn size(ty: &Type) -> u64 {
    product([ty.count(), ty.dtype.size()])
}

pub(super) fn flops(program: &Program, instruction: &Instruction) -> u64 {
    let Instruction { op, args, results, .. } = instruction;
    let arg = |index: usize| program.ty(args[index]);
    let Some(result) = results.first().map(|&y| program.ty(y)).filter(|y| y.dtype.is_inexact())
    else {
        return 0;
    };
    match op {
        Op::Unary(_) | Op::Binary(_) => product([result.count()]),
        Op::Reduce { .. } => product([arg(0).count()]),
        Op::Scatter { op, .. } if op.binary().is_some() => product([arg(2).count()]),
        Op::Pool { windows, .. } => product(windows.iter().map(|w| w.size).chain([result.count()])),
        Op::Dot(dot) => {
            let summed = dot.contract[0].iter().map(|&axis| arg(0).shape[axis]);
            product(summed.chain([2, result.count()]))
        }
        // All three roles make the same products. Those with a dilated input's zeros are not work.
        Op::Conv(conv) => {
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
        Op::Fft(fft) => {
            let depth: f64 = fft.lengths.iter().map(|&length| (length.max(1) as f64).log2()).sum();
            let is_real = !result.dtype.is_complex() || !arg(0).dtype.is_complex();
            let points = result.count().max(arg(0).count()) as f64;
            (if is_real { 2.5 } else { 5.0 } * points * depth) as u64
        }
        // These move, choose or compare elements.
        Op::Constant(_)
        | Op::Iota { .. }
        | Op::Compare(_)
        | Op::Select
        | Op::Convert(_)
        | Op::Complex
        | Op::Real
        | Op::Imag
        | Op::Bitcast(_)
        | Op::StopGradient
        | Op::Broadcast { .. }
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Reverse(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat(_)
        | Op::Gather { .. }
        | Op::Scatter { .. }
        | Op::Sort(_)
        | Op::Collective { .. } => 0,
        // The work of these is in their sub-programs, or on the host.
        Op::Scan(_)
        | Op::While(_)
        | Op::Cond(_)
        | Op::Call(_)
        | Op::Checkpoint(_)
        | Op::Custom(_)
        | Op::CustomLinear(_)
        | Op::Pmap(_)
        | Op::Callback(_)
        | Op::Check(_)
        | Op::Host(_) => 0,
    }
}

pub(super) fn bytes(program: &Program, instruction: &Instruction) -> u64 {
    let Instruction { op, args, results, .. } = instruction;
    let of =
        |vars: &[_]| vars.iter().map(|&var| size(program.ty(var))).fold(0, u64::saturating_add);
    match op {
        _ if is_view(op) => 0,
        // These touch only the part that they move.
        Op::Slice(_) | Op::Gather { .. } => of(results).saturating_mul(2),
        Op::Scatter { .. } => of(&args[2..]).saturating_mul(2),
        _ if !op.programs().is_empty() => 0,
        _ => of(args).saturating_add(of(results)),
    }
}

/// Whether its result never goes through memory.
pub(super) fn is_view(op: &Op) -> bool {
    matches!(op, Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape(_))
}
