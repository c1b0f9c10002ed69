//! Attention's options and the layers' against their formulas in `f64`, and a projected context.

use crate::common::*;
use traxel::layers::{
    Attention, AttentionOptions, Dense, KeyValues, MultiHeadAttention, RmsNorm, Rotary,
    attention_with, dropout,
};
use traxel::{
    DType, Exported, Tensor, Tree, concatenate, eval_shape, grad, jit, nn, random, scan, tree,
};

type Arrays = Vec<Tensor>;

fn made_up(shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    let values = Vec::from_iter((0..count).map(|i| ((i * i + count) as f32).sin()));
    Tensor::new(&values, shape)
}

fn made_up_layer<L: Tree>(new: impl Fn(random::Key) -> L) -> L {
    let shapes = eval_shape(new, random::key(0)).unwrap();
    tree::map(&shapes, |leaf| made_up(leaf.shape()) * 0.3)
}

fn causal(count: usize) -> Tensor {
    Tensor::ones([count, count], DType::Bool).tril(0)
}

/// The definition, step by step. In `f64` no kernel takes it.
fn formula(queries: &Tensor, keys: &Tensor, values: &Tensor, options: &AttentionOptions) -> Tensor {
    let [queries, keys, values] = [queries, keys, values].map(|x| x.cast(DType::F64));
    let scale = options.scale.unwrap_or((queries.dim(-1) as f64).powf(-0.5));
    let mut scores = queries.matmul(&keys.swap_axes(-1, -2)) * scale;
    if let Some(cap) = options.soft_cap {
        scores = (scores / cap).tanh() * cap;
    }
    if let Some(bias) = &options.bias {
        scores += bias;
    }
    if let Some(mask) = &options.mask {
        scores = mask.select(scores, f64::NEG_INFINITY);
    }
    let mut shares = nn::softmax(&scores, -1);
    if let Some((key, rate)) = &options.dropout {
        shares = dropout(key, &shares, *rate);
    }
    shares.matmul(&values).cast(DType::F32)
}

#[track_caller]
fn assert_same_with_gradient<A: Tree + Clone>(
    found: impl Fn(A) -> Tensor,
    expected: impl Fn(A) -> Tensor,
    args: A,
) {
    let with_gradient = |f: &dyn Fn(A) -> Tensor, args: A| {
        let loss = |args| f(args).square().mean(..) * 30;
        (f(args.clone()), grad(loss)(args))
    };
    let both = |args: A| {
        (
            with_gradient(&found, args.clone()),
            with_gradient(&expected, args),
        )
    };
    let (found, expected) = jit(both).call(args).unwrap();
    assert_same(&found, &expected);
}

fn all_options(bias: &Tensor) -> AttentionOptions {
    let options = AttentionOptions::new().scale(0.7).soft_cap(1.5).bias(bias);
    options.dropout(&random::key(3), 0.25)
}

#[test]
fn the_options_and_their_gradients_match_the_formula() {
    start();
    let new = AttentionOptions::new;
    let cases: [&dyn Fn(&Tensor) -> AttentionOptions; 2] =
        [&|bias| new().scale(0.0).bias(bias), &|bias| {
            all_options(bias).mask(&causal(bias.dim(-1)))
        }];
    for options in cases {
        let shapes = [[2, 20, 4], [1, 20, 4], [1, 20, 3], [2, 20, 20]];
        let args = Vec::from(shapes.map(|shape| made_up(&shape)));
        let found = |a: Arrays| attention_with(&a[0], &a[1], &a[2], &options(&a[3]));
        let expected = |a: Arrays| formula(&a[0], &a[1], &a[2], &options(&a[3]));
        assert_same_with_gradient(found, expected, args);
    }
}

#[test]
fn dropping_every_weight_gives_zeros() {
    start();
    let options = AttentionOptions::new().dropout(&random::key(0), 1.0);
    let f = jit(|x: Tensor| attention_with(&x, &x, &x, &options));
    assert_values(&f.call(made_up(&[2, 2])).unwrap(), &[0.0; 4]);
}

#[test]
fn all_the_options_and_their_gradient_are_in_the_kernel() {
    start();
    for dtype in [DType::F32, DType::Bf16, DType::F16] {
        let loss = |[x, bias]: [Tensor; 2]| {
            let options = all_options(&bias).mask(&causal(32));
            attention_with(&x, &x, &x, &options).square().sum(..)
        };
        let args = [[2, 32, 8], [2, 32, 32]].map(|shape| Tensor::placeholder(shape, dtype));
        let hlo = jit(grad(loss)).hlo(&args).unwrap();
        assert_eq!(hlo.matches("\"traxel_attention\"").count(), 2, "{hlo}");
        assert!(
            !hlo.contains("traxel_product") && !hlo.contains(" dot("),
            "{hlo}"
        );
    }
}

