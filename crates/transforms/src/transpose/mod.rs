//! Transposition: runs a linear program backwards, from its results' cotangents to its operands'.
//!
//! The program must come from a split, so that each instruction is either linear in all its
//! results or uses no linear value at all.

mod control;
mod fourier;
mod structured;

use traxel_ir::{BinaryOp, Builder, Collective, Error, Instruction, Op, Program, ReduceOp, Result};
use traxel_ir::{ScatterOp, Type, UnaryOp, Var, dims_except};

/// What the backward pass has for a value.
#[derive(Clone, Copy)]
pub(crate) enum Operand {
    /// The value itself: the program is not linear in it.
    Known(Var),
    /// The sum of its cotangents so far; `None` is zero. A sum of several 16-bit ones is in `f32`.
    Linear(Option<Var>),
}

impl Operand {
    fn known(self) -> Option<Var> {
        if let Operand::Known(var) = self {
            Some(var)
        } else {
            None
        }
    }

    fn cotangent(self) -> Option<Var> {
        if let Operand::Linear(sum) = self {
            sum
        } else {
            None
        }
    }
}

/// Adds `program`'s transpose to `b`, and gives each parameter's cotangent; `None` is zero. One
/// that starts from a sum keeps that sum's type.
pub(crate) fn transpose(
    b: &mut Builder,
    program: &Program,
    operands: impl IntoIterator<Item = Operand>,
    cotangents: impl IntoIterator<Item = Option<Var>>,
) -> Result<Vec<Option<Var>>> {
    let mut values = vec![Operand::Linear(None); program.var_count()];
    let mut dtypes = Vec::new();
    for (&param, operand) in program.params().iter().zip(operands) {
        values[param.index()] = operand;
        dtypes.push(
            operand
                .cotangent()
                .map_or(program.ty(param), |sum| b.ty(sum))
                .dtype,
        );
    }
    let outer = b.source.clone();
    let source = |instruction: &Instruction| instruction.source.or(&outer).clone();

    for instruction in program.instructions() {
        let args = instruction
            .args
            .iter()
            .map(|arg| values[arg.index()].known());
        if let Some(args) = args.collect::<Option<Vec<_>>>() {
            b.source = source(instruction);
            let results = b.apply(instruction.op.clone(), &args);
            for (var, result) in instruction.results.iter().zip(results) {
                values[var.index()] = Operand::Known(result);
            }
        }
    }

    b.source = outer.clone();
    for (result, cotangent) in program.results().iter().zip(cotangents) {
        accumulate(b, &mut values[result.index()], cotangent);
    }
    for instruction in program.instructions().iter().rev() {
        b.source = source(instruction);
        let total = |&y: &Var| Some(b.convert(values[y.index()].cotangent()?, program.ty(y).dtype));
        let cotangents: Vec<_> = instruction.results.iter().map(total).collect();
        if cotangents.iter().any(Option::is_some) {
            let mut step = Step {
                b,
                program,
                instruction,
                values: &mut values,
            };
            step.rule(&cotangents)
                .map_err(|error| error.at(&source(instruction)))?;
        }
    }
    b.source = outer;
    let total = |(x, dtype): (&Var, _)| Some(b.convert(values[x.index()].cotangent()?, dtype));
    Ok(program.params().iter().zip(dtypes).map(total).collect())
}

/// A known value in a linear place is a zero, and has no use for a cotangent.
fn accumulate(b: &mut Builder, value: &mut Operand, cotangent: Option<Var>) {
    let (Operand::Linear(total), Some(term)) = (value, cotangent) else {
        return;
    };
    *total = Some(match *total {
        Some(so_far) => {
            let [so_far, term] = [so_far, term].map(|x| b.widen(x));
            b.add(so_far, term)
        }
        None => term,
    });
}

/// The transposition of one instruction. Its methods name operands by their position.
struct Step<'a> {
    b: &'a mut Builder,
    program: &'a Program,
    instruction: &'a Instruction,
    values: &'a mut [Operand],
}

