//! The Rust types that stand for element types, and one element of any type.

use crate::DType;
use half::{bf16, f16};
use num_complex::{Complex, Complex64};
use std::fmt;

/// One element, wide enough to hold any type's value exactly. `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[allow(missing_docs)]
pub enum Scalar {
    Int(i128),
    Float(f64),
    Complex(f64, f64),
}

impl Scalar {
    /// The least value of a type: minus infinity for floats.
    pub fn lowest(dtype: DType) -> Scalar {
        Scalar::Float(if dtype == DType::Bool {
            0.0
        } else {
            f64::NEG_INFINITY
        })
        .cast(dtype)
    }

    /// The greatest value of a type: infinity for floats.
    pub fn highest(dtype: DType) -> Scalar {
        Scalar::Float(f64::INFINITY).cast(dtype)
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        f64::from_scalar(self)
    }

    /// The nearest `c128`.
    pub fn to_complex(self) -> Complex64 {
        Complex64::from_scalar(self)
    }

    /// Converts as XLA does: integers wrap, floats round, and a float that becomes an integer
    /// is truncated and saturates, with NaN going to 0. A complex number gives its real part.
    pub fn cast(self, dtype: DType) -> Scalar {
        with_element!(dtype, T => T::from_scalar(self).to_scalar())
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Scalar::Float(value)
    }
}

impl From<Complex64> for Scalar {
    fn from(value: Complex64) -> Self {
        Scalar::Complex(value.re, value.im)
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Self {
        Scalar::Int(value.into())
    }
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        Scalar::Int(value as i128)
    }
}

mod sealed {
    pub trait Sealed: bytemuck::CheckedBitPattern {}
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Sealed + bytemuck::NoUninit + fmt::Debug + Send + Sync {
    /// The matching element type.
    const DTYPE: DType;
    #[doc(hidden)]
    fn from_bytes(bytes: &[u8]) -> Self;
    #[doc(hidden)]
    fn from_scalar(value: Scalar) -> Self;
    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $kind:ident, $read:expr, $from_int:expr, $from_float:expr) => {
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            fn from_bytes(bytes: &[u8]) -> Self {
                $read(bytes)
            }
            fn from_scalar(value: Scalar) -> Self {
                match value {
                    Scalar::Int(value) => $from_int(value),
                    Scalar::Complex(re, im) if Self::DTYPE == DType::Bool => {
                        $from_float(re.hypot(im))
                    }
                    Scalar::Float(value) | Scalar::Complex(value, _) => $from_float(value),
                }
            }
            fn to_scalar(self) -> Scalar {
                Scalar::$kind(self.into())
            }
        }
    };
    ($($type:ty: $dtype:ident $kind:ident),*) => {$(
        element!($type, $dtype, $kind, read, |v| v as $type, |v| v as $type);
    )*};
}

use bytemuck::pod_read_unaligned as read;
element!(i8: I8 Int, i16: I16 Int, i32: I32 Int, i64: I64 Int, f32: F32 Float);
element!(u8: U8 Int, u16: U16 Int, u32: U32 Int, u64: U64 Int);
element!(f64, F64, Float, read, |v| v as f64, |v| v);
element!(
    f16,
    F16,
    Float,
    read,
    |v| f16::from_f64(v as f64),
    f16::from_f64
);
element!(
    bf16,
    Bf16,
    Float,
    read,
    |v| bf16::from_f64(v as f64),
    bf16::from_f64
);
element!(
    bool,
    Bool,
    Int,
    |bytes: &[u8]| bytes[0] != 0,
    |v| v != 0,
    |v| v != 0.0
);

macro_rules! complex {
    ($($part:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for Complex<$part> {}
        impl Element for Complex<$part> {
            const DTYPE: DType = DType::$dtype;
            fn from_bytes(bytes: &[u8]) -> Self {
                read(bytes)
            }
            fn from_scalar(value: Scalar) -> Self {
                let im = if let Scalar::Complex(_, im) = value { im } else { 0.0 };
                Complex::new(<$part>::from_scalar(value), im as $part)
            }
            fn to_scalar(self) -> Scalar {
                Scalar::Complex(self.re.into(), self.im.into())
            }
        }
    )*};
}

complex!(f32: C64, f64: C128);

/// Evaluates `$body` with `$T` standing for the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@arms $dtype, $T, $body, Bool bool, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8,
            U16 u16, U32 u32, U64 u64, F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64,
            C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $type;
                $body
            })*
            other => unreachable!("{other} has no Rust type"),
        }
    };
}
pub(crate) use with_element;
