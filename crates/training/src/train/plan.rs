//! The programs of a training run, made from shapes alone. They can be printed, compiled and
//! refused for their memory before any weight or image exists.

use std::fmt;
use std::time::Duration;

use traxel_data::{ImageShape, Outline};
use traxel_files::weights::Named;
use traxel_layers::metrics::merge;
use traxel_layers::sum_of_squares;
use traxel_models::{Classifier, Layout};
use traxel_tracer::random::Key;
use traxel_tracer::{Compilation, DType, Error, ErrorKind, Explanation, Result, Tensor};
use traxel_tracer::{eval_shape, fori_loop, scan, tree};

use super::recipe::{Carry, Recipe, Scores};
use super::{Mode, TrainOptions};
use crate::input::Batch;
use crate::parallel::{self, DataParallel, Launcher, OnCompiled, Team};

/// The most examples that testing takes at once.
const MAX_TEST_BATCH: usize = 1000;

/// A part of training that can be printed as a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Part {
    /// The network on one device's share of a batch of normalised images.
    Forward,
    /// One step: preparing a batch, the gradient and the update.
    Step,
    /// The shuffle, and a scan of all the steps.
    Epoch,
}

/// How far along the pipeline a program is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// traxel's own IR.
    Ir,
    /// The HLO that XLA is given.
    Hlo,
    /// The HLO after XLA's passes. Only this stage needs a driver.
    Optimized,
}

pub(super) type State<M> = parallel::State<Recipe<M>>;

/// The programs that train a model of some shape on data of some shape.
pub struct Plan<M: Classifier> {
    pub(super) parallel: DataParallel<Recipe<M>>,
    /// These two take the whole training set. The second also takes how many steps to run, so
    /// that one program serves pieces of every length, and they agree to the bit.
    pub(super) epoch: Launcher<(State<M>, Batch), State<M>>,
    pub(super) piece: Launcher<(State<M>, Batch, Tensor), State<M>>,
    pub(super) shuffle: Launcher<(Key, Tensor), Tensor>,
    pub(super) rows: Launcher<(Batch, Tensor), Batch>,
    pub(super) test: Launcher<(Named, Carry, Scores, Batch), Scores>,
    /// The sum of the weights' squares, and the rate.
    pub(super) gauges: Launcher<(Named, Carry), [Tensor; 2]>,
    /// Placeholders.
    state: State<M>,
}

/// Calls a method of a part's program, whose type depends on the part, with its placeholders.
macro_rules! of_part {
    ($plan:expr, $part:expr, $method:ident($($more:expr)?)) => {{
        let (plan, state) = ($plan, $plan.state.clone());
        match $part {
            Part::Forward => Launcher::new("forward", &Team::new(), &[], forward)
                .$method(&plan.forward_arguments() $(, $more)?),
            Part::Step => {
                plan.parallel.step.$method(&(state, plan.placed(plan.options().share())) $(, $more)?)
            }
            Part::Epoch => plan.epoch.$method(&(state, plan.training_set()) $(, $more)?),
        }
    }};
}

impl<M: Classifier> Plan<M> {
    /// Plans for a model with the shapes of `like`, whose leaves may be placeholders.
    ///
    /// # Errors
    /// If the options, the model and the data do not fit one another.
    pub fn new(like: &M, data: Outline, options: &TrainOptions) -> Result<Self> {
        Self::in_layout(like, data, options, Layout::Nhwc)
    }

