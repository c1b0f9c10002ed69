//! What the custom calls into `traxel_kernels` share: their arrays as slices, and their threads.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, mpsc};

use rayon::{ThreadPool, ThreadPoolBuilder};
use traxel_kernels::Isa;

use crate::ElementType;
use crate::custom_call::{Array, slice};

/// The kernels do without AVX-512 if XLA is told to.
pub(crate) static ISA: LazyLock<Isa> = LazyLock::new(|| {
    let flags = std::env::var("XLA_FLAGS").unwrap_or_default().to_uppercase();
    let limit = flags.split_whitespace().find_map(|flag| flag.strip_prefix("--XLA_CPU_MAX_ISA="));
    if matches!(limit, Some("SSE4_2" | "AVX" | "AVX2")) { Isa::narrow() } else { Isa::best() }
});

/// The arguments and the result, if all are aligned `f32` arrays that are not empty.
///
/// # Safety
/// The arrays must be those of a custom call, which runs for as long as the slices are used.
pub(crate) unsafe fn floats<'a>(
    args: &[Array],
    result: &Array,
) -> Option<(Vec<&'a [f32]>, &'a mut [f32])> {
    let is_floats = |(shape, data): &Array| {
        shape.element_type == ElementType::F32 && shape.bytes > 0 && data.cast::<f32>().is_aligned()
    };
    // SAFETY: each array has its shape's size and type, and the result overlaps no argument.
    args.iter().chain([result]).all(is_floats).then(|| unsafe {
        let args = args.iter().map(|(shape, data)| slice(data.cast::<f32>(), shape.bytes / 4));
        (args.collect(), std::slice::from_raw_parts_mut(result.1.cast(), result.0.bytes / 4))
    })
}

/// The pool is our own, and the caller only waits. With rayon's global pool, a user's parallel loop
/// over compiled calls could have every worker waiting for a program that waits for a worker.
pub(crate) fn in_pool(
    work: impl FnOnce() + Send,
    on_panic: &'static CStr,
) -> Result<(), &'static CStr> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        ThreadPoolBuilder::new().thread_name(|i| format!("traxel-{i}")).build().ok()
    });
    let pool = POOL.as_ref().ok_or(c"cannot start the threads for the kernels")?;
    let (sender, finished) = mpsc::channel();
    let succeeded = pool.in_place_scope(|scope| {
        scope.spawn(move |_| {
            sender.send(catch_unwind(AssertUnwindSafe(work)).is_ok()).unwrap_or_default()
        });
        finished.recv()
    });
    if succeeded == Ok(true) { Ok(()) } else { Err(on_panic) }
}
