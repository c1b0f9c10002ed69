//! With the `xla-rs` feature, records XLA's folder in the binaries, so that they run outside cargo.
//!
//! The `xla` crate asks for the same rpath, but cargo passes no link arguments on to dependents.

use std::{env, fs, path::Path};

fn main() {
    println!("cargo::rerun-if-env-changed=XLA_EXTENSION_DIR");
    if env::var_os("CARGO_FEATURE_XLA_RS").is_none() {
        return;
    }
    // A missing folder is reported by the runtime's build script, along with the fix.
    let folder = env::var_os("XLA_EXTENSION_DIR").unwrap_or_default();
    if let Ok(libraries) = fs::canonicalize(Path::new(&folder).join("lib")) {
        println!(
            "cargo::rerun-if-changed={}",
            Path::new(&folder).join("lib").display()
        );
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    }
}
