//! The custom call through which a program runs one of `traxel_kernels`' convolutions.
//!
//! It takes two of the three arrays and a `u64[7]`: which array to compute (output, input gradient
//! or kernel gradient), then the stride, dilation and low padding of the rows and of the columns.

#![allow(unsafe_code)]

use std::ffi::CStr;

use traxel_kernels::{Axis, Conv, Isa};

use crate::ElementType;
use crate::custom_call::{Array, Target};
use crate::kernel_call::{ISA, floats, in_pool};

const MALFORMED: &CStr = c"a convolution takes two f32 arrays of rank 4 and a u64[7], which agree";

/// Whether the kernels are faster than XLA's, in this build and on this processor.
pub fn has_fast_convolutions() -> bool {
    traxel_kernels::OPTIMIZED && ISA.is_fast()
}

type Kernel = fn(&Conv, Isa, &[f32], &[f32], &mut [f32]);

pub(crate) struct Convolution;

impl Target for Convolution {
    const NAME: &str = "traxel_conv";

    unsafe fn call(args: &[Array], results: &[Array]) -> Result<(), &'static CStr> {
        let ([first, second, settings], [result]) = (args, results) else { return Err(MALFORMED) };
        let has_settings = settings.0.element_type == ElementType::U64 && settings.0.dims == [7];
        if !has_settings || [first, second, result].iter().any(|(shape, _)| shape.dims.len() != 4) {
            return Err(MALFORMED);
        }
        // SAFETY: the caller's promise, and the settings have that type and size.
        let (settings, slices) =
            unsafe { (settings.1.cast::<[u64; 7]>().read_unaligned(), floats(&args[..2], result)) };
        let (given, wanted) = slices.ok_or(MALFORMED)?;
        let (arrays, run): (_, Kernel) = match settings[0] {
            0 => ([first, second, result], Conv::output),
            1 => ([result, second, first], Conv::input_gradient),
            2 => ([first, result, second], Conv::kernel_gradient),
            _ => return Err(MALFORMED),
        };
        let [input, kernel, output] = arrays.map(|(shape, _)| &shape.dims);
        let axes = [0, 1].map(|i| {
            let [stride, dilation, low] = [1, 2, 3].map(|k| settings[3 * i + k] as usize);
            Axis {
                input: input[i + 1],
                output: output[i + 1],
                window: kernel[i],
                stride,
                dilation,
                low,
            }
        });
        let conv = Conv { batch: input[0], axes, inputs: kernel[2], outputs: kernel[3] };
        in_pool(|| run(&conv, *ISA, given[0], given[1], wanted), MALFORMED)
    }
}
