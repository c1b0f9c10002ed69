//! What other tools leave where weights are expected, so that it is not called damage.

use traxel_data::lfs_pointer;

/// How many of a file's bytes [`identify`] needs.
pub(super) const START: u64 = 128;

const FROM_TORCH: &str = "convert it in Python: `safetensors.torch.save_file(torch.load(FILE, \
                          weights_only=True), \"model.safetensors\")`; or look for \
                          `model.safetensors` where it came from";
const CONVERT: &str = "load it with the library that wrote it, and save it as safetensors";

/// What a file that starts so is, and how to get safetensors.
pub(super) fn identify(start: &[u8]) -> Option<(&'static str, &'static str)> {
    let has = |part: &[u8]| start.windows(part.len()).any(|window| window == part);
    let torch = (
        "a PyTorch file or another pickle, not safetensors",
        FROM_TORCH,
    );
    Some(match start {
        // The header's length could look like any of the others.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => return None,
        _ if start.starts_with(lfs_pointer::MAGIC) => (lfs_pointer::NOUN, lfs_pointer::HELP),
        [0x80, 2..=5, _, _, ..] if start[2..].iter().take(6).any(|&byte| byte != 0) => torch,
        [b'P', b'K', 3, 4, ..] if has(b".pkl") => torch,
        [b'P', b'K', 3, 4, ..] if has(b".npy") => ("a NumPy archive, not safetensors", CONVERT),
        [b'P', b'K', 3, 4, ..] => (
            "a zip archive, as PyTorch and Keras save, not safetensors",
            CONVERT,
        ),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("a NumPy array, not safetensors", CONVERT),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file, as Keras saves, not safetensors", CONVERT),
        [b'G', b'G', b'U', b'F', ..] => ("a GGUF file, not safetensors", CONVERT),
        _ if has(b"<html") || has(b"<!DOCTYPE") || has(b"<!doctype") => (
            "a web page, not safetensors",
            "download the file itself, and not the page about it",
        ),
        _ => return None,
    })
}

/// A tensor's name without what `torch.compile` and the data-parallel wrappers add, as far as it
/// takes to make it `is_wanted`.
pub(super) fn unwrapped(name: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    if is_wanted(name) {
        return name.into();
    }
    // Any sub-module may have been compiled.
    let name = Vec::from_iter(name.split('.').filter(|&part| part != "_orig_mod")).join(".");
    let mut rest = &*name;
    while let Some(inner) = rest.strip_prefix("module.").filter(|_| !is_wanted(rest)) {
        rest = inner;
    }
    rest.into()
}
