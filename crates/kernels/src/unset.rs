//! An array that nothing has written to, for a loop to fill. XLA has only arrays of zeros.

use crate::{Kernel, Machine};

crate::settings! {
    /// `() -> any array`. XLA would make one call of those with the same `number`, and copy its
    /// result.
    pub struct Unset {
        pub number: usize,
    }
}

impl Kernel for Unset {
    const NAME: &str = "traxel_unset";

    fn run(&self, _: Machine, _: &[&[u8]], _: &mut [&mut [u8]]) {}
}
