//! Making a leaf of the files' tensors that were planned for it.

use traxel_tracer::{DType, Result, Tensor};

use super::catalog::Entry;
use super::plan::Part;
use crate::bad_input;
use crate::weights::Stored;
use crate::weights::convert::Form;
use crate::weights::fp8::Scales;
use crate::weights::stored::allocate;

/// A model's files, whose tensors are known to fit in memory.
pub(super) struct Reader {
    pub files: Vec<Stored>,
    /// The rows and columns that share a scale in fp8, if the model's config gives them.
    pub block: Option<[usize; 2]>,
}

impl Reader {
    /// A leaf of this shape and type, from its parts. There is at least one.
    pub fn leaf(&mut self, parts: &[Part], shape: &[usize], dtype: DType) -> Result<Tensor> {
        let first = &parts[0].entry;
        let too_large = self.files[first.file].too_large(&first.name);
        allocate(&too_large, shape, dtype, |out| {
            let length = (out.len() / parts.len()).max(1);
            for (Part { entry, axes }, out) in parts.iter().zip(out.chunks_mut(length)) {
                let scales = self.scales(entry)?;
                let form = Form {
                    dtype,
                    axes: axes.as_deref().unwrap_or_default(),
                    scales: scales.as_ref(),
                };
                let file = self.files[entry.file].with_room();
                file.read_into(&entry.name, &form, out)?;
            }
            Ok(())
        })
    }

    /// An array of this shape and type, from a tensor's elements from `first` on.
    pub fn run(
        &mut self,
        entry: &Entry,
        first: usize,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Tensor> {
        let scales = self.scales(entry)?;
        let form = Form {
            dtype,
            axes: &[],
            scales: scales.as_ref(),
        };
        let file = self.files[entry.file].with_room();
        allocate(&file.too_large(&entry.name), shape, dtype, |out| {
            file.read_from(&entry.name, &form, first, out)
        })
    }

    fn scales(&mut self, weight: &Entry) -> Result<Option<Scales>> {
        let Some(scale) = &weight.scale else {
            return Ok(None);
        };
        let file = self.files[scale.file].with_room();
        let factors = file.read_as(&scale.name, DType::F32)?;
        if !factors.dtype().is_float() {
            let title = format!("the scale `{}` is in {}", scale.name, scale.dtype);
            return Err(bad_input(title, "save it in a float type"));
        }
        match Scales::new(factors.to_vec()?, &scale.shape, &weight.shape, self.block) {
            Some(scales) => Ok(Some(scales)),
            None => Err(bad_input(
                format!(
                    "cannot tell which elements of `{}` {:?} share each of the scales `{}` {:?}",
                    weight.name, weight.shape, scale.name, scale.shape
                ),
                "for blocks, put a `config.json` beside the weights, with their rows and columns \
                 in `quantization_config.weight_block_size`",
            )),
        }
    }
}
