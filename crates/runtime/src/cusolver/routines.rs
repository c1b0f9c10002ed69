//! One function for each custom call. The library works in place, so each first copies its operand.
//! Each matrix gets an `info`, which is not zero if it could not be factorised.
//!
//! # Safety
//! Every function here must be given the arrays of its session's call.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_schar};

use super::api::*;
use super::session::{MALFORMED, Matrices, Session};
use crate::DType::{self, I32};
use crate::custom_call::{Outcome, Scratch};

fn real(a: Matrices) -> DType {
    match a.element_type {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        other => other,
    }
}

fn check_square(a: Matrices) -> Outcome {
    (a.rows == a.columns).then_some(()).ok_or(MALFORMED)
}

fn check_tall(a: Matrices) -> Outcome {
    (a.rows >= a.columns).then_some(()).ok_or(MALFORMED)
}

/// `(factor, info)`, with the operand in the factor. What lies above its diagonal stays there.
unsafe fn for_cholesky(
    s: &Session,
    a: Matrices,
    results: &[Matrices],
) -> Result<[Matrices; 2], &'static CStr> {
    let &[factor, info] = results else {
        return Err(MALFORMED);
    };
    check_square(a)?;
    info.check(a.with(I32, [1, 1]))?;
    // SAFETY: the caller's promise.
    unsafe { s.copy(a, factor) }.map(|()| [factor, info])
}

pub unsafe fn potrf(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let n = a.rows;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        let [a, info] = for_cholesky(s, a, results)?;
        let (work, length) =
            s.workspace(a, |to| (f.potrf_size)(solver, LOWER, n, a.at(0), n, to))?;
        (0..a.count).try_for_each(|i| {
            (f.potrf)(
                solver,
                LOWER,
                n,
                a.at(i),
                n,
                work.data.cast(),
                length,
                info.at(i),
            )
            .check()
        })
    }
}

pub unsafe fn potrf_batched(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let n = a.rows;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        let [a, info] = for_cholesky(s, a, results)?;
        let each = s.addresses(a)?;
        (f.potrf_batched)(solver, LOWER, n, each.data.cast(), n, info.at(0), a.count).check()
    }
}

/// `(factors, pivots, info)`, with the operand in the factors. Row `i` is swapped with row
/// `pivots[i]`, counted from 1.
unsafe fn for_lu(
    s: &Session,
    a: Matrices,
    results: &[Matrices],
) -> Result<[Matrices; 3], &'static CStr> {
    let &[factors, pivots, info] = results else {
        return Err(MALFORMED);
    };
    pivots.check(a.with(I32, [a.rows.min(a.columns), 1]))?;
    info.check(a.with(I32, [1, 1]))?;
    // SAFETY: the caller's promise.
    unsafe { s.copy(a, factors) }.map(|()| [factors, pivots, info])
}

pub unsafe fn getrf(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let m = a.rows;
    let n = a.columns;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        let [a, pivots, info] = for_lu(s, a, results)?;
        let (work, _) = s.workspace(a, |to| (f.getrf_size)(solver, m, n, a.at(0), m, to))?;
        (0..a.count).try_for_each(|i| {
            (f.getrf)(
                solver,
                m,
                n,
                a.at(i),
                m,
                work.data.cast(),
                pivots.at(i),
                info.at(i),
            )
            .check()
        })
    }
}

pub unsafe fn getrf_batched(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let blas = s.handles.blas;
    let n = a.rows;
    check_square(a)?;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        let [a, pivots, info] = for_lu(s, a, results)?;
        let each = s.addresses(a)?;
        (f.getrf_batched)(
            blas,
            n,
            each.data.cast(),
            n,
            pivots.at(0),
            info.at(0),
            a.count,
        )
        .check()
    }
}

