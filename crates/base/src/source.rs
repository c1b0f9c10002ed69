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
}

impl Source {
    /// This source, or `outer` if it has no location.
    pub fn or<'a>(&'a self, outer: &'a Source) -> &'a Source {
        if self.location.is_some() { self } else { outer }
    }
}
