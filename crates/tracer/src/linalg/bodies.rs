//! Each [`Routine`] as a call, whose body is the textbook's algorithm. That runs where a matrix is
//! tiny, and where a target has no kernel: XLA has no LU, no SVD, and no exact `eigh` or QR.

use super::{batch, epsilon, identity, padded, phase, zeros};
use crate::transforms::call;
use crate::{DType, Ellipsis, Keep, Scan, Tensor, Tree, concatenate, fori_loop, stack, while_loop};
use traxel_ir::{CallKind, Routine, Solve};

/// Jacobi's method takes about ten.
const MOST_SWEEPS: usize = 30;

/// A step for each index below `count`, which gives a vector. They are stacked as rows.
fn steps<C: Tree>(
    like: &Tensor,
    count: usize,
    reverse: bool,
    start: C,
    step: impl Fn(C, Tensor) -> (C, Tensor),
) -> (C, Tensor) {
    if like.dim(-1).max(like.dim(-2)) > Routine::TINY {
        let (last, rows) = Scan::new()
            .reverse(reverse)
            .apply(start, Tensor::arange(count), step);
        return (last, rows.move_axis(0, -2));
    }
    let mut state = start;
    let mut rows = Vec::new();
    for turn in 0..count {
        let (next, row) = step(
            state,
            Tensor::from(if reverse { count - 1 - turn } else { turn }),
        );
        state = next;
        rows.insert(if reverse { 0 } else { turn }, row);
    }
    (state, stack(rows, -2))
}

/// Element `index` of the last axis, which stays with size 1.
fn at(x: &Tensor, index: &Tensor) -> Tensor {
    x.index((Ellipsis, index)).expand_dims(-1)
}

fn outer(column: &Tensor, row: &Tensor) -> Tensor {
    column.expand_dims(-1) * row.expand_dims(-2)
}

pub(crate) fn cholesky(a: &Tensor) -> Tensor {
    call(
        "cholesky",
        CallKind::Linalg(Routine::Cholesky),
        a.clone(),
        |a| {
            let places = Tensor::arange(a.dim(-1));
            let (_, columns) = steps(&a, a.dim(-1), false, a.clone(), |rest, index| {
                let column = rest.index((Ellipsis, &index));
                let root = at(&column, &index).real().sqrt();
                let column = places
                    .equal(&index)
                    .select(&root, places.greater(index).select(column / &root, 0));
                (rest - outer(&column, &column.conj()), column)
            });
            let is_definite = columns
                .diagonal(0)
                .real()
                .greater(0)
                .all(Keep(-1))
                .expand_dims(-1);
            is_definite
                .select(columns.swap_axes(-1, -2), f64::NAN)
                .tril(0)
        },
    )
}

pub(super) fn solve(a: &Tensor, b: &Tensor, system: Solve) -> Tensor {
    call(
        "triangular_solve",
        CallKind::Linalg(Routine::Solve(system)),
        [a.clone(), b.clone()],
        |[a, b]| {
            let turned = |x: Tensor, turns: bool| if turns { x.swap_axes(-1, -2) } else { x };
            let turns = system.transposed != system.right;
            let places = Tensor::arange(a.dim(-1));
            let a = turned(a, turns);
            let lower = system.lower != turns;
            let (_, x) = steps(
                &a,
                a.dim(-1),
                !lower,
                turned(b, system.right),
                |rest, index| {
                    let column = a.index((Ellipsis, &index));
                    let row = rest.index((Ellipsis, &index, ..));
                    let row = if system.unit {
                        row
                    } else {
                        row / at(&column, &index)
                    };
                    let is_later = if lower {
                        places.greater(index)
                    } else {
                        places.less(index)
                    };
                    (rest - outer(&is_later.select(column, 0), &row), row)
                },
            );
            turned(x, system.right)
        },
    )
}

/// The product of two lower triangles. It and its transpose take a sixth of a whole product's work.
pub(super) fn lower_product(a: &Tensor, b: &Tensor) -> Tensor {
    let kind = CallKind::Linalg(Routine::LowerProduct { transposed: false });
    call("lower_product", kind, [a.clone(), b.clone()], |[a, b]| {
        a.tril(0).matmul(&b.tril(0)).tril(0)
    })
}

