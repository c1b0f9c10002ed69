//! With the `xla-rs` feature, compiles its C++ and lets cargo's own runs find XLA's libraries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "xla-rs")]
    xla_rs::build().expect("cannot link XLA's libraries into the build folder");
}

#[cfg(feature = "xla-rs")]
mod xla_rs {
    use std::path::{Path, PathBuf};
    use std::{env, fs, io};

    const SOURCES: [&str; 2] = ["src/xla_rs/handlers.cc", "src/xla_rs/flags.cc"];

    pub fn build() -> io::Result<()> {
        println!("cargo::rerun-if-env-changed=XLA_EXTENSION_DIR");
        SOURCES
            .iter()
            .for_each(|source| println!("cargo::rerun-if-changed={source}"));
        let xla = env::var_os("XLA_EXTENSION_DIR").map(PathBuf::from);
        let Some(xla) = xla.filter(|xla| xla.join("lib").is_dir()) else {
            println!(
                "cargo::error=the feature `xla-rs` needs XLA's library: run \
                 `scripts/setup-xla-rs` in traxel's checkout, or set XLA_EXTENSION_DIR to an \
                 unpacked xla_extension"
            );
            return Ok(());
        };
        println!("cargo::rerun-if-changed={}", xla.join("lib").display());
        let mut build = cc::Build::new();
        // XLA's headers must see NDEBUG, as they did when the library was built.
        build
            .cpp(true)
            .std("c++17")
            .warnings(false)
            .flag("-w")
            .define("NDEBUG", None);
        build
            .include(xla.join("include"))
            .files(SOURCES)
            .compile("traxel_xla");
        expose(&std::path::absolute(xla.join("lib"))?)
    }

    /// An rpath would reach only this crate's binaries. But cargo puts any search path that lies
    /// inside its target folder on the loader's path, for the tests, doctests, benches and
    /// examples of every dependent crate.
    fn expose(libraries: &Path) -> io::Result<()> {
        let links = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("lib");
        let _ = fs::remove_file(&links);
        std::os::unix::fs::symlink(libraries, &links)?;
        println!("cargo::rustc-link-search=native={}", links.display());
        Ok(())
    }
}
