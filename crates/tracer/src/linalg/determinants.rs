//! Determinants, and their derivatives at matrices that have no inverse.

use super::factors::packed_lu;
use super::spectra::singular;
use super::systems::by_factors;
use super::{
    Norm, cross, epsilon, identity, inv, matrix_norm, on_diagonal, plain, routine, square,
};
use crate::transforms::with_rule;
use crate::{Ellipsis, Keep, Tensor, concatenate};

/// 1 or -1, for an even or odd number of pairs out of order.
fn parity(order: &Tensor) -> Tensor {
    1 - 2
        * (order
            .expand_dims(-1)
            .greater(order.expand_dims(-2))
            .triu(1)
            .sum([-2, -1])
            & 1)
}

/// The trace of `x y`.
fn trace_of(x: &Tensor, y: &Tensor) -> Tensor {
    (x.swap_axes(-1, -2) * y).sum([-2, -1])
}

/// The determinant. It has a first and a second derivative at a singular matrix too.
///
/// ```
/// use traxel::{Tensor, linalg};
///
/// let a = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
/// assert!((linalg::det(&a).item::<f32>()? + 2.0).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn det(a: &Tensor) -> Tensor {
    plain("det", [a], |[a]| {
        let (row, at) = (
            |i: i32| a.index((Ellipsis, i, ..)),
            |i: i32, j: i32| a.index((Ellipsis, i, j)),
        );
        Ok(match square(&a)? {
            0 | 1 => a.diagonal(0).prod(-1),
            2 => at(0, 0) * at(1, 1) - at(0, 1) * at(1, 0),
            3 => (row(0) * cross(&row(1), &row(2))).sum(-1),
            _ => determinant(a.clone()),
        })
    })
}

fn of_factors([factors, order]: &[Tensor; 2]) -> Tensor {
    factors.diagonal(0).prod(-1) * parity(order)
}

fn determinant(a: Tensor) -> Tensor {
    let rule =
        |a: Tensor, change: Tensor| (determinant(a.clone()), trace_of(&adjugate(a), &change));
    with_rule(|a| of_factors(&packed_lu(a)), rule)(a)
}

/// The determinant times the inverse, or the limit of that.
fn adjugate(a: Tensor) -> Tensor {
    // It is continuous, so a pivot of zero can be nudged by a rounding error.
    let value = |a: Tensor| {
        let [factors, order] = packed_lu(a.clone());
        let sizes = factors.diagonal(0).abs();
        let least = sizes
            .equal(0)
            .select(1, &sizes)
            .min(Keep(-1))
            .expand_dims(-1);
        let nudge = (on_diagonal(&a) & factors.equal(0)).select(least * epsilon(&a), 0);
        let nudged = [factors + nudge, order];
        let inverse = by_factors(&nudged, &identity(&a, [a.dim(-1); 2]));
        inverse * of_factors(&nudged).expand_dims([-2, -1])
    };
    let rule = |a: Tensor, change: Tensor| {
        let [size, inverse] =
            [a.clone(), inv(&a.stop_gradient())].map(|it| matrix_norm(&it, Norm::One));
        let is_sound = (size * inverse)
            .less(epsilon(&a).powf(-0.25))
            .expand_dims([-2, -1]);
        // Each form sees only matrices at which it has derivatives of its own.
        let graded = (1 + Tensor::arange(a.dim(-1)).cast(a.dtype().real()) / a.dim(-1)).diag();
        let usual = by_inverse(is_sound.select(&a, &graded), &change);
        let other = by_singular_values(is_sound.select(&graded, &a), &change);
        (adjugate(a), is_sound.select(usual, other))
    };
    with_rule(value, rule)(a)
}

/// The adjugate's tangent. Its two terms cancel more, the nearer the matrix is to a singular one.
fn by_inverse(a: Tensor, change: &Tensor) -> Tensor {
    let inverse = inv(&a);
    let share = trace_of(&inverse, change).expand_dims([-2, -1]);
    (share * &inverse - inverse.matmul(change).matmul(&inverse))
        * determinant(a).expand_dims([-2, -1])
}

/// The adjugate's tangent, from that of a diagonal matrix, in which nothing is divided.
fn by_singular_values(a: Tensor, change: &Tensor) -> Tensor {
    let parts = singular(a, true);
    let s = &parts[0];
    let u = &parts[1];
    let v = &parts[2];
    let inner = u.adjoint().matmul(change).matmul(v);
    // At `[i, j]` this is the product of all the values but those two.
    let is_own = on_diagonal(s);
    let rows = is_own.select(1, s.expand_dims(-2));
    let others = is_own.select(
        0,
        earlier_products(&rows) * earlier_products(&rows.flip(-1)).flip(-1),
    );
    let diagonal = (&others * inner.diagonal(0).expand_dims(-2)).sum(Keep(-1));
    let turn = determinant(u.matmul(&v.adjoint())).expand_dims([-2, -1]);
    v.matmul(&is_own.select(diagonal, -others * inner))
        .matmul(&u.adjoint())
        * turn
}

/// For each element, the product of those before it in the last axis.
fn earlier_products(x: &Tensor) -> Tensor {
    concatenate(
        [x.slice(-1, ..1).ones_like(), x.slice(-1, ..-1).cumprod(-1)],
        -1,
    )
}

/// The determinant's sign and the logarithm of its absolute value. A singular matrix gives 0 and
/// minus infinity.
#[track_caller]
pub fn slogdet(a: &Tensor) -> (Tensor, Tensor) {
    routine("slogdet", [a], |[a]| square(&a).map(|_| sign_and_log(a))).into()
}

fn sign_and_log(a: Tensor) -> [Tensor; 2] {
    let value = |a| {
        let [factors, order] = packed_lu(a);
        [
            factors.diagonal(0).sign().prod(-1) * parity(&order),
            factors.diagonal(0).abs().log().sum(-1),
        ]
    };
    let rule = |a: Tensor, change: Tensor| {
        let share = trace_of(&inv(&a), &change);
        let [sign, log] = sign_and_log(a);
        let turn = if sign.dtype().is_complex() {
            &sign * (&share - share.real())
        } else {
            sign.zeros_like()
        };
        ([sign, log], [turn, share.real()])
    };
    with_rule(value, rule)(a)
}
