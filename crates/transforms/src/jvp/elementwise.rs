//! The derivatives of arithmetic, with JAX's choices where there is a kink.

use super::{Dual, product, sum};
use std::f64::consts::FRAC_2_SQRT_PI;
use traxel_ir::BinaryOp::{self, *};
use traxel_ir::UnaryOp::{self, *};
use traxel_ir::{Builder, CompareOp, Op, Padding, Range, Var, dims_except};

/// The tangent of `y = op(x)`.
pub(super) fn unary(b: &mut Builder, op: UnaryOp, x: Dual, y: Var) -> Option<Var> {
    let t = x.tangent?;
    let x = x.primal;
    let one_minus = |b: &mut Builder, x| {
        let one = b.full_like(x, 1);
        b.sub(one, x)
    };
    let slope = match op {
        Sign | Not | Floor | Ceil | Round => return None,
        Neg => return Some(b.unary(Neg, t)),
        Abs => {
            let rising = b.compare_scalar(CompareOp::Ge, x, 0);
            let negated = b.unary(Neg, t);
            return Some(b.select(rising, t, negated));
        }
        Log => return Some(b.div(t, x)),
        Log1p => {
            let above = b.binary_scalar(Add, x, 1);
            return Some(b.div(t, above));
        }
        Exp => y,
        // y + 1 would cancel as y nears -1.
        Expm1 => b.unary(Exp, x),
        Sqrt => {
            let half = b.full_like(y, 0.5);
            b.div(half, y)
        }
        Rsqrt => {
            let ratio = b.div(y, x);
            b.binary_scalar(Mul, ratio, -0.5)
        }
        Sin => b.unary(Cos, x),
        Cos => {
            let sine = b.unary(Sin, x);
            b.unary(Neg, sine)
        }
        Tan => {
            let square = b.mul(y, y);
            b.binary_scalar(Add, square, 1)
        }
        // (1 + y)(1 - y) keeps the digits that 1 - y² loses as y nears 1.
        Tanh => {
            let above = b.binary_scalar(Add, y, 1);
            let below = one_minus(b, y);
            b.mul(above, below)
        }
        Logistic => {
            let rest = one_minus(b, y);
            b.mul(y, rest)
        }
        Erf => in_32_bits(b, [x], |b, [x]| {
            let square = b.mul(x, x);
            let exponent = b.unary(Neg, square);
            let bell = b.unary(Exp, exponent);
            b.binary_scalar(Mul, bell, FRAC_2_SQRT_PI)
        }),
    };
    Some(b.mul(t, slope))
}

/// A formula that would magnify the roundings of 16-bit floats, or overflow them.
fn in_32_bits<const N: usize>(
    b: &mut Builder,
    operands: [Var; N],
    formula: impl FnOnce(&mut Builder, [Var; N]) -> Var,
) -> Var {
    let dtype = b.ty(operands[0]).dtype;
    let wide = operands.map(|x| b.convert(x, dtype.widened()));
    let result = formula(b, wide);
    b.convert(result, dtype)
}

/// `x`, with 1 where `is_odd` holds.
fn one_where(b: &mut Builder, is_odd: Var, x: Var) -> Var {
    let one = b.full_like(x, 1);
    b.select(is_odd, one, x)
}

/// `y x^(y - 1)`. It is 0 where `y` is, even if `x` is too.
fn power_slope(b: &mut Builder, [x, y]: [Var; 2]) -> Var {
    let [x_is_zero, y_is_zero] = [x, y].map(|it| b.compare_scalar(CompareOp::Eq, it, 0));
    let are_zero = b.binary(And, x_is_zero, y_is_zero);
    let base = one_where(b, are_zero, x);
    let lower = b.binary_scalar(Sub, y, 1);
    let power = b.binary(Pow, base, lower);
    b.mul(y, power)
}

/// `x / (x² + y²)`, even where the squares would overflow or underflow. It is 0 at the origin.
fn over_squares(b: &mut Builder, [x, y]: [Var; 2]) -> Var {
    let [across, up] = [x, y].map(|it| b.unary(Abs, it));
    let larger = b.binary(Max, across, up);
    let larger = b.emit(Op::StopGradient, &[larger]);
    let is_origin = b.compare_scalar(CompareOp::Eq, larger, 0);
    let is_infinite = b.compare_scalar(CompareOp::Eq, larger, f64::INFINITY);
    let is_no_unit = b.binary(Or, is_origin, is_infinite);
    let unit = one_where(b, is_no_unit, larger);

    let [x, y] = [x, y].map(|it| b.div(it, unit));
    let xx = b.mul(x, x);
    let yy = b.mul(y, y);
    let squares = b.add(xx, yy);
    let squares = one_where(b, is_origin, squares);
    let ratio = b.div(x, squares);
    b.div(ratio, unit)
}