pub(super) fn lu(a: &Tensor) -> [Tensor; 2] {
    call("lu", CallKind::Linalg(Routine::Lu), a.clone(), |a| {
        let [rows, columns] = [-2, -1].map(|axis| Tensor::arange(a.dim(axis)));
        let start = [
            a.clone(),
            rows.broadcast_to([batch(&a), &[rows.size()]].concat()),
        ];
        let step = |state: [Tensor; 2], index: Tensor| {
            let column = state[0].index((Ellipsis, &index));
            let sizes = rows
                .greater_equal(&index)
                .select(column.real().abs() + column.imag().abs(), -1);
            let [is_own, is_best] = [rows.equal(&index), rows.equal(sizes.argmax(Keep(-1)))]
                .map(|it| it.expand_dims(-1));
            let [a, order] = [state[0].clone(), state[1].expand_dims(-1)].map(|x| {
                let [own, best] = [&is_own, &is_best].map(|is| is.select(&x, 0).sum(Keep(-2)));
                is_own.select(best, is_best.select(own, x))
            });
            let row = a.index((Ellipsis, &index, ..));
            let is_below = rows.greater(&index);
            let pivot = at(&row, &index);
            let shares = a.index((Ellipsis, &index)) / pivot.equal(0).select(1, &pivot);
            let rest = columns
                .greater(&index)
                .select(&a - outer(&shares, &row), &a);
            let below = columns.equal(index).select(shares.expand_dims(-1), rest);
            (
                [is_below.expand_dims(-1).select(below, a), order.squeeze(-1)],
                pivot,
            )
        };
        steps(&a, rows.size().min(columns.size()), false, start, step).0
    })
}

/// By Householder's reflections, each `1 - 2 v vᴴ`.
pub(crate) fn qr(a: &Tensor) -> [Tensor; 2] {
    call("qr", CallKind::Linalg(Routine::Qr), a.clone(), |a| {
        let places = Tensor::arange(a.dim(-2));
        let columns = a.dim(-1);
        let scale = largest(&a);
        let reflect =
            |v: &Tensor, x: Tensor| &x - outer(&(v * 2), &(v.conj().expand_dims(-1) * &x).sum(-2));
        let (r, mirrors) = steps(&a, columns, false, &a / &scale, |rest, index| {
            let column = places
                .greater_equal(&index)
                .select(rest.index((Ellipsis, &index)), 0);
            let shift = phase(&at(&column, &index)) * column.norm(Keep(-1));
            let v = &column + places.equal(&index).select(shift, 0);
            // What is left of a matrix of low rank shrinks until it has no digits.
            let tail = places.greater(index).select(column, 0).norm(Keep(-1));
            let has_tail = !tail.less_equal(if a.dtype().real() == DType::F64 {
                1e-150
            } else {
                1e-18
            });
            let v = has_tail.select(&v / v.norm(Keep(-1)), 0);
            (reflect(&v, rest), v)
        });
        let (q, _) = steps(
            &a,
            columns,
            true,
            identity(&a, [places.size(), columns]),
            |q, index| {
                let v = mirrors.index((Ellipsis, index, ..));
                (reflect(&v, q), v)
            },
        );
        [q, (r.slice(-2, ..columns) * scale).triu(0)]
    })
}

/// What to divide each matrix by, so that no square overflows.
fn largest(a: &Tensor) -> Tensor {
    let largest = a.abs().max(Keep([-2, -1]));
    largest.equal(0).select(1, &largest)
}

