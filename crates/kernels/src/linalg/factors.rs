//! One matrix's factors. Where `faer` fails or could not end, they are NaN.

use bytemuck::cast_slice_mut;
use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::qr::no_pivoting::factor::{
    qr_in_place, qr_in_place_scratch, recommended_block_size,
};
use faer::linalg::svd::{ComputeSvdVectors, SvdParams, svd as decompose, svd_scratch};
use faer::prelude::{Reborrow, ReborrowMut, default};
use faer::traits::math_utils::{abs1, from_f64, is_finite, max, mul_real, nan, real, recip, zero};
use faer::{Auto, Conj, Mat, MatRef, Par};

use super::{Entry, Linalg, matrix, matrix_mut};

fn with_room<R>(room: StackReq, f: impl FnOnce(&mut MemStack) -> R) -> R {
    f(MemStack::new(&mut MemBuffer::new(room)))
}

/// Every bit set is a NaN of any float type.
fn fail(results: &mut [&mut [u8]]) {
    results.iter_mut().for_each(|bytes| bytes.fill(u8::MAX));
}

pub(super) fn cholesky<T: Entry>(it: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let size = it.shape[0];
    results[0].copy_from_slice(args[0]);
    let failed = with_room(
        cholesky_in_place_scratch::<T>(size, par, default()),
        |room| {
            cholesky_in_place(
                matrix_mut::<T>(results[0], size),
                default(),
                par,
                room,
                default(),
            )
            .is_err()
        },
    );
    for (index, row) in cast_slice_mut::<_, T>(results[0])
        .chunks_mut(size)
        .enumerate()
    {
        if failed {
            row.fill(nan());
        }
        row[index + 1..].fill(zero());
    }
}

pub(super) fn lu<T: Entry>(it: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let [rows, columns] = it.shape;
    let a = matrix::<T>(args[0], it.shape[1]);
    let mut factors = a.to_owned();
    let mut order = vec![0; rows];
    let mut inverse = vec![0; rows];
    with_room(
        lu_in_place_scratch::<usize, T>(rows, columns, par, default()),
        |room| {
            lu_in_place::<usize, T>(
                factors.as_mut(),
                &mut order,
                &mut inverse,
                par,
                room,
                default(),
            );
        },
    );
    if factors
        .diagonal()
        .column_vector()
        .iter()
        .any(|pivot| *pivot == zero())
    {
        (factors, order) = singular_lu(a);
    }
    matrix_mut::<T>(results[0], columns).copy_from(&factors);
    let order = Vec::from_iter(order.into_iter().map(|row| row as i32));
    results[1].copy_from_slice(bytemuck::cast_slice(&order));
}

/// `faer` divides by a pivot of zero. This passes over it, so that a determinant is 0 and not NaN.
fn singular_lu<T: Entry>(a: MatRef<T>) -> (Mat<T>, Vec<usize>) {
    let (mut a, mut order) = (a.to_owned(), Vec::from_iter(0..a.nrows()));
    for at in 0..a.nrows().min(a.ncols()) {
        let larger = |best, row| {
            if abs1(&a[(row, at)]) > abs1(&a[(best, at)]) {
                row
            } else {
                best
            }
        };
        let best = (at..a.nrows()).fold(at, larger);
        order.swap(at, best);
        faer::perm::swap_rows_idx(a.as_mut(), at, best);
        if a[(at, at)] != zero() {
            let (done, above, mut left, rest) = a.split_at_mut(at + 1, at + 1);
            left.rb_mut()
                .col_mut(at)
                .iter_mut()
                .for_each(|x| *x *= recip(&done[(at, at)]));
            let column = left.rb().col(at).as_mat();
            let row = above.rb().row(at).as_mat();
            faer::linalg::matmul::matmul(
                rest,
                faer::Accum::Add,
                column,
                row,
                from_f64::<T>(-1.0),
                Par::Seq,
            );
        }
    }
    (a, order)
}

