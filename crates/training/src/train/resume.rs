//! The trainer's state as a tree, which a `Run` or a `Checkpoint` keeps.

use traxel_base::settings::differences;
use traxel_files::Checkpoint;
use traxel_files::weights::{self, Named};
use traxel_layers::optim::LossScale;
use traxel_models::Classifier;
use traxel_tracer::random::Key;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree};

use super::Trainer;
use super::state::{Carry, Scores, State};

/// All that a [`Trainer`] needs to resume. Its leaves are sharded as the trainer has them.
// The paths of these leaves are a stored format. The tests keep files that hold them to it.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct TrainerState<M> {
    model: M,
    optimizer: Named,
    step: Tensor,
    key: Key,
    learning_rate: Tensor,
    l2: Option<Tensor>,
    auto_l2: Option<Tensor>,
    loss_scale: Option<LossScale>,
    /// The scores of the epoch so far.
    epoch: Scores,
}

impl<M: Classifier> Trainer<M> {
    /// The state as it is now, for a `Run` to save or to fill. With several hosts, each must call
    /// this.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if a weight is not finite.
    pub fn state(&self) -> Result<TrainerState<M>> {
        self.learner.check_weights()?;
        self.unchecked_state()
    }

    /// Goes on from a state that [`Trainer::state`] gave, and that a `Run` may have filled.
    ///
    /// # Errors
    /// If it is the state of another model or optimiser.
    pub fn set_state(&mut self, saved: TrainerState<M>) -> Result<()> {
        if weights::types(&saved) != weights::types(&self.unchecked_state()?) {
            return Err(
                Error::new(ErrorKind::Input, "the state is that of another trainer")
                    .help("use the model and the options that it was made with"),
            );
        }
        let step = saved.step.item::<i32>()? as usize;
        self.learner.change(0, |programs, old| {
            let (weights, statistics) = programs.recipe.split(&saved.model);
            let carry = Carry {
                statistics,
                step: saved.step,
                key: saved.key,
                rate: saved.learning_rate,
                loss_scale: saved.loss_scale,
                scores: saved.epoch,
                ..old.carry
            };
            let state = State {
                weights,
                optimizer: saved.optimizer,
                carry,
            };
            Ok(programs.recipe.workers.place(&state, &programs.layout))
        })?;
        if let Some(l2) = saved.l2 {
            self.learner.set_l2(l2.item()?)?;
        }
        if let (Some(rule), Some(seen)) = (&mut self.auto_l2, saved.auto_l2) {
            *rule = rule.with_state(seen.to_vec()?.as_chunks().0[0]);
        }
        self.learner.step = step;
        self.order = None;
        self.spent = Default::default();
        Ok(())
    }

    /// The state and the options' settings as a checkpoint, for a loop that has no `Run`. With
    /// several hosts, each must call this, and the first host's is the one to save.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if a weight is not finite.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        let settings = self.learner.recipe().options.settings();
        Ok(Checkpoint::new(&self.state()?, self.step())?.with_settings(&settings))
    }

    /// Goes on from a checkpoint, with the results that the run would have had without a break.
    /// The devices, the hosts, the mode and the number of epochs may have changed.
    ///
    /// # Errors
    /// If the other options or the model differ from the checkpoint's. Each difference is named.
    pub fn resume(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let options = &self.learner.recipe().options;
        let mut theirs = checkpoint.settings().clone();
        // The others are the caller's to compare.
        theirs.retain(|name, _| options.entries().any(|(known, _)| known == name));
        let wrong = differences(&options.settings(), "now", &theirs, "in the checkpoint");
        if !wrong.is_empty() {
            let misfit = Error::new(ErrorKind::Input, "the checkpoint is from another run")
                .help("resume with the settings and the model that it was made with");
            return Err(wrong.into_iter().fold(misfit, Error::note));
        }
        let mut state = self.unchecked_state()?;
        checkpoint.restore(&mut state)?;
        self.set_state(state)
    }

    fn unchecked_state(&self) -> Result<TrainerState<M>> {
        let State {
            weights,
            optimizer,
            carry,
        } = self.learner.state()?.clone();
        Ok(TrainerState {
            model: self.learner.recipe().join(&weights, &carry.statistics),
            optimizer,
            step: carry.step,
            key: carry.key,
            learning_rate: carry.rate,
            l2: self.learner.l2.map(Tensor::scalar),
            auto_l2: self.auto_l2.map(|rule| Tensor::new(&rule.state(), [6])),
            loss_scale: carry.loss_scale,
            epoch: carry.scores,
        })
    }
}
