//! An executable, with what it takes to feed it tensors and get tensors back.

use super::array::{Array, BufferRef, Route, upload};
use super::backend::client;
use super::{Machine, Place, Plan, check_devices, memory, proof};
use crate::tensor::Value;
use crate::{Error, ErrorKind, Result, Tensor};
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};
use traxel_base::{Variable, show_bytes};
use traxel_compiler::{Form, Lowered, Placement};
use traxel_ir::{Check, Mesh, Sharding, Type};
use traxel_lowering::{CallSite, Module};
use traxel_runtime::{Buffer, Compute, Executable, HostCall};

/// The error of a launch across hosts that stopped part way. The hosts match their transfers by
/// order alone, so any later one would pair with another step's.
static OUT_OF_STEP: OnceLock<Error> = OnceLock::new();

/// A launch's arguments, each for every device in turn.
type Buffers<'a> = SmallVec<[BufferRef<'a>; 8]>;

pub(crate) struct Compiled {
    name: Arc<str>,
    executable: Executable,
    callbacks: Arc<[CallSite]>,
    crosses_hosts: bool,
    devices: Vec<usize>,
    donated: Vec<bool>,
    /// For each parameter, the block that each device takes.
    params: Vec<Arc<[Place]>>,
    results: Vec<Output>,
    /// How an argument with no sharding gets to those devices.
    route: Route,
    /// The check whose operands are the last results.
    check: Option<Check>,
}

struct Output {
    ty: Type,
    places: Arc<[Place]>,
    /// Only the result of a committed program has one, which takes later programs to its mesh.
    sharding: Option<Sharding>,
}

impl Output {
    fn new(ty: Type, sharding: Sharding, is_committed: bool) -> Output {
        let places = Place::all(&sharding, &ty.shape).into();
        Output {
            ty,
            places,
            sharding: is_committed.then_some(sharding),
        }
    }
}

/// With `TRAXEL_CHECK_GPU`, a whole run on any platform shows that it compiles for that model.
fn check_for_gpu(plan: &Plan) -> Result<()> {
    let Some(name) = Variable::CheckGpu.get() else {
        return Ok(());
    };
    let gpu = name.to_string_lossy().parse();
    let gpu = gpu.map_err(|error: Error| error.note("in TRAXEL_CHECK_GPU"))?;
    let bytes = show_bytes(Machine::of(Some(gpu)).planned(plan)?.0);
    traxel_runtime::log(format_args!("`{}` needs {bytes} on each {gpu}", plan.name));
    Ok(())
}

/// The sharding of each of a plan's results. It is `None` where XLA has split an axis of the mesh
/// itself, which no spec can say.
fn result_shardings(plan: &Plan, executable: &Executable) -> Vec<Option<Sharding>> {
    let Placement {
        mesh,
        form,
        results,
        ..
    } = &plan.placement;
    if let Form::Replicas { .. } = form {
        return results.clone();
    }
    let local = mesh.local();
    let chosen = |index: usize| match executable.blocks().get(index) {
        Some(blocks) => Some(local.sharding_of(blocks)?.on(mesh)),
        None => Some(mesh.sharding(())),
    };
    (0..results.len()).map(chosen).collect()
}

/// The further results that a plan's check reads: scalars, or a row for each instance of this host.
fn check_outputs(plan: &Plan, check: &Check) -> Vec<Output> {
    let local = plan.placement.mesh.local();
    let output = |ty: Type| match &plan.placement.form {
        Form::Replicas { instances } if plan.instances() > 1 => Output::new(
            ty.with_axis(0, plan.instances()),
            instances.rows().on(&local),
            false,
        ),
        _ => Output::new(ty, local.sharding(()), false),
    };
    check.operands().into_iter().map(output).collect()
}

impl Compiled {
    pub fn new(plan: &Plan) -> Result<Compiled> {
        Compiled::for_machine(plan, &Machine::default())
    }

