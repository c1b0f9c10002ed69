//! An executable, with what it takes to feed it tensors and get tensors back.

use super::array::{Array, Held, Route, upload};
use super::backend::client;
use super::plan::{Plan, compile_options};
use super::{Place, layout, memory, proof};
use crate::tensor::Value;
use crate::{Result, Tensor};
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};
use traxel_ir::{Check, Sharding, Type};
use traxel_lowering::{CallSite, Module};
use traxel_runtime::{Buffer, Compute, Executable, HostCall};

/// A launch's arguments, each for every replica in turn.
type Buffers<'a> = SmallVec<[Held<'a>; 8]>;

pub(crate) struct Compiled {
    name: Arc<str>,
    executable: Executable,
    callbacks: Arc<[CallSite]>,
    devices: Vec<usize>,
    donated: Vec<bool>,
    /// The places of an array that is whole on every device.
    whole: Arc<[Place]>,
    /// Those of each parameter; empty if all are whole.
    params: Vec<Arc<[Place]>>,
    results: Vec<Output>,
    route: Route,
    /// The check whose operands are the last results.
    check: Option<Check>,
}

struct Output {
    ty: Type,
    places: Arc<[Place]>,
    /// Only those of a program on a mesh have one, and so take later programs there.
    sharding: Option<Sharding>,
}

/// With `TRAXEL_CHECK_GPU`, a whole run on any platform shows that it compiles for that model.
fn check_for_gpu(plan: &Plan) -> Result<()> {
    let Some(name) = traxel_base::Variable::CheckGpu.get() else {
        return Ok(());
    };
    let gpu = name.to_string_lossy().parse();
    let gpu = gpu.map_err(|error: crate::Error| error.note("in TRAXEL_CHECK_GPU"))?;
    let bytes = memory::show_bytes(plan.planned_on(gpu)?.0);
    traxel_runtime::log(format_args!("`{}` needs {bytes} on each {gpu}", plan.name));
    Ok(())
}

impl Compiled {
    pub fn new(plan: &Plan) -> Result<Compiled> {
        if let Some((plan, check)) = plan.unchecked()? {
            return Ok(Compiled::new(&plan)?.checking(check));
        }
        // What is lowered depends on the client, so that starts first.
        let (client, module) = (client()?, proof::lower(plan)?);
        check_for_gpu(plan)?;
        let (devices, program) = (plan.choose_devices(module.devices())?, &plan.program);
        let compile = |plan: &Plan, module: &Module| {
            let options = plan.compile_options(module, &devices);
            client.compile(&module.to_proto(), &options)
        };
        let executable = match compile(plan, &module) {
            Ok(executable) => executable,
            Err(error) => {
                let again = proof::without_libraries((plan, &module), &error, Compiled::new);
                return again.unwrap_or_else(|| Err(plan.blame(error, compile)));
            }
        };
        let plain = Compiled::plain(&plan.name, executable, devices, program.result_types());
        let mut this = Compiled {
            callbacks: module.callbacks().into(),
            donated: plan.donated.clone(),
            ..plain
        };
        if let Some(mapping) = &plan.mapping {
            let rows = layout::rows(mapping.size, this.devices.len())?;
            let placed = |row: Type, is_mapped: bool| {
                let ty = if is_mapped { row.with_axis(0, mapping.size) } else { row };
                let places = || {
                    Place::all(&rows, &ty.shape)
                        .into_iter()
                        .zip(&this.devices)
                        .map(|(it, &to)| it.on(to))
                };
                Output {
                    places: if is_mapped { places().collect() } else { this.whole.clone() },
                    ty,
                    sharding: None,
                }
            };
            let all = |types: Vec<Type>, flags: &[bool]| {
                Vec::from_iter(types.into_iter().zip(flags).map(|(ty, &it)| placed(ty, it)))
            };
            let (params, results) = (
                all(program.param_types(), &mapping.params),
                all(program.result_types(), &mapping.results),
            );
            (this.params, this.results) =
                (params.into_iter().map(|it| it.places).collect(), results);
        }
        let Some(mesh) = plan.mesh() else { return Ok(this) };
        let chosen = |at: usize| match this.executable.blocks().get(at) {
            Some(blocks) => mesh.sharding_of(blocks),
            None => Some(mesh.sharding(())),
        };
        let chosen = Vec::from_iter((0..this.results.len()).map(chosen));
        if chosen.contains(&None) {
            // XLA has cut an axis of the mesh itself, which no spec can say.
            let pinned =
                chosen.into_iter().map(|it| it.or_else(|| Some(mesh.sharding(())))).collect();
            return Compiled::new(&Plan { pinned, ..plan.clone() });
        }
        for (result, sharding) in this.results.iter_mut().zip(chosen.into_iter().flatten()) {
            (result.places, result.sharding) =
                (Place::all(&sharding, &result.ty.shape).into(), Some(sharding));
        }
        let places = |(ty, sharding): (Type, &Option<Sharding>)| {
            sharding
                .as_ref()
                .map_or_else(|| this.whole.clone(), |it| Place::all(it, &ty.shape).into())
        };
        let params = program.param_types().into_iter().zip(&plan.shardings).map(places).collect();
        Ok(Compiled { params, route: Route::OnDevices, ..this })
    }

