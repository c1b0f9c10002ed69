//! An executable, with what it takes to feed it tensors and get tensors back.

use super::array::{Array, Held, Place, upload};
use super::backend::{client, from_runtime};
use super::plan::{Mapping, Plan, compile_options};
use super::{eager, memory};
use crate::tensor::Value;
use crate::{Result, Tensor};
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};
use traxel_ir::Type;
use traxel_lowering::CallSite;
use traxel_runtime::{Buffer, Compute, Executable, HostCall};

/// A launch's arguments, each for every replica in turn.
type Buffers<'a> = SmallVec<[Held<'a>; 8]>;

pub(crate) struct Compiled {
    name: Arc<str>,
    executable: Executable,
    callbacks: Arc<[CallSite]>,
    devices: Vec<usize>,
    donated: Vec<bool>,
    mapping: Option<Mapping>,
    /// The results' types, with the leading axis of those that are stacked.
    results: Vec<Type>,
}

/// With `TRAXEL_CHECK_GPU`, a whole run on any platform shows that it compiles for that model.
fn check_for_gpu(plan: &Plan) -> Result<()> {
    let Some(name) = std::env::var_os("TRAXEL_CHECK_GPU").filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let gpu = name.to_string_lossy().parse();
    let gpu = gpu.map_err(|error| from_runtime(error).note("in TRAXEL_CHECK_GPU"))?;
    let bytes = memory::show_bytes(plan.peak_bytes_on(gpu)?);
    traxel_runtime::log(format_args!("`{}` needs {bytes} on each {gpu}", plan.name));
    Ok(())
}

impl Compiled {
    pub fn new(plan: &Plan) -> Result<Compiled> {
        // What is lowered depends on the client, so that starts first.
        let (module, replicas) = client().and_then(|_| plan.lower())?;
        check_for_gpu(plan)?;
        let mut results = plan.program.result_types();
        if let Some(mapping) = &plan.mapping {
            for (ty, _) in results.iter_mut().zip(&mapping.results).filter(|(_, stacked)| **stacked)
            {
                *ty = ty.with_axis(0, mapping.size);
            }
        }
        let (devices, callbacks) = (plan.choose_devices(replicas)?, module.callbacks().into());
        let plain = Compiled::of_proto(&plan.name, &module.to_proto(), devices, results)?;
        Ok(Compiled {
            callbacks,
            donated: plan.donated.clone(),
            mapping: plan.mapping.clone(),
            ..plain
        })
    }

    /// A module that maps nothing, donates nothing and calls no host.
    pub(super) fn of_proto(
        name: &str,
        proto: &[u8],
        devices: Vec<usize>,
        results: Vec<Type>,
    ) -> Result<Compiled> {
        let executable =
            client()?.compile(proto, &compile_options(&devices)?).map_err(from_runtime)?;
        let (callbacks, donated, mapping) = Default::default();
        Ok(Compiled {
            name: name.into(),
            executable,
            callbacks,
            devices,
            donated,
            mapping,
            results,
        })
    }

