//! A program as plain HLO, which runs without the function that it was traced from.

use super::Compiled;
use super::backend::current_target;
use crate::{Result, Tensor};
use traxel_ir::{Check, Message};
use traxel_lowering::Target;

/// The targets, by the names that files have for them.
pub(super) const TARGETS: [(&str, Target); 3] =
    [("cpu", Target::Cpu), ("gpu", Target::Gpu), ("tpu", Target::Tpu)];

/// What `Exported` is made from.
#[doc(hidden)]
pub struct Portable<O> {
    /// One for each target, since each has its own faults to work around. The CPU's is first.
    pub modules: Vec<PortableModule>,
    /// The errors that it can raise. If there are any, a check's operands follow the results.
    pub checks: Vec<Message>,
    pub captured: Vec<Tensor>,
    /// Placeholders for the argument's leaves, and for the result.
    pub arguments: Vec<Tensor>,
    pub result: O,
}

/// A module that takes the captured tensors and then the argument's leaves.
#[doc(hidden)]
pub struct PortableModule {
    pub target: String,
    /// A serialised `HloModuleProto`.
    pub proto: Vec<u8>,
    pub text: String,
    /// The XLA options that it needs, each as `--name=value`.
    pub flags: Vec<String>,
}

impl PortableModule {
    /// Whether it is for the platform in use.
    pub fn is_for_here(&self) -> bool {
        TARGETS.contains(&(&self.target, current_target()))
    }
}

/// A compiled module, on the first device.
#[doc(hidden)]
pub struct Loaded(Compiled);

impl Loaded {
    /// `results` are placeholders.
    pub fn new(proto: &[u8], results: &[Tensor], checks: &[Message]) -> Result<Loaded> {
        let mut results: Vec<_> = results.iter().map(|result| result.ty().clone()).collect();
        let compile = |results| Compiled::of_proto("exported", proto, vec![0], results);
        if checks.is_empty() {
            return compile(results).map(Loaded);
        }
        let check = Check(checks.into());
        results.extend(check.operands());
        Ok(Loaded(compile(results)?.checking(check)))
    }

    pub fn run(&self, args: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(args)
    }
}
