//! Whether named tensors fit a tree, and the list of what does not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree, sharding, tree};

/// Tensors by their dotted paths.
pub type Named = BTreeMap<String, Tensor>;

/// The element type and the shape of each of a file's tensors.
pub type Types = BTreeMap<String, (String, Vec<usize>)>;

/// A wrong network differs in hundreds of tensors, of which the first tell the story.
const LISTED_DIFFERENCES: usize = 40;

/// A tree like `like` of `tensors`. `misfit` is the error to which the differences are added.
pub fn fill<T: Tree>(like: &T, tensors: &Named, misfit: Error) -> Result<T> {
    check_fit(like, &types(tensors), misfit)?;
    let mut fitted = Named::new();
    for (name, leaf) in tree::named_leaves(like) {
        // Only an optimiser's state from an earlier release can differ here, or be missing.
        let found = match tensors.get(&name).unwrap_or(leaf) {
            found if found.size() != leaf.size() => leaf.zeros_like(),
            found if found.dtype() != leaf.dtype() => found.cast(leaf.dtype()),
            found => found.clone(),
        };
        fitted.insert(name, placed(found, Some(leaf))?);
    }
    Ok(tree::replace(like, &fitted))
}

/// `found` on the mesh of `like`, if that has one and the same shape. Done as each tensor is read,
/// this keeps all but one out of the host's memory.
pub(crate) fn placed(found: Tensor, like: Option<&Tensor>) -> Result<Tensor> {
    let Some(sharding) = like
        .filter(|it| it.shape()[..] == found.shape()[..])
        .and_then(Tensor::sharding)
    else {
        return Ok(found);
    };
    let placed = sharding::device_put(&found, sharding);
    placed.failure().map_or(Ok(placed), Err)
}

#[doc(hidden)]
pub fn named(tensors: &impl Tree) -> Named {
    tree::named_leaves(tensors)
        .into_iter()
        .map(|(name, leaf)| (name, leaf.clone()))
        .collect()
}

#[doc(hidden)]
pub fn types(tensors: &impl Tree) -> Types {
    let entry = |(name, x): (_, &Tensor)| (name, (x.dtype().to_string(), x.shape().to_vec()));
    tree::named_leaves(tensors).into_iter().map(entry).collect()
}

/// Refuses a tree whose leaves a file could not tell apart.
pub fn check_paths(tensors: &impl Tree) -> Result<()> {
    let mut taken = HashSet::from(["__metadata__".to_owned()]);
    let mut paths = tree::named_leaves(tensors)
        .into_iter()
        .map(|(path, _)| path);
    let Some(path) = paths.find(|path| !taken.insert(path.clone())) else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::Input,
        format!("the path `{}` is taken twice", path.escape_debug()),
    )
    .note(
        "a file names each leaf by its keys, joined with dots, and keeps `__metadata__` for itself",
    )
    .help("rename one of the keys"))
}

/// Refuses leaves that a loaded model would have as they are, if any is a placeholder.
pub(super) fn check_values(leaves: Vec<(String, &Tensor)>, help: &str) -> Result<()> {
    let mut empty = leaves.iter().filter(|(_, leaf)| leaf.is_placeholder());
    let Some((path, _)) = empty.next() else {
        return Ok(());
    };
    let title = format!("`{path}` would still be a placeholder after loading");
    let mut error = Error::new(ErrorKind::Input, title);
    for (path, _) in empty.take(LISTED_DIFFERENCES) {
        error = error.note(format!("so would `{path}`"));
    }
    Err(error.help(help))
}

/// Whether the leaf `name` of a tree with these `types` is an optimiser's state for one weight:
/// under Adam's `mean` or `square`, whose one other sibling is `count`, or under momentum's
/// `velocity`, which has no sibling. The keys alone do not tell, since a model may have a `mean`
/// too.
fn is_optimizer_state(name: &str, types: &Types) -> bool {
    let mut parent = String::new();
    for key in name.split('.') {
        let is_state = match key {
            "mean" | "square" => keys_under(&parent, types) == ["count", "mean", "square"].into(),
            "velocity" => keys_under(&parent, types) == ["velocity"].into(),
            _ => false,
        };
        if is_state {
            return true;
        }
        parent = format!("{parent}{key}.");
    }
    false
}

