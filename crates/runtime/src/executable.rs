//! A compiled program, and the checks that stand between a caller's arguments and a launch.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{HostBytes, Launched, MemoryStats, RawBuffer, RawExecutable};
use crate::buffer::Hold;
use crate::error::bad_request;
use crate::session::Session;
use crate::signature::Signature;
use crate::{Buffer, Compute, DType, HostCall, Platform, Result};
use crate::{Driver, at_exit, callback, in_flight};

thread_local! {
    static LAUNCHES: Cell<u64> = const { Cell::new(0) };
}

/// How many executions this thread has launched. One over several replicas counts once.
pub fn launches() -> u64 {
    LAUNCHES.get()
}

/// A program compiled for particular devices.
pub struct Executable {
    raw: Box<dyn RawExecutable>,
    cached: bool,
    signature: Signature,
    devices: Vec<usize>,
    /// What one launch allocates.
    launch_bytes: u64,
    session: Arc<Session>,
}

impl Executable {
    pub(crate) fn new(
        raw: Box<dyn RawExecutable>,
        cached: bool,
        signature: Signature,
        devices: Vec<usize>,
        session: Arc<Session>,
    ) -> Self {
        let temp_bytes = raw.memory().map_or(0, |memory| memory.temp_bytes);
        let result_bytes = signature.results.iter().map(|shape| shape.bytes as u64);
        let launch_bytes = result_bytes
            .fold(temp_bytes, u64::saturating_add)
            .saturating_mul(devices.len() as u64);
        Self {
            raw,
            cached,
            signature,
            devices,
            launch_bytes,
            session,
        }
    }

    /// Launches a program of one replica, and returns its results, usually before they are ready.
    ///
    /// Arguments that the module aliases to results are donated: any later use is an error.
    pub fn run(&self, args: &[&Buffer]) -> Result<Vec<Buffer>> {
        let mut results = self.launch(&[args], false)?.into_iter();
        Ok(self.wrap(&mut results, self.devices[0]))
    }

    /// Launches every replica. The outer index of arguments and results is the replica.
    pub fn run_replicated(&self, args: &[Vec<&Buffer>]) -> Result<Vec<Vec<Buffer>>> {
        let args: Vec<_> = args.iter().map(Vec::as_slice).collect();
        let mut results = self.launch(&args, false)?.into_iter();
        Ok(self
            .devices
            .iter()
            .map(|&device| self.wrap(&mut results, device))
            .collect())
    }

    /// Launches a program that has host callbacks, and waits for it. `callback` runs on this
    /// thread meanwhile, for each replica's calls in their order.
    ///
    /// The inner error is `callback`'s first, after which it is not called again. That stops a
    /// program of one replica. Several run to their end, since they may wait for one another. So
    /// it is if `compute` fails, which serves the calls that have results.
    pub fn run_with_callbacks<E>(
        &self,
        args: &[Vec<&Buffer>],
        compute: Compute,
        callback: impl FnMut(HostCall) -> Result<(), E>,
    ) -> Result<Result<Vec<Vec<Buffer>>, E>> {
        self.check_replicas(args.len())?;
        let launch = |ticket| self.run_with_ticket(args, ticket);
        let stoppable = self.devices.len() == 1;
        let outcome = callback::serve(stoppable, compute, launch, callback)?;
        LAUNCHES.set(LAUNCHES.get() + 1);
        Ok(outcome)
    }

    /// Launches every replica with the ticket as its last argument, and waits until it comes back.
    fn run_with_ticket(&self, args: &[Vec<&Buffer>], ticket: u64) -> Result<Vec<Vec<Buffer>>> {
        let bytes = ticket.to_ne_bytes();
        let mut tickets = Vec::new();
        for &device in &self.devices {
            let from = HostBytes {
                bytes: &bytes,
                owner: None,
            };
            tickets.push(Buffer::upload(
                &self.session,
                DType::U64,
                &[],
                from,
                device,
            )?);
        }
        let mut args = args.to_vec();
        for (replica, ticket) in args.iter_mut().zip(&tickets) {
            replica.push(ticket);
        }
        let args: Vec<_> = args.iter().map(Vec::as_slice).collect();
        let mut results = self.launch(&args, true)?.into_iter();
        let mut replicas: Vec<_> = self
            .devices
            .iter()
            .map(|&device| self.wrap(&mut results, device))
            .collect();
        for ticket in replicas.iter_mut().filter_map(Vec::pop) {
            ticket.wait()?;
        }
        Ok(replicas)
    }

    /// If it is partitioned: for each result and device, which block that has along each axis.
    pub fn blocks(&self) -> &[Vec<Vec<usize>>] {
        &self.signature.blocks
    }

    /// Whether it was loaded from the cache on disk.
    pub fn cached(&self) -> bool {
        self.cached
    }

    /// Launches and waits `times` over, with the checks made only once: what benchmarks compare a
    /// call with.
    #[doc(hidden)]
    pub fn run_bare(&self, args: &[&Buffer], times: u64) -> Result<()> {
        self.check_replicas(1)
            .and(self.check(args, self.devices[0]))?;
        let donates = self
            .signature
            .parameters
            .iter()
            .any(|parameter| parameter.donated);
        if donates || self.signature.calls_host {
            return Err(bad_request("a bare launch has no donation or callback"));
        }
        let holds = args
            .iter()
            .map(|arg| arg.hold(false))
            .collect::<Result<Vec<_>>>()?;
        let args = holds.iter().map(Hold::raw).collect::<Result<Vec<_>>>()?;
        (0..times).try_for_each(|_| {
            let results = self.raw.launch(&args, false)?.results;
            results
                .iter()
                .zip(&self.signature.results)
                .try_for_each(|(raw, shape)| raw.wait(shape))
        })
    }