    pub(super) fn for_machine(plan: &Plan, machine: &Machine) -> Result<Compiled> {
        // What is lowered depends on the client, so that starts first.
        let client = client()?;
        let Lowered { module, check } = proof::lower(plan, machine)?;
        check_for_gpu(plan)?;
        check_devices(plan)?;
        let Placement {
            mesh,
            params,
            is_committed,
            ..
        } = &plan.placement;
        let compile = |module: &Module| {
            client.compile(
                &module.to_proto(),
                &machine.compile_options(module, mesh.devices()),
            )
        };
        let executable = match compile(&module) {
            Ok(executable) => executable,
            Err(error) => {
                let again = |machine: &Machine| Compiled::for_machine(plan, machine);
                return proof::without_libraries(plan, machine, &module, &error, again)
                    .unwrap_or_else(|| Err(machine.blame(plan, error, compile)));
            }
        };

        let shardings = result_shardings(plan, &executable);
        if shardings.contains(&None) {
            let mut pinned = plan.clone();
            let or_whole = |it: Option<Sharding>| Some(it.unwrap_or_else(|| mesh.sharding(())));
            pinned.placement.results = shardings.into_iter().map(or_whole).collect();
            return Compiled::for_machine(&pinned, machine);
        }
        let mut results = Vec::new();
        for (ty, sharding) in plan
            .result_types()
            .into_iter()
            .zip(shardings.into_iter().flatten())
        {
            results.push(Output::new(ty, sharding, *is_committed));
        }
        if let Some(check) = &check {
            results.extend(check_outputs(plan, check));
        }
        let places = |(ty, sharding): (Type, _)| Place::all(sharding, &ty.shape).into();
        Ok(Compiled {
            name: plan.name.clone(),
            executable,
            callbacks: module.callbacks().into(),
            crosses_hosts: plan.hosts() > 1,
            devices: mesh.devices().into(),
            donated: plan.donated.clone(),
            params: plan
                .param_types()
                .into_iter()
                .zip(params)
                .map(places)
                .collect(),
            results,
            route: if *is_committed {
                Route::OnDevices
            } else {
                Route::ThroughHost
            },
            check,
        })
    }

    /// A module for the first device, which donates nothing and calls no host. `results` do not
    /// include the operands of `check`.
    pub(super) fn of_proto(
        name: &str,
        proto: &[u8],
        mut results: Vec<Type>,
        check: Option<Check>,
    ) -> Result<Compiled> {
        let executable = client()?.compile(proto, &Machine::default().plain_options(&[0]))?;
        results.extend(check.iter().flat_map(Check::operands));
        let output = |ty| Output::new(ty, Mesh::of_device(0).sharding(()), false);
        Ok(Compiled {
            name: name.into(),
            executable,
            callbacks: Arc::default(),
            crosses_hosts: false,
            devices: vec![0],
            donated: Vec::new(),
            params: Vec::new(),
            results: results.into_iter().map(output).collect(),
            route: Route::ThroughHost,
            check,
        })
    }

    /// Each result's type, and its sharding if it runs on a mesh.
    pub fn results(&self) -> impl Iterator<Item = (&Type, Option<&Sharding>)> {
        self.results
            .iter()
            .map(|result| (&result.ty, result.sharding.as_ref()))
    }

