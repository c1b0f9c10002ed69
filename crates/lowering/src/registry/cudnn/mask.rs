//! A mask in the cheapest way that cuDNN takes it, and the queries that see no key.
//!
//! What cuDNN gives for such a blind query is not defined. So it is let see some key, and gets the
//! values' mean afterwards, as it does from the body.

use super::Sizes;
use crate::registry::masks::{band_of, is_even, is_prefix, within};
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, MaskKind, Range, ReduceOp, Type, Var};

/// The logarithm of a blind query's sum of powers.
const BLIND: f64 = f32::MIN as f64;
/// With this logarithm a query gives every key a share of zero. It can be doubled without overflow.
const NO_SHARES: f64 = 1e30;

/// All its arrays have cuDNN's two leading axes, of which one that makes no difference has size 1.
pub(super) struct Mask {
    pub kind: MaskKind,
    /// How many keys a query sees at most, or 0 if there is no window.
    pub window: usize,
    /// `[batch, heads, queries, keys]`.
    pub bias: Option<Var>,
    /// Those of the queries and of the keys, each `i32[batch]`.
    pub lengths: Option<[Var; 2]>,
    /// `[batch, heads, queries]`: whether each sees a key, unless all are known to.
    sees: Option<Var>,
}

impl Mask {
    pub fn of(b: &mut Builder, mask: Var, sizes: &Sizes, dtype: DType) -> Mask {
        let queries = sizes.queries as isize;
        let keys = sizes.keys as isize;
        let (band @ [first, last], rest) = band_of(b, mask);
        let causal = last == 0 && first <= 0 && queries == keys;
        let has_window = first > 1 - queries;
        let is_simple = !has_window && (causal || last >= keys - 1);
        let plain = |kind| Mask {
            kind,
            window: 0,
            bias: None,
            lengths: None,
            sees: None,
        };

        let leading = sizes.leading.len();
        match rest {
            None if is_simple => plain(if causal {
                MaskKind::Causal
            } else {
                MaskKind::None
            }),
            None if causal => Mask {
                window: (1 - first) as usize,
                ..plain(MaskKind::Window)
            },
            Some(rest)
                if is_simple
                    && is_prefix(b, rest)
                    && (sizes.split..=leading).all(|axis| is_even(b, rest, axis)) =>
            {
                let (lengths, sees) = padding(b, rest, sizes);
                Mask {
                    lengths: Some(lengths),
                    sees: Some(sees),
                    ..plain(MaskKind::Padding { causal })
                }
            }
            _ => {
                let has_no_blind = rest.is_none() && first <= last.min(keys - queries) && last >= 0;
                let rest = rest.unwrap_or_else(|| b.full_like(mask, 1));
                let rest = smallest(b, rest, sizes);
                let mask = within(b, band, rest);
                let sees = (!has_no_blind).then(|| b.reduce(ReduceOp::Max, mask, &[3]));
                let bias = Some(bias(b, mask, sees, dtype));
                Mask {
                    bias,
                    sees,
                    ..plain(MaskKind::Bias { causal })
                }
            }
        }
    }

    /// `bool[batch, heads, queries, keys]`, from no more than the call is given.
    pub fn as_cudnn_reads_it(&self, b: &mut Builder, sizes: &Sizes) -> Var {
        let [batch, heads] = sizes.folded();
        let shape = [batch, heads, sizes.queries, sizes.keys];
        let rest = match (self.bias, self.lengths) {
            (Some(bias), _) => {
                let is_open = b.compare_scalar(CompareOp::Eq, bias, 0);
                spread(b, is_open, &shape)
            }
            (_, Some([_, lengths])) => before(b, lengths, &shape, 3),
            _ => b.full(&Type::new(DType::Bool, &shape), 1),
        };
        let first = if self.window > 0 {
            1 - self.window as isize
        } else {
            -(sizes.queries as isize)
        };
        let last = if self.kind.is_causal() {
            0
        } else {
            sizes.keys as isize
        };
        within(b, [first, last], rest)
    }

    pub fn mend_results(
        &self,
        b: &mut Builder,
        sizes: &Sizes,
        values: Var,
        [result, logs]: [Var; 2],
    ) -> [Var; 2] {
        let Some(sees) = self.sees else {
            return [result, logs];
        };
        let ty = b.ty(result).clone();
        let [batch, heads] = sizes.folded();
        let mean = sum_over_keys(b, values, sizes);
        let mean = b.convert(mean, ty.dtype);
        let mean = b.repeat(mean, 2, sizes.group);
        let mean = b.reshape(mean, &[batch, heads, sizes.head]);
        let mean = b.repeat(mean, 2, sizes.queries);
        let blind = b.full_like(logs, BLIND);
        [(result, mean), (logs, blind)].map(|(own, other)| where_it_sees(b, sees, own, other))
    }

