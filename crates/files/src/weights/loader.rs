//! Filling a model from files that another library wrote.

use std::collections::BTreeMap;
use std::path::Path;

use traxel_data::{check_room, printable};
use traxel_tracer::tree::{self, Mask};
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor, Tree};

use super::{Named, Repository, Stored, Types, check_paths, differences, foreign, placed, types};
use crate::bad_input;

/// Rules that turn a file's tensors into a model's leaves. Floats are cast to the leaves' types.
///
/// The names are changed first, so each [`Mask`] is of the model's paths.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader {
    renames: Vec<(String, String)>,
    /// With no order, the last two axes swap.
    orders: Vec<(Mask, Option<Vec<usize>>)>,
    casts: Vec<(Mask, DType)>,
    ignored: Vec<Mask>,
    kept: Vec<Mask>,
}

impl Loader {
    /// With no rules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces `theirs` by `ours` wherever it is in a file's name for a tensor. These apply in
    /// order.
    pub fn rename(mut self, theirs: &str, ours: &str) -> Self {
        self.renames.push((theirs.into(), ours.into()));
        self
    }

    /// Swaps the last two axes of these leaves, as PyTorch's `Linear` needs. It skips vectors.
    pub fn transpose(mut self, leaves: impl Into<Mask>) -> Self {
        self.orders.push((leaves.into(), None));
        self
    }

    /// Takes the file's axes in this order, for those of these leaves that have so many. PyTorch's
    /// `Conv2d` needs `[2, 3, 1, 0]`.
    pub fn permute(mut self, leaves: impl Into<Mask>, axes: impl AsRef<[usize]>) -> Self {
        self.orders
            .push((leaves.into(), Some(axes.as_ref().into())));
        self
    }

    /// Gives these leaves' floats this type, and not the one that they have. `"*"` is all of them.
    pub fn cast(mut self, leaves: impl Into<Mask>, dtype: DType) -> Self {
        self.casts.push((leaves.into(), dtype));
        self
    }

    /// Passes over these of the file's tensors, if it has them.
    pub fn ignore(mut self, tensors: impl Into<Mask>) -> Self {
        self.ignored.push(tensors.into());
        self
    }

    /// Leaves these leaves as they are, whatever the file has: a new head, say.
    pub fn keep(mut self, leaves: impl Into<Mask>) -> Self {
        self.kept.push(leaves.into());
        self
    }

