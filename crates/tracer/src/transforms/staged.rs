//! What `jit` and `pmap` share: a function, with its trace and executable for each signature.

use super::leaves::check;
use super::signature::Signature;
use crate::run::{Compiled, Plan};
use crate::trace::{self, Closed};
use crate::tree::{Event, walk};
use crate::{Error, Result, Tensor, Tree};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use traxel_compiler::explain::Param;
use traxel_ir::Source;
use traxel_runtime::log;

/// The function type of a [`Jit`](super::Jit) or [`Pmap`](super::Pmap) after `boxed`.
pub(super) type Boxed<A, O> = Box<dyn Fn(A) -> O + Send + Sync>;

pub(super) fn boxed<A, O>(f: Arc<impl Fn(A) -> O + Send + Sync + 'static>) -> Arc<Boxed<A, O>> {
    Arc::from(Box::new(move |args| (*f)(args)) as Boxed<A, O>)
}

/// What compiling a function came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compilation {
    /// Whether the program was loaded from the cache on disk.
    pub cached: bool,
}

/// One trace of a function.
pub(super) struct Entry<O> {
    /// Placeholders for its result.
    pub template: O,
    pub closed: Closed,
    /// With the function's own donations, and with those of `update`.
    compiled: [OnceLock<Compiled>; 2],
}

/// A failure to trace, with the structure that the result would have had.
pub(super) struct Failure<O> {
    pub template: O,
    pub error: Error,
}

impl<O> From<Failure<O>> for Error {
    fn from(failure: Failure<O>) -> Error {
        failure.error
    }
}

/// The most traces of one function that are kept. An executable takes about a hundred of the
/// 65,530 memory mappings that Linux allows a process.
const MOST_SIGNATURES: usize = 256;

/// Its clones share it.
pub(super) struct Cache<O>(Arc<Mutex<Entries<O>>>);

impl<O> Clone for Cache<O> {
    fn clone(&self) -> Self {
        Cache(self.0.clone())
    }
}

struct Entries<O> {
    /// Each with the number of the switch between signatures at which it was last used.
    all: HashMap<Arc<Signature>, (Arc<Entry<O>>, u64)>,
    switches: u64,
    /// That of the last call, which the next is most likely to have too.
    last: Option<(Arc<Signature>, Arc<Entry<O>>)>,
}

impl<O> Default for Cache<O> {
    fn default() -> Self {
        Cache(
            Mutex::new(Entries {
                all: HashMap::new(),
                switches: 0,
                last: None,
            })
            .into(),
        )
    }
}

impl<O> Cache<O> {
    /// How many traces it keeps.
    pub fn count(&self) -> usize {
        self.0.lock().all.len()
    }
}

impl<O: Tree> Cache<O> {
    /// The trace of the function `name` for the types of `args`. The lock is not held while `f`
    /// runs, because `f` may call itself with other types.
    pub fn entry<A: Tree>(
        &self,
        name: &str,
        f: impl FnOnce(A) -> O,
        args: &A,
        instances: usize,
        source: &Source,
    ) -> Result<Arc<Entry<O>>, Failure<O>> {
        let entries = || self.0.lock();
        let last = entries().last.clone();
        let last = match last {
            Some((signature, entry)) if signature.fits(args, instances) => return Ok(entry),
            last => last.map(|(signature, _)| signature),
        };
        let signature = Arc::new(Signature::of(args, instances));
        let known = entries()
            .all
            .get(&signature)
            .filter(|_| check(args).is_ok())
            .map(|it| it.0.clone());
        let entry = match known {
            Some(entry) => entry,
            None => {
                if let Some(last) = last.filter(|_| check(args).is_ok()) {
                    let change = last.change(args, instances);
                    let place = match source.location {
                        Some(at) => format!(" at {}:{}", at.file(), at.line()),
                        None => String::new(),
                    };
                    log(format_args!("`{name}` is traced again{place}: {change}"));
                }
                let _span = tracing::info_span!(target: "traxel", "trace", name).entered();
                match trace::trace(f, &trace::stand_ins(args), source) {
                    (template, Ok(closed)) => Arc::new(Entry {
                        template,
                        closed,
                        compiled: Default::default(),
                    }),
                    (template, Err(error)) => return Err(Failure { template, error }),
                }
            }
        };
        // A value of an enclosing trace is good for this call only.
        if entry.closed.traced_capture().is_some() {
            return Ok(entry);
        }
        Ok(entries().keep(signature, entry))
    }
}

