//! Long sums, 16-bit floats and NaNs, at the sizes where a plain loop loses the answer.

use crate::common::*;
use traxel::nn::{self, Padding, PoolOptions};
use traxel::{DType, Tensor, einsum, grad, jit, pmap, pmean, psum, random, scan};

const HALVES: [DType; 2] = [DType::F16, DType::Bf16];

fn first(x: Tensor) -> f64 {
    x.to_vec::<f64>().unwrap()[0]
}

/// The expected values are the same sums in f64. Added one by one in f32, they are off by 1e-4.
#[test]
fn long_contractions_keep_their_digits() {
    start();
    // A prime, and so no whole number of parts.
    const N: usize = 1_000_003;
    let forms: [(&str, &[usize], &[usize]); 8] = [
        ("k,k->", &[N], &[N]),
        ("ik,k->i", &[5, N], &[N]),
        ("k,kj->j", &[1 << 20], &[1 << 20, 5]),
        ("ki,kj->ij", &[N, 3], &[N, 2]),
        ("kb,bk->b", &[N, 2], &[2, N]),
        ("ikb,jbk->bij", &[2, N, 2], &[3, 2, N]),
        ("abcd,bacd->", &[250, 20, 20, 10], &[20, 250, 20, 10]),
        ("kai,ak->i", &[N, 2, 2], &[2, N]),
    ];
    for (form, left, right) in forms {
        let [x, y] = [left, right].map(|shape| random::uniform(&random::key(0), shape, DType::F32));
        let exact = einsum(form, [&x.cast(DType::F64), &y.cast(DType::F64)]);
        let error = first((einsum(form, [&x, &y]) / exact - 1.0).abs().max(..));
        assert!(error < 1e-6, "{form} is off by {error}");
    }
    let x = random::normal(&random::key(1), [N], DType::F32);
    let exact: f64 = x.to_vec::<f64>().unwrap().iter().map(|x| x * x).sum();
    assert!((first(x.dot(&x)) / exact - 1.0).abs() < 3e-7);
}

#[test]
fn a_count_in_f32_passes_two_to_the_24() {
    start();
    let bins = Tensor::zeros([1 << 20], DType::I32);
    assert_eq!(
        first(vector(&[16_777_216.0]).at(&bins).add(1.0)),
        17_825_792.0
    );
}

#[test]
fn many_halves_are_added_in_f32() {
    start();
    const N: usize = 8192;
    let rows = Tensor::zeros([N], DType::I32);
    let total = |x: Tensor| x.cast(DType::F32).sum(..);
    for dtype in HALVES {
        let table = Tensor::zeros([2, 4], dtype);
        let ones = Tensor::ones([N], dtype);
        let sums = [
            Tensor::zeros([2], dtype).at(&rows).add(1.0),
            grad(|table: Tensor| total(table.take(&rows, 0)))(table.clone()),
            grad(|w: Tensor| total(scan((), ones.clone(), |(), x| ((), x * &w)).1))(table.clone()),
            grad(|w: Tensor| total(scan((), rows.clone(), |(), i| ((), w.index(&i))).1))(
                table.clone(),
            ),
        ];
        assert!(sums.iter().all(|sum| sum.dtype() == dtype));
        assert_eq!(sums.map(first), [N as f64; 4], "{dtype}");

        // Each 1 is lost if it is added by itself to 2,048.
        let unrolled = |w: Tensor| (0..32).fold(total(w.clone()), |sum, _| sum + total(w.clone()));
        let gradient = jit(grad(|w: Tensor| {
            unrolled(w.clone()) - total(w.clone()) + total(w * 2048.0)
        }));
        assert_eq!(first(gradient.call(table).unwrap()), 2080.0, "{dtype}");

        let shares = grad(|x: Tensor| total(x.max(..)))(Tensor::zeros([1 << 17], dtype));
        assert_eq!(first(total(shares)), 1.0, "{dtype}");
        let most = |x: Tensor| total(Tensor::full([1], -1, dtype).at(&rows).max(x));
        assert_eq!(first(total(grad(most)(ones))), 1.0, "{dtype}");
    }
}

