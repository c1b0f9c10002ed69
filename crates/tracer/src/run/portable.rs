//! A program as plain HLO, which runs without the function that it was traced from.

use super::backend::current_target;
use super::{Compiled, PortableModule};
use crate::{Result, Tensor};
use traxel_ir::{Check, Message};

/// What `Exported` is made from.
#[doc(hidden)]
pub struct Portable<O> {
    /// One for each target, since each has its own faults to work around. The CPU's is first.
    pub modules: Vec<PortableModule>,
    /// The errors that it can raise. If there are any, a check's operands follow the results.
    pub checks: Vec<Message>,
    pub captured: Vec<Tensor>,
    /// Placeholders for the argument's leaves.
    pub arguments: Vec<Tensor>,
    /// Placeholders for the result.
    pub result: O,
}

/// A compiled module, on the first device.
#[doc(hidden)]
pub struct Loaded(Compiled);

impl Loaded {
    /// The module for the platform in use, or else the first.
    pub fn choose(modules: &[PortableModule]) -> &PortableModule {
        modules
            .iter()
            .find(|module| module.is_for(current_target()))
            .unwrap_or(&modules[0])
    }

    /// `results` are placeholders.
    pub fn new(proto: &[u8], results: &[Tensor], checks: &[Message]) -> Result<Loaded> {
        let results = results.iter().map(|result| result.ty().clone()).collect();
        let check = (!checks.is_empty()).then(|| Check(checks.into()));
        Compiled::of_proto("exported", proto, results, check).map(Loaded)
    }

    pub fn run(&self, args: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(args)
    }
}
