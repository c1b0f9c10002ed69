//! A module under construction, and short ways to add the instructions that hold or move data.

use crate::Options;
use crate::hlo::{Attribute, CallSite, Callee, Computation, Emitted, Id, Instruction};
use crate::hlo::{Origin, Shape, Tiles};
use std::collections::HashMap;
use std::mem;
use traxel_ir::{DType, Dims, Form, Literal, Padding, Range, Result, Scalar, Type};

pub(super) struct Emitter {
    pub options: Options,
    /// What new instructions are said to come from.
    pub origin: Option<Origin>,
    /// The runtime's ticket, as the current computation's last callback left it.
    pub ticket: Option<Id>,
    pub callbacks: Vec<CallSite>,
    pub forms: Vec<Form>,
    /// Whether this is inside a loop that becomes one function.
    pub is_in_small_loop: bool,
    /// Whether this is a part of a partitioned module that each device runs by itself.
    pub is_manual: bool,
    /// How many collectives among partitions there have been.
    pub channels: usize,
    /// How many arrays have been left for loops to fill.
    pub unset_arrays: usize,
    /// For each value of the current computation, the kernels that have read it so far.
    pub readers: HashMap<Id, Vec<Id>>,
    /// The instructions of the innermost computation that is still open.
    /// Each has the most elements in any array that it comes from, itself included.
    current: Vec<(Instruction, usize)>,
    finished: Vec<Computation>,
    shared: HashMap<String, Callee>,
}

impl Emitter {
    pub fn new(options: Options) -> Emitter {
        Emitter {
            options,
            origin: None,
            ticket: None,
            callbacks: Vec::new(),
            forms: Vec::new(),
            is_in_small_loop: false,
            is_manual: false,
            channels: 0,
            unset_arrays: 0,
            readers: HashMap::new(),
            current: Vec::new(),
            finished: Vec::new(),
            shared: HashMap::new(),
        }
    }

    pub fn finish(self) -> Emitted {
        Emitted {
            computations: self.finished,
            callbacks: self.callbacks,
            forms: self.forms,
        }
    }

    pub fn custom_call(
        &mut self,
        target: &'static str,
        ty: impl Into<Shape>,
        args: &[Id],
        has_effect: bool,
    ) -> Id {
        let operands = args.iter().map(|&arg| self.shape(arg)).collect();
        let call = Attribute::Call {
            target,
            operands,
            has_effect,
            config: None,
        };
        self.add("custom-call", ty, args, [call])
    }

    /// Gives the instruction that makes `x` one more attribute.
    pub fn annotate(&mut self, x: Id, attribute: Attribute) {
        self.current[x.0].0.attributes.push(attribute);
    }

    /// The operands of the instruction that makes `x`, if it has this opcode.
    pub fn operands_of(&self, x: Id, opcode: &str) -> Option<&[Id]> {
        let instruction = &self.current[x.0].0;
        (instruction.opcode == opcode).then_some(&instruction.operands)
    }

    /// The operand of `x`, if that is a conversion.
    pub fn unconverted(&self, x: Id) -> Option<Id> {
        Some(self.operands_of(x, "convert")?[0])
    }

    /// Adds a computation whose root `body` builds. Only its own values can be used in there.
    pub fn computation(
        &mut self,
        label: &str,
        params: impl IntoIterator<Item = Shape>,
        body: impl FnOnce(&mut Emitter, &[Id]) -> Result<Id>,
    ) -> Result<Callee> {
        let outer = mem::take(&mut self.current);
        let ticket = self.ticket.take();
        let readers = mem::take(&mut self.readers);
        let param = |(i, shape)| self.add("parameter", shape, &[], [Attribute::ParameterNumber(i)]);
        let params: Vec<Id> = params.into_iter().enumerate().map(param).collect();
        let root = body(self, &params)?;
        let instructions = mem::replace(&mut self.current, outer)
            .into_iter()
            .map(|it| it.0)
            .collect();
        self.ticket = ticket;
        self.readers = readers;
        self.finished.push(Computation {
            label: label.into(),
            instructions,
            root,
        });
        Ok(Callee(self.finished.len() - 1))
    }

    /// A computation on two scalars of each of `dtypes`, made once for all who name it so.
    pub fn shared(
        &mut self,
        name: &str,
        dtypes: &[DType],
        body: impl FnOnce(&mut Emitter, &[Id]) -> Id,
    ) -> Result<Callee> {
        let label = dtypes
            .iter()
            .fold(name.to_owned(), |label, dtype| format!("{label}_{dtype}"));
        if let Some(&callee) = self.shared.get(&label) {
            return Ok(callee);
        }
        let params = dtypes
            .iter()
            .flat_map(|&dtype| [dtype; 2])
            .map(|t| Type::scalar(t).into());
        let origin = self.origin.take();
        let is_manual = mem::take(&mut self.is_manual);
        let callee = self.computation(&label, params, |e, params| Ok(body(e, params)))?;
        self.origin = origin;
        self.is_manual = is_manual;
        self.shared.insert(label, callee);
        Ok(callee)
    }

