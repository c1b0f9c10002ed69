//! What a thread knows of where it is in the user's code: the line, name scopes, named axes, and
//! the settings that hold for a scope.

use crate::run::job;
use crate::{Error, Gpu, Precision, Result, Tensor};
use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;
use traxel_ir::{Axis, Mesh, Source};

/// The names and sizes of the enclosing maps, outermost first.
pub(crate) type NamedAxes = Vec<(Arc<str>, usize)>;

#[derive(Clone, Default)]
pub(crate) struct Context {
    /// Its location is set inside a composite op, whose parts all report the user's line.
    source: Source,
    axes: NamedAxes,
    precision: Option<Precision>,
    gpu: Option<Gpu>,
    /// Inside a custom rule, the values of traces that may have ended, but that its op has as
    /// operands.
    admitted: Vec<Tensor>,
    /// Whether a rule is being traced only to see what it captures.
    is_surveying: bool,
}

thread_local! {
    static CONTEXT: RefCell<Context> = RefCell::default();
}

impl Context {
    pub fn current() -> Context {
        CONTEXT.with_borrow(Context::clone)
    }

    pub fn admitting(self, operands: &[Tensor]) -> Context {
        Context {
            admitted: operands.iter().filter(|x| x.is_traced()).cloned().collect(),
            ..self
        }
    }

    pub fn surveying(self) -> Context {
        Context {
            is_surveying: true,
            ..self
        }
    }

    /// Runs `f` in this context, and puts the old one back even if `f` panics.
    pub fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        struct Restore(Context);
        impl Drop for Restore {
            fn drop(&mut self) {
                CONTEXT.set(std::mem::take(&mut self.0));
            }
        }
        let _restore = Restore(CONTEXT.replace(self));
        f()
    }
}

pub(crate) fn admitted() -> Vec<Tensor> {
    CONTEXT.with_borrow(|context| context.admitted.clone())
}

pub(super) fn admits(tensor: &Tensor) -> bool {
    CONTEXT.with_borrow(|context| context.admitted.iter().any(|x| x.is_same(tensor)))
}

pub(crate) fn is_surveying() -> bool {
    CONTEXT.with_borrow(|context| context.is_surveying)
}

/// The user's line and the name scopes around it.
#[track_caller]
pub(crate) fn here() -> Source {
    let mut source = inherited();
    source.location.get_or_insert(Location::caller());
    source
}

/// The name scopes, and the line that ops report in place of their own, if there is one.
pub(crate) fn inherited() -> Source {
    CONTEXT.with_borrow(|context| context.source.clone())
}

/// Runs `f` with every op in it reported at `source`.
pub(crate) fn at<R>(source: Source, f: impl FnOnce() -> R) -> R {
    Context {
        source,
        ..Context::current()
    }
    .enter(f)
}

/// Runs `f` with this precision for the matmuls and convolutions in it, and their derivatives.
///
/// ```
/// use traxel::{Precision, Tensor, with_precision};
///
/// // A GPU may round 257 to 256, the nearest bf16. A CPU keeps the precision of f32.
/// let x = Tensor::new(&[257f32], [1, 1]);
/// let y = with_precision(Precision::Bf16, || x.matmul(&x.ones_like()));
/// assert!((256.0..=257.0).contains(&y.item::<f32>()?));
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn with_precision<R>(precision: Precision, f: impl FnOnce() -> R) -> R {
    Context {
        precision: Some(precision),
        ..Context::current()
    }
    .enter(f)
}

/// That of the innermost scope, or else of the process.
pub(crate) fn precision() -> Precision {
    CONTEXT
        .with_borrow(|context| context.precision)
        .unwrap_or_else(crate::run::precision)
}

/// Runs `f` with `hlo`, `optimized_hlo` and `explain` answering for GPUs of this model, as many as
/// a function needs. None has to be there. Ops and calls in `f` still run where they did.
///
/// The last two use XLA's compiler for CUDA, and download it if no CUDA plugin is installed.
pub fn planning_for<R>(gpu: Gpu, f: impl FnOnce() -> R) -> R {
    Context {
        gpu: Some(gpu),
        ..Context::current()
    }
    .enter(f)
}

pub(crate) fn planned_gpu() -> Option<Gpu> {
    CONTEXT.with_borrow(|context| context.gpu)
}

/// Runs `f` with `name` added to the name scope that its ops carry into errors and into HLO.
///
/// ```
/// use traxel::{Tensor, scope};
///
/// let y = scope("encoder", || Tensor::arange(3) + Tensor::arange(4));
/// assert!(y.wait().unwrap_err().to_string().contains(", in encoder"));
/// ```
pub fn scope<R>(name: &str, f: impl FnOnce() -> R) -> R {
    let mut context = Context::current();
    context.source.scope = Some(match &context.source.scope {
        Some(outer) => format!("{outer}/{name}").into(),
        None => name.into(),
    });
    context.enter(f)
}

/// Runs a layer's body `f` in the name [`scope`] `name`. Every op in `f` reports the line of this
/// call, and not its own.
///
/// In a `#[track_caller]` method of a layer, that is the line of the model that uses the layer.
/// [`Tensor::fail`] has an example.
#[track_caller]
pub fn layer<R>(name: &str, f: impl FnOnce() -> R) -> R {
    at(here(), || scope(name, f))
}

/// Runs `f` as an imported model's node, which its ops and errors name in place of a line.
#[doc(hidden)]
#[track_caller]
pub fn node<R>(name: &Arc<str>, op: &str, f: impl FnOnce() -> Result<R>) -> Result<R> {
    let source = Source {
        node: Some(name.clone()),
        scope: Some(op.into()),
        ..here()
    };
    at(source.clone(), f).map_err(|error| error.at(&source))
}

/// Runs `f` as one instance of a map, which collectives can refer to if it has a name.
pub(crate) fn mapped<R>(name: Option<&Arc<str>>, size: usize, f: impl FnOnce() -> R) -> R {
    let mut context = Context::current();
    context.axes.extend(name.map(|name| (name.clone(), size)));
    context.enter(f)
}

/// Runs `f` as one device of a mesh.
pub(crate) fn on_mesh<R>(mesh: &Mesh, f: impl FnOnce() -> R) -> R {
    let mut context = Context::current();
    context.axes.extend_from_slice(mesh.axes());
    context.enter(f)
}

pub(crate) fn named_axes() -> NamedAxes {
    CONTEXT.with_borrow(|context| context.axes.clone())
}

/// The innermost enclosing map called `name`. That over the hosts encloses everything.
pub(crate) fn named_axis(name: &str) -> Result<Axis> {
    let axes = named_axes();
    if let Some((name, size)) = axes.iter().rfind(|(bound, _)| **bound == *name) {
        return Ok(Axis::Named {
            name: name.clone(),
            size: *size,
        });
    }
    if name == job::HOSTS {
        return Ok(Axis::Hosts { size: job::count() });
    }
    let bound: Vec<_> = axes
        .iter()
        .map(|(name, size)| format!("`{name}` of size {size}"))
        .collect();
    let note = match bound.is_empty() {
        true => "no enclosing map has a name".to_owned(),
        false => format!("the enclosing maps are {}", bound.join(", ")),
    };
    let help = format!(
        "call this inside a `pmap` or `Vmap` with `.axis_name({name:?})`, or a `shard_map` whose \
         mesh has that axis"
    );
    Err(
        Error::mismatch(format!("the axis name `{name}` is not bound"))
            .note(note)
            .help(help),
    )
}
