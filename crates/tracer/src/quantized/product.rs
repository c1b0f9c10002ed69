//! The matmul by a quantised matrix: a call whose body dequantises, a part at a time.

use traxel_ir::CallKind;

use super::{Quantized, TILE};
use crate::ops::{op, refuse};
use crate::transforms::{call, fuse};
use crate::{DType, Tensor, concatenate, map, promote_types, trace, tree};

/// For so few rows the product is a sum of terms, into which XLA fuses the dequantising.
const FEW_ROWS: usize = 4;
/// The inputs whose terms are first summed apart. For a sum with fewer columns, XLA would transpose
/// all the codes on a GPU.
const ABREAST: usize = 8;
/// For more rows, the weights are stored a part at a time. A part has at least so many.
const PART_WEIGHTS: usize = 1 << 22;
const MOST_PARTS: usize = 8;

impl Quantized {
    /// `x · self`, from `[..., inputs]` to `[..., outputs]`, in the type of `x`.
    ///
    /// With a [precision](crate::with_precision) below `F32`, a CPU may round `x` to 16 bits with a
    /// scale for each group, and multiply whole numbers, which is faster.
    #[track_caller]
    pub fn matmul(&self, x: &Tensor) -> Tensor {
        op("quantized_matmul", &[x, &self.codes, &self.scales], || {
            self.check()?;
            let [inputs, outputs] = self.shape;
            if x.shape().last() != Some(&inputs) || !x.dtype().is_float() {
                return refuse(
                    format!(
                        "{} cannot be multiplied by a matrix of {:?}",
                        x.ty(),
                        self.shape
                    ),
                    format!("give it floats whose last axis has size {inputs}"),
                );
            }
            let leading = &x.shape()[..x.rank() - 1];
            Ok(fuse((self.clone(), x.clone()), |(matrix, x)| {
                let [padded, _] = matrix.padded_shape();
                let rows = x.reshape([leading.iter().product(), inputs]);
                let rows = rows.pad([(0, 0), (0, padded - inputs)], 0);
                let kind = CallKind::Quantized {
                    has_offsets: matrix.offsets.is_some(),
                    transposed: false,
                    precision: trace::precision(),
                };
                let operands = (tree::map(&matrix, Tensor::stop_gradient), rows);
                let y = call("quantized_matmul", kind, operands, |(it, x)| it.product(&x));
                y.slice(1, ..outputs)
                    .reshape([leading, &[outputs]].concat())
            }))
        })
    }

    /// From `[rows, padded inputs]` to `[rows, padded outputs]`.
    fn product(&self, x: &Tensor) -> Tensor {
        let [rows, inputs] = x.dims();
        let tiles = self.codes.dim(0);
        if rows <= FEW_ROWS || tiles == 0 {
            let wide = x.cast(promote_types(x.dtype(), DType::F32));
            let terms = wide.reshape([rows, 1, inputs, 1]) * self.tiles();
            let sums = terms
                .reshape([rows, tiles, inputs / ABREAST, ABREAST * TILE])
                .sum(2);
            let sums = sums.reshape([rows, tiles, ABREAST, TILE]).sum(2);
            return sums.reshape([rows, tiles * TILE]).cast(x.dtype());
        }
        let parts = (tiles * TILE * inputs / PART_WEIGHTS).clamp(1, MOST_PARTS);
        let whole = |matrix: &Self| {
            x.tensordot(&matrix.tiles().cast(x.dtype()), 1, 1)
                .flatten(1)
        };
        let step = tiles / parts;
        if parts == 1 || step == 0 {
            return whole(self);
        }
        // Outside a loop, XLA would give each part memory of its own.
        let looped = map(Tensor::arange(parts) * step, |first| {
            whole(&tree::map(self, |it| {
                it.dynamic_slice_in_dim(&first, step, 0)
            }))
        });
        let looped = looped.swap_axes(0, 1).flatten(1);
        if parts * step == tiles {
            return looped;
        }
        let rest = tree::map(self, |it| it.slice(0, parts * step..));
        concatenate([looped, whole(&rest)], 1)
    }
}
