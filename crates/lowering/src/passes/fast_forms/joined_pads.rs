//! Joins the parts of a split array's gradient.
//!
//! Reverse mode pads each part with zeros and adds them all. XLA then tests every element against
//! every part's bounds, without vectors. A sum of parts that lie side by side is a concatenation.

use traxel_ir::{BinaryOp, Builder, DType, Op, Padding, Var};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    // Parts in 16 bits are summed in `f32`, so the sum is rounded again as it is joined.
    if let Op::Convert(dtype) = *op
        && let (&Op::Concat(axis), parts) = b.origin(args[0])?
        && dtype != dtype.widened()
    {
        let mut parts = parts.to_vec();
        for part in &mut parts {
            *part = narrowed(b, *part, dtype);
        }
        return Some(vec![b.concat(&parts, axis)]);
    }
    if *op != Op::Binary(BinaryOp::Add) {
        return None;
    }
    let dtype = b.ty(args[0]).dtype;
    let mut parts = [part(b, args[0])?, part(b, args[1])?];
    parts.sort_by_key(|(_, _, padding)| padding.low);
    let [(first, axis, before), (second, other, after)] = parts;
    if axis != other || before.low + b.ty(first).shape[axis] != after.low {
        return None;
    }
    let pieces = |x: Var| {
        if let Some((&Op::Concat(along), pieces)) = b.origin(x)
            && along == axis
        {
            return pieces.to_vec();
        }
        vec![x]
    };
    let pieces = [pieces(first), pieces(second)].concat();
    let pieces = Vec::from_iter(pieces.into_iter().map(|x| b.convert(x, dtype)));
    let joined = b.concat(&pieces, axis);
    let mut padding = vec![Padding::default(); b.ty(joined).rank()];
    padding[axis] = Padding {
        high: after.high,
        ..before
    };
    Some(vec![b.pad(joined, padding, 0)])
}

/// What `x` is widened from, or else `x`.
fn unwidened(b: &Builder, x: Var) -> Var {
    if let Some((&Op::Convert(dtype), &[narrow])) = b.origin(x)
        && b.ty(narrow).dtype.widened() == dtype
    {
        return narrow;
    }
    x
}

fn narrowed(b: &mut Builder, x: Var, dtype: DType) -> Var {
    b.convert(unwidened(b, x), dtype)
}

/// If `x` is an array with zeros around it along one axis: that array, the axis and its padding.
fn part(b: &Builder, x: Var) -> Option<(Var, usize, Padding)> {
    let x = unwidened(b, x);
    let (Op::Pad(padding), &[inner, value]) = b.origin(x)? else {
        return None;
    };
    let mut padded = (0..padding.len()).filter(|&axis| padding[axis] != Padding::default());
    let (Some(axis), None) = (padded.next(), padded.next()) else {
        return None;
    };
    let is_zero = b.constant(value)?.get(0).to_f64() == 0.0;
    (is_zero && padding[axis].interior == 0).then_some((inner, axis, padding[axis]))
}
