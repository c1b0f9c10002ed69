//! `traxel train`. Whatever can be refused is refused before the first step, cheapest check first.

mod epochs;
pub mod folder;
mod pace;
pub mod survey;

use std::path::Path;

use anyhow::Result;
use traxel::data::{Dataset, Outline, Source};
use traxel::models::{Classifier, Layout};
use traxel::parallel::Hosts;
use traxel::run::{Run, RunOptions, recorded_settings};
use traxel::trainer::{Learner, Trainer};
use traxel::{eval_shape, jit, weights};

use crate::Context;
use crate::card::{Card, class_names};
use crate::networks::{Initializer, Job, with_memory_advice};
use crate::output::{Event, Skipped};
use crate::settings::{Settings, TrainFlags};
use epochs::Epochs;

pub fn run(flags: TrainFlags, context: &Context) -> Result<()> {
    let hosts = context.hosts;
    let mut settings = Settings::new(flags, hosts)?;
    settings.flags.devices.configure()?;
    context.agree(&settings.free()?)?;
    let files = &settings.flags.files;
    folder::check_files(files, context)?;
    let has_files = files.save.is_some() || files.out.is_some();
    let resumed_folder = files
        .out
        .as_ref()
        .filter(|_| files.resume && hosts.rank() == 0);
    let earlier = resumed_folder.and_then(recorded_settings);
    if let Some(earlier) = &earlier {
        folder::check_length(earlier, settings.epochs)?;
    }
    settings.keep_batch_of(earlier.as_ref());

    // A named set waits, as it may be a download, unless it has to be compared.
    let mut data = None;
    if earlier.is_some() || hosts.count() > 1 || matches!(settings.data, Source::Path(_)) {
        let loaded = data.insert(load(&settings.flags, hosts)?);
        if hosts.count() > 1 {
            context.agree(&settings.decisive(loaded))?;
        }
        if let Some(path) = settings
            .flags
            .files
            .out
            .as_ref()
            .filter(|_| earlier.is_some())
        {
            folder::trainer_options(&settings, loaded, context)?.check(path)?;
        }
    }
    let outline = match &data {
        Some(data) => data.outline(),
        None => settings.flags.outline()?,
    };
    let context = &Context {
        output: context.output.outlives_reader(has_files),
        ..*context
    };
    let resumes = earlier.is_some();
    let training = Training {
        settings: &settings,
        outline,
        data,
        resumes,
        context,
    };
    settings.network.run(outline, Layout::Nhwc, training)
}

/// The data, of which the first host says what it found.
pub fn load(flags: &TrainFlags, hosts: Hosts) -> Result<Dataset> {
    let data = flags.load()?;
    if hosts.rank() == 0 {
        survey::report(&data);
    }
    Ok(data)
}

/// Starts the driver, and says what is about to be trained. `own` is the data, if it is the user's.
pub fn announce(
    flags: &TrainFlags,
    model: &str,
    parameters: usize,
    outline: Outline,
    own: Option<&Dataset>,
    context: &Context,
) -> Result<()> {
    let backend = flags.devices.connect()?;
    let hosts = context.hosts.count();
    let skipped = |it: &traxel::data::Skipped| Skipped {
        path: it.path.display().to_string(),
        reason: it.reason,
    };
    context.output.emit(&Event::Start {
        model,
        parameters,
        train_examples: outline.train_examples,
        validation_examples: Some(outline.validation_examples).filter(|&count| count > 0),
        test_examples: outline.test_examples,
        platform: backend.platform().to_string(),
        driver: backend.driver().to_string(),
        devices: flags.devices.ids()?.len() * hosts,
        hosts: Some(hosts).filter(|&count| count > 1),
        classes: own.map(class_names),
        skipped: own.map(|data| data.survey().skipped.iter().map(skipped).collect()),
    })
}

struct Training<'a> {
    settings: &'a Settings,
    outline: Outline,
    /// The data set, if it has been loaded already.
    data: Option<Dataset>,
    /// Whether a checkpoint will replace the initial weights. Only the first host knows.
    resumes: bool,
    context: &'a Context<'a>,
}

impl Job for Training<'_> {
    fn run<M: Classifier>(mut self, init: impl Initializer<M>) -> Result<()> {
        let Self {
            settings, context, ..
        } = self;
        let shapes = eval_shape(init.clone(), settings.key())?;
        let learner = self.plan(&shapes)?;
        let reads_weights = settings.hosts.rank() == 0 && !self.resumes;
        let init_file = settings.flags.files.init.as_ref().filter(|_| reads_weights);
        let given = init_file
            .map(|path| weights::load(&shapes, path))
            .transpose()?;

        let own_data = self
            .data
            .as_ref()
            .filter(|_| matches!(settings.data, Source::Path(_)));
        let name = settings.network.name();
        announce(
            &settings.flags,
            &name,
            shapes.parameters(),
            self.outline,
            own_data,
            context,
        )?;
        let _device_ops = context.record_devices()?;
        if let Some(learner) = &learner {
            let programs = learner.programs(epochs::is_always_in_pieces(settings))?;
            context.compile(programs.into_iter().map(|it| (it.name().to_owned(), it)))?;
        }
        let model = match given {
            Some(model) => model,
            None => jit(init)
                .name("init")
                .call(settings.key())
                .map_err(with_memory_advice)?,
        };
        let card_of = |data: &Dataset| settings.card(data);
        let Some(learner) = learner else {
            return self.save(&model, self.data.as_ref().map(card_of));
        };

        let data = match self.data.take() {
            Some(data) => data,
            None => load(&settings.flags, settings.hosts)?,
        };
        let card = card_of(&data);
        if let Some(path) = init_file {
            survey::compare(path, &card);
        }
        let mut trainer = Trainer::start(learner, model, &data)?;
        let mut run = None;
        if let Some(path) = &settings.flags.files.out {
            let options = folder::trainer_options(settings, &data, context)?;
            run = Some(self.open(&options, path, &mut trainer)?);
        }
        drop(data);
        Epochs::new(&mut trainer, settings, run, context)?.run()?;
        self.save(&trainer.model()?, Some(card))
    }
}

impl Training<'_> {
    /// With no epochs, given weights are tested, and new ones need no programs and no data.
    fn plan<M: Classifier>(&self, shapes: &M) -> Result<Option<Learner<M>>> {
        let Settings {
            epochs,
            options,
            flags,
            hosts,
            ..
        } = self.settings;
        let has_files = flags.files.init.is_some() || flags.files.out.is_some();
        let is_needed = *epochs > 0 || hosts.count() > 1 || has_files;
        Ok(is_needed
            .then(|| Learner::plan(shapes, self.outline, options))
            .transpose()?)
    }

    /// Opens the run, and gives the trainer its last checkpoint if it has one.
    fn open<M: Classifier>(
        &self,
        options: &RunOptions,
        path: &Path,
        trainer: &mut Trainer<M>,
    ) -> Result<Run> {
        let mut state = trainer.state()?;
        let run = options.open(
            path,
            self.settings.epochs * trainer.learner().steps(),
            &mut state,
        )?;
        if run.step() > 0 {
            trainer.set_state(state)?;
            self.context
                .output
                .emit(&Event::Resume { step: run.step() })?;
        }
        Ok(run)
    }

    fn save<M: Classifier>(&self, model: &M, card: Option<Card>) -> Result<()> {
        self.context.save(
            model,
            self.settings.flags.files.save.as_deref(),
            card.as_ref(),
        )
    }
}
