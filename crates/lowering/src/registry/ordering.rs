//! Sorts, and the largest of each row.

use super::Site;
use traxel_ir::{CallKind, DType, Op, Var};
use traxel_kernels::{Key, Sort, TopK};

/// The first operand's type, if every operand has 32 bits and any position fits in as many.
fn key(site: &Site) -> Option<Key> {
    let fits =
        |&x: &Var| site.b.ty(x).dtype.size() == 4 && u32::try_from(site.b.ty(x).count()).is_ok();
    site.args
        .iter()
        .all(fits)
        .then(|| match site.b.ty(site.args[0]).dtype {
            DType::F32 => Key::F32,
            DType::I32 => Key::I32,
            _ => Key::U32,
        })
}

pub(super) fn sort(site: &mut Site) -> Option<Vec<Var>> {
    let &Op::Sort(axis) = site.op else {
        return None;
    };
    let key = key(site)?;
    let shape = site.b.shape(site.args[0]);
    let last = shape.len() - 1;
    let rows: Vec<_> = site
        .args
        .iter()
        .map(|&x| site.b.move_axis(x, axis, last))
        .collect();
    let sorted = site.b.apply(Op::Sort(last), &rows);
    let sorted = site.call_for(
        Sort {
            length: shape[axis],
            key,
        },
        &rows,
        &sorted,
    );
    Some(
        sorted
            .into_iter()
            .map(|y| site.b.move_axis(y, last, axis))
            .collect(),
    )
}

pub(super) fn top_k(site: &mut Site) -> Option<Vec<Var>> {
    let (Op::Call(call), CallKind::TopK) = (site.op, site.kind()?) else {
        return None;
    };
    let count = *call.body.result_types()[0]
        .shape
        .last()
        .filter(|&&count| count > 0)?;
    let length = *site.b.shape(site.args[0]).last()?;
    site.call(
        TopK {
            length,
            key: key(site)?,
            count,
        },
        site.args,
    )
}

/// Keeps the call, for which HLO has an op.
pub(super) fn xla_top_k(site: &mut Site) -> Option<Vec<Var>> {
    let (Op::Call(call), CallKind::TopK) = (site.op, site.kind()?) else {
        return None;
    };
    let is_kept = site.floats(1).is_some() && call.body.result_types()[0].count() > 0;
    is_kept.then(|| site.b.apply(site.op.clone(), site.args))
}
