//! Identities that hold for every value. For floats `x * 0` is not among them (`x` may be NaN),
//! nor is `x + 0` (`x` may be -0).

use super::fold::Folder;
use crate::{BinaryOp, Builder, Dims, Literal, Op, Padding, Range, Scalar, Type, UnaryOp, Var};

impl Folder {
    /// A value that equals `op args` and takes less to compute.
    pub(super) fn identity(&mut self, b: &mut Builder, op: &Op, args: &[Var]) -> Option<Var> {
        let &x = args.first()?;
        if let Op::Binary(op) = op {
            return self.arithmetic(*op, x, args[1]);
        }
        if let (Op::Select, &[_, on_true, on_false]) = (op, args) {
            let takes_first = on_true == on_false || self.splat(x)?.to_vec::<bool>()[0];
            return Some(if takes_first { on_true } else { on_false });
        }
        if changes_nothing(b, op, args) {
            Some(x)
        } else {
            self.chain(b, op, x)
        }
    }

    fn arithmetic(&self, op: BinaryOp, x: Var, y: Var) -> Option<Var> {
        let is = |var, value: Scalar| {
            self.splat(var)
                .is_some_and(|splat| *splat == Literal::scalar(splat.ty().dtype, value))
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
        if is(y, neutral) {
            return Some(x);
        }
        (commutes && is(x, neutral)).then_some(y)
    }

    /// `op x` straight from the operand of the op that made `x`.
    fn chain(&mut self, b: &mut Builder, op: &Op, x: Var) -> Option<Var> {
        let (inner, source) = self.origin(x)?;
        let is_involution = matches!(op, Op::Unary(UnaryOp::Neg | UnaryOp::Not) | Op::Reverse(_));
        if is_involution && *op == inner {
            return Some(source);
        }
        let keeps_count = b.ty(x).count() == b.ty(source).count();
        let merged = merged(op, &inner, keeps_count)?;
        Some(self.add(b, merged, &[source])[0])
    }
}

/// Whether `op` gives its first operand as it is.
fn changes_nothing(b: &Builder, op: &Op, args: &[Var]) -> bool {
    let Type { dtype, shape } = b.ty(args[0]);
    let counts = |ranges: &[Range]| ranges.iter().map(Range::count).collect::<Dims>();
    matches!(op, Op::Convert(to) | Op::Bitcast(to) if to == dtype)
        || matches!(op, Op::Broadcast { shape: to, .. } | Op::Reshape(to) if to == shape)
        || matches!(op, Op::Transpose(permutation) if permutation.is_sorted())
        || matches!(op, Op::Reverse(axes) if axes.iter().all(|&axis| shape[axis] <= 1))
        || matches!(op, Op::Slice(ranges) if counts(ranges) == *shape)
        || matches!(op, Op::Pad(padding) if padding.iter().all(|it| *it == Padding::default()))
        || matches!((op, args), (Op::Concat(_), [_]))
}

/// The one op that does `inner` and then `outer`. If it `keeps_count`, `inner` repeats no element.
fn merged(outer: &Op, inner: &Op, keeps_count: bool) -> Option<Op> {
    let through = |outer: &[usize], inner: &[usize]| -> Dims {
        inner.iter().map(|&axis| outer[axis]).collect()
    };
    if let (Op::Reshape(_), Op::Reshape(_) | Op::Broadcast { .. }) = (outer, inner) {
        return keeps_count.then(|| outer.clone());
    }
    if let (Op::Transpose(outer), Op::Transpose(inner)) = (outer, inner) {
        return Some(Op::Transpose(through(inner, outer)));
    }
    let Op::Broadcast { shape, axes } = inner else {
        return None;
    };
    if let Op::Broadcast { shape, axes: outer } = outer {
        return Some(Op::Broadcast {
            shape: shape.clone(),
            axes: through(outer, axes),
        });
    }
    let Op::Transpose(permutation) = outer else {
        return None;
    };
    let moved = |axis| permutation.iter().position(|other| other == axis);
    let axes = axes.iter().map(moved).collect::<Option<Dims>>()?;
    let shape = through(shape, permutation);
    axes.is_sorted().then_some(Op::Broadcast { shape, axes })
}
