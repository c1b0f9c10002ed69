//! What recorded values cannot show of the scientific ops: hard matrices, XLA's own forms,
//! distributions, and mistakes.

use traxel::linalg::{self, Triangle};
use traxel::{Complex, DType, Exported, SolverOptions, Tensor, fft, grad, jit, npy, random, vmap};

use crate::common::{
    alone, assert_says, assert_values, counting, failure, is_alone, start, vector,
};

fn noise(shape: &[usize], dtype: DType) -> Tensor {
    let i = Tensor::arange(shape.iter().product()).cast(DType::F64);
    Tensor::complex(i.square().sin(), i.pow(3).cos())
        .cast(dtype)
        .reshape(shape)
}

/// How far each factorisation is from its definition, over the size of `a`.
fn residuals(a: Tensor) -> Vec<Tensor> {
    let scale = a.abs().max(..);
    let gap = |x: Tensor, y: &Tensor| (x - y).abs().max(..) / y.abs().max(..);
    let skew = |q: &Tensor| gap(q.adjoint().matmul(q), &Tensor::eye(q.dim(-1), q.dtype()));
    let (p, l, u) = linalg::lu(&a);
    let (q, r) = linalg::qr(&a);
    let (left, s, right) = linalg::svd(&a);
    let hermitian = (&a / &scale).matmul(&a.adjoint());
    let definite = &hermitian + Tensor::eye(a.dim(-2), a.dtype()) * &scale;
    let (values, vectors) = linalg::eigh(&hermitian);
    let root = linalg::cholesky(&definite);
    vec![
        gap(p.matmul(&l).matmul(&u), &a),
        gap(q.matmul(&r.triu(0)), &a),
        gap((&left * s.expand_dims(-2)).matmul(&right), &a),
        gap(
            (&vectors * values.expand_dims(-2)).matmul(&vectors.adjoint()),
            &hermitian,
        ),
        gap(root.matmul(&root.adjoint()), &definite),
        gap(definite.matmul(&linalg::cho_solve(&root, &a)), &a),
        gap(definite.matmul(&linalg::solve(&definite, &a)), &a),
        skew(&q),
        skew(&left),
        skew(&right.adjoint()),
        skew(&vectors),
    ]
}

/// Ordinary, Hilbert's, of rank 3, with a column of zeros, and tiny.
fn hard_matrices(rows: usize, columns: usize, dtype: DType) -> [Tensor; 5] {
    let plain = noise(&[rows, columns], dtype);
    let hilbert =
        1 / (Tensor::arange(rows).expand_dims(1) + Tensor::arange(columns) + 1).cast(dtype);
    let low = noise(&[rows, 3], dtype).matmul(&noise(&[3, columns], dtype));
    [
        plain.clone(),
        hilbert,
        low,
        plain.at((.., 1)).set(0),
        plain * 1e-15,
    ]
}

#[track_caller]
fn assert_small(residuals: Vec<Tensor>, a: &Tensor) {
    let most = if a.dtype().real() == DType::F64 {
        1e-12
    } else {
        2e-4
    };
    let all = Vec::from_iter(residuals.iter().map(|x| x.item::<f64>().unwrap()));
    assert!(all.iter().all(|&x| x < most), "{all:?} for {:?}", a.shape());
}

#[test]
fn factors_hold_for_hard_matrices_in_the_hundreds() {
    start();
    let f = jit(residuals);
    for (rows, columns, dtype) in [
        (300, 200, DType::F64),
        (200, 200, DType::F32),
        (150, 190, DType::C128),
    ] {
        hard_matrices(rows, columns, dtype)
            .iter()
            .for_each(|a| assert_small(f.call(a.clone()).unwrap(), a));
    }
}

/// An export's HLO has no kernel of ours, and nor has a GPU.
#[test]
fn so_they_do_by_xlas_own_forms_and_by_the_bodies() {
    start();
    for (rows, columns, dtype) in [
        (21, 13, DType::F64),
        (10, 10, DType::C64),
        (3, 4, DType::F32),
    ] {
        let all = hard_matrices(rows, columns, dtype);
        let exported = Exported::new(&jit(residuals), &all[0])
            .unwrap()
            .without_ir();
        assert_eq!(exported.hlo().contains(" cholesky("), rows > 8);
        all.iter()
            .for_each(|a| assert_small(exported.call(a).unwrap(), a));
    }
}

