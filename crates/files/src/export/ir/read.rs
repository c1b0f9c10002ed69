//! From the stored form to a program. Each instruction is typed again, since a file may be damaged.

use std::sync::Arc;

use traxel_ir::{
    Builder, Check, Checkpoint, Custom, CustomLinear, DType, Dot, Error, Fft, Literal, Op, Program,
    Result, Rule, Scalar, Scan, Type, Var, While,
};

use super::{ProgramIndex, StoredMessage, StoredOp, StoredProgram, StoredRule, StoredType};

/// The last of `programs`.
pub fn read(programs: &[StoredProgram]) -> Result<Arc<Program>> {
    let mut table = Table(Vec::new());
    for stored in programs {
        let program = table.build(stored)?;
        table.0.push(program.into());
    }
    let last = table.0.pop();
    last.ok_or_else(|| Error::mismatch("there is no program"))
}

/// The programs that have been read.
struct Table(Vec<Arc<Program>>);

impl Table {
    fn build(&self, stored: &StoredProgram) -> Result<Program> {
        let mut b = Builder::new();
        let mut values = b.params(types(&stored.params)?);
        for (op, args) in &stored.instructions {
            let args = look_up(&values, args)?;
            let op = self.op(op, &b.types(&args))?;
            for result in b.try_apply(op, &args)? {
                b.ty(result).addressable_bytes()?;
                values.push(result);
            }
        }
        Ok(b.finish(look_up(&values, &stored.results)?))
    }

    fn program(&self, index: ProgramIndex) -> Result<Arc<Program>> {
        let found = self.0.get(index).cloned();
        found.ok_or_else(|| Error::mismatch(format!("program {index} is used before it is made")))
    }

    /// A program that no typing rule looks at, and that must have this signature.
    fn typed(&self, index: ProgramIndex, takes: &[Type], gives: &[Type]) -> Result<Arc<Program>> {
        let program = self.program(index)?;
        if program.param_types() != takes || program.result_types() != gives {
            return Err(Error::mismatch("a custom derivative does not fit its op"));
        }
        Ok(program)
    }

    fn rule(&self, rule: &StoredRule, takes: &[Type], gives: &[Type]) -> Result<Rule> {
        Ok(match rule {
            StoredRule::Program(index) => {
                let program = self.typed(*index, takes, gives)?;
                Rule::new(move || Ok(Arc::unwrap_or_clone(program)))
            }
            StoredRule::Missing(reason) => {
                let error = Error::unsupported("the exported function lacks this derivative")
                    .note(traxel_base::printable(reason))
                    .help("take the derivative of the original function, and export that");
                Rule::new(move || Err(error))
            }
        })
    }