/// `x`'s tangent times a slope, which is computed only if that tangent is not zero.
fn scaled(b: &mut Builder, x: Dual, slope: impl FnOnce(&mut Builder) -> Var) -> Option<Var> {
    let t = x.tangent?;
    let slope = slope(b);
    Some(b.mul(t, slope))
}

fn difference(b: &mut Builder, x: Option<Var>, y: Option<Var>) -> Option<Var> {
    match (x, y) {
        (Some(x), Some(y)) => Some(b.sub(x, y)),
        (None, Some(y)) => Some(b.unary(Neg, y)),
        (x, None) => x,
    }
}

/// The tangent of `z = op(left, right)`.
pub(super) fn binary(
    b: &mut Builder,
    op: BinaryOp,
    left: Dual,
    right: Dual,
    z: Var,
) -> Option<Var> {
    let x = left.primal;
    let y = right.primal;
    match op {
        And | Or | Xor | Shl | Shr => None,
        Add => sum(b, left.tangent, right.tangent),
        Sub => difference(b, left.tangent, right.tangent),
        Mul => product(b, &Op::Binary(Mul), left, right),
        Div => {
            let by_x = left.tangent.map(|t| b.div(t, y));
            let by_y = scaled(b, right, |b| b.div(z, y));
            difference(b, by_x, by_y)
        }
        // z = x - n y. The quotient x / y could round up to the next n.
        Rem => {
            let times = |b: &mut Builder, [x, y, z]: [Var; 3]| {
                let taken = b.sub(x, z);
                let ratio = b.div(taken, y);
                b.unary(Round, ratio)
            };
            let by_y = scaled(b, right, |b| in_32_bits(b, [x, y, z], times));
            difference(b, left.tangent, by_y)
        }
        Pow => {
            let by_x = scaled(b, left, |b| in_32_bits(b, [x, y], power_slope));
            // z log x, which tends to 0 with x.
            let by_y = scaled(b, right, |b| {
                let is_zero = b.compare_scalar(CompareOp::Eq, x, 0);
                let base = one_where(b, is_zero, x);
                let log = b.unary(Log, base);
                b.mul(log, z)
            });
            sum(b, by_x, by_y)
        }
        Atan2 => {
            let by_x = scaled(b, left, |b| in_32_bits(b, [y, x], over_squares));
            let by_y = scaled(b, right, |b| in_32_bits(b, [x, y], over_squares));
            difference(b, by_x, by_y)
        }
        Max | Min => {
            let x_wins = b.compare(CompareOp::Eq, x, z);
            let y_wins = b.compare(CompareOp::Eq, y, z);
            let share = |b: &mut Builder, wins, other_wins| {
                let half = b.full_like(z, 0.5);
                let all = b.full_like(z, 1);
                let share = b.select(other_wins, half, all);
                b.mask(wins, share)
            };
            let by_x = scaled(b, left, |b| share(b, x_wins, y_wins));
            let by_y = scaled(b, right, |b| share(b, y_wins, x_wins));
            sum(b, by_x, by_y)
        }
    }
}

/// The tangent of `y`, the product of `x` over `axes`. It multiplies halves until one element is
/// left, so it never divides, and is right at zeros to every order.
pub(super) fn reduce_product(b: &mut Builder, axes: &[usize], x: Dual, y: Var) -> Option<Var> {
    let ty = b.ty(x.primal).clone();
    if ty.count() == 0 {
        return None;
    }
    let order = [axes, &dims_except(ty.rank(), axes)].concat();
    let columns = b.ty(y).count();
    let mut rows = ty.count() / columns;
    let [mut x, mut t] = [x.primal, x.tangent?].map(|x| {
        let moved = b.transpose(x, &order);
        b.reshape(moved, &[rows, columns])
    });
    while rows > 1 {
        let even = vec![
            Padding {
                high: rows % 2,
                ..Padding::default()
            },
            Padding::default(),
        ];
        let whole = [b.pad(x, even.clone(), 1), b.pad(t, even, 0)];
        rows = rows.div_ceil(2);
        let [top, bottom] = [0, rows].map(|start| {
            let [primal, t] = whole.map(|x| b.slice_axis(x, 0, Range::new(start, start + rows)));
            Dual {
                primal,
                tangent: Some(t),
            }
        });
        x = b.mul(top.primal, bottom.primal);
        t = product(b, &Op::Binary(Mul), top, bottom)?;
    }
    Some(b.reshape(t, &b.shape(y)))
}
