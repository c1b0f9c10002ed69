//! A matmul whose rows are in groups, each with weights of its own.

use crate::trace::attempt;
use crate::transforms::fuse;
use crate::{DType, Error, ErrorKind, ProductOptions, Tensor, promote_types, scan};

/// A grouped matmul, as for a mixture of experts: JAX's `ragged_dot`. The first `sizes[0]` rows of
/// `x` are multiplied by `weights[0]`, the next `sizes[1]` by `weights[1]`, and so on.
///
/// `x` is `[rows, inputs]`, `weights` is `[groups, inputs, outputs]`, and `sizes` is `[groups]`
/// integers. The result is `[rows, outputs]`, and its rows past the last group are zeros.
#[track_caller]
pub fn ragged_matmul(x: &Tensor, weights: &Tensor, sizes: &Tensor) -> Tensor {
    attempt(&[x, weights, sizes], || {
        let fits = matches!(
            (&x.shape()[..], &weights.shape()[..], &sizes.shape()[..]),
            ([_, inputs], [groups, same, _], [count]) if inputs == same && groups == count
        );
        if !fits || !sizes.dtype().is_integer() {
            let help = "give `[rows, inputs]`, `[groups, inputs, outputs]` and `[groups]` integers";
            return Err(Error::new(ErrorKind::Type, "the operands do not fit").help(help));
        }
        let operands = [x, weights, sizes].map(Tensor::clone);
        Ok(fuse(operands, |[x, weights, sizes]| {
            let dtype = promote_types(x.dtype(), weights.dtype());
            let sizes = sizes.cast(DType::I32).clip(0, x.dim(0));
            let ends = sizes.cumsum(0);
            let starts = &ends - sizes;
            let rows = Tensor::iota([x.dim(0), 1], 0, DType::I32);
            let zeros = Tensor::zeros([x.dim(0), weights.dim(2)], dtype);
            let group = |y: Tensor, [weight, start, end]: [Tensor; 3]| {
                let is_own = rows.greater_equal(start) & rows.less(end);
                let own = is_own.select(&x, 0);
                let product = own.matmul_with(&weight, &ProductOptions::new());
                (is_own.select(product, y), ())
            };
            scan(zeros, [weights, starts, ends], group).0
        }))
    })
}
