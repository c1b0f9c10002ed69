//! Reads what a module takes, returns and donates, so that a launch can be checked before XLA sees
//! it.

use std::sync::Arc;

use traxel_hlo::{
    HloInstructionProto, HloModuleProto, HloModuleProtoWithConfig, Message, ShapeProto, TUPLE,
    dtype_of,
};

use crate::error::invalid_module;
use crate::shape::Shape;
use crate::{DType, Result};

/// The custom call by which a module asks for a host callback.
pub(crate) const CALLBACK_TARGET: &str = "traxel_callback";

/// XLA's CPU client runs a program of fewer FLOPs than this on the thread that launches it.
const INLINE_FLOPS: f64 = 1000.0;

#[derive(Debug)]
pub(crate) struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub results: Vec<Arc<Shape>>,
    /// Whether it has host callbacks. Then its last parameter and last result are their ticket.
    pub calls_host: bool,
    /// Whether its replicas wait for one another.
    pub has_collectives: bool,
    /// Whether it does so little that XLA runs it within the call, once its arguments are there.
    pub is_tiny: bool,
    /// See [`Executable::blocks`](crate::Executable::blocks).
    pub blocks: Vec<Vec<Vec<usize>>>,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub shape: Shape,
    pub donated: bool,
}

impl Signature {
    pub fn of(module: &[u8]) -> Result<Self> {
        Self::of_decoded(
            HloModuleProto::decode(module).map_err(|error| invalid_module(&error.to_string()))?,
        )
    }

    /// That of each of `count` devices, from the `HloModuleProtoWithConfig` that XLA has cut up
    /// among them.
    pub fn partitioned(self, compiled: &[u8], count: usize) -> Result<Self> {
        let compiled = HloModuleProtoWithConfig::decode(compiled)
            .map_err(|error| invalid_module(&error.to_string()))?;
        let module = compiled.hlo_module.unwrap_or_default();
        let shardings = module
            .spmd_output_sharding
            .clone()
            .unwrap_or_default()
            .tuple_shardings;
        let mut own = Self::of_decoded(module)?;
        let blocks = own
            .results
            .iter()
            .zip(shardings)
            .map(|(shape, it)| it.blocks(shape.dims.len(), count));
        own.blocks = blocks.collect::<Option<_>>().unwrap_or_default();
        if own.blocks.len() != self.results.len() || own.parameters.len() != self.parameters.len() {
            return Err(invalid_module(
                "XLA has cut it up in a way that traxel cannot read",
            ));
        }
        own.parameters
            .iter_mut()
            .zip(self.parameters)
            .for_each(|(own, whole)| own.donated |= whole.donated);
        Ok(Self {
            name: self.name,
            calls_host: self.calls_host,
            ..own
        })
    }

    fn of_decoded(module: HloModuleProto) -> Result<Self> {
        let program = module
            .host_program_shape
            .ok_or_else(|| invalid_module("it has no signature"))?;
        let root = program.result.filter(|root| root.element_type == TUPLE);
        let root = root.ok_or_else(|| invalid_module("its root is not a tuple"))?;
        let aliases = module.input_output_alias.unwrap_or_default().entries;

        let mut parameters = Vec::new();
        for (number, shape) in (0..).zip(&program.parameters) {
            let donated = aliases.iter().any(|alias| alias.parameter_number == number);
            parameters.push(Parameter {
                shape: array(shape)?,
                donated,
            });
        }
        let results = root
            .tuple_shapes
            .iter()
            .map(|shape| array(shape).map(Arc::new));
        let results: Vec<_> = results.collect::<Result<_>>()?;

        let instructions = || module.computations.iter().flat_map(|c| &c.instructions);
        let calls_host = instructions().any(|i| i.custom_call_target == CALLBACK_TARGET);
        let collectives = ["all-", "collective-", "ragged-all-", "reduce-scatter"];
        let has_collectives =
            instructions().any(|i| collectives.iter().any(|x| i.opcode.starts_with(x)));
        let is_tiny = !has_collectives && instructions().map(work).sum::<f64>() < INLINE_FLOPS;
        let last = [
            parameters.last().map(|p| &p.shape),
            results.last().map(Arc::as_ref),
        ];
        if calls_host
            && !last
                .iter()
                .all(|s| s.is_some_and(|s| s.is_scalar(DType::U64)))
        {
            return Err(invalid_module(
                "it has host callbacks, but does not take and return a ticket",
            ));
        }
        Ok(Self {
            name: module.name,
            parameters,
            results,
            calls_host,
            has_collectives,
            is_tiny,
            blocks: Vec::new(),
        })
    }
}

fn array(proto: &ShapeProto) -> Result<Shape> {
    shape(proto.element_type, &proto.dimensions).ok_or_else(|| {
        invalid_module(
            "a parameter or result is not an array of a supported type and a possible size",
        )
    })
}

/// The numbers for types are those of XLA's `PrimitiveType`.
pub(crate) fn shape(element_type: i32, dims: &[i64]) -> Option<Shape> {
    let element_type = dtype_of(element_type)?;
    let dims: Option<_> = dims.iter().map(|&dim| usize::try_from(dim).ok()).collect();
    Shape::new(element_type, dims?)
}

/// A bound on an instruction's FLOPs, if all the program's arrays are counted in this way.
fn work(instruction: &HloInstructionProto) -> f64 {
    const UNBOUNDED: [&str; 9] = [
        "cholesky",
        "convolution",
        "custom-call",
        "dot",
        "fft",
        "reduce-window",
        "select-and-scatter",
        "triangular-solve",
        "while",
    ];
    if UNBOUNDED.contains(&instruction.opcode.as_str()) {
        return f64::INFINITY;
    }
    let sizes = instruction.shape.iter().flat_map(|shape| &shape.dimensions);
    sizes.map(|&size| size as f64).product()
}
