//! What `train`'s flags make of the recipe, and which of them it refuses.

use anyhow::Result;
use traxel::DType;
use traxel::data::{Dataset, Outline};
use traxel::run::RunOptions;
use traxel::sharding::Mesh;
use traxel::trainer::Mode;

use super::network::SMALLEST_SIDE;
use super::recipe::Recipe;
use crate::card::{self, Card};
use crate::settings::{TrainFlags, describe_data};
use crate::train::folder;
use crate::{Context, bad_flags};

/// Refuses a flag that sets what the recipe fixes, before anything is read.
pub fn check_flags(flags: &TrainFlags) -> Result<()> {
    let TrainFlags {
        model,
        descent,
        augmentation,
        files,
        ..
    } = flags;
    let fixed = [
        ("model", model.model.is_some()),
        ("pool-stride", model.pool_stride.is_some()),
        ("blocks", model.blocks.is_some()),
        ("widen", model.widen.is_some()),
        ("physical-time", flags.physical_time.is_some()),
        (
            "variable-update",
            flags.variable_update != Default::default(),
        ),
        ("optimizer", descent.optimizer.is_some()),
        ("schedule", descent.schedule.is_some()),
        ("momentum", descent.momentum.is_some()),
        ("weight-decay", descent.weight_decay.is_some()),
        ("loss", descent.loss.is_some()),
        ("l2", descent.l2.is_some()),
        ("auto-l2", descent.auto_l2),
        ("no-augment", augmentation.no_augment),
        ("cutout", augmentation.cutout),
        ("mixup", augmentation.mixup),
        ("measure-every", files.measure_every.is_some()),
        ("checkpoint-every", files.checkpoint_every.is_some()),
    ];
    if let Some((flag, _)) = fixed.iter().find(|(_, is_given)| *is_given) {
        return Err(bad_flags(
            format!("--{flag} does not apply to --preset speedrun"),
            "leave it out, or use another preset; this one takes --width, --epochs, --batch, \
             --lr, --dtype and --seed, and is measured and saved after each epoch",
        ));
    }
    if flags.mode == Mode::Eager && flags.devices.ids()? != [0] {
        return Err(bad_flags(
            "eager mode runs on device 0 alone",
            "use the mode scan or jit",
        ));
    }
    Ok(())
}

/// The published recipe, with what the flags change.
pub fn recipe(flags: &TrainFlags, data: Outline, is_on_cpu: bool) -> Result<Recipe> {
    let published = Recipe::new(data)?;
    let devices = flags.devices.ids()?;
    // The CPU's kernels compute in f32 anyway, so 16 bits would only add conversions.
    let fastest = if is_on_cpu { DType::F32 } else { DType::F16 };
    let recipe = Recipe {
        width: flags.model.width.unwrap_or(published.width),
        batch: flags.batch.unwrap_or(published.batch),
        epochs: flags.epochs.unwrap_or(published.epochs),
        rate: flags.descent.lr.unwrap_or(published.rate),
        dtype: flags.dtype.unwrap_or(fastest),
        unroll: flags.unroll.unwrap_or(published.unroll),
        mesh: Mesh::new([("batch", devices.len())])?.on(devices)?,
        data,
    };
    check(&recipe)?;
    Ok(recipe)
}

fn check(recipe: &Recipe) -> Result<()> {
    let Recipe {
        data,
        batch,
        epochs,
        ..
    } = *recipe;
    let examples = data.train_examples;
    let devices = recipe.mesh.size();
    if data.shape.height.min(data.shape.width) < SMALLEST_SIDE {
        return Err(bad_flags(
            format!(
                "the speedrun's network cannot take images of {}",
                data.shape
            ),
            format!("use images of at least {SMALLEST_SIDE}x{SMALLEST_SIDE}, or another preset"),
        ));
    }
    if batch > examples {
        return Err(bad_flags(
            format!("a batch of {batch} is larger than the {examples} training examples"),
            format!("use a --batch of at most {examples}, or more data"),
        ));
    }
    if !batch.is_multiple_of(devices) {
        return Err(bad_flags(
            format!("a batch of {batch} does not divide evenly over {devices} devices"),
            format!(
                "use a --batch such as {}",
                (batch / devices).max(1) * devices
            ),
        ));
    }
    if epochs.saturating_mul(recipe.steps()) > i32::MAX as usize {
        return Err(bad_flags(
            format!("{epochs} epochs are more than 2^31 steps"),
            "train for fewer epochs",
        ));
    }
    Ok(())
}

/// What a run must have too, to go on from this one's folder. The rates follow the run's length, so
/// that is among it.
pub fn run_options(
    flags: &TrainFlags,
    recipe: &Recipe,
    data: &Dataset,
    card: &Card,
    context: &Context,
) -> Result<RunOptions> {
    Ok(folder::run_options(&flags.files, context)
        .checkpoint_every(1)
        .setting("preset", "speedrun")
        .setting("data", describe_data(data))
        .setting("width", recipe.width)
        .setting("batch", recipe.batch)
        .setting("epochs", recipe.epochs)
        .setting("lr", recipe.rate)
        .setting("dtype", recipe.dtype)
        .setting("seed", flags.seed.unwrap_or(0))
        .setting(card::KEY, card.text()?))
}