impl<O> Entries<O> {
    /// Gives `entry`, or the one that another thread has kept first. The least recently used may
    /// go.
    fn keep(&mut self, signature: Arc<Signature>, entry: Arc<Entry<O>>) -> Arc<Entry<O>> {
        self.switches += 1;
        let (entry, used) = self.all.entry(signature.clone()).or_insert((entry, 0));
        *used = self.switches;
        let entry = entry.clone();
        if self.all.len() > MOST_SIGNATURES {
            let oldest = self.all.values().map(|it| it.1).min();
            self.all.retain(|_, it| Some(it.1) != oldest);
        }
        self.last = Some((signature, entry.clone()));
        entry
    }
}

impl<O: Tree> Entry<O> {
    /// The result that has these leaves.
    pub fn result(&self, leaves: Result<Vec<Tensor>>, source: &Source) -> Result<O, Failure<O>> {
        match leaves {
            Ok(leaves) => Ok(trace::shaped_like(&self.template, Ok(leaves))),
            Err(error) => {
                let error = trace::record(error.at(source));
                Err(Failure {
                    template: trace::stand_ins(&self.template),
                    error,
                })
            }
        }
    }

    /// The executable, made from `plan` the first time.
    pub fn compiled(&self, plan: impl FnOnce() -> Result<Plan>) -> Result<&Compiled> {
        once(&self.compiled[0], plan)
    }

    /// The same for the one that `update` launches.
    pub fn updating(&self, plan: impl FnOnce() -> Result<Plan>) -> Result<&Compiled> {
        once(&self.compiled[1], plan)
    }
}

fn once(slot: &OnceLock<Compiled>, plan: impl FnOnce() -> Result<Plan>) -> Result<&Compiled> {
    if let Some(compiled) = slot.get() {
        return Ok(compiled);
    }
    let compiled = Compiled::new(&plan()?)?;
    Ok(slot.get_or_init(|| compiled))
}

/// How a staged function is compiled.
#[derive(Clone)]
pub(super) struct Settings {
    pub name: Arc<str>,
    /// Positions among the argument's children.
    pub donated: Vec<usize>,
}

impl Settings {
    pub fn named(name: &str) -> Settings {
        Settings {
            name: name.into(),
            donated: Vec::new(),
        }
    }

    /// Whether each parameter of the traced function is donated.
    pub fn donations(&self, closed: &Closed, args: &impl Tree) -> Result<Vec<bool>> {
        let mut donated = Vec::new();
        let mut parts = 0;
        walk(args, |path, event| {
            let position = path.positions().next().unwrap_or(0);
            parts = parts.max(position + 1);
            if let Event::Leaf(_) = event {
                donated.push(self.donated.contains(&position));
            }
        });
        if let Some(position) = self.donated.iter().find(|&&position| position >= parts) {
            let title = format!("cannot donate part {position} of an argument with {parts} parts");
            return Err(Error::mismatch(title).help("parts are counted from 0"));
        }
        Ok(closed.flags(false, donated))
    }
}

/// What each parameter of a traced function is. Those before the leaves of `args` are captured.
pub(super) fn params(closed: &Closed, args: &impl Tree) -> Vec<Param> {
    let mut leaves = Vec::new();
    walk(args, |path, event| {
        if let Event::Leaf(_) = event {
            let part = path.positions().next().or(Some(0));
            leaves.push(Param {
                path: path.show("argument"),
                part,
            });
        }
    });
    let captured = std::iter::repeat_with(|| Param {
        path: "captured".into(),
        part: None,
    });
    captured.take(closed.captures.len()).chain(leaves).collect()
}

