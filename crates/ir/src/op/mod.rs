//! The closed set of operations, with what each one means.
//!
//! Nothing is implicit here: operands are already broadcast and of one element type, and axes
//! are in range. The tracer adds NumPy's conveniences on top.
//!
//! The types that derive `Serialize` are in exported functions' files, by their variants' and
//! fields' names. One that is renamed must keep its old name there.

mod call;
mod check;
mod control;
mod elementwise;
mod host;
mod library;
mod parallel;
mod properties;
mod structured;

pub use call::{Call, CallKind, KernelCall, Ragged, RaggedRole, Routine, Scoring, Solve};
pub use check::{Check, Message};
pub use control::{Callback, Checkpoint, Custom, CustomLinear, Rule, Scan, While};
pub use elementwise::{BinaryOp, CompareOp, Domain, ReduceOp, UnaryOp};
pub use host::{Batching, Compute, Host, HostFunction};
pub use library::{Form, Library, MaskKind};
pub use parallel::{Axis, Collective, Manual, Pmap};
pub use properties::{Access, Class, Control, Linearity, Properties, Storage, Work};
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
    /// `(z)`, which is complex. Its imaginary part.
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
    /// `(code, values...)`, giving nothing. Its effect is to fail the program, unless the code is
    /// 0.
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
        self.properties().name
    }

    /// The family of ops that this one is in.
    pub fn class(&self) -> Class<'_> {
        self.properties().class
    }

    /// This op as one that runs sub-programs, if it is one.
    pub fn control(&self) -> Option<Control<'_>> {
        if let Class::Control(control) = self.class() {
            Some(control)
        } else {
            None
        }
    }

    /// The programs that this op runs. Derivative rules are not among them.
    pub fn programs(&self) -> Vec<&Arc<Program>> {
        let Some(control) = self.control() else {
            return Vec::new();
        };
        match control {
            Control::Scan(Scan { body, .. })
            | Control::Call(Call { body, .. })
            | Control::Checkpoint(Checkpoint { body, .. })
            | Control::Custom(Custom { primal: body, .. })
            | Control::Pmap(Pmap { body, .. }) => vec![body],
            Control::While(While { cond, body, .. }) => vec![cond, body],
            Control::Cond(branches) => branches.iter().collect(),
        }
    }

    /// This op with each of its [`programs`](Op::programs) rewritten, signatures unchanged.
    pub fn map_programs(&self, mut rewrite: impl FnMut(&Program) -> Result<Program>) -> Result<Op> {
        let Some(control) = self.control() else {
            return Ok(self.clone());
        };
        let mut rewrite = |program: &Arc<Program>| rewrite(program).map(Arc::new);
        Ok(match control {
            // Its body is only its meaning, and never runs on a device.
            Control::Call(Call {
                kind: CallKind::Kernel(_) | CallKind::Library(_) | CallKind::Manual(_),
                ..
            }) => self.clone(),
            Control::Call(Call {
                name,
                kind: CallKind::ShardMap(_),
                body,
            }) => Op::Call(Call {
                name,
                kind: CallKind::Plain,
                body: rewrite(body)?,
            }),
            Control::Call(call) => Op::Call(Call {
                body: rewrite(&call.body)?,
                ..call.clone()
            }),
            Control::Scan(scan) => Op::Scan(Scan {
                body: rewrite(&scan.body)?,
                ..*scan
            }),
            Control::While(loop_) => Op::While(While {
                cond: rewrite(&loop_.cond)?,
                body: rewrite(&loop_.body)?,
                ..*loop_
            }),
            Control::Cond(branches) => {
                Op::Cond(branches.iter().map(rewrite).collect::<Result<_>>()?)
            }
            Control::Checkpoint(checkpoint) => Op::Checkpoint(Checkpoint {
                body: rewrite(&checkpoint.body)?,
                ..*checkpoint
            }),
            Control::Custom(custom) => Op::Custom(Custom {
                primal: rewrite(&custom.primal)?,
                ..custom.clone()
            }),
            Control::Pmap(pmap) => Op::Pmap(Pmap {
                body: rewrite(&pmap.body)?,
                ..pmap.clone()
            }),
        })
    }

    /// Whether this must run, once and in order, even if nothing uses its results.
    pub fn has_effects(&self) -> bool {
        if let Op::Call(Call {
            kind: CallKind::Manual(manual),
            ..
        }) = self
        {
            // A user's op there takes its turn only once that program is lowered.
            let users_op = manual
                .local
                .find(&|op| matches!(op, Op::Host(_)).then_some(()));
            return manual.local.has_effects() || users_op.is_some();
        }
        self.properties().has_effect || self.programs().iter().any(|body| body.has_effects())
    }

    /// The first answer that `look` gives for this op, or for one at any depth in its programs.
    pub fn find<T>(&self, look: &impl Fn(&Op) -> Option<T>) -> Option<T> {
        look(self).or_else(|| self.programs().iter().find_map(|body| body.find(look)))
    }
}
