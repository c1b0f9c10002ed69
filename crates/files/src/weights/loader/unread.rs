//! A model's files that are known to fit it, and whose tensors are read when they are asked for.

use std::collections::BTreeMap;
use std::fmt;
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
        let bytes = |it: &Tensor| (it.dtype().size() as u64).saturating_mul(it.size() as u64);
        let sizes = tree::leaves(kept).into_iter().map(bytes);
        traxel_data::check_room(source, sizes.fold(0, u64::saturating_add))
    }

    /// Reads the leaf at this path.
    ///
    /// # Errors
    /// If there is no such leaf, or its file is damaged or holds NaN or infinity.
    pub fn read(&mut self, path: &str) -> Result<Tensor> {
        let Some(Leaf { parts, like, dtype }) = self.leaves.get(path) else {
            let title = format!("the files fill no leaf `{path}`");
            return Err(bad_input(title, "`paths` lists those that they fill"));
        };
        let found = self.reader.leaf(parts, like.shape(), *dtype)?;
        placed(found, Some(like))
    }

    /// The memory of all the leaves that do not go to a mesh.
    pub(super) fn bytes_on_host(&self) -> u64 {
        let on_host = self
            .leaves
            .values()
            .filter(|it| it.like.sharding().is_none());
        let bytes = |it: &Leaf| (it.dtype.size() as u64).saturating_mul(it.like.size() as u64);
        on_host.map(bytes).fold(0, u64::saturating_add)
    }
}