/// The methods that [`Jit`](super::Jit) and [`Pmap`](super::Pmap) both have. The type provides
/// `settings`, `cache`, and the methods `traced`, `run`, `plan` and `check_memory`.
macro_rules! staged_methods {
    () => {
        /// The name that its programs and errors carry.
        pub fn name(mut self, name: &str) -> Self {
            self.settings.name = name.into();
            Self {
                cache: Default::default(),
                ..self
            }
        }

        /// Lets results reuse the memory of these parts of the argument: the positions in its
        /// tuple or struct, or 0 for a lone tensor. A tensor of which you keep a clone is copied
        /// first, so it stays valid.
        pub fn donate(mut self, parts: impl IntoIterator<Item = usize>) -> Self {
            self.settings.donated = parts.into_iter().collect();
            Self {
                cache: Default::default(),
                ..self
            }
        }

        /// Launches it, after compiling it if the argument's shapes, types or static values are
        /// new. It waits for the results only if the program has a `check`, a callback, a
        /// `CustomOp`, or on the CPU a collective over hosts. Inside another trace it becomes part
        /// of that trace.
        #[track_caller]
        pub fn call(&self, args: A) -> Result<O> {
            let source = trace::here();
            trace::recover(|| Ok(self.run(self.widened(&args, &source)?.unwrap_or(args), &source)?))
        }

        /// As `call`, for use among ops: a failure gives a poisoned result.
        #[track_caller]
        pub fn apply(&self, args: A) -> O {
            let source = trace::here();
            let wide = self.widened(&args, &source);
            let result = wide.and_then(|wide| self.run(wide.unwrap_or(args), &source));
            result.unwrap_or_else(|failure| tree::failed(&failure.template, failure.error))
        }

        /// Compiles it for arguments like these, which may be placeholders, and checks that a
        /// launch would fit in memory.
        #[track_caller]
        pub fn compile(&self, args: &A) -> Result<crate::Compilation> {
            self.prepared(args, |args, source| self.check_memory(args, source))
        }

        /// Its program in traxel's IR, for people to read. This needs no driver.
        #[track_caller]
        pub fn ir(&self, args: &A) -> Result<String> {
            self.inspect(args, |plan, _| Ok(plan.ir()))
        }

        /// The HLO that XLA is given. This needs no driver.
        #[track_caller]
        pub fn hlo(&self, args: &A) -> Result<String> {
            self.inspect(args, |plan, machine| {
                Ok(machine.lower(plan)?.module.to_text())
            })
        }

        /// The HLO after XLA's own passes.
        #[track_caller]
        pub fn optimized_hlo(&self, args: &A) -> Result<String> {
            self.inspect(args, |plan, machine| machine.optimized_hlo(plan))
        }

        /// The floating-point operations of a call, as written. This needs no driver.
        #[track_caller]
        pub fn flops(&self, args: &A) -> Result<u64> {
            self.inspect(args, |plan, _| Ok(plan.flops()))
        }

        /// Where a call's work and memory go, and the traps that it has. This runs nothing, and
        /// starts the driver and compiles only if that needs no download. For a GPU that is not
        /// there, see [`planning_for`](crate::planning_for).
        #[track_caller]
        pub fn explain(&self, args: &A) -> Result<crate::Explanation> {
            let machine = Machine::of(trace::planned_gpu());
            self.prepared(args, |args, source| {
                let plan = self.plan(args, source)?;
                let entry = self.traced(args, source)?;
                let params = super::staged::params(&entry.closed, args);
                let results = tree::rooted_leaves("result", &entry.template);
                let results: Vec<_> = results.into_iter().map(|(path, _)| path).collect();
                crate::run::explain(&plan, &machine, &params, results)
            })
        }

        #[track_caller]
        fn inspect<T>(
            &self,
            args: &A,
            show: impl FnOnce(&Plan, &Machine) -> Result<T>,
        ) -> Result<T> {
            let machine = Machine::of(trace::planned_gpu());
            self.prepared(args, |args, source| {
                show(&self.plan(args, source)?, &machine)
            })
        }

        /// `f` of the arguments as a call would pass them.
        #[track_caller]
        fn prepared<T>(&self, args: &A, f: impl FnOnce(&A, &Source) -> Result<T>) -> Result<T> {
            let source = trace::here();
            trace::recover(|| {
                f(
                    self.widened(args, &source)?.as_ref().unwrap_or(args),
                    &source,
                )
            })
            .map_err(|error| error.at(&source))
        }

        /// `args` with its Rust floats in 64 bits, if it has an `f64` too or they meet one. A
        /// parameter has one type, so the choice cannot wait for the op that uses it.
        fn widened(&self, args: &A, source: &Source) -> Result<Option<A>, Failure<O>> {
            let mut has_wide = false;
            let mut has_narrow = false;
            tree::for_each(args, |x| {
                has_wide |= x.dtype().real() == crate::DType::F64;
                has_narrow |= x.is_rust_float();
            });
            if !has_narrow {
                return Ok(None);
            }
            let scalar = |x: &crate::Tensor| {
                if x.rank() == 0 {
                    x.widened()
                } else {
                    x.clone()
                }
            };
            let wider = has_wide.then(|| tree::map(args, scalar));
            let entry = self.traced(wider.as_ref().unwrap_or(args), source)?;
            if entry.closed.rounded.is_empty() {
                return Ok(wider);
            }
            // Arrays are widened only where they must be, since that doubles their memory.
            let leaves = tree::leaves(args).into_iter().enumerate();
            let leaves =
                leaves.map(
                    |(position, x)| match entry.closed.rounded.contains(&position) {
                        true => x.widened(),
                        false => scalar(x),
                    },
                );
            Ok(Some(tree::rebuild(args, leaves)))
        }
    };
}

pub(super) use staged_methods;
