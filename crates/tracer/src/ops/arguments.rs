//! The Rust values that stand for shapes and axes in a call.

use super::refuse;
use crate::{Result, Shape};
use std::ops::RangeFull;
use traxel_ir::{Dims, show_dims};

/// An integer type in which axes, sizes and indices may be written.
pub trait Integer: Copy {
    fn wide(self) -> i128;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            fn wide(self) -> i128 {
                self as i128
            }
        }
    )*};
}

integers!(i32, i64, isize, u32, usize);

/// A shape: an array, slice or `Vec` of `usize`, or a tensor's [`Shape`].
pub trait IntoShape {
    #[doc(hidden)]
    fn into_shape(self) -> Result<Dims>;
}

/// The argument of [`reshape`](crate::Tensor::reshape): a shape in which one size may be -1.
///
/// A tuple can mix integer types, as in `(batch, -1)`.
pub trait NewShape {
    #[doc(hidden)]
    fn sizes(self) -> Result<Vec<i128>>;
}

/// The axes that an op works along: one such as `-1`, several such as `[0, 1]`, or `..` for all.
/// A reduction also takes any of these in [`Keep`].
pub trait IntoAxes {
    #[doc(hidden)]
    fn list(&self, rank: usize) -> Vec<i128>;

    #[doc(hidden)]
    fn keep(&self) -> bool {
        false
    }
}

/// Axes that a reduction leaves in its result with size 1, like NumPy's `keepdims=True`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

macro_rules! lists {
    ($([$($generics:tt)*] $sizes:ty, $integers:ty;)*) => {$(
        impl<$($generics)*> IntoShape for $sizes {
            fn into_shape(self) -> Result<Dims> {
                Ok(self[..].into())
            }
        }

        impl<T: Integer, $($generics)*> NewShape for $integers {
            fn sizes(self) -> Result<Vec<i128>> {
                Ok(self.iter().map(|size| size.wide()).collect())
            }
        }

        impl<T: Integer, $($generics)*> IntoAxes for $integers {
            fn list(&self, _: usize) -> Vec<i128> {
                self.iter().map(|axis| axis.wide()).collect()
            }
        }
    )*};
}

lists! {
    [const N: usize] [usize; N], [T; N];
    [const N: usize] &[usize; N], &[T; N];
    [] &[usize], &[T];
    [] Vec<usize>, Vec<T>;
    [] &Vec<usize>, &Vec<T>;
}

impl IntoShape for &Shape {
    fn into_shape(self) -> Result<Dims> {
        if !self.known {
            let help = "call `wait` on that tensor to see why it failed";
            return refuse("the shape comes from a tensor whose op failed", help);
        }
        Ok(self.ty.shape.clone())
    }
}

impl IntoShape for Shape {
    fn into_shape(self) -> Result<Dims> {
        (&self).into_shape()
    }
}

impl NewShape for &Shape {
    fn sizes(self) -> Result<Vec<i128>> {
        self.into_shape()?[..].sizes()
    }
}

impl NewShape for Shape {
    fn sizes(self) -> Result<Vec<i128>> {
        (&self).sizes()
    }
}

macro_rules! tuples {
    ($(($($T:ident $i:tt),*))*) => {$(
        impl<$($T: Integer),*> NewShape for ($($T,)*) {
            fn sizes(self) -> Result<Vec<i128>> {
                Ok(vec![$(self.$i.wide()),*])
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

impl<T: Integer> IntoAxes for T {
    fn list(&self, _: usize) -> Vec<i128> {
        vec![self.wide()]
    }
}

impl IntoAxes for RangeFull {
    fn list(&self, rank: usize) -> Vec<i128> {
        (0..rank as i128).collect()
    }
}

impl<A: IntoAxes> IntoAxes for Keep<A> {
    fn list(&self, rank: usize) -> Vec<i128> {
        self.0.list(rank)
    }

    fn keep(&self) -> bool {
        true
    }
}

/// The position of an axis among `rank`; a negative one counts from the last.
pub(crate) fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    position(axis.wide(), rank)
}

fn position(axis: i128, rank: usize) -> Result<usize> {
    let count = rank as i128;
    if (-count..count).contains(&axis) {
        return Ok(axis.rem_euclid(count) as usize);
    }
    let help = match rank {
        0 => "a scalar has no axes: add one with `expand_dims`".into(),
        _ => format!("give an axis from -{rank} to {}", rank - 1),
    };
    refuse(format!("axis {axis} is out of range for rank {rank}"), help)
}

/// The positions of different axes, in the order given.
pub(crate) fn resolve_axes(axes: &impl IntoAxes, rank: usize) -> Result<Dims> {
    let given = axes.list(rank);
    let mut resolved = Dims::new();
    for &axis in &given {
        let axis = position(axis, rank)?;
        if resolved.contains(&axis) {
            let problem = format!("axis {axis} is repeated in {}", show_dims(&given));
            return refuse(problem, "give each axis once");
        }
        resolved.push(axis);
    }
    Ok(resolved)
}

/// [`resolve_axes`], ascending.
pub(crate) fn sorted_axes(axes: &impl IntoAxes, rank: usize) -> Result<Dims> {
    let mut axes = resolve_axes(axes, rank)?;
    axes.sort_unstable();
    Ok(axes)
}
