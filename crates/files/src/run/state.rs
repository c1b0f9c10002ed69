//! What of a user's loop goes into a checkpoint, and under which names. docs/files.md has them.

use std::path::Path;

use serde_json::{Value, json};
use traxel_tracer::{DType, Result, Tensor, Tree, stack, tree};

use super::log::Log;
use crate::checkpoint::{MODEL, Settings};
use crate::weights::{self, Named};
use crate::{Checkpoint, bad_input};

/// The setting that is the run's own, and not the user's.
const OWN: &str = "traxel-run";

/// safetensors has no `c128`, so such a leaf is stored as `f64`s, with a last axis for the two parts.
fn storable(leaf: &Tensor) -> Tensor {
    match leaf.dtype() {
        DType::C128 => stack([leaf.real(), leaf.imag()], -1),
        _ => leaf.clone(),
    }
}

/// Undoes [`storable`], for a leaf like this.
fn restored(stored: &Tensor, like: &Tensor) -> Tensor {
    let is_pair =
        stored.dtype() == DType::F64 && stored.shape()[..] == [&like.shape()[..], &[2]].concat();
    if !like.dtype().is_complex() || !is_pair {
        return stored.clone();
    }
    let [real, imaginary] = stored.split(-1).map(|part: Tensor| part.squeeze(-1));
    Tensor::complex(real, imaginary)
}

pub(super) fn checkpoint(state: &impl Tree, step: usize, log: &Log) -> Checkpoint {
    let leaves = tree::named_leaves(state);
    let weak =
        Vec::from_iter(leaves.iter().filter(|(_, leaf)| leaf.is_weak()).map(|(path, _)| path));
    let own = json!({ "columns": log.columns, "weak": weak }).to_string();
    let mut tensors = Named::from_iter(
        leaves.iter().map(|(path, leaf)| (format!("{MODEL}{path}"), storable(leaf))),
    );
    tensors.extend([("step".into(), Tensor::scalar(step as u64)), ("log".into(), log.tensor())]);
    Checkpoint::new(tensors, [(OWN.into(), own)].into())
}

/// The user's.
pub(super) fn settings(checkpoint: &Checkpoint) -> Settings {
    let mut settings = checkpoint.settings().clone();
    settings.remove(OWN);
    settings
}

/// Replaces `state`, and gives the steps taken and their log.
pub(super) fn restore(
    checkpoint: &Checkpoint,
    state: &mut impl Tree,
    folder: &Path,
) -> Result<(usize, Log)> {
    let title = format!("the run in `{}` has another state", folder.display());
    let misfit = bad_input(title, "use the model and the optimiser that it has, or another folder");
    let own: Option<Value> = checkpoint.settings().get(OWN).and_then(|text| text.parse().ok());
    let [step, log] = ["step", "log"].map(|name| checkpoint.tensors().get(name));
    let (Some(own), Some(step), Some(log)) = (own, step, log) else { return Err(misfit) };
    let [columns, weak]: [Vec<String>; 2] = ["columns", "weak"]
        .map(|name| serde_json::from_value(own[name].clone()).unwrap_or_default());
    let (step, log) = (step.item::<u64>()? as usize, Log::of(&columns, &log.to_vec()?));

    let mut saved = checkpoint.model();
    for (path, like) in tree::named_leaves(state) {
        saved.entry(path).and_modify(|stored| *stored = restored(stored, like));
    }
    // A leaf that starts as a Rust number may since have taken another type.
    let like = tree::map_named(state, |path, leaf| {
        saved.get(path).filter(|_| leaf.is_weak()).unwrap_or(leaf).clone()
    });
    let filled = weights::fill(&like, &saved, misfit)?;
    *state =
        tree::map_named(&filled, |path, leaf| leaf.with_weak(weak.iter().any(|it| it == path)));
    Ok((step, log))
}
