//! A loaded function as an ordinary traced one: under transforms, by name, and fine-tuned.

use super::{earlier, reloaded};
use crate::common::*;
use traxel::layers::{BatchNorm, Conv, Dense, attention};
use traxel::nn::{self, PoolOptions};
use traxel::optim::{self, Optimizer};
use traxel::{
    DType, Exported, SolverOptions, Tensor, Tree, checkpoint, custom_jvp, custom_vjp, debug,
    eval_shape, grad, hessian, jit, jvp, linalg, random, scan, tree, vmap,
};

/// `f` after a trip through a file, for arguments like `x`.
fn through_a_file<F: Fn(Tensor) -> Tensor>(f: F, x: &Tensor) -> impl Fn(Tensor) -> Tensor + use<F> {
    let loaded = reloaded(&Exported::new(&jit(f), x).unwrap());
    move |x| loaded.apply(&x).remove(0)
}

/// The lines of a module that compute something, without their source lines.
fn instructions(hlo: &str) -> Vec<&str> {
    let lines = hlo.lines().filter(|line| line.contains(" = "));
    lines
        .map(|line| line.split(", metadata=").next().unwrap())
        .collect()
}

#[test]
fn a_loaded_function_works_under_each_transform() {
    start();
    let weight = vector(&[1.0, 10.0]);
    let f = through_a_file(|x| x.square() * &weight, &floats(&[2]));
    let x = vector(&[2.0, 3.0]);
    let rows = counting(&[2, 2]);
    assert_values(&jit(|x| f(x) + 1).call(x.clone()).unwrap(), &[5.0, 91.0]);
    assert_values(&grad(|x| f(x).sum(..))(x.clone()), &[4.0, 60.0]);
    assert_values(&jvp(&f, x.clone(), x.ones_like()).1, &[4.0, 60.0]);
    assert_values(&vmap(&f)(rows.clone()), &[0.0, 10.0, 4.0, 90.0]);
    let total = scan(x.zeros_like(), rows, |total, row| (total + f(row), ())).0;
    assert_values(&total, &[4.0, 100.0]);
    assert_eq!(eval_shape(&f, floats(&[2])).unwrap().shape(), [2]);
    assert_says(
        jit(&f).call(counting(&[3])).unwrap_err(),
        &["(f32[2]), and was given (f32[3])", file!()],
    );
}

#[test]
fn a_loaded_function_and_its_gradient_compile_to_the_originals_kernels() {
    start();
    let conv = Conv::new(&random::key(0), [3, 3], 2, 32);
    let model = |images: Tensor| {
        let pooled = nn::max_pool(&nn::gelu(&conv.forward(&images)), &PoolOptions::new([2, 2]));
        let x = pooled.reshape([4, 256, 32]);
        nn::log_softmax(&attention(&x, &x, &x, None), -1).cumsum(1)
    };
    let images = floats(&[4, 32, 32, 2]);
    let loaded = through_a_file(model, &images);
    let compiled = |f: &dyn Fn(Tensor) -> Tensor| {
        let slopes = grad(|x| f(x).square().sum(..));
        let both = jit(|x: Tensor| (f(x.clone()), slopes(x)));
        both.hlo(&images).unwrap()
    };
    let original = compiled(&model);
    assert_says(&original, &["traxel_conv", "traxel_attention"]);
    assert_eq!(instructions(&compiled(&loaded)), instructions(&original));
}

#[test]
fn custom_derivatives_keep_their_meaning() {
    start();
    let x = Tensor::scalar(1.25f32);
    let slope = |f: &dyn Fn(Tensor) -> Tensor| grad(through_a_file(f, &x))(x.clone());
    let round = custom_jvp(|x: Tensor| x.round(), |x, tangent| (x.round(), tangent * 3));
    let clip = custom_vjp(|x: Tensor| x, |x| (x, ()), |(), dy: Tensor| dy.clip(-1, 1));
    assert_values(&slope(&round), &[3.0]);
    assert_values(&slope(&|x| clip(x) * 50), &[1.0]);
    assert_values(&slope(&|x| x.stop_gradient() * x), &[1.25]);

    let clipped = through_a_file(|x| clip(x) * 50, &x);
    let total = |xs| vmap(&clipped)(xs).sum(..);
    assert_values(&grad(total)(counting(&[2])), &[1.0, 1.0]);

    let block = through_a_file(checkpoint(|x: Tensor| x.sin().sin()), &x);
    assert_says(jit(grad(block)).ir(&x).unwrap(), &["checkpoint"]);
}