    /// A module that maps nothing, donates nothing and calls no host.
    pub(super) fn of_proto(
        name: &str,
        proto: &[u8],
        devices: Vec<usize>,
        results: Vec<Type>,
    ) -> Result<Compiled> {
        let executable = client()?.compile(proto, &compile_options(&devices)?)?;
        Ok(Compiled::plain(name, executable, devices, results))
    }

    fn plain(
        name: &str,
        executable: Executable,
        devices: Vec<usize>,
        results: Vec<Type>,
    ) -> Compiled {
        let whole: Arc<[_]> = devices.iter().copied().map(Place::whole).collect();
        let results = results
            .into_iter()
            .map(|ty| Output { ty, places: whole.clone(), sharding: None })
            .collect();
        let ((callbacks, donated, params), route) = (Default::default(), Route::ThroughHost);
        Compiled {
            name: name.into(),
            executable,
            callbacks,
            devices,
            donated,
            whole,
            params,
            results,
            route,
            check: None,
        }
    }

    /// The same, whose last results are the operands of `check`.
    pub(super) fn checking(self, check: Check) -> Compiled {
        Compiled { check: Some(check), ..self }
    }

    /// Each result's type, and its sharding if it runs on a mesh.
    pub fn results(&self) -> impl Iterator<Item = (&Type, Option<&Sharding>)> {
        self.results.iter().map(|result| (&result.ty, result.sharding.as_ref()))
    }

    /// The most that one device holds during a launch, if the driver can tell.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.executable.memory().map(memory::peak_bytes)
    }

    /// Whether it came from the cache on disk.
    pub fn cached(&self) -> bool {
        self.executable.cached()
    }

    fn places(&self, param: usize) -> &[Place] {
        self.params.get(param).unwrap_or(&self.whole)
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
            for (need, place) in needs.iter_mut().zip(self.places(index)) {
                if !matches!(arg.value(), Value::Array(array) if array.is_at(place)) {
                    *need = need.saturating_add(place.ty(arg.ty()).addressable_bytes()? as u64);
                }
            }
        }
        if needs.iter().all(|&need| need < least) {
            return Ok(());
        }
        memory::check(&self.name, &self.devices, &needs)
    }

    /// Launches it. A donated argument that has no other handle is used up. A program with checks is waited for.
    pub fn run(&self, args: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        let mut results = self.run_unchecked(args)?;
        if let Some(check) = &self.check {
            let operands = results.split_off(results.len() - check.operands().len());
            // The values are read only for a message.
            if operands[0].to_vec::<i32>()?.iter().any(|&code| code != 0) {
                check.verdict(&operands.iter().map(Tensor::read).collect::<Result<Vec<_>>>()?)?;
            }
        }
        Ok(results)
    }

    fn run_unchecked(&self, args: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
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
            return Ok(self.tensors(&mut [results?.into_iter()]));
        }
        let results =
            self.launch(&(0..replicas).map(|r| of_replica(r).collect()).collect::<Vec<_>>())?;
        Ok(self.tensors(&mut results.into_iter().map(Vec::into_iter).collect::<Vec<_>>()))
    }

    /// Launches a program of one device and one result, on buffers that are there.
    pub(super) fn run_on(&self, args: &[&Buffer]) -> Result<Buffer> {
        Ok(self.launch(&[args.into()])?.swap_remove(0).swap_remove(0))
    }

    /// The results, from each replica's.
    fn tensors(&self, replicas: &mut [impl Iterator<Item = Buffer>]) -> Vec<Tensor> {
        let tensor = |Output { ty, places, sharding }: &Output| {
            let buffers = replicas.iter_mut().filter_map(Iterator::next);
            let array = Array::on_devices(places.iter().cloned().zip(buffers));
            Tensor::sharded(ty.clone(), Value::Array(array), sharding.clone())
        };
        self.results.iter().map(tensor).collect()
    }

    /// A program with callbacks is waited for, and they run on this thread meanwhile.
    fn launch(&self, replicas: &[Vec<&Buffer>]) -> Result<Vec<Vec<Buffer>>> {
        if self.callbacks.is_empty() {
            return self.executable.run_replicated(replicas);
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
            Some(panicked) => error.at(panicked.source()),
            None => error,
        })?
    }

    /// Adds each replica's buffer for one argument.
    fn feed<'a>(&self, index: usize, arg: &'a Tensor, buffers: &mut Buffers<'a>) -> Result<()> {
        let places = self.places(index);
        let route = if arg.sharding().is_some() { Route::OnDevices } else { self.route };
        let kept = self.donated.get(index) == Some(&true) && arg.is_shared();
        let copies = match arg.value() {
            Value::Array(array) if !kept => {
                return array.buffers(arg.ty(), (places, route), |x| buffers.push(x));
            }
            // Whoever else holds it must not lose it, so the launch gets a copy.
            Value::Array(array) => array.copied(arg.ty(), (places, route))?,
            _ => {
                let literal = arg.read()?;
                places
                    .iter()
                    .map(|place| upload(arg.ty(), literal.shared_bytes(), place))
                    .collect::<Result<_>>()?
            }
        };
        buffers.extend(copies.into_iter().map(|copy| Held::Copy(copy.into())));
        Ok(())
    }
}
