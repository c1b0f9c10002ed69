//! Works out which data set a path means, so that users need not name a format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{bad_file, read_failed};
use crate::input::{Input, read_up_to};
use crate::{Dataset, Result, cifar, idx, keras};

const WHAT_TO_PASS: &str = "pass a folder with CIFAR-10's binary batches (`data_batch_1.bin`, \
                            ...) or with four IDX files (`train-images-idx3-ubyte`, ...) or with \
                            a sub-folder of images for each class; or `cifar-10-binary.tar.gz`, \
                            or a `.npz` file";

/// Reads the set that `path` holds, is a file of, or has in a folder directly below it.
pub(crate) fn load(path: &Path) -> Result<Dataset> {
    let kind = path.metadata().map_err(|cause| read_failed(path, cause))?;
    if kind.is_dir() {
        load_folder(path)
    } else if kind.is_file() {
        load_file(path)
    } else {
        // Opening a pipe could wait for ever.
        Err(bad_file(
            path,
            "is neither a file nor a folder",
            WHAT_TO_PASS,
        ))
    }
}

fn load_file(path: &Path) -> Result<Dataset> {
    let name = usual_name(path);
    if let Some(format) = FORMATS
        .into_iter()
        .find(|format| format.files().contains(&&*name))
    {
        let parent = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        let mut folder = Folder::list(parent.unwrap_or(Path::new(".")))?;
        folder.files.insert(name, path.into());
        return folder.load(format);
    }
    if cifar::is_pickle(&name) {
        return Err(cifar::pickled(path));
    }
    if name.ends_with(".npz") {
        return keras::load(path);
    }
    if is_archive(path, &name)? {
        return cifar::load_archive(path);
    }
    let help = format!("{WHAT_TO_PASS}; if this file lies beside such files, pass its folder");
    Err(bad_file(path, "is not a data set in a known format", help))
}

/// The name counts too, so that an archive with a damaged start is reported as damaged.
fn is_archive(path: &Path, name: &str) -> Result<bool> {
    const MAGIC_AT: usize = 257;
    let head = read_up_to(Input::open(path)?.reader, 512, path)?;
    Ok(head
        .get(MAGIC_AT..)
        .is_some_and(|rest| rest.starts_with(b"ustar"))
        || [".tar", ".tar.gz", ".tgz"]
            .iter()
            .any(|ending| name.ends_with(ending)))
}

fn load_folder(path: &Path) -> Result<Dataset> {
    let top = Folder::list(path)?;
    // A folder that cannot be listed, such as `lost+found`, is a stray like any other.
    let below: Vec<Folder> = match top.sets().next() {
        Some(_) => Vec::new(),
        None => top
            .folders
            .iter()
            .filter_map(|folder| Folder::list(folder).ok())
            .collect(),
    };
    let folders = || std::iter::once(&top).chain(&below);
    let sets: Vec<_> = folders().flat_map(Folder::sets).collect();
    match sets[..] {
        [(folder, format, _)] => folder.load(format),
        [] => {
            if let Some(archive) = top.files.get(cifar::ARCHIVE) {
                cifar::load_archive(archive)
            } else if folders().any(|folder| folder.files.keys().any(|n| cifar::is_pickle(n))) {
                Err(cifar::pickled(path))
            } else {
                load_other(&top)
            }
        }
        _ => {
            let files: Vec<_> = sets
                .iter()
                .map(|set| format!("`{}`", set.2.display()))
                .collect();
            let help = format!("choose one by passing a file of it: {}", files.join(" or "));
            Err(bad_file(
                path,
                format!("holds {} data sets", sets.len()),
                help,
            ))
        }
    }
}

/// A folder of images, or one with a single `.npz` file.
fn load_other(folder: &Folder) -> Result<Dataset> {
    #[cfg(feature = "images")]
    if let Some(set) = crate::image_folder::load(&folder.path)? {
        return Ok(set);
    }
    let is_npz = |(name, _): &(&String, _)| name.ends_with(".npz") && !name.starts_with('.');
    match folder.files.iter().filter(is_npz).collect::<Vec<_>>()[..] {
        [(_, only)] => keras::load(only),
        _ => Err(bad_file(
            &folder.path,
            "holds no data set in a known format",
            WHAT_TO_PASS,
        )),
    }
}

/// What a folder holds. Sorting makes the choice between two spellings repeatable, and puts `x`
/// before `x.gz`.
pub(crate) fn list(path: &Path) -> Result<Vec<PathBuf>> {
    let mut entries: Vec<PathBuf> = std::fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|cause| read_failed(path, cause))?;
    entries.sort();
    Ok(entries)
}

#[derive(Clone, Copy)]
enum Format {
    Cifar,
    Idx,
}

const FORMATS: [Format; 2] = [Format::Cifar, Format::Idx];

impl Format {
    fn files(self) -> &'static [&'static str] {
        match self {
            Self::Cifar => &cifar::FILES,
            Self::Idx => &idx::FILES,
        }
    }
}

/// A file's name in lower case, with the several spellings of an IDX name made into one.
fn usual_name(path: &Path) -> String {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let as_idx = name
        .strip_suffix(".gz")
        .unwrap_or(&name)
        .replace(['.', '_'], "-");
    let as_idx = as_idx.replace("test-", "t10k-").replace("idx4", "idx3");
    if idx::FILES.contains(&&*as_idx) {
        as_idx
    } else {
        name
    }
}

struct Folder {
    path: PathBuf,
    /// By [`usual_name`].
    files: BTreeMap<String, PathBuf>,
    folders: Vec<PathBuf>,
}

impl Folder {
    fn list(path: &Path) -> Result<Self> {
        let mut folder = Self {
            path: path.into(),
            files: BTreeMap::new(),
            folders: Vec::new(),
        };
        for entry in list(path)? {
            if entry.is_dir() {
                folder.folders.push(entry);
            } else if entry.is_file() {
                folder.files.entry(usual_name(&entry)).or_insert(entry);
            }
        }
        Ok(folder)
    }

    /// Each format that has a file here, with one such file.
    fn sets(&self) -> impl Iterator<Item = (&Self, Format, &PathBuf)> {
        FORMATS.into_iter().filter_map(move |format| {
            Some((
                self,
                format,
                format
                    .files()
                    .iter()
                    .find_map(|&name| self.files.get(name))?,
            ))
        })
    }

    fn load(&self, format: Format) -> Result<Dataset> {
        match format {
            Format::Cifar => cifar::load(&self.require(cifar::FILES)?),
            Format::Idx => idx::load(&self.require(idx::FILES)?),
        }
    }

    fn require<const N: usize>(&self, names: [&str; N]) -> Result<[PathBuf; N]> {
        let missing: Vec<_> = names
            .into_iter()
            .filter(|&n| !self.files.contains_key(n))
            .collect();
        if missing.is_empty() {
            return Ok(names.map(|name| self.files[name].clone()));
        }
        Err(bad_file(
            &self.path,
            format!("lacks `{}`", missing.join("`, `")),
            format!("the folder needs all of {}", names.join(", ")),
        ))
    }
}
