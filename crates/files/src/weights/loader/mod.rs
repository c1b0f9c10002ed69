//! Filling a model from files that another library wrote.

mod catalog;
mod plan;
mod read;
mod unread;

pub use unread::Unread;

use std::collections::BTreeMap;
use std::path::Path;

use traxel_data::printable;
use traxel_tracer::tree::{self, Mask, Role};
use traxel_tracer::{DType, Result, Tensor, Tree};

use super::fit::check_values;
use super::{Named, Repository, Stored, check_paths, fp8, pytorch};
use crate::{Checkpoint, bad_input};
use plan::{Plan, Planner};
use read::Reader;
use unread::Leaf;

/// Rules that turn a file's tensors into a model's leaves. Floats are cast to the leaves' types,
/// and a weight in fp8 is first multiplied by its `weight_scale` or `weight_scale_inv`.
///
/// The names are changed first, so each [`Mask`] is of the model's paths. A
/// [stacked](tree::stack) leaf such as `blocks.weight` takes one tensor of that name, or a row from
/// each of `blocks.0.weight`, `blocks.1.weight` and so on.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader {
    is_pytorch: bool,
    root: Option<String>,
    renames: Vec<(String, String)>,
    orders: Vec<(Mask, Order)>,
    casts: Vec<(Mask, DType)>,
    ties: Vec<[String; 2]>,
    ignored: Vec<Mask>,
    kept: Vec<Mask>,
    unscaled: Vec<Mask>,
}

/// What a rule does with the axes of a file's tensor.
#[derive(Clone, Debug)]
enum Order {
    AsStored,
    Transposed,
    Permuted(Vec<usize>),
}

impl Order {
    /// The axes of a tensor of this rank in their new order, if the rule is for such a tensor.
    fn axes(&self, rank: usize) -> Option<Vec<usize>> {
        let mut axes = Vec::from_iter(0..rank);
        match self {
            Self::AsStored => {}
            Self::Transposed if rank >= 2 => axes.swap(rank - 2, rank - 1),
            Self::Permuted(order) if order.len() == rank => axes.clone_from(order),
            Self::Transposed | Self::Permuted(_) => return None,
        }
        Some(axes)
    }
}

impl Loader {
    /// With no rules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// For a file in PyTorch's layouts. The layer that owns a leaf decides its layout, whatever its
    /// shape: see [`Role`]. So a `Dense` weight is transposed, the kernel of a `Conv` or a
    /// `ConvTranspose` is permuted, and an `Embedding` stays. Any rule that you add comes first.
    ///
    /// An `Lstm` or a `Gru` takes PyTorch's `weight_ih` and the like, and a `Vec` of them takes
    /// `weight_ih_l0`, `weight_ih_l1` and so on. A batch norm's `num_batches_tracked` is ignored.
    ///
    /// ```
    /// use traxel::layers::Dense;
    /// use traxel::weights::{self, Loader};
    /// use traxel::{DType, Tensor};
    /// # let folder = std::env::temp_dir().join(format!("traxel-pytorch-{}", std::process::id()));
    /// # std::fs::create_dir_all(&folder).unwrap();
    /// # let file = folder.join("model.safetensors");
    ///
    /// let outputs_by_inputs = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
    /// weights::save(&Dense::from_weights(outputs_by_inputs, None), &file)?;
    ///
    /// let like = Dense::from_weights(Tensor::placeholder([2, 2], DType::F32), None);
    /// let dense = Loader::pytorch().load(&like, &file)?;
    /// assert_eq!(dense.weight.to_vec::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
    /// # std::fs::remove_dir_all(&folder).unwrap();
    /// # Ok::<(), traxel::Error>(())
    /// ```
    pub fn pytorch() -> Self {
        Self {
            is_pytorch: true,
            ..Self::default()
        }
    }