    /// The logarithms and the result's cotangent, such that blind queries add to no gradient.
    pub fn without_blind_queries(&self, b: &mut Builder, logs: Var, cotangent: Var) -> [Var; 2] {
        let Some(sees) = self.sees else {
            return [logs, cotangent];
        };
        [(logs, NO_SHARES), (cotangent, 0.0)].map(|(own, other)| {
            let other = b.full_like(own, other);
            where_it_sees(b, sees, own, other)
        })
    }

    /// `cotangent` is the result's, with the blind queries' rows.
    pub fn mend_cotangents(
        &self,
        b: &mut Builder,
        sizes: &Sizes,
        cotangent: Var,
        [by_queries, mut by_keys, mut by_values]: [Var; 3],
    ) -> [Var; 3] {
        let ty = b.ty(by_values).clone();
        if let Some([_, lengths]) = self.lengths {
            // cuDNN need not write what lies past a sequence's end.
            let is_inside = before(b, lengths, &ty.shape, 2);
            [by_keys, by_values] = [by_keys, by_values].map(|x| b.mask(is_inside, x));
        }
        if let Some(sees) = self.sees {
            let zeros = b.full_like(cotangent, 0);
            let of_blind = where_it_sees(b, sees, zeros, cotangent);
            let share = sum_over_keys(b, of_blind, sizes);
            let share = b.reshape(share, &[ty.shape[0], ty.shape[1], sizes.group, sizes.head]);
            let share = b.reduce(ReduceOp::Sum, share, &[2]);
            let own = b.widen(by_values);
            let share = b.repeat(share, 2, sizes.keys);
            let total = b.add(own, share);
            by_values = b.convert(total, ty.dtype);
        }
        [by_queries, by_keys, by_values]
    }
}

/// The sum of `x` over its positions, divided by the number of keys, in `f32`.
fn sum_over_keys(b: &mut Builder, x: Var, sizes: &Sizes) -> Var {
    let wide = b.widen(x);
    let sum = b.reduce(ReduceOp::Sum, wide, &[2]);
    b.binary_scalar(BinaryOp::Div, sum, sizes.keys as f64)
}

/// A mask with two leading axes, each of size 1 if the mask is the same all along it.
fn smallest(b: &mut Builder, mask: Var, sizes: &Sizes) -> Var {
    let mut ranges = Range::whole(&b.shape(mask));
    for axes in [0..sizes.split, sizes.split..sizes.leading.len()] {
        if axes.clone().all(|axis| is_even(b, mask, axis)) {
            ranges[axes].fill(Range::new(0, 1));
        }
    }
    let part = b.slice(mask, ranges);
    sizes.fold(b, part)
}

/// The lengths that cuDNN takes, and which queries see a key.
fn padding(b: &mut Builder, prefix: Var, sizes: &Sizes) -> ([Var; 2], Var) {
    let [batch, _] = sizes.folded();
    let mut ranges = Range::whole(&b.shape(prefix));
    ranges[sizes.split..=sizes.leading.len()].fill(Range::new(0, 1));
    let rows = b.slice(prefix, ranges);
    let rows = b.reshape(rows, &[batch, sizes.keys]);
    let ones = b.convert(rows, DType::I32);
    let lengths = b.reduce(ReduceOp::Sum, ones, &[1]);

    let sees = b.compare_scalar(CompareOp::Gt, lengths, 0);
    let sees = b.reshape(sees, &[batch, 1, 1]);
    let of_keys = b.binary_scalar(BinaryOp::Max, lengths, 1);
    let of_queries = b.full_like(lengths, sizes.queries);
    ([of_queries, of_keys], sees)
}

fn bias(b: &mut Builder, mut mask: Var, sees: Option<Var>, dtype: DType) -> Var {
    if let Some(sees) = sees {
        let all = b.full_like(mask, 1);
        mask = where_it_sees(b, sees, mask, all);
    }
    // An infinity would give NaN where a whole block of keys is masked. These are JAX's numbers.
    let far_below = if dtype == DType::F16 {
        -32768.0
    } else {
        -(2f64.powi(41))
    };
    let ty = b.ty(mask).with_dtype(dtype);
    let [open, shut] = [0.0, far_below].map(|value| b.full(&ty, value));
    b.select(mask, open, shut)
}

fn where_it_sees(b: &mut Builder, sees: Var, own: Var, other: Var) -> Var {
    let sees = spread(b, sees, &b.shape(own));
    b.select(sees, own, other)
}

/// `x` along the first axes of `shape`, and repeated along those where it has size 1.
fn spread(b: &mut Builder, x: Var, shape: &[usize]) -> Var {
    let own = b.shape(x);
    let axes = Vec::from_iter((0..own.len()).filter(|&axis| own[axis] > 1));
    let squeezed = b.reshape(x, &Vec::from_iter(axes.iter().map(|&axis| own[axis])));
    b.broadcast(squeezed, shape, &axes)
}

/// Whether each position along `axis` comes before its sequence's length.
fn before(b: &mut Builder, lengths: Var, shape: &[usize], axis: usize) -> Var {
    let positions = b.iota(DType::I32, shape, axis);
    let lengths = b.broadcast(lengths, shape, &[0]);
    b.compare(CompareOp::Lt, positions, lengths)
}
