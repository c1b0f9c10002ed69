//! Each elementwise step as vector instructions. A function is within three roundings.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::vectors::{Block, Op, Value};
use crate::{Code, Element};

const SIGN: u32 = 1 << 31;
/// `ln 2` in two parts, of which the first has so few bits that its multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// A minimax fit of `-ln(erfc(x)) / x` from 0 to 4, weighted for the relative error of `erf`. The
/// highest power comes first.
const ERF: [f32; 9] = [
    -9.256_237e-6,
    1.176_41e-4,
    -6.328_358_4e-4,
    1.667_025_5e-3,
    -1.603_939_8e-4,
    -1.915_306_6e-2,
    0.102_777_83,
    0.636_619_4,
    FRAC_2_SQRT_PI,
];

impl Block<'_> {
    pub fn elementwise(&mut self, code: Code, inputs: &[Value]) -> Value {
        let x = inputs[0];
        let y = inputs[inputs.len().min(2) - 1];
        match code {
            Code::Neg => self.with_bits(Op::Xor, x, SIGN),
            Code::Abs => self.abs(x),
            Code::Sign => self.sign(x),
            Code::Floor => self.apply(Op::Floor, [x]),
            Code::Ceil => self.apply(Op::Ceil, [x]),
            Code::Round => self.apply(Op::Round, [x]),
            Code::Sqrt => self.apply(Op::Sqrt, [x]),
            Code::Rsqrt => {
                let root = self.apply(Op::Sqrt, [x]);
                self.reciprocal(root)
            }
            Code::Exp => self.exp(x),
            Code::Log => self.log(x),
            Code::Tanh => self.tanh(x),
            Code::Logistic => self.logistic(x),
            Code::Erf => self.erf(x),
            Code::Add => self.apply(Op::Add, [x, y]),
            Code::Sub => self.apply(Op::Sub, [x, y]),
            Code::Mul => self.apply(Op::Mul, [x, y]),
            Code::Div => self.apply(Op::Div, [x, y]),
            Code::Max => self.extreme(Op::Max, x, y),
            Code::Min => self.extreme(Op::Min, x, y),
            Code::Eq => self.apply(Op::Eq, [x, y]),
            Code::Ne => self.apply(Op::Ne, [x, y]),
            Code::Lt => self.apply(Op::Lt, [x, y]),
            Code::Le => self.apply(Op::Le, [x, y]),
            Code::IntAdd => self.apply(Op::IntAdd, [x, y]),
            Code::IntSub => self.apply(Op::IntSub, [x, y]),
            Code::IntMul => self.apply(Op::IntMul, [x, y]),
            Code::IntMax => self.apply(Op::IntMax, [x, y]),
            Code::IntMin => self.apply(Op::IntMin, [x, y]),
            Code::IntEq => self.apply(Op::IntEq, [x, y]),
            Code::IntLt => self.apply(Op::IntGt, [y, x]),
            Code::IntNe => {
                let equal = self.apply(Op::IntEq, [x, y]);
                self.not(equal)
            }
            Code::IntLe => {
                let greater = self.apply(Op::IntGt, [x, y]);
                self.not(greater)
            }
            Code::Not => self.not(x),
            Code::And => self.apply(Op::And, [x, y]),
            Code::Or => self.apply(Op::Or, [x, y]),
            Code::Xor => self.apply(Op::Xor, [x, y]),
            Code::Select => self.select(x, y, inputs[2]),
            Code::ToBf16 => self.nearest_bf16(x),
            Code::ToF16 => {
                let halves = self.apply(Op::ToHalves, [x]);
                self.apply(Op::FromHalves, [halves])
            }
            Code::FromInt => self.apply(Op::FromInt, [x]),
            Code::FlagToFloat => self.with_float(Op::And, x, 1.0),
            Code::FlagToInt => self.with_bits(Op::And, x, 1),
            Code::Constant(_)
            | Code::Load(_)
            | Code::Store(_)
            | Code::Total(..)
            | Code::RowTotal(_) => unreachable!("{code:?} is not elementwise"),
        }
    }

    /// Lanes, from the elements in a vector's first bytes.
    pub fn widen(&mut self, element: Element, stored: Value) -> Value {
        match element {
            Element::Word => stored,
            Element::F16 => self.apply(Op::FromHalves, [stored]),
            Element::Bf16 => {
                let shorts = self.apply(Op::FromShorts, [stored]);
                self.apply(Op::Shl(16), [shorts])
            }
            Element::Flag => {
                let bytes = self.apply(Op::FromBytes, [stored]);
                self.with_bits(Op::IntGt, bytes, 0)
            }
        }
    }

    /// The reverse, for lanes that the element can hold exactly.
    pub fn narrow(&mut self, element: Element, x: Value) -> Value {
        match element {
            Element::Word => x,
            Element::F16 => self.apply(Op::ToHalves, [x]),
            Element::Bf16 => {
                let shorts = self.apply(Op::Shr(16), [x]);
                self.apply(Op::ToShorts, [shorts])
            }
            Element::Flag => {
                let bytes = self.apply(Op::Shr(31), [x]);
                self.apply(Op::ToBytes, [bytes])
            }
        }
    }

    fn not(&mut self, x: Value) -> Value {
        self.with_bits(Op::Xor, x, u32::MAX)
    }

    fn abs(&mut self, x: Value) -> Value {
        self.with_bits(Op::And, x, !SIGN)
    }

    /// `size`, which is not negative, with the sign of `x`.
    fn signed(&mut self, size: Value, x: Value) -> Value {
        let sign = self.with_bits(Op::And, x, SIGN);
        self.apply(Op::Or, [sign, size])
    }

    fn sign(&mut self, x: Value) -> Value {
        let [zero, one] = [0.0, 1.0].map(|it| self.float(it));
        let size = self.abs(x);
        let is_nonzero = self.apply(Op::Lt, [zero, size]);
        let unit = self.signed(one, x);
        self.select(is_nonzero, unit, x)
    }

    fn reciprocal(&mut self, x: Value) -> Value {
        let one = self.float(1.0);
        self.apply(Op::Div, [one, x])
    }

    /// A NaN if either is one. A true flag's bits are those of a NaN.
    fn extreme(&mut self, op: Op, x: Value, y: Value) -> Value {
        let extreme = self.apply(op, [y, x]);
        let is_nan = self.apply(Op::IsUnordered, [y, y]);
        self.apply(Op::Or, [extreme, is_nan])
    }

    /// The size of `x`, but at most `limit`. A NaN stays.
    fn limited_size(&mut self, x: Value, limit: f32) -> Value {
        let size = self.abs(x);
        let limit = self.float(limit);
        self.apply(Op::Min, [limit, size])
    }

    /// With the highest power's coefficient first.
    fn polynomial(&mut self, x: Value, coefficients: &[f32]) -> Value {
        let mut sum = self.float(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            let coefficient = self.float(coefficient);
            sum = self.apply(Op::MulAdd, [sum, x, coefficient]);
        }
        sum
    }

    /// `x * factor + y`.
    fn scale_and_add(&mut self, x: Value, factor: f32, y: Value) -> Value {
        let factor = self.float(factor);
        self.apply(Op::MulAdd, [x, factor, y])
    }

    /// `exp(x)` as `2^exponent * (1 + excess)`. The exponent is where a float has its own.
    fn in_octaves(&mut self, x: Value) -> (Value, Value) {
        // Added to this, a number is rounded to a whole one, which the lowest bits then hold.
        let shift = self.float(12_582_912.0);
        let shifted = self.scale_and_add(x, LOG2_E, shift);
        let halvings = self.apply(Op::Sub, [shift, shifted]);
        let rest = self.scale_and_add(halvings, LN_2[0], x);
        let rest = self.scale_and_add(halvings, LN_2[1], rest);
        let factorials = [5040f32, 720.0, 120.0, 24.0, 6.0, 2.0];
        let series = self.polynomial(rest, &factorials.map(f32::recip));
        let square = self.apply(Op::Mul, [rest, rest]);
        let excess = self.apply(Op::MulAdd, [series, square, rest]);
        (self.apply(Op::Shl(23), [shifted]), excess)
    }

    fn exp(&mut self, x: Value) -> Value {
        let (exponent, excess) = self.in_octaves(x);
        let fraction = self.with_float(Op::Add, excess, 1.0);
        let scaled = self.apply(Op::IntAdd, [fraction, exponent]);
        // Between these bounds the result is a normal number.
        let fits = self.with_float(Op::Le, x, 88.722_83);
        let vanishes = self.with_float(Op::Lt, x, -87.336_54);
        let infinite = self.with_float(Op::Mul, x, f32::INFINITY);
        let result = self.select(fits, scaled, infinite);
        self.apply(Op::AndNot, [vanishes, result])
    }

    /// `exp(x) - 1`, for `x` between -80 and 80.
    fn bounded_expm1(&mut self, x: Value) -> Value {
        let (exponent, excess) = self.in_octaves(x);
        let power = self.with_float(Op::IntAdd, exponent, 1.0);
        let less_one = self.with_float(Op::Sub, power, 1.0);
        self.apply(Op::MulAdd, [excess, power, less_one])
    }

    fn logistic(&mut self, x: Value) -> Value {
        let negated = self.with_bits(Op::Xor, x, SIGN);
        let power = self.exp(negated);
        let sum = self.with_float(Op::Add, power, 1.0);
        self.reciprocal(sum)
    }

    fn tanh(&mut self, x: Value) -> Value {
        let size = self.limited_size(x, 10.0);
        let twice = self.apply(Op::Add, [size, size]);
        let less_one = self.bounded_expm1(twice);
        let plus_one = self.with_float(Op::Add, less_one, 2.0);
        let ratio = self.apply(Op::Div, [less_one, plus_one]);
        self.signed(ratio, x)
    }

    fn erf(&mut self, x: Value) -> Value {
        let size = self.limited_size(x, 4.0);
        let rate = self.polynomial(size, &ERF.map(|it| -it));
        let log_of_rest = self.apply(Op::Mul, [rate, size]);
        let negated = self.bounded_expm1(log_of_rest);
        let erf = self.abs(negated);
        self.signed(erf, x)
    }

    /// A subnormal number counts as 0, as it does in XLA.
    fn log(&mut self, x: Value) -> Value {
        let above = self.with_float(Op::IntSub, x, FRAC_1_SQRT_2);
        let exponent = self.apply(Op::SignedShr(23), [above]);
        let in_place = self.apply(Op::Shl(23), [exponent]);
        let fraction = self.apply(Op::IntSub, [x, in_place]);
        let excess = self.with_float(Op::Sub, fraction, 1.0);
        // `ln(1 + excess) = 2 atanh(ratio)`, and `2 ratio = excess - ratio * excess`.
        let sum = self.with_float(Op::Add, excess, 2.0);
        let ratio = self.apply(Op::Div, [excess, sum]);
        let square = self.apply(Op::Mul, [ratio, ratio]);
        let series = self.polynomial(square, &[9.0, 7.0, 5.0, 3.0].map(|odd| 2.0 / odd));
        let negated = self.with_bits(Op::Xor, excess, SIGN);
        let correction = self.apply(Op::MulAdd, [series, square, negated]);
        let near = self.apply(Op::MulAdd, [ratio, correction, excess]);
        let exponent = self.apply(Op::FromInt, [exponent]);
        let result = self.scale_and_add(exponent, LN_2[1], near);
        let result = self.scale_and_add(exponent, LN_2[0], result);

        let is_finite = self.with_float(Op::Lt, x, f32::INFINITY);
        let usual = self.select(is_finite, result, x);
        let is_negative = self.with_float(Op::Le, x, -f32::MIN_POSITIVE);
        let unusual = self.with_float(Op::Or, is_negative, f32::NEG_INFINITY);
        let is_unusual = self.with_float(Op::Lt, x, f32::MIN_POSITIVE);
        self.select(is_unusual, unusual, usual)
    }

    /// Of two that are as near, the even one.
    fn nearest_bf16(&mut self, x: Value) -> Value {
        let upper = self.apply(Op::Shr(16), [x]);
        let is_odd = self.with_bits(Op::And, upper, 1);
        let half = self.with_bits(Op::IntAdd, x, 0x7fff);
        let rounded = self.apply(Op::IntAdd, [half, is_odd]);
        let is_nan = self.apply(Op::IsUnordered, [x, x]);
        let result = self.apply(Op::Or, [rounded, is_nan]);
        self.with_bits(Op::And, result, 0xffff_0000)
    }
}
