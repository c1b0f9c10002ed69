//! The floating-point facts that turn random bits into distributions.

use crate::{DType, Error, Result, Tensor};

/// How a float type is laid out.
#[derive(Clone, Copy)]
pub(super) struct Format {
    /// The unsigned type of the same width.
    pub unsigned: DType,
    pub mantissa_bits: u32,
    pub exponent_bias: u32,
}

impl Format {
    /// The format of `dtype`, which `op` needs to be a float.
    pub(super) fn of(op: &str, dtype: DType) -> Result<Format> {
        let (unsigned, mantissa_bits, exponent_bias) = match dtype {
            DType::F16 => (DType::U16, 10, 15),
            DType::Bf16 => (DType::U16, 7, 127),
            DType::F32 => (DType::U32, 23, 127),
            DType::F64 => (DType::U64, 52, 1023),
            _ => {
                return Err(Error::mismatch(format!("{op} gives floats, not {dtype}"))
                    .help("ask for a float type; for integers, use `randint`"));
            }
        };
        Ok(Format {
            unsigned,
            mantissa_bits,
            exponent_bias,
        })
    }

    /// The distance from 1 to the next float up. The next one down is half as far.
    pub fn epsilon(self) -> f64 {
        0.5f64.powi(self.mantissa_bits as i32)
    }

    /// The next float above `x`. It has no derivative.
    pub fn next_up(self, x: &Tensor) -> Tensor {
        let magnitude = x.abs().bitcast(self.unsigned);
        let moved = |magnitude: Tensor| magnitude.bitcast(x.dtype());
        x.less(0)
            .select(-moved(&magnitude - 1), moved(&magnitude + 1))
    }

    /// The next float below `x`. It has no derivative.
    pub fn next_down(self, x: &Tensor) -> Tensor {
        -self.next_up(&-x)
    }
}