    pub fn add(
        &mut self,
        opcode: &'static str,
        shape: impl Into<Shape>,
        operands: &[Id],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Id {
        let shape = shape.into();
        let mut attributes = attributes.into();
        let origin = self.origin.clone();
        if self.is_manual {
            attributes.push(Attribute::Sharding(Tiles::Manual));
        }
        let own = if let Shape::Array(ty) = &shape {
            ty.count()
        } else {
            0
        };
        let largest = operands
            .iter()
            .map(|&x| self.largest_source(x))
            .fold(own, usize::max);
        let operands = operands.into();
        self.current.push((
            Instruction {
                opcode,
                shape,
                operands,
                attributes,
                origin,
            },
            largest,
        ));
        Id(self.current.len() - 1)
    }

    pub fn lay_out(&mut self, x: Id, tiles: Tiles) {
        self.current[x.0]
            .0
            .attributes
            .push(Attribute::Sharding(tiles));
    }

    /// An instruction whose only attribute is a list of axes.
    pub fn along(&mut self, opcode: &'static str, ty: Type, args: &[Id], axes: &[usize]) -> Id {
        self.add(opcode, ty, args, [Attribute::Dimensions(axes.into())])
    }

    /// The most elements in `x` or any array that it comes from.
    pub fn largest_source(&self, x: Id) -> usize {
        self.current[x.0].1
    }

    pub fn shape(&self, x: Id) -> Shape {
        self.current[x.0].0.shape.clone()
    }

    pub fn ty(&self, x: Id) -> Type {
        match self.shape(x) {
            Shape::Array(ty) | Shape::LaidOut(ty, _) => ty,
            Shape::Tuple(_) => unreachable!("IR values are arrays"),
        }
    }

    pub fn tuple_shape(&self, parts: &[Id]) -> Shape {
        Shape::Tuple(parts.iter().map(|&part| self.shape(part)).collect())
    }

    pub fn tuple(&mut self, parts: &[Id]) -> Id {
        self.add("tuple", self.tuple_shape(parts), parts, [])
    }

    /// The elements of a tuple, or an array by itself.
    pub fn untuple(&mut self, x: Id) -> Vec<Id> {
        let Shape::Tuple(shapes) = self.shape(x) else {
            return vec![x];
        };
        let element =
            |(i, shape)| self.add("get-tuple-element", shape, &[x], [Attribute::TupleIndex(i)]);
        shapes.into_iter().enumerate().map(element).collect()
    }

    pub fn constant(&mut self, literal: Literal) -> Id {
        self.add(
            "constant",
            literal.ty().clone(),
            &[],
            [Attribute::Literal(literal)],
        )
    }

    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Id {
        self.constant(Literal::scalar(dtype, value))
    }

    pub fn full(&mut self, ty: Type, value: impl Into<Scalar>) -> Id {
        let scalar = self.scalar(ty.dtype, value);
        if ty.rank() == 0 {
            scalar
        } else {
            self.along("broadcast", ty, &[scalar], &[])
        }
    }

    pub fn reshape(&mut self, x: Id, shape: &[usize]) -> Id {
        let ty = self.ty(x);
        if ty.shape[..] == *shape {
            x
        } else {
            self.add("reshape", ty.with_shape(shape), &[x], [])
        }
    }

    pub fn transpose(&mut self, x: Id, permutation: &[usize]) -> Id {
        let ty = self.ty(x);
        let shape: Dims = permutation.iter().map(|&axis| ty.shape[axis]).collect();
        self.along("transpose", ty.with_shape(&shape), &[x], permutation)
    }

    pub fn slice(&mut self, x: Id, ranges: &[Range]) -> Id {
        let ty = self.ty(x);
        let shape = ranges.iter().map(Range::count).collect::<Dims>();
        if shape == ty.shape {
            return x;
        }
        // A step past the end changes nothing, and may not fit XLA's integers.
        let bounded = |r: &Range| Range {
            step: r.step.min(r.end - r.start).max(1),
            ..*r
        };
        let ranges = Attribute::Slice(ranges.iter().map(bounded).collect());
        self.add("slice", ty.with_shape(&shape), &[x], [ranges])
    }

    pub fn pad(&mut self, x: Id, value: Id, padding: &[Padding], ty: Type) -> Id {
        let sizes = self.ty(x).shape;
        if sizes == ty.shape {
            return x;
        }
        // A lone element has no interior, so any amount is well typed, even one too large for XLA.
        let bounded = |(&padding, size)| match size {
            0 | 1 => Padding {
                interior: 0,
                ..padding
            },
            _ => padding,
        };
        let padding = Attribute::Padding(padding.iter().zip(sizes).map(bounded).collect());
        self.add("pad", ty, &[x, value], [padding])
    }
}