#[test]
fn factorisations_and_solvers_keep_two_derivatives() {
    start();
    let x = vector(&[0.3, 0.7]).cast(DType::F64);
    let matrix = |x: &Tensor| x.outer(x) + (x + 2).diag();
    let functions: [&dyn Fn(Tensor) -> Tensor; 7] = [
        &|x| linalg::cholesky(&matrix(&x)).sum(..),
        &|x| linalg::eigh(&matrix(&x)).1.pow(4).sum(..),
        &|x| linalg::svd(&matrix(&x)).0.pow(4).sum(..),
        &|x| linalg::qr(&matrix(&x)).1.square().sum(..),
        &|x| linalg::det(&matrix(&x)),
        &|x| linalg::solve(&matrix(&x), &x).sum(..),
        &|x| {
            let a = matrix(&x);
            linalg::cg(|v: Tensor| a.matmul(&v), x, &SolverOptions::new()).sum(..)
        },
    ];
    for f in functions {
        let derivatives = |f: &dyn Fn(Tensor) -> Tensor| {
            let all = jit(|x: Tensor| {
                let twice_reversed = grad(|x| grad(f)(x).sum(..))(x.clone());
                (grad(f)(x.clone()), hessian(f)(x), twice_reversed)
            });
            all.call(x.clone()).unwrap()
        };
        assert_same(&derivatives(&through_a_file(f, &x)), &derivatives(f));
    }
}

/// `exp`, whose rule claims twice the true derivative.
fn steep(x: Tensor) -> Tensor {
    let rule = |x: Tensor, tangent: Tensor| (steep(x.clone()), steep(x) * tangent * 2);
    custom_jvp(|x: Tensor| x.exp(), rule)(x)
}

#[test]
fn a_derivative_that_the_file_lacks_is_an_error() {
    start();
    let x = Tensor::scalar(0f32);
    let f = through_a_file(steep, &x);
    assert_values(&grad(grad(&f))(x.clone()), &[4.0]);
    assert_says(
        failure(&grad(grad(grad(&f)))(x.clone())),
        &["lacks this derivative", "up to order 2"],
    );

    let backward = |(), dy: Tensor| {
        debug::print("{}", &dy);
        dy
    };
    let prints = custom_vjp(|x: Tensor| x + 1, |x| (x + 1, ()), backward);
    let unwritten = custom_jvp(|x: Tensor| x + 1, |_, _| unimplemented!());
    let cases: [(&dyn Fn(Tensor) -> Tensor, _); 2] =
        [(&prints, "a print"), (&unwritten, "panicked")];
    for (f, reason) in cases {
        let f = through_a_file(f, &x);
        assert_values(&f(x.clone()), &[1.0]);
        assert_says(
            failure(&grad(f)(x.clone())),
            &["lacks this derivative", reason],
        );
    }
}

#[test]
fn a_file_with_only_hlo_is_refused_inside_a_trace() {
    start();
    for version in 1..=4 {
        let old = Exported::load(earlier(version)).unwrap();
        let x = vector(&[1.0, 1.0]);
        let parts = ["cannot be called inside", "export it again", file!()];
        let inside = jit(|x: Tensor| old.call(&x).unwrap());
        assert_says(inside.call(x.clone()).unwrap_err(), &parts);
        let slopes = grad(|x: Tensor| old.apply(&x)[1].clone())(x);
        assert_says(failure(&slopes), &parts);
    }
}

