//! A program that runs without the function that it was traced from: as IR, or as plain HLO.

use super::backend::current_target;
use super::{Compiled, PortableModule};
use crate::tensor::Value;
use crate::{Error, Jit, Result, Static, Tensor, jit, trace};
use std::sync::Arc;
use traxel_ir::{Check, Message, Program, Source};

/// What `Exported` is made from.
#[doc(hidden)]
pub struct Portable<A, O> {
    pub name: Arc<str>,
    /// It takes the captured tensors, and then the argument's leaves.
    pub program: Program,
    pub captured: Vec<Tensor>,
    /// Placeholders for the argument.
    pub arguments: A,
    /// Placeholders for the result.
    pub result: O,
}

impl<A, O> Portable<A, O> {
    /// A module for each target, the CPU's first, and the errors that they can raise. If there are
    /// any errors, a check's operands follow the results.
    pub fn modules(&self) -> Result<(Vec<PortableModule>, Vec<Message>)> {
        traxel_compiler::portable(&self.name, &self.program)
    }
}

/// Runs `f` as `Jit::call` runs: an error names the caller's line, and fails no enclosing trace.
#[doc(hidden)]
#[track_caller]
pub fn reported<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    let source = trace::here();
    trace::recover(|| trace::at(source.clone(), f).map_err(|error| error.at(&source)))
}

/// A jitted function whose body is a stored program, of which there is one for each batch size.
#[doc(hidden)]
pub struct Replay(Jit<(Static<usize>, Vec<Tensor>), Vec<Tensor>>);

impl Replay {
    pub fn new(
        name: &str,
        program: impl Fn(usize) -> Result<Arc<Program>> + Send + Sync + 'static,
    ) -> Replay {
        let body = move |(Static(size), operands): (Static<usize>, Vec<Tensor>)| {
            let results = program(size).and_then(|program| {
                check_operands(&program, &operands)?;
                // With no line of their own, the ops get that of each trace that they join.
                trace::call(&program, operands, &Source::default())
            });
            results.unwrap_or_else(|error| vec![trace::fail(error)])
        };
        Replay(jit(body).name(name).boxed())
    }

    #[track_caller]
    pub fn call(&self, size: usize, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        // The program's types are settled, so a Rust scalar must not be widened.
        let operands = operands.into_iter().map(|x| x.into_weak(false)).collect();
        self.0.call((Static(size), operands))
    }
}

fn check_operands(program: &Program, operands: &[Tensor]) -> Result<()> {
    let params = program.param_types();
    let mismatch = params.iter().zip(operands).find(|(ty, x)| *ty != x.ty());
    let note = match mismatch {
        Some((ty, x)) => format!("it takes {ty}, and has {}", x.ty()),
        None if params.len() == operands.len() => return Ok(()),
        None => format!("it takes {}, and has {}", params.len(), operands.len()),
    };
    Err(
        Error::mismatch("the exported function has other weights than it takes")
            .note(note)
            .help("keep each weight's shape and type, or export the function again"),
    )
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

    /// Whether a call on these would have to become part of a trace, which HLO cannot.
    pub fn would_be_traced(args: &[Tensor]) -> bool {
        let lacks_data = |x: &Tensor| matches!(x.value(), Value::Traced(_) | Value::Placeholder);
        trace::is_tracing() && args.iter().any(lacks_data)
    }

    pub fn run(&self, args: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(args)
    }
}
