//! Attention in 16 bits and its gradient, as the calls that XLA hands to cuDNN.
//!
//! cuDNN takes `[batch, heads, positions, size]` with any strides. So each array is read in the
//! order in which it already lies, and none is transposed.

mod config;
mod mask;

use self::mask::Mask;
use super::Site;
use super::attention::{group, is_worth_a_kernel};
use traxel_ir::{Builder, CallKind, DType, Dims, Form, Library, Op, Scoring, Type, Var};

/// The most ops in a row that a transpose is looked for behind.
const DEPTH: usize = 10;

/// The sizes of a call, and how its leading axes become cuDNN's two.
struct Sizes {
    /// The queries' leading axes. Those from `split` on count the heads.
    leading: Dims,
    split: usize,
    group: usize,
    queries: usize,
    keys: usize,
    head: usize,
    /// The factor of the scores.
    scale: f64,
}

impl Sizes {
    fn of(b: &Builder, args: &[Var], scoring: Scoring) -> Option<Sizes> {
        let shape = b.shape(args[0]);
        let of_values = b.shape(args[2]);
        let ([leading @ .., queries, head], &[.., keys, value_size]) = (&shape[..], &of_values[..])
        else {
            return None;
        };
        let group = group(b, args);
        // A layer's heads are `[keys' heads, group]`, after its batch.
        let axes_of_heads = if group > 1 && leading.len() > 2 { 2 } else { 1 };
        let split = leading.len().saturating_sub(axes_of_heads);
        let leading = leading.into();
        let queries = *queries;
        let head = *head;
        (head == value_size).then_some(Sizes {
            leading,
            split,
            group,
            queries,
            keys,
            head,
            scale: scoring.factor(head),
        })
    }

    /// `x`, with two leading axes.
    fn fold(&self, b: &mut Builder, x: Var) -> Var {
        let shape = b.shape(x);
        let (leading, rest) = shape.split_at(self.leading.len());
        let (batch, heads) = leading.split_at(self.split);
        b.reshape(
            x,
            &[&[batch.iter().product(), heads.iter().product()], rest].concat(),
        )
    }

    /// cuDNN's batch and its heads of queries.
    fn folded(&self) -> [usize; 2] {
        let (batch, heads) = self.leading.split_at(self.split);
        [batch, heads].map(|axes| axes.iter().product())
    }
}

pub(super) fn attention(site: &mut Site) -> Option<Vec<Var>> {
    let (gradient, scoring) = match *site.kind()? {
        CallKind::Attention {
            drops: false,
            scoring,
        } => (false, scoring),
        CallKind::AttentionTangent {
            drops: false,
            scoring,
            transposed: true,
        } => (true, scoring),
        _ => return None,
    };
    let args = site.args;
    let dtype = site.b.ty(site.args[0]).dtype;
    let sizes = Sizes::of(site.b, args, scoring)?;
    // XLA's call has no soft cap, and a fused softmax may take its maximum before it scales.
    if scoring.soft_cap().is_some() || sizes.scale <= 0.0 {
        return None;
    }
    let largest_head = match site.libraries.capability[0] {
        9.. => 256,
        8 => 128,
        _ => return None,
    };
    let suits = dtype.size() == 2 && sizes.head.is_multiple_of(8) && sizes.head <= largest_head;
    let is_additive = site.b.ty(args[3]).dtype != DType::Bool;
    if !suits || is_additive || !is_worth_a_kernel(sizes.queries, sizes.keys) {
        return None;
    }

    let mask = Mask::of(site.b, args[3], &sizes, dtype);
    let is_odd = !sizes.queries.is_multiple_of(2) || !sizes.keys.is_multiple_of(2);
    let grouped = sizes.group > 1;
    let form = Form::Attention {
        dtype,
        head: sizes.head,
        mask: mask.kind,
        grouped,
        gradient,
    };
    // cuDNN takes no bias of odd size in its form for training, which gives the logarithms too.
    if !site.libraries.allow(form) || (mask.bias.is_some() && is_odd) {
        return None;
    }

    let Op::Call(call) = site.op else { return None };
    let results = match gradient {
        false => forward(site, form, &sizes, &mask),
        true => backward(site, form, &sizes, &mask),
    };
    let unfolded = results.into_iter().zip(call.body.result_types());
    Some(
        unfolded
            .map(|(y, ty)| site.b.reshape(y, &ty.shape))
            .collect(),
    )
}

