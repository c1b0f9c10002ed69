//! The custom call through which a program runs `traxel_kernels`' sums down columns.
//!
//! It takes one or two pairs of a matrix and a row to take from it, and gives a row.

#![allow(unsafe_code)]

use std::ffi::CStr;

use traxel_kernels::{Centred, column_sums};

use crate::custom_call::{Array, Target};
use crate::kernel_call::{ISA, floats, in_pool};

const MALFORMED: &CStr = c"a sum takes one or two f32 matrices, each with a row that agrees";

pub(crate) struct ColumnSums;

impl Target for ColumnSums {
    const NAME: &str = "traxel_sums";

    unsafe fn call(args: &[Array], results: &[Array]) -> Result<(), &'static CStr> {
        let [result] = results else { return Err(MALFORMED) };
        // SAFETY: the caller's promise.
        let (args, sums) = unsafe { floats(args, result) }.ok_or(MALFORMED)?;
        let centred = |&[matrix, centre]: &[_; 2]| Centred { matrix, centre };
        let (x, y) = match args.as_chunks() {
            ([x], []) => (centred(x), None),
            ([x, y], []) => (centred(x), Some(centred(y))),
            _ => return Err(MALFORMED),
        };
        in_pool(|| column_sums(*ISA, x, y, sums), MALFORMED)
    }
}
