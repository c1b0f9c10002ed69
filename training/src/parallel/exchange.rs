//! A step in three programs, between which the host moves gradients and weights as flat vectors.

use std::sync::Arc;

use traxel_tracer::{DType, Result, Tensor, eval_shape, tree};

use super::hosts::Collective;
use super::packing::{columns, pack, unpack};
use super::problem::Work;
use super::{Launcher, OnCompiled, Problem, Slots, State, VariableUpdate};

type Kept<P> = (<P as Problem>::Weights, <P as Problem>::Carry);

/// What the programs after the first read.
type Context<P> = (Kept<P>, <P as Problem>::Report);

/// Runs on the owners. It takes the sum of the gradients, and gives the weights, both flat.
type Update<P> = Launcher<(Slots<P>, Context<P>, Tensor), (Slots<P>, Tensor)>;

type Gradients<P> = Launcher<(Kept<P>, <P as Problem>::Batch), (<P as Problem>::Report, Tensor)>;

pub(super) struct Exchange<P: Problem> {
    work: Arc<Work<P>>,
    gradients: Gradients<P>,
    update: Update<P>,
    adopt: Launcher<(Context<P>, Tensor), Kept<P>>,
}

impl<P: Problem> Exchange<P> {
    pub fn new(work: &Arc<Work<P>>) -> Self {
        let (team, parts) = (&work.team, work.parts());
        let (serves, sharded) = (team.update == VariableUpdate::ParameterServer, team.is_sharded());
        // Only a server gets every device's own gradients.
        let terms = if serves { team.size() } else { team.hosts.count() };
        let [for_gradients, for_update, for_adopt] = [(); 3].map(|()| work.clone());

        let gradients = move |((weights, carry), batch)| {
            let Work { problem, team } = &*for_gradients;
            let (gradients, report) = problem.gradients(&weights, &carry, batch);
            let flat = pack(&gradients, parts);
            (team.local_mean(report), if serves { flat } else { team.local_mean(flat) })
        };
        let update = move |(slots, ((weights, carry), report), sum): (_, Context<P>, Tensor)| {
            let mean = sum / terms as f64;
            let own = match sharded {
                true => (for_update.own(&weights), columns(&weights, &mean, parts)),
                false => (weights.clone(), unpack(&weights, &mean, 1)),
            };
            let (weights, slots) = for_update.update(own, slots, &carry, &report);
            (slots, pack(&weights, 1))
        };
        let adopt = move |(((weights, carry), report), flat): (Context<P>, Tensor)| {
            (unpack(&weights, &flat, parts), for_adopt.problem.advance(carry, &report))
        };
        let owners = if serves { team.clone().devices(&team.devices[..1]) } else { team.clone() };
        let (served, sliced) = (serves.then_some(0), sharded.then_some(0));
        Self {
            gradients: Launcher::new("gradients", team, &[], gradients)
                .axes((None, 0), (None, served)),
            update: Launcher::new("update", &owners, &[0], update)
                .axes((None, None, sliced), (None, sliced)),
            adopt: Launcher::new("adopt", team, &[], adopt),
            work: work.clone(),
        }
    }

    /// Compiles the programs. `batch` is as placed, and `share` as one device sees it.
    pub fn compile(
        &self,
        state: &State<P>,
        [batch, share]: [P::Batch; 2],
        on_compiled: OnCompiled,
    ) -> Result<()> {
        let (State { weights, slots, carry }, team) = (state.clone(), &self.work.team);
        self.gradients.compile(&((weights.clone(), carry.clone()), batch), on_compiled)?;
        let report =
            |(weights, carry, batch)| self.work.problem.gradients(&weights, &carry, batch).1;
        let report = eval_shape(team.traced(report), (weights.clone(), carry.clone(), share))?;

        let parts = self.work.parts();
        let width = tree::leaves(&weights).iter().map(|leaf| leaf.size().div_ceil(parts)).sum();
        let sum = match team.is_sharded() {
            true => team.placed_shape(width, &[], DType::F32),
            false => Tensor::placeholder([width], DType::F32),
        };
        let context = ((weights, carry), report);
        self.update.compile(&(slots, context.clone(), sum), on_compiled)?;
        self.adopt.compile(&(context, Tensor::placeholder([parts, width], DType::F32)), on_compiled)
    }

    /// Those of the gradients, beside which an update's are few.
    pub fn flops(&self, State { weights, carry, .. }: State<P>, batch: P::Batch) -> Result<u64> {
        self.gradients.flops(&((weights, carry), batch))
    }

    pub fn step(&self, state: State<P>, batch: P::Batch) -> Result<(State<P>, P::Report)> {
        let (State { weights, mut slots, carry }, team) = (state, &self.work.team);
        let (hosts, parts) = (team.hosts, self.work.parts());
        let (report, gradients) = self.gradients.call(((weights.clone(), carry.clone()), batch))?;
        let (report, width) = (hosts.sum_tree(report, hosts.count())?, gradients.dim(-1));
        let (mut numbers, context) = (floats(gradients)?, ((weights, carry), report.clone()));

        let vector = |numbers: Vec<f32>| Tensor::new(&numbers, [numbers.len()]);
        let matrix = |numbers: Vec<f32>| Tensor::new(&numbers, [parts, width]);
        let mut flat;
        match team.update {
            VariableUpdate::Replicated => {
                let sum = vector(hosts.run(Collective::Sum, numbers));
                (slots, flat) = self.update.call((slots, context.clone(), sum))?;
            }
            VariableUpdate::Sharded => {
                let sum = team.place(&vector(hosts.run(Collective::SumScatter, numbers))).0;
                (slots, flat) = self.update.call((slots, context.clone(), sum))?;
                flat = matrix(hosts.run(Collective::Gather, floats(flat)?));
            }
            VariableUpdate::ParameterServer => {
                let (sum, others) = numbers.split_at_mut(width);
                for other in others.chunks(width.max(1)) {
                    sum.iter_mut().zip(other).for_each(|(sum, term)| *sum += term);
                }
                numbers.truncate(width);
                numbers = hosts.run(Collective::SumToFirst, numbers);
                if hosts.rank() == 0 {
                    (slots, flat) = self.update.call((slots, context.clone(), vector(numbers)))?;
                    numbers = floats(flat)?;
                }
                numbers.resize(width, 0.0);
                flat = matrix(hosts.run(Collective::Broadcast, numbers));
            }
        }
        let (weights, carry) = self.adopt.call((context, flat))?;
        Ok((State { weights, slots, carry }, report))
    }
}

/// The numbers of an f32 tensor, which is freed.
pub(super) fn floats(tensor: Tensor) -> Result<Vec<f32>> {
    Ok(bytemuck::pod_collect_to_vec(&tensor.to_bytes()?))
}
