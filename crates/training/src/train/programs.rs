//! The programs of a training run, made from shapes alone. They can be printed, compiled and
//! refused for their memory before any weight or image exists.

use traxel_data::{ImageShape, Outline};
use traxel_files::weights::{Named, check_paths};
use traxel_layers::metrics::merge;
use traxel_layers::sum_of_squares;
use traxel_models::{Classifier, Layout};
use traxel_tracer::random::Key;
use traxel_tracer::sharding::{Rules, Slices};
use traxel_tracer::{Bound, DType, Error, ErrorKind, Jit, Result, Tensor};
use traxel_tracer::{eval_shape, fori_loop, jit, scan, tree};

use super::optimizer::Exchange;
use super::recipe::Recipe;
use super::server::Server;
use super::state::{Carry, Report, Scores, State};
use super::workers::{AXES, Workers};
use super::{Mode, TrainOptions};
use crate::input::Batch;

/// The most examples that testing takes at once.
const MAX_TEST_BATCH: usize = 1000;

pub(super) struct Programs<M: Classifier> {
    pub recipe: Recipe<M>,
    /// Where each leaf of the state is.
    pub layout: Rules,
    pub start: Jit<(Named, Carry), State>,
    pub step: Jit<(State, Batch), (State, Report)>,
    /// It takes the whole training set.
    pub epoch: Jit<(State, Batch), State>,
    /// It also takes how many steps to run, so that one program serves pieces of every length, and
    /// they agree to the bit.
    pub piece: Jit<(State, Batch, Tensor), State>,
    pub server: Option<Server>,
    /// It gathers fully sharded weights.
    pub weights: Jit<Named, Named>,
    pub shuffle: Jit<(Key, Tensor), Tensor>,
    pub rows: Jit<(Batch, Tensor), Batch>,
    /// It runs on this host alone, since the hosts may have different numbers of batches.
    pub test: Jit<(Named, Carry, Scores, Batch), Scores>,
    /// It gives the sum of the weights' squares, and the learning rate.
    pub gauges: Jit<(Named, Carry), [Tensor; 2]>,
    /// Placeholders for the state, laid out as it will be.
    like: State,
}

impl<M: Classifier> Programs<M> {
    /// `layout` is that of the batches.
    pub fn new(like: &M, data: Outline, options: &TrainOptions, layout: Layout) -> Result<Self> {
        options.check(data)?;
        check_paths(like)?;
        // The model may be on any devices, which the programs must not follow.
        let like = eval_shape(|model| model, like.clone())?;
        let like = tree::map(&like, |leaf| {
            Tensor::placeholder(leaf.shape(), leaf.dtype())
        });
        let workers = Workers::new(options)?;
        let recipe = Recipe {
            like,
            options: options.clone(),
            data,
            layout,
            workers,
        };
        check_logits(&recipe)?;

        let (weights, statistics) = recipe.split(&recipe.like);
        let pixels = vec![0.0; data.shape.channels];
        let carry = recipe.carry(statistics, [&pixels; 2]);
        let state = eval_shape(
            |(weights, carry)| recipe.whole_start(weights, carry),
            (weights, carry),
        )?;
        Ok(Self::of(recipe, &state))
    }

