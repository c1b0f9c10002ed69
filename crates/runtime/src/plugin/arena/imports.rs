//! Changes which function a loaded library calls by some name.

#![allow(unsafe_code)]

use std::path::Path;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use plt_rs::DynamicLibrary;

/// Points every import of `name` by the library at `path` to `function`, and says whether it did.
///
/// # Safety
/// `function` must be able to stand in for the import, for as long as the process lives.
pub unsafe fn redirect(path: &Path, name: &str, function: *const ()) -> bool {
    let mut modules = plt_rs::collect_modules().into_iter();
    let module = modules.find(|module| Path::new(module.name()) == path);
    let Some(library) = module.and_then(|it| DynamicLibrary::initialize(it).ok()) else {
        return false;
    };
    let Some(symbols) = library.symbols() else {
        return false;
    };
    let tables = [library.addend_relocs(), library.plt_rela()];
    let relocations = tables.into_iter().flatten().flat_map(|it| it.entries());
    let mut is_found = false;
    for relocation in relocations.filter(|it| it.symbol_index() != 0) {
        let index = relocation.symbol_index() as usize;
        if symbols
            .resolve_name(index, library.string_table())
            .as_deref()
            != Some(name)
        {
            continue;
        }
        let offset = relocation.r_offset as usize;
        let slot = library.base_addr() + offset;
        let is_read_only = library.library().program_headers().any(|header| {
            let start = header.virtual_addr();
            header.header_type() == libc::PT_GNU_RELRO
                && (start..start + header.memory_size()).contains(&offset)
        });
        if is_read_only {
            // It leaves the page read-only, which would crash the loader's lazy binding elsewhere.
            if plt_rs::patch(slot, function.expose_provenance()).is_err() {
                return false;
            }
        } else {
            // SAFETY: the slot is an aligned word of the library's, in which the loader writes too.
            let slot = unsafe { AtomicUsize::from_ptr(with_exposed_provenance_mut(slot)) };
            slot.store(function.expose_provenance(), Ordering::SeqCst);
        }
        is_found = true;
    }
    is_found
}
