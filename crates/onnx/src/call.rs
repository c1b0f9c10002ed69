//! What an op's rule is given: its node's inputs and attributes, each checked as it is read.

use crate::file::{self, Plain, shown};
use crate::graph::{Attribute, Graph, Node};
use crate::replay::{Replay, Value};
use traxel_base::{DType, Error, Result};
use traxel_tracer::{Element, Tensor};

/// The most elements that the host computes for a value that decides a shape.
pub const MOST_STATIC_WORK: usize = 1 << 20;

/// The same for a value that a rule can use, but can do without.
const MOST_OPTIONAL_WORK: usize = 1 << 10;

/// Fails because of how a node is used.
pub fn refuse<T>(problem: impl Into<String>) -> Result<T> {
    Err(Error::mismatch(problem)
        .help("check the inputs' shapes, and run ONNX's checker on the file"))
}

/// An integer of the model's as a size. The bound keeps products of sizes from overflowing.
pub fn size(value: i64) -> Result<usize> {
    match i32::try_from(value).map(usize::try_from) {
        Ok(Ok(size)) => Ok(size),
        _ => refuse(format!("{value} is not a size from 0 to 2^31")),
    }
}

pub fn positive(value: i64) -> Result<usize> {
    match size(value)? {
        0 => refuse("a size that must be at least 1 is 0"),
        size => Ok(size),
    }
}

pub fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    values.iter().copied().map(size).collect()
}

/// The position of an axis among `rank`. A negative one counts from the last.
pub fn axis(value: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    if !(-count..count).contains(&value) {
        return refuse(format!("axis {value} is out of range for rank {rank}"));
    }
    Ok(value.rem_euclid(count) as usize)
}

pub fn axes(values: &[i64], rank: usize) -> Result<Vec<usize>> {
    values.iter().map(|&value| axis(value, rank)).collect()
}

/// A tensor's elements, if they are few and known while tracing.
pub fn if_known<T: Element>(x: &Tensor) -> Option<Vec<T>> {
    x.known(MOST_OPTIONAL_WORK)?.to_vec().ok()
}

/// The elements of a tensor that decides a shape.
pub fn known<T: Element>(x: &Tensor) -> Result<Vec<T>> {
    match x.known(MOST_STATIC_WORK) {
        Some(known) => known.to_vec(),
        None => Err(Error::mismatch("this node's shape or bounds depend on data")
            .note("a compiled program has fixed shapes, which must follow from those of its inputs")
            .note(format!(
                "computing them may make at most {MOST_STATIC_WORK} elements"
            ))
            .help("export the model with a mask or a fixed size here")),
    }
}

/// The one element of a list.
pub fn only<T: Copy>(values: &[T]) -> Result<T> {
    match values {
        [value] => Ok(*value),
        _ => refuse(format!("expected one number, found {}", values.len())),
    }
}

/// Computes `f` in at least 32 bits, and gives `x`'s own type.
pub fn widely(x: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    f(&x.cast(x.dtype().widened())).cast(x.dtype())
}

/// A node with its inputs' values.
pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Value>,
    pub replay: &'a Replay,
}

/// Its inputs and outputs.
impl Call<'_> {
    pub fn value(&self, position: usize) -> &Value {
        self.inputs.get(position).unwrap_or(&Value::Absent)
    }

    pub fn input(&self, position: usize) -> Result<&Tensor> {
        self.value(position).tensor()
    }

    /// An input with at least so many axes.
    pub fn ranked(&self, position: usize, least: usize) -> Result<&Tensor> {
        let x = self.input(position)?;
        if x.rank() < least {
            let shape = x.shape();
            return refuse(format!("expected at least {least} axes, found {shape:?}"));
        }
        Ok(x)
    }

    pub fn optional(&self, position: usize) -> Result<Option<&Tensor>> {
        match self.value(position) {
            Value::Absent => Ok(None),
            value => value.tensor().map(Some),
        }
    }

    /// All its inputs, of which there is at least one.
    pub fn tensors(&self) -> Result<Vec<&Tensor>> {
        let count = self.inputs.len().max(1);
        (0..count).map(|position| self.input(position)).collect()
    }

    /// `x` plus an input, if the node has it.
    pub fn plus(&self, x: Tensor, position: usize) -> Result<Tensor> {
        Ok(match self.optional(position)? {
            Some(term) => x + term,
            None => x,
        })
    }

    /// The elements of a static input.
    pub fn known<T: Element>(&self, position: usize) -> Result<Vec<T>> {
        known(self.input(position)?)
    }

    /// The one element of a static input, if the node has that input.
    pub fn known_one<T: Element>(&self, position: usize) -> Result<Option<T>> {
        let element = |x| only(&known(x)?);
        self.optional(position)?.map(element).transpose()
    }

    /// A list that is a static input, or in older opsets an attribute.
    pub fn list(&self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.optional(position)? {
            Some(x) => known(x).map(Some),
            None => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }

    /// Whether anything can use this output.
    pub fn wants(&self, position: usize) -> bool {
        matches!(self.node.outputs.get(position), Some(Some(_)))
    }
}

