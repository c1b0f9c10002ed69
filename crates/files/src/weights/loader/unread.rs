//! A model's files that are known to fit it, and whose tensors are read when they are asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use traxel_tracer::{DType, Result, Tensor, Tree, tree};

use super::plan::Part;
use super::read::Reader;
use crate::bad_input;
use crate::weights::placed;

pub(super) struct Leaf {
    pub parts: Vec<Part>,
    pub like: Tensor,
    pub dtype: DType,
}

/// The leaves that [`Loader::open`](super::Loader::open) has found in a model's files.
pub struct Unread {
    pub(super) reader: Reader,
    pub(super) leaves: BTreeMap<String, Leaf>,
}

impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.leaves.keys()).finish()
    }
}

impl Unread {
    /// The paths of the leaves.
    pub fn paths(&self) -> Vec<String> {
        self.leaves.keys().cloned().collect()
    }

    /// Checks that the host has room for a tree like `kept`, which is what will be made of the
    /// leaves in `source`.
    ///
    /// # Errors
    /// If it has not.
    pub fn check_room(kept: &impl Tree, source: &Path) -> Result<()> {
        let leaves = tree::leaves(kept).into_iter();
        check_room(source, leaves.map(|it| (it.dtype(), it.size())))
    }

    /// Reads the leaf at this path.
    ///
    /// # Errors
    /// If there is no such leaf, or its file is damaged or holds NaN or infinity.
    pub fn read(&mut self, path: &str) -> Result<Tensor> {
        let Leaf { parts, like, dtype } = find(&self.leaves, path)?;
        let found = self.reader.leaf(parts, like.shape(), *dtype)?;
        placed(found, Some(like))
    }

    /// Reads a range of a leaf's first axis, to the host. A large table is then never whole.
    ///
    /// # Errors
    /// As [`read`](Self::read). Also if the leaf lacks these rows, or the files do not have it as
    /// one tensor in its own layout.
    pub fn read_rows(&mut self, path: &str, rows: Range<usize>) -> Result<Tensor> {
        let Leaf { parts, like, dtype } = find(&self.leaves, path)?;
        let mut shape = like.shape().to_vec();
        if rows.start > rows.end || shape.first().is_none_or(|&count| count < rows.end) {
            let title = format!("`{path}` is {shape:?}, and has no rows {rows:?}");
            return Err(bad_input(title, "give a range of its first axis"));
        }
        let entry = match &parts[..] {
            [Part { entry, axes }] if axes.iter().flatten().is_sorted() => entry,
            _ => {
                let title = format!("the rows of `{path}` are not those of one stored tensor");
                return Err(bad_input(title, "`read` it whole"));
            }
        };
        shape[0] = rows.len();
        let first = rows.start * shape[1..].iter().product::<usize>();
        self.reader.run(entry, first, &shape, *dtype)
    }

    /// Checks that the host has room for all the leaves that do not go to a mesh.
    pub(super) fn check_room_for_all(&self, source: &Path) -> Result<()> {
        let leaves = self.leaves.values();
        let on_host = leaves.filter(|it| it.like.sharding().is_none());
        check_room(source, on_host.map(|it| (it.dtype, it.like.size())))
    }
}

fn find<'a>(leaves: &'a BTreeMap<String, Leaf>, path: &str) -> Result<&'a Leaf> {
    leaves.get(path).ok_or_else(|| {
        let title = format!("the files fill no leaf `{path}`");
        bad_input(title, "`paths` lists those that they fill")
    })
}

/// Each array is a dtype and a count of elements.
fn check_room(source: &Path, arrays: impl Iterator<Item = (DType, usize)>) -> Result<()> {
    let bytes = arrays.map(|(dtype, count)| (dtype.size() as u64).saturating_mul(count as u64));
    traxel_data::check_room(source, bytes.fold(0, u64::saturating_add))
}
