//! Attention and its gradient.

use super::Site;
use super::products::View;
use traxel_ir::{CallKind, Dims, Var};
use traxel_kernels::Attention;

/// With fewer scores in a head, its blocks would be mostly empty, and storing them costs little.
const LEAST_SCORES: usize = 256;
const LEAST_QUERIES: usize = 8;

pub(super) fn attention(site: &mut Site) -> Option<Vec<Var>> {
    matches!(site.kind()?, CallKind::Attention | CallKind::AttentionTangent { transposed: true })
        .then_some(())?;
    let ([.., queries, key_size], [.., keys, value_size]) =
        (&site.floats(1)?[..], &site.b.shape(site.args[2])[..])
    else {
        return None;
    };
    let [queries, keys, key_size, value_size] = [*queries, *keys, *key_size, *value_size];
    if queries < LEAST_QUERIES || queries * keys < LEAST_SCORES {
        return None;
    }
    let (mask, heads): (_, Dims) =
        (site.args[3], (0..site.b.ty(site.args[3]).rank() - 2).collect());
    let views = [View::behind(site.b, mask, false), View::of(site.b, mask)];
    let (mask, masks) = views.into_iter().find_map(|view| {
        let masks = view.batch(&heads).filter(|_| view.strides[heads.len() + 1] == 1)?;
        Some((view, masks))
    })?;
    let inputs = [&site.args[..3], &[mask.stored], &site.args[4..]].concat();
    let mask_stride = mask.strides[heads.len()];
    site.call(Attention { queries, keys, key_size, value_size, masks, mask_stride }, &inputs)
}