#[test]
fn large_fourier_transforms_agree_with_xlas() {
    start();
    let f = jit(|z: Tensor| {
        vec![
            fft::fftn(&z, ..),
            fft::ifft(&z, 1),
            fft::rfftn(&z.real(), ..),
            fft::irfftn(&z, 202, [1, 2]),
        ]
    });
    let z = noise(&[5, 331, 150], DType::C128);
    for (ours, theirs) in f.call(z.clone()).unwrap().iter().zip(
        Exported::new(&f, &z)
            .unwrap()
            .without_ir()
            .call(&z)
            .unwrap(),
    ) {
        assert_small(vec![(ours - &theirs).norm(..) / theirs.norm(..)], &z);
    }
}

#[test]
fn bad_matrices_give_no_finite_answer_and_spare_their_neighbours() {
    start();
    let all = |a: Tensor| {
        vec![
            linalg::cholesky(&a),
            linalg::inv(&a),
            linalg::eigvalsh(&a),
            linalg::svdvals(&a),
            linalg::qr(&a).1,
        ]
    };
    for size in [3, 12] {
        let eye = Tensor::eye(size, DType::F32);
        let batch = traxel::stack(
            [
                &eye,
                &eye.at((1, 0)).set(f64::NAN),
                &eye.at((1, 1)).set(f64::INFINITY),
                &(&eye * 0.0),
            ],
            0,
        );
        let f = jit(all);
        for results in [
            f.call(batch.clone()).unwrap(),
            Exported::new(&f, &batch)
                .unwrap()
                .without_ir()
                .call(&batch)
                .unwrap(),
        ] {
            for (index, y) in results.iter().enumerate() {
                let finite = y.flatten(1).is_finite().all(1).to_vec::<bool>().unwrap();
                assert_eq!(
                    [finite[0], finite[1], finite[3]],
                    [true, false, index > 1],
                    "{size}, {index}"
                );
            }
        }
    }
}

/// The slope by an entry is its cofactor, and only the first column's are not zero.
#[test]
fn a_singular_matrixs_determinant_has_a_gradient() {
    start();
    let a = Tensor::from(vec![0f64, 2.0, 3.0, 4.0, 5.0]).diag();
    let slopes = jit(grad(|a: Tensor| linalg::det(&a)))
        .call(a.clone())
        .unwrap();
    assert_values(
        &slopes,
        &a.zeros_like().at((0, 0)).set(120).to_vec().unwrap(),
    );
    let scaled = jit(grad(|d: Tensor| linalg::det(&d.diag()))).call(vector(&[1e8, 1.0, 1.0, 0.0]));
    assert_values(&(scaled.unwrap() / 1e8), &[0.0, 0.0, 0.0, 1.0]);
}

/// Central differences of SciPy's `betainc(a, b, 0.3)` at a = 2 and b = 3, where the fraction ends.
#[test]
fn the_incomplete_beta_has_slopes_by_its_orders() {
    start();
    let slopes =
        jit(grad(|x: Tensor| x.index(0).betainc(x.index(1), 0.3))).call(vec![2f64, 3.0].into());
    assert_values(&slopes.unwrap(), &[-0.24609373, 0.12954506]);
}

/// A zero tangent meets an infinite density; a tie must not halve a second derivative; and a Rust
/// number has all its digits.
#[test]
fn edges_of_special_functions() {
    start();
    let slope = jit(|a| traxel::jvp(|a: Tensor| a.gammainc(0.0), a, 1.0.into()).1);
    assert_values(&slope.call(Tensor::scalar(0.5f32)).unwrap(), &[0.0]);
    let curvature = jit(traxel::hessian(|v: Tensor| {
        Tensor::complex(v.index(0), v.index(1)).abs().square()
    }));
    assert_values(
        &curvature.call(vector(&[1.0, 1.0])).unwrap(),
        &[2.0, 0.0, 0.0, 2.0],
    );
    let sum = |x: Tensor| x + (Tensor::from(0.1) * 5).lgamma();
    for y in [
        sum(Tensor::scalar(0f64)),
        jit(sum).call(Tensor::scalar(0f64)).unwrap(),
    ] {
        assert!((y.item::<f64>().unwrap() - std::f64::consts::PI.ln() / 2.0).abs() < 1e-14);
    }
    assert_eq!(
        (Tensor::arange(11) + 1)
            .histogram(10)
            .0
            .to_vec::<i32>()
            .unwrap(),
        [1, 1, 1, 1, 1, 1, 1, 1, 1, 2]
    );
}

