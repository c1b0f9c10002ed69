//! The types that a tensor's elements can have.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// A complex number of two `f32`s.
    C64,
    /// A complex number of two `f64`s.
    C128,
}

impl DType {
    /// Every element type.
    pub const ALL: &[DType] = {
        use DType::*;
        &[
            Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64, C64, C128,
        ]
    };

    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is `c64` or `c128`.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether this is a float or complex, and so has derivatives.
    pub fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The type of a complex type's two parts. Any other type is returned as it is.
    pub fn real(self) -> DType {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            _ => self,
        }
    }

    /// The complex type that holds this type's values: `c128` for `f64` and `c128`, or else `c64`.
    pub fn complex(self) -> DType {
        if self.real() == Self::F64 {
            Self::C128
        } else {
            Self::C64
        }
    }

    /// The type of double precision: `c128` for a complex type, or else `f64`.
    #[doc(hidden)]
    pub fn double(self) -> DType {
        if self.is_complex() {
            Self::C128
        } else {
            Self::F64
        }
    }

    /// The type in which sums are accumulated: `f32` for a 16-bit float, or else this type.
    pub fn widened(self) -> DType {
        if matches!(self, Self::F16 | Self::Bf16) {
            Self::F32
        } else {
            self
        }
    }

    /// Whether this is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer of either sign. `bool` is not.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