#[test]
fn named_functions_share_their_weights() {
    start();
    let weight = vector(&[1.0, 10.0]);
    let encode = jit(|x: Tensor| x * &weight).name("encode");
    let decode = jit(|x: Tensor| (x / &weight,)).name("decode");
    let exported = Exported::new(&encode, &floats(&[2])).unwrap();
    let exported = exported.with(&decode, &floats(&[2])).unwrap();
    let loaded = reloaded(&exported.with(&encode, &floats(&[3, 2])).unwrap());
    assert_eq!(loaded.names(), ["encode", "decode"]);
    assert_eq!(tree::leaves(&loaded).len(), 1);

    let x = vector(&[2.0, 30.0]);
    let encode = loaded.function("encode").unwrap();
    let decode = loaded.function("decode").unwrap();
    assert_eq!(encode.signatures().len(), 2);
    assert_eq!(decode.outputs()[0].0, "0");
    assert_values(&encode.call(&x).unwrap()[0], &[2.0, 300.0]);
    assert_values(&decode.call(&x).unwrap()[0], &[2.0, 3.0]);
    assert_values(&reloaded(&decode).call(&x).unwrap()[0], &[2.0, 3.0]);
    assert_says(
        loaded.call(&x).unwrap_err(),
        &["several", "`encode` or `decode`"],
    );
    assert_says(
        loaded.function("main").unwrap_err(),
        &["no exported function `main`", "`encode` or `decode`"],
    );

    // The two have the same weights, so only their functions tell `jit`'s traces apart.
    let run = jit(|(f, x): (Exported, Tensor)| f.apply(&x).remove(0));
    assert_values(&run.call((encode, x.clone())).unwrap(), &[2.0, 300.0]);
    assert_values(&run.call((decode, x)).unwrap(), &[2.0, 3.0]);
}

#[derive(Clone, Tree)]
struct Net {
    dense: Dense,
    norm: BatchNorm,
}

impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.norm.infer(&self.dense.forward(x)).tanh() * vector(&[1.0, 2.0])
    }
}

/// Three steps of Adam on the mean square of the result.
fn tuned<M: Tree + Clone>(model: M, x: &Tensor, forward: impl Fn(&M, &Tensor) -> Tensor) -> M {
    let optimizer = optim::adam(0.1);
    let moments = optimizer.init(&model);
    let step = jit(|(model, moments): (M, _)| {
        let loss = |model: M| forward(&model, x).square().mean(..);
        optimizer.step(&model, moments, grad(loss)(model.clone()))
    });
    let mut state = (model, moments);
    for _ in 0..3 {
        state = step.call(state).unwrap();
    }
    state.0
}

#[test]
fn a_loaded_model_is_fine_tuned_as_the_original_is() {
    start();
    let net = Net {
        dense: Dense::new(&random::key(0), 3, 2),
        norm: BatchNorm::new(2),
    };
    let x = counting(&[4, 3]) / 10;
    let exported = Exported::new(&jit(|x| net.forward(&x)), &x).unwrap();
    assert_says(
        exported.clone().name_weights(&x).unwrap_err(),
        &["captured no leaf"],
    );
    let loaded = reloaded(&exported.name_weights(&net).unwrap());
    let loaded = tuned(loaded, &x, |model, x| model.apply(x).remove(0));
    let loaded = reloaded(&loaded);

    let expected = tuned(net.clone(), &x, Net::forward);
    assert!(expected.dense.weight.to_bytes() != net.dense.weight.to_bytes());
    let weights = std::collections::BTreeMap::from_iter(tree::named_leaves(&loaded));
    for (path, weight) in tree::named_leaves(&expected) {
        assert_same(weights[&path], weight);
    }
    assert_same(&loaded.call(&x).unwrap()[0], &expected.forward(&x));
    let as_hlo = loaded.clone().without_ir();
    assert_same(&as_hlo.call(&x).unwrap()[0], &expected.forward(&x));

    let halved = tree::map(&loaded, |weight| weight.cast(DType::Bf16));
    assert_says(halved.call(&x).unwrap_err(), &["bf16[3,2]", "f32[3,2]"]);
}
