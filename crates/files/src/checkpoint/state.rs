//! How the leaves of a state go into a checkpoint, and come back.

use traxel_tracer::sharding::device_put;
use traxel_tracer::{DType, Error, Result, Tensor, Tree, stack, tree};

use crate::weights::{self, Named};

/// The leaves by their paths, and the paths of those that are weak.
pub(super) fn stored(state: &impl Tree) -> Result<(Named, Vec<String>)> {
    let mut leaves = Named::new();
    let mut weak = Vec::new();
    for (path, leaf) in tree::named_leaves(state) {
        if leaf.is_weak() {
            weak.push(path.clone());
        }
        leaves.insert(path, as_real(&on_this_host(leaf)?));
    }
    Ok((leaves, weak))
}

/// A tree like `state` with the stored leaves. `misfit` is the error if they differ.
pub(super) fn restored<T: Tree>(
    state: &T,
    stored: &Named,
    weak: &[String],
    misfit: Error,
) -> Result<T> {
    let mut stored = stored.clone();
    for (path, like) in tree::named_leaves(state) {
        stored
            .entry(path)
            .and_modify(|leaf| *leaf = as_complex(leaf, like));
    }
    // A leaf that starts as a Rust number may since have taken another type.
    let like = tree::map_named(state, |path, leaf| match stored.get(path) {
        Some(stored) if leaf.is_weak() => stored.clone(),
        _ => leaf.clone(),
    });
    let filled = weights::fill(&like, &stored, misfit)?;
    Ok(tree::map_named(&filled, |path, leaf| {
        leaf.with_weak(weak.iter().any(|it| it == path))
    }))
}

/// A leaf that this host can read whole. One that is gathered moves to the host's memory, so that
/// the devices hold only one such leaf at a time.
fn on_this_host(leaf: &Tensor) -> Result<Tensor> {
    let Some(sharding) = leaf.sharding().filter(|it| it.spans_hosts()) else {
        return Ok(leaf.clone());
    };
    let bytes = device_put(leaf, sharding.mesh().sharding(())).to_bytes()?;
    Ok(Tensor::from_bytes(bytes, leaf.shape(), leaf.dtype()))
}

/// safetensors has no `c128`, so such a leaf is stored as `f64`, with a last axis for its two
/// parts.
fn as_real(leaf: &Tensor) -> Tensor {
    match leaf.dtype() {
        DType::C128 => stack([leaf.real(), leaf.imag()], -1),
        _ => leaf.clone(),
    }
}

/// Undoes [`as_real`], for a leaf like `like`.
fn as_complex(stored: &Tensor, like: &Tensor) -> Tensor {
    let pair_shape = [&like.shape()[..], &[2]].concat();
    let is_pair = stored.dtype() == DType::F64 && stored.shape()[..] == pair_shape;
    if !like.dtype().is_complex() || !is_pair {
        return stored.clone();
    }
    let [real, imaginary] = stored.split(-1).map(|part: Tensor| part.squeeze(-1));
    Tensor::complex(real, imaginary)
}