    fn of(recipe: Recipe<M>, like: &State) -> Self {
        let workers = &recipe.workers;
        let whole = Rules::from(workers.whole());
        let sliced_if = |is_sliced: bool, leaves: &Named| match is_sliced {
            true => Slices::new(leaves, AXES).rules(&workers.mesh),
            false => whole.clone(),
        };
        let kept_weights = sliced_if(workers.slices_weights(), &like.weights);
        let optimizer = sliced_if(workers.exchange() == Exchange::Sliced, &like.optimizer);
        let layout = Rules::from([&kept_weights, &optimizer, &whole]);
        let local = workers.local.sharding(());
        let test_layout = (&local, &local, &local, workers.local.sharding(AXES));

        let start = with(&recipe, |recipe, (weights, carry)| {
            recipe.start(weights, carry)
        });
        let step = with(&recipe, |recipe, (state, batch)| recipe.step(state, batch));
        let epoch = with(&recipe, epoch);
        let piece = with(&recipe, piece);
        let weights = with(&recipe, |recipe, kept| recipe.whole_weights(&kept));
        let shuffle = with(&recipe, |recipe, (key, epoch)| recipe.shuffle(&key, &epoch));
        let rows = |(data, rows): (Batch, Tensor)| tree::map(&data, |all| all.index(&rows));
        let test = with(&recipe, |recipe, (weights, carry, scores, batch)| {
            merge(&scores, &recipe.evaluate(&weights, &carry, batch))
        });
        let gauges = with(&recipe, |recipe, (weights, carry): (Named, _)| {
            [sum_of_squares(&weights), recipe.rate(&carry)]
        });
        Self {
            start: workers
                .program("start", start, &whole, &layout)
                .donate([0, 1]),
            step: workers
                .program(
                    "train_step",
                    step,
                    (&layout, workers.rows()),
                    (&layout, &whole),
                )
                .donate([0]),
            epoch: workers
                .program("train_epoch", epoch, (&layout, &whole), &layout)
                .donate([0]),
            piece: workers
                .program("train_steps", piece, (&layout, &whole, &whole), &layout)
                .donate([0]),
            server: workers.has_server().then(|| Server::new(&recipe)),
            weights: workers.program("weights", weights, &kept_weights, &whole),
            shuffle: jit(shuffle).name("shuffle").boxed(),
            rows: jit(rows).name("rows").boxed(),
            test: workers.program("test", test, test_layout, &local),
            gauges: jit(gauges).name("gauges").boxed(),
            like: workers.place(like, &layout),
            layout,
            recipe,
        }
    }

    /// The network on one device's share of a batch of normalised images.
    pub fn bound_forward(&self) -> Bound {
        jit(forward::<M>)
            .name("forward")
            .bind(forward_arguments(&self.recipe))
    }

    /// A step as one program, which a parameter server does not use.
    pub fn bound_step(&self) -> Bound {
        self.step.bind((self.like.clone(), self.batch_like()))
    }

    pub fn bound_epoch(&self) -> Bound {
        self.epoch
            .bind((self.like.clone(), self.training_set_like()))
    }

    /// The programs that one step launches.
    pub fn for_a_step(&self) -> Result<Vec<Bound>> {
        match &self.server {
            Some(server) => server.bound(&self.like, self.batch_like()),
            None => Ok(vec![self.bound_step()]),
        }
    }

    /// The programs that an epoch launches, if it is taken whole or else in pieces.
    pub fn for_training(&self, in_pieces: bool) -> Result<Vec<Bound>> {
        let number = Tensor::scalar(0);
        if self.recipe.is_resident() {
            let piece = || {
                self.piece
                    .bind((self.like.clone(), self.training_set_like(), number))
            };
            return Ok(vec![if in_pieces {
                piece()
            } else {
                self.bound_epoch()
            }]);
        }
        let mut programs = self.for_a_step()?;
        if self.recipe.options.mode != Mode::Eager {
            programs.push(
                self.shuffle
                    .bind((self.like.carry.key.clone(), Tensor::scalar(0))),
            );
        }
        Ok(programs)
    }

    pub fn bound_test(&self) -> Bound {
        let workers = &self.recipe.workers;
        let weights = workers.place(&self.recipe.split(&self.recipe.like).0, workers.whole());
        let batch = self.place_test_batch(&self.examples_like(self.test_batch()));
        self.test
            .bind((weights, self.like.carry.clone(), self.no_scores(), batch))
    }

    /// What the scores of a test are added to.
    pub fn no_scores(&self) -> Scores {
        let workers = &self.recipe.workers;
        workers.place(&Scores::default(), workers.local.sharding(()))
    }

    pub fn place_test_batch(&self, batch: &Batch) -> Batch {
        let workers = &self.recipe.workers;
        workers.place(batch, workers.local.sharding(AXES))
    }

