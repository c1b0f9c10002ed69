//! Errors that a program raises from its own values.

use crate::{DType, Error, ErrorKind, Literal, Result, Scalar, Source, Type};
use std::sync::Arc;

/// What starts the last line of a message's text, if that is its help.
const HELP: &str = "\nhelp: ";

/// One error that a program can raise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// The text, in which each `{}` stands for one of the values.
    pub text: Arc<str>,
    /// The values' types. Each is a scalar.
    pub values: Vec<DType>,
    /// The line that the error names.
    pub source: Source,
}

/// The errors that one op can raise. Its first operand is an `i32` code, which is 0 if all is well,
/// and otherwise counts the messages from 1. The values of every message follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check(pub Arc<[Message]>);

impl Check {
    /// The operands' types.
    pub fn operands(&self) -> Vec<Type> {
        let values = self
            .0
            .iter()
            .flat_map(|message| message.values.iter().copied());
        [DType::I32]
            .into_iter()
            .chain(values)
            .map(Type::scalar)
            .collect()
    }

    /// The error for these operands, if there is one. They may have a row for each of several
    /// instances, and then the first that failed counts.
    pub fn verdict(&self, operands: &[Literal]) -> Result<()> {
        let mut values = operands[1..].iter();
        let failure = operands[0]
            .scalars()
            .enumerate()
            .find(|(_, code)| *code != Scalar::Int(0));
        let Some((row, code)) = failure else {
            return Ok(());
        };
        for (index, message) in self.0.iter().enumerate() {
            let own = values.by_ref().take(message.values.len());
            let shown: Vec<_> = own.map(|value| value.show(row)).collect();
            if code == Scalar::Int(index as i128 + 1) {
                return Err(message.error(&shown));
            }
        }
        Err(Error::internal("a check gave a code that has no message"))
    }
}

impl Message {
    fn error(&self, values: &[String]) -> Error {
        let mut text = String::new();
        for (index, piece) in self.text.split("{}").enumerate() {
            text += piece;
            text += values.get(index).map_or("", String::as_str);
        }
        let error = match text.split_once(HELP) {
            Some((title, help)) => Error::new(ErrorKind::Check, title).help(help),
            None => Error::new(ErrorKind::Check, text),
        };
        error.at(&self.source)
    }
}