    /// Takes only the tensors under this dotted path, by the rest of their names. It applies before
    /// any renaming. In a checkpoint, it is a path in the run's state.
    ///
    /// ```
    /// // The run's state was `(model, optimizer_state)`.
    /// let loader = traxel::weights::Loader::new().within("0");
    /// ```
    pub fn within(mut self, path: &str) -> Self {
        self.root = Some(path.trim_end_matches('.').into());
        self
    }

    /// Replaces `theirs` by `ours` wherever it is in a file's name for a tensor. These apply in
    /// order.
    pub fn rename(mut self, theirs: &str, ours: &str) -> Self {
        self.renames.push((theirs.into(), ours.into()));
        self
    }

    /// Swaps the last two axes of these leaves, as PyTorch's `Linear` needs. It skips vectors.
    pub fn transpose(mut self, leaves: impl Into<Mask>) -> Self {
        self.orders.push((leaves.into(), Order::Transposed));
        self
    }

    /// Takes the file's axes in this order, for those of these leaves that have so many. PyTorch's
    /// `Conv2d` needs `[2, 3, 1, 0]`.
    pub fn permute(mut self, leaves: impl Into<Mask>, axes: impl AsRef<[usize]>) -> Self {
        self.orders
            .push((leaves.into(), Order::Permuted(axes.as_ref().into())));
        self
    }

    /// Takes the axes of these leaves in the order that the file has them.
    ///
    /// ```
    /// // GPT-2's blocks store `[inputs, outputs]`, unlike PyTorch's `Linear`.
    /// let loader = traxel::weights::Loader::pytorch().as_stored("h.*");
    /// ```
    pub fn as_stored(mut self, leaves: impl Into<Mask>) -> Self {
        self.orders.push((leaves.into(), Order::AsStored));
        self
    }

    /// Fills the leaves at these two paths from one tensor, if the file has only one of them. Each
    /// gets a copy in its own layout, so training unties them. To keep a head tied to its
    /// embedding, use `Embedding::attend` in place of a second leaf.
    ///
    /// ```
    /// let loader = traxel::weights::Loader::pytorch().tie("lm_head.weight", "embed.weight");
    /// ```
    pub fn tie(mut self, first: &str, second: &str) -> Self {
        self.ties.push([first.into(), second.into()]);
        self
    }

