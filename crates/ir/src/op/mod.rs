//! The closed set of operations, with what each one means.
//!
//! Nothing is implicit here: operands are already broadcast and of one element type, and axes
//! are in range. The tracer adds NumPy's conveniences on top.

mod call;
mod check;
mod control;
mod elementwise;
mod host;
mod library;
mod parallel;
mod structured;

pub use call::{Call, CallKind, Routine, Solve};
pub use check::{Check, Message};
pub use control::{Callback, Checkpoint, Custom, CustomLinear, Rule, Scan, While};
pub use elementwise::{BinaryOp, CompareOp, Domain, ReduceOp, UnaryOp};
pub use host::{Batching, Compute, Host, HostFunction};
pub use library::{Form, Library, MaskKind};
pub use parallel::{Axis, Collective, Manual, Pmap};
pub use structured::{
    Conv, ConvAxis, ConvRole, Dot, Fft, FftKind, Padding, Precision, Range, ScatterOp, Window,
};

use crate::{DType, Dims, Literal, Program, Result, Type};
use std::sync::Arc;

/// An operation. The doc of each gives its operands in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Op {
    /// `()`. Small arrays only: data comes in as parameters.
    Constant(Literal),
    /// `()`. Each element is its own index along `axis`.
    Iota { ty: Type, axis: usize },

    /// `(x)`.
    Unary(UnaryOp),
    /// `(x, y)`.
    Binary(BinaryOp),
    /// `(x, y)`, giving `bool`. Only `Ne` holds for a NaN.
    Compare(CompareOp),
    /// `(condition, on_true, on_false)`, all of one shape.
    Select,
    /// `(x)`, by [`Scalar::cast`](crate::Scalar::cast). Both types are complex, or neither is.
    Convert(DType),
    /// `(real, imaginary)`, of `f32` or `f64`.
    Complex,
    /// `(z)`, which is complex. Its real part.
    Real,
    /// `(z)`, likewise. Its imaginary part.
    Imag,
    /// `(x)`. The same bits as another type of the same width; neither is `bool`.
    Bitcast(DType),
    /// `(x)`. The identity, with no derivative.
    StopGradient,

    /// `(x)`. Axis `i` of `x` becomes axis `axes[i]` of the result, with the same size; `axes`
    /// ascend. The other axes repeat `x`.
    Broadcast { shape: Dims, axes: Dims },
    /// `(x)`, in row-major order.
    Reshape(Dims),
    /// `(x)`. Axis `i` of the result is axis `permutation[i]` of `x`.
    Transpose(Dims),
    /// `(x)`, backwards along these axes.
    Reverse(Dims),
    /// `(x)`, with a range for each axis.
    Slice(Vec<Range>),
    /// `(x, scalar)`, with a padding for each axis.
    Pad(Vec<Padding>),
    /// `(x, ...)`, joined along this axis.
    Concat(usize),
    /// `(x, indices)`. `indices` is `i32[batch..., k]`; each row of `k` holds the starts, along
    /// the `k` different `axes`, of a block of `x` with shape `sizes`. Along other axes the block
    /// starts at 0. A start is clamped so that the block fits. Gives `[batch..., sizes...]`.
    Gather { axes: Dims, sizes: Dims },
    /// `(x, indices, updates)`. Combines each block of `updates`, `[batch..., sizes...]`, into the
    /// block of `x` that `Gather` would read. With `Set`, which of two overlapping blocks wins is
    /// not specified.
    Scatter { op: ScatterOp, axes: Dims },

    /// `(x)`. Removes `axes`, which ascend.
    Reduce { op: ReduceOp, axes: Dims },
    /// `(x)`, with a window for each axis. `op` is `Sum`, `Max` or `Min`, and padding holds its
    /// identity. The derivative of an extreme comes from the first one in row-major order.
    Pool { op: ReduceOp, windows: Vec<Window> },
    /// `(key, value, ...)`, all of one shape, each reordered along this axis so that `key`
    /// ascends. It is stable; NaNs come last, and -0 equals 0.
    Sort(usize),
    /// `(x, y)`.
    Dot(Box<Dot>),
    /// The two operands that [`ConvRole::operands`] names.
    Conv(Box<Conv>),
    /// `(x)`.
    Fft(Fft),

    /// `(constants..., carries..., xs...)`, giving `(carries..., ys...)`.
    Scan(Scan),
    /// `(constants..., carries...)`, giving `(carries...)`.
    While(While),
    /// `(index, operands...)`. Runs the branch at the `i32` index, clamped. All have one signature.
    Cond(Vec<Arc<Program>>),
    /// The operands of its body.
    Call(Call),
    /// The operands of its body.
    Checkpoint(Checkpoint),
    /// The operands of its primal program.
    Custom(Custom),
    /// `(residuals..., tangents...)`.
    CustomLinear(CustomLinear),
    /// `(x, ...)`, giving nothing. It has an effect.
    Callback(Callback),
    /// `(code, values...)`, giving nothing. Its effect is to fail the program, unless the code is 0.
    Check(Check),
    /// `(x, ...)`.
    Host(Host),

    /// The operands of its body, the mapped ones with a leading axis.
    Pmap(Pmap),
    /// `(x)`, or `()` for `Index`.
    Collective { op: Collective, axis: Axis },
}

