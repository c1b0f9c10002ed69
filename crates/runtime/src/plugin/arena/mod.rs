//! Keeps the CPU plugin's large arrays in memory that stays mapped from call to call.
//!
//! XLA allocates a program's temporaries and results in each call. glibc gives such blocks back to
//! the system, so the next call would fault every page in again. Its settings are the whole
//! process's, and PJRT's C API takes no allocator. So the plugin's own imports of `posix_memalign`
//! and `free` are pointed here, and no other code's allocations change.

#![allow(unsafe_code)]

mod imports;
mod ranges;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::path::Path;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use ranges::{ALIGNMENT, Ranges};

/// glibc reuses smaller blocks by itself.
const LEAST_BYTES: usize = 1 << 16;
/// Memory goes back to the system once it has been idle for one to two of these.
const PERIOD: Duration = Duration::from_secs(2);

/// `None` if no addresses could be reserved.
static ARENA: OnceLock<Option<Arena>> = OnceLock::new();

struct Arena {
    addresses: Range<usize>,
    page: usize,
    ranges: Mutex<Ranges>,
    has_idle: Condvar,
    patching: Mutex<()>,
}

/// Serves the large arrays of the loaded library at `path`, which must free them itself.
pub fn serve(path: &Path) {
    let start = || {
        let arena = Arena::reserve()?;
        let name = "traxel-memory".to_owned();
        let sweep = || ARENA.wait().as_ref().map(Arena::sweep);
        thread::Builder::new().name(name).spawn(sweep).ok()?;
        Some(arena)
    };
    let Some(arena) = ARENA.get_or_init(start) else {
        return;
    };
    // A patch makes its page writable for a moment, so two must not overlap.
    let _turn = arena.patching.lock();
    // SAFETY: each function does what the C library's does, and passes on what is not the arena's.
    // `free` comes first, so that the arena gives out nothing that would not come back.
    unsafe {
        if imports::redirect(path, "free", free as *const ()) {
            imports::redirect(path, "posix_memalign", posix_memalign as *const ());
        }
    }
}

/// Gives the system all the memory that no array is using.
pub fn release_idle() {
    if let Some(arena) = arena() {
        let mut ranges = arena.ranges.lock();
        arena.release(ranges.take_idle());
    }
}

/// The memory that the arena has, and no array is using.
pub fn idle_bytes() -> usize {
    arena().map_or(0, |arena| arena.ranges.lock().idle_bytes())
}

fn arena() -> Option<&'static Arena> {
    ARENA.get()?.as_ref()
}

unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    let suits = size >= LEAST_BYTES && alignment <= ALIGNMENT;
    let own = arena().filter(|_| suits);
    // SAFETY: the caller keeps the C function's contract, so `out` can be written.
    unsafe {
        let Some(address) = own.and_then(|arena| arena.allocate(size)) else {
            return libc::posix_memalign(out, alignment, size);
        };
        out.write(with_exposed_provenance_mut(address));
    }
    0
}

unsafe extern "C" fn free(block: *mut c_void) {
    let Some(arena) = arena().filter(|it| it.addresses.contains(&block.addr())) else {
        // SAFETY: the caller keeps the C function's contract, and the block is not the arena's.
        return unsafe { libc::free(block) };
    };
    arena.ranges.lock().free(block.addr());
    arena.has_idle.notify_one();
}

impl Arena {
    /// Takes as many addresses as the machine has memory. They cost none until they are written.
    fn reserve() -> Option<Arena> {
        // Under such a limit, addresses are what the process is short of.
        let is_limited = |resource| {
            let mut limit = libc::rlimit {
                rlim_cur: 0,
                rlim_max: 0,
            };
            // SAFETY: it only fills in `limit`.
            unsafe { libc::getrlimit(resource, &mut limit) };
            limit.rlim_cur != libc::RLIM_INFINITY
        };
        // In this mode the system charges for addresses as if they were memory.
        let overcommit = std::fs::read_to_string("/proc/sys/vm/overcommit_memory");
        let is_strict = overcommit.is_ok_and(|mode| mode.trim() == "2");
        if is_limited(libc::RLIMIT_AS) || is_limited(libc::RLIMIT_DATA) || is_strict {
            return None;
        }
        // SAFETY: `sysconf` only reads a number.
        let number = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
        let page = number(libc::_SC_PAGESIZE)?;
        let size = number(libc::_SC_PHYS_PAGES)?.checked_mul(page)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping touches no other, and the advice changes no contents.
        let start = unsafe {
            let start = libc::mmap(null_mut(), size, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return None;
            }
            libc::madvise(start, size, libc::MADV_HUGEPAGE);
            start.expose_provenance()
        };
        Some(Arena {
            addresses: start..start + size,
            page,
            ranges: Mutex::new(Ranges::new(start..start + size)),
            has_idle: Condvar::new(),
            patching: Mutex::new(()),
        })
    }

    fn allocate(&self, size: usize) -> Option<usize> {
        let mut ranges = self.ranges.lock();
        let start = ranges.allocate(size);
        self.release(ranges.take_unusable());
        start
    }

    /// Releases what stays idle, for as long as the process lives.
    fn sweep(&self) -> ! {
        loop {
            thread::sleep(PERIOD);
            let mut ranges = self.ranges.lock();
            self.release(ranges.take_stale());
            self.has_idle
                .wait_while(&mut ranges, |it| it.idle_bytes() == 0);
        }
    }

    /// Gives back the whole pages in free ranges. The caller holds the lock, so they stay free.
    fn release(&self, free: impl IntoIterator<Item = Range<usize>>) {
        for range in free {
            let start = range.start.next_multiple_of(self.page);
            let length = (range.end - range.end % self.page).saturating_sub(start);
            let start = with_exposed_provenance_mut(start);
            // SAFETY: these pages are the arena's, and no array lies in them.
            unsafe { libc::madvise(start, length, libc::MADV_DONTNEED) };
        }
    }
}