    pub(super) fn in_layout(
        like: &M,
        data: Outline,
        options: &TrainOptions,
        layout: Layout,
    ) -> Result<Self> {
        options.check(data)?;
        traxel_files::weights::check_paths(like)?;
        let (like, team) = (eval_shape(|model| model, like.clone())?, &options.team);
        let recipe = Recipe { like, options: options.clone(), data, layout };
        let parallel = DataParallel::new(recipe.clone(), team)?;
        let (weights, statistics) = recipe.split(&recipe.like);
        let pixels = vec![0.0; data.shape.channels];
        let state = parallel.shapes(weights, recipe.carry(statistics, [&pixels; 2]))?;

        let (r, step) = (recipe.clone(), parallel.arithmetic());
        let epoch = move |(state, data): (State<M>, Batch)| {
            let order =
                r.shuffle(&state.carry.key, &state.carry.step.floor_divide(r.steps() as i32));
            scan(state, order, |state, rows| (step(state, r.gather(&data, &rows)).0, ())).0
        };
        let (r, step) = (recipe.clone(), parallel.arithmetic());
        let piece = move |(state, data, count): (State<M>, Batch, Tensor)| {
            let (Carry { key, step: taken, .. }, steps) = (&state.carry, r.steps() as i32);
            let (order, first) = (r.shuffle(key, &taken.floor_divide(steps)), taken % steps);
            let body = |index, state| step(state, r.gather(&data, &order.index(&index))).0;
            fori_loop(&first, &first + count, state, body)
        };
        let r = recipe.clone();
        let shuffle = move |(key, epoch)| r.shuffle(&key, &epoch);
        let rows = |(data, rows): (Batch, Tensor)| tree::map(&data, |all| all.index(&rows));
        let r = recipe.clone();
        let test = move |(weights, carry, scores, batch)| {
            merge(&scores, &r.evaluate(&weights, &carry, batch))
        };
        let gauges = move |(weights, carry)| [sum_of_squares(&weights), recipe.rate(&carry)];
        let plan = Self {
            epoch: Launcher::new("train_epoch", team, &[0], epoch),
            piece: Launcher::new("train_steps", team, &[0], piece),
            shuffle: Launcher::new("shuffle", team, &[], shuffle),
            rows: Launcher::new("rows", team, &[], rows),
            test: Launcher::new("test", team, &[], test).axes((None, None, None, 0), None),
            gauges: Launcher::new("gauges", team, &[], gauges),
            parallel,
            state,
        };
        plan.check_logits()?;
        Ok(plan)
    }

    /// The steps in an epoch.
    pub fn steps(&self) -> usize {
        self.recipe().steps()
    }

    /// One of the programs, as text.
    ///
    /// # Errors
    /// If the model fails to trace, or the stage needs a driver that is missing.
    pub fn text(&self, part: Part, stage: Stage) -> Result<String> {
        of_part!(self, part, text(stage))
    }

    /// The cost of one of the programs, by source line.
    ///
    /// # Errors
    /// If the model fails to trace or to compile.
    pub fn explain(&self, part: Part) -> Result<Explanation> {
        of_part!(self, part, explain())
    }

    /// The floating-point operations of one of the programs, on this host.
    ///
    /// # Errors
    /// If the model fails to trace.
    pub fn flops(&self, part: Part) -> Result<u64> {
        let step = || self.parallel.flops(self.state.clone(), self.placed(self.options().share()));
        match part {
            Part::Step => step(),
            Part::Epoch if !self.options().is_resident() => {
                Ok(step()?.saturating_mul(self.steps() as u64))
            }
            _ => of_part!(self, part, flops()),
        }
    }

    /// Compiles what whole epochs and tests need, and tells `compiled` each program's name, time
    /// and origin.
    ///
    /// # Errors
    /// [`ErrorKind::Memory`] if a program would not fit. Eager mode needs at least what a compiled
    /// step does, so it is judged by that.
    pub fn compile(&self, mut compiled: impl FnMut(&str, Duration, Compilation)) -> Result<()> {
        self.compile_all(true, &mut compiled)
    }

    /// As [`Plan::compile`], for a run that takes its epochs in pieces.
    ///
    /// # Errors
    /// As [`Plan::compile`].
    pub fn compile_pieces(
        &self,
        mut compiled: impl FnMut(&str, Duration, Compilation),
    ) -> Result<()> {
        self.compile_all(false, &mut compiled)
    }

