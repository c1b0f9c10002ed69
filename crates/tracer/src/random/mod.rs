//! Random numbers from explicit keys: the same key gives the same numbers as in `jax.random`.
//!
//! Using a key does not change it. To get other numbers, derive other keys with [`split`] or
//! [`fold_in`]. The generator is JAX's default, the partitionable Threefry-2x32. Bits, integers
//! and uniform numbers match JAX's exactly, and the other distributions to rounding. They differ
//! only where JAX's distribution is off: in 16-bit floats, in far tails, and in wide ranges of
//! integers.

mod continuous;
mod counts;
mod discrete;
mod floats;
mod gamma;
mod key;
mod threefry;

pub use continuous::*;
pub use counts::*;
pub use discrete::*;
pub use gamma::*;
pub use key::{Key, Keys, bits, fold_in, key, split, split_n};
