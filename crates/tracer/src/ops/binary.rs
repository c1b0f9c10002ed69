//! Elementwise functions of several operands, which are promoted and broadcast first.

use super::layout::{broadcast, common_shape};
use super::promote::{Kind, cast, common, convert, holds, inexact, numeric, require};
use super::{emit, op};
use crate::{DType, Result, Tensor, trace};
use traxel_ir::{BinaryOp, CompareOp, Op};

/// Both operands, with this type and one shape.
pub(super) fn align(x: &Tensor, y: &Tensor, kind: Kind) -> Result<[Tensor; 2]> {
    let shape = common_shape([&**x.shape(), y.shape()])?;
    holds(kind, [x, y])?;
    Ok([
        broadcast(&convert(x, kind)?, &shape)?,
        broadcast(&convert(y, kind)?, &shape)?,
    ])
}

/// The primitive, computed in this type.
pub(super) fn binary_in(kind: Kind, op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let op = match (op, kind.0) {
        (BinaryOp::Add, DType::Bool) => BinaryOp::Or,
        (BinaryOp::Mul, DType::Bool) => BinaryOp::And,
        _ => op,
    };
    require(op.domain(), kind.0)?;
    let [x, y] = align(x, y, kind)?;
    emit(Op::Binary(op), &[&x, &y])
}

/// The primitive, computed in the operands' common type.
pub(super) fn binary(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    binary_in(common(&[x, y]), op, x, y)
}

pub(super) fn compare(op: CompareOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let [x, y] = align(x, y, common(&[x, y]))?;
    require(op.domain(), x.dtype())?;
    trace::apply(Op::Compare(op), &[&x, &y])
}

pub(super) fn select(condition: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let kind = common(&[x, y]);
    let shape = common_shape([condition, x, y].map(|t| &**t.shape()))?;
    holds(kind, [x, y])?;
    let fit = |tensor, kind| broadcast(&convert(tensor, kind)?, &shape);
    let args = [
        &fit(condition, (DType::Bool, false))?,
        &fit(x, kind)?,
        &fit(y, kind)?,
    ];
    Ok(trace::apply(Op::Select, &args)?.with_weak(kind.1))
}

pub(super) fn divide(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    binary_in(inexact(common(&[x, y])), BinaryOp::Div, x, y)
}

pub(super) fn shift(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    binary_in(numeric(common(&[x, y])), op, x, y)
}

/// The remainder with the dividend's sign. That of an integer by 0 is 0.
fn truncated_remainder(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let kind = numeric(common(&[x, y]));
    let y = convert(y, kind)?;
    let safe = kind.0.is_float() || y.as_literal().is_some_and(|y| y.get(0).to_f64() != 0.0);
    binary_in(
        kind,
        BinaryOp::Rem,
        x,
        &if safe { y } else { y.equal(0).select(1, &y) },
    )
}

/// Where a truncated remainder by `y` has another sign than `y`, so truncation rounded up.
fn rounded_up(remainder: &Tensor, y: &Tensor) -> Tensor {
    remainder.not_equal(0) & remainder.less(0).not_equal(y.less(0))
}

/// The remainder with the divisor's sign.
pub(super) fn remainder(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let rest = truncated_remainder(x, y)?;
    if rest.dtype().is_unsigned() {
        return Ok(rest);
    }
    let y = convert(y, numeric(common(&[x, y])))?;
    select(&rounded_up(&rest, &y), &(&rest + &y), &rest)
}

fn floor_divide(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let kind = numeric(common(&[x, y]));
    let [x, y] = align(x, y, kind)?;
    if kind.0.is_unsigned() {
        return binary(BinaryOp::Div, &x, &y);
    }
    let rest = binary(BinaryOp::Rem, &x, &y)?;
    let (quotient, up) = match kind.0.is_float() {
        // `floor(x / y)` would disagree with the remainder where the quotient rounds up.
        true => (
            (y.equal(0).select(&x, &x - &rest) / &y).round(),
            rounded_up(&rest, &y),
        ),
        false => (
            binary(BinaryOp::Div, &x, &y)?,
            rest.not_equal(0) & x.sign().not_equal(y.sign()),
        ),
    };
    select(&up, &(&quotient - 1), &quotient)
}

fn logical(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    binary(op, &cast(x, DType::Bool)?, &cast(y, DType::Bool)?)
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $name:ident($x:ident, $y:ident) $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, other: impl Into<Tensor>) -> Tensor {
                let $x = self;
                let $y = &other.into();
                crate::ops::plain_op(stringify!($name), &[$x, $y], || $body)
            }
        )*}
    };
}
pub(super) use binary_methods;

binary_methods! {
    /// Where the two are equal. A NaN equals nothing.
    equal(x, y) compare(CompareOp::Eq, x, y);
    /// Where the two differ.
    not_equal(x, y) compare(CompareOp::Ne, x, y);
    /// Where `self < other`.
    less(x, y) compare(CompareOp::Lt, x, y);
    /// Where `self <= other`.
    less_equal(x, y) compare(CompareOp::Le, x, y);
    /// Where `self > other`.
    greater(x, y) compare(CompareOp::Gt, x, y);
    /// Where `self >= other`.
    greater_equal(x, y) compare(CompareOp::Ge, x, y);
    /// The larger of each pair, or NaN if either is. At a tie, each gets half of the derivative.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![1, 5]);
    /// assert_eq!(x.maximum(3).to_vec::<i32>()?, [3, 5]);
    /// assert_eq!(x.maximum(Tensor::from(vec![2, 9])).to_vec::<i32>()?, [2, 9]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    maximum(x, y) binary(BinaryOp::Max, x, y);
    /// The smaller of each pair, or NaN if either is. At a tie, each gets half of the derivative.
    minimum(x, y) binary(BinaryOp::Min, x, y);
    /// The angle of the point `(other, self)`, from -π to π.
    atan2(x, y) binary_in(inexact(common(&[x, y])), BinaryOp::Atan2, x, y);
    /// The quotient rounded down, like Python's `//`. It pairs with `%`.
    floor_divide(x, y) floor_divide(x, y);
    /// The remainder with the sign of `self`, as in Rust and C. `%` gives it the divisor's sign.
    fmod(x, y) truncated_remainder(x, y);
    /// Where both are not zero.
    logical_and(x, y) logical(BinaryOp::And, x, y);
    /// Where either is not zero.
    logical_or(x, y) logical(BinaryOp::Or, x, y);
    /// Where exactly one is not zero.
    logical_xor(x, y) logical(BinaryOp::Xor, x, y);
}

impl Tensor {
    /// `on_true` where this is true or not zero, and `on_false` elsewhere: NumPy's `where`.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![-2, 0, 3]);
    /// assert_eq!(x.greater(0).select(&x, -1).to_vec::<i32>()?, [-1, -1, 3]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn select(&self, on_true: impl Into<Tensor>, on_false: impl Into<Tensor>) -> Tensor {
        let x = on_true.into();
        let y = on_false.into();
        op("select", &[self, &x, &y], || select(self, &x, &y))
    }

    /// Limits the elements to `low..=high`. At a limit, the derivative is one half.
    #[track_caller]
    pub fn clip(&self, low: impl Into<Tensor>, high: impl Into<Tensor>) -> Tensor {
        let low = low.into();
        let high = high.into();
        op("clip", &[self, &low, &high], || {
            binary(BinaryOp::Min, &binary(BinaryOp::Max, self, &low)?, &high)
        })
    }
}
