//! `traxel train --preset speedrun`: CIFAR-10 to 94% in eight epochs.
//!
//! It is an ordinary user's program, on `layers`, `optim`, `scan` and `Run`. Start with `recipe`.

mod epochs;
mod images;
mod network;
mod optimizer;
mod programs;
mod recipe;
mod settings;

pub use network::Network;

use std::path::Path;

use anyhow::Result;
use traxel::data::{Outline, Source};
use traxel::devices::Platform;
use traxel::trainer::Mode;
use traxel::transforms::Bound;
use traxel::{eval_shape, random, tree, weights};

use crate::card::{Architecture, Card};
use crate::program::Part;
use crate::settings::TrainFlags;
use crate::train::{self, survey};
use crate::{Context, bad_flags};
use epochs::Epochs;
use programs::Programs;
use recipe::Recipe;

/// What events and saved weights call the network.
pub const MODEL: &str = "airbench";

/// Whatever can be refused is refused before the first step, cheapest check first.
pub fn run(flags: &TrainFlags, context: &Context) -> Result<()> {
    settings::check_flags(flags)?;
    if context.hosts.count() > 1 {
        return Err(bad_flags(
            "--preset speedrun runs in one process",
            "start it with no launcher, and use --devices for more of a host's devices",
        ));
    }
    flags.devices.configure()?;
    train::folder::check_files(&flags.files, context)?;

    // A named set waits, as it may be a download.
    let is_own_data = matches!(flags.source(), Source::Path(_));
    let own_data = is_own_data
        .then(|| train::load(flags, context.hosts))
        .transpose()?;
    let outline = match &own_data {
        Some(data) => data.outline(),
        None => flags.outline()?,
    };
    let is_on_cpu = flags.devices.connect()?.platform() == Platform::Cpu;
    let recipe = settings::recipe(flags, outline, is_on_cpu)?;

    // An epoch takes minutes on a CPU. On an accelerator, a call to the host would stall each step.
    let has_bar = is_on_cpu && flags.mode == Mode::Scan && context.output.shows_bars();
    let bar = has_bar.then(|| epochs::hidden_bar(context.output));
    let programs = Programs::new(&recipe, flags.mode, bar.clone());
    let like = programs.placeholders()?;
    let given = flags
        .files
        .init
        .as_deref()
        .map(|path| load(&recipe, path))
        .transpose()?;

    let has_files = flags.files.save.is_some() || flags.files.out.is_some();
    let context = &Context {
        output: context.output.outlives_reader(has_files),
        ..*context
    };
    let trained = tree::select(&like.state.network, optimizer::trained())?;
    let parameters = trained.values().map(|leaf| leaf.size()).sum();
    train::announce(
        flags,
        MODEL,
        parameters,
        outline,
        own_data.as_ref(),
        context,
    )?;
    let _device_ops = context.record_devices()?;
    context.compile(programs.all(&like)?)?;

    let data = own_data.map_or_else(|| train::load(flags, context.hosts), Ok)?;
    let card = Card::new(
        Architecture::Speedrun {
            width: recipe.width,
        },
        &flags.source(),
        &data,
    );
    if let Some(path) = &flags.files.init {
        survey::compare(path, &card);
    }
    let options = settings::run_options(flags, &recipe, &data, &card, context)?;
    let key = random::key(flags.seed.unwrap_or(0));
    let epochs = Epochs::new(&recipe, &programs, key, data, bar, context)?;
    if !is_on_cpu {
        epochs.warm_up()?;
    }
    let folder = flags.files.out.as_deref().map(|path| (path, options));
    let network = epochs.run(given, folder, &like)?;
    context.save(&network, flags.files.save.as_deref(), Some(&card))
}

/// One of the programs that `run` would launch, from shapes alone.
pub fn program(flags: &TrainFlags, part: Part, is_on_cpu: bool) -> Result<Bound> {
    settings::check_flags(flags)?;
    let recipe = settings::recipe(flags, flags.outline()?, is_on_cpu)?;
    Programs::new(&recipe, Mode::Scan, None).part(part)
}

/// The network that `--save` wrote, or that of a run's checkpoint.
pub fn load_network(data: Outline, width: usize, path: &Path) -> Result<Network> {
    load(
        &Recipe {
            width,
            ..Recipe::new(data)?
        },
        path,
    )
}

fn load(recipe: &Recipe, path: &Path) -> Result<Network> {
    let Recipe { data, width, .. } = *recipe;
    let new = |key| Network::new(&key, data.shape, data.classes, width);
    let network = eval_shape(new, random::key(0))?;
    let is_checkpoint = weights::metadata(path, "settings")?.is_some();
    if !is_checkpoint {
        return Ok(weights::load(&network, path)?);
    }
    let state = eval_shape(|network| recipe.start(network), network)?;
    Ok(weights::load(&state, path)?.network)
}
