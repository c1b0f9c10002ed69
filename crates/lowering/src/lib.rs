//! Lowering of traxel's IR to XLA HLO.
//!
//! `passes` rewrites a program into the forms that a target runs best, `emit` turns it into the
//! data model of `hlo`, and that is written as text for people or as a proto for PJRT. This crate
//! does no I/O and does not link XLA.

mod donation;
mod emit;
mod hlo;
mod options;
mod passes;
mod registry;
mod sliding;
mod workarounds;

pub use hlo::{CallSite, Module};
pub use options::{Options, Partitioning, Target};
pub use passes::Pass;
pub use registry::{Kernels, Libraries};
pub use workarounds::{Workaround, XlaValue};

use traxel_ir::{Program, Result, verify};

/// The HLO module that computes `program`. It takes an array for each parameter, and returns one
/// tuple of the results. Compile it with [`Options::xla_options`].
pub fn lower(program: &Program, options: &Options) -> Result<Module> {
    verify(program)?;
    let mut options = options.clone();
    let aliases = donation::aliases(program, &options.donate, options.partitioning.as_mut())?;
    let program = options.rewrite(program)?;
    let emitted = emit::computations(&program, &options)?;
    Ok(Module::new(&options, aliases, emitted))
}
