//! From a jitted function to a signature of a file, by a trace at each batch size.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use traxel_tracer::{Error, Portable, Result, Tensor, Tree, tree};

use super::Exported;
use super::signature::{Hlo, Ir, Signature, show};
use super::spans::Span;

/// Each span is a whole copy of the program, so this bounds a file's size.
const MOST_SPANS: usize = 32;

impl Exported {
    /// Adds the function that `trace` gives for each of `sizes`.
    pub(super) fn add<A: Tree, O: Tree>(
        &mut self,
        sizes: RangeInclusive<usize>,
        trace: impl Fn(usize) -> Result<Portable<A, O>>,
    ) -> Result<()> {
        let mut hlo = None;
        let mut spans: Vec<Span> = Vec::new();
        let mut taken = HashSet::new();
        for size in sizes.clone() {
            let traced = trace(size).map_err(|error| match sizes.start() == sizes.end() {
                true => error,
                false => error.note(format!("the batch size was {size}")),
            })?;
            let inputs = Vec::from_iter(tree::leaves(&traced.arguments).into_iter().cloned());
            self.check_is_new(&traced.name, &inputs)?;
            if !taken.insert(show(&inputs)) {
                let title = format!("two batch sizes have the arguments {}", show(&inputs));
                return Err(Error::mismatch(title).help("put the size in an argument's shape"));
            }

            let before = spans.last().map_or(&[][..], Span::weights);
            let weights = self.captured.place(&traced.captured, before);
            let span = Span::new(size, &traced.program, weights.clone(), &inputs)?;
            let first = match &hlo {
                Some(first) => first,
                None => hlo.insert(lowered(&traced, weights)?),
            };
            check_leaves(first, &traced, size)?;
            if !spans.last_mut().is_some_and(|last| last.extend(&span)) {
                spans.push(span);
            }
            if spans.len() > MOST_SPANS {
                return Err(too_many_programs(*sizes.start(), size));
            }
        }
        let Some(hlo) = hlo else {
            let title = format!("{sizes:?} has no batch size");
            return Err(Error::mismatch(title).help("give a range such as `1..=64`"));
        };
        self.signatures.push(Signature {
            ir: Some(Ir::new(&hlo.name, spans)?.into()),
            hlo: hlo.into(),
        });
        Ok(())
    }

    fn check_is_new(&self, name: &str, inputs: &[Tensor]) -> Result<()> {
        let given = Vec::from_iter(inputs);
        let mut namesakes = self.signatures.iter().filter(|it| it.name() == name);
        if namesakes.any(|signature| signature.launch(&given).is_some()) {
            let title = format!("the function `{name}` takes {} already", show(inputs));
            return Err(Error::mismatch(title)
                .help("give this one other shapes or types, or another name with `Jit::name`"));
        }
        Ok(())
    }
}

fn named(tree: &impl Tree) -> Vec<(String, Tensor)> {
    let leaves = tree::named_leaves(tree).into_iter();
    leaves.map(|(path, leaf)| (path, leaf.clone())).collect()
}

fn lowered<A: Tree, O: Tree>(traced: &Portable<A, O>, weights: Vec<usize>) -> Result<Hlo> {
    let (modules, checks) = traced.modules()?;
    Ok(Hlo {
        name: traced.name.to_string(),
        inputs: named(&traced.arguments),
        outputs: named(&traced.result),
        modules,
        weights,
        checks,
        compiled: OnceLock::new(),
    })
}

/// A file lists one set of names for all the sizes.
fn check_leaves<A: Tree, O: Tree>(first: &Hlo, traced: &Portable<A, O>, size: usize) -> Result<()> {
    let paths = |leaves: &[(String, Tensor)]| Vec::from_iter(leaves.iter().map(|it| it.0.clone()));
    if paths(&first.inputs) == paths(&named(&traced.arguments))
        && paths(&first.outputs) == paths(&named(&traced.result))
    {
        return Ok(());
    }
    let title = format!("the function has other inputs or outputs at batch size {size}");
    Err(Error::mismatch(title).help("stack the rows into one tensor"))
}

fn too_many_programs(first: usize, size: usize) -> Error {
    Error::unsupported("the function's program changes too often with the batch size")
        .note(format!(
            "the sizes {first}..={size} need more than {MOST_SPANS} programs"
        ))
        .note("usual causes: a Rust loop over rows, a float like 1 / size, `cumsum` over the batch")
        .help("use `vmap` or `scan`, divide by the size itself, or export fewer sizes")
}
