//! Reading and updating the elements that indices pick, as NumPy's `x[...]` and JAX's `.at[...]`.

mod blocks;
mod dynamic;
mod items;
mod selection;
mod update;

pub use items::{Ellipsis, Indices, NewAxis};

use super::layout::common_shape;
use super::{op, refuse, resolve_axis};
use crate::{DType, Result, Tensor};
use items::Item;
use selection::Selection;
use traxel_ir::{Dims, Scalar};
use update::Combine;

/// What an index does that is still outside its axis after a negative one is counted from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// The index is moved to the nearest end. This is the default when reading.
    Clip,
    /// A read gives the fill value, and an update is skipped. This is the default when updating.
    Drop,
}

/// The elements of a tensor that an index picks, to read or to update: see [`Tensor::at`].
///
/// An update gives a new tensor. Its values are cast to the tensor's type, and broadcast to the
/// shape that [`At::get`] gives.
#[derive(Clone, Debug)]
#[must_use]
pub struct At {
    tensor: Tensor,
    items: Vec<Item>,
    mode: Option<OutOfRange>,
    fill: Option<Tensor>,
}

impl At {
    /// Sets what indices outside their axes do.
    pub fn out_of_range(self, mode: OutOfRange) -> At {
        At {
            mode: Some(mode),
            ..self
        }
    }

    /// Makes indices outside their axes read as this scalar.
    pub fn fill(self, value: impl Into<Tensor>) -> At {
        At {
            mode: Some(OutOfRange::Drop),
            fill: Some(value.into()),
            ..self
        }
    }

    /// Reads the elements that the index picks.
    #[track_caller]
    pub fn get(self) -> Tensor {
        op("index", &self.operands(self.fill.as_ref()), || self.read())
    }

    fn operands<'a>(&'a self, last: Option<&'a Tensor>) -> Vec<&'a Tensor> {
        let indices = self.items.iter().filter_map(Item::tensor);
        [&self.tensor]
            .into_iter()
            .chain(indices)
            .chain(last)
            .collect()
    }

    fn read(&self) -> Result<Tensor> {
        let fill = self
            .fill
            .clone()
            .unwrap_or_else(|| missing(self.tensor.dtype()));
        if fill.rank() > 0 {
            let problem = format!("the fill value has shape {:?}", fill.shape());
            return refuse(problem, "fill with a scalar");
        }
        let mode = self.mode.unwrap_or(OutOfRange::Clip);
        Selection::new(self.tensor.shape(), &self.items, mode)?.read(&self.tensor, &fill)
    }

    #[track_caller]
    fn update(self, name: &'static str, combine: Combine, values: Tensor) -> Tensor {
        op(name, &self.operands(Some(&values)), || {
            let mode = self.mode.unwrap_or(OutOfRange::Drop);
            let selection = Selection::new(self.tensor.shape(), &self.items, mode)?;
            selection.update(&self.tensor, combine, &values)
        })
    }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident $combine:ident;)*) => {
        // These are JAX's names, and `At` is no number for the operator traits to apply to.
        #[allow(clippy::should_implement_trait)]
        impl At {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(self, values: impl Into<Tensor>) -> Tensor {
                self.update(concat!("at(..).", stringify!($name)), Combine::$combine, values.into())
            }
        )*}
    };
}

updates! {
    /// Replaces the elements. Where an index is repeated, which value stays is not specified.
    set Set;
    /// Adds to the elements, once for each time that an index occurs: a scatter-add.
    add Add;
    /// Multiplies the elements, once for each time that an index occurs.
    mul Mul;
    /// Lowers the elements to at most `values`.
    min Min;
    /// Raises the elements to at least `values`.
    max Max;
}

/// What JAX reads outside an array: NaN, or the integer that is farthest from 0.
fn missing(dtype: DType) -> Tensor {
    let value = match dtype {
        _ if dtype.is_inexact() => Scalar::Float(f64::NAN),
        _ if dtype.is_signed() => Scalar::lowest(dtype),
        _ => Scalar::highest(dtype),
    };
    super::promote::constant(value, dtype)
}

impl Tensor {
    /// Picks elements by NumPy's rules, to read or update: `x.at((.., &rows)).add(1.0)` is JAX's
    /// `x.at[:, rows].add(1.0)`. See [`Indices`].
    ///
    /// ```
    /// use traxel::{DType, Tensor};
    ///
    /// let x = Tensor::zeros([4], DType::I32);
    /// assert_eq!(x.at(1..3).set(7).to_vec::<i32>()?, [0, 7, 7, 0]);
    /// assert_eq!(x.at(Tensor::from(vec![0, 3, 0])).add(1).to_vec::<i32>()?, [2, 0, 0, 1]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    pub fn at(&self, index: impl Indices) -> At {
        let mut items = Vec::new();
        index.push_to(&mut items);
        At {
            tensor: self.clone(),
            items,
            mode: None,
            fill: None,
        }
    }

    /// The elements that NumPy's `x[index]` gives. Indices outside their axes are clipped.
    ///
    /// ```
    /// use traxel::{Ellipsis, NewAxis, Tensor};
    ///
    /// let x = Tensor::arange(6).reshape([2, 3]);
    /// assert_eq!(x.index((1, -1)).item::<i32>()?, 5); // x[1, -1]
    /// assert_eq!(x.index((.., 1)).to_vec::<i32>()?, [1, 4]); // x[:, 1]
    /// assert_eq!(x.index((Ellipsis, NewAxis)).shape(), [2, 3, 1]); // x[..., None]
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn index(&self, index: impl Indices) -> Tensor {
        self.at(index).get()
    }

    /// Replaces `axis` with the axes of `indices`, which pick along it. An index outside the axis
    /// gives NaN, or for integers the value farthest from 0.
    #[track_caller]
    pub fn take(&self, indices: &Tensor, axis: isize) -> Tensor {
        op("take", &[self, indices], || {
            let before = vec![..; resolve_axis(axis, self.rank())?];
            self.at((before, indices))
                .out_of_range(OutOfRange::Drop)
                .read()
        })
    }

    /// Picks along `axis` with separate indices for each position of the other axes, which
    /// broadcast. Indices outside the axis are as for [`Tensor::take`].
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Tensor, axis: isize) -> Tensor {
        op("take_along_axis", &[self, indices], || {
            let axis = resolve_axis(axis, self.rank())?;
            if indices.rank() != self.rank() {
                let problem = format!(
                    "the indices have rank {}, not {}",
                    indices.rank(),
                    self.rank()
                );
                return refuse(
                    problem,
                    "add axes to them with `expand_dims`, or use `take`",
                );
            }
            let others = super::layout::resized(self, axis, 1);
            common_shape([&others[..], indices.shape()])?;
            let item = |i: usize| match i == axis {
                true => Ok(Item::Tensor(indices.clone())),
                false => {
                    let size = |j| if j == i { others[i] } else { 1 };
                    let shape: Dims = (0..self.rank()).map(size).collect();
                    super::create::iota(&shape, i).map(Item::Inside)
                }
            };
            let items = (0..self.rank()).map(item).collect::<Result<_>>()?;
            At {
                tensor: self.clone(),
                items,
                mode: Some(OutOfRange::Drop),
                fill: None,
            }
            .read()
        })
    }
}
