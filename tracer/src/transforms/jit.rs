//! `jit`: a function compiled as one program, once for each signature.

use super::staged::{Boxed, Cache, Compilation, Entry, Failure, Settings, staged_methods};
use crate::run::{Plan, Portable};
use crate::{Result, Tree, trace, tree};
use std::marker::PhantomData;
use std::sync::Arc;
use traxel_ir::Source;

/// Compiles `f` as one program.
///
/// `f` runs only when it is traced: once for each structure, set of leaf types and static values
/// of its argument. The tensors that it captures become hidden parameters, never constants.
pub fn jit<A: Tree, O: Tree, F: Fn(A) -> O>(f: F) -> Jit<A, O, F> {
    Jit { f, settings: Settings::named("main"), cache: Cache::default(), argument: PhantomData }
}

/// A function compiled by [`jit`]. It runs on the first device.
#[must_use]
pub struct Jit<A, O, F = Boxed<A, O>> {
    f: F,
    settings: Settings,
    cache: Cache<O>,
    argument: PhantomData<fn(A)>,
}

impl<A: Tree, O: Tree, F: Fn(A) -> O> Jit<A, O, F> {
    staged_methods!();

    /// The same function as a `Jit<A, O>`, a type that a struct's field can name.
    pub fn boxed(self) -> Jit<A, O>
    where
        F: Send + Sync + 'static,
    {
        let Jit { f, settings, cache, argument } = self;
        Jit { f: Box::new(f), settings, cache, argument }
    }

    /// What `Exported::new` saves.
    #[doc(hidden)]
    #[track_caller]
    pub fn portable(&self, args: &A) -> Result<Portable<O>> {
        self.prepared(args, |args, source| {
            let modules = self.plan(args, source)?.lower_plainly()?;
            let entry = self.traced(args, source)?;
            Ok(Portable {
                modules,
                captured: entry.closed.captures.clone(),
                arguments: tree::flatten(&trace::stand_ins(args)),
                result: trace::stand_ins(&entry.template),
            })
        })
    }

    fn traced(&self, args: &A, source: &Source) -> Result<Arc<Entry<O>>, Failure<O>> {
        self.cache.entry((&self.settings.name, &self.f), args, 1, source)
    }

    fn run(&self, args: A, source: &Source) -> Result<O, Failure<O>> {
        let entry = self.traced(&args, source)?;
        let leaves = if trace::is_tracing() {
            trace::call(&entry.closed.program, entry.closed.operands(&args), source)
        } else {
            let compiled = entry.compiled(|| self.settings.plan(&entry.closed, &args));
            let operands = entry.closed.borrowed_operands(&args);
            compiled.and_then(|compiled| trace::at(source.clone(), || compiled.run(&operands)))
        };
        entry.result(leaves, source)
    }

    fn plan(&self, args: &A, source: &Source) -> Result<Plan> {
        self.settings.plan(&self.traced(args, source)?.closed, args)
    }

    fn check_memory(&self, args: &A, source: &Source) -> Result<Compilation> {
        let entry = self.traced(args, source)?;
        let compiled = entry.compiled(|| self.settings.plan(&entry.closed, args))?;
        compiled.check_memory(&entry.closed.operands(args))?;
        Ok(Compilation { cached: compiled.cached() })
    }
}
