//! Short ways for rewrites to add common instructions. Those that would change nothing add nothing.

use crate::{BinaryOp, Builder, CompareOp, DType, Dims, Literal, Op, Padding, Range, ReduceOp};
use crate::{Scalar, Type, UnaryOp, Var, dims_except};

#[allow(missing_docs)]
impl Builder {
    pub fn shape(&self, x: Var) -> Dims {
        self.ty(x).shape.clone()
    }

    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Var {
        self.emit(Op::Constant(Literal::scalar(dtype, value)), &[])
    }

    pub fn full(&mut self, ty: &Type, value: impl Into<Scalar>) -> Var {
        let scalar = self.scalar(ty.dtype, value);
        self.broadcast(scalar, &ty.shape, &[])
    }

    pub fn full_like(&mut self, x: Var, value: impl Into<Scalar>) -> Var {
        self.full(&self.ty(x).clone(), value)
    }

    pub fn iota(&mut self, dtype: DType, shape: &[usize], axis: usize) -> Var {
        self.emit(
            Op::Iota {
                ty: Type::new(dtype, shape),
                axis,
            },
            &[],
        )
    }

    pub fn unary(&mut self, op: UnaryOp, x: Var) -> Var {
        self.emit(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, x: Var, y: Var) -> Var {
        self.emit(Op::Binary(op), &[x, y])
    }

    /// `x op value`.
    pub fn binary_scalar(&mut self, op: BinaryOp, x: Var, value: impl Into<Scalar>) -> Var {
        let y = self.full_like(x, value);
        self.binary(op, x, y)
    }

    pub fn add(&mut self, x: Var, y: Var) -> Var {
        self.binary(BinaryOp::Add, x, y)
    }

    pub fn sub(&mut self, x: Var, y: Var) -> Var {
        self.binary(BinaryOp::Sub, x, y)
    }

    pub fn mul(&mut self, x: Var, y: Var) -> Var {
        self.binary(BinaryOp::Mul, x, y)
    }

    pub fn div(&mut self, x: Var, y: Var) -> Var {
        self.binary(BinaryOp::Div, x, y)
    }

    pub fn compare(&mut self, op: CompareOp, x: Var, y: Var) -> Var {
        self.emit(Op::Compare(op), &[x, y])
    }

    /// `x op value`.
    pub fn compare_scalar(&mut self, op: CompareOp, x: Var, value: impl Into<Scalar>) -> Var {
        let y = self.full_like(x, value);
        self.compare(op, x, y)
    }

    pub fn select(&mut self, condition: Var, on_true: Var, on_false: Var) -> Var {
        self.emit(Op::Select, &[condition, on_true, on_false])
    }

    /// `x` where `condition` holds, else zero.
    pub fn mask(&mut self, condition: Var, x: Var) -> Var {
        let zero = self.full_like(x, 0);
        self.select(condition, x, zero)
    }

    fn emit_unless(&mut self, identity: bool, op: Op, x: Var) -> Var {
        if identity { x } else { self.emit(op, &[x]) }
    }

    pub fn convert(&mut self, x: Var, dtype: DType) -> Var {
        self.emit_unless(self.ty(x).dtype == dtype, Op::Convert(dtype), x)
    }

    /// The complex conjugate.
    pub fn conj(&mut self, z: Var) -> Var {
        let [real, imag] = [Op::Real, Op::Imag].map(|part| self.emit(part, &[z]));
        let negated = self.unary(UnaryOp::Neg, imag);
        self.emit(Op::Complex, &[real, negated])
    }

    /// The lower or upper triangle of the last two axes, with the diagonal unless it is `strict`.
    pub fn triangle(&mut self, x: Var, lower: bool, strict: bool) -> Var {
        let shape = self.shape(x);
        let [rows, columns] = [2, 1].map(|back| self.iota(DType::I32, &shape, shape.len() - back));
        let [near, far] = if lower {
            [columns, rows]
        } else {
            [rows, columns]
        };
        let inside = self.compare(
            if strict { CompareOp::Lt } else { CompareOp::Le },
            near,
            far,
        );
        self.mask(inside, x)
    }

    /// `x` in `f32` if it is a 16-bit float.
    pub fn widen(&mut self, x: Var) -> Var {
        self.convert(x, self.ty(x).dtype.widened())
    }

    pub fn broadcast(&mut self, x: Var, shape: &[usize], axes: &[usize]) -> Var {
        let op = Op::Broadcast {
            shape: shape.into(),
            axes: axes.into(),
        };
        self.emit_unless(self.ty(x).shape[..] == *shape, op, x)
    }

    /// `x` repeated along a new axis, inserted before `axis`.
    pub fn repeat(&mut self, x: Var, axis: usize, size: usize) -> Var {
        let ty = self.ty(x).with_axis(axis, size);
        self.broadcast(x, &ty.shape, &dims_except(ty.rank(), &[axis]))
    }

    pub fn reshape(&mut self, x: Var, shape: &[usize]) -> Var {
        self.emit_unless(self.ty(x).shape[..] == *shape, Op::Reshape(shape.into()), x)
    }

    pub fn transpose(&mut self, x: Var, permutation: &[usize]) -> Var {
        self.emit_unless(
            permutation.is_sorted(),
            Op::Transpose(permutation.into()),
            x,
        )
    }

    /// `x` with axis `from` moved so that it is axis `to`.
    pub fn move_axis(&mut self, x: Var, from: usize, to: usize) -> Var {
        let mut permutation = dims_except(self.ty(x).rank(), &[from]);
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    pub fn reverse(&mut self, x: Var, axes: &[usize]) -> Var {
        self.emit_unless(axes.is_empty(), Op::Reverse(axes.into()), x)
    }

    pub fn slice(&mut self, x: Var, ranges: Vec<Range>) -> Var {
        let whole = ranges.iter().map(Range::count).eq(self.shape(x));
        self.emit_unless(whole, Op::Slice(ranges), x)
    }

    /// A slice along one axis.
    pub fn slice_axis(&mut self, x: Var, axis: usize, range: Range) -> Var {
        let mut ranges = Range::whole(&self.shape(x));
        ranges[axis] = range;
        self.slice(x, ranges)
    }

    pub fn pad(&mut self, x: Var, padding: Vec<Padding>, value: impl Into<Scalar>) -> Var {
        if padding.iter().all(|padding| *padding == Padding::default()) {
            return x;
        }
        let value = self.scalar(self.ty(x).dtype, value);
        self.emit(Op::Pad(padding), &[x, value])
    }

    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Var {
        if let [only] = parts {
            *only
        } else {
            self.emit(Op::Concat(axis), parts)
        }
    }

    pub fn reduce(&mut self, op: ReduceOp, x: Var, axes: &[usize]) -> Var {
        self.emit_unless(
            axes.is_empty(),
            Op::Reduce {
                op,
                axes: axes.into(),
            },
            x,
        )
    }
}
