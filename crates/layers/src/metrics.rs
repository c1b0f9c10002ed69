//! Metrics as state: trees that compiled steps carry, so that the host reads them only at the end.
//!
//! They are made of sums. So any tree of them is a metric too: [`merge`] joins two, and `psum`
//! joins those of several devices.

use traxel_tracer::{DType, Result, Tensor, Tree, tree};

use crate::{earliest, refuse, show_shape};

/// A mean of any number of values, as their sum and their count.
///
/// ```
/// use traxel::metrics::{self, Mean};
/// use traxel::Tensor;
///
/// let mut loss = Mean::default();
/// for batch in [vec![1f32, 2.0, 3.0], vec![6.0]] {
///     loss = metrics::merge(&loss, &Mean::of(&Tensor::from(batch)));
/// }
/// assert_eq!(loss.value()?, 3.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Mean {
    total: Tensor,
    count: Tensor,
}

/// The mean of nothing so far.
impl Default for Mean {
    fn default() -> Self {
        Self {
            total: Tensor::scalar(0f32),
            count: Tensor::scalar(0f32),
        }
    }
}

impl Mean {
    /// The mean of these elements. Of booleans, such as [`is_correct`](crate::is_correct)'s, it
    /// is the share that is true.
    #[track_caller]
    pub fn of(values: &Tensor) -> Self {
        let total = values.cast(DType::F32).sum(..);
        Self {
            total,
            count: Tensor::scalar(values.size() as f32),
        }
    }

    /// The mean of the elements for which `mask` is true. The others, such as padding, may be NaN.
    /// The mask must broadcast to the shape of `values`.
    #[track_caller]
    pub fn of_some(values: &Tensor, mask: &Tensor) -> Self {
        let mask = fitted(mask, values);
        let sum = |values: Tensor| mask.select(values.cast(DType::F32), 0).sum(..);
        Self {
            total: sum(values.clone()),
            count: sum(values.ones_like()),
        }
    }

    /// The mean as a tensor, for use inside a program.
    #[track_caller]
    pub fn tensor(&self) -> Tensor {
        &self.total / &self.count
    }

    /// The mean, once the device has computed it. That of nothing is NaN.
    ///
    /// # Errors
    /// If computing it failed.
    #[track_caller]
    pub fn value(&self) -> Result<f64> {
        Ok(self.total.item::<f64>()? / self.count.item::<f64>()?)
    }
}

/// `mask`, unless it would repeat some of `values`, as `[batch, 1]` would those of `[batch]`.
#[track_caller]
fn fitted(mask: &Tensor, values: &Tensor) -> Tensor {
    let mut sizes = mask.shape().iter().rev().zip(values.shape().iter().rev());
    if mask.rank() <= values.rank() && sizes.all(|(&own, &wanted)| own == 1 || own == wanted) {
        return mask.clone();
    }
    let problem = format!(
        "Mean::of_some has a mask of shape {} for values of {}",
        show_shape(mask.shape()),
        show_shape(values.shape())
    );
    let help = "give the mask the values' shape, or one that broadcasts to it";
    refuse(earliest(&[values, mask]), problem, help)
}

/// Joins two metrics, or two trees of them, into one that covers the values of both.
#[track_caller]
pub fn merge<T: Tree>(first: &T, second: &T) -> T {
    tree::zip(first, second, |x, y| x + y)
}
