//! The Rust values that make up an index.

use crate::Tensor;
use crate::ops::arguments::Integer;
use crate::ops::slice::{Bounds, Span, Step};
use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// What NumPy takes between square brackets: one of these, or a tuple or `Vec` of them.
///
/// | item | picks |
/// | --- | --- |
/// | an integer | one position, and drops the axis |
/// | a [`Span`] | a part of the axis |
/// | a tensor of integers | a position for each element; several such tensors broadcast |
/// | [`NewAxis`] | nothing, and adds an axis of size 1 |
/// | [`Ellipsis`] | all of as many axes as the other items leave |
pub trait Indices {
    #[doc(hidden)]
    fn push_to(self, items: &mut Vec<Item>);
}

/// In an index, a new axis of size 1: NumPy's `None`.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

/// In an index, all the axes that the other items leave: NumPy's `...`.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis;

#[derive(Clone, Debug)]
pub enum Item {
    Position(i128),
    Span(Bounds),
    Tensor(Tensor),
    /// `i32` indices that are known to be inside their axis.
    Inside(Tensor),
    NewAxis,
    Ellipsis,
}

impl Item {
    pub(super) fn tensor(&self) -> Option<&Tensor> {
        if let Item::Tensor(tensor) = self {
            Some(tensor)
        } else {
            None
        }
    }
}

macro_rules! items {
    ($([$($generics:tt)*] $type:ty, |$value:pat_param| $item:expr;)*) => {$(
        impl<$($generics)*> Indices for $type {
            fn push_to(self, items: &mut Vec<Item>) {
                let $value = self;
                items.push($item);
            }
        }
    )*};
}

items! {
    [T: Integer] T, |position| Item::Position(position.wide());
    [T: Integer] Range<T>, |span| Item::Span(span.bounds());
    [T: Integer] RangeFrom<T>, |span| Item::Span(span.bounds());
    [T: Integer] RangeTo<T>, |span| Item::Span(span.bounds());
    [T: Integer] RangeInclusive<T>, |span| Item::Span(span.bounds());
    [T: Integer] RangeToInclusive<T>, |span| Item::Span(span.bounds());
    [] RangeFull, |span| Item::Span(span.bounds());
    [R: Span] Step<R>, |span| Item::Span(span.bounds());
    [] Tensor, |tensor| Item::Tensor(tensor);
    [] &Tensor, |tensor| Item::Tensor(tensor.clone());
    [] NewAxis, |_| Item::NewAxis;
    [] Ellipsis, |_| Item::Ellipsis;
}

impl<I: Indices> Indices for Vec<I> {
    fn push_to(self, items: &mut Vec<Item>) {
        self.into_iter().for_each(|index| index.push_to(items));
    }
}

macro_rules! tuples {
    ($(($($T:ident $i:tt),*))*) => {$(
        impl<$($T: Indices),*> Indices for ($($T,)*) {
            fn push_to(self, items: &mut Vec<Item>) {
                $(self.$i.push_to(items);)*
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
