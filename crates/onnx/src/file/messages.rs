//! The messages of `onnx.proto` that running a model needs. Each arm's number is a field's there.

use super::damaged;
use super::wire::{Extent, Field, Reader};
use crate::Size;
use std::sync::Arc;
use traxel_base::Result;

/// Keys and values, which are free text.
pub type Notes = Vec<(String, String)>;

/// The version of each domain of ops.
pub type Opsets = Vec<(String, i64)>;

#[derive(Default)]
pub struct Model {
    pub graph: Option<Graph>,
    pub opsets: Opsets,
    pub functions: Vec<Function>,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub initializers: Vec<Stored>,
    pub has_sparse_initializers: bool,
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
    pub others: Vec<Declared>,
    pub notes: Notes,
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub domain: String,
    pub overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub defaults: Vec<Attribute>,
    pub nodes: Vec<Node>,
    pub opsets: Opsets,
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub op: String,
    pub domain: String,
    pub overload: String,
    /// An empty name stands for an operand that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<Attribute>,
}

pub struct Attribute {
    pub name: String,
    pub value: AttributeValue,
}

pub enum AttributeValue {
    Plain(Plain),
    Tensor(Box<Stored>),
    Graph(Box<Graph>),
    /// In a function, the attribute of its caller that has this name.
    Reference(String),
    /// A sparse tensor, a type, or a list of messages.
    Other,
}

/// An attribute of numbers or of text. One value is a list of one.
#[derive(Clone)]
pub enum Plain {
    Ints(Arc<[i64]>),
    Floats(Arc<[f32]>),
    Texts(Arc<[String]>),
}

/// A value's name, and what the file says of it.
#[derive(Default)]
pub struct Declared {
    pub name: String,
    /// `None` for a sequence, a map or a value with no type.
    pub tensor: Option<TensorType>,
    pub notes: Notes,
}

#[derive(Default)]
pub struct TensorType {
    pub element: i64,
    pub shape: Option<Vec<Size>>,
}

/// A tensor whose data is still in a file.
#[derive(Default)]
pub struct Stored {
    pub name: String,
    pub element: i64,
    pub dims: Vec<i64>,
    /// The fields that hold its elements' own bytes.
    pub(super) raw: Vec<Field>,
    /// The fields that hold an integer for each element.
    pub(super) varints: Vec<Field>,
    pub(super) is_external: bool,
    pub(super) external: Notes,
}

/// An attribute's fields, of which `kind` says the one that counts.
#[derive(Default)]
struct AttributeFields {
    name: String,
    kind: i64,
    ints: Vec<i64>,
    floats: Vec<f32>,
    texts: Vec<String>,
    whole: Option<AttributeValue>,
}

impl Reader {
    pub(super) fn model(&mut self, file: Extent) -> Result<Model> {
        self.message(Field::Bytes(file), |r, model: &mut Model, number, field| {
            match number {
                7 => model.graph = Some(r.graph(field)?),
                8 => model.opsets.push(r.opset(field)?),
                25 => model.functions.push(r.function(field)?),
                _ => {}
            }
            Ok(())
        })
    }

    fn opset(&mut self, field: Field) -> Result<(String, i64)> {
        self.message(field, |r, opset: &mut (String, i64), number, field| {
            match number {
                1 => opset.0 = r.domain(field)?,
                2 => opset.1 = field.int()?,
                _ => {}
            }
            Ok(())
        })
    }

    /// The standard domain has two names, of which this gives the empty one.
    fn domain(&mut self, field: Field) -> Result<String> {
        let name = self.text(field)?;
        Ok(if name == "ai.onnx" {
            String::new()
        } else {
            name
        })
    }

    fn note(&mut self, field: Field) -> Result<(String, String)> {
        self.message(field, |r, note: &mut (String, String), number, field| {
            match number {
                1 => note.0 = r.text(field)?,
                2 => note.1 = r.text(field)?,
                _ => {}
            }
            Ok(())
        })
    }

    fn graph(&mut self, field: Field) -> Result<Graph> {
        self.message(field, |r, graph: &mut Graph, number, field| {
            match number {
                1 => graph.nodes.push(r.node(field)?),
                5 => graph.initializers.push(r.tensor(field)?),
                11 => graph.inputs.push(r.declared(field)?),
                12 => graph.outputs.push(r.declared(field)?),
                13 => graph.others.push(r.declared(field)?),
                15 => graph.has_sparse_initializers = true,
                16 => graph.notes.push(r.note(field)?),
                _ => {}
            }
            Ok(())
        })
    }

