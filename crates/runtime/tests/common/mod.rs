//! Small modules for the runtime, made without the rest of traxel.

#![allow(dead_code, reason = "each test binary uses a part")]

use traxel_base::DType;
use traxel_hlo::{
    AliasEntryProto, HloComputationProto, HloInputOutputAliasProto, HloInstructionProto,
    HloModuleProto, LayoutProto, Message, ProgramShapeProto, ShapeProto, TUPLE,
};
use traxel_runtime::{Buffer, Client};

/// XLA's number for `f32`.
pub const F32: i32 = 11;

#[derive(Clone)]
pub struct Module(HloModuleProto);

pub fn array(element_type: i32, dims: &[usize]) -> ShapeProto {
    ShapeProto {
        element_type,
        dimensions: dims.iter().map(|&dim| dim as i64).collect(),
        tuple_shapes: Vec::new(),
        layout: Some(LayoutProto {
            minor_to_major: (0..dims.len() as i64).rev().collect(),
            ..Default::default()
        }),
        is_dynamic_dimension: vec![false; dims.len()],
    }
}

/// An opcode and its operands. Values are numbered from the parameters on.
pub type Op<'a> = (&'a str, &'a [usize]);

/// Every value has one shape, except that a `tuple` holds several. An `all-reduce` sums.
fn computation(id: i64, shape: &ShapeProto, parameters: usize, ops: &[Op]) -> HloComputationProto {
    let all = std::iter::repeat_n(("parameter", &[][..]), parameters).chain(ops.iter().copied());
    let instructions = (0..)
        .zip(all)
        .map(|(index, (opcode, operands))| HloInstructionProto {
            name: format!("v{id}_{index}"),
            opcode: opcode.to_owned(),
            shape: Some(match opcode {
                "tuple" => ShapeProto {
                    element_type: TUPLE,
                    tuple_shapes: vec![shape.clone(); operands.len()],
                    ..ShapeProto::default()
                },
                _ => shape.clone(),
            }),
            parameter_number: if opcode == "parameter" { index } else { 0 },
            dimensions: if opcode == "reverse" { vec![0] } else { vec![] },
            id: id * 1000 + index,
            operand_ids: operands
                .iter()
                .map(|&operand| id * 1000 + operand as i64)
                .collect(),
            called_computation_ids: if opcode == "all-reduce" {
                vec![1]
            } else {
                vec![]
            },
            ..Default::default()
        });
    let instructions: Vec<_> = instructions.collect();
    let root = instructions.last().unwrap().clone();
    let program_shape = ProgramShapeProto {
        parameters: vec![shape.clone(); parameters],
        result: root.shape,
        parameter_names: (0..parameters).map(|index| format!("p{index}")).collect(),
    };
    HloComputationProto {
        name: format!("c{id}"),
        instructions,
        program_shape: Some(program_shape),
        id,
        root_id: root.id,
    }
}

impl Module {
    /// The last op is the root.
    pub fn new(shape: &ShapeProto, parameters: usize, ops: &[Op]) -> Self {
        let entry = computation(2, shape, parameters, ops);
        let sum = computation(1, &array(F32, &[]), 2, &[("add", &[0, 1])]);
        let reduces = ops.iter().any(|op| op.0 == "all-reduce");
        Self(HloModuleProto {
            name: "test".to_owned(),
            entry_computation_name: entry.name.clone(),
            host_program_shape: entry.program_shape.clone(),
            entry_computation_id: entry.id,
            computations: reduces.then_some(sum).into_iter().chain([entry]).collect(),
            ..Default::default()
        })
    }

    /// `(x + y,)` for two vectors.
    pub fn add(length: usize) -> Self {
        Self::new(
            &array(F32, &[length]),
            2,
            &[("add", &[0, 1]), ("tuple", &[2])],
        )
    }

    /// Lets the first result reuse the first parameter.
    pub fn donating(mut self) -> Self {
        let alias = AliasEntryProto {
            output_shape_index: vec![0],
            parameter_number: 0,
            kind: 1,
        };
        self.0.input_output_alias = Some(HloInputOutputAliasProto {
            entries: vec![alias],
        });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }
}

pub fn upload(client: &Client, values: &[f32], device: usize) -> Buffer {
    let bytes: Vec<_> = values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect();
    client
        .upload(DType::F32, &[values.len()], &bytes, device)
        .unwrap()
}

pub fn read(buffer: &Buffer, length: usize) -> Vec<f32> {
    let mut bytes = vec![0; length * 4];
    buffer.read_into(&mut bytes).unwrap();
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&chunk| f32::from_ne_bytes(chunk))
        .collect()
}