impl<'a> Step<'a> {
    fn ty(&self, operand: usize) -> &'a Type {
        self.program.ty(self.instruction.args[operand])
    }

    fn value(&self, operand: usize) -> Option<Var> {
        self.values[self.instruction.args[operand].index()].known()
    }

    /// The value of an operand in which the op is not linear.
    fn known(&self, operand: usize) -> Result<Var> {
        self.value(operand).ok_or_else(|| self.not_linear())
    }

    /// Of a product's two operands: the position of the linear one, and the value of the other.
    fn factor(&self) -> Result<(usize, Var)> {
        let linear = usize::from(self.value(0).is_some());
        Ok((linear, self.known(1 - linear)?))
    }

    fn not_linear(&self) -> Error {
        Error::unsupported("a custom derivative is not linear in its tangents")
            .note(format!(
                "reverse mode cannot transpose this `{}`",
                self.instruction.op.name()
            ))
            .help(
                "only add tangents, move them and scale them by other values, or use `custom_vjp`",
            )
    }

    fn add(&mut self, operand: usize, cotangent: Option<Var>) {
        accumulate(
            self.b,
            &mut self.values[self.instruction.args[operand].index()],
            cotangent,
        );
    }

    /// Adds to an operand's cotangent, if it is linear.
    fn give(&mut self, operand: usize, cotangent: impl FnOnce(&mut Builder) -> Var) {
        if self.value(operand).is_none() {
            let cotangent = cotangent(self.b);
            self.add(operand, Some(cotangent));
        }
    }

    /// Takes an operand's cotangent so far, for a rule that can add to it in place.
    fn take(&mut self, operand: usize) -> Var {
        let value = &mut self.values[self.instruction.args[operand].index()];
        let so_far = std::mem::replace(value, Operand::Linear(None)).cotangent();
        let ty = self.ty(operand);
        so_far.unwrap_or_else(|| self.b.full(&ty.with_dtype(ty.dtype.widened()), 0))
    }

    /// At least one of `cotangents` is not zero.
    fn rule(&mut self, cotangents: &[Option<Var>]) -> Result<()> {
        let ct = *cotangents.iter().flatten().next().expect("a cotangent");
        let x = self.ty(0);
        match &self.instruction.op {
            Op::StopGradient => self.add(0, Some(ct)),
            Op::Unary(UnaryOp::Neg) => self.give(0, |b| b.unary(UnaryOp::Neg, ct)),
            Op::Binary(BinaryOp::Add) => {
                self.add(0, Some(ct));
                self.add(1, Some(ct));
            }
            Op::Binary(BinaryOp::Sub) => {
                self.add(0, Some(ct));
                self.give(1, |b| b.unary(UnaryOp::Neg, ct));
            }
            Op::Binary(BinaryOp::Mul) => {
                let (side, factor) = self.factor()?;
                self.give(side, |b| b.mul(ct, factor));
            }
            Op::Binary(BinaryOp::Div) => {
                let divisor = self.known(1)?;
                self.give(0, |b| b.div(ct, divisor));
            }
            Op::Select => {
                let condition = self.known(0)?;
                self.give(1, |b| b.mask(condition, ct));
                self.give(2, |b| {
                    let zeros = b.full_like(ct, 0);
                    b.select(condition, zeros, ct)
                });
            }
            Op::Convert(dtype) if dtype.is_inexact() && x.dtype.is_inexact() => {
                self.give(0, |b| b.convert(ct, x.dtype));
            }
            // As in JAX, a complex cotangent acts by its product's real part, with no conjugate.
            Op::Complex => {
                self.give(0, |b| b.emit(Op::Real, &[ct]));
                self.give(1, |b| {
                    let imag = b.emit(Op::Imag, &[ct]);
                    b.unary(UnaryOp::Neg, imag)
                });
            }
            part @ (Op::Real | Op::Imag) => self.give(0, |b| {
                let zeros = b.full_like(ct, 0);
                let parts = if *part == Op::Real {
                    [ct, zeros]
                } else {
                    [zeros, b.unary(UnaryOp::Neg, ct)]
                };
                b.emit(Op::Complex, &parts)
            }),
            Op::Fft(fft) => self.give(0, |b| fourier::transposed(b, fft, ct)),

            Op::Broadcast { shape, axes } => {
                self.give(0, |b| {
                    b.reduce(ReduceOp::Sum, ct, &dims_except(shape.len(), axes))
                });
            }
            Op::Reduce {
                op: ReduceOp::Sum,
                axes,
            } => {
                self.give(0, |b| {
                    b.broadcast(ct, &x.shape, &dims_except(x.rank(), axes))
                });
            }
            Op::Reshape(_) => self.give(0, |b| b.reshape(ct, &x.shape)),
            Op::Transpose(order) => self.give(0, |b| b.transpose(ct, &structured::inverse(order))),
            Op::Reverse(axes) => self.give(0, |b| b.reverse(ct, axes)),
            Op::Slice(ranges) => self.give(0, |b| structured::unslice(b, ct, ranges, &x.shape)),
            Op::Pad(padding) => self.pad(padding, ct),
            Op::Concat(axis) => self.concat(*axis, ct),
            Op::Gather { axes, .. } => self.gather(axes, ct)?,
            Op::Scatter {
                op: op @ (ScatterOp::Set | ScatterOp::Add),
                axes,
            } => {
                self.scatter(*op, axes, ct)?;
            }
            Op::Pool {
                op: ReduceOp::Sum,
                windows,
            } => self.sum_pool(windows, ct),
            Op::Dot(dot) => self.dot(dot, ct)?,
            Op::Conv(conv) => self.conv(conv, ct)?,

            Op::Scan(scan) => self.scan(scan, cotangents)?,
            Op::While(_) => {
                let help = "use `bounded_while_loop`, `scan`, `fori_loop` with fixed bounds, or \
                            forward mode (`jvp`)";
                return Err(
                    Error::unsupported("reverse mode cannot go through `while_loop`")
                        .note("its number of steps is not known ahead, so they cannot be recorded")
                        .help(help),
                );
            }
            Op::Cond(branches) => self.cond(branches, cotangents)?,
            Op::Call(call) => self.linear_call(call, cotangents)?,
            Op::Checkpoint(checkpoint) => self.checkpoint(checkpoint, cotangents)?,
            Op::CustomLinear(linear) => self.custom_linear(linear, cotangents)?,
            Op::Pmap(pmap) => self.pmap(pmap, cotangents)?,
            Op::Collective { op, axis } => {
                let op = match op {
                    Collective::Reduce(ReduceOp::Sum) | Collective::AllToAll => op.clone(),
                    Collective::Gather => Collective::ReduceScatter,
                    Collective::ReduceScatter => Collective::Gather,
                    Collective::Permute(pairs) => {
                        Collective::Permute(pairs.iter().map(|&(from, to)| (to, from)).collect())
                    }
                    Collective::Reduce(_) | Collective::Index => return Err(self.not_linear()),
                };
                self.give(0, |b| {
                    b.emit(
                        Op::Collective {
                            op,
                            axis: axis.clone(),
                        },
                        &[ct],
                    )
                });
            }

            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Convert(_)
            | Op::Bitcast(_)
            | Op::Scatter { .. }
            | Op::Reduce { .. }
            | Op::Pool { .. }
            | Op::Host(_)
            | Op::Sort(_) => return Err(self.not_linear()),
            Op::Constant(_) | Op::Iota { .. } | Op::Custom(_) | Op::Callback(_) | Op::Check(_) => {
                return Err(Error::internal("a split left an op that cannot be linear"));
            }
        }
        Ok(())
    }
}
