//! The pictures below a folder. Everything else that is there is noted, so that nothing is dropped
//! without a word.

use std::path::{Path, PathBuf};

use crate::{Result, Skipped, detect, picture};

/// How far below the set's folder its pictures may lie.
const MAX_DEPTH: usize = 8;
/// What systems leave in a folder, beside the names that start with a dot.
const LITTER: [&str; 8] = [
    "__macosx",
    "lost+found",
    "@eadir",
    "@recycle",
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "system volume information",
];
/// The endings of pictures that cannot be decoded.
const FOREIGN: [&str; 8] = ["avif", "heic", "heif", "jp2", "jxl", "dcm", "exr", "tga"];

/// A folder, with those of its sub-folders that lead to a picture.
pub(super) struct Folder {
    pub path: PathBuf,
    /// Those directly in it.
    pub pictures: Vec<PathBuf>,
    /// By name, whatever the case.
    pub folders: Vec<Folder>,
    has_foreign: bool,
}

impl Folder {
    /// `above` has the real paths of the folders that lead here, since a link could lead back.
    pub fn list(path: &Path, above: &[&Path], skipped: &mut Vec<Skipped>) -> Result<Self> {
        let real = path.canonicalize().unwrap_or(path.into());
        let above = [above, &[&real]].concat();
        let mut pictures = Vec::new();
        let mut folders = Vec::new();
        let mut has_foreign = false;
        for entry in detect::list(path)? {
            let name = name(&entry).to_lowercase();
            let reason = if name.starts_with('.') || LITTER.contains(&&*name) {
                "hidden, or the system's"
            } else if entry.is_file() && picture::is_picture(&entry) {
                pictures.push(entry);
                continue;
            } else if name
                .rsplit_once('.')
                .is_some_and(|(_, ending)| FOREIGN.contains(&ending))
            {
                has_foreign = true;
                "in a format that is not read"
            } else if !entry.exists() {
                "a broken link"
            } else if !entry.is_dir() {
                "not a picture"
            } else if above.len() > MAX_DEPTH {
                "too many folders down"
            } else if entry
                .canonicalize()
                .is_ok_and(|real| above.contains(&&*real))
            {
                "a link to a folder above it"
            } else {
                let before = skipped.len();
                let folder = Self::list(&entry, &above, skipped)?;
                if folder.has_foreign || !folder.pictures.is_empty() || !folder.folders.is_empty() {
                    folders.push(folder);
                    continue;
                }
                skipped.truncate(before);
                "a folder with no pictures"
            };
            skipped.push(Skipped {
                path: entry,
                reason,
            });
        }
        folders.sort_by_cached_key(|folder| folder.name().to_lowercase());
        Ok(Self {
            path: path.into(),
            pictures,
            folders,
            has_foreign,
        })
    }

    pub fn name(&self) -> String {
        name(&self.path)
    }

    /// Its pictures at any depth, in the order of their paths.
    pub fn all_pictures(&self) -> Vec<&PathBuf> {
        let below = self.folders.iter().flat_map(Self::all_pictures);
        let mut all: Vec<_> = below.chain(&self.pictures).collect();
        all.sort();
        all
    }

    /// It, and each folder that it only wraps, as unpacking an archive into its own name leaves.
    pub fn wrapped(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |folder| match &folder.folders[..] {
            [only] if !only.folders.is_empty() => Some(only),
            _ => None,
        })
    }

    pub fn innermost(&self) -> &Self {
        self.wrapped().last().unwrap_or(self)
    }

    /// Whether most of its pictures are shared out among several sub-folders, as a split's are.
    pub fn is_sorted(&self) -> bool {
        let folders = &self.innermost().folders;
        let sorted = || {
            folders
                .iter()
                .map(|it| it.all_pictures().len())
                .sum::<usize>()
        };
        folders.len() > 1 && 2 * sorted() >= self.all_pictures().len()
    }
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