/// A shift makes the matrix positive, and then its singular vectors are its eigenvectors.
pub(crate) fn eigh(a: &Tensor, vectors: bool) -> Vec<Tensor> {
    call(
        "eigh",
        CallKind::Linalg(Routine::Eigh { vectors }),
        a.clone(),
        |a| {
            let shift = a.abs().sum(-1).max(Keep(-1));
            let v = &svd(
                &(&a + identity(&a, [a.dim(-1); 2]) * shift.expand_dims(-1)),
                true,
            )[2];
            // Rayleigh's quotients are free of the shift's rounding.
            let values = (v.conj() * a.matmul(v)).real().sum(-2) / v.power().sum(-2);
            if !vectors {
                return vec![values.sort(-1)];
            }
            let order = values.argsort(-1);
            let columns = order.expand_dims(-2).broadcast_to(v.shape());
            vec![
                values.take_along_axis(&order, -1),
                v.take_along_axis(&columns, -1),
            ]
        },
    )
}

/// Hestenes' method on the triangular factor: pairs of columns are turned until all are orthogonal.
pub(crate) fn svd(a: &Tensor, vectors: bool) -> Vec<Tensor> {
    call(
        "svd",
        CallKind::Linalg(Routine::Svd { vectors }),
        a.clone(),
        |a| {
            let size = a.dim(-1);
            let scale = largest(&a);
            let [q, r] = qr(&(&a / &scale));
            let even = size.next_multiple_of(2);
            // The same turns make `v` of the identity, which rides below.
            let start = padded(
                &concatenate([r, identity(&a, [size; 2])], -2),
                [2 * size, even],
            );
            let sweep = |(count, columns, _): (Tensor, Tensor, Tensor)| {
                let start = (columns, zeros(&a, &[], DType::Bool).any(..));
                let (columns, is_skew) = fori_loop(0, even - 1, start, |_, (columns, was_skew)| {
                    let (columns, is_skew) = turn_pairs(&columns, size);
                    (columns, was_skew | is_skew)
                });
                (count + 1, columns, is_skew)
            };
            let goes_on =
                |(count, _, is_skew): &(Tensor, Tensor, Tensor)| is_skew & count.less(MOST_SWEEPS);
            let columns = while_loop((0.into(), start, true.into()), goes_on, sweep)
                .1
                .slice(-1, ..size);
            let lengths = columns.slice(-2, ..size).norm(-2);
            let order = lengths.argsort_descending(-1);
            let values = lengths.take_along_axis(&order, -1) * scale.squeeze(-1);
            if !vectors {
                return vec![values];
            }
            let order = order.expand_dims(-2).broadcast_to(columns.shape());
            let [scaled, v] = columns.take_along_axis(&order, -1).split(-2);
            // Dividing by the values would not do for those that are zero.
            let [u, diagonal] = qr(&scaled);
            vec![
                values,
                q.matmul(&(u * phase(&diagonal.diagonal(0)).expand_dims(-2))),
                v,
            ]
        },
    )
}

/// Makes the first `size` rows of each column orthogonal to its partner's in the other half, and
/// changes partners as a round-robin tournament does. It also tells whether any pair was far from
/// that.
fn turn_pairs(columns: &Tensor, size: usize) -> (Tensor, Tensor) {
    let [left, right] = columns.split(-1);
    let [x, y] = [&left, &right].map(|half| half.slice(-2, ..size));
    let [xx, yy] = [&x, &y].map(|it| it.power().sum(Keep(-2)));
    let xy = (x.conj() * y).sum(Keep(-2));
    let noise = xx.sqrt() * yy.sqrt() * epsilon(columns);
    let cotangent = (yy - xx) / (2 * xy.abs());
    let tangent = xy.abs().greater(&noise).select(
        phase(&cotangent) / (cotangent.abs() + cotangent.hypot(1)),
        0,
    );
    let cosine = 1 / tangent.hypot(1);
    let sine = &cosine * tangent * phase(&xy);
    let (left, right) = (
        &cosine * &left - sine.conj() * &right,
        sine * left + cosine * right,
    );
    let parts = match left.dim(-1) {
        1 => vec![left, right],
        half => vec![
            left.slice(-1, ..1),
            right.slice(-1, ..1),
            left.slice(-1, 1..half - 1),
            right.slice(-1, 1..),
            left.slice(-1, -1..),
        ],
    };
    (
        concatenate(parts, -1),
        xy.abs()
            .greater(noise * (4.0 * (size as f64).sqrt()))
            .any(..),
    )
}
