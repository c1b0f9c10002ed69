//! From a program to its stored form.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use traxel_ir::{Error, Literal, Op, Program, Result, Rule, Scalar, Var, remove_dead_code};

use super::{
    ProgramIndex, StoredCall, StoredDType, StoredMessage, StoredOp, StoredProgram, StoredRule,
    StoredType,
};

/// How many rules of one kind are stored inside one another. A rule usually calls its own
/// function, so the chain has no end.
const HIGHEST_ORDER: usize = 2;

/// `program`, after all the programs that it holds.
pub fn write(program: &Program) -> Result<Vec<StoredProgram>> {
    let mut table = Table::default();
    table.add(&remove_dead_code(program), Depth::default())?;
    let mut programs = Vec::from_iter(table.0);
    programs.sort_by_key(|&(_, index)| index);
    Ok(programs.into_iter().map(|(program, _)| program).collect())
}

/// Each program once, with its position. A model's layers mostly have the same ones.
#[derive(Default)]
struct Table(HashMap<StoredProgram, ProgramIndex>);

/// How many rules of each kind a program is inside.
#[derive(Clone, Copy, Default)]
struct Depth {
    jvps: usize,
    transposes: usize,
}

impl Table {
    fn add(&mut self, program: &Program, depth: Depth) -> Result<ProgramIndex> {
        let instructions = program.instructions();
        let made = instructions.iter().flat_map(|it| &it.results);
        let mut numbers = vec![0; program.var_count()];
        for (number, var) in program.params().iter().chain(made).enumerate() {
            numbers[var.index()] = number;
        }
        let numbered = |vars: &[Var]| vars.iter().map(|var| numbers[var.index()]).collect();

        let mut stored = StoredProgram {
            params: program.param_types().iter().map(StoredType::of).collect(),
            instructions: Vec::new(),
            results: numbered(program.results()),
        };
        for instruction in instructions {
            let op = self.op(&instruction.op, depth);
            let op = op.map_err(|error| error.at(&instruction.source))?;
            stored.instructions.push((op, numbered(&instruction.args)));
        }
        let next = self.0.len();
        Ok(*self.0.entry(stored).or_insert(next))
    }

    /// A rule that cannot be stored fails only the transform that needs it, as it does in a trace.
    fn rule(&mut self, rule: &Rule, depth: Depth) -> StoredRule {
        if depth.jvps.max(depth.transposes) > HIGHEST_ORDER {
            let reason = format!("a file holds custom derivatives up to order {HIGHEST_ORDER}");
            return StoredRule::Missing(reason);
        }
        let Ok(traced) = catch_unwind(AssertUnwindSafe(|| rule.get())) else {
            return StoredRule::Missing("its rule panicked during the export".into());
        };
        match traced.and_then(|program| self.add(&remove_dead_code(&program), depth)) {
            Ok(index) => StoredRule::Program(index),
            Err(error) => {
                // The later lines name source files.
                let text = error.to_string();
                let title = text.lines().next().unwrap_or_default();
                StoredRule::Missing(format!("its rule failed during the export: {title}"))
            }
        }
    }

