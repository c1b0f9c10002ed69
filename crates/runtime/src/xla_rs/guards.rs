//! Turns off the parts of this driver's XLA that would fail on a module.
//!
//! Its tiled CPU emitter divides by zero on a negation of 2^38 elements. Such a program must still
//! compile, because only its memory statistics can tell the user that it does not fit. And it hands
//! products to a library even in a loop that becomes one function, which cannot call that.

use traxel_hlo::{HloModuleProto, Message};

use crate::CompileOptions;

/// Below this, even a count of one-element tiles fits in 32 bits.
const HUGE: u64 = 1 << 31;

/// What marks a loop that becomes one function.
const SMALL_CALL: &[u8] = b"xla_cpu_small_call";

/// `options`, with whatever `module` needs.
pub fn guard(module: &[u8], options: &CompileOptions) -> CompileOptions {
    let computations = HloModuleProto::decode(module)
        .unwrap_or_default()
        .computations;
    let mut shapes = computations
        .iter()
        .flat_map(|c| &c.instructions)
        .flat_map(|i| &i.shape);
    let mut options = options.clone();
    if shapes.any(|shape| shape.count() >= HUGE) {
        options = options.listing("xla_backend_extra_options", "xla_cpu_disable_tiled_emitter");
    }
    if module
        .windows(SMALL_CALL.len())
        .any(|bytes| bytes == SMALL_CALL)
    {
        options = options.listing("xla_disable_hlo_passes", "dot-library-rewriter");
    }
    options
}
