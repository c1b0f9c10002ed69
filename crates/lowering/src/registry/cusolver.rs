//! Factorisations as the runtime's calls of cuSOLVER, whose matrices are `[batch, rows, columns]`,
//! column-major.

use super::Site;
use super::linalg::{all_finite, cholesky_factor, or_nan, unless_tiny};
use traxel_ir::{
    BinaryOp, Builder, CompareOp, DType, Dims, Form, Library, Op, Padding, Range, ReduceOp,
    Routine, Type, UnaryOp, Var,
};

const TARGET: &str = "traxel_cusolver_";

/// The library counts its workspace in an `int`.
const MOST_ELEMENTS: usize = 1 << 28;
/// The largest matrices that the batched forms of Jacobi's method take.
const SMALL: usize = 32;
/// Up to this size Jacobi's method is the faster SVD.
const MOST_FOR_JACOBI: usize = 1024;

/// The target for a batch of matrices: the first of these that suits it, or else none.
///
/// A function that is not batched is called once for each matrix.
fn targets(routine: Routine, [count, rows, columns]: [usize; 3]) -> Vec<(&'static str, bool)> {
    match routine {
        Routine::Cholesky => {
            vec![
                ("traxel_cusolver_potrf_batched", count > 1),
                ("traxel_cusolver_potrf", true),
            ]
        }
        Routine::Lu => vec![
            (
                "traxel_cusolver_getrf_batched",
                count > 1 && rows == columns && rows / count <= 128,
            ),
            (
                "traxel_cusolver_getrf",
                count == 1 || 2 * count <= rows.min(columns),
            ),
        ],
        // For many small matrices, a loop over the columns of all has fewer turns.
        Routine::Qr => vec![("traxel_cusolver_geqrf", count == 1 || 2 * count <= columns)],
        Routine::Eigh { .. } => {
            vec![
                ("traxel_cusolver_syevj_batched", rows <= SMALL),
                ("traxel_cusolver_syevd", true),
            ]
        }
        Routine::Svd { .. } => vec![
            ("traxel_cusolver_gesvdj_batched", count > 1 && rows <= SMALL),
            ("traxel_cusolver_gesvdj", rows <= MOST_FOR_JACOBI),
            ("traxel_cusolver_gesvd", true),
        ],
        Routine::Solve(_) | Routine::LowerProduct { .. } => Vec::new(),
    }
}

pub(super) fn factorisation(site: &mut Site) -> Option<Vec<Var>> {
    let routine = unless_tiny(site)?;
    let ty = site.b.ty(site.args[0]).clone();
    let &[rows, columns] = ty.shape.last_chunk()?;
    let shape = [ty.count() / (rows * columns), rows, columns];
    let form = |target: &'static str| Form::Factorisation {
        dtype: ty.dtype,
        routine,
        function: &target[TARGET.len()..],
    };
    let is_chosen = |&(target, suits): &(&'static str, bool)| match site.libraries.on_trial {
        Some(tried) => tried == form(target),
        None => suits,
    };
    let (target, _) = targets(routine, shape).into_iter().find(is_chosen)?;
    if !site.libraries.allow(form(target)) || ty.count() > MOST_ELEMENTS {
        return None;
    }

    let b = &mut *site.b;
    let a = b.reshape(site.args[0], &shape);
    let (a, scale) = match routine {
        Routine::Qr | Routine::Eigh { .. } | Routine::Svd { .. } => scaled(b, a),
        _ => (a, None),
    };
    let whole = b.reshape(a, &ty.shape);
    let meant = b.apply(site.op.clone(), &[whole]);
    let types = b.types(&meant);
    let folded = |b: &mut Builder, y: Var| {
        b.reshape(y, &[&shape[..1], &b.shape(y)[ty.rank() - 2..]].concat())
    };
    let meant = Vec::from_iter(meant.into_iter().map(|y| folded(b, y)));

    let mut finish = Builder::new();
    let results = finished(&mut finish, routine, target, &ty.with_shape(&shape));
    let finish = finish.finish(results);
    let library = Library {
        form: form(target),
        config: None,
        operands: vec![by_columns(3)],
        results: finish
            .param_types()
            .iter()
            .map(|ty| by_columns(ty.rank()))
            .collect(),
        finish,
    };
    let mut results = site.call_library(target, library, &[a], &meant);

    let b = &mut *site.b;
    if let Some(Scale { factor, is_finite }) = scale {
        let at = usize::from(routine == Routine::Qr);
        results[at] = by_matrix(b, BinaryOp::Mul, results[at], factor);
        for y in results.iter_mut() {
            *y = or_nan(b, is_finite, *y);
        }
        if routine == Routine::Qr {
            results[1] = b.triangle(results[1], false, false);
        }
    }
    Some(
        results
            .into_iter()
            .zip(types)
            .map(|(y, ty)| b.reshape(y, &ty.shape))
            .collect(),
    )
}

fn by_columns(rank: usize) -> Dims {
    if rank == 3 {
        [1, 2, 0][..].into()
    } else {
        (0..rank).rev().collect()
    }
}

/// For each matrix of a batch.
struct Scale {
    factor: Var,
    is_finite: Var,
}