    /// The most that one device holds during a launch, if the driver can tell.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.executable.memory().map(memory::peak_bytes)
    }

    /// Whether it came from the cache on disk.
    pub fn cached(&self) -> bool {
        self.executable.cached()
    }

    /// A module that comes from a file lists no parameters, and takes each on the first device.
    fn places(&self, param: usize) -> &[Place] {
        static FIRST: [Place; 1] = [Place::whole(0)];
        self.params.get(param).map_or(&FIRST, |places| places)
    }

    /// Refuses a launch on `args` that would not fit in memory.
    pub fn check_memory(&self, args: &[impl Borrow<Tensor>]) -> Result<()> {
        self.check_memory_from(0, args)
    }

    /// Checks the memory only if the launch needs at least `least` bytes, beside the arguments that
    /// are in place.
    fn check_memory_from(&self, least: u64, args: &[impl Borrow<Tensor>]) -> Result<()> {
        let Some(stats) = self.executable.memory() else {
            return Ok(());
        };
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

    /// Launches it. A donated argument that has no other handle is used up. A program with checks
    /// is waited for.
    pub fn run(&self, args: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        let mut results = self.run_unchecked(args)?;
        if let Some(check) = &self.check {
            let operands = results.split_off(results.len() - check.operands().len());
            // The values are read only for a message.
            if operands[0].to_vec::<i32>()?.iter().any(|&code| code != 0) {
                check.verdict(
                    &operands
                        .iter()
                        .map(Tensor::read)
                        .collect::<Result<Vec<_>>>()?,
                )?;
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
            let args: SmallVec<[_; 8]> = of_replica(0).collect();
            return Ok(self.tensors(&mut [self.executable.run(&args)?.into_iter()]));
        }
        let args: Vec<_> = (0..replicas)
            .map(|replica| of_replica(replica).collect())
            .collect();
        let mut results: Vec<_> = self
            .launch(&args)?
            .into_iter()
            .map(Vec::into_iter)
            .collect();
        Ok(self.tensors(&mut results))
    }

    /// Launches a program of one device and one result, on buffers that are there.
    pub(super) fn run_on(&self, args: &[&Buffer]) -> Result<Buffer> {
        Ok(self.launch(&[args.into()])?.swap_remove(0).swap_remove(0))
    }

    /// The results, from each replica's.
    fn tensors(&self, replicas: &mut [impl Iterator<Item = Buffer>]) -> Vec<Tensor> {
        let tensor = |Output {
                          ty,
                          places,
                          sharding,
                      }: &Output| {
            let buffers = replicas.iter_mut().filter_map(Iterator::next);
            let array = Array::on_devices(places.iter().cloned().zip(buffers));
            Tensor::sharded(ty.clone(), Value::Array(array), sharding.clone())
        };
        self.results.iter().map(tensor).collect()
    }

    fn launch(&self, replicas: &[Vec<&Buffer>]) -> Result<Vec<Vec<Buffer>>> {
        if self.callbacks.is_empty() {
            return self.executable.run_replicated(replicas);
        }
        if !self.crosses_hosts {
            return self.run_with_callbacks(replicas);
        }
        if let Some(cause) = OUT_OF_STEP.get() {
            let title = "this host is out of step with the others, since a launch failed";
            return Err(Error::new(ErrorKind::Runtime, title)
                .note(cause.to_string())
                .help("end the job, and resume it from the last checkpoint"));
        }
        self.run_with_callbacks(replicas).inspect_err(|error| {
            OUT_OF_STEP.get_or_init(|| error.clone());
        })
    }

    /// Waits for the program, and runs its callbacks on this thread meanwhile.
    fn run_with_callbacks(&self, replicas: &[Vec<&Buffer>]) -> Result<Vec<Vec<Buffer>>> {
        let mut running = None;
        let serve = |call: HostCall| {
            let site = &self.callbacks[call.number];
            running = Some(site);
            site.call(call.arrays).inspect(|()| running = None)
        };
        let failure = Arc::new(OnceLock::new());
        let first_failure = failure.clone();
        let sites = self.callbacks.clone();
        let compute: Compute = Arc::new(move |number, operands, results| {
            if first_failure.get().is_some() {
                return false;
            }
            let outcome = sites[number].compute(operands, results);
            outcome.map_err(|error| first_failure.set(error)).is_ok()
        });
        let outcome = self.executable.run_with_callbacks(replicas, compute, serve);
        if let Some(error) = failure.get() {
            return Err(error.clone());
        }
        outcome.map_err(|error| match running {
            Some(panicked) => error.at(panicked.source()),
            None => error,
        })?
    }

    /// Adds each replica's buffer for one argument.
    fn feed<'a>(&self, index: usize, arg: &'a Tensor, buffers: &mut Buffers<'a>) -> Result<()> {
        let places = self.places(index);
        let route = if arg.sharding().is_some() {
            Route::OnDevices
        } else {
            self.route
        };
        let must_survive = self.donated.get(index) == Some(&true) && arg.is_shared();
        let copies = match arg.value() {
            Value::Array(array) if !must_survive => {
                return array.buffers(arg.ty(), places, route, |buffer| buffers.push(buffer));
            }
            // Whoever else holds it must not lose it, so the launch gets a copy.
            Value::Array(array) => array.copied(arg.ty(), places, route)?,
            _ => {
                let literal = arg.read()?;
                let send = |place| upload(arg.ty(), literal.shared_bytes(), place);
                places.iter().map(send).collect::<Result<_>>()?
            }
        };
        buffers.extend(copies.into_iter().map(|copy| BufferRef::Copy(copy.into())));
        Ok(())
    }
}