    /// What a launch needs, if the driver can tell.
    pub fn memory(&self) -> Option<MemoryStats> {
        self.raw.memory()
    }

    fn launch(
        &self,
        replicas: &[&[&Buffer]],
        with_tickets: bool,
    ) -> Result<Vec<Box<dyn RawBuffer>>> {
        self.check_replicas(replicas.len())?;
        if with_tickets != self.signature.calls_host {
            let rule =
                "`run_with_callbacks` is for programs with host callbacks, and only for them";
            return Err(bad_request(rule));
        }
        let mut holds = SmallVec::<[Hold; 8]>::new();
        for (args, &device) in replicas.iter().zip(&self.devices) {
            self.check(args, device)?;
            for (arg, parameter) in args.iter().zip(&self.signature.parameters) {
                holds.push(arg.hold(parameter.donated)?);
            }
        }
        let results = {
            let args = holds
                .iter()
                .map(Hold::raw)
                .collect::<Result<SmallVec<[_; 8]>>>()?;
            let launch = |with_fence| self.launch_and_keep(&args, with_fence);
            let window = &self.session.window;
            let bytes = self.launch_bytes;
            match self.devices.len() > 1 && self.signature.has_collectives {
                true if self.session.backend.platform() == Platform::Cpu => {
                    in_flight::alone(launch)
                }
                true => window.admit(bytes, |fenced| in_flight::in_order(|| launch(fenced))),
                false => window.admit(bytes, launch),
            }
        };
        // A program that a callback has stopped may have overwritten part of what it was donated.
        if results.is_ok() || with_tickets {
            holds.into_iter().for_each(Hold::commit);
            LAUNCHES.set(LAUNCHES.get() + 1);
        }
        results
    }

    /// On the CPU, the process must not exit before the launch ends. Only the plugin can tell when
    /// that is without waiting for it.
    fn launch_and_keep(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched> {
        let session = &self.session;
        if session.driver != Driver::Plugin || session.backend.platform() != Platform::Cpu {
            return self.launch_in_span(args, with_fence);
        }
        // A fence would add an eighth to the cost of a tiny launch.
        if !at_exit::is_any_running() && self.signature.is_tiny {
            return self.launch_in_span(args, with_fence);
        }
        let Launched { results, fence } = self.launch_in_span(args, true)?;
        let fence = fence.and_then(|fence| at_exit::wait_for(fence, session, with_fence));
        Ok(Launched { results, fence })
    }

    /// If the span is recorded, the launch is waited for, so that it shows the devices' time.
    fn launch_in_span(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched> {
        let name = &self.signature.name;
        let span = tracing::debug_span!(target: "traxel", "execute", name, devices = ?self.devices);
        let launch = |with_fence| match self.signature.has_collectives {
            true => self.raw.launch(args, with_fence),
            false => self.raw.launch_apart(args, with_fence),
        };
        if span.is_disabled() {
            return launch(with_fence);
        }
        let _span = span.entered();
        let Launched { results, fence } = launch(true)?;
        if let Some(fence) = fence {
            fence.wait();
        }
        Ok(Launched {
            results,
            fence: None,
        })
    }

    fn check_replicas(&self, given: usize) -> Result<()> {
        match self.devices.len() {
            count if count == given => Ok(()),
            count => Err(bad_request(format!(
                "the program has {count} replicas, but was given arguments for {given}"
            ))),
        }
    }

    fn check(&self, args: &[&Buffer], device: usize) -> Result<()> {
        let parameters = &self.signature.parameters;
        if args.len() != parameters.len() {
            return Err(bad_request(format!(
                "the program takes {} arguments, but was given {}",
                parameters.len() - usize::from(self.signature.calls_host),
                args.len() - usize::from(self.signature.calls_host)
            )));
        }
        for (index, (arg, parameter)) in args.iter().zip(parameters).enumerate() {
            let fault = if !Arc::ptr_eq(&arg.session, &self.session) {
                "belongs to another client".to_owned()
            } else if arg.device() != device {
                format!(
                    "is on device {}, but the program runs on device {device}",
                    arg.device()
                )
            } else if *arg.shape != parameter.shape {
                format!(
                    "is {}, but the program takes {}",
                    arg.shape, parameter.shape
                )
            } else {
                continue;
            };
            return Err(bad_request(format!("argument {index} {fault}")));
        }
        Ok(())
    }

    /// Takes one replica's results off the front of `results`.
    fn wrap(
        &self,
        results: &mut impl Iterator<Item = Box<dyn RawBuffer>>,
        device: usize,
    ) -> Vec<Buffer> {
        let results = self.signature.results.iter().zip(results);
        results
            .map(|(shape, raw)| Buffer::new(raw, shape.clone(), device, self.session.clone()))
            .collect()
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("devices", &self.devices)
            .finish_non_exhaustive()
    }
}