/// Matrices in which no square overflows, with zeros for one that is not finite. On such a one
/// the library may iterate for long, and then give numbers.
fn scaled(b: &mut Builder, a: Var) -> (Var, Option<Scale>) {
    let is_finite = all_finite(b, a);
    let keep = b.broadcast(is_finite, &b.shape(a), &[0]);
    let a = b.mask(keep, a);
    let parts = match b.ty(a).dtype.is_complex() {
        true => vec![b.emit(Op::Real, &[a]), b.emit(Op::Imag, &[a])],
        false => vec![a],
    };
    let parts = b.concat(&parts, 2);
    let sizes = b.unary(UnaryOp::Abs, parts);
    let largest = b.reduce(ReduceOp::Max, sizes, &[1, 2]);
    let is_zero = b.compare_scalar(CompareOp::Eq, largest, 0);
    let one = b.full_like(largest, 1);
    let factor = b.select(is_zero, one, largest);
    (
        by_matrix(b, BinaryOp::Div, a, factor),
        Some(Scale { factor, is_finite }),
    )
}

/// Each matrix of `x`, multiplied or divided by its own real number.
fn by_matrix(b: &mut Builder, op: BinaryOp, x: Var, numbers: Var) -> Var {
    let numbers = b.broadcast(numbers, &b.shape(x), &[0]);
    if !b.ty(x).dtype.is_complex() {
        return b.binary(op, x, numbers);
    }
    let parts = [Op::Real, Op::Imag].map(|part| {
        let part = b.emit(part, &[x]);
        b.binary(op, part, numbers)
    });
    b.emit(Op::Complex, &parts)
}

/// Adds a parameter for each of the target's own results for `a`, and gives the routine's.
fn finished(b: &mut Builder, routine: Routine, target: &str, a: &Type) -> Vec<Var> {
    let count = a.shape[0];
    let rows = a.shape[1];
    let columns = a.shape[2];
    let info = Type::new(DType::I32, &[count]);
    let values = Type::new(a.dtype.real(), &[count, columns]);
    let square = |size: usize| a.with_shape(&[count, size, size]);
    match routine {
        Routine::Cholesky => {
            let [factor, info] = [a.clone(), info].map(|ty| b.param(ty));
            let has_worked = b.compare_scalar(CompareOp::Eq, info, 0);
            let factor = or_nan(b, has_worked, factor);
            vec![cholesky_factor(b, factor)]
        }
        // A singular matrix has factors all the same.
        Routine::Lu => {
            let pivots = Type::new(DType::I32, &[count, rows.min(columns)]);
            let [factors, pivots, _] = [a.clone(), pivots, info].map(|ty| b.param(ty));
            vec![factors, permutation(b, pivots, rows)]
        }
        Routine::Qr => {
            let [q, packed, _] = [a.clone(), a.clone(), info].map(|ty| b.param(ty));
            let r = b.slice_axis(packed, 1, Range::new(0, columns));
            vec![q, b.triangle(r, false, false)]
        }
        Routine::Eigh { vectors } | Routine::Svd { vectors } => {
            let [values, info] = [values, info].map(|ty| b.param(ty));
            let mut results = vec![values];
            if vectors && matches!(routine, Routine::Svd { .. }) {
                let u = b.param(if target.ends_with("batched") {
                    square(rows)
                } else {
                    a.clone()
                });
                results.push(b.slice_axis(u, 2, Range::new(0, columns)));
            }
            if vectors {
                let mut v = b.param(square(columns));
                if target.ends_with("gesvd") {
                    let turned = b.transpose(v, &[0, 2, 1]);
                    v = b.conj(turned);
                }
                results.push(v);
            }
            let has_converged = b.compare_scalar(CompareOp::Eq, info, 0);
            results
                .into_iter()
                .map(|y| or_nan(b, has_converged, y))
                .collect()
        }
        Routine::Solve(_) | Routine::LowerProduct { .. } => unreachable!("it has no target"),
    }
}

/// The order of the rows after each has been swapped in turn with its pivot, which counts from 1.
///
/// The swaps are composed in pairs, since a loop over them would launch a kernel for each.
fn permutation(b: &mut Builder, pivots: Var, rows: usize) -> Var {
    let count = b.shape(pivots)[0];
    let swaps = b.shape(pivots)[1];
    let shape = [count, swaps.next_power_of_two(), rows];
    let more = Padding {
        high: shape[1] - swaps,
        ..Padding::default()
    };
    let pivots = b.pad(pivots, vec![Padding::default(), more], 0);
    let pivots = b.binary_scalar(BinaryOp::Sub, pivots, 1);
    let turn = b.iota(DType::I32, &shape, 1);
    let row = b.iota(DType::I32, &shape, 2);
    let pivots = b.broadcast(pivots, &shape, &[0, 1]);
    // A swap that only fills the count up leaves its row where it is.
    let pivots = b.binary(BinaryOp::Max, pivots, turn);
    let [is_own, is_pivot] = [turn, pivots].map(|it| b.compare(CompareOp::Eq, row, it));
    let others = b.select(is_pivot, turn, row);
    let mut orders = b.select(is_own, pivots, others);

    let mut left = count * shape[1];
    while left > count {
        left /= 2;
        let pairs = b.reshape(orders, &[left, 2, rows]);
        let [earlier, later] = [0, 1].map(|at| b.slice_axis(pairs, 1, Range::new(at, at + 1)));
        let later = b.reshape(later, &[left, rows, 1]);
        let own = b.iota(DType::I32, &[left, rows, 1], 0);
        let places = b.concat(&[own, later], 2);
        let gather = Op::Gather {
            axes: [0, 2][..].into(),
            sizes: [1; 3][..].into(),
        };
        orders = b.emit(gather, &[earlier, places]);
    }
    b.reshape(orders, &[count, rows])
}
