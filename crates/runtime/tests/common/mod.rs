//! Just enough of `HloModuleProto` to give the runtime small programs without the rest of traxel.

#![allow(dead_code, reason = "each test binary uses a part")]

use prost::Message;
use traxel_base::DType;
use traxel_runtime::{Buffer, Client};

/// XLA's number for `f32`.
pub const F32: i32 = 11;

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(int32, tag = "2")]
    element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    dimensions: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    tuple_shapes: Vec<Shape>,
    #[prost(message, optional, tag = "5")]
    layout: Option<Numbers>,
    #[prost(bool, repeated, tag = "6")]
    is_dynamic_dimension: Vec<bool>,
}

/// A layout's `minor_to_major`.
#[derive(Clone, PartialEq, Message)]
struct Numbers(#[prost(int64, repeated, tag = "1")] Vec<i64>);

#[derive(Clone, PartialEq, Message)]
struct ProgramShape {
    #[prost(message, repeated, tag = "1")]
    parameters: Vec<Shape>,
    #[prost(message, optional, tag = "2")]
    result: Option<Shape>,
    #[prost(string, repeated, tag = "3")]
    parameter_names: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
struct Instruction {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    opcode: String,
    #[prost(message, required, tag = "3")]
    shape: Shape,
    #[prost(int64, tag = "9")]
    parameter_number: i64,
    #[prost(int64, repeated, tag = "14")]
    dimensions: Vec<i64>,
    #[prost(int64, tag = "35")]
    id: i64,
    #[prost(int64, repeated, tag = "36")]
    operand_ids: Vec<i64>,
    #[prost(int64, repeated, tag = "38")]
    called_computation_ids: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
struct Computation {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    instructions: Vec<Instruction>,
    #[prost(message, required, tag = "4")]
    program_shape: ProgramShape,
    #[prost(int64, tag = "5")]
    id: i64,
    #[prost(int64, tag = "6")]
    root_id: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Alias {
    #[prost(int64, repeated, tag = "1")]
    output_shape_index: Vec<i64>,
    #[prost(int64, tag = "2")]
    parameter_number: i64,
    #[prost(int32, tag = "4")]
    kind: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Aliases(#[prost(message, repeated, tag = "1")] Vec<Alias>);

#[derive(Clone, PartialEq, Message)]
pub struct Module {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    entry_computation_name: String,
    #[prost(message, repeated, tag = "3")]
    computations: Vec<Computation>,
    #[prost(message, required, tag = "4")]
    host_program_shape: ProgramShape,
    #[prost(int64, tag = "6")]
    entry_computation_id: i64,
    #[prost(message, required, tag = "8")]
    input_output_alias: Aliases,
}

pub fn array(element_type: i32, dims: &[usize]) -> Shape {
    Shape {
        element_type,
        dimensions: dims.iter().map(|&dim| dim as i64).collect(),
        tuple_shapes: Vec::new(),
        layout: Some(Numbers((0..dims.len() as i64).rev().collect())),
        is_dynamic_dimension: vec![false; dims.len()],
    }
}

/// An opcode and its operands. Values are numbered from the parameters on.
pub type Op<'a> = (&'a str, &'a [usize]);

/// Every value has one shape, except that a `tuple` holds several. An `all-reduce` sums.
fn computation(id: i64, shape: &Shape, parameters: usize, ops: &[Op]) -> Computation {
    let all = std::iter::repeat_n(("parameter", &[][..]), parameters).chain(ops.iter().copied());
    let instructions = (0..).zip(all).map(|(index, (opcode, operands))| Instruction {
        name: format!("v{id}_{index}"),
        opcode: opcode.to_owned(),
        shape: match opcode {
            "tuple" => Shape {
                element_type: 13,
                tuple_shapes: vec![shape.clone(); operands.len()],
                ..Shape::default()
            },
            _ => shape.clone(),
        },
        parameter_number: if opcode == "parameter" { index } else { 0 },
        dimensions: if opcode == "reverse" { vec![0] } else { vec![] },
        id: id * 1000 + index,
        operand_ids: operands.iter().map(|&operand| id * 1000 + operand as i64).collect(),
        called_computation_ids: if opcode == "all-reduce" { vec![1] } else { vec![] },
    });
    let instructions: Vec<_> = instructions.collect();
    let root = instructions.last().unwrap().clone();
    let program_shape = ProgramShape {
        parameters: vec![shape.clone(); parameters],
        result: Some(root.shape),
        parameter_names: (0..parameters).map(|index| format!("p{index}")).collect(),
    };
    Computation { name: format!("c{id}"), instructions, program_shape, id, root_id: root.id }
}

impl Module {
    /// The last op is the root.
    pub fn new(shape: &Shape, parameters: usize, ops: &[Op]) -> Self {
        let entry = computation(2, shape, parameters, ops);
        let sum = computation(1, &array(F32, &[]), 2, &[("add", &[0, 1])]);
        let reduces = ops.iter().any(|op| op.0 == "all-reduce");
        Self {
            name: "test".to_owned(),
            entry_computation_name: entry.name.clone(),
            host_program_shape: entry.program_shape.clone(),
            entry_computation_id: entry.id,
            computations: reduces.then_some(sum).into_iter().chain([entry]).collect(),
            input_output_alias: Aliases::default(),
        }
    }

    /// `(x + y,)` for two vectors.
    pub fn add(length: usize) -> Self {
        Self::new(&array(F32, &[length]), 2, &[("add", &[0, 1]), ("tuple", &[2])])
    }

    /// Lets the first result reuse the first parameter.
    pub fn donating(mut self) -> Self {
        let alias = Alias { output_shape_index: vec![0], parameter_number: 0, kind: 1 };
        self.input_output_alias.0.push(alias);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }
}

pub fn upload(client: &Client, values: &[f32], device: usize) -> Buffer {
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
    client.upload(DType::F32, &[values.len()], &bytes, device).unwrap()
}

pub fn read(buffer: &Buffer, length: usize) -> Vec<f32> {
    let mut bytes = vec![0; length * 4];
    buffer.read_into(&mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|&chunk| f32::from_ne_bytes(chunk)).collect()
}
