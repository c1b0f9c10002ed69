//! Which of the files' tensors fills each leaf, and whether they all fit. No tensor is read.

use std::collections::BTreeMap;

use traxel_tracer::tree::{self, Mask, Role};
use traxel_tracer::{DType, Error, Result, Tensor, Tree};

use super::Loader;
use super::catalog::{Catalog, Entry};
use crate::bad_input;
use crate::checkpoint::MODEL;
use crate::weights::pytorch::{self, Reading};
use crate::weights::{Types, differences, foreign, fp8};

/// The files' tensors by their names after the loader's rules.
type Entries = BTreeMap<String, Entry>;

/// A file's tensor that fills a leaf, or one row of a stacked leaf.
pub(super) struct Part {
    pub entry: Entry,
    /// The order of its axes, if a rule gives one.
    pub axes: Option<Vec<usize>>,
}

/// The parts of each leaf that is to be read.
pub(super) type Plan = BTreeMap<String, Vec<Part>>;

/// A loader's rules, with the model that they are applied to.
pub(super) struct Planner<'a> {
    rules: &'a Loader,
    pub leaves: BTreeMap<String, &'a Tensor>,
    roles: BTreeMap<String, Option<Role>>,
}

pub(super) fn any_has(masks: &[Mask], path: &str, leaf: &Tensor) -> bool {
    masks.iter().any(|mask| mask.has(path, leaf))
}

impl<'a> Planner<'a> {
    pub fn new(rules: &'a Loader, like: &'a impl Tree) -> Self {
        let leaves = tree::named_leaves(like);
        let paths = leaves.iter().map(|(path, _)| path.clone());
        Self {
            rules,
            roles: paths.zip(tree::roles(like)).collect(),
            leaves: leaves.into_iter().collect(),
        }
    }

    /// The part of a checkpoint's state that is the model: the one that `within` names, or else
    /// the field `model`, unless the whole state has more of the leaves.
    pub fn model_in_state(&self, state: Catalog) -> Catalog {
        let model = under(MODEL, &state);
        let found = |part: &Catalog| {
            let is_found = |(name, entry): &&(String, Entry)| {
                self.owner(&self.path(name, entry), entry).is_some()
            };
            part.iter().filter(is_found).count()
        };
        if self.rules.root.is_some() || model.is_empty() || found(&state) > found(&model) {
            state
        } else {
            model
        }
    }

    /// `misfit` is the error to which the differences are added.
    pub fn plan(&self, catalog: Catalog, misfit: Error) -> Result<Plan> {
        let entries = self.entries(self.rooted(catalog)?)?;
        let mut found = Types::new();
        let mut stacked = BTreeMap::new();
        for (path, entry) in &entries {
            found.insert(path.clone(), (entry.dtype.clone(), entry.shape.clone()));
            if let Some((leaf, Some(position))) = self.owner(path, entry)
                && !entries.contains_key(&leaf)
            {
                stacked.insert(leaf, position);
            }
        }

        let mut wanted = Types::new();
        let mut plan = Plan::new();
        for (path, leaf) in self.leaves.iter().filter(|it| !self.is_kept(it.0)) {
            let (names, shape) = match stacked.get(path) {
                Some(&position) => (row_paths(path, position, leaf.dim(0)), &leaf.shape()[1..]),
                None => (vec![path.clone()], &leaf.shape()[..]),
            };
            let parts = plan.entry(path.clone()).or_default();
            for name in names {
                if let Some(entry) = entries.get(&name) {
                    let part = self.part(path, entry, shape.len())?;
                    found.insert(name.clone(), part.type_for(leaf));
                    parts.push(part);
                }
                wanted.insert(name, (leaf.dtype().to_string(), shape.to_vec()));
            }
        }
        let wrong = differences(&wanted, &found);
        if !wrong.is_empty() {
            return Err(wrong.into_iter().fold(misfit, Error::note));
        }
        Ok(plan)
    }

