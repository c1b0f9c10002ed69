//! How far products may round, and how wide their results are.

use crate::common::*;
use traxel::DType::*;
use traxel::layers::attention;
use traxel::nn::{self, ConvOptions};
use traxel::*;

/// Each product and convolution that a GPU would be given: its operands' type, and whether it may
/// not round them.
fn products<A: Tree, O: Tree>(f: &Jit<A, O, impl Fn(A) -> O>, args: &A) -> Vec<(String, bool)> {
    let text = planning_for(Gpu::H100, || f.hlo(args)).unwrap();
    let describe = |line: &str| {
        let (_, rest) = line
            .split_once(" dot(")
            .or(line.split_once(" convolution("))?;
        let definition = format!(" {} = ", rest.split(',').next()?);
        let operand = text.split_once(&definition)?.1.split('[').next()?;
        Some((
            operand.to_owned(),
            line.contains("operand_precision={highest,highest}"),
        ))
    };
    text.lines().filter_map(describe).collect()
}

type Pair = [Tensor; 2];
type Function<'a> = &'a dyn Fn(Pair) -> Tensor;

/// Asserts that all the products of `f` are as expected, under each transform.
#[track_caller]
fn survives(f: Function, args: &Pair, expected: (&str, bool)) {
    let loss = |xs: Pair| f(xs).square().sum(..);
    let twice = |xs: &Pair| xs.each_ref().map(|x| stack([x.clone(), x * 2], 0));
    let first = |xs: Pair| xs[0].sum(..) + xs[1].sum(..);
    let in_scan = |[x, w]: Pair| {
        map(twice(&[x, w.clone()])[0].clone(), |x| {
            checkpoint(loss)([x, w.clone()])
        })
        .sum(..)
    };
    let stacks: [Function; 6] = [
        f,
        &|xs| first(grad(loss)(xs)),
        &|xs| jvp(f, xs.clone(), xs).1,
        &|xs| first(vmap(grad(loss))(twice(&xs))),
        &|xs| first(grad(|xs| pmap(loss).apply(twice(&xs)).sum(..))(xs)),
        &|xs| first(grad(|xs| first(grad(in_scan)(xs)))(xs)),
    ];
    for (index, stack) in stacks.into_iter().enumerate() {
        let found = products(&jit(stack), args);
        let is_right = |(dtype, is_exact): &(String, bool)| (&dtype[..], *is_exact) == expected;
        assert!(
            !found.is_empty() && found.iter().all(is_right),
            "stack {index}: {found:?}"
        );
    }
}

#[test]
fn a_precision_survives_every_transform() {
    start();
    let matrices = [floats(&[16, 16]), floats(&[16, 16])];
    survives(&|[x, w]| x.matmul(&w), &matrices, ("f32", true));
    let scoped = |[x, w]: Pair| with_precision(Precision::Tf32, || attention(&x, &w, &w, None));
    survives(&scoped, &matrices, ("f32", false));
    let own = ProductOptions::new().precision(Precision::Bf16);
    survives(
        &|[x, w]| x.matmul_with(&w, &own),
        &matrices,
        ("bf16", false),
    );

    let halves = [(); 2].map(|()| Tensor::placeholder([16, 16], Bf16));
    let wide = |[x, w]: Pair| x.matmul_with(&w, &ProductOptions::new().dtype(F32));
    survives(&wide, &halves, ("bf16", false));

    let images = [floats(&[1, 8, 2]), floats(&[3, 2, 2])];
    survives(
        &|[x, w]| nn::conv(&x, &w, &ConvOptions::new()),
        &images,
        ("f32", true),
    );
    let own = ConvOptions::new().precision(Precision::Tf32);
    survives(
        &|[x, w]| nn::conv_transpose(&x, &w, &own),
        &images,
        ("f32", false),
    );
}