    fn op(&self, op: &StoredOp, args: &[Type]) -> Result<Op> {
        let check_count = |count: usize| match count <= args.len() {
            true => Ok(count),
            false => Err(Error::mismatch("an op counts more operands than it has")),
        };
        Ok(match op {
            StoredOp::Constant { ty, hex } => Op::Constant(literal(ty.read()?, hex)?),
            StoredOp::Whole(dtype, value) => {
                Op::Constant(Literal::scalar(dtype.0, Scalar::Int((*value).into())))
            }
            StoredOp::Iota { ty, axis } => Op::Iota {
                ty: ty.read()?,
                axis: *axis,
            },
            StoredOp::Unary(op) => Op::Unary(*op),
            StoredOp::Binary(op) => Op::Binary(*op),
            StoredOp::Compare(op) => Op::Compare(*op),
            StoredOp::Select => Op::Select,
            StoredOp::Convert(dtype) => Op::Convert(dtype.0),
            StoredOp::Complex => Op::Complex,
            StoredOp::Real => Op::Real,
            StoredOp::Imag => Op::Imag,
            StoredOp::Bitcast(dtype) => Op::Bitcast(dtype.0),
            StoredOp::StopGradient => Op::StopGradient,
            StoredOp::Broadcast { shape, axes } => Op::Broadcast {
                shape: shape[..].into(),
                axes: axes[..].into(),
            },
            StoredOp::Reshape(shape) => Op::Reshape(shape[..].into()),
            StoredOp::Transpose(permutation) => Op::Transpose(permutation[..].into()),
            StoredOp::Reverse(axes) => Op::Reverse(axes[..].into()),
            StoredOp::Slice(ranges) => Op::Slice(ranges.clone()),
            StoredOp::Pad(padding) => Op::Pad(padding.clone()),
            StoredOp::Concat(axis) => Op::Concat(*axis),
            StoredOp::Gather { axes, sizes } => Op::Gather {
                axes: axes[..].into(),
                sizes: sizes[..].into(),
            },
            StoredOp::Scatter { op, axes } => Op::Scatter {
                op: *op,
                axes: axes[..].into(),
            },
            StoredOp::Reduce { op, axes } => Op::Reduce {
                op: *op,
                axes: axes[..].into(),
            },
            StoredOp::Pool { op, windows } => Op::Pool {
                op: *op,
                windows: windows.clone(),
            },
            StoredOp::Sort(axis) => Op::Sort(*axis),
            StoredOp::Dot {
                batch,
                contract,
                precision,
            } => Op::Dot(Box::new(Dot {
                batch: batch.each_ref().map(|axes| axes[..].into()),
                contract: contract.each_ref().map(|axes| axes[..].into()),
                precision: *precision,
            })),
            StoredOp::Conv(conv) => Op::Conv(conv.clone().into()),
            StoredOp::Fft { kind, lengths } => Op::Fft(Fft {
                kind: *kind,
                lengths: lengths[..].into(),
            }),
            &StoredOp::Scan {
                body,
                constants,
                carries,
                length,
                reverse,
                unroll,
            } => Op::Scan(Scan {
                body: self.program(body)?,
                constants: check_count(constants)?,
                carries: check_count(carries)?,
                length,
                reverse,
                unroll,
            }),
            &StoredOp::While {
                cond,
                body,
                constants,
            } => Op::While(While {
                cond: self.program(cond)?,
                body: self.program(body)?,
                constants,
            }),
            StoredOp::Cond(branches) => {
                let branches = branches.iter().map(|&branch| self.program(branch));
                Op::Cond(branches.collect::<Result<_>>()?)
            }
            StoredOp::Call { kind, body } => Op::Call(kind.read(self.program(*body)?)?),
            &StoredOp::Checkpoint { body, recomputed } => Op::Checkpoint(Checkpoint {
                body: self.program(body)?,
                recomputed,
            }),
            StoredOp::Custom {
                primal,
                jvp,
                captures,
            } => {
                let primal = self.program(*primal)?;
                let gives = with_tangents(&primal.result_types());
                Op::Custom(Custom {
                    primal,
                    jvp: self.rule(jvp, &with_tangents(args), &gives)?,
                    captures: check_count(*captures)?,
                })
            }
            StoredOp::CustomLinear {
                transpose,
                residuals,
                results,
                forward,
            } => {
                let results = types(results)?;
                let (kept, tangents) = args.split_at(check_count(*residuals)?);
                let forward = forward.map(|index| self.typed(index, args, &results));
                Op::CustomLinear(CustomLinear {
                    transpose: self.rule(transpose, &[kept, &results].concat(), tangents)?,
                    residuals: *residuals,
                    forward: forward.transpose()?,
                    results,
                })
            }
            StoredOp::Check(messages) => {
                Op::Check(Check(messages.iter().map(StoredMessage::read).collect()))
            }
        })
    }
}

fn types(stored: &[StoredType]) -> Result<Vec<Type>> {
    stored.iter().map(StoredType::read).collect()
}

fn with_tangents(types: &[Type]) -> Vec<Type> {
    let tangents = types.iter().filter(|ty| ty.dtype.is_inexact());
    types.iter().chain(tangents).cloned().collect()
}

fn look_up(values: &[Var], numbers: &[usize]) -> Result<Vec<Var>> {
    let value = |&number: &usize| {
        let found = values.get(number).copied();
        found.ok_or_else(|| Error::mismatch(format!("value {number} is used before it is made")))
    };
    numbers.iter().map(value).collect()
}

fn literal(ty: Type, hex: &str) -> Result<Literal> {
    let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = (0..hex.len()).step_by(2).map(byte).collect();
    let fits = |bytes: &Vec<u8>| {
        let is_valid = ty.dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        is_valid && Some(bytes.len()) == ty.bytes()
    };
    match bytes.filter(fits) {
        Some(bytes) => Ok(Literal::from_bytes(ty, bytes)),
        None => Err(Error::mismatch(format!("a constant is no {ty}"))),
    }
}
