//! The standard library's containers as trees.

use super::{Event, Fixed, Tree, Visitor};
use crate::Tensor;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hash::{BuildHasher, Hash};

type Map<'a> = dyn FnMut(&Tensor) -> Tensor + 'a;

impl Tree for Tensor {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.emit(Event::Leaf(self));
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        map(self)
    }
}

/// An argument that is not a tensor. The function sees its value while it is traced, and `jit`
/// traces again for each new one.
///
/// ```
/// use traxel::{Static, Tensor, jit};
///
/// // A shape must be known while tracing.
/// let head = jit(|(x, Static(count)): (Tensor, Static<usize>)| x.slice(0, ..count));
/// assert_eq!(head.call((Tensor::arange(5), Static(2)))?.to_vec::<i32>()?, [0, 1]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Static<T>(pub T);

impl<T: Fixed + Clone> Tree for Static<T> {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.emit(Event::Fixed(&self.0));
    }

    fn map_leaves(&self, _: &mut Map) -> Self {
        self.clone()
    }
}

impl<T: Tree> Tree for Box<T> {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        T::visit(self, visitor);
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        Box::new(T::map_leaves(self, map))
    }
}

impl<T: Tree> Tree for Option<T> {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.emit(Event::Length(self.iter().len()));
        self.iter().for_each(|child| child.visit(visitor));
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        self.as_ref().map(|child| child.map_leaves(map))
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.items(self.iter());
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        self.iter().map(|child| child.map_leaves(map)).collect()
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        self.iter().for_each(|child| visitor.item(child));
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        self.each_ref().map(|child| child.map_leaves(map))
    }
}

impl<K: Fixed + Clone + Display + Ord, T: Tree> Tree for BTreeMap<K, T> {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.emit(Event::Length(self.len()));
        self.iter()
            .for_each(|(key, child)| visitor.entry(key, child));
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        self.iter()
            .map(|(key, child)| (key.clone(), child.map_leaves(map)))
            .collect()
    }
}

/// Children are in the order of their keys.
impl<K, T, S> Tree for HashMap<K, T, S>
where
    K: Fixed + Clone + Display + Ord + Hash,
    T: Tree,
    S: BuildHasher + Default,
{
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.emit(Event::Length(self.len()));
        BTreeMap::from_iter(self)
            .into_iter()
            .for_each(|(key, child)| visitor.entry(key, child));
    }

    fn map_leaves(&self, map: &mut Map) -> Self {
        let sorted = BTreeMap::from_iter(self).into_iter();
        sorted
            .map(|(key, child)| (key.clone(), child.map_leaves(map)))
            .collect()
    }
}

macro_rules! tuples {
    ($(($($T:ident $index:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "for the empty tuple")]
        impl<$($T: Tree),*> Tree for ($($T,)*) {
            fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
                $(visitor.item(&self.$index);)*
            }

            fn map_leaves(&self, map: &mut Map) -> Self {
                ($(self.$index.map_leaves(map),)*)
            }
        }
    )*};
}

tuples! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
