//! Choosing some of a tree's leaves at run time, by their paths.

use super::{Tree, map_named, named_leaves, poisoned};
use crate::{Error, Result, Tensor, trace};
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Not;
use std::sync::Arc;
use wildmatch::WildMatch;

/// The most paths that an error lists.
const EXAMPLES: usize = 4;

/// A choice of leaves. It is made from a pattern, or an array of them, that must match a whole
/// dotted path: `*` stands for any text, dots included, and `?` for one character. `!mask` is the
/// others.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    rule: Rule,
    inverted: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    Patterns(Vec<String>),
    Rank(usize),
    Test(Test),
}

type Predicate = dyn Fn(&str, &Tensor) -> bool + Send + Sync;

#[derive(Clone)]
struct Test(Arc<Predicate>);

impl PartialEq for Test {
    fn eq(&self, other: &Test) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

impl Mask {
    /// The leaves with this many axes.
    pub fn rank(rank: usize) -> Mask {
        Mask {
            rule: Rule::Rank(rank),
            inverted: false,
        }
    }

    /// The leaves for which `test` of the path and the leaf is true. It may look at a leaf's shape
    /// and type, but not at its elements.
    pub fn by(test: impl Fn(&str, &Tensor) -> bool + Send + Sync + 'static) -> Mask {
        Mask {
            rule: Rule::Test(Test(Arc::new(test))),
            inverted: false,
        }
    }

    /// Whether it chooses this leaf.
    pub fn has(&self, path: &str, leaf: &Tensor) -> bool {
        self.has_by_any(&[path], leaf)
    }

    /// Whether it chooses a leaf that goes by several paths.
    #[doc(hidden)]
    pub fn has_by_any(&self, paths: &[&str], leaf: &Tensor) -> bool {
        let matches = |path: &&str| match &self.rule {
            Rule::Patterns(all) => all.iter().any(|it| WildMatch::new(it).matches(path)),
            Rule::Rank(rank) => leaf.rank() == *rank,
            Rule::Test(test) => test.0(path, leaf),
        };
        paths.iter().any(matches) != self.inverted
    }

    /// Whether the mask looks only at paths, and never at a leaf's shape or type. Such a mask
    /// chooses the same leaves from a tree of shards as from the whole tree.
    pub fn is_by_path(&self) -> bool {
        matches!(self.rule, Rule::Patterns(_))
    }

    /// Checks the mask's patterns against a tree.
    ///
    /// # Errors
    /// If a pattern matches no leaf, and so is most likely misspelt.
    pub fn check(&self, tree: &impl Tree) -> Result<()> {
        self.check_paths(&Vec::from_iter(
            named_leaves(tree).into_iter().map(|(path, _)| path),
        ))
    }

    #[doc(hidden)]
    pub fn check_paths(&self, paths: &[String]) -> Result<()> {
        let Rule::Patterns(patterns) = &self.rule else {
            return Ok(());
        };
        let is_idle = |it: &&String| !paths.iter().any(|path| WildMatch::new(it).matches(path));
        let Some(pattern) = patterns.iter().find(is_idle) else {
            return Ok(());
        };
        Err(Error::mismatch(format!(
            "no leaf's path matches `{}`",
            pattern.escape_debug()
        ))
        .note(format!(
            "the paths start with {:?}",
            &paths[..paths.len().min(EXAMPLES)]
        ))
        .help("a pattern covers the whole path, as in `*.bias`; `tree::named_leaves` lists them"))
    }
}

impl From<&str> for Mask {
    fn from(pattern: &str) -> Mask {
        [pattern].into()
    }
}

impl<const N: usize> From<[&str; N]> for Mask {
    fn from(patterns: [&str; N]) -> Mask {
        Mask {
            rule: Rule::Patterns(patterns.map(String::from).into()),
            inverted: false,
        }
    }
}

impl Not for Mask {
    type Output = Mask;

    fn not(self) -> Mask {
        Mask {
            inverted: !self.inverted,
            ..self
        }
    }
}

/// The [trained](super::trained) leaves that `mask` chooses, by their paths. That is a tree too, to
/// train or save by itself.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{random, tree};
///
/// let layers = vec![Dense::new(&random::key(0), 3, 2); 2];
/// let biases = tree::select(&layers, "*.bias")?;
/// assert_eq!(Vec::from_iter(biases.keys()), ["0.bias", "1.bias"]);
///
/// let layers = tree::replace(&layers, &tree::map(&biases, |bias| bias + 1));
/// assert_eq!(layers[1].bias.as_ref().unwrap().to_vec::<f32>()?, [1.0, 1.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
///
/// # Errors
/// If one of its patterns matches no leaf.
#[track_caller]
pub fn select(tree: &impl Tree, mask: impl Into<Mask>) -> Result<BTreeMap<String, Tensor>> {
    let mask = mask.into();
    let source = trace::here();
    mask.check(tree).map_err(|error| error.at(&source))?;
    let chosen = named_leaves(tree).into_iter().zip(super::trained(tree));
    let chosen = chosen.filter(|((path, leaf), is_trained)| *is_trained && mask.has(path, leaf));
    Ok(chosen
        .map(|((path, leaf), _)| (path, leaf.clone()))
        .collect())
}

/// `tree`, with these leaves in place of those that have their paths. It must have each path.
#[track_caller]
pub fn replace<T: Tree>(tree: &T, leaves: &BTreeMap<String, Tensor>) -> T {
    let paths: HashSet<_> = named_leaves(tree)
        .into_iter()
        .map(|(path, _)| path)
        .collect();
    if let Some(path) = leaves.keys().find(|path| !paths.contains(*path)) {
        let error = Error::mismatch(format!("the tree has no leaf `{}`", path.escape_debug()));
        let error = error.help("`tree::named_leaves` lists its paths");
        return poisoned(tree, error.at(&trace::here()));
    }
    map_named(tree, |path, leaf| leaves.get(path).unwrap_or(leaf).clone())
}
