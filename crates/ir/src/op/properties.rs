//! The one table of what is true of each op.
//!
//! A rewrite that treats many ops alike reads a property from here, and keeps no list of its own.
//! So a new op gets a row here, and the compiler then asks for it wherever a rule is needed.

use crate::{
    Call, Checkpoint, Collective, Conv, Custom, Dot, Fft, Op, Pmap, Program, ReduceOp, Scan,
    ScatterOp, While, Window,
};
use std::sync::Arc;

/// What is true of an op, whatever its operands are.
#[derive(Clone, Copy, Debug)]
pub struct Properties<'a> {
    /// The name in printed programs and in errors.
    pub name: &'static str,
    /// The family of ops that it is in, with its sub-programs if it has any.
    pub class: Class<'a>,
    /// How its results depend on its float operands.
    pub linearity: Linearity,
    /// How its arithmetic is counted.
    pub work: Work<'a>,
    /// Which elements it reads and writes.
    pub access: Access,
    /// Whether its result goes through memory.
    pub storage: Storage,
    /// Whether reverse mode computes its result again, rather than keep it as a residual.
    pub is_cheap_to_rebuild: bool,
    /// Whether it has an effect of its own. [`Op::has_effects`] counts its sub-programs' too.
    pub has_effect: bool,
}

/// A family of ops that most rewrites treat alike.
#[derive(Clone, Copy, Debug)]
pub enum Class<'a> {
    /// It makes an array from no operands.
    Source,
    /// Each element is computed from the operands' elements at the same index.
    Elementwise,
    /// Each element has the bits of the operands' elements at the same index, as another type.
    Reinterpret,
    /// Each element is a copy of an operand's element.
    Movement,
    /// It combines many elements into each one that it gives.
    Reduction,
    /// It reorders elements by their values.
    Sort,
    /// Each element is a sum of products.
    Contraction,
    /// It is there only to tell derivatives what to do.
    Derivative,
    /// It runs sub-programs.
    Control(Control<'a>),
    /// It hands its operands to the host.
    Host,
    /// The instances of a map talk to each other through it.
    Collective,
}