/// `(q, packed, info)`, where `packed` has `r` in its upper triangle.
pub unsafe fn geqrf(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let m = a.rows;
    let n = a.columns;
    let &[q, packed, info] = results else {
        return Err(MALFORMED);
    };
    check_tall(a)?;
    info.check(a.with(I32, [1, 1]))?;
    let (scales, _memory) = s.spare(a.with(a.element_type, [n, 1]))?;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        s.copy(a, packed)?;
        let (work, length) =
            s.workspace(a, |to| (f.geqrf_size)(solver, m, n, packed.at(0), m, to))?;
        for i in 0..a.count {
            let a = packed.at(i);
            let work = work.data.cast();
            (f.geqrf)(solver, m, n, a, m, scales.at(i), work, length, info.at(i)).check()?;
        }
        s.copy(packed, q)?;
        let ask = |to| (f.orgqr_size)(solver, m, n, n, q.at(0), m, scales.at(0), to);
        let (work, length) = s.workspace(a, ask)?;
        (0..a.count).try_for_each(|i| {
            let q = q.at(i);
            let work = work.data.cast();
            (f.orgqr)(
                solver,
                m,
                n,
                n,
                q,
                m,
                scales.at(i),
                work,
                length,
                info.at(i),
            )
            .check()
        })
    }
}

/// The arrays of a call that gives values, and vectors only if it has results for them.
struct Spectrum<'a, const N: usize> {
    wanted: Wanted,
    values: Matrices,
    info: Matrices,
    /// The library needs room for them either way.
    vectors: [Matrices; N],
    _memory: Vec<Scratch<'a>>,
}

impl<'a, const N: usize> Spectrum<'a, N> {
    /// From `(values, info)` or `(values, info, vectors...)`, where the vectors have these shapes.
    fn new(
        s: &Session<'a>,
        a: Matrices,
        results: &[Matrices],
        shapes: [[i32; 2]; N],
    ) -> Result<Self, &'static CStr> {
        let &[values, info, ref given @ ..] = results else {
            return Err(MALFORMED);
        };
        check_tall(a)?;
        values.check(a.with(real(a), [a.columns, 1]))?;
        info.check(a.with(I32, [1, 1]))?;
        let mut vectors = shapes.map(|it| a.with(a.element_type, it));
        let mut memory = Vec::new();
        for (at, like) in vectors.iter_mut().enumerate() {
            if given.is_empty() {
                let (spare, scratch) = s.spare(*like)?;
                *like = spare;
                memory.push(scratch);
            } else {
                given.get(at).ok_or(MALFORMED)?.check(*like)?;
                *like = given[at];
            }
        }
        let wanted = if given.is_empty() { VALUES } else { VECTORS };
        Ok(Self {
            wanted,
            values,
            info,
            vectors,
            _memory: memory,
        })
    }
}

pub unsafe fn syevd(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let n = a.rows;
    let spectrum = Spectrum::new(s, a, results, [[n, n]])?;
    let Spectrum {
        wanted,
        values,
        info,
        vectors: [v],
        ..
    } = spectrum;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        s.copy(a, v)?;
        let ask = |to| (f.syevd_size)(solver, wanted, LOWER, n, v.at(0), n, values.at(0), to);
        let (work, length) = s.workspace(a, ask)?;
        (0..a.count).try_for_each(|i| {
            let v = v.at(i);
            let values = values.at(i);
            let work = work.data.cast();
            (f.syevd)(
                solver,
                wanted,
                LOWER,
                n,
                v,
                n,
                values,
                work,
                length,
                info.at(i),
            )
            .check()
        })
    }
}

pub unsafe fn syevj_batched(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let settings = s.handles.eigh_settings;
    let n = a.rows;
    let count = a.count;
    let spectrum = Spectrum::new(s, a, results, [[n, n]])?;
    let Spectrum {
        wanted,
        values,
        info,
        vectors: [v],
        ..
    } = spectrum;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        s.copy(a, v)?;
        let v = v.at::<Element>(0);
        let w = values.at::<Real>(0);
        let info = info.at(0);
        let ask =
            |to| (f.syevj_batched_size)(solver, wanted, LOWER, n, v, n, w, to, settings, count);
        let (work, length) = s.workspace(a, ask)?;
        let work = work.data.cast();
        (f.syevj_batched)(
            solver, wanted, LOWER, n, v, n, w, work, length, info, settings, count,
        )
        .check()
    }
}

