//! cuSOLVER's handlers against a stand-in, and what happens to a library that fails its check.

use traxel::DType::{Bf16, C64, C128, F32, F64};
use traxel::layers::attention;
use traxel::{DType, Tensor, grad, jit, linalg, random};

use crate::machine::{Machine, is_made_up};

fn normal(shape: &[usize], dtype: DType) -> Tensor {
    let part = |seed| random::normal(&random::key(seed), shape, dtype.real());
    if dtype.is_complex() {
        Tensor::complex(part(0), part(1))
    } else {
        part(0)
    }
}

fn identity_like(square: &Tensor) -> Tensor {
    Tensor::eye(square.dim(-1), square.dtype())
}

/// The largest element of each of the differences that must be zero, by the routine's definition.
fn errors(routine: &str, a: Tensor) -> Vec<Tensor> {
    let skew = |q: &Tensor| {
        let products = q.adjoint().matmul(q);
        &products - identity_like(&products)
    };
    let rises = |x: &Tensor| (x.slice(-1, 1..) - x.slice(-1, ..-1)).maximum(0).sum(-1);
    let differences = match routine {
        "cholesky" => {
            let a = a.matmul(&a.adjoint()) / a.dim(-1) as f64 + identity_like(&a);
            let l = linalg::cholesky(&a);
            vec![l.matmul(&l.adjoint()) - a, l.triu(1)]
        }
        "lu" => {
            let (p, l, u) = linalg::lu(&a);
            vec![
                p.matmul(&l).matmul(&u) - a,
                skew(&p),
                (l.abs() - 1.5).maximum(0),
            ]
        }
        "qr" => {
            let (q, r) = linalg::qr(&a);
            vec![q.matmul(&r) - a, skew(&q), r.tril(-1)]
        }
        "eigh" => {
            let a = &a + a.adjoint();
            let (w, v) = linalg::eigh(&a);
            let alone = linalg::eigvalsh(&a) - &w;
            vec![
                a.matmul(&v) - &v * w.expand_dims(-2),
                skew(&v),
                rises(&-w),
                alone,
            ]
        }
        _ => {
            let (u, s, vh) = linalg::svd(&a);
            let alone = linalg::svdvals(&a) - &s;
            vec![
                (&u * s.expand_dims(-2)).matmul(&vh) - a,
                skew(&u),
                rises(&s),
                alone,
            ]
        }
    };
    differences.iter().map(|it| it.abs().max(..)).collect()
}

#[test]
#[ignore = "needs LAPACK"]
fn each_function_of_cusolver_factorises() {
    let cases: [(&str, &[usize], DType, &str); 17] = [
        ("cholesky", &[40, 40], F32, "cusolverDnSpotrf;"),
        (
            "cholesky",
            &[2, 3, 21, 21],
            C128,
            "cusolverDnZpotrfBatched;",
        ),
        ("lu", &[37, 37], C64, "cusolverDnCgetrf;"),
        ("lu", &[2, 50, 19], F64, "cusolverDnDgetrf;"),
        ("lu", &[19, 50], F32, "cusolverDnSgetrf;"),
        ("lu", &[5, 33, 33], F32, "cublasSgetrfBatched;"),
        ("qr", &[2, 50, 19], F32, "cusolverDnSorgqr;"),
        ("qr", &[19, 50], C128, "cusolverDnZungqr;"),
        ("eigh", &[2, 40, 40], F32, "cusolverDnSsyevd;"),
        ("eigh", &[33, 33], C128, "cusolverDnZheevd;"),
        ("eigh", &[5, 3, 3], C64, "cusolverDnCheevjBatched;"),
        ("svd", &[2, 50, 19], F64, "cusolverDnDgesvdj;"),
        ("svd", &[19, 50], C64, "cusolverDnCgesvdj;"),
        ("svd", &[4, 30, 7], F32, "cusolverDnSgesvdjBatched;"),
        ("svd", &[4, 1, 7], F32, "cusolverDnSgesvdjBatched;"),
        ("svd", &[2, 1030, 9], C128, "cusolverDnZgesvd;"),
        ("svd", &[1030, 1], C128, "cusolverDnZgesvd;"),
    ];
    if !is_made_up() {
        let text = Machine::with_cusolver()
            .test("libraries::each_function_of_cusolver_factorises", "CALLS=1");
        assert!(!text.contains("note:"), "{text}");
        for (case, calls) in cases.iter().zip(text.split("runs;").skip(1)) {
            assert!(
                calls.split("done;").next().unwrap().contains(case.3),
                "{case:?}: {calls}"
            );
        }
        return;
    }
    for (routine, shape, dtype, _) in cases {
        let f = jit(|a| errors(routine, a));
        let a = normal(shape, dtype);
        f.compile(&a).unwrap();
        eprint!("runs;");
        let errors = Vec::from_iter(
            f.call(a)
                .unwrap()
                .iter()
                .map(|it| it.item::<f64>().unwrap()),
        );
        eprint!("done;");
        let most = if dtype.real() == F32 { 1e-4 } else { 1e-12 };
        assert!(
            errors.iter().all(|&error| error < most),
            "{routine} {shape:?}: {errors:?}"
        );
    }
}