#[test]
fn iterations_go_on_past_a_step_that_only_looks_small() {
    start();
    let options = SolverOptions::new();
    let mixed = |x: Tensor| traxel::stack([x.index(0) - 1e6, x.index(1).square() - 2], 0);
    assert_values(
        &traxel::root(mixed, vector(&[1e6, 10.0]), &options),
        &[1e6, 2f64.sqrt()],
    );
    assert_values(
        &traxel::root(|x: Tensor| x.pow(3) - 8, vector(&[1e-5]), &options),
        &[2.0],
    );
    let slow = traxel::fixed_point(|x: Tensor| x * 0.998 + 2, vector(&[0.0]), &options);
    assert!((slow.item::<f32>().unwrap() - 1000.0).abs() < 0.1, "{slow}");
}

#[test]
fn a_shared_system_is_not_copied_for_each_instance() {
    start();
    let a = noise(&[12, 12], DType::F64) + Tensor::eye(12, DType::F64) * 4;
    let sides = noise(&[50, 12], DType::F64);
    let each = jit(vmap(|b: Tensor| linalg::solve(&a, &b)));
    assert!(!each.hlo(&sides).unwrap().contains("[50,12,12]"));
    assert_values(
        &each.call(sides.clone()).unwrap().matmul(&a.t()),
        &sides.to_vec().unwrap(),
    );
}

#[test]
fn a_loop_of_tiny_systems_is_one_function() {
    start();
    let step =
        |_, a: Tensor| linalg::solve(&(&a + Tensor::eye(4, DType::F32)), &linalg::cholesky(&a));
    let f = jit(grad(|a| traxel::fori_loop(0, 9, a, step).sum(..)));
    let hlo = f.hlo(&counting(&[4, 4])).unwrap();
    assert!(hlo.matches("xla_cpu_small_call").count() == 2 && !hlo.contains("custom-call"));
}

#[test]
fn draws_have_their_means_and_variances() {
    start();
    const COUNT: usize = 40_000;
    let draws = jit(|(key, means): (random::Key, Tensor)| {
        let shape = [COUNT, 3];
        let gamma = random::gamma(&key, &means, shape, DType::F32);
        let binomial = random::binomial(&key, &means * 4, 0.25, shape, DType::F32);
        let all = [
            (gamma, 1.0),
            (random::poisson(&key, &means, shape), 1.0),
            (binomial, 0.75),
        ];
        all.map(|(x, share)| (x.cast(DType::F64) - &means) / (&means * share).sqrt())
            .map(|x| (x.mean(0), x.std(0)))
    });
    for (mean, deviation) in draws
        .call((random::key(1), vector(&[0.5, 30.0, 1e6])))
        .unwrap()
    {
        // Four standard errors, the second for the heaviest of these tails.
        assert!(mean.abs().max(..).item::<f64>().unwrap() < 0.02, "{mean}");
        assert!(
            (&deviation - 1).abs().max(..).item::<f64>().unwrap() < 0.04,
            "{deviation}"
        );
    }
}

/// A gamma draw's square has the mean `a² + a`.
#[test]
fn gamma_draws_have_two_derivatives_and_never_hang() {
    start();
    let moment = |a: Tensor| {
        random::gamma(&random::key(0), a, [20_000], DType::F64)
            .square()
            .mean(..)
    };
    let (first, second) = jit(traxel::value_and_grad(grad(moment)))
        .call(Tensor::scalar(3f64))
        .unwrap();
    assert!(
        (first.item::<f64>().unwrap() - 7.0).abs() < 0.15
            && (second.item::<f64>().unwrap() - 2.0).abs() < 0.02
    );
    let odd = vector(&[f32::NAN, -1.0, 0.0, f32::INFINITY]);
    assert_eq!(
        random::gamma(&random::key(0), &odd, [4], DType::F32).to_string(),
        "[nan nan  0. inf]"
    );
    assert_says(
        failure(&random::poisson(&random::key(0), &odd, [4])),
        &["a rate of NaN"],
    );
}

#[test]
fn an_iteration_that_does_not_converge_is_an_error() {
    start();
    let one = Tensor::scalar(2f32);
    let options = SolverOptions::new();
    let rootless = traxel::root(|x: Tensor| x.square() + 1, one.clone(), &options);
    assert_says(
        failure(&rootless),
        &["`root` did not converge", "root_with_residual"],
    );
    let growing = traxel::fixed_point(|x: Tensor| x * 2, one.clone(), &options);
    assert_says(failure(&growing), &["`fixed_point` did not converge"]);
    assert!(
        traxel::fixed_point(|x: Tensor| x / 2, one, &options)
            .item::<f32>()
            .unwrap()
            < 1e-5
    );
}

