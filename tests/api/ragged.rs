//! `nn::ragged_matmul` against a matmul for each group, under transforms and on bad input.

use crate::common::*;
use traxel::nn::ragged_matmul;
use traxel::{DType, Exported, Tensor, concatenate, grad, jit, jvp, stack, vmap};

type Pair = [Tensor; 2];

fn made_up(shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    let values = Vec::from_iter((0..count).map(|i| ((i * i + count) as f32).sin()));
    Tensor::new(&values, shape)
}

fn by_slices(x: &Tensor, weights: &Tensor, sizes: &[i32]) -> Tensor {
    let mut parts = Vec::new();
    let mut start = 0;
    for (group, &size) in sizes.iter().enumerate() {
        let end = start + size as usize;
        parts.push(x.slice(0, start..end).matmul(&weights.index(group)));
        start = end;
    }
    parts.push(Tensor::zeros([x.dim(0) - start, weights.dim(2)], x.dtype()));
    concatenate(parts, 0)
}

fn ragged(x: &Tensor, weights: &Tensor, sizes: &[i32]) -> Tensor {
    ragged_matmul(x, weights, &Tensor::from(sizes.to_vec()))
}

fn gradients(f: impl Fn(&Tensor, &Tensor) -> Tensor, args: &Pair) -> Pair {
    let loss = |[x, w]: Pair| f(&x, &w).square().sum(..);
    jit(grad(loss)).call(args.clone()).unwrap()
}

/// The value, both gradients, and a second derivative by each mode.
fn derivatives(f: impl Fn(&Tensor, &Tensor) -> Tensor, args: &Pair) -> (Tensor, [Pair; 3]) {
    let slopes = grad(|[x, w]: Pair| f(&x, &w).square().sum(..));
    let all = |args: Pair| {
        let (first, forward) = jvp(&slopes, args.clone(), args.each_ref().map(Tensor::square));
        let size = |args| slopes(args).map(|it| it.mean(..));
        let reverse = grad(|args| stack(size(args), 0).sum(..))(args.clone());
        (f(&args[0], &args[1]), [first, forward, reverse])
    };
    jit(all).call(args.clone()).unwrap()
}

#[test]
fn values_and_two_derivatives_match_a_matmul_for_each_group() {
    start();
    let sizes = [3, 0, 1, 5];
    let args = [made_up(&[11, 3]), made_up(&[4, 3, 2])];
    let expected = derivatives(|x, w| by_slices(x, w, &sizes), &args);
    let f = |x: &Tensor, w: &Tensor| ragged(x, w, &sizes);
    assert_same(&derivatives(f, &args), &expected);

    // A file holds the body, which is then differentiated as a loop.
    let exported = Exported::new(&jit(|[x, w]: Pair| f(&x, &w)), &args).unwrap();
    let loaded = crate::export::reloaded(&exported);
    let through_file = |x: &Tensor, w: &Tensor| loaded.apply(&[x.clone(), w.clone()]).remove(0);
    assert_same(&derivatives(through_file, &args), &expected);
}

#[test]
fn both_gradients_use_the_kernel_on_weights_as_they_are_stored() {
    start();
    let step = |(x, weights, sizes): (Tensor, Tensor, Tensor)| {
        let loss = |[x, w]: Pair| {
            let w = w.cast(DType::F32).swap_axes(1, 2);
            ragged_matmul(&x, &w, &sizes).square().sum(..)
        };
        grad(loss)([x, weights])
    };
    let weights = Tensor::placeholder([4, 24, 16], DType::Bf16);
    let args = (
        floats(&[9, 16]),
        weights,
        Tensor::placeholder([4], DType::I32),
    );
    let hlo = jit(step).hlo(&args).unwrap();
    assert_eq!(hlo.matches("\"traxel_ragged_product\"").count(), 3, "{hlo}");
    assert!(!hlo.contains(" while("), "{hlo}");
    let widens = |line: &&str| line.contains("= f32[4,") && line.contains(" convert(");
    assert_eq!(hlo.lines().find(widens), None);
}

#[test]
fn any_of_the_operands_may_be_batched() {
    start();
    let sizes = [[2, 0, 3], [1, 4, 2]];
    let all = [
        made_up(&[2, 7, 3]),
        made_up(&[2, 3, 3, 2]),
        Tensor::new(sizes.as_flattened(), [2, 3]),
    ];
    let with_slopes = |f: &dyn Fn(&Tensor, &Tensor) -> Tensor, x: Tensor, w: Tensor| {
        let value = f(&x, &w);
        let [by_x, by_w] = grad(|[x, w]: Pair| f(&x, &w).square().sum(..))([x, w]);
        [value, by_x, by_w]
    };
    for batched in [0b001, 0b010, 0b100] {
        let is_batched = |operand: usize| batched >> operand & 1 == 1;
        let both = |all: [Tensor; 3]| {
            let instance = |own: [Tensor; 3]| {
                let [x, w, sizes] = [0, 1, 2].map(|operand| match is_batched(operand) {
                    true => own[operand].clone(),
                    false => all[operand].index(0),
                });
                with_slopes(&|x, w| ragged_matmul(x, w, &sizes), x, w)
            };
            let expected = [0, 1].map(|row| {
                let [x, w, s] = [0, 1, 2].map(|operand| row * usize::from(is_batched(operand)));
                let f = |x: &Tensor, w: &Tensor| by_slices(x, w, &sizes[s]);
                with_slopes(&f, all[0].index(x), all[1].index(w))
            });
            let expected = [0, 1, 2].map(|at| stack(expected.each_ref().map(|it| &it[at]), 0));
            (vmap(instance)(all.clone()), expected)
        };
        let (found, expected) = jit(both).call(all.clone()).unwrap();
        assert_same(&found, &expected);
    }
}

