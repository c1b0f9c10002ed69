//! What two values of one tree type can differ in besides their leaves.

use super::{Event, Fixed, Tree, walk};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A tree's lengths, keys and static fields, in the order of a walk.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Structure(Vec<Part>);

#[derive(Clone)]
pub(crate) enum Part {
    Length(usize),
    Fixed(Arc<dyn Fixed>),
}

impl PartialEq for Part {
    fn eq(&self, other: &Part) -> bool {
        match (self, other) {
            (Part::Length(m), Part::Length(n)) => m == n,
            (Part::Fixed(a), Part::Fixed(b)) => (**a).same_as(&**b),
            _ => false,
        }
    }
}

impl Eq for Part {}

/// Static values are left out, so that they need not be `Hash`: floats are common among them.
impl Hash for Part {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Part::Length(length) = self {
            length.hash(state);
        }
    }
}

impl Part {
    fn of(event: Event) -> Option<Part> {
        match event {
            Event::Leaf(_) => None,
            Event::Length(length) => Some(Part::Length(length)),
            Event::Fixed(value) => Some(Part::Fixed(value.shared())),
        }
    }

    pub fn is(&self, event: &Event) -> bool {
        match (self, event) {
            (Part::Length(m), Event::Length(n)) => m == n,
            (Part::Fixed(a), Event::Fixed(b)) => (**a).same_as(*b),
            _ => false,
        }
    }

    /// This and the event in words, if they differ.
    pub fn change(&self, event: Event) -> Option<(String, String)> {
        Part::of(event)
            .filter(|new| new != self)
            .map(|new| (self.describe(), new.describe()))
    }

    fn describe(&self) -> String {
        match self {
            Part::Length(length) => format!("length {length}"),
            Part::Fixed(value) => format!("{value:?}"),
        }
    }
}

impl Structure {
    pub fn of(tree: &impl Tree) -> Structure {
        let mut parts = Vec::new();
        walk(tree, |_, event| parts.extend(Part::of(event)));
        Structure(parts)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.0.iter()
    }

    /// The first place where two trees' structures differ, in words.
    pub fn difference<T: Tree>(root: &str, first: &T, second: &T) -> Option<String> {
        let a = Structure::of(first).0;
        let b = Structure::of(second).0;
        if a == b {
            return None;
        }
        let mut paths = Vec::new();
        walk(first, |path, event| {
            paths.extend(Part::of(event).map(|_| path.show(root)))
        });
        Some(
            match a.iter().zip(&b).zip(paths).find(|((a, b), _)| a != b) {
                Some(((a, b), path)) => {
                    format!(
                        "`{path}` has {} in the first and {} in the second",
                        a.describe(),
                        b.describe()
                    )
                }
                None => format!("`{root}` has more parts in one than in the other"),
            },
        )
    }
}
