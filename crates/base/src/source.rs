//! A place in the user's code, which instructions and errors carry.

use std::panic::Location;
use std::sync::Arc;

/// Where in the user's code an instruction or an error comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    /// The file and line.
    pub location: Option<&'static Location<'static>>,
    /// The enclosing name scopes, joined by `/`. This is the user's text.
    pub scope: Option<Arc<str>>,
    /// In an imported model, the name of the node, which people are shown in place of the line.
    pub node: Option<Arc<str>>,
}

impl Source {
    /// The place as people are shown it: the node, or else the file and line.
    pub fn place(&self) -> Option<String> {
        if let Some(node) = &self.node {
            return Some(node.to_string());
        }
        let location = self.location?;
        Some(format!("{}:{}", location.file(), location.line()))
    }

    /// This source, or `outer` if it has no location.
    pub fn or<'a>(&'a self, outer: &'a Source) -> &'a Source {
        if self.location.is_some() { self } else { outer }
    }
}
