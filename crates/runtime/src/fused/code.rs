//! Keeps compiled loops in memory that can be executed.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use memmap2::{Mmap, MmapMut};
use parking_lot::RwLock;
use traxel_fused::{Access, Compiled, Fused, Vectors};

/// With more loops than this, all are forgotten. One takes a page or two, and about 0.1 ms to
/// compile again.
const MOST_KEPT: usize = 1 << 12;

type Cache = RwLock<HashMap<Box<[u8]>, Arc<Loaded>>>;

pub struct Loaded {
    pub compiled: Compiled,
    /// For each access, the bytes that its array must have.
    pub extents: Vec<usize>,
    /// The constants, and from `start` on the code.
    memory: Mmap,
    start: usize,
}

impl Loaded {
    /// `None` if it cannot run here. Panics if the description is malformed.
    pub fn get(description: &[u8], vectors: Vectors) -> Option<Arc<Loaded>> {
        static CACHES: LazyLock<[Cache; 2]> = LazyLock::new(Default::default);
        let cache = &CACHES[usize::from(vectors == Vectors::Avx512)];
        if let Some(loaded) = cache.read().get(description) {
            return Some(loaded.clone());
        }
        let fused = Fused::decode(description).expect("lowering has encoded it");
        let loaded = Arc::new(Loaded::new(fused, vectors)?);
        let mut cache = cache.write();
        if cache.len() >= MOST_KEPT {
            cache.clear();
        }
        cache.insert(description.into(), loaded.clone());
        Some(loaded)
    }

    fn new(fused: Fused, vectors: Vectors) -> Option<Loaded> {
        if !vectors.are_present() {
            return None;
        }
        let extent = |access: &Access| access.extent([fused.rows, fused.width]);
        let extents = fused.accesses.iter().map(extent).collect();
        let mut compiled = Compiled::new(fused, vectors);
        let constants = std::mem::take(&mut compiled.constants);
        let code = std::mem::take(&mut compiled.code);
        let bytes = [bytemuck::cast_slice(&constants), &code[..]].concat();
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(&bytes);
        Some(Loaded {
            compiled,
            extents,
            memory: memory.make_exec().ok()?,
            start: bytes.len() - code.len(),
        })
    }

    /// Runs the function for a task's usual columns, or that for the last ones.
    ///
    /// # Safety
    /// The arguments must be what [`Compiled`] asks for.
    pub unsafe fn call(&self, is_last: bool, table: &mut [usize], frame: *mut u8, rows: usize) {
        // On every system that has a compiler, C's convention is System V's.
        type Function = unsafe extern "C" fn(*mut usize, *mut u8, *const u8, usize);
        let entry = self.start + self.compiled.entries[usize::from(is_last)];
        // SAFETY: such a function starts there, and the processor has its instructions.
        unsafe {
            let function: Function = std::mem::transmute(self.memory[entry..].as_ptr());
            function(table.as_mut_ptr(), frame, self.memory.as_ptr(), rows);
        }
    }
}
