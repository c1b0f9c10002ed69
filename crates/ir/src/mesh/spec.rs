//! The Rust values that can be written as a partition spec.

use std::ops::RangeFull;
use std::sync::Arc;

/// What shards one axis of an array: the name of a mesh axis, an array of names, or `..` or `None`
/// to leave the axis whole.
pub trait SpecAxis {
    #[doc(hidden)]
    fn names(self) -> Vec<Arc<str>>;
}

impl SpecAxis for &str {
    fn names(self) -> Vec<Arc<str>> {
        vec![self.into()]
    }
}

impl SpecAxis for Option<&str> {
    fn names(self) -> Vec<Arc<str>> {
        self.into_iter().map(Arc::from).collect()
    }
}

impl SpecAxis for RangeFull {
    fn names(self) -> Vec<Arc<str>> {
        Vec::new()
    }
}

impl<const N: usize> SpecAxis for [&str; N] {
    fn names(self) -> Vec<Arc<str>> {
        self.map(Arc::from).into()
    }
}

/// A partition spec: a tuple or a `Vec` with a [`SpecAxis`] for each of an array's leading axes, or
/// the first axis's alone. `()` leaves the array whole on every device.
pub trait IntoSpec {
    #[doc(hidden)]
    fn into_spec(self) -> Vec<Vec<Arc<str>>>;
}

/// A spec, as traxel's own crates make one.
pub struct Names(pub Vec<Vec<Arc<str>>>);

impl IntoSpec for Names {
    fn into_spec(self) -> Vec<Vec<Arc<str>>> {
        self.0
    }
}

impl<A: SpecAxis> IntoSpec for A {
    fn into_spec(self) -> Vec<Vec<Arc<str>>> {
        vec![self.names()]
    }
}

impl<A: SpecAxis> IntoSpec for Vec<A> {
    fn into_spec(self) -> Vec<Vec<Arc<str>>> {
        self.into_iter().map(A::names).collect()
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<$($name: SpecAxis),*> IntoSpec for ($($name,)*) {
            fn into_spec(self) -> Vec<Vec<Arc<str>>> {
                vec![$(self.$index.names()),*]
            }
        }
    )*};
}

tuples!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
