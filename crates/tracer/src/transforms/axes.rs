//! Which axis of each leaf a map runs over.

use super::leaves::{check, path};
use crate::ops::resolve_axis;
use crate::tree::{self, Event, walk};
use crate::{Error, Result, Tensor, Tree};

/// An axis for each leaf of a tree, as in JAX's `in_axes` and `out_axes`.
///
/// Write a number for an axis (a negative one counts from the last), `None` for a value that is
/// not mapped, or a tuple or `Vec` with an entry for each child: `(0, None, (1, -1))`. One entry
/// covers all the leaves below it. A struct's children are its fields, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes(Entry);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Entry {
    All(Option<isize>),
    Each(Vec<Axes>),
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Axes {
        Some(axis).into()
    }
}

impl From<Option<isize>> for Axes {
    fn from(axis: Option<isize>) -> Axes {
        Axes(Entry::All(axis))
    }
}

impl<T: Into<Axes>> From<Vec<T>> for Axes {
    fn from(children: Vec<T>) -> Axes {
        Axes(Entry::Each(children.into_iter().map(Into::into).collect()))
    }
}

macro_rules! tuples {
    ($(($($T:ident $index:tt),*))*) => {$(
        impl<$($T: Into<Axes>),*> From<($($T,)*)> for Axes {
            fn from(children: ($($T,)*)) -> Axes {
                Axes(Entry::Each(vec![$(children.$index.into()),*]))
            }
        }
    )*};
}

tuples! {
    (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

impl Axes {
    /// The entry at a path, or the one above it that covers it.
    fn entry(&self, mut positions: impl Iterator<Item = usize>) -> Option<&Axes> {
        let Entry::Each(children) = &self.0 else {
            return Some(self);
        };
        positions.next().map_or(Some(self), |position| {
            children.get(position)?.entry(positions)
        })
    }

    /// Whether some axis in here is none of `used`.
    fn has_unused(&self, used: &[&Axes]) -> bool {
        match &self.0 {
            Entry::All(axis) => axis.is_some() && !used.iter().any(|&u| std::ptr::eq(u, self)),
            Entry::Each(children) => children.iter().any(|child| child.has_unused(used)),
        }
    }

    /// Each leaf's axis, among its own and `added` more.
    fn resolve(
        &self,
        (option, root): (&str, &str),
        tree: &impl Tree,
        added: usize,
    ) -> Result<Vec<Option<usize>>> {
        let misfit = |note: String| {
            Error::mismatch(format!("{option} does not fit the {root}"))
                .note(note)
                .help("give one axis for everything, or a tuple with an entry for each part")
        };
        let mut axes = Vec::new();
        let mut used = vec![self];
        walk(tree, |path, event| {
            let entry = self.entry(path.positions());
            used.extend(entry);
            let Event::Leaf(leaf) = event else { return };
            let name = || path.show(root);
            axes.push(match entry.map(|entry| &entry.0) {
                Some(Entry::All(None)) => Ok(None),
                Some(&Entry::All(Some(axis))) => resolve_axis(axis, leaf.rank() + added)
                    .map(Some)
                    .map_err(|_| {
                        Error::mismatch(format!("`{}` has no axis {axis} to map", name()))
                            .note(format!("it is {}", leaf.ty()))
                            .help(format!("give it another axis in {option}, or `None`"))
                    }),
                Some(Entry::Each(_)) => Err(misfit(format!("`{}` is one tensor", name()))),
                None => Err(misfit(format!("it has no entry for `{}`", name()))),
            });
        });
        let axes = axes.into_iter().collect::<Result<_>>()?;
        if self.has_unused(&used) {
            return Err(misfit(format!(
                "it has more entries than the {root} has parts"
            )));
        }
        Ok(axes)
    }

    /// Where the mapped axis goes in each leaf of one instance's `result`.
    pub(super) fn of_results(&self, result: &impl Tree) -> Result<Vec<Option<usize>>> {
        self.resolve(("out_axes", "result"), result, 1)
    }
}

/// How a map divides its arguments among its instances.
pub(super) struct Division {
    pub axes: Vec<Option<usize>>,
    pub size: usize,
}

impl Division {
    /// `root` names `args` in errors, and `size` is the number of instances if it was given.
    pub fn new(
        (map, root): (&str, &str),
        in_axes: &Axes,
        args: &impl Tree,
        size: Option<usize>,
    ) -> Result<Division> {
        check(args)?;
        let axes = in_axes.resolve(("in_axes", root), args, 0)?;
        let leaves = tree::leaves(args);
        let mapped = axes
            .iter()
            .enumerate()
            .filter_map(|(index, axis)| Some((index, (*axis)?)));
        let mut sizes = mapped.map(|(index, axis)| (leaves[index].shape()[axis], Some(index)));
        let Some(first) = size.map(|size| (size, None)).or_else(|| sizes.next()) else {
            let option = if map == "scan" { "length" } else { "axis_size" };
            return Err(
                Error::mismatch(format!("{map} has no axis to take its size from"))
                    .help(format!("give it an array to run over, or set `{option}`")),
            );
        };
        let Some(second) = sizes.find(|other| other.0 != first.0) else {
            return Ok(Division {
                axes,
                size: first.0,
            });
        };
        let describe = |(size, index): (usize, Option<usize>)| match index {
            Some(i) => {
                format!(
                    "{size} is from `{}`, which is {}",
                    path(root, args, i),
                    leaves[i].ty()
                )
            }
            None => format!("{size} was asked for"),
        };
        Err(Error::mismatch(format!(
            "{map} has axes of sizes {} and {}",
            first.0, second.0
        ))
        .note(describe(first))
        .note(describe(second))
        .help("give them one size, or capture the tensor that every instance shares"))
    }

    /// What one instance gets, with placeholders for its rows.
    pub fn instance<A: Tree>(&self, args: &A) -> A {
        let row = |(leaf, axis): (&Tensor, &Option<usize>)| {
            axis.map_or_else(
                || leaf.clone(),
                |axis| leaf.stand_in(|ty| ty.without_axis(axis)),
            )
        };
        tree::rebuild(
            args,
            tree::leaves(args).into_iter().zip(&self.axes).map(row),
        )
    }
}
