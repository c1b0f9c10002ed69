//! What reading a set found and decided, so that a user can see that it is what they meant.

use std::path::PathBuf;

/// What was found when a [`Dataset`](crate::Dataset) was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// Each class's name. It is empty if the files have only numbers.
    pub classes: Vec<String>,
    /// For people: where each split came from, or how its pixels were scaled.
    pub notes: Vec<String>,
    /// What was there, and is in no split.
    pub skipped: Vec<Skipped>,
}

/// A file, or a whole folder, that was left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is.
    pub path: PathBuf,
    /// Why, such as `not a picture`.
    pub reason: &'static str,
}
