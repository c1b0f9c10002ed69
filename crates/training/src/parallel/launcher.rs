//! A `jit` or a `pmap` behind one type, so that a step is written once for any devices.

use std::time::{Duration, Instant};

use traxel_tracer::{
    Axes, Compilation, Explanation, Jit, Pmap, Result, Tree, Vmap, jit, pmap, tree,
};

use super::Team;
use super::team::AXIS;
use crate::train::Stage;

/// Is told each program's name, the time that compiling took, and where it came from.
pub(crate) type OnCompiled<'a, 'b> = &'a mut (dyn FnMut(&str, Duration, Compilation) + 'b);

/// A compiled function. Under `pmap` every device gets the whole argument and keeps the whole
/// result, unless [`Launcher::axes`] says otherwise.
pub(crate) struct Launcher<A, O> {
    name: &'static str,
    staged: Staged<A, O>,
}

enum Staged<A, O> {
    Jit(Jit<A, O>),
    Pmap(Pmap<A, O>),
}

/// `Jit` and `Pmap` have the same methods, but no trait.
macro_rules! either {
    ($launcher:expr, $method:ident($args:expr)) => {
        match &$launcher.staged {
            Staged::Jit(f) => f.$method($args),
            Staged::Pmap(f) => f.$method($args),
        }
    };
}

impl<A: Tree, O: Tree> Launcher<A, O> {
    /// `f` on the team's devices. Its results may reuse the `donated` parts of its argument.
    pub fn new(
        name: &'static str,
        team: &Team,
        donated: &[usize],
        f: impl Fn(A) -> O + Send + Sync + 'static,
    ) -> Self {
        let (donated, devices) = (donated.iter().copied(), team.devices.iter().copied());
        let staged = if team.axis().is_some() {
            let f = pmap(f).in_axes(None).out_axes(None).axis_name(AXIS).axis_size(devices.len());
            Staged::Pmap(f.devices(devices).name(name).donate(donated).boxed())
        } else {
            Staged::Jit(jit(f).name(name).donate(donated).boxed())
        };
        Self { name, staged }
    }

    /// Under `pmap`, which arguments are placed, and which results are stacked.
    pub fn axes(self, arguments: impl Into<Axes>, results: impl Into<Axes>) -> Self {
        let Staged::Pmap(f) = self.staged else { return self };
        Self { staged: Staged::Pmap(f.in_axes(arguments).out_axes(results)), ..self }
    }

    #[track_caller]
    pub fn call(&self, args: A) -> Result<O> {
        either!(self, call(args))
    }

    #[track_caller]
    pub fn compile(&self, args: &A, on_compiled: OnCompiled) -> Result<()> {
        let start = Instant::now();
        either!(self, compile(args)).map(|how| on_compiled(self.name, start.elapsed(), how))
    }

    #[track_caller]
    pub fn flops(&self, args: &A) -> Result<u64> {
        either!(self, flops(args))
    }

    #[track_caller]
    pub fn explain(&self, args: &A) -> Result<Explanation> {
        either!(self, explain(args))
    }

    #[track_caller]
    pub fn text(&self, args: &A, stage: Stage) -> Result<String> {
        match stage {
            Stage::Ir => either!(self, ir(args)),
            Stage::Hlo => either!(self, hlo(args)),
            Stage::Optimized => either!(self, optimized_hlo(args)),
        }
    }
}

impl Team {
    /// `f` as the first device would run it, with the axis bound but no devices: for its shapes.
    pub(super) fn traced<A: Tree, O: Tree>(&self, f: impl Fn(A) -> O) -> impl Fn(A) -> O {
        let map = Vmap::new(f).in_axes(None).axis_name(AXIS).axis_size(self.devices.len());
        move |args| tree::map(&map.apply(args), |stacked| stacked.index(0))
    }
}
