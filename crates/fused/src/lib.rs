//! Compiles any elementwise ops and reductions on arrays of one shape into one pass over memory.
//!
//! Softmax, norms, activations, optimisers' updates and their gradients are all of this kind. XLA's
//! loops have one result each, and it stores whatever it reduces.
//!
//! Lowering describes the work as a [`Fused`]. When a program first runs it, `stages` orders its
//! steps, `rows` writes them as vector instructions, `x86` encodes those, and `tasks` divides the
//! work among threads. The runtime maps the code and calls it, so nothing here is `unsafe`.

mod description;
mod functions;
mod rows;
mod stages;
mod tasks;
mod vectors;
mod x86;

pub use description::{Access, Code, Combine, Element, Fused, Layout, Lookup, Step};
pub use rows::{Compiled, Pointer};
pub use tasks::{Sweep, Tasks};
pub use x86::Vectors;

/// The custom call's name.
pub const NAME: &str = "traxel_fused";

/// Whether its loops can run on this system and this processor.
pub fn is_supported() -> bool {
    cfg!(unix) && Vectors::Avx2.are_present()
}
