//! The custom call through which a program runs any of `traxel_kernels`. Its last argument is the
//! kernel's settings.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use smallvec::SmallVec;
use traxel_kernels::{Isa, Machine};

use crate::custom_call::{Array, Outcome, Target, XLA_FFI_CallFrame, slice};
use crate::pool::Pool;

const MALFORMED: &CStr = c"a kernel's arrays do not suit its settings";

static ISA: LazyLock<Isa> = LazyLock::new(|| match is_kept_narrow() {
    true => Isa::narrow(),
    false => best_isa(),
});

/// The kernels do without AVX-512 if XLA is told to.
pub(crate) fn is_kept_narrow() -> bool {
    let flags = std::env::var("XLA_FLAGS")
        .unwrap_or_default()
        .to_uppercase();
    let limit = flags
        .split_whitespace()
        .find_map(|flag| flag.strip_prefix("--XLA_CPU_MAX_ISA="));
    matches!(limit, Some("SSE4_2" | "AVX" | "AVX2"))
}

/// Where a program's kernels run.
pub(crate) fn machine() -> Machine<'static> {
    Machine {
        isa: *ISA,
        threads: Pool::get(),
    }
}

/// All the instructions that this processor has, and that the kernels can use.
pub fn best_isa() -> Isa {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let has_base = has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt");
        let has_wide = has!("avx512f") && has!("avx512bw") && has!("avx512cd");
        if has_base && has_wide && has!("avx512dq") && has!("avx512vl") {
            let mut isa = Isa::best();
            if has!("avx512bf16") {
                // SAFETY: these are the features that it is compiled with.
                isa = isa.with_pairs(|it| unsafe { traxel_kernels::avx512_pair_tiles(it) });
            }
            if has!("avx512vnni") {
                // SAFETY: these are the features that it is compiled with.
                isa = isa.with_integers(|it| unsafe { traxel_kernels::avx512_integer_tiles(it) });
            }
            return isa;
        }
    }
    Isa::best()
}

/// Whether the kernels are faster than XLA's, in this build and on this processor.
pub fn has_fast_kernels() -> bool {
    traxel_kernels::OPTIMIZED && ISA.is_fast()
}

pub(crate) struct KernelCall;

impl Target for KernelCall {
    unsafe fn call(_: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome {
        if results.iter().any(|(shape, _)| shape.bytes == 0) {
            return Err(MALFORMED);
        }
        // SAFETY: each array has its shape's size, and a result overlaps no other array.
        let (args, mut results): (SmallVec<[_; 8]>, SmallVec<[_; 4]>) = unsafe {
            let written =
                |(shape, data): &Array| std::slice::from_raw_parts_mut(*data, shape.bytes);
            let read = |(shape, data): &Array| match shape.bytes {
                // A kernel casts even an empty array, so that is aligned as the others are.
                0 => bytemuck::cast_slice::<u64, u8>(&[]),
                bytes => slice(*data, bytes),
            };
            (
                args.iter().map(read).collect(),
                results.iter().map(written).collect(),
            )
        };
        let (settings, args) = args.split_last().ok_or(MALFORMED)?;
        let run = || traxel_kernels::run(settings, machine(), args, &mut results);
        catch_unwind(AssertUnwindSafe(run)).map_err(|_| MALFORMED)
    }
}
