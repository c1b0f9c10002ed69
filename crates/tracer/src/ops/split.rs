//! Ops that cut an array into several.

use super::{op, refuse, resolve_axis};
use crate::{Result, Tensor};
use traxel_ir::show_dims;

impl Tensor {
    /// This tensor if `check` accepts the size of `axis`, else a poisoned one.
    #[track_caller]
    fn with_axis_checked(
        &self,
        name: &'static str,
        axis: isize,
        check: impl FnOnce(usize) -> Result<()>,
    ) -> Tensor {
        op(name, &[self], || {
            check(self.shape()[resolve_axis(axis, self.rank())?]).map(|()| self.clone())
        })
    }

    /// Splits `axis` into `N` equal parts.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let [queries, keys, values] = Tensor::arange(6).split(-1);
    /// assert_eq!(queries.to_vec::<i32>()?, [0, 1]);
    /// assert_eq!(keys.to_vec::<i32>()?, [2, 3]);
    /// assert_eq!(values.to_vec::<i32>()?, [4, 5]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn split<const N: usize>(&self, axis: isize) -> [Tensor; N] {
        const { assert!(N > 0, "a tensor cannot be split into no parts") };
        let x = self.with_axis_checked("split", axis, |size| match size % N {
            0 => Ok(()),
            _ => refuse(
                format!("cannot split an axis of size {size} into {N} equal parts"),
                "give the size of each part to `split_sizes`",
            ),
        });
        let parts = x.parts(&[x.dim(axis) / N; N], axis);
        std::array::from_fn(|i| parts[i].clone())
    }

    /// Splits `axis` into parts of these sizes, of which there is at least one.
    #[track_caller]
    pub fn split_sizes(&self, sizes: impl AsRef<[usize]>, axis: isize) -> Vec<Tensor> {
        let sizes = sizes.as_ref();
        let x = self.with_axis_checked("split_sizes", axis, |size| {
            if !sizes.is_empty()
                && sizes.iter().copied().try_fold(0, usize::checked_add) == Some(size)
            {
                return Ok(());
            }
            let problem = format!(
                "cannot split an axis of size {size} into {}",
                show_dims(sizes)
            );
            refuse(problem, "give one or more sizes that add up to the axis's")
        });
        if x.check().is_ok() {
            x.parts(sizes, axis)
        } else {
            vec![x; sizes.len().max(1)]
        }
    }

    #[track_caller]
    fn parts(&self, sizes: &[usize], axis: isize) -> Vec<Tensor> {
        let mut parts = Vec::new();
        let mut start = 0;
        for size in sizes {
            parts.push(self.slice(axis, start..start + size));
            start += size;
        }
        parts
    }

    /// The tensors that [`stack`](crate::stack) would join along `axis` to give this.
    /// A failure gives one poisoned tensor.
    #[track_caller]
    pub fn unstack(&self, axis: isize) -> Vec<Tensor> {
        let x = self.with_axis_checked("unstack", axis, super::create::countable);
        let Ok(axis) = resolve_axis(axis, x.rank()) else {
            return vec![x];
        };
        let mut parts = Vec::new();
        for i in 0..x.shape()[axis] {
            parts.push(x.index((vec![..; axis], i)));
        }
        parts
    }
}