#[test]
fn an_exported_function_keeps_the_scale_and_the_cap() {
    start();
    let x = made_up(&[20, 4]);
    let new = AttentionOptions::new;
    for options in [new().scale(2.0), new().soft_cap(0.5)] {
        let f = jit(|x: Tensor| attention_with(&x, &x, &x, &options));
        let loaded = crate::export::reloaded(&Exported::new(&f, &x).unwrap());
        assert_same(&loaded.apply(&x)[0], &formula(&x, &x, &x, &options));
    }
}

#[test]
fn options_out_of_range_are_refused() {
    start();
    let x = made_up(&[3, 2]);
    let new = AttentionOptions::new;
    let key = random::key(0);
    let cases = [
        (new().scale(f64::NAN), "NaN is no scale"),
        (new().scale(1e300), "1e300 is no scale"),
        (new().soft_cap(0.0), "0.0 is no soft cap"),
        (new().soft_cap(f64::INFINITY), "inf is no soft cap"),
        (new().dropout(&key, 1.5), "1.5 is no rate"),
        (new().bias(&causal(3)), "bias is of floats, not bool"),
        (new().bias(&x).dropout(&key, 0.5), "broadcast"),
    ];
    for (options, cause) in cases {
        let result = attention_with(&x, &x, &x, &options);
        assert_says(failure(&result), &[cause, file!(), "help: "]);
    }
}

/// Four heads of 4 features over two of keys, with every setting.
fn grouped() -> MultiHeadAttention {
    let mut layer = made_up_layer(|key| MultiHeadAttention::new(&key, 16, 4, 2));
    layer.query_norm = Some(RmsNorm::from_weights(vector(&[1.5, 0.5, -1.0, 2.0])));
    layer.key_norm = Some(RmsNorm::from_weights(vector(&[0.7, 1.0, 1.3, -0.4])));
    layer.rotary(Rotary::new(100.0)).scale(0.3).soft_cap(2.0)
}

/// What `grouped` computes, with a copy of the keys for each head.
fn by_hand(
    layer: &MultiHeadAttention,
    [x, context]: [&Tensor; 2],
    options: &AttentionOptions,
) -> Tensor {
    let heads = |dense: &Dense, x: &Tensor| {
        let y = dense.forward(x);
        let count = y.dim(2) / 4;
        let y = y.reshape([x.dim(0), x.dim(1), count, 4]).swap_axes(1, 2);
        y.take(&Tensor::arange(4).floor_divide(4 / count), 1)
    };
    let placed = |x: Tensor, norm: &Option<RmsNorm>| {
        let normed = norm.as_ref().unwrap().forward(&x);
        Rotary::new(100.0).forward(&normed, &Tensor::arange(x.dim(2)))
    };
    let queries = placed(heads(&layer.query, x), &layer.query_norm);
    let keys = placed(heads(&layer.key, context), &layer.key_norm);
    let y = formula(&queries, &keys, &heads(&layer.value, context), options);
    layer.output.forward(&y.swap_axes(1, 2).flatten(2))
}

#[test]
fn a_layer_takes_the_options_with_groups_norms_and_a_window() {
    start();
    let layer = grouped().window(7);
    // Three queries are too few for the kernel, and a group's become rows of one head.
    for count in [3, 20] {
        let both = |[x, bias]: [Tensor; 2]| {
            let options = all_options(&bias);
            let found = layer.causal_with(&x, &options);
            let window = causal(count).triu(-6);
            (found, by_hand(&layer, [&x, &x], &options.mask(&window)))
        };
        let args = [made_up(&[2, count, 16]), made_up(&[1, 4, count, count])];
        let (found, expected) = jit(both).call(args).unwrap();
        assert_same(&found, &expected);
    }
}

#[test]
fn a_layers_own_scale_and_cap_hold_in_a_cache_that_grows() {
    start();
    let layer = grouped();
    let x = made_up(&[2, 20, 16]);
    let bias = made_up(&[1, 4, 1, 24]);
    let both = |x: Tensor| {
        let biased = |keys| AttentionOptions::new().bias(&bias.slice(-1, ..keys));
        let mut cache = layer.cache(2, 19, DType::F32);
        let prompt = layer.extend_with(&x.slice(1, ..19), &mut cache, &biased(19));
        cache.grow(24);
        cache.grow(2);
        assert_eq!(cache.capacity(), 24);
        let last = layer.extend_with(&x.slice(1, 19..), &mut cache, &biased(24));
        let options = biased(20).scale(0.3).soft_cap(2.0).mask(&causal(20));
        (
            concatenate([prompt, last], 1),
            by_hand(&layer, [&x, &x], &options),
        )
    };
    let (found, expected) = jit(both).call(x).unwrap();
    assert_same(&found, &expected);
}

