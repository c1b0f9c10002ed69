//! Identities that hold for every value. For floats `x * 0` is not among them (`x` may be NaN),
//! nor is `x + 0` (`x` may be -0).

use super::fold::Folder;
use crate::{BinaryOp, Builder, Dims, Literal, Op, Padding, Scalar, UnaryOp, Var};

impl Folder {
    /// A value that equals `op args` and takes less to compute.
    pub(super) fn identity(&mut self, b: &mut Builder, op: &Op, args: &[Var]) -> Option<Var> {
        let &x = args.first()?;
        let unchanged = match op {
            Op::Binary(op) => return self.arithmetic(*op, x, args[1]),
            Op::Select if args[1] == args[2] => return Some(args[1]),
            Op::Select => {
                return Some(args[if self.splat(x)?.to_vec::<bool>()[0] { 1 } else { 2 }]);
            }
            Op::Convert(dtype) | Op::Bitcast(dtype) => b.ty(x).dtype == *dtype,
            Op::Broadcast { shape, .. } | Op::Reshape(shape) => b.ty(x).shape == *shape,
            Op::Transpose(permutation) => permutation.is_sorted(),
            Op::Reverse(axes) => axes.iter().all(|&axis| b.ty(x).shape[axis] <= 1),
            Op::Slice(ranges) => ranges.iter().map(|range| range.count()).eq(b.shape(x)),
            Op::Pad(padding) => padding.iter().all(|padding| *padding == Padding::default()),
            Op::Concat(_) => args.len() == 1,
            _ => false,
        };
        if unchanged { Some(x) } else { self.chain(b, op, x) }
    }

    fn arithmetic(&self, op: BinaryOp, x: Var, y: Var) -> Option<Var> {
        let is = |var, value: Scalar| {
            self.splat(var).is_some_and(|splat| *splat == Literal::scalar(splat.ty().dtype, value))
        };
        let (neutral, commutes) = match op {
            BinaryOp::Add => (Scalar::Complex(-0.0, -0.0), true),
            BinaryOp::Mul => (Scalar::Int(1), true),
            BinaryOp::Div => (Scalar::Int(1), false),
            BinaryOp::Sub | BinaryOp::Shl | BinaryOp::Shr => (Scalar::Int(0), false),
            BinaryOp::Or | BinaryOp::Xor => (Scalar::Int(0), true),
            BinaryOp::And => (Scalar::Int(-1), true),
            BinaryOp::Rem | BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Max | BinaryOp::Min => {
                return None;
            }
        };
        is(y, neutral).then_some(x).or_else(|| (commutes && is(x, neutral)).then_some(y))
    }

    /// `op x` straight from the operand of the op that made `x`.
    fn chain(&mut self, b: &mut Builder, op: &Op, x: Var) -> Option<Var> {
        let (inner, source) = self.origin(x)?;
        let through = |outer: &[usize], inner: &[usize]| -> Dims {
            inner.iter().map(|&axis| outer[axis]).collect()
        };
        let merged = match (op, &inner) {
            (Op::Unary(UnaryOp::Neg | UnaryOp::Not), _) if *op == inner => return Some(source),
            (Op::Reverse(_), _) if *op == inner => return Some(source),
            (Op::Reshape(_), Op::Reshape(_)) => op.clone(),
            (Op::Reshape(_), Op::Broadcast { .. }) if b.ty(x).count() == b.ty(source).count() => {
                op.clone()
            }
            (Op::Transpose(outer), Op::Transpose(inner)) => Op::Transpose(through(inner, outer)),
            (Op::Broadcast { shape, axes: outer }, Op::Broadcast { axes: inner, .. }) => {
                Op::Broadcast { shape: shape.clone(), axes: through(outer, inner) }
            }
            (Op::Transpose(permutation), Op::Broadcast { shape, axes }) => {
                let moved = |axis| permutation.iter().position(|other| other == axis);
                let axes = axes.iter().map(moved).collect::<Option<Dims>>()?;
                let shape = through(shape, permutation);
                axes.is_sorted().then_some(Op::Broadcast { shape, axes })?
            }
            _ => return None,
        };
        Some(self.add(b, merged, &[source])[0])
    }
}
