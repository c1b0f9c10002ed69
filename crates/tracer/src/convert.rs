//! Tensors from and to other crates' arrays.

use crate::{Element, Tensor};

/// A tensor with one axis.
impl<T: Element> From<&[T]> for Tensor {
    fn from(values: &[T]) -> Tensor {
        Tensor::new(values, [values.len()])
    }
}

/// A tensor with one axis.
impl<T: Element> From<Vec<T>> for Tensor {
    fn from(values: Vec<T>) -> Tensor {
        values[..].into()
    }
}

#[cfg(feature = "ndarray")]
mod with_ndarray {
    use crate::{Element, Error, Result, Tensor};
    use ndarray::{ArrayBase, ArrayD, Data, Dimension};

    /// A copy, whatever the array's strides are.
    impl<T: Element, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
        fn from(array: &ArrayBase<S, D>) -> Tensor {
            Tensor::new(&array.iter().copied().collect::<Vec<_>>(), array.shape())
        }
    }

    impl<T: Element, S: Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for Tensor {
        fn from(array: ArrayBase<S, D>) -> Tensor {
            (&array).into()
        }
    }

    impl Tensor {
        /// Its elements as an `ndarray`, cast to `T` if they have another type.
        #[track_caller]
        pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
            ArrayD::from_shape_vec(&self.shape()[..], self.to_vec()?).map_err(|cause| {
                Error::mismatch(format!("ndarray cannot hold {}: {cause}", self.ty()))
            })
        }
    }
}
