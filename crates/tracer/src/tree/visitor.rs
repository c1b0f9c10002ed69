//! One walk over a tree, from which its leaves, paths and structure are all read.

use super::{Role, Tree};
use crate::Tensor;
use smallvec::SmallVec;
use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

/// A value that is part of a tree's structure rather than a leaf. Every type that is
/// `Clone + Debug + PartialEq + Send + Sync + 'static` has this.
pub trait Fixed: Any + Debug + Send + Sync {
    #[doc(hidden)]
    fn same_as(&self, other: &dyn Any) -> bool;
    #[doc(hidden)]
    fn shared(&self) -> Arc<dyn Fixed>;
}

impl<T: Any + Clone + Debug + PartialEq + Send + Sync> Fixed for T {
    fn same_as(&self, other: &dyn Any) -> bool {
        let Some(other) = other.downcast_ref::<T>() else {
            return false;
        };
        // To a program, -0 is not 0, and a NaN is itself.
        let float = |x: &dyn Any| {
            x.downcast_ref()
                .copied()
                .or(x.downcast_ref::<f32>().map(|&x| f64::from(x)))
        };
        #[allow(clippy::eq_op, reason = "it finds a NaN inside any type")]
        match float(self).zip(float(other)) {
            Some((a, b)) => a.to_bits() == b.to_bits(),
            None => self == other || (self != self && format!("{self:?}") == format!("{other:?}")),
        }
    }

    fn shared(&self) -> Arc<dyn Fixed> {
        Arc::new(self.clone())
    }
}

pub(crate) enum Event<'tree> {
    Leaf(&'tree Tensor),
    Fixed(&'tree dyn Fixed),
    /// A container whose type does not settle how many children it has.
    Length(usize),
}

#[derive(Clone, Copy)]
enum Label<'tree> {
    Position,
    Field(&'tree str),
    Frozen(&'tree str),
    Key(&'tree dyn std::fmt::Display),
}

/// The way from the root to a node: at each level, the child's position and its name.
#[derive(Default)]
pub(crate) struct Path<'tree> {
    steps: SmallVec<[(usize, Label<'tree>); 6]>,
    /// What the nearest layer on the way has said that the node is.
    pub role: Option<Role>,
}

impl Path<'_> {
    pub fn is_frozen(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.1, Label::Frozen(_)))
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().map(|step| step.0)
    }

    pub fn show(&self, root: &str) -> String {
        let steps = self.steps.iter().map(|(position, label)| match label {
            Label::Position => position.to_string(),
            Label::Field(name) | Label::Frozen(name) => (*name).to_owned(),
            Label::Key(key) => key.to_string(),
        });
        let root = (!root.is_empty()).then(|| root.to_owned());
        root.into_iter().chain(steps).collect::<Vec<_>>().join(".")
    }
}

/// What [`Tree::visit`] shows its children to.
pub struct Visitor<'tree, 'sink> {
    path: Path<'tree>,
    /// The position of the current node's next child.
    next: usize,
    sink: &'sink mut dyn FnMut(&Path<'tree>, Event<'tree>),
}

impl Debug for Visitor<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Visitor")
            .field("path", &self.path.show(""))
            .finish_non_exhaustive()
    }
}

impl<'tree> Visitor<'tree, '_> {
    /// A child with a name.
    pub fn field(&mut self, name: &'tree str, child: &'tree impl Tree) {
        self.child(Label::Field(name), child);
    }

    /// A child with a name, whose leaves are not [trained](super::trained).
    pub fn frozen(&mut self, name: &'tree str, child: &'tree impl Tree) {
        self.child(Label::Frozen(name), child);
    }

    /// Gives this [`Role`] to the leaves that `visit` shows.
    pub fn with_role(&mut self, role: Role, visit: impl FnOnce(&mut Self)) {
        let outer = self.path.role.replace(role);
        visit(self);
        self.path.role = outer;
    }

    /// A value that is part of the structure.
    pub fn fixed(&mut self, name: &'tree str, value: &'tree impl Fixed) {
        self.path.steps.push((self.next, Label::Field(name)));
        self.emit(Event::Fixed(value));
        self.path.steps.pop();
    }

    /// Children that are named by their positions.
    pub fn items<T: Tree + 'tree>(&mut self, children: impl ExactSizeIterator<Item = &'tree T>) {
        self.emit(Event::Length(children.len()));
        children.for_each(|child| self.item(child));
    }

    pub(super) fn item(&mut self, child: &'tree impl Tree) {
        self.child(Label::Position, child);
    }

    pub(super) fn entry(
        &mut self,
        key: &'tree (impl Fixed + std::fmt::Display),
        child: &'tree impl Tree,
    ) {
        self.emit(Event::Fixed(key));
        self.child(Label::Key(key), child);
    }

    pub(super) fn emit(&mut self, event: Event<'tree>) {
        (self.sink)(&self.path, event);
    }

    fn child(&mut self, label: Label<'tree>, child: &'tree impl Tree) {
        let position = std::mem::take(&mut self.next);
        self.path.steps.push((position, label));
        child.visit(self);
        self.path.steps.pop();
        self.next = position + 1;
    }
}

pub(crate) fn walk<'tree>(
    tree: &'tree impl Tree,
    mut sink: impl FnMut(&Path<'tree>, Event<'tree>),
) {
    tree.visit(&mut Visitor {
        path: Path::default(),
        next: 0,
        sink: &mut sink,
    });
}
