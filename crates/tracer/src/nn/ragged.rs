//! A matmul whose rows are in groups, each with weights of its own.

use crate::ops::{common, op, refuse};
use crate::{DType, Result, Tensor, trace};
use traxel_ir::{Ragged, RaggedRole};
use traxel_transforms::ragged_call;

const MOST_ROWS: usize = i32::MAX as usize;

/// A grouped matmul, as for a mixture of experts: JAX's `ragged_dot`. The first `sizes[0]` rows of
/// `x` are multiplied by `weights[0]`, the next `sizes[1]` by `weights[1]`, and so on.
///
/// `x` is `[rows, inputs]`, `weights` is `[groups, inputs, outputs]`, and `sizes` is `[groups]`
/// integers. The result is `[rows, outputs]`, and its rows after the last group are zeros. A
/// negative size counts as 0, and a group that would pass the last row ends there.
///
/// On the CPU it reads only the weights of the groups that have rows, and reads 16-bit weights as
/// they are stored, even if they are cast to `f32`.
///
/// ```
/// use traxel::{Tensor, nn};
///
/// // Three experts that multiply by 10, 100 and 1000. The second has no rows.
/// let weights = Tensor::new(&[10f32, 100.0, 1000.0], [3, 1, 1]);
/// let x = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [4, 1]);
/// let y = nn::ragged_matmul(&x, &weights, &Tensor::from(vec![2, 0, 1]));
/// assert_eq!(y.to_vec::<f32>()?, [10.0, 20.0, 3000.0, 0.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn ragged_matmul(x: &Tensor, weights: &Tensor, sizes: &Tensor) -> Tensor {
    op("ragged_matmul", &[x, weights, sizes], || {
        check_operands(x, weights, sizes)?;
        let (dtype, _) = common(&[x, weights]);
        if dtype == DType::Bool {
            return refuse(
                "cannot multiply matrices of bools",
                "`cast` them to numbers",
            );
        }
        if sizes.size() == 0 {
            return Ok(Tensor::zeros([x.dim(0), weights.dim(2)], dtype));
        }
        let operands = [ends(sizes, x.dim(0)), x.cast(dtype), weights.cast(dtype)];
        operands.iter().try_for_each(Tensor::check)?;
        let ragged = Ragged {
            role: RaggedRole::Output,
            precision: trace::precision(),
        };
        let call = ragged_call(ragged, operands.iter().map(|x| x.ty().clone()).collect())?;
        trace::apply(call, &operands.each_ref())
    })
}

fn check_operands(x: &Tensor, weights: &Tensor, sizes: &Tensor) -> Result<()> {
    let (&[rows, inputs], &[groups, weighted, _]) = (&x.shape()[..], &weights.shape()[..]) else {
        return refuse(
            "a ragged matmul takes a matrix and a stack of matrices",
            "give `[rows, inputs]` and `[groups, inputs, outputs]`, and use `vmap` for a batch",
        );
    };
    if inputs != weighted {
        return refuse(
            format!("rows of {inputs} inputs do not fit weights for {weighted}"),
            "the weights are `[groups, inputs, outputs]`; for PyTorch's, use `swap_axes(1, 2)`",
        );
    }
    if !sizes.dtype().is_integer() || sizes.shape() != [groups] {
        return refuse(
            format!("{} are no sizes of {groups} groups", sizes.ty()),
            "give one integer for each group: how many rows it has",
        );
    }
    if rows > MOST_ROWS {
        return refuse(
            format!("{rows} rows are more than an i32 can count"),
            "multiply them in several parts",
        );
    }
    Ok(())
}

/// The row after each group's last, in `i32`. No sum overflows, whatever the sizes are.
fn ends(sizes: &Tensor, rows: usize) -> Tensor {
    let sizes = match sizes.dtype().size() {
        ..4 => sizes.cast(DType::I32),
        _ => sizes.clone(),
    };
    let counter = match rows.saturating_mul(sizes.size()) {
        ..=MOST_ROWS => DType::I32,
        _ => DType::I64,
    };
    let totals = sizes.clip(0, rows).cast(counter).cumsum(0);
    totals.minimum(rows).cast(DType::I32)
}
