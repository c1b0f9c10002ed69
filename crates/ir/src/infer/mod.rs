//! The typing rules: what each op needs of its operands, and what it gives.
//!
//! Users see these messages, and they are all that stands between a bad shape and an abort in XLA.

mod control;
mod products;
mod shapes;

use crate::{DType, Domain, Error, Op, Result, Type};
use smallvec::{SmallVec, smallvec};

/// The types of `op`'s results, or why it cannot take operands of these types.
pub fn infer(op: &Op, args: &[&Type]) -> Result<SmallVec<[Type; 1]>> {
    let check = Checker { op, args };
    let result = match op {
        Op::Constant(literal) => check.operands::<0>().map(|_| literal.ty().clone())?,
        Op::Iota { ty, axis } => {
            check.operands::<0>()?;
            check.domain(Domain::Real, ty)?;
            check.axes(&[*axis], ty.rank())?;
            ty.clone()
        }
        Op::Unary(op) => check.elementwise::<1>(op.domain())?,
        Op::Binary(op) => check.elementwise::<2>(op.domain())?,
        Op::Compare(op) => check.elementwise::<2>(op.domain())?.with_dtype(DType::Bool),
        Op::StopGradient => check.elementwise::<1>(Domain::Any)?,
        Op::Convert(dtype) => {
            let x = check.elementwise::<1>(Domain::Any)?;
            let fits = x.dtype.is_complex() == dtype.is_complex();
            check.require(fits, || "cannot go between real and complex numbers".into())?;
            x.with_dtype(*dtype)
        }
        Op::Complex => {
            let x = check.elementwise::<2>(Domain::Float)?;
            check.require(x.dtype.size() >= 4, || "needs parts of f32 or f64".into())?;
            x.with_dtype(x.dtype.complex())
        }
        Op::Real | Op::Imag => {
            let [z] = check.operands()?;
            check.require(z.dtype.is_complex(), || "needs complex numbers".into())?;
            z.with_dtype(z.dtype.real())
        }
        Op::Bitcast(dtype) => {
            let x = check.elementwise::<1>(Domain::Real)?;
            let fits = Domain::Real.contains(*dtype) && dtype.size() == x.dtype.size();
            check.require(fits, || {
                format!("needs a number type as wide as its operand's, not {dtype}")
            })?;
            x.with_dtype(*dtype)
        }
        Op::Select => {
            let [condition, x, y] = check.operands()?;
            let fits = x == y && *condition == x.with_dtype(DType::Bool);
            check.require(fits, || {
                "needs a bool condition and two choices of its shape".into()
            })?;
            x.clone()
        }
        Op::Broadcast { shape, axes } => check.broadcast(shape, axes)?,
        Op::Reshape(shape) => check.reshape(shape)?,
        Op::Transpose(permutation) => check.transpose(permutation)?,
        Op::Reverse(axes) => {
            let [x] = check.operands()?;
            check.axes(axes, x.rank())?;
            x.clone()
        }
        Op::Slice(ranges) => check.slice(ranges)?,
        Op::Pad(padding) => check.pad(padding)?,
        Op::Concat(axis) => check.concat(*axis)?,
        Op::Gather { axes, sizes } => {
            let [x, indices] = check.operands()?;
            check.blocks(x, indices, axes, sizes)?
        }
        Op::Scatter { op, axes } => check.scatter(*op, axes)?,
        Op::Reduce { op, axes } => check.reduce(*op, axes)?,
        Op::Pool { op, windows } => check.pool(*op, windows)?,
        Op::Dot(dot) => check.dot(dot)?,
        Op::Conv(conv) => check.conv(conv)?,
        Op::Fft(fft) => check.fft(fft)?,
        Op::Collective { op, axis } => check.collective(op, axis.size())?,

        Op::Sort(axis) => return check.sort(*axis).map(Into::into),
        Op::Scan(scan) => return check.scan(scan).map(Into::into),
        Op::While(loop_) => return check.while_loop(loop_).map(Into::into),
        Op::Cond(branches) => return check.cond(branches).map(Into::into),
        Op::Call(call) => return check.call(&call.body, args).map(Into::into),
        Op::Checkpoint(checkpoint) => return check.call(&checkpoint.body, args).map(Into::into),
        Op::Custom(custom) => return check.call(&custom.primal, args).map(Into::into),
        Op::CustomLinear(linear) => {
            check.require(linear.residuals <= args.len(), || "lacks residuals".into())?;
            return Ok(linear.results.clone().into());
        }
        Op::Callback(_) => return Ok(SmallVec::new()),
        Op::Check(messages) => {
            let fits = messages.operands().iter().eq(args.iter().copied());
            check.require(fits, || {
                "needs a code, and the values of its messages".into()
            })?;
            return Ok(SmallVec::new());
        }
        Op::Host(host) => return Ok(host.results.clone().into()),
        Op::Pmap(pmap) => return check.pmap(pmap).map(Into::into),
    };
    Ok(smallvec![result])
}

/// An op and its operands' types, so that every message can name both.
struct Checker<'a> {
    op: &'a Op,
    args: &'a [&'a Type],
}

impl<'a> Checker<'a> {
    fn fail(&self, problem: String) -> Error {
        let error = Error::mismatch(format!("{} {problem}", self.op.name()));
        let types: Vec<_> = self.args.iter().map(|ty| ty.to_string()).collect();
        match types.as_slice() {
            [] => error,
            [only] => error.note(format!("its operand is {only}")),
            [most @ .., last] => {
                error.note(format!("its operands are {} and {last}", most.join(", ")))
            }
        }
    }

    fn require(&self, holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
        if holds {
            Ok(())
        } else {
            Err(self.fail(problem()))
        }
    }

    fn operands<const N: usize>(&self) -> Result<[&'a Type; N]> {
        self.args
            .try_into()
            .map_err(|_| self.fail(format!("takes {N} operands")))
    }

    fn domain(&self, domain: Domain, ty: &Type) -> Result<()> {
        self.require(domain.contains(ty.dtype), || {
            format!("takes {}, not {}", domain.describe(), ty.dtype)
        })
        .map_err(|error| error.help("convert with `cast`"))
    }

    fn one_dtype(&self, domain: Domain, x: &Type, y: &Type) -> Result<()> {
        self.require(x.dtype == y.dtype, || {
            "needs operands of one element type".into()
        })
        .map_err(|error| error.help("convert one with `cast`"))?;
        self.domain(domain, x)
    }

    fn elementwise<const N: usize>(&self, domain: Domain) -> Result<Type> {
        let operands = self.operands::<N>()?;
        let first = operands[0];
        let last = operands[N - 1];
        self.one_dtype(domain, first, last)?;
        self.require(first.shape == last.shape, || {
            "needs operands of one shape".into()
        })?;
        Ok(first.clone())
    }

    /// The axes exist, and none stands twice.
    fn axes(&self, axes: &[usize], rank: usize) -> Result<()> {
        axes.iter().enumerate().try_for_each(|(i, axis)| {
            self.require(*axis < rank, || format!("has no axis {axis} among {rank}"))?;
            self.require(!axes[..i].contains(axis), || {
                format!("is given axis {axis} twice")
            })
        })
    }

    fn ascending_axes(&self, axes: &[usize], rank: usize) -> Result<()> {
        self.axes(axes, rank)?;
        self.require(axes.is_sorted(), || {
            "needs its axes in ascending order".into()
        })
    }

    fn one_per_axis(&self, count: usize, what: &str, x: &Type) -> Result<()> {
        self.require(count == x.rank(), || {
            format!(
                "needs {what} for each of {} axes, but has {count}",
                x.rank()
            )
        })
    }
}