    /// Lets these leaves come from tensors in fp8 that have no scale. Without this rule such a
    /// tensor is an error, since its scale may have another name. A scale that is found still
    /// applies.
    ///
    /// ```
    /// let loader = traxel::weights::Loader::pytorch().unscaled("*");
    /// ```
    pub fn unscaled(mut self, leaves: impl Into<Mask>) -> Self {
        self.unscaled.push(leaves.into());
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

    /// Leaves these leaves as they are, whatever the file has: a new head, say. They must not
    /// be placeholders.
    pub fn keep(mut self, leaves: impl Into<Mask>) -> Self {
        self.kept.push(leaves.into());
        self
    }

    /// A model like `like`, which may be placeholders, with the weights of a [`Repository`]. They
    /// may be in several files. It needs little more memory than the result. A leaf that is
    /// sharded in `like` goes to its devices as soon as it has been read, and the others need
    /// no driver.
    ///
    /// The source may also be a checkpoint, or a run's folder for its last checkpoint. The model is
    /// then the whole state, its field `model`, or the part that [`within`](Self::within) names.
    ///
    /// # Errors
    /// If a file is missing or damaged, or holds NaN or infinity, or if any tensor is missing, left
    /// over or of another shape. Those are listed, before any is read. Also if a leaf would stay a
    /// placeholder, or a layer's square weight may be in PyTorch's layout and no rule covers it.
    pub fn load<T: Tree>(&self, like: &T, source: impl AsRef<Path>) -> Result<T> {
        let mut unread = self.open(like, &source)?;
        unread.check_room_for_all(source.as_ref())?;
        let mut loaded = Named::new();
        for path in unread.paths() {
            let leaf = unread.read(&path)?;
            loaded.insert(path, leaf);
        }
        Ok(tree::replace(like, &loaded))
    }

    /// As [`load`](Self::load), but it only checks that the files fit. The leaves can then be read
    /// one at a time, to quantise a model that would not fit in memory as floats.
    pub fn open(&self, like: &impl Tree, source: impl AsRef<Path>) -> Result<Unread> {
        self.check(like)?;
        let source = source.as_ref();
        let repository = Repository::open(source)?;
        let mut files = Vec::new();
        for path in repository.weights()? {
            files.push(Stored::open(&path)?);
        }
        let planner = Planner::new(self, like);
        let plan = plan(&planner, &mut files, source)?;

        let mut reader = Reader { files, block: None };
        if plan.values().flatten().any(|it| it.entry.scale.is_some()) {
            reader.block = fp8::configured_block(&repository)?;
        }
        let mut leaves = BTreeMap::new();
        for (path, parts) in plan {
            let like = planner.leaves[&path].clone();
            let dtype = self.dtype(&path, &like);
            leaves.insert(path, Leaf { parts, like, dtype });
        }
        Ok(Unread { reader, leaves })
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
            .chain(&self.unscaled)
            .try_for_each(|mask| mask.check(like))?;
        let mut leaves = tree::named_leaves(like);
        let mut tied = self.ties.iter().flatten();
        if let Some(path) = tied.find(|path| leaves.iter().all(|it| it.0 != **path)) {
            return Err(bad_input(
                format!("the model has no leaf `{path}` to tie"),
                "give two whole paths; `tree::named_leaves` lists them",
            ));
        }
        leaves.retain(|(path, leaf)| plan::any_has(&self.kept, path, leaf));
        let help = "`keep` leaves it as it is: initialise it before loading, or do not keep it";
        check_values(leaves, help)?;
        let mut orders = self.orders.iter().filter_map(|(_, order)| match order {
            Order::Permuted(axes) => Some(axes),
            Order::AsStored | Order::Transposed => None,
        });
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

    /// The order of axes for a leaf's tensor of this `rank`: by the last rule that applies, or else
    /// by the leaf's layer.
    fn order(
        &self,
        path: &str,
        leaf: &Tensor,
        role: Option<Role>,
        rank: usize,
    ) -> Option<Vec<usize>> {
        for (mask, order) in self.orders.iter().rev() {
            if let Some(axes) = order.axes(rank).filter(|_| mask.has(path, leaf)) {
                return Some(axes);
            }
        }
        pytorch::order(role.filter(|_| self.is_pytorch)?, rank)
    }

    fn dtype(&self, path: &str, leaf: &Tensor) -> DType {
        let rule = self
            .casts
            .iter()
            .rfind(|(mask, _)| leaf.dtype().is_float() && mask.has(path, leaf));
        rule.map_or(leaf.dtype(), |(_, dtype)| *dtype)
    }
}

/// What fills each leaf, if the files fit the model and leave no layout in doubt.
fn plan(planner: &Planner, files: &mut [Stored], source: &Path) -> Result<Plan> {
    let mut catalog = catalog::of(files)?;
    let mut help = "these are the names and shapes after the loader's rules: start from \
                    `Loader::pytorch()` for its layouts, or add to `rename`, `transpose`, \
                    `as_stored`, `tie`, `ignore` or `keep`";
    if files.iter().any(Checkpoint::is_in) {
        catalog = planner.model_in_state(catalog);
        help = "if the model is one part of the run's state, name that part with `within`; for \
                other names or leaves, add to `rename`, `ignore` or `keep`";
    }
    let source = printable(source.display());
    let title = format!("the weights of `{source}` do not fit the model");
    let plan = planner.plan(catalog, bad_input(title, help))?;
    pytorch::check_layouts(&planner.readings(&plan), files.iter().any(pytorch::wrote))?;
    Ok(plan)
}
