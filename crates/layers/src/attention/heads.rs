//! What happens between an attention layer's projections.

use traxel_tracer::{DType, Tensor, attention};

use super::{KeyValues, Rotary};
use crate::refuse;

/// With fewer queries than this, the time goes into reading the keys and values.
const FEW_QUERIES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Heads {
    count: usize,
    pub rotary: Option<Rotary>,
    pub window: Option<usize>,
}

/// Where a query may look.
pub(super) enum Sight<'a> {
    Around(Option<&'a Tensor>),
    Back,
    /// Back, as far as the cache goes.
    Cached(&'a mut KeyValues),
}

impl Heads {
    pub fn new(count: usize) -> Self {
        Self { count, rotary: None, window: None }
    }

    /// How many keys there are, for projections of these widths, if they divide among the heads.
    fn keys(&self, [queries, keys, values]: [usize; 3]) -> Option<usize> {
        let exactly = |whole: usize, part| whole.checked_div(part).filter(|it| it * part == whole);
        let count = exactly(keys, exactly(queries, self.count)?)?;
        exactly(self.count, count).and(exactly(values, count)).map(|_| count)
    }

    #[track_caller]
    pub fn cache(
        &self,
        widths: [usize; 3],
        batch: usize,
        length: usize,
        dtype: DType,
    ) -> KeyValues {
        // Widths that do not divide are refused when the cache is used.
        let count = self.keys(widths).unwrap_or(1);
        let keys = Tensor::zeros([batch, count, length, widths[1] / count], dtype);
        KeyValues::empty(keys, Tensor::zeros([batch, count, length, widths[2] / count], dtype))
    }

    /// From queries, keys and values `[..., positions, heads * size]` to a result of that form.
    pub fn attend(&self, projected: [Tensor; 3], sight: Sight) -> Tensor {
        if let Some(x) = projected.iter().find(|x| x.rank() < 2) {
            let problem = format!("attention needs positions and features, not {:?}", x.shape());
            return refuse(x, problem, "give it `[..., positions, features]`");
        }
        let widths = projected.each_ref().map(|x| x.dim(-1));
        let Some(key_heads) = self.keys(widths) else {
            let problem = format!(
                "queries, keys and values of widths {widths:?} do not suit {} heads",
                self.count
            );
            let help = "the heads must divide the features, and the keys' heads must divide those";
            return refuse(&projected[0], problem, help);
        };
        let apart = |x: &Tensor, count: usize| {
            x.reshape([&x.shape()[..x.rank() - 1], &[count, x.dim(-1) / count]].concat())
                .swap_axes(-2, -3)
        };
        let [queries, keys, values] = &projected;
        let (mut queries, mut keys) = (apart(queries, self.count), apart(keys, key_heads));
        let values = apart(values, key_heads);
        let [mut own, mut seen] = [&queries, &keys].map(|x| Tensor::arange(x.dim(-2)));
        if let Sight::Cached(cache) = &sight {
            if let Some(failed) = cache.misfit(&keys) {
                return failed;
            }
            own += cache.filled().expand_dims([-2, -1]);
            seen = own.clone();
        }
        if let Some(rotary) = &self.rotary {
            (queries, keys) = (rotary.forward(&queries, &own), rotary.forward(&keys, &seen));
        }
        let own = own.expand_dims(-1);
        let y = match sight {
            Sight::Around(mask) => {
                // With the axes of the input, a mask has none for the heads.
                let lacks_heads = |mask: &Tensor| (3..queries.rank()).contains(&mask.rank());
                let mask =
                    mask.map(|it| if lacks_heads(it) { it.expand_dims(-3) } else { it.clone() });
                self.look([queries, keys, values], &own, mask)
            }
            Sight::Back => self.look([queries, keys, values], &own, Some(seen.less_equal(&own))),
            Sight::Cached(cache) => {
                if let Some(failed) = cache.push(&keys, &values) {
                    return failed;
                }
                let [keys, values] = cache.contents().map(|x| x.cast(queries.dtype()));
                let mask = Tensor::arange(keys.dim(-2)).less_equal(&own);
                self.look([queries, keys, values], &own, Some(mask))
            }
        };
        if y.failure().is_some() { y } else { y.swap_axes(-2, -3).flatten(-2) }
    }

    /// Attention within the window and `mask`, by queries at the positions `own`.
    fn look(
        &self,
        [queries, keys, values]: [Tensor; 3],
        own: &Tensor,
        mask: Option<Tensor>,
    ) -> Tensor {
        let near = self.window.map(|window| {
            let (offset, window) =
                (Tensor::arange(keys.dim(-2)) - own, window.min(i32::MAX as usize) as i32);
            offset.less(window) & offset.greater(-window)
        });
        let mask =
            mask.into_iter().chain(near).reduce(|mask, near| match mask.dtype().is_inexact() {
                true => near.select(mask, f64::NEG_INFINITY),
                false => mask.logical_and(near),
            });
        let ([outer @ .., heads, count, size], [.., key_heads, seen, _]) =
            (&queries.shape()[..], &keys.shape()[..])
        else {
            return queries + keys;
        };
        let group = heads / key_heads;
        if group == 1 {
            return attention(&queries, &keys, &values, mask.as_ref());
        }
        let shape = |heads, rows, last| [outer, &[heads, rows, last]].concat();
        if *count >= FEW_QUERIES || keys.shape()[..keys.rank() - 3] != *outer {
            // A group gets an axis of its own, along which its keys and values have size 1.
            let grouped = |x: &Tensor| match x.shape()[..] {
                [ref outer @ .., all, rows, last] if all == *heads => {
                    x.reshape([outer, &[*key_heads, group, rows, last]].concat())
                }
                [.., _, _, _] => x.expand_dims(-3),
                _ => x.clone(),
            };
            // A mask with a number of heads that is neither 1 nor all fails here, as it does with no groups.
            let mask = mask.map(|mask| match mask.shape()[..] {
                [.., own, _, _] if own != 1 && own != *heads => {
                    mask.broadcast_to(shape(*heads, *count, *seen))
                }
                _ => mask,
            });
            let [queries, keys, values] = [&queries, &keys, &values].map(grouped);
            let y = attention(&queries, &keys, &values, mask.as_ref().map(grouped).as_ref());
            return match y.shape()[..] {
                [ref batch @ .., _, _, rows, last] => {
                    y.reshape([batch, &[*heads, rows, last]].concat())
                }
                // It has failed.
                _ => y,
            };
        }
        // A group's queries become rows of one head, which then reads its keys once.
        let joined = |x: &Tensor, last| {
            x.broadcast_to(shape(*heads, *count, last)).reshape(shape(
                *key_heads,
                group * count,
                last,
            ))
        };
        let mask = mask.map(|mask| joined(&mask, *seen));
        let y = attention(&joined(&queries, *size), &keys, &values, mask.as_ref());
        y.reshape(shape(*heads, *count, values.dim(-1)))
    }
}