#[test]
fn the_fused_layer_has_the_scale_and_the_cap() {
    start();
    let layer = made_up_layer(|key| Attention::new(&key, 4, 1))
        .scale(3.0)
        .soft_cap(0.5);
    let both = |x: Tensor| {
        let [queries, keys, values] = layer.qkv.forward(&x).split(-1);
        let options = AttentionOptions::new().scale(3.0).soft_cap(0.5);
        let expected = layer
            .output
            .forward(&formula(&queries, &keys, &values, &options));
        (layer.forward(&x, None), expected)
    };
    let (found, expected) = jit(both).call(made_up(&[2, 20, 4])).unwrap();
    assert_same(&found, &expected);
}

#[test]
fn a_loop_carries_a_context_that_is_projected_once() {
    start();
    let layer = grouped();
    let tokens = made_up(&[3, 2, 1, 16]);
    let encoded = made_up(&[2, 9, 16]);
    let mask = || Tensor::arange(9).less(Tensor::new(&[9, 5], [2, 1, 1]));
    let both = |[tokens, encoded]: [Tensor; 2]| {
        let options = AttentionOptions::new().mask(&mask());
        let step = |context, token: Tensor| {
            let y = layer.cross_projected(&token, &context, &options);
            (context, y)
        };
        let (context, found) = scan(layer.project_context(&encoded), tokens.clone(), step);
        let options = options
            .scale(0.3)
            .soft_cap(2.0)
            .mask(&mask().expand_dims(1));
        let expected = traxel::map(tokens, |token| {
            by_hand(&layer, [&token, &encoded], &options)
        });
        (context, found, expected)
    };
    let (context, found, expected) = jit(both).call([tokens, encoded]).unwrap();
    assert_same(&found, &expected);

    // Only the keys and the values are kept, with no copies for a group.
    let shapes = Vec::from_iter(tree::leaves(&context).iter().map(|x| x.shape().to_vec()));
    assert_eq!(shapes, [[2, 2, 9, 4]; 2]);
}

#[test]
fn a_context_that_does_not_fit_is_refused() {
    start();
    let layer = grouped();
    let x = made_up(&[2, 3, 16]);
    let other = made_up_layer(|key| MultiHeadAttention::new(&key, 16, 2, 2));
    let cases = [
        (other.project_context(&x), "this layer's `project_context`"),
        (layer.project_context(&made_up(&[16])), "needs positions"),
        (
            layer.project_context(&made_up(&[2, 3, 5])),
            "cannot contract",
        ),
    ];
    for (context, cause) in cases {
        let result = layer.cross_projected(&x, &context, &AttentionOptions::new());
        assert_says(failure(&result), &[cause, file!()]);
    }
}

#[test]
fn a_map_over_single_queries_does_not_repeat_the_keys() {
    start();
    let options = AttentionOptions::new();
    let slopes = |is_mapped: bool| {
        let options = options.clone();
        jit(grad(move |a: Arrays| {
            let attend = |queries: Tensor| attention_with(&queries, &a[1], &a[2], &options);
            let y = match is_mapped {
                true => traxel::vmap(attend)(a[0].expand_dims(1)),
                false => attend(a[0].clone()),
            };
            y.sin().sum(..)
        }))
    };
    let args = vec![made_up(&[24, 10]), made_up(&[300, 10]), made_up(&[300, 11])];
    let hlo = slopes(true).hlo(&args).unwrap();
    assert!(!hlo.contains("[24,300,1"), "{hlo}");
    let [mapped, whole] = [true, false].map(|it| slopes(it).call(args.clone()).unwrap());
    for (mapped, whole) in mapped.iter().zip(&whole) {
        assert!((mapped - whole).abs().max(..).item::<f32>().unwrap() < 1e-5);
    }
}

#[test]
fn a_cache_is_made_of_its_contents_and_of_no_others() {
    start();
    let layer = made_up_layer(|key| Attention::new(&key, 8, 2));
    let x = made_up(&[1, 5, 8]);
    let mut cache = layer.cache(1, 16, DType::F32);
    let all = layer.extend(&x, &mut cache);
    let [keys, values] = cache.contents().map(Tensor::clone);
    let extended = |contents| {
        let mut resumed = KeyValues::from_contents(contents, &Tensor::scalar(3));
        layer.extend(&x.slice(1, 3..), &mut resumed)
    };
    let error = extended([keys.clone(), values.clone()]) - all.slice(1, 3..);
    assert!(error.abs().max(..).item::<f32>().unwrap() < 1e-5);
    for contents in [
        [keys.index(0), values.index(0)],
        [keys, values.slice(2, 1..)],
    ] {
        let error = extended(contents).wait().unwrap_err();
        assert_says(error, &["are no cache"]);
    }
}