#[test]
fn halves_are_added_over_devices_in_f32() {
    start();
    let sum = pmap(|x: Tensor| psum(&x, "i")).axis_name("i");
    let terms = vector(&[256.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 256.0]).cast(DType::Bf16);
    assert_eq!(first(sum.call(terms).unwrap()), 520.0);
    let mean = pmap(|x: Tensor| pmean(&x, "i")).axis_name("i");
    let mean = mean.call(Tensor::full([DEVICES], 6e4, DType::F16)).unwrap();
    assert_eq!((mean.dtype(), first(mean)), (DType::F16, 6e4));
}

#[test]
fn a_softmax_of_halves_spans_a_vocabulary() {
    start();
    const WORDS: f64 = 128_256.0;
    for dtype in HALVES {
        let logits = Tensor::zeros([WORDS as usize], dtype);
        let [shares, logs] = [nn::softmax(&logits, 0), nn::log_softmax(&logits, 0)];
        assert_eq!([shares.dtype(), logs.dtype()], [dtype; 2]);
        let rounded = |x: f64| first(Tensor::scalar(x).cast(dtype));
        assert_eq!(
            [first(shares), first(logs)],
            [1.0 / WORDS, -WORDS.ln()].map(rounded)
        );
        let gradient = grad(|x: Tensor| nn::log_softmax(&x, 0).cast(DType::F32).sum(..))(logits);
        assert!(first(gradient).abs() < 1e-6);
    }
}

/// JAX gives the gradient to the first maximum after a window's last NaN, or else to that NaN.
#[test]
fn a_pools_gradient_at_nan_depends_on_neither_padding_nor_the_windows_size() {
    start();
    const NAN: f32 = f32::NAN;
    const LEAST: f32 = f32::NEG_INFINITY;
    let cases = [
        ([1.0, 5.0, NAN], 2),
        ([NAN, 5.0, 1.0], 1),
        ([5.0, NAN, 1.0], 2),
        ([NAN, LEAST, LEAST], 1),
    ];
    for (end, winner) in cases {
        for (size, stride) in [(3, 1), (3, 3), (20, 20), (20, 7), (40, 7), (255, 255)] {
            let x = vector(&[&vec![9.0; size - 3], &end[..]].concat()).reshape([1, size, 1]);
            // The last two have padding inside the first window.
            for (window, low, high) in [
                (size, 0, 0),
                (size, 0, stride),
                (size + 1, 0, 1),
                (size + 1, 1, 0),
            ] {
                let padding = Padding::Explicit(vec![(low, high)]);
                let options = PoolOptions::new([window]).stride(stride).padding(padding);
                let gradient = grad(|x: Tensor| nn::max_pool(&x, &options).index((0, 0, 0)));
                let mut expected = vec![0.0; size];
                expected[size - 3 + winner] = 1.0;
                let actual = jit(gradient)
                    .call(x.clone())
                    .unwrap()
                    .to_vec::<f32>()
                    .unwrap();
                assert_eq!(actual, expected, "{end:?} in {options:?}");
            }
        }
    }
}

#[test]
fn attentions_scores_may_pass_the_range_of_f16() {
    start();
    // One query takes another path than many. The first key's product is 102,400.
    for count in [1, 32] {
        let queries = Tensor::full([count, 64], 40, DType::F16);
        let keys = Tensor::full([16, 64], 39, DType::F16).at(0).set(40);
        let values = Tensor::iota([16, 64], 0, DType::F16) + 3;
        let result = traxel::layers::attention(&queries, &keys, &values, None);
        assert_values(&result.mean(..), &[3.0]);
    }
}

/// Rows this long, and so few of each, go to a kernel of its own on a GPU.
#[test]
fn top_k_puts_nans_first_and_keeps_ties_in_order() {
    start();
    let mut row = vec![-1.0; 4096];
    let largest = [
        -f32::NAN,
        f32::NAN,
        f32::INFINITY,
        f32::MAX,
        2.0,
        2.0,
        -0.0,
        0.0,
    ];
    let positions = [700, 3000, 5, 4095, 64, 2048, 9, 1000];
    positions
        .into_iter()
        .zip(largest)
        .for_each(|(at, value)| row[at] = value);
    let found = vector(&row)
        .broadcast_to([3, 4096])
        .top_k(8)
        .1
        .to_vec::<i32>()
        .unwrap();
    assert_eq!(found, positions.map(|at| at as i32).repeat(3));
}
