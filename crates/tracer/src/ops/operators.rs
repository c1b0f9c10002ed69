//! Rust's operators on tensors, with NumPy's meanings: `/` gives floats, and `%` has the
//! divisor's sign.

use super::binary::{binary, divide, remainder, shift};
use super::plain_op;
use super::unary::unary;
use crate::Tensor;
use std::ops::*;
use traxel_ir::{BinaryOp, Complex, UnaryOp};

macro_rules! operators {
    ($($Op:ident $method:ident $Assign:ident $assign:ident $name:literal [$($left:ty),*]
        |$x:ident, $y:ident| $body:expr;)*) => {$(
        impl<T: Into<Tensor>> $Op<T> for &Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                let $x = self;
                let $y = &other.into();
                plain_op($name, &[$x, $y], || $body)
            }
        }

        impl<T: Into<Tensor>> $Op<T> for Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                $Op::$method(&self, other)
            }
        }

        impl<T: Into<Tensor>> $Assign<T> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = $Op::$method(&*self, other);
            }
        }

        $(operators!(@left $Op $method $left, Tensor, &Tensor);)*
    )*};
    (@left $Op:ident $method:ident $left:ty, $($right:ty),*) => {$(
        impl $Op<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                $Op::$method(Tensor::from(self), other)
            }
        }
    )*};
}

// On the left there is one float type and one integer type. With a second of either, Rust could
// not infer the type of `(1.0 - x).log()`.
operators! {
    Add add AddAssign add_assign "add" [f64, i32, Complex<f64>]
        |x, y| binary(BinaryOp::Add, x, y);
    Sub sub SubAssign sub_assign "subtract" [f64, i32, Complex<f64>]
        |x, y| binary(BinaryOp::Sub, x, y);
    Mul mul MulAssign mul_assign "multiply" [f64, i32, Complex<f64>]
        |x, y| binary(BinaryOp::Mul, x, y);
    Div div DivAssign div_assign "divide" [f64, i32, Complex<f64>]
        |x, y| divide(x, y);
    Rem rem RemAssign rem_assign "remainder" [f64, i32] |x, y| remainder(x, y);
    BitAnd bitand BitAndAssign bitand_assign "and" [bool, i32] |x, y| binary(BinaryOp::And, x, y);
    BitOr bitor BitOrAssign bitor_assign "or" [bool, i32] |x, y| binary(BinaryOp::Or, x, y);
    BitXor bitxor BitXorAssign bitxor_assign "xor" [bool, i32] |x, y| binary(BinaryOp::Xor, x, y);
    Shl shl ShlAssign shl_assign "shift_left" [i32] |x, y| shift(BinaryOp::Shl, x, y);
    Shr shr ShrAssign shr_assign "shift_right" [i32] |x, y| shift(BinaryOp::Shr, x, y);
}

macro_rules! prefix_operators {
    ($($Op:ident $method:ident $name:literal for $type:ty;)*) => {$(
        impl $Op for $type {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                let x = Tensor::from(self);
                plain_op($name, &[&x], || unary(UnaryOp::$Op, &x))
            }
        }
    )*};
}

prefix_operators! {
    Neg neg "negate" for Tensor;
    Neg neg "negate" for &Tensor;
    Not not "not" for Tensor;
    Not not "not" for &Tensor;
}