/// An op that runs sub-programs. Each variant holds what the [`Op`] of the same name does.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Control<'a> {
    Scan(&'a Scan),
    While(&'a While),
    Cond(&'a [Arc<Program>]),
    Call(&'a Call),
    Checkpoint(&'a Checkpoint),
    Custom(&'a Custom),
    Pmap(&'a Pmap),
}

/// How an op's results depend on its float operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linearity {
    /// The derivative is zero.
    Constant,
    /// The op is linear in its float operands taken together, and so is its own derivative.
    Linear,
    /// The op is linear in each of its two operands, so the product rule holds.
    Bilinear,
    /// The derivative takes a rule of the op's own.
    ByRule,
}

/// How an op's floating-point operations are counted, without those of its sub-programs.
#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// The op only moves, chooses or compares elements, or has others do its work.
    None,
    /// One for each element of the result.
    PerResult,
    /// One for each element of the operand at this position.
    PerOperand(usize),
    /// One for each element of each window.
    Windows(&'a [Window]),
    /// A multiply-add for each term of each of the product's sums.
    Dot(&'a Dot),
    /// A multiply-add for each of the kernel's taps, at each element of the convolution's output.
    Conv(&'a Conv),
    /// A multiple of `n log n` for each signal of length `n`.
    Fft(&'a Fft),
}

/// Which elements an op reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// All those of its operands and results.
    Whole,
    /// Only as many as its result has, however large the operand is.
    Result,
    /// Only as many as its last operand has, which it writes into its first.
    Updates,
}

/// Whether an op's result goes through memory, once XLA has fused it with its users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The result never takes memory of its own.
    View,
    /// The result takes no memory if its one user is fused too.
    Fusible,
    /// The result is always written out.
    Stored,
}

impl Op {
    /// This op's row of the table.
    #[inline]
    pub fn properties(&self) -> Properties<'_> {
        use Class::{
            Collective, Contraction, Derivative, Elementwise, Host, Movement, Reduction,
            Reinterpret, Sort, Source,
        };
        use Linearity::{Bilinear, ByRule, Constant, Linear};
        let row = Properties::new;
        let control = |name, control| row(name, Class::Control(control), ByRule);
        let linear_if = |is_linear| if is_linear { Linear } else { ByRule };
        match self {
            Op::Constant(_) => row("constant", Source, Constant).view().cheap(),
            Op::Iota { .. } => row("iota", Source, Constant).view().cheap(),

            Op::Unary(op) => row(op.name(), Elementwise, ByRule)
                .fusible()
                .work(Work::PerResult),
            Op::Binary(op) => row(op.name(), Elementwise, ByRule)
                .fusible()
                .work(Work::PerResult),
            Op::Compare(op) => row(op.name(), Elementwise, Constant).fusible(),
            Op::Select => row("select", Elementwise, Linear).fusible(),
            Op::Convert(dtype) => {
                let linearity = if dtype.is_inexact() { Linear } else { Constant };
                row("convert", Elementwise, linearity).fusible()
            }
            Op::Complex => row("complex", Reinterpret, Linear),
            Op::Real => row("real", Reinterpret, Linear),
            Op::Imag => row("imag", Reinterpret, Linear),
            Op::Bitcast(_) => row("bitcast", Reinterpret, Constant).fusible(),
            Op::StopGradient => row("stop_gradient", Derivative, Constant).cheap(),

            Op::Broadcast { .. } => row("broadcast", Movement, Linear).view().cheap(),
            Op::Reshape(_) => row("reshape", Movement, Linear).view().cheap(),
            Op::Transpose(_) => row("transpose", Movement, Linear).fusible().cheap(),
            Op::Reverse(_) => row("reverse", Movement, Linear).fusible().cheap(),
            Op::Slice(_) => row("slice", Movement, Linear)
                .fusible()
                .access(Access::Result),
            Op::Pad(_) => row("pad", Movement, Linear).fusible(),
            Op::Concat(_) => row("concat", Movement, Linear).fusible(),
            Op::Gather { .. } => row("gather", Movement, Linear).access(Access::Result),

            Op::Scatter { op, .. } => {
                let linearity = linear_if(matches!(op, ScatterOp::Set | ScatterOp::Add));
                let work = if *op == ScatterOp::Set {
                    Work::None
                } else {
                    Work::PerOperand(2)
                };
                row("scatter", Reduction, linearity)
                    .work(work)
                    .access(Access::Updates)
            }
            Op::Reduce { op, .. } => {
                row("reduce", Reduction, linear_if(*op == ReduceOp::Sum)).work(Work::PerOperand(0))
            }
            Op::Pool { op, windows } => {
                row("pool", Reduction, linear_if(*op == ReduceOp::Sum)).work(Work::Windows(windows))
            }
            Op::Sort(_) => row("sort", Sort, ByRule),
            Op::Dot(dot) => row("dot", Contraction, Bilinear).work(Work::Dot(dot)),
            Op::Conv(conv) => row(conv.role.name(), Contraction, Bilinear).work(Work::Conv(conv)),
            Op::Fft(fft) => row("fft", Contraction, Linear).work(Work::Fft(fft)),

            Op::Scan(scan) => control("scan", Control::Scan(scan)),
            Op::While(loop_) => control("while", Control::While(loop_)),
            Op::Cond(branches) => control("cond", Control::Cond(branches)),
            Op::Call(call) => control(call.name, Control::Call(call)),
            Op::Checkpoint(it) => control("checkpoint", Control::Checkpoint(it)),
            Op::Custom(custom) => control("custom", Control::Custom(custom)),
            Op::Pmap(pmap) => control("pmap", Control::Pmap(pmap)),
            Op::CustomLinear(_) => row("custom_linear", Derivative, ByRule),

            Op::Callback(_) => row("callback", Host, Constant).effect(true),
            Op::Check(_) => row("check", Host, Constant).effect(true),
            Op::Host(host) => {
                let gives_floats = host.results.iter().any(|ty| ty.dtype.is_inexact());
                let linearity = if gives_floats { ByRule } else { Constant };
                row(host.name, Host, linearity).effect(host.is_ordered)
            }
            Op::Collective { op, .. } => row(op.name(), Collective, op.linearity()),
        }
    }
}

impl Collective {
    fn linearity(&self) -> Linearity {
        match self {
            Collective::Index => Linearity::Constant,
            Collective::Reduce(ReduceOp::Prod | ReduceOp::Max | ReduceOp::Min) => Linearity::ByRule,
            Collective::Reduce(ReduceOp::Sum)
            | Collective::Gather
            | Collective::ReduceScatter
            | Collective::AllToAll
            | Collective::Permute(_) => Linearity::Linear,
        }
    }
}

impl<'a> Properties<'a> {
    /// The row of a pure op that does no arithmetic, reads all its operands and stores its result.
    fn new(name: &'static str, class: Class<'a>, linearity: Linearity) -> Self {
        Properties {
            name,
            class,
            linearity,
            work: Work::None,
            access: Access::Whole,
            storage: Storage::Stored,
            is_cheap_to_rebuild: false,
            has_effect: false,
        }
    }

    fn work(self, work: Work<'a>) -> Self {
        Properties { work, ..self }
    }

    fn access(self, access: Access) -> Self {
        Properties { access, ..self }
    }

    fn view(self) -> Self {
        Properties {
            storage: Storage::View,
            ..self
        }
    }

    fn fusible(self) -> Self {
        Properties {
            storage: Storage::Fusible,
            ..self
        }
    }

    fn cheap(self) -> Self {
        Properties {
            is_cheap_to_rebuild: true,
            ..self
        }
    }

    fn effect(self, has_effect: bool) -> Self {
        Properties { has_effect, ..self }
    }
}
