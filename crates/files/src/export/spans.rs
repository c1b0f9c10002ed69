//! A function's programs for a range of batch sizes, stored as a few that have growing numbers.
//!
//! The function is traced at every size, and a size joins a span only if the span gives exactly its
//! trace. So nothing is assumed of how the function uses its batch: this is only compression.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use traxel_ir::{Error, Program, Result};
use traxel_tracer::Tensor;

use super::ir::{self, StoredDType, StoredType};

/// Consecutive batch sizes whose traces differ only in whole numbers that are linear in the size.
/// A function of fixed shapes has one span, of one size.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Span {
    first: usize,
    last: usize,
    /// The numbers of the weights that the program takes.
    weights: Vec<usize>,
    /// The types of the operands that follow the weights.
    inputs: Value,
    /// The function's own is the last.
    programs: Value,
}

/// A whole number in a span.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Number {
    Fixed(i64),
    Growing { times: i64, plus: i64 },
}

impl Number {
    fn growing(value: &Value) -> Option<Number> {
        Some(Number::Growing {
            times: value.get("times")?.as_i64()?,
            plus: value.get("plus")?.as_i64()?,
        })
    }

    fn at(self, size: usize) -> Option<i64> {
        match self {
            Number::Fixed(number) => Some(number),
            Number::Growing { times, plus } => {
                times.checked_mul(size.try_into().ok()?)?.checked_add(plus)
            }
        }
    }

    /// The size at which a growing number is `value`, rounded.
    fn solve(self, value: usize) -> Option<usize> {
        let Number::Growing { times, plus } = self else {
            return None;
        };
        let grown = i64::try_from(value).ok()?.checked_sub(plus)?;
        grown.checked_div(times)?.try_into().ok()
    }

    fn show(self) -> String {
        match self {
            Number::Fixed(number) => number.to_string(),
            Number::Growing { times: 1, plus: 0 } => "n".into(),
            Number::Growing { times: 1, plus } => format!("n{plus:+}"),
            Number::Growing { times, plus: 0 } => format!("{times}n"),
            Number::Growing { times, plus } => format!("{times}n{plus:+}"),
        }
    }
}

impl Span {
    /// The span of one trace.
    pub fn new(
        size: usize,
        program: &Program,
        weights: Vec<usize>,
        inputs: &[Tensor],
    ) -> Result<Span> {
        let stored = |x: &Tensor| StoredType::new(x.dtype(), x.shape());
        Ok(Span {
            first: size,
            last: size,
            weights,
            inputs: json!(Vec::from_iter(inputs.iter().map(stored))),
            programs: json!(ir::write(program)?),
        })
    }

    pub fn sizes(&self) -> RangeInclusive<usize> {
        self.first..=self.last
    }

    pub fn weights(&self) -> &[usize] {
        &self.weights
    }

    /// Takes in the trace of the next size, if the span can give it. Returns whether it did.
    pub fn extend(&mut self, next: &Span) -> bool {
        if self.weights != next.weights {
            return false;
        }
        if self.first == self.last {
            let inputs = joined(&self.inputs, &next.inputs, self.first);
            let programs = joined(&self.programs, &next.programs, self.first);
            let (Some(inputs), Some(programs)) = (inputs, programs) else {
                return false;
            };
            self.inputs = inputs;
            self.programs = programs;
        } else if !gives(&self.inputs, next.first, &next.inputs)
            || !gives(&self.programs, next.first, &next.programs)
        {
            return false;
        }
        self.last = next.first;
        true
    }

    /// The program for one of its sizes.
    pub fn program(&self, size: usize) -> Result<Arc<Program>> {
        let mut programs = self.programs.clone();
        fix(&mut programs, size);
        ir::read(&parse::<Vec<_>>(&programs)?)
    }

    pub fn inputs(&self) -> Result<Inputs> {
        Ok(Inputs {
            sizes: self.sizes(),
            types: parse(&self.inputs)?,
        })
    }
}

fn parse<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|cause| Error::mismatch(cause.to_string()))
}

/// The value with growing numbers that is `first` at `size` and `second` at the size after it.
fn joined(first: &Value, second: &Value, size: usize) -> Option<Value> {
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Value::Number(first), Value::Number(second)) => {
            let first = first.as_i64()?;
            let times = second.as_i64()?.checked_sub(first)?;
            let plus = first.checked_sub(times.checked_mul(size.try_into().ok()?)?)?;
            let next = Number::Growing { times, plus }.at(size + 1);
            next.map(|_| json!({ "times": times, "plus": plus }))
        }
        (Value::Array(first), Value::Array(second)) if first.len() == second.len() => {
            let pairs = first.iter().zip(second);
            pairs.map(|(x, y)| joined(x, y, size)).collect()
        }
        (Value::Object(first), Value::Object(second)) if first.len() == second.len() => {
            let entry = |(key, x): (&String, _)| {
                let both = joined(x, second.get(key)?, size)?;
                Some((key.clone(), both))
            };
            first.iter().map(entry).collect()
        }
        _ => None,
    }
}

/// Whether `template` is `value` at this size.
fn gives(template: &Value, size: usize, value: &Value) -> bool {
    if let Some(number) = Number::growing(template) {
        return value.is_i64() && number.at(size) == value.as_i64();
    }
    match (template, value) {
        (Value::Array(template), Value::Array(value)) => {
            let mut pairs = template.iter().zip(value);
            template.len() == value.len() && pairs.all(|(x, y)| gives(x, size, y))
        }
        (Value::Object(template), Value::Object(value)) => {
            let has = |(key, x)| value.get::<String>(key).is_some_and(|y| gives(x, size, y));
            template.len() == value.len() && template.iter().all(has)
        }
        _ => template == value,
    }
}

/// Replaces each growing number by what it is at this size, or by null if that overflows.
fn fix(template: &mut Value, size: usize) {
    if let Some(number) = Number::growing(template) {
        *template = number.at(size).into();
    } else if let Value::Array(items) = template {
        items.iter_mut().for_each(|item| fix(item, size));
    } else if let Value::Object(fields) = template {
        fields.values_mut().for_each(|field| fix(field, size));
    }
}

/// The types of a span's inputs, in the form that each call is matched with.
pub(super) struct Inputs {
    sizes: RangeInclusive<usize>,
    types: Vec<(StoredDType, Vec<Number>)>,
}

impl Inputs {
    /// The size at which these are the inputs' types, if the span has one.
    pub fn size_of(&self, given: &[&Tensor]) -> Option<usize> {
        let pairs = || self.types.iter().zip(given);
        let axes = || pairs().flat_map(|((_, shape), x)| shape.iter().zip(x.shape().iter()));
        let solved = axes().find_map(|(number, &length)| number.solve(length));
        let size = solved.unwrap_or(*self.sizes.start());
        let fits = self.sizes.contains(&size)
            && self.types.len() == given.len()
            && pairs().all(|((dtype, shape), x)| (dtype.0, shape.len()) == (x.dtype(), x.rank()))
            && axes().all(|(number, &length)| number.at(size) == Some(length as i64));
        fits.then_some(size)
    }

    /// The types as errors show them, with `n` for the size.
    pub fn show(&self) -> String {
        let ty = |(dtype, shape): &(StoredDType, Vec<Number>)| {
            let axes = Vec::from_iter(shape.iter().map(|number| number.show()));
            format!("{}[{}]", dtype.0, axes.join(","))
        };
        let types = Vec::from_iter(self.types.iter().map(ty));
        format!("({})", types.join(", "))
    }
}