    /// How the plan reads each weight whose layer gives it a role.
    pub fn readings<'plan>(&self, plan: &'plan Plan) -> Vec<Reading<'plan>> {
        let mut readings = Vec::new();
        for (path, parts) in plan {
            if let (Some(role), Some(part)) = (self.roles[path], parts.first()) {
                readings.push(Reading {
                    path,
                    role,
                    shape: &part.entry.shape,
                    axes: part.axes.as_deref(),
                });
            }
        }
        readings
    }

    fn rooted(&self, catalog: Catalog) -> Result<Catalog> {
        let Some(root) = &self.rules.root else {
            return Ok(catalog);
        };
        let inside = under(&format!("{root}."), &catalog);
        if !inside.is_empty() {
            return Ok(inside);
        }
        let mut keys = Vec::from_iter(catalog.iter().filter_map(|it| it.0.split('.').next()));
        keys.dedup();
        keys.truncate(8);
        let title = format!("no tensor's name starts with `{root}.`");
        Err(bad_input(
            title,
            format!("give `within` one of the keys that the names start with, such as {keys:?}"),
        ))
    }

    /// The tensors that no rule passes over, with those that tied leaves share under both paths.
    fn entries(&self, catalog: Catalog) -> Result<Entries> {
        let mut entries = Entries::new();
        let mut all = Entries::new();
        for (name, entry) in catalog {
            let path = self.path(&name, &entry);
            all.entry(path.clone()).or_insert_with(|| entry.clone());
            if self.is_passed_over(&path, &entry) {
                continue;
            }
            if let Some(other) = entries.get(&path).filter(|_| !entry.is_alias) {
                let title = format!(
                    "`{}` and `{}` would both be `{path}`",
                    other.name, entry.name
                );
                let help = "rename them apart, or remove a file that repeats one";
                return Err(bad_input(title, help));
            }
            entries.entry(path).or_insert(entry);
        }
        for [first, second] in &self.rules.ties {
            for (path, source) in [(first, second), (second, first)] {
                if let Some(entry) = entries.get(source).or(all.get(source)).cloned()
                    && !self.is_kept(path)
                {
                    entries.entry(path.clone()).or_insert(entry);
                }
            }
        }
        Ok(entries)
    }

    /// A tensor's name after the loader's rules.
    fn path(&self, name: &str, entry: &Entry) -> String {
        let mut path = foreign::unwrapped(name, |name| self.leaves.contains_key(name));
        for (theirs, ours) in &self.rules.renames {
            path = path.replace(theirs, ours);
        }
        if !self.rules.is_pytorch || self.leaves.contains_key(&path) {
            return path;
        }
        let mut paths = pytorch::recurrent_paths(&path).into_iter();
        let known = paths.find(|path| self.owner(path, entry).is_some());
        known.unwrap_or(path)
    }

    /// The leaf that a tensor with this path would fill. If the tensor is one row of a stacked
    /// leaf, the position of the row's number among the path's keys comes with it.
    fn owner(&self, path: &str, entry: &Entry) -> Option<(String, Option<usize>)> {
        if self.leaves.contains_key(path) {
            return Some((path.into(), None));
        }
        let keys = Vec::from_iter(path.split('.'));
        let mut numbers = (0..keys.len()).filter(|&at| keys[at].parse::<usize>().is_ok());
        numbers.find_map(|position| {
            let stacked = [&keys[..position], &keys[position + 1..]]
                .concat()
                .join(".");
            let leaf = self.leaves.get(&stacked)?;
            let has_rows = leaf.rank() == entry.shape.len() + 1 && leaf.size() > 0;
            has_rows.then_some((stacked, Some(position)))
        })
    }

    fn is_kept(&self, path: &str) -> bool {
        any_has(&self.rules.kept, path, self.leaves[path])
    }

    fn is_passed_over(&self, path: &str, entry: &Entry) -> bool {
        let stand_in = Tensor::placeholder(&entry.shape, DType::U8);
        if any_has(&self.rules.ignored, path, &stand_in) {
            return true;
        }
        match self.owner(path, entry) {
            Some((leaf, _)) => self.is_kept(&leaf),
            None => entry.is_alias || (self.rules.is_pytorch && pytorch::is_step_count(path)),
        }
    }

    /// `entry` as a part of the leaf at `path`, which wants parts of this `rank`.
    fn part(&self, path: &str, entry: &Entry, rank: usize) -> Result<Part> {
        let leaf = self.leaves[path];
        let lacks_scale = fp8::is_fp8(&entry.dtype) && entry.scale.is_none();
        if lacks_scale && !any_has(&self.rules.unscaled, path, leaf) {
            let Entry { name, dtype, .. } = entry;
            return Err(bad_input(
                format!("`{name}` is in {dtype}, with no `{name}_scale` or `{name}_scale_inv`"),
                "if it was saved with no scale, choose its leaf with the loader's `unscaled`",
            ));
        }
        let axes = self.rules.order(path, leaf, self.roles[path], rank);
        Ok(Part {
            entry: entry.clone(),
            axes: axes.filter(|_| rank == entry.shape.len()),
        })
    }
}

impl Part {
    /// Its type and shape once it has been read for `leaf`.
    fn type_for(&self, leaf: &Tensor) -> (String, Vec<usize>) {
        let Entry { dtype, shape, .. } = &self.entry;
        let is_float = ["f16", "bf16", "f32", "f64"].contains(&&**dtype) || fp8::is_fp8(dtype);
        let dtype = if is_float && leaf.dtype().is_float() {
            leaf.dtype().to_string()
        } else {
            dtype.clone()
        };
        match &self.axes {
            Some(axes) => (dtype, axes.iter().map(|&axis| shape[axis]).collect()),
            None => (dtype, shape.clone()),
        }
    }
}

/// The tensors whose names start with `prefix`, by the rest of their names.
fn under(prefix: &str, catalog: &Catalog) -> Catalog {
    let mut inside = Catalog::new();
    for (name, entry) in catalog {
        let name = foreign::unwrapped(name, |name| name.starts_with(prefix));
        if let Some(rest) = name.strip_prefix(prefix) {
            inside.push((rest.into(), entry.clone()));
        }
    }
    inside
}

/// The paths of a stacked leaf's rows, which have their numbers as the key at `position`.
fn row_paths(path: &str, position: usize, rows: usize) -> Vec<String> {
    let row_path = |row: usize| {
        let number = row.to_string();
        let mut keys = Vec::from_iter(path.split('.'));
        keys.insert(position, &number);
        keys.join(".")
    };
    (0..rows).map(row_path).collect()
}
