//! `pmap`: one compiled instance of a function on each of several devices.

use super::axes::{Axes, Division};
use super::leaves::template;
use super::staged::{Boxed, Cache, Compilation, Entry, Failure, Settings, boxed, staged_methods};
use crate::run::{Machine, Plan};
use crate::{Error, Result, Tensor, Tree, trace, tree};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use traxel_compiler::Mapping;
use traxel_ir::{Op, Source};

/// Compiles `f`, and runs it on one device for each row of its argument.
///
/// Results stay on their devices, and feed the next call without a copy. Inside another transform
/// the whole enclosing program is replicated, and nested maps need the product of their sizes.
///
/// ```
/// use traxel::{Config, Tensor, configure, pmap, psum};
///
/// configure(Config::new().cpu_devices(2))?;
///
/// // Each device gets one row, and divides it by the sum over both devices.
/// let normalize = pmap(|x: Tensor| &x / psum(&x, "devices")).axis_name("devices");
/// let shares = normalize.call(Tensor::from(vec![1f32, 3.0]))?;
/// assert_eq!(shares.to_vec::<f32>()?, [0.25, 0.75]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn pmap<A: Tree, O: Tree, F: Fn(A) -> O>(f: F) -> Pmap<A, O, F> {
    let layout = Layout {
        in_axes: 0.into(),
        out_axes: 0.into(),
        name: None,
        size: None,
        devices: None,
    };
    let settings = Settings::named("pmap");
    Pmap {
        f: f.into(),
        layout,
        settings,
        cache: Cache::default(),
        argument: PhantomData,
    }
}

/// A function compiled by [`pmap`].
#[must_use]
pub struct Pmap<A, O, F = Boxed<A, O>> {
    f: Arc<F>,
    layout: Layout,
    pub(super) settings: Settings,
    cache: Cache<O>,
    argument: PhantomData<fn(A)>,
}

impl<A, O, F> Clone for Pmap<A, O, F> {
    fn clone(&self) -> Self {
        let layout = self.layout.clone();
        let settings = self.settings.clone();
        Pmap {
            f: self.f.clone(),
            layout,
            settings,
            cache: self.cache.clone(),
            ..*self
        }
    }
}

impl<A, O, F> fmt::Debug for Pmap<A, O, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pmap")
            .field("name", &self.settings.name)
            .field("axis_name", &self.layout.name)
            .field("devices", &self.layout.devices)
            .field("traces", &self.cache.count())
            .finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Layout {
    in_axes: Axes,
    out_axes: Axes,
    name: Option<Arc<str>>,
    size: Option<usize>,
    devices: Option<Vec<usize>>,
}

impl<A: Tree, O: Tree, F: Fn(A) -> O> Pmap<A, O, F> {
    /// The axis of each argument to map over. `None` gives every device the whole.
    pub fn in_axes(self, axes: impl Into<Axes>) -> Self {
        self.with(|layout| layout.in_axes = axes.into())
    }

    /// Where the mapped axis goes in each result.
    ///
    /// `None` is for a result that is the same on every device, which is not checked: each device
    /// keeps its own, and reading it gives the first one's.
    pub fn out_axes(self, axes: impl Into<Axes>) -> Self {
        self.with(|layout| layout.out_axes = axes.into())
    }

    /// The name by which collectives such as [`psum`](crate::psum) refer to the mapped axis.
    pub fn axis_name(self, name: &str) -> Self {
        self.with(|layout| layout.name = Some(name.into()))
    }

    /// The number of instances, for when no argument is mapped.
    pub fn axis_size(self, size: usize) -> Self {
        self.with(|layout| layout.size = Some(size))
    }

    /// The device of each instance, those of nested maps included. By default the first ones.
    pub fn devices(self, devices: impl IntoIterator<Item = usize>) -> Self {
        self.with(|layout| layout.devices = Some(devices.into_iter().collect()))
    }

    staged_methods!();

    /// The same function as a `Pmap<A, O>`, a type that a struct's field can name.
    pub fn boxed(self) -> Pmap<A, O>
    where
        F: Send + Sync + 'static,
    {
        let Pmap {
            f,
            layout,
            settings,
            cache,
            argument,
        } = self;
        Pmap {
            f: boxed(f),
            layout,
            settings,
            cache,
            argument,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Layout)) -> Self {
        change(&mut self.layout);
        Pmap {
            cache: Cache::default(),
            ..self
        }
    }

    fn entry(&self, args: &A, source: &Source) -> Result<(Division, Arc<Entry<O>>), Failure<O>> {
        let Layout {
            in_axes,
            name,
            size,
            ..
        } = &self.layout;
        let division =
            Division::new(("pmap", "argument"), in_axes, args, *size).map_err(|error| {
                let error = error.at(source);
                Failure {
                    template: template(&*self.f, args, &error, source),
                    error,
                }
            })?;
        let entry = trace::mapped(name.as_ref(), division.size, || {
            let instance = division.instance(args);
            self.cache.entry(
                &self.settings.name,
                &*self.f,
                &instance,
                division.size,
                source,
            )
        })?;
        Ok((division, entry))
    }

