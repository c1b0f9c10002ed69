//! Runs a problem's steps on a team.

use std::sync::Arc;

use traxel_layers::optim::Optimizer;
use traxel_tracer::{DType, Error, ErrorKind, Result, Static, Tensor, Tree, eval_shape, tree};

use super::problem::Work;
use super::server::Server;
use super::{Launcher, OnCompiled, Placed, Problem, Slots, State, Team};

type Start<P> = (<P as Problem>::Weights, <P as Problem>::Carry, Option<Slots<P>>);

/// A program that takes one step.
pub(crate) type Step<P> = Launcher<(State<P>, <P as Problem>::Batch), Stepped<P>>;

type Stepped<P> = (State<P>, <P as Problem>::Report);

/// The compiled steps of a [`Problem`].
///
/// A step is one launch. With a parameter server it is three, and waits.
pub struct DataParallel<P: Problem> {
    work: Arc<Work<P>>,
    start: Launcher<Start<P>, State<P>>,
    pub(crate) step: Step<P>,
    /// These two gather what is kept in slices.
    weights: Launcher<State<P>, P::Weights>,
    slots: Launcher<State<P>, Slots<P>>,
    server: Option<Server<P>>,
}

impl<P: Problem> DataParallel<P> {
    /// Compiles nothing yet.
    ///
    /// # Errors
    /// If the team has no device, or one twice.
    pub fn new(problem: P, team: &Team) -> Result<Self> {
        team.check()?;
        let work = Arc::new(Work { problem, team: team.clone() });
        let [for_start, for_step, for_weights, for_slots] = [(); 4].map(|()| work.clone());
        let start = move |(weights, carry, slots)| for_start.start(weights, carry, slots);
        let step = move |(state, batch)| for_step.step(state, batch);
        Ok(Self {
            start: Launcher::new("start", team, &[0, 1, 2], start),
            step: Launcher::new("train_step", team, &[0], step).axes((None, 0), None),
            weights: Launcher::new("weights", team, &[], move |state| for_weights.weights(&state)),
            slots: Launcher::new("optimizer_state", team, &[], move |state| {
                for_slots.slots(&state)
            }),
            server: team.needs_the_host().then(|| Server::new(&work)),
            work,
        })
    }

    /// Puts the first host's weights and carry on every device of every host. `optimizer` is a
    /// state from [`DataParallel::optimizer_state`], of any team, or else the optimiser starts anew.
    ///
    /// # Errors
    /// If a weight is not f32, or the optimiser cannot be sharded and is to be.
    pub fn start(
        &self,
        weights: P::Weights,
        carry: P::Carry,
        optimizer: Option<<P::Optimizer as Optimizer>::State<P::Weights>>,
    ) -> Result<State<P>> {
        only_f32(&weights)?;
        let is_elementwise = |carry| Static(self.work.problem.optimizer(&carry).is_elementwise());
        if self.work.team.is_sharded() && !eval_shape(is_elementwise, carry.clone())?.0 {
            return Err(Error::new(ErrorKind::Input, "this optimiser cannot be sharded")
                .note("an element's update depends on others, as with `ClipByNorm`")
                .help("use another variable update"));
        }
        let state = self.start.call(self.work.team.hosts.share((weights, carry, optimizer))?)?;
        tree::wait(&state).map(|()| state)
    }

    /// Learns from one batch. The results may reuse the memory of `state`.
    ///
    /// # Errors
    /// If the step fails to trace, to compile or to run.
    pub fn step(&self, state: State<P>, batch: Placed<P::Batch>) -> Result<(State<P>, P::Report)> {
        match &self.server {
            Some(server) => server.step(state, batch.0),
            None => self.step.call((state, batch.0)),
        }
    }

    /// The whole weights, however they are kept. Every host must call this.
    ///
    /// # Errors
    /// If they could not be gathered.
    pub fn weights(&self, state: &State<P>) -> Result<P::Weights> {
        if self.work.team.is_fully_sharded() {
            self.weights.call(state.clone())
        } else {
            Ok(state.weights.clone())
        }
    }

    /// The optimiser's state as one device would have it, for a checkpoint. Every host must call
    /// this, and the first one's result counts.
    ///
    /// # Errors
    /// If it could not be computed.
    pub fn optimizer_state(
        &self,
        state: &State<P>,
    ) -> Result<<P::Optimizer as Optimizer>::State<P::Weights>> {
        if self.work.team.is_sharded() {
            self.slots.call(state.clone())
        } else {
            Ok(state.slots.clone())
        }
    }

    /// Placeholders for what [`DataParallel::optimizer_state`] gives.
    pub(crate) fn whole_slots(&self, state: &State<P>) -> Result<Slots<P>> {
        let init = |(weights, carry)| self.work.problem.optimizer(&carry).init(&weights);
        let mut shapes = state.shapes.iter();
        let whole = tree::map(&state.weights, |it| {
            Tensor::placeholder(shapes.next().map_or(&[][..], Vec::as_slice), it.dtype())
        });
        eval_shape(init, (whole, state.carry.clone()))
    }

    pub(crate) fn problem(&self) -> &P {
        &self.work.problem
    }

    /// A step as a plain function of one device's share, for a team that does not need the host.
    pub(crate) fn arithmetic(&self) -> impl Fn(State<P>, P::Batch) -> Stepped<P> + use<P> {
        let work = self.work.clone();
        move |state, batch| work.step(state, batch)
    }

    /// Placeholders for what [`DataParallel::start`] gives.
    pub(crate) fn shapes(&self, weights: P::Weights, carry: P::Carry) -> Result<State<P>> {
        let start = |(weights, carry)| self.work.start(weights, carry, None);
        eval_shape(self.work.team.traced(start), (weights, carry))
    }

    /// The floating-point operations of a step, on this host.
    pub(crate) fn flops(&self, state: State<P>, batch: P::Batch) -> Result<u64> {
        match &self.server {
            Some(server) => server.flops(state, batch),
            None => self.step.flops(&(state, batch)),
        }
    }

    /// Compiles what a step needs. `batch` is as placed, and `share` as one device sees it.
    pub(crate) fn compile(
        &self,
        state: &State<P>,
        [batch, share]: [P::Batch; 2],
        on_compiled: OnCompiled,
    ) -> Result<()> {
        match &self.server {
            Some(server) => server.compile(state, [batch, share], on_compiled),
            None => self.step.compile(&(state.clone(), batch), on_compiled),
        }
    }
}

fn only_f32(values: &impl Tree) -> Result<()> {
    match tree::named_leaves(values).into_iter().find(|(_, leaf)| leaf.dtype() != DType::F32) {
        None => Ok(()),
        Some((path, leaf)) => {
            let title = format!("the weights must be f32, but `{path}` is {}", leaf.dtype());
            Err(Error::mismatch(title).help("keep them in f32, and cast them inside the step"))
        }
    }
}
