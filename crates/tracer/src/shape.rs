//! A tensor's shape, made so that asking a failed tensor for it causes no second failure.

use crate::trace;
use std::fmt;
use std::ops::{Deref, Index, Range, RangeFrom, RangeFull, RangeTo};
use traxel_ir::{Type, show_dims};

/// The sizes of a tensor's axes. It dereferences to `[usize]`.
///
/// A tensor whose op failed has no shape. So that the code after it goes on to report that
/// failure, and not a panic, its shape has size 1 at every index. Inside a trace, which is
/// sure to report the failure, it equals every shape; outside, it equals none.
#[derive(Clone)]
pub struct Shape {
    pub(crate) ty: Type,
    pub(crate) known: bool,
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.ty.shape
    }
}

macro_rules! indexed_by {
    ($($index:ty => $output:ty, $unknown:expr;)*) => {$(
        impl Index<$index> for Shape {
            type Output = $output;

            #[track_caller]
            fn index(&self, index: $index) -> &$output {
                if self.known { &(**self)[index] } else { $unknown }
            }
        }
    )*};
}

indexed_by! {
    usize => usize, &1;
    Range<usize> => [usize], &[];
    RangeFrom<usize> => [usize], &[];
    RangeTo<usize> => [usize], &[];
    RangeFull => [usize], &[];
}

impl PartialEq for Shape {
    fn eq(&self, other: &Shape) -> bool {
        if other.known {
            *self == **other
        } else {
            trace::is_tracing()
        }
    }
}

impl PartialEq<[usize]> for Shape {
    fn eq(&self, other: &[usize]) -> bool {
        if self.known {
            **self == *other
        } else {
            trace::is_tracing()
        }
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        *self == other[..]
    }
}

impl<const N: usize> PartialEq<[usize; N]> for &Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        **self == other[..]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if self.known {
            show_dims(self)
        } else {
            "[unknown: an op failed, and `wait` gives its error]".into()
        })
    }
}