/// The texts are NumPy's.
#[test]
fn complex_numbers_print_and_go_through_files() {
    start();
    let numbers = [Complex::new(1.5f32, 2.0), Complex::new(-3.0, -14.25)];
    let z = Tensor::from(numbers.to_vec());
    assert_eq!(z.to_string(), "[ 1.5 +2.j   -3. -14.25j]");
    assert_eq!(
        [z.index(0), Complex::<f64>::I.into()].map(|it| it.to_string()),
        ["(1.5+2j)", "1j"]
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    for dtype in [DType::C64, DType::C128] {
        npy::save(&z.cast(dtype), &file).unwrap();
        let loaded = npy::load(&file).unwrap();
        assert_eq!(
            (loaded.dtype(), loaded.to_vec().unwrap()),
            (dtype, numbers.to_vec())
        );
    }
    let header = format!(
        "{:117}\n",
        "{'descr': '>c8', 'fortran_order': False, 'shape': (), }"
    );
    let parts = [1.5f32, 2.0].map(f32::to_be_bytes).concat();
    std::fs::write(
        &file,
        [b"\x93NUMPY\x01\x00v\x00", header.as_bytes(), &parts].concat(),
    )
    .unwrap();
    assert_eq!(
        npy::load(&file).unwrap().item::<Complex<f32>>().unwrap(),
        numbers[0]
    );
    assert_says(
        traxel::weights::save(&z.cast(DType::C128), &file).unwrap_err(),
        &["cannot hold c128", "save_npz"],
    );
}

#[test]
fn mistakes_name_the_line_and_the_fix() {
    start();
    let flat = counting(&[2, 3]);
    let square = counting(&[3, 3]);
    let z = counting(&[3]).cast(DType::C64);
    for (result, cause) in [
        (linalg::cholesky(&flat), "one of 2 by 3"),
        (linalg::eigh(&z).0, "holds no matrix"),
        (linalg::solve(&square, &flat), "the matrix's 3 rows"),
        (
            linalg::solve_triangular(
                &counting(&[2, 3, 3]),
                &counting(&[4, 3, 1]),
                Triangle::LOWER,
            ),
            "broadcast",
        ),
        (
            linalg::cg(|x: Tensor| x.sum(..), z.clone(), &SolverOptions::new()),
            "must give what it takes",
        ),
        (fft::rfft(&z, 0), "a real signal"),
        (fft::irfft(&z, 0, 0), "no elements"),
        (fft::fft(&z, 1), "axis"),
        (z.max(..), "real numbers"),
        (z.sort(0), "real numbers"),
        (z.lgamma(), "real numbers"),
        (z.less(1), "real numbers"),
        (counting(&[3]).at(..).set(&z), "cannot store c64"),
        (
            flat.segment_sum(&Tensor::arange(3), 2),
            "one id for each row",
        ),
        (z.real().interp(&flat, &flat), "do not match"),
        (
            random::gamma(&random::key(0), &flat, [3], DType::F32),
            "cannot broadcast",
        ),
    ] {
        assert_says(
            failure(&result),
            &[cause, "tests/api/science.rs:", "help: "],
        );
    }
}

#[test]
fn the_first_nan_is_named_by_its_line() {
    if !is_alone() {
        alone(
            "science::the_first_nan_is_named_by_its_line",
            &[("TRAXEL_DEBUG_NANS", "1")],
        );
        return;
    }
    start();
    let names = |error: traxel::Error, line: u32| {
        assert_says(&error, &["a NaN appeared"]);
        assert_eq!(error.location().unwrap().line(), line);
    };
    let x = vector(&[2.5, 0.5]);
    // These have NaNs inside, which they do not give.
    let _ = jit(|x: Tensor| (x.lgamma(), x.median(..), linalg::cholesky(&x.diag())))
        .call(x.clone())
        .unwrap();
    let line = line!() + 1;
    let step = |x: Tensor| x.log();
    let looped = jit(|x| traxel::fori_loop(0, 5, x, |_, x| step(x) * 2).exp());
    names(looped.call(x.clone()).unwrap_err(), line);
    let line = line!() + 1;
    let slope = grad(|x: Tensor| (x * 0.0).square().sum(..).sqrt());
    names(jit(slope).call(x.clone()).unwrap_err(), line);
    x.sqrt().wait().unwrap();
    names((-x).sqrt().wait().unwrap_err(), line!());
}
