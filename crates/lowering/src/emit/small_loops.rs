//! Has the CPU back end compile a loop of small ops as one function. It would otherwise dispatch
//! each op of each step, which costs many times their work. A large op is slower that way, because
//! it loses its threads and its library.

use super::Emitter;
use crate::Target;
use crate::hlo::{Attribute, Id};
use traxel_ir::{Access, CallKind, Class, Control, Instruction, Op, Program, Result};

/// The most elements that one op may compute, or multiply.
const MOST_WORK: usize = 1 << 10;

fn is_small_step(program: &Program, instruction: &Instruction) -> bool {
    let Instruction {
        op, args, results, ..
    } = instruction;
    let count = |x| program.ty(x).count();
    let touched = || match op.properties().access {
        Access::Whole => args
            .iter()
            .chain(results)
            .map(|&x| count(x))
            .max()
            .unwrap_or(0),
        Access::Result => count(results[0]),
        Access::Updates => count(args[2]),
    };
    let work = match op.class() {
        Class::Control(Control::Call(call)) => {
            if matches!(call.kind, CallKind::Kernel(_) | CallKind::Linalg(_)) {
                return false;
            }
            touched()
        }
        Class::Control(_) => return has_small_steps(op),
        // One function cannot hold these, a scatter of several blocks, a convolution or an FFT.
        Class::Sort | Class::Host | Class::Collective => return false,
        Class::Reduction => {
            if matches!(op, Op::Scatter { axes, .. } if count(args[1]) > axes.len()) {
                return false;
            }
            touched()
        }
        Class::Contraction => {
            let Op::Dot(dot) = op else { return false };
            let depth = dot.contract[0]
                .iter()
                .map(|&axis| program.ty(args[0]).shape[axis]);
            depth.fold(count(results[0]), usize::saturating_mul)
        }
        Class::Source
        | Class::Elementwise
        | Class::Reinterpret
        | Class::Movement
        | Class::Derivative => touched(),
    };
    work <= MOST_WORK
}

fn has_small_steps(op: &Op) -> bool {
    op.programs()
        .iter()
        .all(|body| body.instructions().iter().all(|it| is_small_step(body, it)))
}

impl Emitter {
    /// Runs `emit` for a loop, and tells it whether to make that [one
    /// function](Emitter::as_one_function).
    pub(super) fn in_loop<T>(&mut self, op: &Op, emit: impl FnOnce(&mut Emitter, bool) -> T) -> T {
        // The partitioner may put a collective in any loop that it cuts up.
        let is_allowed = self.options.target == Target::Cpu && self.options.partitioning.is_none();
        let is_small = is_allowed && !self.is_in_small_loop && has_small_steps(op);
        self.is_in_small_loop ^= is_small;
        let results = emit(self, is_small);
        self.is_in_small_loop ^= is_small;
        results
    }

    /// The `while` from the tuple `first`, inside such a function. It holds nothing else, because
    /// XLA ends the process if a parameter of one comes to be unused.
    pub(super) fn as_one_function(&mut self, first: Id, parts: Attribute) -> Result<Id> {
        let whole = |e: &mut Emitter, params: &[Id]| {
            Ok(e.add("while", e.shape(params[0]), params, [parts]))
        };
        let function = self.computation("small_loop", [self.shape(first)], whole)?;
        let hints = Attribute::Hints(&[("inlineable", "false"), ("xla_cpu_small_call", "true")]);
        Ok(self.add(
            "call",
            self.shape(first),
            &[first],
            [Attribute::ToApply(function), hints],
        ))
    }
}
