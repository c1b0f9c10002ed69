//! Modules for one device that any XLA can run: they donate nothing, and call no kernel of ours.

use crate::passes::optimized;
use traxel_ir::{Error, Mesh, Message, Program, Result, strip};
use traxel_lowering::{Options, Target, XlaValue};
use traxel_transforms::{checks_as_results, hosts_in, replicate, width};

/// The targets, by the names that files have for them.
const TARGETS: [(&str, Target); 3] = [
    ("cpu", Target::Cpu),
    ("gpu", Target::Gpu),
    ("tpu", Target::Tpu),
];

/// A module that takes a function's captured tensors, and then its argument's leaves.
pub struct PortableModule {
    /// The name of the platform that it is for.
    pub target: String,
    /// A serialised `HloModuleProto`.
    pub proto: Vec<u8>,
    /// The same module as text.
    pub text: String,
    /// The XLA options that it needs, each as `--name=value`.
    pub flags: Vec<String>,
}

impl PortableModule {
    /// Whether it is for this kind of hardware.
    pub fn is_for(&self, target: Target) -> bool {
        TARGETS.contains(&(&self.target, target))
    }
}

/// A module for each target, the CPU's first, and the messages of the program's checks.
///
/// If there are any messages, the operands of a check follow each module's results.
pub fn portable(name: &str, program: &Program) -> Result<(Vec<PortableModule>, Vec<Message>)> {
    let program = strip(program);
    let (program, messages) = match checks_as_results(&program)? {
        Some((unchecked, check)) => (unchecked, check.0.to_vec()),
        None => (program, Vec::new()),
    };
    let program = optimized(&program)?;
    let refusal =
        Error::unsupported("a function with a pmap, a print or a callback cannot be exported")
            .help("export the function that one device runs, without them");
    if width(&program)? > 1 || program.has_effects() || hosts_in(&program).is_some() {
        return Err(refusal);
    }
    let program = replicate(&program, &Mesh::of_device(0), 1, &[])?;

    let mut modules = Vec::new();
    for (target_name, target) in TARGETS {
        let options = Options::new(target).name(name).without_lines();
        let module = traxel_lowering::lower(&program, &options)?;
        if !module.callbacks().is_empty() {
            return Err(refusal.note("a `CustomOp` is a callback too"));
        }
        modules.push(PortableModule {
            target: target_name.into(),
            proto: module.to_proto(),
            text: module.to_text(),
            flags: options.xla_options().into_iter().map(flag).collect(),
        });
    }
    Ok((modules, messages))
}

fn flag((name, value): (&str, XlaValue)) -> String {
    match value {
        XlaValue::Bool(value) => format!("--{name}={value}"),
        XlaValue::Text(value) => format!("--{name}={value}"),
    }
}