impl Op {
    /// The name in printed programs and in errors.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Constant(_) => "constant",
            Op::Iota { .. } => "iota",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare(op) => op.name(),
            Op::Select => "select",
            Op::Convert(_) => "convert",
            Op::Complex => "complex",
            Op::Real => "real",
            Op::Imag => "imag",
            Op::Bitcast(_) => "bitcast",
            Op::StopGradient => "stop_gradient",
            Op::Broadcast { .. } => "broadcast",
            Op::Reshape(_) => "reshape",
            Op::Transpose(_) => "transpose",
            Op::Reverse(_) => "reverse",
            Op::Slice(_) => "slice",
            Op::Pad(_) => "pad",
            Op::Concat(_) => "concat",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Reduce { .. } => "reduce",
            Op::Pool { .. } => "pool",
            Op::Sort(_) => "sort",
            Op::Dot(_) => "dot",
            Op::Conv(conv) => conv.role.name(),
            Op::Fft(_) => "fft",
            Op::Scan(_) => "scan",
            Op::While(_) => "while",
            Op::Cond(_) => "cond",
            Op::Call(call) => call.name,
            Op::Checkpoint(_) => "checkpoint",
            Op::Custom(_) => "custom",
            Op::CustomLinear(_) => "custom_linear",
            Op::Callback(_) => "callback",
            Op::Check(_) => "check",
            Op::Host(host) => host.name,
            Op::Pmap(_) => "pmap",
            Op::Collective { op, .. } => op.name(),
        }
    }

    /// The programs that this op runs. Derivative rules are not among them.
    pub fn programs(&self) -> Vec<&Arc<Program>> {
        match self {
            Op::Scan(Scan { body, .. })
            | Op::Call(Call { body, .. })
            | Op::Checkpoint(Checkpoint { body, .. })
            | Op::Custom(Custom { primal: body, .. })
            | Op::Pmap(Pmap { body, .. }) => vec![body],
            Op::While(While { cond, body, .. }) => vec![cond, body],
            Op::Cond(branches) => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// This op with each of its [`programs`](Op::programs) rewritten, signatures unchanged.
    pub fn map_programs(&self, mut rewrite: impl FnMut(&Program) -> Result<Program>) -> Result<Op> {
        let mut op = self.clone();
        let programs = match &mut op {
            // Its body is only its meaning, and never runs on a device.
            Op::Call(Call {
                kind: CallKind::Kernel(_) | CallKind::Library(_) | CallKind::Manual(_),
                ..
            }) => Vec::new(),
            Op::Scan(Scan { body, .. })
            | Op::Call(Call { body, .. })
            | Op::Checkpoint(Checkpoint { body, .. })
            | Op::Custom(Custom { primal: body, .. })
            | Op::Pmap(Pmap { body, .. }) => vec![body],
            Op::While(While { cond, body, .. }) => vec![cond, body],
            Op::Cond(branches) => branches.iter_mut().collect(),
            _ => Vec::new(),
        };
        for program in programs {
            *program = Arc::new(rewrite(program)?);
        }
        Ok(op)
    }

    /// Whether this must run, once and in order, even if nothing uses its results.
    pub fn has_effects(&self) -> bool {
        match self {
            Op::Callback(_) | Op::Check(_) | Op::Host(Host { is_ordered: true, .. }) => true,
            Op::Call(Call { kind: CallKind::Manual(manual), .. }) => {
                // A user's op there takes its turn only once that program is lowered.
                manual.local.has_effects()
                    || manual.local.find(&|op| matches!(op, Op::Host(_)).then_some(())).is_some()
            }
            _ => self.programs().iter().any(|body| body.has_effects()),
        }
    }

    /// The first answer that `look` gives for this op, or for one at any depth in its programs.
    pub fn find<T>(&self, look: &impl Fn(&Op) -> Option<T>) -> Option<T> {
        look(self).or_else(|| self.programs().iter().find_map(|body| body.find(look)))
    }
}
