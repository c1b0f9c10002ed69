//! Factorisations, triangular systems and Fourier transforms. A tiny one is left to its body, which
//! a loop can fuse.

use super::Site;
use traxel_ir::{
    BinaryOp, Builder, CallKind, CompareOp, DType, Fft, FftKind, Op, ReduceOp, Routine, Solve, Var,
};
use traxel_kernels::{Fourier, Job, Linalg, Number};

/// The most rows of a matrix whose body is faster than a kernel in any batch.
const ALWAYS_TINY: usize = 4;
/// The most elements in a batch of larger ones, or in their right-hand sides.
const FEW: usize = 1 << 10;

pub(super) fn unless_tiny(site: &Site) -> Option<Routine> {
    let &CallKind::Linalg(routine) = site.kind()? else {
        return None;
    };
    let size = *site.b.shape(site.args[0]).last_chunk::<2>()?.iter().max()?;
    let is_few = site.args.iter().all(|&x| site.b.ty(x).count() <= FEW);
    let is_tiny = size <= if is_few { Routine::TINY } else { ALWAYS_TINY };
    // An iteration cannot be unrolled, so a kernel is faster than its body at any size.
    let iterates = matches!(routine, Routine::Eigh { .. } | Routine::Svd { .. });
    (!is_tiny || iterates).then_some(routine)
}

pub(super) fn routine(site: &mut Site) -> Option<Vec<Var>> {
    let (routine, Op::Call(call)) = (unless_tiny(site)?, site.op) else {
        return None;
    };
    let b = &mut *site.b;
    let types = call.body.result_types();
    let ty = b.ty(site.args[0]).clone();
    let last = b.shape(*site.args.last()?);
    let (job, flags) = match routine {
        Routine::Cholesky => (Job::Cholesky, [false; 4]),
        Routine::Solve(Solve {
            lower,
            unit,
            transposed,
            right,
        }) => (Job::Solve, [lower, unit, transposed, right]),
        Routine::LowerProduct { transposed } => {
            (Job::LowerProduct, [true, false, transposed, false])
        }
        Routine::Lu => (Job::Lu, [false; 4]),
        Routine::Qr => (Job::Qr, [false; 4]),
        Routine::Eigh { .. } => (Job::Eigh, [false; 4]),
        Routine::Svd { .. } => (Job::Svd, [false; 4]),
    };
    let (number, dtype) = match ty.dtype {
        DType::F32 if !matches!(job, Job::Qr | Job::Eigh | Job::Svd) => (Number::F32, DType::F32),
        DType::F32 | DType::F64 => (Number::F64, DType::F64),
        _ => (Number::C128, DType::C128),
    };
    let operands: Vec<_> = site.args.iter().map(|&x| b.convert(x, dtype)).collect();
    let narrowed = operands
        .iter()
        .map(|&x| b.convert(x, ty.dtype))
        .collect::<Vec<_>>();
    let widened = b
        .apply(site.op.clone(), &narrowed)
        .into_iter()
        .map(|y| match b.ty(y).dtype {
            own if own.is_inexact() && dtype != ty.dtype => b.convert(y, own.double()),
            _ => y,
        });
    let widened: Vec<_> = widened.collect();
    let kernel = Linalg {
        job,
        number,
        shape: *last.last_chunk()?,
        flags: flags.map(usize::from),
    };
    let results = site.call_for(kernel, &operands, &widened);
    Some(
        results
            .into_iter()
            .zip(types)
            .map(|(y, ty)| site.b.convert(y, ty.dtype))
            .collect(),
    )
}

/// Keeps the call, if HLO has an op for it, and makes that op's results what the body's are. XLA's
/// `Eigh` is not used: it stops once half the digits are right, and can give numbers for a matrix
/// with a NaN. Nor is its `Qr`, whose `q` is not orthogonal once the squares of what is left of a
/// matrix of low rank underflow.
pub(super) fn xla_form(site: &mut Site) -> Option<Vec<Var>> {
    let routine =
        unless_tiny(site).filter(|it| matches!(it, Routine::Cholesky | Routine::Solve(_)))?;
    let b = &mut *site.b;
    let mut results = b.apply(site.op.clone(), site.args);
    if routine == Routine::Cholesky {
        results[0] = cholesky_factor(b, results[0]);
    }
    Some(results)
}

/// The lower triangle of each matrix, which is all NaN if any of it is not finite.
pub(super) fn cholesky_factor(b: &mut Builder, x: Var) -> Var {
    let lower = b.triangle(x, true, false);
    let is_finite = all_finite(b, lower);
    let factor = or_nan(b, is_finite, lower);
    b.triangle(factor, true, false)
}

/// For each matrix.
pub(super) fn all_finite(b: &mut Builder, x: Var) -> Var {
    let rank = b.ty(x).rank();
    // Only a NaN or an infinity gives NaN.
    let zeros = b.binary(BinaryOp::Sub, x, x);
    let is_finite = b.compare(CompareOp::Eq, zeros, zeros);
    b.reduce(ReduceOp::Min, is_finite, &[rank - 2, rank - 1])
}

/// `x`, with NaN throughout where `is_good`, which lies along its leading axes, does not hold.
pub(super) fn or_nan(b: &mut Builder, is_good: Var, x: Var) -> Var {
    let is_good = b.broadcast(
        is_good,
        &b.shape(x),
        &Vec::from_iter(0..b.ty(is_good).rank()),
    );
    let nans = b.full_like(x, f64::NAN);
    b.select(is_good, x, nans)
}

pub(super) fn fourier(site: &mut Site) -> Option<Vec<Var>> {
    let Op::Fft(Fft { kind, lengths: own }) = site.op else {
        return None;
    };
    let mut lengths = [1; 3];
    lengths[3 - own.len()..].copy_from_slice(own);
    let inverse = matches!(kind, FftKind::Inverse | FftKind::ToReal).into();
    let real = matches!(kind, FftKind::FromReal | FftKind::ToReal).into();
    let double = (site.b.ty(site.args[0]).dtype.real() == DType::F64).into();
    site.call(
        Fourier {
            lengths,
            inverse,
            real,
            double,
        },
        site.args,
    )
}