/// The keys that follow `parent`, which is empty or ends in a dot.
fn keys_under<'a>(parent: &str, types: &'a Types) -> BTreeSet<&'a str> {
    let rests = types.keys().filter_map(|name| name.strip_prefix(parent));
    rests.filter_map(|rest| rest.split('.').next()).collect()
}

/// Whether `found` is how an earlier release stored the optimiser's state `wanted`: in its weight's
/// 16 bits, or with elements for a frozen leaf.
fn is_earlier_form(found: &(String, Vec<usize>), wanted: &(String, Vec<usize>)) -> bool {
    let (found_dtype, found_shape) = found;
    let (wanted_dtype, wanted_shape) = wanted;
    let is_narrower = matches!(found_dtype.as_str(), "f16" | "bf16") && wanted_dtype == "f32";
    let is_frozen = *wanted_shape == [0];
    (is_narrower || found_dtype == wanted_dtype) && (is_frozen || found_shape == wanted_shape)
}

/// Whether this is an optimiser's learning rate that was given as a number. Files of release 0.1
/// have no tensor for it, and the tree then keeps its own.
fn is_constant_rate(name: &str, leaf: &Tensor) -> bool {
    name.rsplit('.').next() == Some("schedule") && leaf.rank() == 0 && leaf.is_weak()
}

pub(super) fn check_fit(like: &impl Tree, found: &Types, misfit: Error) -> Result<()> {
    check_paths(like)?;
    let wanted = types(like);
    let mut found = found.clone();
    for (name, found) in &mut found {
        if let Some(leaf) = wanted.get(name)
            && found != leaf
            && is_earlier_form(found, leaf)
            && is_optimizer_state(name, &wanted)
        {
            *found = leaf.clone();
        }
    }
    for (name, leaf) in tree::named_leaves(like) {
        if is_constant_rate(&name, leaf) {
            found
                .entry(name)
                .or_insert_with_key(|name| wanted[name].clone());
        }
    }
    let wrong = differences(&wanted, &found);
    if wrong.is_empty() {
        Ok(())
    } else {
        Err(wrong.into_iter().fold(misfit, Error::note))
    }
}

/// A line for each tensor that has another type, is missing, or is not wanted.
pub fn differences(wanted: &Types, found: &Types) -> Vec<String> {
    let show = |(dtype, shape): &(String, Vec<usize>)| format!("{dtype}{shape:?}").replace(' ', "");
    let changed = wanted.iter().filter_map(|(name, wanted)| {
        let found = show(found.get(name).filter(|&found| found != wanted)?);
        let wanted = show(wanted);
        Some(format!(
            "`{name}` is {found} in the file, {wanted} in the model"
        ))
    });
    let missing = (wanted.iter().filter(|(name, _)| !found.contains_key(*name)))
        .map(|(name, ty)| format!("`{name}` ({}) is missing from the file", show(ty)));
    let extra = (found.iter().filter(|(name, _)| !wanted.contains_key(*name))).map(|(name, ty)| {
        format!(
            "`{}` ({}) is not in the model",
            name.escape_debug(),
            show(ty)
        )
    });
    let kinds: [Vec<_>; 3] = [changed.collect(), missing.collect(), extra.collect()];
    let shortened = |mut lines: Vec<String>| {
        if let more @ 1.. = lines.len().saturating_sub(LISTED_DIFFERENCES) {
            lines.splice(
                LISTED_DIFFERENCES..,
                [format!("and {more} more like these")],
            );
        }
        lines
    };
    kinds.into_iter().flat_map(shortened).collect()
}
