//! The tensors that a model's files offer, by the names that their writer gave them.

use std::collections::{BTreeMap, HashSet};

use traxel_tracer::Result;

use crate::Checkpoint;
use crate::weights::{Stored, fp8};

/// A tensor in one of the files.
#[derive(Clone)]
pub(super) struct Entry {
    /// The position of its file.
    pub file: usize,
    /// Its name in the file's header.
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// What multiplies it, if it is in fp8.
    pub scale: Option<Box<Entry>>,
    /// Whether it is listed under a second name here, which a model need not have.
    pub is_alias: bool,
}

/// Names with their tensors. Two files may repeat a name.
pub(super) type Catalog = Vec<(String, Entry)>;

/// The tensors of these files. Those of a checkpoint go by their paths in its state.
pub(super) fn of(files: &mut [Stored]) -> Result<Catalog> {
    let mut catalog = Catalog::new();
    for (position, file) in files.iter_mut().enumerate() {
        let mut entries = BTreeMap::new();
        for (name, (dtype, shape)) in file.types() {
            let entry = Entry {
                file: position,
                name: name.clone(),
                dtype,
                shape,
                scale: None,
                is_alias: false,
            };
            entries.insert(name, entry);
        }
        if Checkpoint::is_in(file) {
            entries = Checkpoint::by_state_paths(file.with_room(), entries)?;
        }
        catalog.extend(entries);
    }
    attach_scales(&mut catalog);
    add_aliases(&mut catalog, files);
    Ok(catalog)
}

/// Moves the scale of each weight in fp8 into that weight's entry.
fn attach_scales(catalog: &mut Catalog) {
    let by_name = BTreeMap::from_iter(catalog.iter().cloned());
    let mut used = HashSet::new();
    for (name, entry) in catalog.iter_mut() {
        if !fp8::is_fp8(&entry.dtype) {
            continue;
        }
        let names = fp8::SCALE_SUFFIXES.map(|suffix| format!("{name}{suffix}"));
        let Some((scale_name, scale)) = names.iter().find_map(|it| by_name.get_key_value(it))
        else {
            continue;
        };
        entry.scale = Some(Box::new(scale.clone()));
        used.insert(scale_name.clone());
        if let Some(layer) = name.strip_suffix("weight") {
            used.extend(fp8::INPUT_SCALES.map(|key| format!("{layer}{key}")));
        }
    }
    catalog.retain(|(name, _)| !used.contains(name));
}

/// Python's `safetensors.torch.save_model` keeps one of several tied tensors. Its metadata then
/// leads from each of the other names to that one.
fn add_aliases(catalog: &mut Catalog, files: &[Stored]) {
    let by_name = BTreeMap::from_iter(catalog.iter().cloned());
    for (alias, name) in files.iter().flat_map(Stored::all_metadata) {
        if let Some(entry) = by_name.get(name) {
            let mut entry = entry.clone();
            entry.is_alias = true;
            catalog.push((alias.clone(), entry));
        }
    }
}
