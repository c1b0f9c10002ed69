//! Matmuls by a quantised matrix.

use super::Site;
use super::view::View;
use traxel_ir::{Builder, CallKind, Checkpoint, DType, Op, Precision, Var};
use traxel_kernels::QuantizedProduct;

/// The axes of one matrix's codes: its tiles, its words and its lanes.
const RANK: usize = 3;

/// One of any size, if the whole batch shares the matrix.
pub(super) fn product(site: &mut Site) -> Option<Vec<Var>> {
    let &CallKind::Quantized {
        transposed,
        precision,
        ..
    } = site.kind()?
    else {
        return None;
    };
    let b = &*site.b;
    let (&x, parts) = site.args.split_last()?;
    let stored = parts.iter().map(|&part| shared(b, part));
    let stored = stored.collect::<Option<Vec<_>>>()?;
    let [.., tiles, words, lanes] = b.shape(parts[0])[..] else {
        return None;
    };
    let [.., groups, _] = b.shape(parts[1])[..] else {
        return None;
    };
    let Op::Call(call) = site.op else {
        return None;
    };
    let with_inputs = match transposed {
        true => &call.body.result_types()[0],
        false => b.ty(x),
    };
    let inputs = *with_inputs.shape.last()?;
    let dtype = b.ty(stored[1]).dtype;
    let have_one_type = stored[1..].iter().all(|&it| b.ty(it).dtype == dtype);
    if b.ty(x).dtype != DType::F32 || dtype.widened() != DType::F32 || !have_one_type {
        return None;
    }
    let kernel = QuantizedProduct {
        inputs,
        outputs: tiles * lanes,
        bits: 32 * words / inputs,
        group: inputs / groups,
        format: super::products::format(dtype),
        transposed: transposed.into(),
        rounds: (precision != Precision::F32).into(),
    };
    site.call(kernel, &[&[x], &stored[..]].concat())
}

/// The call's body, behind a barrier. XLA would otherwise dequantise a matrix once for its product
/// and its gradient, and so keep a whole model in floats between the two.
pub(super) fn apart(site: &mut Site) -> Option<Vec<Var>> {
    let (Op::Call(call), CallKind::Quantized { .. }) = (site.op, site.kind()?) else {
        return None;
    };
    let barred = Checkpoint {
        body: call.body.clone(),
        recomputed: true,
    };
    Some(site.b.apply(Op::Checkpoint(barred), site.args))
}

/// The array behind one of the matrix's parts, if the batch only repeats it.
fn shared(b: &Builder, part: Var) -> Option<Var> {
    let view = View::behind(b, part, true);
    let rank = b.ty(part).rank();
    let batch = rank.checked_sub(RANK)?;
    let own = view.merged(&Vec::from_iter(batch..rank))?;
    let is_repeated = view.runs(0..batch).iter().all(|run| run.1 == 0);
    (is_repeated && own == (b.ty(view.stored).count(), 1)).then_some(view.stored)
}