/// Its attributes.
impl Call<'_> {
    fn attribute<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        match self.node.attribute(name).map(read) {
            Some(None) => refuse(format!("the attribute `{name}` has the wrong type")),
            found => Ok(found.flatten()),
        }
    }

    pub fn ints(&self, name: &str) -> Result<Option<&[i64]>> {
        self.attribute(name, |attribute| match attribute {
            Attribute::Plain(Plain::Ints(values)) => Some(&**values),
            _ => None,
        })
    }

    pub fn floats(&self, name: &str) -> Result<Option<&[f32]>> {
        self.attribute(name, |attribute| match attribute {
            Attribute::Plain(Plain::Floats(values)) => Some(&**values),
            _ => None,
        })
    }

    pub fn texts(&self, name: &str) -> Result<Option<&[String]>> {
        self.attribute(name, |attribute| match attribute {
            Attribute::Plain(Plain::Texts(values)) => Some(&**values),
            _ => None,
        })
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.attribute(name, |attribute| match attribute {
            Attribute::Tensor(id) => self.replay.get(*id).tensor().ok().cloned(),
            _ => None,
        })
    }

    pub fn graph(&self, name: &str) -> Result<Option<&Graph>> {
        self.attribute(name, |attribute| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        self.ints(name)?.map(only).transpose()
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    /// An integer that is false if it is 0 or missing.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int_or(name, 0)? != 0)
    }

    /// An integer that the op must have, and that is at least 1.
    pub fn count(&self, name: &str) -> Result<usize> {
        positive(required(self.int(name)?, name)?)
    }

    /// The attribute `axis`, among `rank`.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int_or("axis", default)?, rank)
    }

    pub fn float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.floats(name)?.map(only).transpose()?.map(f64::from))
    }

    pub fn float_or(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    /// A text that must be one of `choices`. The first is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some([text, ..]) = self.texts(name)? else {
            return Ok(choices[0]);
        };
        match choices.iter().find(|choice| *choice == text) {
            Some(choice) => Ok(choice),
            None => {
                let title = format!("traxel has no `{name}` of `{}`", shown(text));
                Err(Error::mismatch(title).help(format!("export it with {}", choices.join(" or "))))
            }
        }
    }

    /// An element type. 0 stands for none.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        let Some(element) = self.int(name)?.filter(|&element| element != 0) else {
            return Ok(None);
        };
        let lacking = || {
            Error::mismatch(format!("traxel has no {}", file::type_name(element)))
                .help("export the model with floats of 16 bits or more, and integers of 8 or more")
        };
        file::dtype(element).map(Some).ok_or_else(lacking)
    }

    /// Refuses an attribute that has any value but the one that traxel supports.
    pub fn only_default(&self, name: &str, default: i64) -> Result<()> {
        match self.int_or(name, default)? {
            value if value == default => Ok(()),
            value => Err(
                Error::mismatch(format!("traxel has no `{name}` of {value}"))
                    .help(format!("export the model with {default}")),
            ),
        }
    }
}

/// An attribute or input that the op must have.
pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.map_or_else(|| refuse(format!("the op needs `{name}`")), Ok)
}