    /// This host's examples in a launch of a test. Equal batches leave the least padding. They are
    /// at most four training batches, so that a smaller batch makes testing need less memory too.
    pub fn test_batch(&self) -> usize {
        let Recipe {
            workers,
            options,
            data,
            ..
        } = &self.recipe;
        let most = (MAX_TEST_BATCH / workers.devices()).clamp(1, 4 * options.share());
        let each_device = data.test_examples.div_ceil(workers.size());
        each_device.div_ceil(each_device.div_ceil(most)) * workers.devices()
    }

    /// Placeholders for a training batch on its devices.
    pub fn batch_like(&self) -> Batch {
        let Recipe {
            workers, options, ..
        } = &self.recipe;
        workers.place_share(&self.examples_like(options.share() * workers.devices()))
    }

    fn training_set_like(&self) -> Batch {
        let Recipe { workers, data, .. } = &self.recipe;
        workers.place(&self.examples_like(data.train_examples), workers.whole())
    }

    fn examples_like(&self, count: usize) -> Batch {
        let Recipe { data, layout, .. } = &self.recipe;
        let pixel = if data.has_floats {
            DType::F32
        } else {
            DType::U8
        };
        let images = Tensor::placeholder(images_shape(data, *layout, count), pixel);
        Batch::new(images, Tensor::placeholder([count], DType::I32))
    }
}

/// `f`, with a recipe of its own.
pub(super) fn with<M: Classifier, A, O, F: Fn(&Recipe<M>, A) -> O + Send + Sync + 'static>(
    recipe: &Recipe<M>,
    f: F,
) -> impl Fn(A) -> O + Send + Sync + use<M, A, O, F> {
    let recipe = recipe.clone();
    move |args| f(&recipe, args)
}

/// The rows of each step of the epoch that the state is in.
fn order<M: Classifier>(recipe: &Recipe<M>, state: &State) -> Tensor {
    let Carry { key, step, .. } = &state.carry;
    recipe.shuffle(key, &step.floor_divide(recipe.steps() as i32))
}

fn epoch<M: Classifier>(recipe: &Recipe<M>, (state, data): (State, Batch)) -> State {
    let order = order(recipe, &state);
    let step = |state, rows| (recipe.step(state, recipe.gather(&data, &rows)).0, ());
    scan(state, order, step).0
}

fn piece<M: Classifier>(recipe: &Recipe<M>, (state, data, count): (State, Batch, Tensor)) -> State {
    let order = order(recipe, &state);
    let first = &state.carry.step % recipe.steps() as i32;
    let step = |index, state| {
        recipe
            .step(state, recipe.gather(&data, &order.index(&index)))
            .0
    };
    fori_loop(&first, &first + count, state, step)
}

fn forward<M: Classifier>((model, images): (M, Tensor)) -> Tensor {
    model.forward(&images)
}

fn forward_arguments<M: Classifier>(recipe: &Recipe<M>) -> (M, Tensor) {
    let Recipe {
        like,
        options,
        data,
        ..
    } = recipe;
    let shape = images_shape(data, like.layout(), options.share());
    (like.clone(), Tensor::placeholder(shape, options.dtype))
}

fn images_shape(data: &Outline, layout: Layout, count: usize) -> [usize; 4] {
    let ImageShape {
        height,
        width,
        channels,
    } = data.shape;
    layout.shape([count, height, width, channels])
}

/// Too few logits would show only later, as a loss of NaN.
fn check_logits<M: Classifier>(recipe: &Recipe<M>) -> Result<()> {
    let expected = [recipe.options.share(), recipe.data.classes];
    let logits = eval_shape(forward, forward_arguments(recipe))?;
    if **logits.shape() == expected {
        return Ok(());
    }
    Err(
        Error::new(ErrorKind::Input, "the model does not fit the data")
            .note(format!(
                "its logits are {:?}, not {expected:?}",
                &logits.shape()[..]
            ))
            .help("a model gives each image one logit for each class"),
    )
}
