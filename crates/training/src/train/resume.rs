//! What of a trainer goes into a checkpoint, and under which names.

use traxel_files::weights::{self, Named};
use traxel_files::{Checkpoint, changes};
use traxel_layers::optim::LossScale;
use traxel_models::Classifier;
use traxel_tracer::random::Key;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree, tree};

use super::recipe::{Recipe, Scores};
use super::{Measurement, Trainer};
use crate::parallel::Slots;

/// The paths of these leaves are the format. The tests keep a file that holds them to it.
#[derive(Tree)]
#[tree(crate = traxel_tracer)]
struct Saved<M> {
    model: M,
    optimizer: Named,
    step: Tensor,
    key: Key,
    learning_rate: Tensor,
    l2: Option<Tensor>,
    auto_l2: Option<Tensor>,
    loss_scale: Option<LossScale>,
    epoch: Scores,
    log: Tensor,
}

impl<M: Classifier> Trainer<M> {
    /// The run as it is now. With several hosts, the first one's is the one to save.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if a weight is not finite.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.learner.check_weights()?;
        let slots = self.plan().parallel.optimizer_state(self.learner.state()?)?;
        let tensors = weights::named(&self.saved(&slots, self.measurements())?);
        Ok(Checkpoint::new(tensors, self.plan().options().settings()))
    }

    /// Goes on from a checkpoint, with the results that the run would have had without a break.
    /// The devices, the hosts, the mode and the number of epochs may have changed.
    ///
    /// # Errors
    /// If the other options or the model differ from the checkpoint's. Each difference is named.
    pub fn resume(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let misfit = Error::new(ErrorKind::Input, "the checkpoint is from another run")
            .help("resume with the settings and the model that it was made with");
        let (ours, mut theirs) = (self.plan().options().settings(), checkpoint.settings().clone());
        // The others are the caller's to compare.
        theirs.retain(|name, _| self.plan().options().entries().any(|(known, _)| known == name));
        let wrong = changes((&ours, "now"), (&theirs, "in the checkpoint"));
        if !wrong.is_empty() {
            return Err(wrong.into_iter().fold(misfit, Error::note));
        }
        let log = checkpoint.tensors().get("log").map_or(Ok(Vec::new()), Tensor::to_vec::<f64>)?;
        let log: Vec<_> = log.as_chunks().0.iter().map(Measurement::from_row).collect();
        let slots = self.plan().parallel.whole_slots(self.learner.state()?)?;
        let saved = weights::fill(&self.saved(&slots, &log)?, checkpoint.tensors(), misfit)?;

        let (step, l2) = (saved.step.item::<i32>()?, saved.l2.map(|l2| l2.item()).transpose()?);
        self.learner.change(0, |plan, state| {
            let (weights, statistics) = plan.recipe().split(&saved.model);
            let mut carry = state.carry;
            carry.statistics = statistics;
            (carry.step, carry.key, carry.rate) = (saved.step, saved.key, saved.learning_rate);
            (carry.loss_scale, carry.scores) = (saved.loss_scale, saved.epoch);
            let slots = tree::map_named(&slots, |path, _| saved.optimizer[slot_name(path)].clone());
            plan.parallel.start(weights, carry, Some(slots))
        })?;
        l2.into_iter().try_for_each(|l2| self.learner.set_l2(l2))?;
        if let (Some(rule), Some(state)) = (&mut self.auto_l2, saved.auto_l2) {
            *rule = rule.with_state(state.to_vec()?.as_chunks().0[0]);
        }
        (self.learner.step, self.measurements) = (step as usize, log);
        (self.order, self.spent) = Default::default();
        Ok(())
    }

    fn saved(&self, slots: &Slots<Recipe<M>>, log: &[Measurement]) -> Result<Saved<M>> {
        let carry = self.learner.state()?.carry.clone();
        let slots = weights::named(slots).into_iter();
        let rows: Vec<_> = log.iter().flat_map(|row| row.to_row()).collect();
        Ok(Saved {
            model: self.model()?,
            optimizer: slots.map(|(path, leaf)| (slot_name(&path).to_owned(), leaf)).collect(),
            step: carry.step,
            key: carry.key,
            learning_rate: carry.rate,
            l2: self.learner.l2.map(Tensor::scalar),
            auto_l2: self.auto_l2.map(|rule| Tensor::new(&rule.state(), [6])),
            loss_scale: carry.loss_scale,
            epoch: carry.scores,
            log: Tensor::new(&rows, [log.len(), Measurement::COLUMNS]),
        })
    }
}

/// A path in the optimiser's state, without its part's place in the chain.
fn slot_name(path: &str) -> &str {
    path.split_once('.').map_or(path, |(_, name)| name)
}
