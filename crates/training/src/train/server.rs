//! A parameter server's step: three programs, between which the host moves gradients and weights as
//! flat vectors.

use traxel_files::weights::Named;
use traxel_hosts::Hosts;
use traxel_models::Classifier;
use traxel_tracer::{
    Bound, DType, Jit, Pmap, Result, Tensor, Tree, concatenate, eval_shape, jit, pmap, tree,
};

use super::optimizer::Exchange;
use super::programs::with;
use super::recipe::Recipe;
use super::state::{Carry, Report, State};
use crate::input::Batch;

/// The weights, the carry, and the step's report.
type Context = (Named, Carry, Report);

pub(super) struct Server {
    hosts: Hosts,
    /// It gives the mean report of this host, and a row of gradients for each device.
    gradients: Jit<(Named, Carry, Batch), (Report, Tensor)>,
    /// It runs on the server's device alone. From the optimiser's state and the sum of the
    /// gradients, it gives the next state and the weights.
    update: Pmap<(Named, Context, Tensor), (Named, Tensor)>,
    /// It gives every device the server's weights, and the next carry.
    adopt: Jit<(Context, Tensor), (Named, Carry)>,
}

impl Server {
    pub fn new<M: Classifier>(recipe: &Recipe<M>) -> Self {
        let workers = &recipe.workers;
        let gradients = with(recipe, |recipe, (weights, carry, batch)| {
            let (gradients, report) = recipe.gradients(&weights, &carry, batch);
            (recipe.workers.mean(report), pack(&gradients).expand_dims(0))
        });
        let update = with(
            recipe,
            |recipe, (optimizer, context, sum): (_, Context, Tensor)| {
                let (weights, carry, report) = context;
                let mean = unpack(&weights, &(sum / recipe.workers.size() as f64));
                let state = State {
                    weights,
                    optimizer,
                    carry,
                };
                let (weights, optimizer) = recipe.update(&state, mean, &report, Exchange::None);
                (optimizer, pack(&weights))
            },
        );
        let adopt = with(
            recipe,
            |recipe, ((weights, carry, report), flat): (Context, Tensor)| {
                (unpack(&weights, &flat), recipe.advance(carry, &report))
            },
        );
        let whole = workers.whole();
        let arguments = (&whole, &whole, workers.rows());
        let update = pmap(update).in_axes(None).out_axes(None).axis_size(1);
        Self {
            hosts: workers.hosts,
            gradients: workers.program("gradients", gradients, arguments, (&whole, workers.rows())),
            update: update
                .devices([workers.mesh.devices()[0]])
                .name("update")
                .donate([0])
                .boxed(),
            adopt: jit(adopt).name("adopt").boxed(),
        }
    }

    /// The three programs, for a state and a batch like these.
    pub fn bound(&self, state: &State, batch: Batch) -> Result<Vec<Bound>> {
        let State {
            weights,
            optimizer,
            carry,
        } = state.clone();
        let args = (weights.clone(), carry.clone(), batch);
        let (report, rows) = eval_shape(|args| self.gradients.apply(args), args.clone())?;
        let flat = Tensor::placeholder([rows.dim(-1)], DType::F32);
        let context = (weights, carry, report);
        Ok(vec![
            self.gradients.bind(args),
            self.update.bind((optimizer, context.clone(), flat.clone())),
            self.adopt.bind((context, flat)),
        ])
    }

    pub fn step(&self, state: State, batch: Batch) -> Result<(State, Report)> {
        let State {
            weights,
            mut optimizer,
            carry,
        } = state;
        let (report, rows) = self
            .gradients
            .call((weights.clone(), carry.clone(), batch))?;
        let report = sum_over_hosts(self.hosts, report, self.hosts.count())?;
        let context = (weights, carry, report.clone());
        let width = rows.dim(-1);

        let mut bytes = Vec::new();
        if let Some(sum) = self.hosts.sum_to_first(sum_of_rows(rows)?) {
            let flat;
            (optimizer, flat) = self.update.call((optimizer, context.clone(), sum.into()))?;
            bytes = flat.to_bytes()?;
        }
        let flat = Tensor::from_bytes(self.hosts.broadcast(bytes), [width], DType::F32);
        let (weights, carry) = self.adopt.call((context, flat))?;
        Ok((
            State {
                weights,
                optimizer,
                carry,
            },
            report,
        ))
    }
}

/// The sum of a tree of f32 over the hosts, divided by `divisor`, in one message.
pub(super) fn sum_over_hosts<T: Tree>(hosts: Hosts, values: T, divisor: usize) -> Result<T> {
    if hosts.count() == 1 {
        return Ok(values);
    }
    let mut numbers = Vec::new();
    for leaf in tree::leaves(&values) {
        numbers.extend(leaf.to_vec::<f32>()?);
    }
    let mut sums = hosts
        .sum(numbers)
        .into_iter()
        .map(|sum| sum / divisor as f32);
    Ok(tree::map(&values, |leaf| {
        let own: Vec<_> = sums.by_ref().take(leaf.size()).collect();
        Tensor::new(&own, leaf.shape())
    }))
}

/// All the leaves as one vector of f32.
fn pack(values: &Named) -> Tensor {
    concatenate(
        values.values().map(|leaf| leaf.flatten(0).cast(DType::F32)),
        0,
    )
}

/// Undoes [`pack`].
fn unpack(like: &Named, flat: &Tensor) -> Named {
    let mut end = 0;
    tree::map(like, |leaf| {
        let start = end;
        end += leaf.size();
        flat.slice(0, start..end)
            .reshape(leaf.shape())
            .cast(leaf.dtype())
    })
}

/// The sum of a matrix's rows, computed on the host.
fn sum_of_rows(rows: Tensor) -> Result<Vec<f32>> {
    let width = rows.dim(-1);
    let mut numbers: Vec<f32> = bytemuck::pod_collect_to_vec(&rows.to_bytes()?);
    let (sums, others) = numbers.split_at_mut(width);
    for row in others.chunks(width.max(1)) {
        for (sum, term) in sums.iter_mut().zip(row) {
            *sum += term;
        }
    }
    numbers.truncate(width);
    Ok(numbers)
}