    fn compile_all(&self, whole: bool, compiled: OnCompiled) -> Result<()> {
        self.compile_training(whole, compiled)?;
        let (weights, carry) =
            (self.recipe().split(&self.recipe().like).0, self.state.carry.clone());
        let batch = self.placed(self.test_batch() / self.options().team.devices.len());
        self.test.compile(&(weights, carry, Scores::default(), batch), compiled)
    }

    pub(super) fn compile_training(&self, whole: bool, compiled: OnCompiled) -> Result<()> {
        let (state, number) = (self.state.clone(), Tensor::scalar(0));
        match (self.options().is_resident(), whole) {
            (true, true) => self.epoch.compile(&(state, self.training_set()), compiled),
            (true, false) => self.piece.compile(&(state, self.training_set(), number), compiled),
            (false, _) => {
                self.compile_step(compiled)?;
                match self.options().mode {
                    Mode::Eager => Ok(()),
                    _ => self.shuffle.compile(&(state.carry.key, number), compiled),
                }
            }
        }
    }

    pub(super) fn compile_step(&self, compiled: OnCompiled) -> Result<()> {
        let share = self.options().share();
        self.parallel.compile(
            &self.state,
            [self.placed(share), self.batch(&Team::new(), share)],
            compiled,
        )
    }

    pub(super) fn recipe(&self) -> &Recipe<M> {
        self.parallel.problem()
    }

    pub(super) fn options(&self) -> &TrainOptions {
        &self.recipe().options
    }

    /// This host's examples in a launch. Equal batches leave the least padding. They are at most
    /// four training batches, so that a smaller batch makes testing need less memory too.
    pub(super) fn test_batch(&self) -> usize {
        let team = &self.options().team;
        let most = (MAX_TEST_BATCH / team.devices.len()).clamp(1, 4 * self.options().share());
        let each_device = self.recipe().data.test_examples.div_ceil(team.size());
        each_device.div_ceil(each_device.div_ceil(most)) * team.devices.len()
    }

    /// Placeholders for a batch with `rows` on each device.
    pub(super) fn placed(&self, rows: usize) -> Batch {
        self.batch(&self.options().team, rows)
    }

    fn training_set(&self) -> Batch {
        self.batch(&Team::new(), self.recipe().data.train_examples)
    }

    fn batch(&self, team: &Team, rows: usize) -> Batch {
        let image = self.images(self.recipe().layout, rows);
        let labels = team.placed_shape(rows, &[], DType::I32);
        let pixel = if self.recipe().data.has_floats { DType::F32 } else { DType::U8 };
        Batch::new(team.placed_shape(rows, &image[1..], pixel), labels)
    }

    fn images(&self, layout: Layout, rows: usize) -> [usize; 4] {
        let ImageShape { height, width, channels } = self.recipe().data.shape;
        layout.shape([rows, height, width, channels])
    }

    fn forward_arguments(&self) -> (M, Tensor) {
        let Recipe { like, options, .. } = self.recipe();
        (
            like.clone(),
            Tensor::placeholder(self.images(like.layout(), options.share()), options.dtype),
        )
    }

    /// Too few logits would show only later, as a loss of NaN.
    fn check_logits(&self) -> Result<()> {
        let expected = [self.options().share(), self.recipe().data.classes];
        let logits = eval_shape(forward, self.forward_arguments())?;
        if **logits.shape() == expected {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Input, "the model does not fit the data")
            .note(format!("its logits are {:?}, not {expected:?}", &logits.shape()[..]))
            .help("a model gives each image one logit for each class"))
    }
}

fn forward<M: Classifier>((model, images): (M, Tensor)) -> Tensor {
    model.forward(&images)
}

impl<M: Classifier> fmt::Debug for Plan<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Recipe { options, data, .. } = self.recipe();
        f.debug_struct("Plan").field("options", options).field("data", data).finish_non_exhaustive()
    }
}
