//! The one error type of tracing, rewriting and running a program, shown in rustc's manner.

use crate::Source;
use std::fmt;
use std::panic::Location;

/// What went wrong, in broad terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes, element types or tree structures do not fit, or an argument is out of range.
    Type,
    /// A traced value was read, or used after its trace ended.
    Trace,
    /// The transform or the driver cannot do this.
    Unsupported,
    /// A file, or a setting, is not what it should be.
    Input,
    /// A file could not be written or fetched.
    Io,
    /// A program needs more memory than there is.
    Memory,
    /// A computation stopped giving finite numbers.
    NotFinite,
    /// The driver failed.
    Runtime,
    /// A bug in traxel.
    Internal,
    /// Ctrl-C or SIGTERM stopped a run.
    Interrupted,
    /// A `check` failed: a value was not what the program needs.
    Check,
}

/// A failure, with the line of the user's code that caused it and a way to fix it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Parts>);

#[derive(Clone, PartialEq, Eq)]
struct Parts {
    kind: ErrorKind,
    title: String,
    source: Source,
    notes: Vec<String>,
    help: Option<String>,
}

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What went wrong, in broad terms.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where in the user's code it went wrong, if in any one place.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.source.location
    }
}

/// Constructors, for traxel's own crates.
#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, title: impl Into<String>) -> Error {
        let (title, source) = (title.into(), Source::default());
        Error(Box::new(Parts { kind, title, source, notes: Vec::new(), help: None }))
    }

    pub fn mismatch(title: impl Into<String>) -> Error {
        Error::new(ErrorKind::Type, title)
    }

    pub fn unsupported(title: impl Into<String>) -> Error {
        Error::new(ErrorKind::Unsupported, title)
    }

    pub fn internal(title: impl Into<String>) -> Error {
        Error::new(ErrorKind::Internal, title).help("this is a bug in traxel: please report it")
    }

    pub fn note(mut self, note: impl Into<String>) -> Error {
        self.0.notes.push(note.into());
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Error {
        self.0.help = Some(help.into());
        self
    }

    /// Places the error, unless it has a place already: the innermost one is the most useful.
    pub fn at(mut self, source: &Source) -> Error {
        if self.0.source.location.is_none() {
            self.0.source = source.clone();
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { title, source, notes, help, .. } = &*self.0;
        f.write_str(title)?;
        if let Some(location) = source.location {
            write!(f, "\n  --> {}:{}", location.file(), location.line())?;
            if let Some(scope) = &source.scope {
                write!(f, ", in {scope}")?;
            }
        }
        notes.iter().try_for_each(|note| write!(f, "\n  {note}"))?;
        help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
