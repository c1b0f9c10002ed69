//! `traxel train`. Whatever can be refused is refused before the first step, cheapest check first.

mod epochs;
mod folder;
mod log;
mod pace;
pub mod survey;

use anyhow::Result;
use traxel::data::{Dataset, Outline, Source};
use traxel::models::{Classifier, Layout};
use traxel::parallel::Hosts;
use traxel::trainer::{Plan, Trainer};
use traxel::weights::Checkpoint;
use traxel::{eval_shape, jit, weights};

use crate::card::{Architecture, Card, class_names};
use crate::networks::{Initializer, Job, with_memory_advice};
use crate::output::{Event, Skipped};
use crate::settings::{FileFlags, Settings, TrainFlags};
use crate::{Context, bad_flags};
use epochs::Epochs;
use folder::RunFolder;

pub fn run(flags: TrainFlags, context: &Context) -> Result<()> {
    let mut settings = Settings::new(flags, context.hosts)?;
    let (hosts, files) = (context.hosts, &settings.flags.files);
    settings.flags.devices.configure()?;
    hosts.agree(&settings.free()?)?;
    let mut folder = open_files(files, context)?;
    let has_files = files.save.is_some() || files.out.is_some();
    let checkpoint =
        share(folder.as_mut().map(RunFolder::newest).transpose()?.flatten(), &settings)?;
    if let Some(checkpoint) = &checkpoint {
        settings.keep_batch_of(checkpoint.settings());
    }

    // A named set waits, as it may be a download, unless it has to be compared.
    let is_compared = settings.flags.files.out.is_some() || hosts.count() > 1;
    let data = (is_compared || matches!(settings.data, Source::Path(_)))
        .then(|| load(&settings.flags, hosts));
    let data = data.transpose()?;
    if let Some(decisive) =
        data.as_ref().filter(|_| is_compared).map(|data| settings.decisive(data))
    {
        hosts.agree(&decisive)?;
        folder.iter_mut().try_for_each(|folder| {
            folder.claim(decisive.clone(), settings.epochs, checkpoint.as_ref())
        })?;
    }
    let outline =
        data.as_ref().map_or_else(|| settings.flags.outline(), |data| Ok(data.outline()))?;
    let context = &Context { output: context.output.outlives_reader(has_files), ..*context };
    let run = Run { settings: &settings, outline, data, folder, checkpoint, context };
    settings.network.run(outline, Layout::Nhwc, run)
}

/// Refuses files that the run could not write or would spoil, and opens its folder. Only the first host has those.
pub fn open_files(files: &FileFlags, context: &Context) -> Result<Option<RunFolder>> {
    if context.hosts.rank() > 0 {
        return Ok(None);
    }
    let open = |path| RunFolder::open(path, files.resume, files.overwrite);
    let folder = files.out.as_deref().map(open).transpose()?;
    if let Some(path) = &files.save {
        context.check_target(path)?;
    }
    if let Some((folder, path)) = folder.as_ref().zip(files.save.as_ref()) {
        folder.spare("--save", path)?;
    }
    if let Some((folder, path)) = folder.as_ref().zip(files.init.as_ref())
        && files.overwrite
    {
        folder.spare("--init", path)?;
    }
    Ok(folder)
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
    (model, parameters): (&str, usize),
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

/// The first host's checkpoint, on every host.
fn share(checkpoint: Option<Checkpoint>, settings: &Settings) -> Result<Option<Checkpoint>> {
    if settings.hosts.count() == 1 {
        return Ok(checkpoint);
    }
    let bytes = settings.hosts.broadcast(checkpoint.map_or(Ok(Vec::new()), |it| it.to_bytes())?);
    Ok((!bytes.is_empty()).then(|| Checkpoint::from_bytes(&bytes)).transpose()?)
}

struct Run<'a> {
    settings: &'a Settings,
    outline: Outline,
    data: Option<Dataset>,
    folder: Option<RunFolder>,
    checkpoint: Option<Checkpoint>,
    context: &'a Context<'a>,
}

impl Job for Run<'_> {
    fn run<M: Classifier>(mut self, init: impl Initializer<M>) -> Result<()> {
        let (settings, context) = (self.settings, self.context);
        let shapes = eval_shape(init.clone(), settings.key())?;
        let plan = self.plan(&shapes)?;
        let is_read = settings.hosts.rank() == 0 && self.checkpoint.is_none();
        let init_file = settings.flags.files.init.as_ref().filter(|_| is_read);
        let given = init_file.map(|path| weights::load(&shapes, path)).transpose()?;
        let own = self.data.as_ref().filter(|_| matches!(settings.data, Source::Path(_)));
        let model = (&*settings.network.name(), shapes.parameters());
        announce(&settings.flags, model, self.outline, own, context)?;
        let _device_ops = context.record_devices()?;
        if let Some(plan) = &plan {
            self.compile(plan)?;
        }
        let model = match given {
            Some(model) => model,
            None => jit(init).name("init").call(settings.key()).map_err(with_memory_advice)?,
        };
        let card_of = |data: &Dataset| {
            Card::new(Architecture::Trainer(settings.network), &settings.data, data)
        };
        let Some(plan) = plan else {
            return self.save(&model, self.data.as_ref().map(card_of));
        };

        let data = self.data.take().map_or_else(|| load(&settings.flags, settings.hosts), Ok)?;
        let card = card_of(&data);
        init_file.into_iter().for_each(|path| survey::compare(path, &card));
        if let Some(folder) = &mut self.folder {
            folder.describe(&card)?;
        }
        let mut trainer = Trainer::from_plan(plan, model, &data)?;
        drop(data);
        if let Some(checkpoint) = self.checkpoint.take() {
            trainer.resume(&checkpoint)?;
            let (step, end) = (trainer.step(), settings.epochs * trainer.plan().steps());
            if step > end {
                let title =
                    format!("the run has taken {step} steps, and --epochs ends it at {end}");
                return Err(bad_flags(title, "raise --epochs"));
            }
            context.output.emit(&Event::Resume { step })?;
        }
        Epochs::new(&mut trainer, settings, self.folder.as_mut(), context)?.run()?;
        self.save(&trainer.model()?, Some(card))
    }
}

impl Run<'_> {
    /// With no epochs, given weights are tested, and new ones need no programs and no data.
    fn plan<M: Classifier>(&self, shapes: &M) -> Result<Option<Plan<M>>> {
        let Settings { epochs, options, flags, hosts, .. } = self.settings;
        let needed =
            *epochs > 0 || hosts.count() > 1 || flags.files.init.is_some() || self.folder.is_some();
        Ok(needed.then(|| Plan::new(shapes, self.outline, options)).transpose()?)
    }

    fn compile<M: Classifier>(&self, plan: &Plan<M>) -> Result<()> {
        let mut emitted = Vec::new();
        let report = |name: &str,
                      time: std::time::Duration,
                      how: traxel::transforms::Compilation| {
            let event = Event::Compile { name, seconds: time.as_secs_f64(), cached: how.cached };
            emitted.push(self.context.output.emit(&event));
        };
        let in_pieces = epochs::is_always_cut(self.settings);
        if in_pieces { plan.compile_pieces(report) } else { plan.compile(report) }
            .map_err(with_memory_advice)?;
        emitted.into_iter().collect()
    }

    fn save<M: Classifier>(&self, model: &M, card: Option<Card>) -> Result<()> {
        self.context.save(model, self.settings.flags.files.save.as_deref(), card.as_ref())
    }
}