fn forward(site: &mut Site, form: Form, sizes: &Sizes, mask: &Mask) -> Vec<Var> {
    let b = &mut *site.b;
    let args = site.args;
    let interleaved = [0, 1, 2].map(|at| is_interleaved(b, args[at], DEPTH));
    let [queries, keys, values] = [0, 1, 2].map(|at| sizes.fold(b, args[at]));
    let given = [(0, queries), (1, keys), (2, values)];
    let meant = meaning(site, sizes, mask, &given);

    let b = &*site.b;
    let mut operands = Vec::from_iter(given.iter().map(|&(at, x)| (x, order(interleaved[at]))));
    operands.extend(
        mask.bias
            .iter()
            .chain(mask.lengths.iter().flatten())
            .map(|&x| plain(b, x)),
    );
    let results = vec![(meant[0], order(interleaved[0])), plain(b, meant[1])];
    let name = match mask.bias {
        Some(_) => "__cudnn$fmhaScaleBiasSoftmax",
        None => "__cudnn$fmhaSoftmax",
    };
    let results = call(
        site,
        name,
        form,
        config::of(form, sizes, mask),
        operands,
        results,
    );
    mask.mend_results(site.b, sizes, values, [results[0], results[1]])
        .into()
}

fn backward(site: &mut Site, form: Form, sizes: &Sizes, mask: &Mask) -> Vec<Var> {
    let b = &mut *site.b;
    let args = site.args;
    let interleaved = [0, 1, 2, 6].map(|at| is_interleaved(b, args[at], DEPTH));
    // XLA tells cuDNN that the result lies as its cotangent does.
    let outer = order(interleaved[0] || interleaved[3]);
    let [queries, keys, values, result, logs, whole] =
        [0, 1, 2, 4, 5, 6].map(|at| sizes.fold(b, args[at]));
    let [logs, cotangent] = mask.without_blind_queries(b, logs, whole);
    let given = [
        (0, queries),
        (1, keys),
        (2, values),
        (4, result),
        (5, logs),
        (6, cotangent),
    ];
    let meant = meaning(site, sizes, mask, &given);

    let b = &*site.b;
    let mut operands = Vec::from_iter(
        given[..3]
            .iter()
            .map(|&(at, x)| (x, order(interleaved[at]))),
    );
    operands.extend([plain(b, logs), (cotangent, outer.clone())]);
    operands.extend(mask.bias.map(|x| plain(b, x)));
    operands.push((result, outer.clone()));
    operands.extend(mask.lengths.iter().flatten().map(|&x| plain(b, x)));
    let results = meant.into_iter().map(|y| (y, outer.clone())).collect();
    let name = match mask.bias {
        Some(_) => "__cudnn$fmhaScaleBiasSoftmaxBackward",
        None => "__cudnn$fmhaSoftmaxBackward",
    };
    let results = call(
        site,
        name,
        form,
        config::of(form, sizes, mask),
        operands,
        results,
    );
    mask.mend_cotangents(site.b, sizes, whole, [results[0], results[1], results[2]])
        .into()
}

/// What cuDNN computes: the instruction itself, on the arrays that stand for the operands at these
/// places.
fn meaning(site: &mut Site, sizes: &Sizes, mask: &Mask, given: &[(usize, Var)]) -> Vec<Var> {
    let b = &mut *site.b;
    let mut args = site.args.to_vec();
    let mask = (3, mask.as_cudnn_reads_it(b, sizes));
    for &(at, x) in given.iter().chain([&mask]) {
        args[at] = b.reshape(x, &b.shape(args[at]));
    }
    b.apply(site.op.clone(), &args)
        .into_iter()
        .map(|y| sizes.fold(b, y))
        .collect()
}

/// An array, and its axes in memory from the innermost out.
type LaidOut = (Var, Dims);

fn call(
    site: &mut Site,
    name: &'static str,
    form: Form,
    config: String,
    operands: Vec<LaidOut>,
    results: Vec<LaidOut>,
) -> Vec<Var> {
    let (inputs, operands): (Vec<_>, _) = operands.into_iter().unzip();
    let (meant, mut results): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    // XLA gives the library its workspace as one more result, and sets its size.
    let mut finish = Builder::new();
    let kept = finish.params(site.b.types(&meant));
    finish.param(Type::new(DType::U8, &[0]));
    results.push([0][..].into());
    let finish = finish.finish(kept);
    let library = Library {
        form,
        config: Some(config),
        operands,
        results,
        finish,
    };
    site.call_library(name, library, &inputs, &meant)
}

fn plain(b: &Builder, x: Var) -> LaidOut {
    (x, (0..b.ty(x).rank()).rev().collect())
}

fn order(is_interleaved: bool) -> Dims {
    Dims::from_buf(if is_interleaved {
        [3, 1, 2, 0]
    } else {
        [3, 2, 1, 0]
    })
}

/// Whether `x` comes from an array that has all the heads of a position together, as a projection
/// gives them.
fn is_interleaved(b: &Builder, x: Var, depth: usize) -> bool {
    let rank = b.ty(x).rank();
    let Some((op, args)) = b.origin(x).filter(|_| depth > 0 && rank > 2) else {
        return false;
    };
    if matches!(op, Op::Transpose(order) if order[rank - 2] != rank - 2) {
        return true;
    }
    let sets_its_layout = matches!(op, Op::Dot(_) | Op::Broadcast { .. })
        || matches!(op, Op::Call(call) if !matches!(call.kind, CallKind::Sharded { .. }));
    !sets_its_layout && args.iter().any(|&x| is_interleaved(b, x, depth - 1))
}