    fn function(&mut self, field: Field) -> Result<Function> {
        self.message(field, |r, function: &mut Function, number, field| {
            match number {
                1 => function.name = r.text(field)?,
                4 => function.inputs.push(r.text(field)?),
                5 => function.outputs.push(r.text(field)?),
                7 => function.nodes.push(r.node(field)?),
                9 => function.opsets.push(r.opset(field)?),
                10 => function.domain = r.domain(field)?,
                11 => function.defaults.push(r.attribute(field)?),
                13 => function.overload = r.text(field)?,
                _ => {}
            }
            Ok(())
        })
    }

    fn node(&mut self, field: Field) -> Result<Node> {
        self.message(field, |r, node: &mut Node, number, field| {
            match number {
                1 => node.inputs.push(r.text(field)?),
                2 => node.outputs.push(r.text(field)?),
                3 => node.name = r.text(field)?,
                4 => node.op = r.text(field)?,
                5 => node.attributes.push(r.attribute(field)?),
                7 => node.domain = r.domain(field)?,
                8 => node.overload = r.text(field)?,
                _ => {}
            }
            Ok(())
        })
    }

    fn attribute(&mut self, field: Field) -> Result<Attribute> {
        let mut found = self.message(field, |r, found: &mut AttributeFields, number, field| {
            match number {
                1 => found.name = r.text(field)?,
                2 | 7 => r.floats(field, &mut found.floats)?,
                3 | 8 => r.ints(field, &mut found.ints)?,
                4 | 9 => {
                    let bytes = r.bytes(field.extent()?)?;
                    found.texts.push(String::from_utf8_lossy(&bytes).into());
                }
                5 => found.whole = Some(AttributeValue::Tensor(r.tensor(field)?.into())),
                6 => found.whole = Some(AttributeValue::Graph(r.graph(field)?.into())),
                20 => found.kind = field.int()?,
                21 => {
                    let name = r.text(field)?;
                    if !name.is_empty() {
                        found.whole = Some(AttributeValue::Reference(name));
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        // Some writers leave out a single value that is zero or empty.
        match found.kind {
            0 => return Err(damaged("an attribute has no type")),
            1 => found.floats.resize(1, 0.0),
            2 => found.ints.resize(1, 0),
            3 => found.texts.resize(1, String::new()),
            _ => {}
        }
        let value = found.whole.unwrap_or_else(|| match found.kind {
            1 | 6 => AttributeValue::Plain(Plain::Floats(found.floats.into())),
            2 | 7 => AttributeValue::Plain(Plain::Ints(found.ints.into())),
            3 | 8 => AttributeValue::Plain(Plain::Texts(found.texts.into())),
            _ => AttributeValue::Other,
        });
        let name = found.name;
        Ok(Attribute { name, value })
    }

    fn tensor(&mut self, field: Field) -> Result<Stored> {
        self.message(field, |r, tensor: &mut Stored, number, field| {
            match number {
                1 => r.ints(field, &mut tensor.dims)?,
                2 => tensor.element = field.int()?,
                4 | 9 | 10 => tensor.raw.push(field),
                5 | 7 | 11 => tensor.varints.push(field),
                8 => tensor.name = r.text(field)?,
                13 => tensor.external.push(r.note(field)?),
                14 => tensor.is_external = field.int()? == 1,
                _ => {}
            }
            Ok(())
        })
    }

    fn declared(&mut self, field: Field) -> Result<Declared> {
        self.message(field, |r, declared: &mut Declared, number, field| {
            match number {
                1 => declared.name = r.text(field)?,
                2 => declared.tensor = r.value_type(field)?,
                4 => declared.notes.push(r.note(field)?),
                _ => {}
            }
            Ok(())
        })
    }

    fn value_type(&mut self, field: Field) -> Result<Option<TensorType>> {
        self.message(field, |r, tensor, number, field| {
            if number == 1 {
                *tensor = Some(r.tensor_type(field)?);
            }
            Ok(())
        })
    }

    fn tensor_type(&mut self, field: Field) -> Result<TensorType> {
        self.message(field, |r, tensor: &mut TensorType, number, field| {
            match number {
                1 => tensor.element = field.int()?,
                2 => tensor.shape = Some(r.shape(field)?),
                _ => {}
            }
            Ok(())
        })
    }

    fn shape(&mut self, field: Field) -> Result<Vec<Size>> {
        self.message(field, |r, sizes: &mut Vec<Size>, number, field| {
            if number == 1 {
                sizes.push(r.size(field)?.unwrap_or(Size::Symbolic(String::new())));
            }
            Ok(())
        })
    }

    fn size(&mut self, field: Field) -> Result<Option<Size>> {
        self.message(field, |r, size, number, field| {
            match number {
                // Some exporters write -1 for a size that is free.
                1 => *size = usize::try_from(field.int()?).ok().map(Size::Fixed),
                2 => *size = Some(Size::Symbolic(r.text(field)?)),
                _ => {}
            }
            Ok(())
        })
    }
}
