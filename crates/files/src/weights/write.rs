//! A safetensors file written a part of a tensor at a time, so that saving needs little memory.

use std::collections::HashMap;
use std::io::Cursor;

use safetensors::tensor::{Metadata, TensorInfo};
use traxel_base::files::Sink;
use traxel_tracer::{Error, Result, Tensor, Tree, tree};

use super::check_paths;
use super::stored::stored_type;

pub(crate) type Texts = Option<HashMap<String, String>>;

/// The contents that `write` gives.
pub(crate) fn in_memory(write: impl FnOnce(&mut Sink) -> Result<()>) -> Result<Vec<u8>> {
    let mut output = Cursor::new(Vec::new());
    write(&mut Sink {
        output: &mut output,
        failed: &|cause| Error::internal(cause.to_string()),
    })?;
    Ok(output.into_inner())
}

/// A tree's leaves in the order of a file: the widest types first, which keeps each aligned.
pub(crate) struct Contents<'a>(Vec<(String, &'a Tensor, TensorInfo)>);

impl<'a> Contents<'a> {
    pub fn of(tensors: &'a impl Tree) -> Result<Self> {
        check_paths(tensors)?;
        tree::wait(tensors)?;
        let typed =
            |(name, leaf): (String, &'a Tensor)| Ok((stored_type(leaf.dtype())?, name, leaf));
        let mut leaves = tree::named_leaves(tensors)
            .into_iter()
            .map(typed)
            .collect::<Result<Vec<_>>>()?;
        leaves.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(&b.1)));
        let mut end = 0;
        let placed = leaves.into_iter().map(|(dtype, name, leaf)| {
            let start = end;
            end += leaf.size() * leaf.dtype().size();
            (
                name,
                leaf,
                TensorInfo {
                    dtype,
                    shape: leaf.shape().to_vec(),
                    data_offsets: (start, end),
                },
            )
        });
        Ok(Self(placed.collect()))
    }

    /// Writes the header at the start. It may be written again, with texts of the same lengths.
    pub fn header(&self, sink: &mut Sink, texts: Texts) -> Result<()> {
        let entries = self
            .0
            .iter()
            .map(|(name, _, info)| (name.clone(), info.clone()))
            .collect();
        let header = Metadata::new(texts, entries).map_err(|it| Error::internal(it.to_string()))?;
        let mut json = serde_json::to_vec(&header).map_err(|it| Error::internal(it.to_string()))?;
        json.resize(json.len().next_multiple_of(8), b' ');
        let bytes = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
        sink.output
            .rewind()
            .and_then(|()| sink.output.write_all(&bytes))
            .map_err(sink.failed)
    }

    /// Writes the tensors after it. Each is read once, and `inspect` sees its parts on the way.
    pub fn tensors(
        &self,
        sink: &mut Sink,
        mut inspect: impl FnMut(&str, &Tensor, &[u8]),
    ) -> Result<()> {
        self.0.iter().try_for_each(|(name, leaf, _)| {
            let mut written = Ok(());
            leaf.read_in_parts(|part| {
                inspect(name, leaf, part);
                if written.is_ok() {
                    written = sink.output.write_all(part);
                }
            })?;
            written.map_err(sink.failed)
        })
    }
}