#[test]
fn the_gradient_of_a_batch_sums_into_shared_weights() {
    start();
    let sizes = [[2, 0, 3], [1, 4, 2]];
    let batched = |x: &Tensor, w: &Tensor| {
        let each = vmap(|[x, sizes]: Pair| ragged_matmul(&x, w, &sizes));
        each([x.clone(), Tensor::new(sizes.as_flattened(), [2, 3])])
    };
    let looped =
        |x: &Tensor, w: &Tensor| stack([0, 1].map(|i| by_slices(&x.index(i), w, &sizes[i])), 0);
    let args = [made_up(&[2, 7, 3]), made_up(&[3, 3, 2])];
    assert_same(&gradients(batched, &args), &gradients(looped, &args));
}

/// `f32` has the kernel, and `f64` runs the body.
#[test]
fn a_nan_stays_in_its_group() {
    start();
    let nan = f32::NAN;
    for dtype in [DType::F32, DType::F64] {
        let x = Tensor::new(&[1.0, nan, 3.0, 4.0, nan], [5, 1]).cast(dtype);
        let weights = Tensor::new(&[10.0, nan, f32::INFINITY, 20.0], [4, 1, 1]).cast(dtype);
        let f = |[x, w]: Pair| ragged(&x, &w, &[1, 0, 1, 2]);
        let y = f([x.clone(), weights.clone()]);
        let [by_x, by_weights] = grad(|args| f(args).sum(..))([x, weights]);
        let shown = [y, by_x, by_weights].map(|it| format!("{:?}", it.to_vec::<f64>().unwrap()));
        let expected = [
            "[10.0, NaN, 60.0, 80.0, 0.0]",
            "[10.0, inf, 20.0, 20.0, 0.0]",
            "[1.0, 0.0, NaN, 7.0]",
        ];
        assert_eq!(shown, expected);
    }
}

#[test]
fn sizes_out_of_range_are_clamped() {
    start();
    let cases = [
        (Tensor::from(vec![-5, 1, 9]), [2.0, 3.0, 3.0]),
        (Tensor::from(vec![i32::MAX; 3]), [1.0; 3]),
        (Tensor::from(vec![i32::MIN; 3]), [0.0; 3]),
        (Tensor::from(vec![1, 1 << 32, i64::MAX]), [1.0, 2.0, 2.0]),
        (Tensor::from(vec![0, u32::MAX, 1]), [2.0; 3]),
        (Tensor::from(vec![1u8, 1, 255]), [1.0, 2.0, 3.0]),
    ];
    for dtype in [DType::F32, DType::F64] {
        let x = Tensor::ones([3, 1], dtype);
        let weights = counting(&[3, 1, 1]).cast(dtype) + 1;
        for (sizes, expected) in &cases {
            assert_values(&ragged_matmul(&x, &weights, sizes), expected);
        }
    }
}

#[test]
fn empty_arrays_and_other_types() {
    start();
    for [rows, groups, inputs, outputs] in [[0, 2, 3, 4], [3, 0, 3, 4], [3, 2, 0, 4], [3, 2, 3, 0]]
    {
        let args = [
            made_up(&[rows, inputs]),
            made_up(&[groups, inputs, outputs]),
        ];
        let f = |[x, w]: Pair| ragged(&x, &w, &vec![1; groups]);
        assert_same(
            &f(args.clone()),
            &Tensor::zeros([rows, outputs], DType::F32),
        );
        let zeros = args.each_ref().map(Tensor::zeros_like);
        assert_same(&grad(|args| f(args).sum(..))(args), &zeros);
    }
    let weights = made_up(&[2, 3, 4]);
    let nested = vmap(vmap(|x: Tensor| ragged(&x, &weights, &[1, 1])));
    assert_eq!(nested(made_up(&[2, 0, 2, 3])).shape(), [2, 0, 2, 4]);
    for dtype in [DType::I32, DType::Bf16, DType::F16, DType::C64] {
        let [x, w] = [counting(&[3, 2]), counting(&[2, 2, 1])].map(|it| it.cast(dtype));
        let y = ragged(&x, &w, &[1, 2]);
        assert_eq!(y.dtype(), dtype);
        assert_values(&y.real(), &[1.0, 13.0, 23.0]);
    }
}

#[cfg(not(feature = "xla-rs"))]
#[test]
fn experts_may_be_sharded() {
    start();
    let mesh = traxel::sharding::Mesh::new([("experts", 2)]).unwrap();
    let args = [made_up(&[12, 3]), made_up(&[4, 3, 2])];
    let sharded = args
        .each_ref()
        .map(|it| traxel::device_put(it, mesh.sharding("experts")));
    let sizes = [3, 0, 4, 4];
    assert_same(
        &gradients(|x, w| ragged(x, w, &sizes), &sharded),
        &gradients(|x, w| by_slices(x, w, &sizes), &args),
    );
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    start();
    let x = counting(&[3, 2]);
    let w = counting(&[2, 2, 4]);
    let flags = [&x, &w].map(|it| it.greater(0));
    let cases = [
        (ragged(&w, &w, &[1, 2]), "use `vmap` for a batch"),
        (
            ragged(&x, &w.swap_axes(1, 2), &[1, 2]),
            "rows of 2 inputs do not fit weights for 4",
        ),
        (ragged(&x, &w, &[3]), "i32[1] are no sizes of 2 groups"),
        (
            ragged_matmul(&x, &w, &counting(&[2])),
            "f32[2] are no sizes",
        ),
        (ragged(&flags[0], &flags[1], &[1, 2]), "matrices of bools"),
    ];
    for (result, cause) in cases {
        assert_says(
            failure(&result),
            &[cause, "ragged_matmul", file!(), "help: "],
        );
    }
}
