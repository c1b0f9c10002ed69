//! Grouped-query attention: Ainslie and others, "GQA" (2023).

use traxel_tracer::{AttentionOptions, Tensor, attention_with};

/// With fewer queries than this, the time goes into reading the keys and values.
const FEW_QUERIES: usize = 8;

/// The options with `f` applied to their mask and to their bias.
pub(super) fn map_masks(
    options: &AttentionOptions,
    f: impl Fn(&Tensor) -> Tensor,
) -> AttentionOptions {
    let mut mapped = options.clone();
    mapped.mask = options.mask.as_ref().map(&f);
    mapped.bias = options.bias.as_ref().map(&f);
    mapped
}

/// Attention in which each head of the keys and values serves a group of the queries' heads.
pub(super) fn grouped_attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    options: &AttentionOptions,
) -> Tensor {
    // Only a failed tensor lacks these axes, and the sum passes its error on.
    let [ref batch @ .., heads, query_count, size] = queries.shape()[..] else {
        return queries + keys;
    };
    let [ref key_batch @ .., key_heads, key_count, _] = keys.shape()[..] else {
        return queries + keys;
    };
    let group = heads / key_heads;
    if group == 1 {
        return attention_with(queries, keys, values, options);
    }
    let shape = |heads, rows, columns| [batch, &[heads, rows, columns]].concat();

    if query_count < FEW_QUERIES && key_batch == batch {
        // A group's queries become rows of one head, which then reads its keys once.
        let as_rows = |x: &Tensor, columns| {
            let whole = x.broadcast_to(shape(heads, query_count, columns));
            whole.reshape(shape(key_heads, group * query_count, columns))
        };
        let options = map_masks(options, |mask| as_rows(mask, key_count));
        let y = attention_with(&as_rows(queries, size), keys, values, &options);
        return y.reshape(shape(heads, query_count, values.dim(-1)));
    }

    // A group gets an axis of its own, along which its keys and values have size 1.
    let with_group_axis = |x: &Tensor| match x.shape()[..] {
        [ref outer @ .., own_heads, rows, columns] if own_heads == heads => {
            x.reshape([outer, &[key_heads, group, rows, columns]].concat())
        }
        [.., _, _, _] => x.expand_dims(-3),
        _ => x.clone(),
    };
    let options = map_masks(options, |mask| match mask.shape()[..] {
        // A mask for neither one head nor all fails here, as it does with no groups.
        [.., own_heads, _, _] if own_heads != 1 && own_heads != heads => {
            mask.broadcast_to(shape(heads, query_count, key_count))
        }
        _ => with_group_axis(mask),
    });
    let [queries, keys, values] = [queries, keys, values].map(with_group_axis);
    let y = attention_with(&queries, &keys, &values, &options);
    match y.shape()[..] {
        [ref outer @ .., _, _, rows, columns] => {
            y.reshape([outer, &[heads, rows, columns]].concat())
        }
        // It has failed.
        _ => y,
    }
}