#[test]
#[ignore = "needs LAPACK"]
fn cusolver_is_kept_from_what_it_cannot_factorise() {
    if !is_made_up() {
        let name = "libraries::cusolver_is_kept_from_what_it_cannot_factorise";
        return assert!(
            !Machine::with_cusolver()
                .test(name, "CALLS=1")
                .contains("note:")
        );
    }
    let values = |x: Tensor| x.to_vec::<f64>().unwrap();
    let diagonal = Tensor::arange(20).cast(F32) + 1;
    let scales = Tensor::new(&[1e30f32, f32::NAN, 0.0, -1e-30], [4, 1, 1]);
    let a = identity_like(&diagonal) * &diagonal * scales;
    let spectra = [
        linalg::svdvals(&a).sum(-1),
        linalg::eigvalsh(&a).abs().sum(-1),
    ];
    // The numbers up to 20 add up to 210.
    for sums in spectra.map(values) {
        assert!((sums[0] / 210e30 - 1.0).abs() < 1e-6 && (sums[3] / 210e-30 - 1.0).abs() < 1e-6);
        assert!(sums[1].is_nan() && sums[2] == 0.0, "{sums:?}");
    }
    let is_nan = linalg::cholesky(&a).index((.., 19, 0)).is_nan();
    assert_eq!(is_nan.to_vec::<bool>().unwrap(), [false, true, true, true]);
}

#[test]
#[ignore = "needs LAPACK"]
fn a_function_of_cusolver_that_is_wrong_gives_way_to_its_body() {
    if is_made_up() {
        let errors = jit(|a| errors("cholesky", a))
            .call(normal(&[40, 40], F32))
            .unwrap();
        return assert!(
            errors
                .iter()
                .all(|error| error.item::<f64>().unwrap() < 1e-4)
        );
    }
    let name = "libraries::a_function_of_cusolver_that_is_wrong_gives_way_to_its_body";
    let counts = |machine: &Machine, variables: &str| {
        let text = machine.test(name, &format!("CALLS=1 {variables}"));
        let note = "note: cuSOLVER's potrf (f32) failed its check on this GPU";
        assert_eq!(
            text.matches("note:").count(),
            text.matches(note).count(),
            "{text}"
        );
        [note, "cusolverDnSpotrf;"].map(|part| text.matches(part).count())
    };
    // The check has three matrices, and the program one.
    let machine = Machine::with_cusolver();
    assert_eq!(counts(&machine, "BROKEN=potrf"), [1, 3]);
    assert_eq!(counts(&machine, "BROKEN=potrf"), [1, 0]);
    assert_eq!(counts(&machine, "CUSOLVER=2"), [0, 4]);
    assert_eq!(counts(&machine, "CUSOLVER=2"), [0, 1]);
    assert_eq!(counts(&Machine::new(), ""), [1, 0]);
}

/// The made-up plugin has no cuDNN.
#[test]
fn attention_that_cudnn_cannot_run_gives_way_to_its_body() {
    if !is_made_up() {
        let name = "libraries::attention_that_cudnn_cannot_run_gives_way_to_its_body";
        let machine = Machine::new();
        for _ in 0..2 {
            let text = machine.test(name, "");
            for part in ["attention", "gradient of attention"] {
                let note =
                    format!("note: cuDNN's {part} (bf16, heads of 16, causal) failed its check");
                assert_eq!(text.matches(&note).count(), 1, "{text}");
            }
            assert!(text.contains("__cudnn$fmhaSoftmaxBackward"), "{text}");
            // A case that could not run is tried again.
            assert!(text.contains("compiles for 0"), "{text}");
        }
        return assert!(!machine.test(name, "CAPABILITY=75").contains("note:"));
    }
    // With equal scores a query has the mean of the values up to its own, so value `k` of 32 has
    // the sum of 1 / (q + 1) from q = k on.
    let loss = |values: Tensor| {
        let zeros = values.zeros_like();
        let mask = Tensor::ones([32, 32], DType::Bool).tril(0);
        attention(&zeros, &zeros, &values, Some(&mask)).sum(..)
    };
    let gradient = jit(grad(loss))
        .call(normal(&[32, 16], Bf16))
        .unwrap()
        .index((.., 0));
    for (key, found) in gradient.to_vec::<f64>().unwrap().into_iter().enumerate() {
        let expected: f64 = (key..32).map(|query| 1.0 / (query + 1) as f64).sum();
        assert!(
            (found / expected - 1.0).abs() < 2e-2,
            "{key}: {found}, not {expected}"
        );
    }
}