/// Its vectors are `u`, and the adjoint of `v`.
pub unsafe fn gesvd(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let m = a.rows;
    let n = a.columns;
    let spectrum = Spectrum::new(s, a, results, [[m, n], [n, n]])?;
    let Spectrum {
        wanted,
        values,
        info,
        vectors: [u, vh],
        ..
    } = spectrum;
    let job = if wanted.0 == VECTORS.0 { b'S' } else { b'N' } as c_schar;
    let (copy, _memory) = s.spare(a)?;
    // SAFETY: each array has the size that the library is told. It accepts a null for the real
    // workspace.
    unsafe {
        s.copy(a, copy)?;
        let (work, length) = s.workspace(a, |to| (f.gesvd_size)(solver, m, n, to))?;
        (0..a.count).try_for_each(|i| {
            let a = copy.at(i);
            let w = values.at(i);
            let u = u.at(i);
            let vh = vh.at(i);
            let info = info.at(i);
            let work = work.data.cast();
            let none = std::ptr::null_mut();
            (f.gesvd)(
                solver, job, job, m, n, a, m, w, u, m, vh, n, work, length, none, info,
            )
            .check()
        })
    }
}

/// Its vectors are `u` and `v`.
pub unsafe fn gesvdj(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let settings = s.handles.svd_settings;
    let m = a.rows;
    let n = a.columns;
    let thin = 1;
    let spectrum = Spectrum::new(s, a, results, [[m, n], [n, n]])?;
    let Spectrum {
        wanted,
        values,
        info,
        vectors: [u, v],
        ..
    } = spectrum;
    let (copy, _memory) = s.spare(a)?;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        s.copy(a, copy)?;
        let (work, length) = s.workspace(a, |to| {
            let a = copy.at(0);
            let w = values.at(0);
            let u = u.at(0);
            let v = v.at(0);
            (f.gesvdj_size)(
                solver, wanted, thin, m, n, a, m, w, u, m, v, n, to, settings,
            )
        })?;
        (0..a.count).try_for_each(|i| {
            let a = copy.at(i);
            let w = values.at(i);
            let u = u.at(i);
            let v = v.at(i);
            let info = info.at(i);
            let work = work.data.cast();
            (f.gesvdj)(
                solver, wanted, thin, m, n, a, m, w, u, m, v, n, work, length, info, settings,
            )
            .check()
        })
    }
}

/// Its vectors are a square `u`, and `v`.
pub unsafe fn gesvdj_batched(s: &Session, a: Matrices, results: &[Matrices]) -> Outcome {
    let f = s.functions;
    let solver = s.handles.solver;
    let settings = s.handles.svd_settings;
    let m = a.rows;
    let n = a.columns;
    let count = a.count;
    let spectrum = Spectrum::new(s, a, results, [[m, m], [n, n]])?;
    let Spectrum {
        wanted,
        values,
        info,
        vectors,
        ..
    } = spectrum;
    let (copy, _memory) = s.spare(a)?;
    // SAFETY: each array has the size that the library is told.
    unsafe {
        s.copy(a, copy)?;
        let [a, u, v] = [copy, vectors[0], vectors[1]].map(|batch| batch.at::<Element>(0));
        let w = values.at::<Real>(0);
        let info = info.at(0);
        let (work, length) = s.workspace(copy, |to| {
            (f.gesvdj_batched_size)(
                solver, wanted, m, n, a, m, w, u, m, v, n, to, settings, count,
            )
        })?;
        let work = work.data.cast();
        (f.gesvdj_batched)(
            solver, wanted, m, n, a, m, w, u, m, v, n, work, length, info, settings, count,
        )
        .check()
    }
}
