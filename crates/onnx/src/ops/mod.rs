//! The table of ops: for each, what it takes and the rule that writes it with `Tensor` ops.
//!
//! A row starts with a signature such as `Reshape(data, #shape; allowzero)`: the inputs, and then
//! the attributes. A node with any other input or attribute is refused when it is loaded. An
//! input's mark is its [`Operand`], and a last input that ends in `...` can repeat.

mod attention;
mod control;
mod convolution;
mod create;
mod elementwise;
mod fused;
mod fused_attention;
mod images;
mod indexing;
mod layout;
mod linear_attention;
mod losses;
mod norms;
mod pools;
mod products;
mod quantise;
mod recurrent;
mod reductions;
mod sequences;
mod signal;
mod windows;

use crate::call::Call;
use crate::file::shown;
use crate::replay::Value;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use traxel_base::Result;
use traxel_tracer::Tensor;

/// The last version of the standard ops whose changes the rules know.
pub const NEWEST_OPSET: i64 = 29;

/// Ops that no compiled program can have.
const DATA_DEPENDENT: [&str; 3] = ["Compress", "NonMaxSuppression", "Unique"];

/// What an op needs of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Data,
    /// `=`: data that is not trained, such as a running mean.
    Frozen,
    /// `~`: only its shape and type.
    TypeOnly,
    /// `#`: its elements while tracing, since they decide a shape.
    Static,
    /// `!`: the same, and no input of the model may decide them.
    Constant,
}

enum Rule {
    Unary(fn(&Tensor) -> Tensor),
    Binary(fn(&Tensor, &Tensor) -> Tensor),
    One(fn(&Call) -> Result<Tensor>),
    Several(fn(&Call) -> Result<Vec<Tensor>>),
    Values(fn(&Call) -> Result<Vec<Value>>),
}

pub struct Op {
    /// With its domain and a dot in front, unless that is the standard one.
    pub name: &'static str,
    inputs: Vec<&'static str>,
    attributes: Vec<&'static str>,
    rule: Rule,
}

impl Op {
    fn new(signature: &'static str, rule: Rule) -> Op {
        let (name, rest) = signature.split_once('(').expect("a signature has brackets");
        let rest = rest.trim_end_matches(')');
        let (inputs, attributes) = rest.split_once(';').unwrap_or((rest, ""));
        let words = |list: &'static str| {
            let words = list.split(',').map(str::trim);
            words.filter(|word| !word.is_empty()).collect()
        };
        Op {
            name,
            inputs: words(inputs),
            attributes: words(attributes),
            rule,
        }
    }

    /// What it needs of an input. `None` if it takes no such input.
    pub fn operand(&self, position: usize) -> Option<Operand> {
        let repeated = self.inputs.last().filter(|last| last.ends_with("..."));
        let input = self.inputs.get(position).or(repeated)?;
        Some(match input.chars().next()? {
            '=' => Operand::Frozen,
            '~' => Operand::TypeOnly,
            '#' => Operand::Static,
            '!' => Operand::Constant,
            _ => Operand::Data,
        })
    }

    /// The same name, if it has such an attribute.
    pub fn attribute(&self, name: &str) -> Option<&'static str> {
        self.attributes.iter().copied().find(|known| *known == name)
    }

    pub fn apply(&self, call: &Call) -> Result<Vec<Value>> {
        let tensors = match self.rule {
            Rule::Unary(rule) => vec![rule(call.input(0)?)],
            Rule::Binary(rule) => vec![rule(call.input(0)?, call.input(1)?)],
            Rule::One(rule) => vec![rule(call)?],
            Rule::Several(rule) => rule(call)?,
            Rule::Values(rule) => return rule(call),
        };
        Ok(tensors.into_iter().map(Value::from).collect())
    }
}

fn unary(signature: &'static str, rule: fn(&Tensor) -> Tensor) -> Op {
    Op::new(signature, Rule::Unary(rule))
}

fn binary(signature: &'static str, rule: fn(&Tensor, &Tensor) -> Tensor) -> Op {
    Op::new(signature, Rule::Binary(rule))
}

fn op(signature: &'static str, rule: fn(&Call) -> Result<Tensor>) -> Op {
    Op::new(signature, Rule::One(rule))
}

/// An op with several outputs.
fn several(signature: &'static str, rule: fn(&Call) -> Result<Vec<Tensor>>) -> Op {
    Op::new(signature, Rule::Several(rule))
}

/// An op whose outputs need not be tensors.
fn values(signature: &'static str, rule: fn(&Call) -> Result<Vec<Value>>) -> Op {
    Op::new(signature, Rule::Values(rule))
}

static TABLE: LazyLock<BTreeMap<&str, Op>> = LazyLock::new(|| {
    let families = [
        attention::ops(),
        control::ops(),
        convolution::ops(),
        create::ops(),
        elementwise::ops(),
        fused::ops(),
        fused_attention::ops(),
        images::ops(),
        indexing::ops(),
        layout::ops(),
        linear_attention::ops(),
        losses::ops(),
        norms::ops(),
        pools::ops(),
        products::ops(),
        quantise::ops(),
        recurrent::ops(),
        reductions::ops(),
        sequences::ops(),
        signal::ops(),
    ];
    let ops = families.into_iter().flatten();
    ops.map(|op| (op.name, op)).collect()
});

/// An op of the table, or else the reason why there is none.
pub fn find(domain: &str, name: &str) -> Result<&'static Op, String> {
    let name = match domain {
        "" => shown(name),
        _ => format!("{}.{}", shown(domain), shown(name)),
    };
    match TABLE.get(&*name) {
        Some(op) => Ok(op),
        None if DATA_DEPENDENT.contains(&&*name) => {
            Err(format!("{name}, whose shape depends on its data"))
        }
        None => Err(format!("{name}, an op that traxel lacks")),
    }
}