    /// A model like `like`, which may be placeholders, with the weights of a [`Repository`]. They
    /// may be in several files. It needs little more memory than the result. A leaf that is
    /// sharded in `like` goes to its devices as soon as it has been read, and the others need
    /// no driver.
    ///
    /// # Errors
    /// If a file is missing or damaged, or holds NaN or infinity, or if any tensor is missing, left
    /// over or of another shape. Those are listed, before any is read.
    pub fn load<T: Tree>(&self, like: &T, source: impl AsRef<Path>) -> Result<T> {
        self.check(like)?;
        let source = source.as_ref();
        let paths = Repository::open(source)?.weights()?;
        let mut files = paths
            .iter()
            .map(|path| Stored::open(path))
            .collect::<Result<Vec<_>>>()?;
        let is_kept = |path: &str, leaf| self.kept.iter().any(|mask| mask.has(path, leaf));
        let leaves: BTreeMap<_, _> = tree::named_leaves(like).into_iter().collect();
        let mut wanted = types(like);
        wanted.retain(|path, _| !is_kept(path, leaves[path]));

        let mut found = Types::new();
        let mut places = BTreeMap::new();
        for (number, file) in files.iter().enumerate() {
            for (name, (mut dtype, mut shape)) in file.types() {
                let bare = foreign::unwrapped(&name, |name| leaves.contains_key(name));
                let path = self
                    .renames
                    .iter()
                    .fold(bare, |name, (theirs, ours)| name.replace(theirs, ours));
                let leaf = leaves.get(&path);
                let stand_in = Tensor::placeholder(&shape, DType::U8);
                let is_ignored = self.ignored.iter().any(|mask| mask.has(&path, &stand_in));
                if is_ignored || leaf.is_some_and(|leaf| is_kept(&path, leaf)) {
                    continue;
                }
                let axes = leaf
                    .filter(|it| it.rank() == shape.len())
                    .and_then(|it| self.order(&path, it));
                if let Some(axes) = &axes {
                    shape = axes.iter().map(|&axis| shape[axis]).collect();
                }
                let is_float = ["f16", "bf16", "f32", "f64"].contains(&&*dtype);
                if let Some(leaf) = leaf.filter(|leaf| is_float && leaf.dtype().is_float()) {
                    dtype = leaf.dtype().to_string();
                }
                found.insert(path.clone(), (dtype, shape));
                if let Some((_, other, _)) =
                    places.insert(path.clone(), (number, name.clone(), axes))
                {
                    let title = format!("`{other}` and `{name}` would both be `{path}`");
                    return Err(bad_input(
                        title,
                        "rename them apart, or remove a file that repeats one",
                    ));
                }
            }
        }
        let wrong = differences(&wanted, &found);
        if !wrong.is_empty() {
            let title = format!(
                "the weights of `{}` do not fit the model",
                printable(source.display())
            );
            let misfit = wrong
                .into_iter()
                .fold(Error::new(ErrorKind::Input, title), Error::note);
            return Err(misfit.help(
                "these are the names and shapes after the loader's rules: add to `rename`, \
                 `transpose`, `ignore` or `keep`",
            ));
        }

        let bytes =
            |path: &String| (leaves[path].size() * self.dtype(path, leaves[path]).size()) as u64;
        let on_host = places
            .keys()
            .filter(|path| leaves[*path].sharding().is_none());
        check_room(source, on_host.map(bytes).fold(0, u64::saturating_add))?;
        let read = |(path, (number, name, axes)): (String, (usize, String, Option<Vec<_>>))| {
            let file = files[number].with_room();
            let dtype = self.dtype(&path, leaves[&path]);
            let found = placed(
                file.read_as(&name, dtype, &axes.unwrap_or_default())?,
                Some(leaves[&path]),
            )?;
            Ok((path, found))
        };
        Ok(tree::replace(
            like,
            &places.into_iter().map(read).collect::<Result<Named>>()?,
        ))
    }

    /// A square matrix that a misspelt rule left untransposed would still fit.
    fn check(&self, like: &impl Tree) -> Result<()> {
        check_paths(like)?;
        tree::leaves(like)
            .into_iter()
            .find_map(Tensor::failure)
            .map_or(Ok(()), Err)?;
        let masks = self
            .orders
            .iter()
            .map(|it| &it.0)
            .chain(self.casts.iter().map(|it| &it.0));
        masks
            .chain(&self.kept)
            .try_for_each(|mask| mask.check(like))?;
        let mut orders = self.orders.iter().filter_map(|it| it.1.as_ref());
        if let Some(axes) = orders.find(|axes| (0..axes.len()).any(|axis| !axes.contains(&axis))) {
            return Err(bad_input(
                format!("{axes:?} is no order of axes"),
                "give each axis once, from 0",
            ));
        }
        match self.casts.iter().find(|(_, dtype)| !dtype.is_float()) {
            Some((_, dtype)) => Err(bad_input(
                format!("cannot cast weights to {dtype}"),
                "use a float type",
            )),
            None => Ok(()),
        }
    }

    /// By the last rule that applies.
    fn order(&self, path: &str, leaf: &Tensor) -> Option<Vec<usize>> {
        let rank = leaf.rank();
        let rules = self.orders.iter().rev();
        rules
            .filter(|(mask, _)| mask.has(path, leaf))
            .find_map(|(_, axes)| match axes {
                Some(axes) => (axes.len() == rank).then(|| axes.clone()),
                None => (rank >= 2).then(|| (0..rank - 2).chain([rank - 1, rank - 2]).collect()),
            })
    }

    fn dtype(&self, path: &str, leaf: &Tensor) -> DType {
        let rule = self
            .casts
            .iter()
            .rfind(|(mask, _)| leaf.dtype().is_float() && mask.has(path, leaf));
        rule.map_or(leaf.dtype(), |(_, dtype)| *dtype)
    }
}