    /// The most that one device holds during a launch, if the driver can tell.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.executable.memory().map(memory::peak_bytes)
    }

    /// Whether it came from the cache on disk.
    pub fn cached(&self) -> bool {
        self.executable.cached()
    }

    /// Where each replica has its part of an array that is split by rows, or of one that is not.
    fn places(&self, split: bool) -> impl Iterator<Item = Place> {
        let rows = self.mapping.as_ref().filter(|_| split).map(|mapping| mapping.size);
        let place = move |(replica, &device): (usize, _)| Place {
            row: rows.map(|rows| replica * rows / self.devices.len()),
            device,
        };
        self.devices.iter().enumerate().map(place)
    }

    fn param_places(&self, index: usize) -> impl Iterator<Item = Place> {
        self.places(self.mapping.as_ref().is_some_and(|mapping| mapping.params[index]))
    }

    /// Refuses a launch on `args` that would not fit in memory.
    pub fn check_memory(&self, args: &[impl Borrow<Tensor>]) -> Result<()> {
        self.check_memory_from(0, args)
    }

    /// The same, if it needs at least so many bytes beside the arguments that are in place.
    fn check_memory_from(&self, least: u64, args: &[impl Borrow<Tensor>]) -> Result<()> {
        let Some(stats) = self.executable.memory() else { return Ok(()) };
        let mut needs = vec![memory::working_bytes(stats); self.devices.len()];
        for (index, arg) in args.iter().map(Borrow::borrow).enumerate() {
            for (need, place) in needs.iter_mut().zip(self.param_places(index)) {
                if !matches!(arg.value(), Value::Array(array) if array.is_at(place)) {
                    let parts = place.row.map_or(1, |_| arg.ty().shape[0]);
                    *need = need.saturating_add((arg.ty().addressable_bytes()? / parts) as u64);
                }
            }
        }
        if needs.iter().all(|&need| need < least) {
            return Ok(());
        }
        memory::check(&self.name, &self.devices, &needs)
    }

    /// Launches it. A donated argument that has no other handle is used up.
    pub fn run(&self, args: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        if self.peak_bytes() >= Some(memory::WORTH_CHECKING) {
            self.check_memory_from(memory::WORTH_CHECKING, args)?;
        }
        let replicas = self.devices.len();
        let mut buffers = Buffers::with_capacity(args.len() * replicas);
        for (index, arg) in args.iter().enumerate() {
            self.feed(index, arg.borrow(), &mut buffers)?;
        }
        let of_replica = |replica| buffers.iter().skip(replica).step_by(replicas).map(|x| &**x);
        if replicas == 1 && self.callbacks.is_empty() {
            let results = self.executable.run(&of_replica(0).collect::<SmallVec<[_; 8]>>());
            return Ok(self.tensors(&mut [results.map_err(from_runtime)?.into_iter()]));
        }
        let results =
            self.launch(&(0..replicas).map(|r| of_replica(r).collect()).collect::<Vec<_>>())?;
        Ok(self.tensors(&mut results.into_iter().map(Vec::into_iter).collect::<Vec<_>>()))
    }

    /// The results, from each replica's.
    fn tensors(&self, replicas: &mut [impl Iterator<Item = Buffer>]) -> Vec<Tensor> {
        let tensor = |(index, ty): (usize, &Type)| {
            let places =
                self.places(self.mapping.as_ref().is_some_and(|mapping| mapping.results[index]));
            let buffers = replicas.iter_mut().filter_map(Iterator::next);
            Tensor::of(ty.clone(), Value::Array(Array::on_devices(places.zip(buffers))))
        };
        self.results.iter().enumerate().map(tensor).collect()
    }

    /// A program with callbacks is waited for, and they run on this thread meanwhile.
    fn launch(&self, replicas: &[Vec<&Buffer>]) -> Result<Vec<Vec<Buffer>>> {
        if self.callbacks.is_empty() {
            return self.executable.run_replicated(replicas).map_err(from_runtime);
        }
        let mut running = None;
        let serve = |call: HostCall| {
            let site = &self.callbacks[call.number];
            running = Some(site);
            site.call(call.arrays).inspect(|()| running = None)
        };
        let (failure, sites) = (Arc::new(OnceLock::new()), self.callbacks.clone());
        let first = failure.clone();
        let compute: Compute = Arc::new(move |number, operands, results| {
            first.get().is_none()
                && sites[number]
                    .compute(operands, results)
                    .map_err(|error| first.set(error))
                    .is_ok()
        });
        let outcome = self.executable.run_with_callbacks(replicas, compute, serve);
        failure.get().cloned().map_or(Ok(()), Err)?;
        outcome.map_err(|error| match running {
            Some(panicked) => from_runtime(error).at(panicked.source()),
            None => from_runtime(error),
        })?
    }

    /// Adds each replica's buffer for one argument.
    fn feed<'a>(&self, index: usize, arg: &'a Tensor, buffers: &mut Buffers<'a>) -> Result<()> {
        let places = || self.param_places(index);
        let kept = self.donated.get(index) == Some(&true) && arg.is_shared();
        match arg.value() {
            Value::Array(array) if !kept => array.buffers(arg.ty(), places(), |x| buffers.push(x)),
            // Whoever else holds it must not lose it, so the launch gets a copy.
            Value::Array(array) if places().all(|place| array.is_at(place)) => {
                let first = buffers.len();
                array.buffers(arg.ty(), places(), |x| buffers.push(x))?;
                buffers[first..].iter_mut().zip(places()).try_for_each(|(buffer, place)| {
                    let ty =
                        place.row.map_or_else(|| arg.ty().clone(), |_| arg.ty().without_axis(0));
                    let copies = eager::identity(ty, place.device)?.executable.run(&[buffer]);
                    *buffer = Held::Copy(Arc::new(copies.map_err(from_runtime)?.remove(0)));
                    Ok(())
                })
            }
            _ => {
                let literal = arg.read()?;
                places().try_for_each(|place| {
                    upload(arg.ty(), literal.bytes(), place)
                        .map(|x| buffers.push(Held::Copy(x.into())))
                })
            }
        }
    }
}
