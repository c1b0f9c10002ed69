//! XLA's threads flush subnormal floats to zero. Code that was written for plain IEEE arithmetic
//! can be far off that way: `faer`'s reciprocal of a complex number near 1 comes out as 0.

#![allow(unsafe_code)]

use std::arch::asm;

/// The bits of the control register that flush.
const FLUSHING: u64 = if cfg!(target_arch = "x86_64") {
    0x8040
} else {
    1 << 24
};

/// Changes the thread's control register for floats, and gives what it was.
fn change(to: impl FnOnce(u64) -> u64) -> u64 {
    // SAFETY: callers only clear the bits that flush, which is how Rust expects them, or put them
    // back.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            let mut old = 0u32;
            asm!("stmxcsr [{}]", in(reg) &raw mut old);
            asm!("ldmxcsr [{}]", in(reg) &(to(old.into()) as u32));
            old.into()
        }
        #[cfg(target_arch = "aarch64")]
        {
            let old: u64;
            asm!("mrs {}, fpcr", out(reg) old);
            asm!("msr fpcr, {}", in(reg) to(old));
            old
        }
    }
}

/// Runs `work`, and any thread that it starts, with subnormal floats.
#[inline(never)]
pub(crate) fn kept(work: &mut dyn FnMut()) {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            change(|_| self.0);
        }
    }
    let _restore = Restore(change(|bits| bits & !FLUSHING));
    work();
}