#[test]
fn the_innermost_setting_holds_and_a_function_is_traced_for_each() {
    if !is_alone() {
        return drop(alone(
            "precision::the_innermost_setting_holds_and_a_function_is_traced_for_each",
            &[],
        ));
    }
    configure(Config::new().precision(Precision::Tf32)).unwrap();
    let f = jit(|x: Tensor| einsum("ij,kj", [&x, &x]));
    let x = floats(&[4, 4]);
    let is_exact = || products(&f, &x)[0].1;
    assert!(!is_exact() && with_precision(Precision::F32, is_exact) && !is_exact());
    let own = jit(|x: Tensor| x.matmul_with(&x, &ProductOptions::new().precision(Precision::F32)));
    assert!(with_precision(Precision::Bf16, || products(&own, &x)[0].1));
}

/// TF32 would round these operands to 1.
#[test]
fn products_of_f32_keep_all_its_digits() {
    start();
    let x = Tensor::full([256, 256], 1.0 + 2f64.powi(-12), F32);
    let expected = 256.0 * (1.0 + 2f64.powi(-12)).powi(2);
    assert_values(&x.matmul(&x).min(..), &[expected]);
    let images = x.reshape([4, 8, 8, 256]);
    let kernel = x.reshape([2, 2, 256, 64]);
    assert_values(
        &nn::conv(&images, &kernel, &ConvOptions::new()).min(..),
        &[4.0 * expected],
    );
}

#[test]
fn a_wider_result_is_not_rounded() {
    start();
    let to = |dtype| ProductOptions::new().dtype(dtype);
    for (dtype, wide, value) in [
        (Bf16, F32, 3),
        (F16, F32, 99),
        (I8, I32, 99),
        (F32, F64, 4097),
    ] {
        let x = Tensor::full([3, 1001], value, dtype);
        let y = x.matmul_with(&x.t(), &to(wide));
        assert_eq!(
            (y.dtype(), y.to_vec::<f64>().unwrap()[0]),
            (wide, 1001.0 * f64::from(value * value))
        );
    }
    let x = counting(&[2, 2]);
    assert_says(
        failure(&x.matmul_with(&x, &to(F16))),
        &["f32 cannot give f16", "precision.rs", "help:"],
    );
}

/// On a GPU this checks the numbers that cuDNN gives.
#[test]
fn attention_in_16_bits_agrees_with_its_formula() {
    for (dtype, is_causal) in [(Bf16, true), (F16, false)] {
        let mask = || Tensor::ones([128; 2], Bool).tril(if is_causal { 0 } else { 128 });
        let both = jit(|key: random::Key| {
            let keys: [_; 3] = random::split(&key);
            let xs = keys.map(|key| random::normal(&key, [2, 3, 128, 64], dtype));
            let ours = |[q, k, v]: [Tensor; 3]| attention(&q, &k, &v, Some(&mask())).cast(F32);
            let formula = |xs: [Tensor; 3]| {
                let [q, k, v] = xs.map(|x| x.cast(F32));
                let scores = mask().select(q.matmul(&k.swap_axes(2, 3)) / 8, -1e9);
                nn::softmax(&scores, -1).matmul_with(&v, &traxel::ProductOptions::new())
            };
            let gradients = |f: &dyn Fn([Tensor; 3]) -> Tensor| {
                stack(grad(|xs| f(xs).square().sum(..))(xs.clone()), 0).cast(F32)
            };
            let found = gradients(&ours);
            let expected = gradients(&formula);
            ((found - &expected).square().sum([1, 2, 3, 4]) / expected.square().sum([1, 2, 3, 4]))
                .sqrt()
        });
        // `bf16` has 8 bits, and the scores, the shares and the result are each rounded to them.
        let errors = both.call(random::key(0)).unwrap().to_vec::<f64>().unwrap();
        assert!(
            errors.iter().all(|&error| error < 2e-2),
            "{dtype}: {errors:?}"
        );
    }
}
