//! `jit`: a function compiled as one program, once for each signature.

use super::staged::{
    Boxed, Cache, Compilation, Entry, Failure, Settings, boxed, params, staged_methods,
};
use crate::run::{Compiled, Machine, Plan, Portable, shardings_of};
use crate::trace::Closed;
use crate::{Result, Tensor, Tree, trace, tree};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use traxel_ir::{Program, Source};

/// Compiles `f` as one program.
///
/// `f` runs only when it is traced: once for each structure, set of leaf types and static values
/// of its argument. The tensors that it captures become hidden parameters, never constants.
///
/// ```
/// use traxel::{Tensor, jit};
///
/// let squared_error = jit(|(x, y): (Tensor, Tensor)| (x - y).square().sum(..));
/// let x = Tensor::from(vec![1f32, 2.0]);
/// let y = Tensor::from(vec![4f32, 6.0]);
///
/// // The first call compiles. The second has the same shapes and types, and only runs.
/// assert_eq!(squared_error.call((x.clone(), y))?.item::<f32>()?, 25.0);
/// assert_eq!(squared_error.call((x.clone(), x))?.item::<f32>()?, 0.0);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn jit<A: Tree, O: Tree, F: Fn(A) -> O>(f: F) -> Jit<A, O, F> {
    let settings = Settings::named("main");
    Jit {
        f: f.into(),
        settings,
        cache: Cache::default(),
        argument: PhantomData,
    }
}

/// A function compiled by [`jit`]. It runs on its arguments' mesh, or else on the first device.
///
/// Threads can call it at once, and its clones share what it has compiled.
#[must_use]
pub struct Jit<A, O, F = Boxed<A, O>> {
    f: Arc<F>,
    pub(super) settings: Settings,
    cache: Cache<O>,
    argument: PhantomData<fn(A)>,
}

impl<A, O, F> Clone for Jit<A, O, F> {
    fn clone(&self) -> Self {
        let Jit {
            f,
            settings,
            cache,
            argument,
        } = self;
        Jit {
            f: f.clone(),
            settings: settings.clone(),
            cache: cache.clone(),
            argument: *argument,
        }
    }
}

impl<A, O, F> fmt::Debug for Jit<A, O, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit")
            .field("name", &self.settings.name)
            .field("donated", &self.settings.donated)
            .field("traces", &self.cache.count())
            .finish_non_exhaustive()
    }
}

impl<S: Tree, O: Tree, F: Fn(S) -> (S, O)> Jit<S, (S, O), F> {
    /// Calls a function from a state to the next state and an output. It donates `state`, and
    /// replaces it. If the function cannot be traced or compiled, `state` stays as it was.
    #[track_caller]
    pub fn update(&self, state: &mut S) -> Result<O> {
        let (next, output) = self.donating(state, usize::MAX)?;
        *state = next;
        Ok(output)
    }
}

impl<S: Tree, X: Tree, O: Tree, F: Fn((S, X)) -> (S, O)> Jit<(S, X), (S, O), F> {
    /// As [`Jit::update`], for a function that also takes an input, such as a batch.
    #[track_caller]
    pub fn update_with(&self, state: &mut S, input: X) -> Result<O> {
        // A second handle to a leaf would make the launch copy it.
        let args = (std::mem::replace(state, trace::stand_ins(state)), input);
        let outcome = self.donating(&args, tree::leaves(state).len());
        *state = args.0;
        let (next, output) = outcome?;
        *state = next;
        Ok(output)
    }
}

impl<A: Tree, O: Tree, F: Fn(A) -> O> Jit<A, O, F> {
    staged_methods!();

    /// The same function as a `Jit<A, O>`, a type that a struct's field can name.
    pub fn boxed(self) -> Jit<A, O>
    where
        F: Send + Sync + 'static,
    {
        let Jit {
            f,
            settings,
            cache,
            argument,
        } = self;
        Jit {
            f: boxed(f),
            settings,
            cache,
            argument,
        }
    }

    /// A trace for `Exported`. It is not kept, since an export may trace many batch sizes.
    #[doc(hidden)]
    #[track_caller]
    pub fn portable(&self, args: &A) -> Result<Portable<A, O>> {
        self.prepared(args, |args, source| {
            let arguments = trace::stand_ins(args);
            // The function's ops report their own lines, and not that of the export.
            let body = |args| trace::at(Source::default(), || (self.f)(args));
            let (result, closed) = trace::trace(body, &arguments, source);
            let closed = closed?;
            Ok(Portable {
                name: self.settings.name.clone(),
                program: closed.program,
                captured: closed.captures,
                arguments,
                result,
            })
        })
    }

    fn traced(&self, args: &A, source: &Source) -> Result<Arc<Entry<O>>, Failure<O>> {
        self.cache
            .entry(&self.settings.name, &*self.f, args, 1, source)
    }

    fn run(&self, args: A, source: &Source) -> Result<O, Failure<O>> {
        let entry = self.traced(&args, source)?;
        let compiled = || entry.compiled(|| self.launch_plan(&entry.closed, &args));
        entry.result(launch(&entry.closed, compiled, &args, source), source)
    }

    /// A call that donates the first `count` leaves.
    #[track_caller]
    fn donating(&self, args: &A, count: usize) -> Result<O> {
        self.prepared(args, |args, source| {
            let entry = self.traced(args, source)?;
            let plan = || {
                let donated = (0..tree::leaves(args).len()).map(|index| index < count);
                let plan = self.launch_plan(&entry.closed, args)?;
                Ok(Plan {
                    donated: entry.closed.flags(false, donated),
                    ..plan
                })
            };
            Ok(entry.result(
                launch(&entry.closed, || entry.updating(plan), args, source),
                source,
            )?)
        })
    }

    fn plan(&self, args: &A, source: &Source) -> Result<Plan> {
        let entry = self.traced(args, source)?;
        self.plan_of(&entry.closed.program, &entry.closed, args)
    }

    /// The plan of a launch, which also gives what keeps the digits of its Rust floats.
    fn launch_plan(&self, closed: &Closed, args: &A) -> Result<Plan> {
        self.plan_of(closed.extended(), closed, args)
    }

    fn plan_of(&self, program: &Program, closed: &Closed, args: &A) -> Result<Plan> {
        let donated = self.settings.donations(closed, args)?;
        let name = |index: usize| format!("`{}`", params(closed, args)[index].path);
        let shardings = shardings_of(closed.borrowed_operands(args).into_iter(), name)?;
        Ok(Plan {
            donated,
            ..Plan::new(&self.settings.name, program, &shardings)?
        })
    }

    fn check_memory(&self, args: &A, source: &Source) -> Result<Compilation> {
        let entry = self.traced(args, source)?;
        let compiled = entry.compiled(|| self.launch_plan(&entry.closed, args))?;
        compiled.check_memory(&entry.closed.operands(args))?;
        Ok(Compilation {
            cached: compiled.cached(),
        })
    }
}

/// Runs the executable, or inside a trace adds the program to that.
fn launch<'a>(
    closed: &Closed,
    compiled: impl FnOnce() -> Result<&'a Compiled>,
    args: &impl Tree,
    source: &Source,
) -> Result<Vec<Tensor>> {
    let operands = closed.borrowed_operands(args);
    if trace::is_tracing() {
        let inline = || trace::call(closed.extended(), closed.operands(args), source);
        return closed.run(&operands, inline);
    }
    let compiled = compiled()?;
    closed.run(&operands, || {
        trace::at(source.clone(), || compiled.run(&operands))
    })
}
