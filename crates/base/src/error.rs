//! The one error type of all traxel's crates, shown in rustc's manner.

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
    /// The transform, the driver or this build cannot do this.
    Unsupported,
    /// A file, or a setting, is not what it should be.
    Input,
    /// A file could not be read, written or downloaded.
    Io,
    /// A program or a file needs more memory than there is.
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
///
/// Your own code can make one, and it then reads like traxel's:
///
/// ```
/// # use traxel_base as traxel;
/// use traxel::{Error, ErrorKind, Result};
///
/// fn head_size(width: usize, heads: usize) -> Result<usize> {
///     if !width.is_multiple_of(heads) {
///         return Err(Error::new(ErrorKind::Type, "the heads do not divide the width")
///             .note(format!("width: {width}, heads: {heads}"))
///             .help("choose a number of heads that divides the width"));
///     }
///     Ok(width / heads)
/// }
///
/// let error = head_size(10, 3).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Type);
/// let lines = [
///     "the heads do not divide the width",
///     "  width: 10, heads: 3",
///     "  help: choose a number of heads that divides the width",
/// ];
/// assert_eq!(error.to_string(), lines.join("\n"));
/// ```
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
    /// Makes an error. `title` says what happened, in one line that starts in lower case.
    pub fn new(kind: ErrorKind, title: impl Into<String>) -> Error {
        Error(Box::new(Parts {
            kind,
            title: title.into(),
            source: Source::default(),
            notes: Vec::new(),
            help: None,
        }))
    }

    /// Adds a line under the title, such as the values that were found. An error can have several.
    pub fn note(mut self, note: impl Into<String>) -> Error {
        self.0.notes.push(note.into());
        self
    }

    /// Sets the last line, which says how to fix the error. It replaces any earlier help.
    pub fn help(mut self, help: impl Into<String>) -> Error {
        self.0.help = Some(help.into());
        self
    }

    /// What went wrong, in broad terms.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the caller's files, settings or arguments are at fault, and not the network, the
    /// disk, the memory or the driver. The `traxel` command then exits with status 2.
    pub fn is_bad_input(&self) -> bool {
        matches!(self.kind(), ErrorKind::Input | ErrorKind::Type)
    }

    /// Where in the user's code it went wrong, if in any one place.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.source.location
    }
}

/// Shorthands, for traxel's own crates.
#[doc(hidden)]
impl Error {
    pub fn mismatch(title: impl Into<String>) -> Error {
        Error::new(ErrorKind::Type, title)
    }

    pub fn unsupported(title: impl Into<String>) -> Error {
        Error::new(ErrorKind::Unsupported, title)
    }

    pub fn internal(title: impl Into<String>) -> Error {
        Error::new(ErrorKind::Internal, title).help("this is a bug in traxel: please report it")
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
        let Parts {
            title,
            source,
            notes,
            help,
            ..
        } = &*self.0;
        f.write_str(title)?;
        if let Some(place) = source.place() {
            write!(f, "\n  --> {place}")?;
            if let Some(scope) = &source.scope {
                write!(f, ", in {scope}")?;
            }
        }
        for note in notes {
            write!(f, "\n  {note}")?;
        }
        if let Some(help) = help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

/// Prints the whole message, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
