//! Reading a file's tensor in the type and the order of axes that a leaf has, a block at a time.

use std::io::{Read, Seek};

use traxel_tracer::{DType, Result, Tensor};

use super::elements::{TILE, all_finite, cast, scatter};
use super::fp8::{self, Scales};
use super::stored::{Stored, allocate};

/// The elements that are converted at once, if their order stays or their rows are short.
const BLOCK: usize = 1 << 16;
/// The rows that are transposed at once, so that each column fills whole cache lines.
const ROWS: usize = 128;
/// The most elements that a block has for the sake of [`ROWS`].
const LARGEST_BLOCK: usize = 1 << 21;

/// What a file's tensor is to become.
pub(super) struct Form<'a> {
    /// It is the tensor's own type, unless both are floats.
    pub dtype: DType,
    /// The file's axes in their new order. With none, the order stays.
    pub axes: &'a [usize],
    pub scales: Option<&'a Scales>,
}

impl<R: Read + Seek> Stored<R> {
    /// A tensor of finite numbers. If it has floats, it is cast to `dtype`.
    pub(super) fn read_as(&mut self, name: &str, dtype: DType) -> Result<Tensor> {
        let info = self.seek_to(name, 0)?;
        let decoded = self.decoded_type(name)?;
        let is_cast = dtype.is_float() && decoded.is_float();
        let form = Form {
            dtype: if is_cast { dtype } else { decoded },
            axes: &[],
            scales: None,
        };
        allocate(&self.too_large(name), &info.shape, form.dtype, |out| {
            self.read_into(name, &form, out)
        })
    }

    /// Fills `out` with a tensor of finite numbers.
    pub(super) fn read_into(&mut self, name: &str, form: &Form, out: &mut [u8]) -> Result<()> {
        if out.is_empty() || form.axes.is_sorted() {
            return self.read_from(name, form, 0, out);
        }
        let shape = self.seek_to(name, 0)?.shape;
        let size = form.dtype.size();
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for &axis in form.axes.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis];
        }
        // Leading axes that stay, as those of stacked layers do, are a batch of smaller tensors.
        let batch = (0..).take_while(|&axis| form.axes[axis] == axis).count();
        let strides = &strides[batch..];
        let mut sizes = shape[batch..].to_vec();
        let rows = sizes[0];
        let width: usize = sizes[1..].iter().product();
        let step = (BLOCK / width.max(TILE)).max((LARGEST_BLOCK / width).clamp(1, ROWS));
        for (index, part) in out.chunks_mut(rows * width * size).enumerate() {
            for row in (0..rows).step_by(step) {
                sizes[0] = step.min(rows - row);
                let first = (index * rows + row) * width;
                let block = self.next_block(name, form, first, sizes[0] * width)?;
                let start = row * strides[0] * size;
                scatter(&block, size, &sizes, strides, &mut part[start..]);
            }
        }
        Ok(())
    }

    /// Fills `out` with a tensor's elements from `first` on, in the order that the file has them.
    pub(super) fn read_from(
        &mut self,
        name: &str,
        form: &Form,
        first: usize,
        out: &mut [u8],
    ) -> Result<()> {
        self.seek_to(name, first)?;
        let size = form.dtype.size();
        for (start, part) in (first..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * size)) {
            let block = self.next_block(name, form, start, part.len() / size)?;
            part.copy_from_slice(&block);
        }
        Ok(())
    }

    /// The type of a tensor's elements once they are read: floats of 8 bits become `f32`.
    fn decoded_type(&self, name: &str) -> Result<DType> {
        match fp8::values(self.info(name)?.dtype) {
            Some(_) => Ok(DType::F32),
            None => self.element_type(name),
        }
    }

    /// The file's next `count` elements in the form's type. They are the tensor's from `first` on.
    fn next_block(
        &mut self,
        name: &str,
        form: &Form,
        first: usize,
        count: usize,
    ) -> Result<Vec<u8>> {
        let stored = self.info(name)?.dtype;
        let decoded = self.decoded_type(name)?;
        let mut block = vec![0; count * stored.bitsize() / 8];
        self.read_next(&mut block, decoded)?;
        if let Some(table) = fp8::values(stored) {
            let mut values = Vec::from_iter(block.iter().map(|&byte| table[usize::from(byte)]));
            if let Some(scales) = form.scales {
                scales.apply(&mut values, first);
            }
            block = Vec::from_iter(values.into_iter().map(f32::to_le_bytes)).into_flattened();
        }
        let shown = name.escape_debug();
        if !all_finite(&block, decoded) {
            return Err(self
                .error(format!("holds NaN or infinity in `{shown}`"))
                .help("use weights from before the run that wrote them diverged"));
        }
        let dtype = form.dtype;
        if dtype != decoded {
            block = cast(&block, decoded, dtype);
            if !all_finite(&block, dtype) {
                let problem = format!("holds numbers in `{shown}` that are too large for {dtype}");
                return Err(self.error(problem).help("load it in bf16 or a wider type"));
            }
        }
        Ok(block)
    }
}