pub(super) fn qr<T: Entry>(it: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let [rows, columns] = it.shape;
    let mut a = matrix::<T>(args[0], columns).to_owned();
    let block = recommended_block_size::<T>(rows, columns);
    if !a.is_all_finite() {
        return fail(results);
    }
    let mut weights = Mat::zeros(block, columns);
    let mut q = Mat::identity(rows, columns);
    let room = qr_in_place_scratch::<T>(rows, columns, block, par, default());
    with_room(
        room.or(reflect_scratch::<T>(rows, block, columns)),
        |room| {
            qr_in_place(a.as_mut(), weights.as_mut(), par, room, default());
            reflect(
                a.as_ref(),
                weights.as_ref(),
                Conj::No,
                q.as_mut(),
                par,
                room,
            );
        },
    );
    matrix_mut::<T>(results[0], columns).copy_from(&q);
    results[1].fill(0);
    matrix_mut::<T>(results[1], columns).copy_from_triangular_upper(a.subrows(0, columns));
}

/// The matrix over its largest element, so that no square overflows, and that element. `None`
/// unless it is finite.
fn scaled<T: Entry>(bytes: &[u8], columns: usize) -> Option<(Mat<T>, T::Real)> {
    let all: &[T] = bytemuck::cast_slice(bytes);
    let largest = all
        .iter()
        .try_fold(from_f64(f64::MIN_POSITIVE), |most, x| {
            is_finite(x).then(|| max(&most, &abs1(x)))
        })?;
    let a = matrix::<T>(bytes, columns);
    let inverse = recip(&largest);
    Some((
        Mat::from_fn(a.nrows(), columns, |i, j| mul_real(&a[(i, j)], &inverse)),
        largest,
    ))
}

/// Writes the values, at their true scale, and whichever vectors are wanted.
fn finish<T: Entry>(
    values: &[T],
    scale: T::Real,
    vectors: &[Option<Mat<T>>],
    results: &mut [&mut [u8]],
) {
    let values = Vec::from_iter(values.iter().map(|value| real(value) * scale));
    results[0].copy_from_slice(bytemuck::cast_slice(&values));
    for (result, vectors) in results[1..].iter_mut().zip(vectors.iter().flatten()) {
        matrix_mut::<T>(result, values.len()).copy_from(vectors);
    }
}

pub(super) fn eigh<T: Entry>(it: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let size = it.shape[0];
    let is_whole = results.len() > 1;
    let Some((a, scale)) = scaled::<T>(args[0], size) else {
        return fail(results);
    };
    let mut values = vec![zero::<T>(); size];
    let mut vectors = is_whole.then(|| Mat::zeros(size, size));
    let wanted = if is_whole {
        ComputeEigenvectors::Yes
    } else {
        ComputeEigenvectors::No
    };
    let outcome = with_room(
        self_adjoint_evd_scratch::<T>(size, wanted, par, default()),
        |room| {
            let values = DiagMut::from_slice_mut(&mut values);
            let vectors = vectors.as_mut().map(Mat::as_mut);
            self_adjoint_evd(a.as_ref(), values, vectors, par, room, default())
        },
    );
    if outcome.is_ok() {
        finish(&values, scale, &[vectors], results)
    } else {
        fail(results)
    }
}

pub(super) fn svd<T: Entry>(it: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let [rows, columns] = it.shape;
    let is_whole = results.len() > 1;
    let Some((a, scale)) = scaled::<T>(args[0], columns) else {
        return fail(results);
    };
    let mut values = vec![zero::<T>(); columns];
    let mut vectors = [rows, columns].map(|size| is_whole.then(|| Mat::zeros(size, columns)));
    let wanted = if is_whole {
        ComputeSvdVectors::Thin
    } else {
        ComputeSvdVectors::No
    };
    // `faer`'s divide and conquer gives wrong factors for many matrices of low rank or repeated
    // values.
    let params = SvdParams {
        recursion_threshold: 1 << 30,
        ..Auto::<T>::auto()
    };
    let outcome = with_room(
        svd_scratch::<T>(rows, columns, wanted, wanted, par, params.into()),
        |room| {
            let [u, v] = vectors.each_mut().map(|it| it.as_mut().map(Mat::as_mut));
            decompose(
                a.as_ref(),
                DiagMut::from_slice_mut(&mut values),
                u,
                v,
                par,
                room,
                params.into(),
            )
        },
    );
    if outcome.is_ok() {
        finish(&values, scale, &vectors, results)
    } else {
        fail(results)
    }
}