    fn traced(&self, args: &A, source: &Source) -> Result<Arc<Entry<O>>, Failure<O>> {
        Ok(self.entry(args, source)?.1)
    }

    fn run(&self, args: A, source: &Source) -> Result<O, Failure<O>> {
        let (division, entry) = self.entry(&args, source)?;
        let leaves = trace::at(source.clone(), || {
            let out_axes = self.layout.out_axes.of_results(&entry.template)?;
            let results = if trace::is_tracing() {
                self.stage(&entry, &division, &rows_first(args, &division), &out_axes)?
            } else {
                let compiled = entry.compiled(|| self.plan_for(&entry, &division, &args))?;
                compiled.run(&entry.closed.borrowed_operands(&rows_first(args, &division)))?
            };
            let place = |(y, axis): (Tensor, Option<usize>)| match axis {
                None | Some(0) => Ok(y),
                Some(axis) => {
                    let moved = y.move_axis(0, axis as isize);
                    moved.check().map(|()| moved)
                }
            };
            results.into_iter().zip(out_axes).map(place).collect()
        });
        entry.result(leaves, source)
    }

    /// Adds the map to the enclosing trace.
    fn stage(
        &self,
        entry: &Entry<O>,
        division: &Division,
        args: &A,
        out_axes: &[Option<usize>],
    ) -> Result<Vec<Tensor>> {
        let Layout { name, devices, .. } = &self.layout;
        let size = division.size;
        if let Some(devices) = devices
            .as_ref()
            .filter(|list| !list.iter().copied().eq(0..size))
        {
            return Err(Error::unsupported(
                "inside another transform, pmap runs on the first devices",
            )
            .note(format!(
                "it maps an axis of size {size}, and lists the {} devices {devices:?}",
                devices.len()
            ))
            .help("leave the list out, or make this pmap the outermost transform"));
        }
        let mapped = entry
            .closed
            .flags(false, division.axes.iter().map(Option::is_some));
        let body = entry.closed.program.clone().into();
        let op = Op::Pmap(traxel_ir::Pmap {
            body,
            name: name.clone(),
            size,
            mapped,
            mesh: None,
        });
        let results = trace::apply_at(op, &entry.closed.operands(args), &trace::here())?;
        let unstacked = |(y, axis): (Tensor, &Option<usize>)| match axis {
            Some(_) => y,
            None => y.slice(0, 0..1).reshape(&y.shape()[1..]),
        };
        Ok(results.into_iter().zip(out_axes).map(unstacked).collect())
    }

    fn plan(&self, args: &A, source: &Source) -> Result<Plan> {
        let (division, entry) = self.entry(args, source)?;
        self.plan_for(&entry, &division, args)
    }

    fn plan_for(&self, entry: &Entry<O>, division: &Division, args: &A) -> Result<Plan> {
        let Layout {
            out_axes,
            name,
            devices,
            ..
        } = &self.layout;
        let mapping = Mapping {
            name: name.clone(),
            size: division.size,
            params: entry
                .closed
                .flags(false, division.axes.iter().map(Option::is_some)),
            results: out_axes
                .of_results(&entry.template)?
                .iter()
                .map(Option::is_some)
                .collect(),
            devices: devices.clone(),
        };
        let donated = self.settings.donations(&entry.closed, args)?;
        Ok(Plan {
            donated,
            ..Plan::mapped(&self.settings.name, &entry.closed.program, &mapping)?
        })
    }

    fn check_memory(&self, args: &A, source: &Source) -> Result<Compilation> {
        let (division, entry) = self.entry(args, source)?;
        let compiled = entry.compiled(|| self.plan_for(&entry, &division, args))?;
        let moved = with_axes(args, &division, |leaf, axis| {
            leaf.stand_in(|ty| ty.without_axis(axis).with_axis(0, division.size))
        });
        compiled.check_memory(&entry.closed.operands(&moved))?;
        Ok(Compilation {
            cached: compiled.cached(),
        })
    }
}

/// `args` with every mapped axis in front, where a device's part of it is one block of memory.
fn rows_first<A: Tree>(args: A, division: &Division) -> A {
    if division
        .axes
        .iter()
        .all(|axis| matches!(axis, None | Some(0)))
    {
        return args;
    }
    with_axes(&args, division, |leaf, axis| {
        leaf.move_axis(axis as isize, 0)
    })
}

/// `args` with `f` of each leaf whose mapped axis is not its first.
fn with_axes<A: Tree>(args: &A, division: &Division, f: impl Fn(&Tensor, usize) -> Tensor) -> A {
    let leaves = tree::leaves(args).into_iter().zip(&division.axes);
    let moved = leaves.map(|(leaf, axis)| match *axis {
        None | Some(0) => leaf.clone(),
        Some(axis) => f(leaf, axis),
    });
    tree::rebuild(args, moved)
}
