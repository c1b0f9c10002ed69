//! The instructions that the fused kernel can do, and where each gets its operands.

use super::{LEAST_ELEMENTS, LEAST_WIDTH};
use crate::registry::view::View;
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Instruction, Op, ReduceOp, UnaryOp, Var};
use traxel_kernels::{Code, Element, Source};

/// What a value has of a matrix's elements.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Matrix,
    /// One for each row.
    Column,
    /// A row for each group of this many.
    Totals(usize),
}

pub(super) struct Node {
    /// The rows and the width of the matrix.
    pub shape: [usize; 2],
    pub takes: Extent,
    pub gives: Extent,
    /// The first takes the inputs, and any other the result so far. With none it is its input.
    pub codes: Vec<Code>,
    pub inputs: Vec<Input>,
}

impl Node {
    /// How many rows go into each of its totals, if it gives totals.
    pub fn group(&self) -> Option<usize> {
        if let Extent::Totals(group) = self.gives {
            Some(group)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    /// Another node. If that gives a column and this one takes a matrix, it is repeated along the
    /// rows.
    Node(Var),
    Stored(Var, Source),
    Constant(u32),
}

pub(super) struct Nodes(Vec<Option<Node>>);

fn element(dtype: DType) -> Option<Element> {
    Some(match dtype {
        DType::F32 | DType::I32 => Element::Word,
        DType::Bf16 => Element::Bf16,
        DType::F16 => Element::F16,
        DType::Bool => Element::Flag,
        _ => return None,
    })
}

/// How to read `view` as a matrix or a column.
fn source(b: &Builder, view: &View, extent: Extent) -> Option<Source> {
    let mut axes: Vec<_> = (0..view.strides.len()).collect();
    let step = if extent == Extent::Matrix {
        view.strides[axes.pop()?]
    } else {
        0
    };
    let element = element(b.ty(view.stored).dtype)?;
    let rows = view.batch(&axes)?;
    (step <= 1).then_some(Source {
        element,
        rows,
        step,
    })
}

/// How to read a node's result once it is stored. A column is then also repeated along the rows.
pub(super) fn source_of(b: &Builder, x: Var, extent: Extent) -> Source {
    source(b, &View::of(b, x), extent).expect("it is row-major")
}

/// The kernel's codes for an elementwise op on operands of type `from`, if it has any.
fn elementwise(op: &Op, from: DType) -> Option<Vec<Code>> {
    if let Op::Unary(op) = op {
        unary(*op, from)
    } else if let Op::Binary(op) = op {
        binary(*op, from)
    } else if let Op::Compare(op) = op {
        Some(vec![comparison(*op, from)])
    } else if let Op::Convert(to) = op {
        conversion(from, *to)
    } else {
        matches!(op, Op::Select).then(|| vec![Code::Select])
    }
}

fn unary(op: UnaryOp, dtype: DType) -> Option<Vec<Code>> {
    let code = match op {
        UnaryOp::Not if dtype == DType::Bool => return Some(vec![Code::Not]),
        UnaryOp::Neg => Code::Neg,
        UnaryOp::Abs => Code::Abs,
        UnaryOp::Exp => Code::Exp,
        UnaryOp::Log => Code::Log,
        UnaryOp::Sqrt => Code::Sqrt,
        UnaryOp::Rsqrt => Code::Rsqrt,
        UnaryOp::Tanh => Code::Tanh,
        UnaryOp::Logistic => Code::Logistic,
        _ => return None,
    };
    rounded(code, dtype)
}

fn binary(op: BinaryOp, dtype: DType) -> Option<Vec<Code>> {
    use DType::{Bf16, Bool, F32};
    match (op, dtype) {
        (BinaryOp::Or, Bool) | (BinaryOp::Max, F32 | Bf16 | Bool) => Some(vec![Code::Max]),
        (BinaryOp::And, Bool) | (BinaryOp::Min, F32 | Bf16 | Bool) => Some(vec![Code::Min]),
        (BinaryOp::Add, _) => rounded(Code::Add, dtype),
        (BinaryOp::Sub, _) => rounded(Code::Sub, dtype),
        (BinaryOp::Mul, _) => rounded(Code::Mul, dtype),
        (BinaryOp::Div, _) => rounded(Code::Div, dtype),
        _ => None,
    }
}

/// Arithmetic on floats. The kernel computes in `f32`, so a result in `bf16` is rounded after it.
fn rounded(code: Code, dtype: DType) -> Option<Vec<Code>> {
    match dtype {
        DType::F32 => Some(vec![code]),
        DType::Bf16 => Some(vec![code, Code::ToBf16]),
        _ => None,
    }
}

/// `Gt` and `Ge` take their operands in reverse.
fn comparison(op: CompareOp, dtype: DType) -> Code {
    let [float, int] = match op {
        CompareOp::Eq => [Code::Eq, Code::IntEq],
        CompareOp::Ne => [Code::Ne, Code::IntNe],
        CompareOp::Lt | CompareOp::Gt => [Code::Lt, Code::IntLt],
        CompareOp::Le | CompareOp::Ge => [Code::Le, Code::IntLe],
    };
    if dtype == DType::I32 { int } else { float }
}

fn conversion(from: DType, to: DType) -> Option<Vec<Code>> {
    use DType::{Bf16, Bool, F32, I32};
    match (from, to) {
        (Bf16 | Bool, F32) | (Bool, Bf16) => Some(vec![]),
        (F32, Bf16) => Some(vec![Code::ToBf16]),
        (I32, F32) => Some(vec![Code::FromInt]),
        _ => None,
    }
}

fn reduction(
    op: ReduceOp,
    axes: &[usize],
    shape: &[usize],
    dtype: DType,
) -> Option<(Code, Extent)> {
    use {DType::*, ReduceOp::*};
    let last = shape.len() - 1;
    if axes == [last] {
        let code = match (op, dtype) {
            (Sum, F32) => Code::RowSum,
            (Max, I32) => Code::RowIntMax,
            (Min, I32) => Code::RowIntMin,
            (Max, _) => Code::RowMax,
            (Min, _) => Code::RowMin,
            _ => return None,
        };
        return Some((code, Extent::Column));
    }
    let code = match (op, dtype) {
        (Sum, F32) => Code::ColumnSum,
        (Max, F32) => Code::ColumnMax,
        (Min, F32) => Code::ColumnMin,
        _ => return None,
    };
    let group = shape[*axes.first()?..last].iter().product();
    // Each group is a task.
    let suits = axes.iter().copied().eq(axes[0]..last) && group >= 8 && group * shape[last] >= 1024;
    suits.then_some((code, Extent::Totals(group)))
}

impl Nodes {
    pub fn of(b: &Builder, instructions: &[Instruction], vars: usize) -> Nodes {
        let mut nodes = Nodes((0..vars).map(|_| None).collect());
        for instruction in instructions {
            if let Some(node) = nodes.node(b, instruction) {
                nodes.0[instruction.results[0].index()] = Some(node);
            }
        }
        nodes
    }

    pub fn get(&self, x: Var) -> Option<&Node> {
        self.0[x.index()].as_ref()
    }

    pub fn remove(&mut self, x: Var) {
        self.0[x.index()] = None;
    }

    fn node(
        &self,
        b: &Builder,
        Instruction {
            op, args, results, ..
        }: &Instruction,
    ) -> Option<Node> {
        let from = b.ty(*args.last()?);
        let to = b.ty(*results.first()?);
        let is_known = |dtype| element(dtype).is_some_and(|it| it != Element::F16);
        if !is_known(from.dtype) || !is_known(to.dtype) {
            return None;
        }
        let matrix = || {
            let width = *from.shape.last()?;
            (width >= LEAST_WIDTH && from.count() >= LEAST_ELEMENTS)
                .then(|| [from.count() / width, width])
        };
        let (shape, takes, gives, codes) = if let Op::Reduce { op, axes } = op {
            let shape = matrix()?;
            let (code, gives) = reduction(*op, axes, &from.shape, from.dtype)?;
            (shape, Extent::Matrix, gives, vec![code])
        } else {
            let codes = elementwise(op, from.dtype)?;
            // A stored array is widened as it is read.
            if *op == Op::Convert(DType::F32) && from.dtype == DType::Bf16 {
                self.get(unshaped(b, args[0]))?;
            }
            let mut operands = args.iter().filter_map(|&x| self.get(unshaped(b, x)));
            match operands.find(|operand| operand.gives == Extent::Column) {
                Some(column) => (column.shape, Extent::Column, Extent::Column, codes),
                None => (matrix()?, Extent::Matrix, Extent::Matrix, codes),
            }
        };
        // Totals of groups are a call of their own, since no other has those groups.
        let joins = !matches!(gives, Extent::Totals(group) if group != shape[0]);
        let input = |&x: &Var| {
            self.inner(b, x, shape, takes)
                .filter(|_| joins)
                .unwrap_or_else(|| outer(b, x, takes))
        };
        let mut inputs: Vec<_> = args.iter().map(input).collect();
        if matches!(op, Op::Compare(CompareOp::Gt | CompareOp::Ge)) {
            inputs.reverse();
        }
        Some(Node {
            shape,
            takes,
            gives,
            codes,
            inputs,
        })
    }

    fn inner(&self, b: &Builder, x: Var, shape: [usize; 2], takes: Extent) -> Option<Input> {
        let mut x = unshaped(b, x);
        let mut gives = takes;
        if let Some((Op::Broadcast { shape: whole, axes }, &[column])) = b.origin(x)
            && takes == Extent::Matrix
            && whole.last() == Some(&shape[1])
            && axes.last() != Some(&(whole.len() - 1))
            && b.ty(column).count() == shape[0]
        {
            x = unshaped(b, column);
            gives = Extent::Column;
        }
        self.get(x)
            .filter(|it| (it.shape, it.gives) == (shape, gives))
            .map(|_| Input::Node(x))
    }
}

fn unshaped(b: &Builder, x: Var) -> Var {
    if let Some((Op::Reshape(_), &[x])) = b.origin(x) {
        unshaped(b, x)
    } else {
        x
    }
}

fn outer(b: &Builder, x: Var, takes: Extent) -> Input {
    if let Some(constant) = b.constant(x).filter(|it| it.ty().count() == 1) {
        let value = constant.get(0).to_f64();
        return Input::Constant(if b.ty(x).dtype == DType::I32 {
            value as i32 as u32
        } else {
            (value as f32).to_bits()
        });
    }
    let view = View::behind(b, x, true);
    match source(b, &view, takes) {
        Some(source) => Input::Stored(view.stored, source),
        None => Input::Stored(x, source_of(b, x, takes)),
    }
}
