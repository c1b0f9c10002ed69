//! Attention and its gradient. The part of a mask that is a band, as a causal one is, is never
//! stored.

use super::Site;
use super::masks::{FARTHEST, band_of, within};
use super::view::View;
use traxel_ir::{Builder, CallKind, DType, Dims, Type, Var};
use traxel_kernels::{Attention, FEW_QUERIES};

/// With fewer scores in a head, its blocks would be mostly empty, and storing them costs little.
const LEAST_SCORES: usize = 256;

pub(super) fn attention(site: &mut Site) -> Option<Vec<Var>> {
    let (&CallKind::Attention { drops, scoring }
    | &CallKind::AttentionTangent {
        drops,
        scoring,
        transposed: true,
    }) = site.kind()?
    else {
        return None;
    };
    let ([.., queries, key_size], [.., keys, value_size]) =
        (&site.floats(1)?[..], &site.b.shape(site.args[2])[..])
    else {
        return None;
    };
    let [queries, keys, key_size, value_size] = [*queries, *keys, *key_size, *value_size];
    if !is_worth_a_kernel(queries, keys) && !is_decoding(site, queries, keys) {
        return None;
    }
    let shape = site.b.shape(site.args[3]);
    let b = &mut *site.b;
    let rank = shape.len();
    let is_additive = b.ty(site.args[3]).dtype != DType::Bool;
    let (band, rest) = match is_additive {
        true => ([-FARTHEST, FARTHEST], Some(site.args[3])),
        false => band_of(b, site.args[3]),
    };
    let rest = rest.unwrap_or_else(|| b.full(&Type::new(DType::Bool, &shape), 1));
    let heads: Dims = (0..rank - 2).collect();
    let (stored, masks) = [View::behind(b, rest, false), View::of(b, rest)]
        .into_iter()
        .find_map(|view| {
            let masks = view.batch(&heads).filter(|_| view.strides[rank - 1] <= 1)?;
            Some((view, masks))
        })?;

    // The same mask, from what the kernel is given.
    let mut args = site.args.to_vec();
    if !is_additive {
        args[3] = within(b, band, rest);
    }
    let results = b.apply(site.op.clone(), &args);
    args[3] = stored.stored;
    let mask_strides = [stored.strides[rank - 2], stored.strides[rank - 1]];
    let group = group(b, &args);
    let additive = usize::from(is_additive);
    let kernel = Attention {
        queries,
        keys,
        key_size,
        value_size,
        group,
        masks,
        mask_strides,
        band,
        additive,
        drops: drops.into(),
        scale: scoring.factor(key_size),
        soft_cap: scoring.soft_cap().unwrap_or(0.0),
    };
    Some(site.call_for(kernel, &args, &results))
}

/// How many heads of queries share each head of keys.
pub(super) fn group(b: &Builder, args: &[Var]) -> usize {
    let heads = |x: Var| b.shape(x).iter().rev().skip(2).product::<usize>();
    heads(args[0]) / heads(args[1])
}

pub(super) fn is_worth_a_kernel(queries: usize, keys: usize) -> bool {
    queries >= FEW_QUERIES && has_suitable_size(queries, keys)
}

fn has_suitable_size(queries: usize, keys: usize) -> bool {
    queries * keys >= LEAST_SCORES && queries.max(keys) <= FARTHEST as usize
}

/// Whether it suits the kernel's form for a few queries. Copying the keys or the values for that
/// would cost more than matmuls that read them where they lie.
fn is_decoding(site: &Site, queries: usize, keys: usize) -> bool {
    let is_stored = |&x: &Var| {
        let ty = site.b.ty(x);
        let view = View::around(site.b, x);
        let is_in_order = view.merged(&Vec::from_iter(0..ty.rank())) == Some((ty.count(), 1));
        let stored = site.b.ty(view.stored);
        is_in_order && (stored.dtype, stored.count()) == (ty.dtype, ty.count())
    };
    matches!(site.kind(), Some(CallKind::Attention { drops: false, .. }))
        && has_suitable_size(queries, keys)
        && site.args[1..3].iter().all(is_stored)
}
