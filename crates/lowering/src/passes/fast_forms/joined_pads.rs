//! Joins the parts of a split array's gradient.
//!
//! Reverse mode pads each part with zeros and adds them all. XLA then tests every element against every
//! part's bounds, without vectors. A sum of parts that lie side by side is a concatenation.

use traxel_ir::{BinaryOp, Builder, Op, Padding, Var};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    (*op == Op::Binary(BinaryOp::Add)).then_some(())?;
    let mut parts = [part(b, args[0])?, part(b, args[1])?];
    parts.sort_by_key(|(_, _, padding)| padding.low);
    let [(first, axis, before), (second, other, after)] = parts;
    (axis == other && before.low + b.ty(first).shape[axis] == after.low).then_some(())?;
    let pieces = |x: Var| {
        if let Some((&Op::Concat(along), pieces)) = b.origin(x)
            && along == axis
        {
            return pieces.to_vec();
        }
        vec![x]
    };
    let joined = b.concat(&[pieces(first), pieces(second)].concat(), axis);
    let mut padding = vec![Padding::default(); b.ty(joined).rank()];
    padding[axis] = Padding { high: after.high, ..before };
    Some(vec![b.pad(joined, padding, 0)])
}

/// If `x` is an array with zeros around it along one axis: that array, the axis and its padding.
fn part(b: &Builder, x: Var) -> Option<(Var, usize, Padding)> {
    let (Op::Pad(padding), &[inner, value]) = b.origin(x)? else { return None };
    let mut padded = padding.iter().enumerate().filter(|it| *it.1 != Padding::default());
    let (axis, &padding) =
        padded.next().filter(|it| it.1.interior == 0 && padded.next().is_none())?;
    (b.constant(value)?.get(0).to_f64() == 0.0).then_some((inner, axis, padding))
}
