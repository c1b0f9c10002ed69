//! The speedrun as functions over tensors: its start, a step, an epoch and a test.
//!
//! The recipe and its numbers are those of Keller Jordan's airbench (`airbench94_muon`), which
//! "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (arXiv 2404.00498) explains.

use traxel::data::Outline;
use traxel::layers::{CrossEntropy, Phase, cross_entropy_each, is_correct};
use traxel::models::Classifier;
use traxel::optim::Optimizer;
use traxel::random::{self, Key};
use traxel::sharding::{Mesh, device_put};
use traxel::{DType, Scan, Tensor, Tree, grad_mut, map, scan};

use super::images::{Ensemble, Examples, Views};
use super::network::Network;
use super::optimizer::{Descent, FILTER_RATE, descent};

/// How many images the whitening is fitted to.
const WHITENING_IMAGES: usize = 5000;
/// The epochs in which the whitening's bias learns.
const WHITENING_EPOCHS: usize = 3;
const LABEL_SMOOTHING: f64 = 0.2;

#[derive(Clone)]
pub struct Recipe {
    pub data: Outline,
    pub width: usize,
    pub batch: usize,
    pub epochs: usize,
    /// Muon's first learning rate.
    pub rate: f64,
    pub dtype: DType,
    /// The steps in one turn of an epoch's loop.
    pub unroll: usize,
    /// Its one axis shares each batch.
    pub mesh: Mesh,
}

#[derive(Clone, Tree)]
pub struct State {
    pub network: Network,
    moments: <Descent as Optimizer>::State<Network>,
}

/// What stays the same through an epoch.
#[derive(Clone, Tree)]
pub struct Epoch {
    pub examples: Examples,
    key: Key,
    number: Tensor,
    /// Without the whitening's bias, the backward pass ends a layer sooner, so that is another
    /// program.
    #[tree(static)]
    trains_whitening: bool,
}

/// Means over some examples.
#[derive(Clone, Tree)]
pub struct Score {
    pub loss: Tensor,
    pub accuracy: Tensor,
}

impl Recipe {
    /// The published recipe, in f32 on the first device.
    pub fn new(data: Outline) -> traxel::Result<Self> {
        Ok(Self {
            data,
            width: 64,
            batch: 2000,
            epochs: 8,
            rate: FILTER_RATE,
            dtype: DType::F32,
            unroll: 1,
            mesh: Mesh::new([("batch", 1)])?,
        })
    }

    /// The steps in an epoch. A last partial batch is dropped.
    pub fn steps(&self) -> usize {
        self.data.train_examples / self.batch
    }

    pub fn whitening_epochs(&self) -> usize {
        WHITENING_EPOCHS.min(self.epochs)
    }

    /// The first epoch of each [kind](Epoch::trains_whitening) that the run has.
    pub fn distinct_epochs(&self) -> impl Iterator<Item = usize> {
        [0, WHITENING_EPOCHS]
            .into_iter()
            .filter(|&number| number < self.epochs)
    }

    /// A copy of `tree` on each device.
    pub fn replicated<T: Tree>(&self, tree: &T) -> T {
        device_put(tree, self.mesh.sharding(()))
    }

    /// The first weights, with the whitening fitted to the training set.
    pub fn network(&self, key: &Key, examples: &Examples) -> Network {
        let key = random::fold_in(key, u32::MAX);
        let mut network = Network::new(&key, self.data.shape, self.data.classes, self.width);
        network.fit_whitening(&examples.first(WHITENING_IMAGES));
        network
    }

    pub fn start(&self, network: Network) -> State {
        let moments = descent(self).init(&network);
        self.replicated(&State { network, moments })
    }

    /// The epoch of this number, counted from 0.
    pub fn epoch(&self, number: usize, key: &Key, examples: &Examples) -> Epoch {
        Epoch {
            examples: examples.clone(),
            key: key.clone(),
            number: Tensor::scalar(number as i32),
            trains_whitening: number < self.whitening_epochs(),
        }
    }

    /// The batches of an epoch, a row for each step.
    pub fn batches(&self, epoch: &Epoch) -> Views {
        Views::of_epoch(
            &epoch.key,
            &epoch.number,
            epoch.examples.count(),
            self.batch,
        )
    }

    pub fn step(&self, state: State, epoch: &Epoch, batch: &Views) -> (State, Score) {
        let State {
            mut network,
            mut moments,
        } = state;
        let images = self.shown(&epoch.examples, batch);
        let labels = epoch.examples.labels.index(&batch.rows);
        let ((total, logits), gradients) = grad_mut(&mut network, |network| {
            if !epoch.trains_whitening {
                network.whiten.bias = network.whiten.bias.as_ref().map(Tensor::stop_gradient);
            }
            let logits = network.forward_in(&images, Phase::Training);
            // Summed, the loss also keeps the gradients within the range of f16.
            let losses = CrossEntropy::new()
                .smoothing(LABEL_SMOOTHING)
                .each(&logits, &labels);
            (losses.sum(..), logits)
        });
        descent(self).apply(&mut network, &mut moments, gradients);
        let score = Score {
            loss: total / self.batch as f64,
            accuracy: is_correct(&logits, &labels).mean(..),
        };
        (self.replicated(&State { network, moments }), score)
    }

    /// A whole epoch, and each step's score. `after_step` is traced once, with the number of a
    /// step.
    pub fn train(
        &self,
        state: State,
        epoch: &Epoch,
        after_step: impl Fn(&Tensor),
    ) -> (State, Score) {
        let steps = (Tensor::arange(self.steps()), self.batches(epoch));
        let (state, scores) = Scan::new()
            .unroll(self.unroll)
            .apply(state, steps, |state, step| {
                let (number, batch) = step;
                let outcome = self.step(state, epoch, &batch);
                after_step(&number);
                outcome
            });
        (self.replicated(&state), scores)
    }

    /// The plain cross-entropy and the accuracy on every example.
    pub fn test(&self, network: &Network, examples: &Examples, ensemble: &Ensemble) -> Score {
        let count = examples.count();
        let batches = count.div_ceil(self.batch);
        let batch = count.div_ceil(batches).next_multiple_of(self.mesh.size());
        // The last example fills the last batch.
        let rows = Tensor::arange(batches * batch).minimum(count as i32 - 1);
        let logits = map(rows.reshape([batches, batch]), |rows| {
            let zeros = Tensor::zeros([batch, self.data.classes], DType::F32);
            let add_view = |sum: Tensor, view: Ensemble| {
                let views = Views {
                    rows: rows.clone(),
                    shifts: view.shift.broadcast_to([batch, 2]),
                    flips: view.flip.broadcast_to([batch]),
                };
                let logits = network.forward(&self.shown(examples, &views));
                (sum + logits.cast(DType::F32) * view.weight, ())
            };
            scan(zeros, ensemble.clone(), add_view).0
        });
        let logits = logits.reshape((-1, self.data.classes)).slice(0, ..count);
        Score {
            loss: cross_entropy_each(&logits, &examples.labels).mean(..),
            accuracy: is_correct(&logits, &examples.labels).mean(..),
        }
    }

    /// The network's input, with a share of the batch on each device.
    fn shown(&self, examples: &Examples, views: &Views) -> Tensor {
        let views = device_put(views, self.mesh.sharding("batch"));
        examples.show(&views).cast(self.dtype)
    }
}
