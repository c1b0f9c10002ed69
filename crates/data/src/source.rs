//! What `--data` names: a known set or a path.

use std::convert::Infallible;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::catalog::{self, Published};
use crate::error::bad_file;
use crate::{Dataset, Outline, Result, Survey, cifar, detect, digits, idx};

/// Where a data set comes from. Any text that is not a set's name parses as a path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// `digits`: the UCI optical digits, which are embedded.
    Digits,
    /// `cifar10`, downloaded on first use.
    Cifar10,
    /// `mnist`, downloaded on first use.
    Mnist,
    /// `fashion-mnist`, from Debian's package or else downloaded on first use.
    FashionMnist,
    /// A folder or file, whose format is detected.
    Path(PathBuf),
}

const NAMED: [Source; 4] = [
    Source::Digits,
    Source::Cifar10,
    Source::Mnist,
    Source::FashionMnist,
];

impl Source {
    /// Reads the set. A named one that has to be downloaded is kept in `cache/<name>/`, and comes
    /// from `$TRAXEL_DATA_MIRROR/<name>/` if that variable is set. Downloads need the cargo
    /// feature `download`.
    ///
    /// # Errors
    /// If files are missing or damaged, or a download fails or is not built in.
    pub fn load(&self, cache: &Path) -> Result<Dataset> {
        let named = |set: Dataset, names: &str| {
            let classes = names.split(',').map(String::from).collect();
            set.with_survey(Survey {
                classes,
                ..Survey::default()
            })
        };
        match self {
            Self::Digits => digits::load(),
            Self::Cifar10 => {
                let [archive] = obtain(&catalog::CIFAR10, cache)?;
                Ok(named(
                    cifar::load_archive(&archive)?,
                    catalog::CIFAR10_CLASSES,
                ))
            }
            Self::Mnist => idx::load(&obtain(&catalog::MNIST, cache)?),
            Self::FashionMnist => {
                let set = idx::load(&obtain(&catalog::FASHION_MNIST, cache)?)?;
                Ok(named(set, catalog::FASHION_MNIST_CLASSES))
            }
            Self::Path(path) => load_path(path),
        }
    }

    /// The set's sizes. This never downloads: a named set's are known, and a path is read.
    ///
    /// # Errors
    /// For a path, as [`Source::load`].
    pub fn outline(&self) -> Result<Outline> {
        Ok(match self {
            Self::Digits => digits::OUTLINE,
            Self::Cifar10 => catalog::CIFAR10.outline,
            Self::Mnist => catalog::MNIST.outline,
            Self::FashionMnist => catalog::FASHION_MNIST.outline,
            Self::Path(path) => load_path(path)?.outline(),
        })
    }
}

#[cfg(feature = "download")]
fn obtain<const N: usize>(set: &Published<'_, N>, cache: &Path) -> Result<[PathBuf; N]> {
    let mirror = traxel_base::Variable::DataMirror.get().unwrap_or_default();
    let mirror = mirror.to_string_lossy();
    crate::download::obtain(
        set,
        cache,
        Some(mirror.trim()).filter(|url| !url.is_empty()),
    )
}

#[cfg(not(feature = "download"))]
fn obtain<const N: usize>(set: &Published<'_, N>, cache: &Path) -> Result<[PathBuf; N]> {
    use traxel_base::{Error, printable};

    if let Some(paths) = crate::pinned::find(set, cache) {
        return Ok(paths);
    }
    let title = format!("this build of traxel cannot download `{}`", set.name);
    let folder = printable(cache.join(set.name).display());
    let names = set.files.each_ref().map(|file| file.name).join(", ");
    Err(Error::unsupported(title)
        .note(format!("`{folder}` has no intact copy of: {names}"))
        .note(format!(
            "the files are published at {}",
            set.sites.join(" and ")
        ))
        .help("turn on traxel's cargo feature `download`, or put the files in that folder"))
}

fn load_path(path: &Path) -> Result<Dataset> {
    if !matches!(path.try_exists(), Ok(false)) {
        return detect::load(path);
    }
    let names = NAMED.map(|source| source.to_string());
    let typed = path.to_string_lossy().to_lowercase();
    let closest = names
        .iter()
        .map(|name| (strsim::osa_distance(&typed, name), name))
        .min();
    let guess = match closest {
        Some((0..=2, name)) => format!("did you mean `{name}`?"),
        _ => "check the path;".into(),
    };
    let help = format!("{guess} the named sets are {}", names.join(", "));
    Err(bad_file(
        path,
        "does not exist, and is not the name of a data set",
        help,
    ))
}

impl FromStr for Source {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let named = NAMED.into_iter().find(|source| source.to_string() == text);
        Ok(named.unwrap_or_else(|| Self::Path(text.into())))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Digits => f.pad("digits"),
            Self::Cifar10 => f.pad(catalog::CIFAR10.name),
            Self::Mnist => f.pad(catalog::MNIST.name),
            Self::FashionMnist => f.pad(catalog::FASHION_MNIST.name),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}
