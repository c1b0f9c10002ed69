//! The recipe's functions as compiled programs, and the launches of one epoch in each mode.

use anyhow::Result;
use indicatif::ProgressBar;
use traxel::models::Classifier;
use traxel::random::{self, Key};
use traxel::trainer::Mode;
use traxel::transforms::Bound;
use traxel::{DType, Jit, Tensor, Tree, debug, eval_shape, jit, stack, tree};

use super::images::{Ensemble, Examples, Views};
use super::network::Network;
use super::recipe::{Epoch, Recipe, Score, State};
use crate::program::Part;

pub struct Programs {
    recipe: Recipe,
    mode: Mode,
    pub init: Jit<(Key, Examples), State>,
    epoch: Jit<(State, Epoch), (State, Score)>,
    batches: Jit<Epoch, Vec<Views>>,
    step: Jit<(State, Epoch, Views), (State, Score)>,
    pub test: Jit<(Network, Examples, Ensemble), Score>,
}

/// Arguments like those of a run, from shapes alone.
pub struct Placeholders {
    key: Key,
    train: Examples,
    pub state: State,
}

impl Programs {
    /// With a `bar`, an epoch's program moves it after each step.
    pub fn new(recipe: &Recipe, mode: Mode, bar: Option<ProgressBar>) -> Self {
        let after_step = move |number: &Tensor| {
            let Some(bar) = bar.clone() else { return };
            debug::callback(number, move |number| {
                bar.set_position(number.item::<i32>().map_or(0, |it| it as u64 + 1));
            });
        };
        Self {
            recipe: recipe.clone(),
            mode,
            init: program("init", recipe, |recipe, (key, examples)| {
                recipe.start(recipe.network(&key, &examples))
            }),
            epoch: program("train_epoch", recipe, move |recipe, (state, epoch)| {
                recipe.train(state, &epoch, &after_step)
            }),
            batches: program("shuffle", recipe, |recipe, epoch| rows_of(recipe, &epoch)),
            step: program("train_step", recipe, |recipe, (state, epoch, batch)| {
                recipe.step(state, &epoch, &batch)
            }),
            test: program("test", recipe, |recipe, (network, examples, ensemble)| {
                recipe.test(&network, &examples, &ensemble)
            }),
        }
    }

    pub fn placeholders(&self) -> Result<Placeholders> {
        let key = random::key(0);
        let train = self.examples_like(self.recipe.data.train_examples);
        let state = eval_shape(|args| self.init.apply(args), (key.clone(), train.clone()))?;
        Ok(Placeholders {
            key,
            train,
            state: self.recipe.replicated(&state),
        })
    }

    fn examples_like(&self, count: usize) -> Examples {
        self.recipe
            .replicated(&Examples::placeholder(count, self.recipe.data))
    }

    /// All that a run launches, by the names that events have for them.
    pub fn all(&self, like: &Placeholders) -> Result<Vec<(String, Bound)>> {
        let Placeholders { key, train, state } = like;
        let recipe = &self.recipe;
        let mut all = vec![("init".into(), self.init.bind((key.clone(), train.clone())))];
        for number in recipe.distinct_epochs() {
            let epoch = recipe.epoch(number, key, train);
            // Eager mode needs at least the memory that a compiled step does.
            let program = match self.mode {
                Mode::Scan => self.epoch.bind((state.clone(), epoch)),
                _ => self
                    .step
                    .bind((state.clone(), epoch.clone(), self.batch_like(&epoch)?)),
            };
            let suffix = if number > 0 { "_late" } else { "" };
            all.push((format!("{}{suffix}", program.name()), program));
        }
        let test = self.examples_like(recipe.data.test_examples);
        let ensembles = [
            ("test", Ensemble::plain()),
            ("test_augmented", Ensemble::augmented()),
        ];
        for (name, ensemble) in ensembles {
            let args = (state.network.clone(), test.clone(), ensemble);
            all.push((name.into(), self.test.bind(args)));
        }
        Ok(all)
    }

    fn batch_like(&self, epoch: &Epoch) -> Result<Views> {
        let first = |epoch| tree::map(&self.recipe.batches(&epoch), |all| all.index(0));
        Ok(self.recipe.replicated(&eval_shape(first, epoch.clone())?))
    }

    /// Launches an epoch, and gives each step's score. It does not wait.
    pub fn train(&self, mut state: State, epoch: Epoch) -> Result<(State, Score)> {
        let batches = match self.mode {
            Mode::Scan => return Ok(self.epoch.call((state, epoch))?),
            Mode::Eager => rows_of(&self.recipe, &epoch),
            _ => self.batches.call(epoch.clone())?,
        };
        let mut losses = Vec::new();
        let mut accuracies = Vec::new();
        for batch in batches {
            let score;
            (state, score) = match self.mode {
                Mode::Eager => self.recipe.step(state, &epoch, &batch),
                _ => self.step.call((state, epoch.clone(), batch))?,
            };
            losses.push(score.loss);
            accuracies.push(score.accuracy);
        }
        Ok((
            state,
            Score {
                loss: stack(losses, 0),
                accuracy: stack(accuracies, 0),
            },
        ))
    }

    /// The floating-point operations of the epoch of this number, as written.
    pub fn flops(&self, like: &Placeholders, number: usize) -> Result<u64> {
        let epoch = self.recipe.epoch(number, &like.key, &like.train);
        Ok(self.epoch.flops(&(like.state.clone(), epoch))?)
    }

    /// A part of the first epoch, for `hlo` and `explain`.
    pub fn part(self, part: Part) -> Result<Bound> {
        let Placeholders { key, train, state } = self.placeholders()?;
        let epoch = self.recipe.epoch(0, &key, &train);
        Ok(match part {
            Part::Forward => {
                let Recipe {
                    data, batch, dtype, ..
                } = self.recipe;
                let shape = [
                    batch,
                    data.shape.height,
                    data.shape.width,
                    data.shape.channels,
                ];
                let forward = |(network, images): (Network, Tensor)| {
                    network.forward(&images).cast(DType::F32)
                };
                let args = (state.network, Tensor::placeholder(shape, dtype));
                jit(forward).name("forward").bind(args)
            }
            Part::Step => {
                let batch = self.batch_like(&epoch)?;
                self.step.bind((state, epoch, batch))
            }
            Part::Epoch => self.epoch.bind((state, epoch)),
        })
    }
}

fn program<A: Tree + 'static, O: Tree + 'static>(
    name: &str,
    recipe: &Recipe,
    f: impl Fn(&Recipe, A) -> O + Send + Sync + 'static,
) -> Jit<A, O> {
    let recipe = recipe.clone();
    jit(move |args| f(&recipe, args)).name(name).boxed()
}

/// An epoch's batches, one by one.
fn rows_of(recipe: &Recipe, epoch: &Epoch) -> Vec<Views> {
    let all = recipe.batches(epoch);
    let row = |step: usize| recipe.replicated(&tree::map(&all, |it| it.index(step)));
    (0..recipe.steps()).map(row).collect()
}
