//! A training and a test split that are known to fit each other, so that training checks nothing.

use crate::error::bad_input;
use crate::{ImageShape, Result, Split, Survey};

/// Training and test examples of one shape, with labels in `0..classes`.
#[derive(Clone, Debug)]
pub struct Dataset {
    train: Split,
    validation: Option<Split>,
    /// Whether the validation split came from the training one.
    is_held_out: bool,
    test: Split,
    classes: usize,
    survey: Survey,
}

/// Two sets with the same examples are equal, wherever those came from.
impl PartialEq for Dataset {
    fn eq(&self, other: &Self) -> bool {
        (&self.train, &self.validation, &self.test, self.classes)
            == (&other.train, &other.validation, &other.test, other.classes)
    }
}

impl Eq for Dataset {}

impl Dataset {
    /// Joins two splits.
    ///
    /// # Errors
    /// If either is empty, their shapes differ, or a label is outside `0..classes`.
    pub fn new(train: Split, test: Split, classes: usize) -> Result<Self> {
        if train.shape() != test.shape() {
            return Err(bad_input(
                format!(
                    "training images are {}, but test images are {}",
                    train.shape(),
                    test.shape()
                ),
                "take both splits from the same data set",
            ));
        }
        for (name, split) in [("training", &train), ("test", &test)] {
            if split.is_empty() {
                return Err(bad_input(
                    format!("the {name} set is empty"),
                    "each split needs at least one example",
                ));
            }
            if let Some(problem) = stray_label(split.labels(), classes) {
                return Err(bad_input(
                    format!("the {name} set {problem}"),
                    "labels count from 0, and stay below the number of classes",
                ));
            }
        }
        Ok(Self {
            train,
            validation: None,
            is_held_out: false,
            test,
            classes,
            survey: Survey::default(),
        })
    }

    /// Takes a split that is known to fit, unless it is empty.
    #[cfg(feature = "images")]
    pub(crate) fn with_validation(self, split: Split) -> Self {
        Self {
            validation: Some(split).filter(|split| !split.is_empty()),
            ..self
        }
    }

    pub(crate) fn with_survey(self, survey: Survey) -> Self {
        Self { survey, ..self }
    }

    /// The classes' names, where each split came from, and the files that were left out.
    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    /// The examples to learn from.
    pub fn train(&self) -> &Split {
        &self.train
    }

    /// The examples that [`Dataset::hold_out`] took from the training split, or else those of a
    /// folder that has three splits.
    pub fn validation(&self) -> Option<&Split> {
        self.validation.as_ref()
    }

    /// The examples to test on.
    pub fn test(&self) -> &Split {
        &self.test
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.classes
    }

    /// Keeps the first `n` examples of each split, and all the classes. 0 leaves both empty.
    #[must_use]
    pub fn limit(self, n: usize) -> Self {
        let validation = self.validation.map(|split| split.limit(n));
        Self {
            train: self.train.limit(n),
            validation,
            test: self.test.limit(n),
            ..self
        }
    }

    /// Moves this share of the training examples to a validation split, in place of any other. They
    /// are always the same ones, and spread evenly, even over a set that is sorted by class or
    /// cycles through them.
    ///
    /// # Errors
    /// If either part would be empty.
    pub fn hold_out(mut self, fraction: f64) -> Result<Self> {
        /// 2^64 over the golden ratio, whose multiples have no period.
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let count = self.outline().hold_out(fraction)?.validation_examples;
        let mut rows: Vec<usize> = (0..self.train.len()).collect();
        rows.sort_by_key(|&row| (row as u64).wrapping_mul(GOLDEN));
        let (held, kept) = rows.split_at_mut(count);
        let [validation, train] = [held, kept].map(|rows| {
            rows.sort_unstable();
            self.train.select(rows)
        });
        if self.validation.is_some() {
            self.survey
                .notes
                .push("those validation examples give way to a share of the training ones".into());
        }
        Ok(Self {
            train,
            validation: Some(validation),
            is_held_out: true,
            ..self
        })
    }

    /// A checksum of the labels and of the pixels as bytes, which tells one set from another. A
    /// validation split that came with the set has no effect on training, and is left out.
    pub fn fingerprint(&self) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        let held = self.validation.iter().filter(|_| self.is_held_out);
        for split in [&self.train, &self.test].into_iter().chain(held) {
            sum.update(split.images());
            split
                .labels()
                .iter()
                .for_each(|label| sum.update(&label.to_le_bytes()));
        }
        sum.finalize()
    }

    /// The sizes alone.
    pub fn outline(&self) -> Outline {
        Outline {
            shape: self.train.shape(),
            classes: self.classes,
            train_examples: self.train.len(),
            validation_examples: self.validation.as_ref().map_or(0, Split::len),
            test_examples: self.test.len(),
            has_floats: self.train.floats().or(self.test.floats()).is_some(),
        }
    }
}

/// A data set's sizes, which are all that tracing a program for it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outline {
    /// The size of each image.
    pub shape: ImageShape,
    /// The number of classes.
    pub classes: usize,
    /// The size of the training split.
    pub train_examples: usize,
    /// The size of the validation split, or 0.
    pub validation_examples: usize,
    /// The size of the test split.
    pub test_examples: usize,
    /// Whether a split has [`Split::floats`].
    pub has_floats: bool,
}

impl Outline {
    /// The sizes of a set with no validation split.
    pub const fn new(shape: ImageShape, classes: usize, [train, test]: [usize; 2]) -> Self {
        Self {
            shape,
            classes,
            train_examples: train,
            validation_examples: 0,
            test_examples: test,
            has_floats: false,
        }
    }

    /// The sizes after [`Dataset::hold_out`].
    ///
    /// # Errors
    /// If either part would be empty.
    pub fn hold_out(self, fraction: f64) -> Result<Self> {
        let all = self.train_examples;
        let held = (all as f64 * fraction).round() as usize;
        if !(1..all).contains(&held) {
            return Err(bad_input(
                format!("cannot hold out {fraction} of {all} training examples"),
                "use a share that leaves an example on each side, such as 0.1",
            ));
        }
        Ok(Self {
            train_examples: all - held,
            validation_examples: held,
            ..self
        })
    }

    /// The sizes after [`Dataset::limit`].
    #[must_use]
    pub fn limit(self, n: usize) -> Self {
        Self {
            train_examples: self.train_examples.min(n),
            validation_examples: self.validation_examples.min(n),
            test_examples: self.test_examples.min(n),
            ..self
        }
    }
}

/// Describes the first label outside `0..classes`, as the rest of a sentence about its holder.
pub(crate) fn stray_label(labels: &[i32], classes: usize) -> Option<String> {
    let at = labels
        .iter()
        .position(|&label| !usize::try_from(label).is_ok_and(|l| l < classes))?;
    Some(format!(
        "has label {} at index {at}, but there are {classes} classes",
        labels[at]
    ))
}