    fn op(&mut self, op: &Op, depth: Depth) -> Result<StoredOp> {
        Ok(match op {
            Op::Constant(literal) => constant(literal),
            Op::Iota { ty, axis } => StoredOp::Iota {
                ty: StoredType::of(ty),
                axis: *axis,
            },
            Op::Unary(op) => StoredOp::Unary(*op),
            Op::Binary(op) => StoredOp::Binary(*op),
            Op::Compare(op) => StoredOp::Compare(*op),
            Op::Select => StoredOp::Select,
            Op::Convert(dtype) => StoredOp::Convert(StoredDType(*dtype)),
            Op::Complex => StoredOp::Complex,
            Op::Real => StoredOp::Real,
            Op::Imag => StoredOp::Imag,
            Op::Bitcast(dtype) => StoredOp::Bitcast(StoredDType(*dtype)),
            Op::StopGradient => StoredOp::StopGradient,
            Op::Broadcast { shape, axes } => StoredOp::Broadcast {
                shape: shape.to_vec(),
                axes: axes.to_vec(),
            },
            Op::Reshape(shape) => StoredOp::Reshape(shape.to_vec()),
            Op::Transpose(permutation) => StoredOp::Transpose(permutation.to_vec()),
            Op::Reverse(axes) => StoredOp::Reverse(axes.to_vec()),
            Op::Slice(ranges) => StoredOp::Slice(ranges.clone()),
            Op::Pad(padding) => StoredOp::Pad(padding.clone()),
            Op::Concat(axis) => StoredOp::Concat(*axis),
            Op::Gather { axes, sizes } => StoredOp::Gather {
                axes: axes.to_vec(),
                sizes: sizes.to_vec(),
            },
            Op::Scatter { op, axes } => StoredOp::Scatter {
                op: *op,
                axes: axes.to_vec(),
            },
            Op::Reduce { op, axes } => StoredOp::Reduce {
                op: *op,
                axes: axes.to_vec(),
            },
            Op::Pool { op, windows } => StoredOp::Pool {
                op: *op,
                windows: windows.clone(),
            },
            Op::Sort(axis) => StoredOp::Sort(*axis),
            Op::Dot(dot) => StoredOp::Dot {
                batch: dot.batch.each_ref().map(|axes| axes.to_vec()),
                contract: dot.contract.each_ref().map(|axes| axes.to_vec()),
                precision: dot.precision,
            },
            Op::Conv(conv) => StoredOp::Conv((**conv).clone()),
            Op::Fft(fft) => StoredOp::Fft {
                kind: fft.kind,
                lengths: fft.lengths.to_vec(),
            },
            Op::Scan(scan) => StoredOp::Scan {
                body: self.add(&scan.body, depth)?,
                constants: scan.constants,
                carries: scan.carries,
                length: scan.length,
                reverse: scan.reverse,
                unroll: scan.unroll,
            },
            Op::While(loop_) => StoredOp::While {
                cond: self.add(&loop_.cond, depth)?,
                body: self.add(&loop_.body, depth)?,
                constants: loop_.constants,
            },
            Op::Cond(branches) => {
                let branches = branches.iter().map(|branch| self.add(branch, depth));
                StoredOp::Cond(branches.collect::<Result<_>>()?)
            }
            Op::Call(call) => StoredOp::Call {
                kind: StoredCall::of(&call.kind),
                body: self.add(&call.body, depth)?,
            },
            Op::Checkpoint(checkpoint) => StoredOp::Checkpoint {
                body: self.add(&checkpoint.body, depth)?,
                recomputed: checkpoint.recomputed,
            },
            Op::Custom(custom) => {
                let jvps = depth.jvps + 1;
                StoredOp::Custom {
                    primal: self.add(&custom.primal, depth)?,
                    jvp: self.rule(&custom.jvp, Depth { jvps, ..depth }),
                    captures: custom.captures,
                }
            }
            Op::CustomLinear(linear) => {
                let transposes = depth.transposes + 1;
                let inside = Depth {
                    transposes,
                    ..depth
                };
                let forward = linear.forward.as_ref().map(|body| self.add(body, depth));
                StoredOp::CustomLinear {
                    forward: forward.transpose()?,
                    transpose: self.rule(&linear.transpose, inside),
                    residuals: linear.residuals,
                    results: linear.results.iter().map(StoredType::of).collect(),
                }
            }
            Op::Check(check) => StoredOp::Check(check.0.iter().map(StoredMessage::of).collect()),
            Op::Callback(_) | Op::Host(_) => {
                let title =
                    "a function with a print, a callback or a `CustomOp` cannot be exported";
                return Err(Error::unsupported(title).help("export the function without them"));
            }
            Op::Pmap(_) | Op::Collective { .. } => {
                let title = "a function with a pmap or a collective cannot be exported";
                return Err(Error::unsupported(title).help("export what one device runs"));
            }
        })
    }
}

fn constant(literal: &Literal) -> StoredOp {
    let ty = literal.ty();
    if ty.rank() == 0 {
        let whole = literal.get(0).to_f64() as i64;
        if Literal::scalar(ty.dtype, Scalar::Int(whole.into())) == *literal {
            return StoredOp::Whole(StoredDType(ty.dtype), whole);
        }
    }
    let bytes = literal.bytes().iter();
    StoredOp::Constant {
        ty: StoredType::of(ty),
        hex: bytes.map(|byte| format!("{byte:02x}")).collect(),
    }
}
