//! A parameter server's step: three programs, between which the host moves gradients and weights as flat vectors.

use std::sync::Arc;

use traxel_tracer::{DType, Result, Tensor, Tree, concatenate, eval_shape, tree};

use super::hosts::Collective;
use super::problem::Work;
use super::{Launcher, OnCompiled, Problem, Slots, State};

type Kept<P> = (<P as Problem>::Weights, <P as Problem>::Carry);

/// What the programs after the first read.
type Context<P> = (Kept<P>, <P as Problem>::Report);

/// Runs on the server. It takes the sum of the gradients, and gives the weights, both flat.
type Update<P> = Launcher<(Slots<P>, Context<P>, Tensor), (Slots<P>, Tensor)>;

type Gradients<P> = Launcher<(Kept<P>, <P as Problem>::Batch), (<P as Problem>::Report, Tensor)>;

pub(super) struct Server<P: Problem> {
    work: Arc<Work<P>>,
    gradients: Gradients<P>,
    update: Update<P>,
    adopt: Launcher<(Context<P>, Tensor), Kept<P>>,
}

fn pack(values: &impl Tree) -> Tensor {
    concatenate(tree::leaves(values).into_iter().map(|leaf| leaf.flatten(0)), 0)
}

fn unpack<T: Tree>(like: &T, flat: &Tensor) -> T {
    let mut end = 0;
    tree::map(like, |leaf| {
        end += leaf.size();
        flat.slice(0, end - leaf.size()..end).reshape(leaf.shape())
    })
}

impl<P: Problem> Server<P> {
    pub fn new(work: &Arc<Work<P>>) -> Self {
        let (team, [for_gradients, for_update, for_adopt]) =
            (&work.team, [(); 3].map(|()| work.clone()));
        let gradients = move |((weights, carry), batch)| {
            let Work { problem, team } = &*for_gradients;
            let (gradients, report) = problem.gradients(&weights, &carry, batch);
            (team.local_mean(report), pack(&gradients))
        };
        let update = move |(slots, ((weights, carry), report), sum): (_, Context<P>, Tensor)| {
            let mean = unpack(&weights, &(sum / for_update.team.size() as f64));
            let (weights, slots) = for_update.update((weights, mean), slots, &carry, &report);
            (slots, pack(&weights))
        };
        let adopt = move |(((weights, carry), report), flat): (Context<P>, Tensor)| {
            (unpack(&weights, &flat), for_adopt.problem.advance(carry, &report))
        };
        Self {
            gradients: Launcher::new("gradients", team, &[], gradients).axes((None, 0), (None, 0)),
            update: Launcher::new(
                "update",
                &team.clone().devices(&team.devices[..1]),
                &[0],
                update,
            ),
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
        let (State { weights, slots, carry, .. }, team) = (state.clone(), &self.work.team);
        self.gradients.compile(&((weights.clone(), carry.clone()), batch), on_compiled)?;
        let report =
            |(weights, carry, batch)| self.work.problem.gradients(&weights, &carry, batch).1;
        let report = eval_shape(team.traced(report), (weights.clone(), carry.clone(), share))?;

        let flat = Tensor::placeholder(
            [tree::leaves(&weights).into_iter().map(Tensor::size).sum::<usize>()],
            DType::F32,
        );
        let context = ((weights, carry), report);
        self.update.compile(&(slots, context.clone(), flat.clone()), on_compiled)?;
        self.adopt.compile(&(context, flat), on_compiled)
    }

    /// Those of the gradients, beside which an update's are few.
    pub fn flops(&self, State { weights, carry, .. }: State<P>, batch: P::Batch) -> Result<u64> {
        self.gradients.flops(&((weights, carry), batch))
    }

    pub fn step(&self, state: State<P>, batch: P::Batch) -> Result<(State<P>, P::Report)> {
        let (State { weights, mut slots, carry, shapes }, hosts) = (state, self.work.team.hosts);
        let (report, gradients) = self.gradients.call(((weights.clone(), carry.clone()), batch))?;
        let (report, width) = (hosts.sum_tree(report, hosts.count())?, gradients.dim(-1));
        let (mut numbers, context) = (floats(gradients)?, ((weights, carry), report.clone()));

        let vector = |numbers: Vec<f32>| Tensor::new(&numbers, [width]);
        let (sum, others) = numbers.split_at_mut(width);
        for other in others.chunks(width.max(1)) {
            sum.iter_mut().zip(other).for_each(|(sum, term)| *sum += term);
        }
        numbers.truncate(width);
        numbers = hosts.run(Collective::SumToFirst, numbers);
        if hosts.rank() == 0 {
            let flat;
            (slots, flat) = self.update.call((slots, context.clone(), vector(numbers)))?;
            numbers = floats(flat)?;
        }
        let (weights, carry) =
            self.adopt.call((context, vector(hosts.run(Collective::Broadcast, numbers))))?;
        Ok((State { weights, slots, carry, shapes }, report))
    }
}

/// The numbers of an f32 tensor, which is freed.
fn floats(tensor: Tensor) -> Result<Vec<f32>> {
    Ok(bytemuck::pod_collect_to_vec(&tensor.to_bytes()?))
}
