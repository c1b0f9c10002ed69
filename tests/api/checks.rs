//! `check` raises its error from inside compiled code, under every transform, and solvers use it.

use crate::common::*;
use traxel::DType::*;
use traxel::layers::MultiHeadAttention;
use traxel::*;

fn positive(x: Tensor) -> Tensor {
    check(&x.greater(0), "{} is not positive\nhelp: take `abs`", &x);
    x.sqrt()
}

type Function = fn(Tensor) -> Tensor;

/// Each takes four numbers, and checks them in their order.
const FORMS: [(&str, Function); 12] = [
    ("plain", positive),
    ("grad", |x| grad(|x| positive(x).sum(..))(x)),
    ("jvp", |x| jvp(positive, x.clone(), x).1),
    ("vmap", |x| vmap(vmap(positive))(x.reshape([2, 2]))),
    ("scan", |x| map(x, positive)),
    ("grad of scan", |x| {
        grad(|x| map(x, checkpoint(positive)).sum(..))(x)
    }),
    ("cond", |x| {
        map(x, |x: Tensor| {
            cond(&x.less(9), || positive(x.clone()), || x.clone())
        })
    }),
    ("while", |x| {
        while_loop(
            0.into(),
            |i: &Tensor| i.less(4),
            |i| &i + positive(x.index(&i)).is_finite(),
        )
    }),
    ("its condition", |x| {
        while_loop(
            0.into(),
            |i: &Tensor| i.less(3) & !positive(x.index(i)).less(0),
            |i| i + 1,
        )
    }),
    ("custom", |x| {
        custom_jvp(positive, |x, dx: Tensor| (positive(x), dx))(x)
    }),
    ("pmap", |x| pmap(positive).apply(x)),
    ("pmap of pmap", |x| {
        pmap(|x| pmap(positive).apply(x)).apply(x.reshape([2, 2]))
    }),
];

#[test]
fn the_first_failure_comes_back_with_its_values_and_its_line() {
    start();
    let good = vector(&[1.0, 4.0, 9.0, 16.0]);
    let bad = vector(&[1.0, -2.0, 3.0, -4.0]);
    for (name, f) in FORMS {
        println!("{name}");
        let compiled = jit(f);
        let error = compiled.call(bad.clone()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Check);
        assert_says(
            &error,
            &[
                "-2.0 is not positive\n",
                "checks.rs:9",
                "\n  help: take `abs`",
            ],
        );
        assert_same(&compiled.call(good.clone()).unwrap(), &f(good.clone()));
        assert!(!compiled.hlo(&good).unwrap().contains("traxel_callback"));
        if name != "plain" && name != "custom" {
            assert_says(failure(&f(bad.clone())), &["-2.0 is not positive"]);
        }
    }
    assert_says(
        failure(&good.checked(&bad.greater(0), "{} at {}", &(bad, Tensor::arange(4)))),
        &["-2.0 at 1"],
    );
}

#[test]
fn the_earliest_of_several_checks_counts() {
    start();
    let step = |(), x: Tensor| {
        check(&x.not_equal(2), "first", &());
        check(&x.not_equal(1), "second at {}", &x);
        ((), ())
    };
    let steps = jit(|x: Tensor| scan((), x, step));
    assert_says(steps.call(counting(&[4])).unwrap_err(), &["second at 1.0"]);
    assert_says(steps.call(counting(&[4]).flip(0)).unwrap_err(), &["first"]);
    steps.call(counting(&[4]) + 3).unwrap();
}

#[test]
fn a_loop_after_a_failed_check_takes_no_step() {
    start();
    let double = |x: Tensor| while_loop(positive(x), |x| x.less(5), |x| x * 2);
    assert_says(
        jit(double).call(Tensor::scalar(0f32)).unwrap_err(),
        &["0.0 is not positive"],
    );
    assert_says(
        jit(vmap(double)).call(vector(&[1.0, 0.0])).unwrap_err(),
        &["0.0 is not positive"],
    );
    assert_values(&jit(double).call(Tensor::scalar(9f32)).unwrap(), &[6.0]);
}

#[test]
fn a_check_leaves_the_devices_in_step() {
    start();
    let total = pmap(|x: Tensor| {
        let start = (Tensor::scalar(0), x);
        let (count, x) = while_loop(start, |(n, _)| n.less(2), |(n, x)| (n + 1, positive(x)));
        cond(&count.equal(2), || psum(&x, "i"), || x.clone())
    });
    let total = total.axis_name("i");
    assert_values(&total.call(vector(&[16.0, 81.0])).unwrap(), &[5.0, 5.0]);
    assert_says(
        total.call(vector(&[16.0, -1.0])).unwrap_err(),
        &["-1.0 is not positive"],
    );
}

#[test]
fn under_vmap_only_the_path_that_an_instance_takes_is_checked() {
    start();
    let guarded = jit(vmap(|x: Tensor| {
        cond(&x.greater(-5), || positive(x.clone()), || -&x)
    }));
    assert_values(&guarded.call(vector(&[-7.0, 4.0])).unwrap(), &[7.0, 2.0]);
    assert_values(&guarded.call(vector(&[-7.0, -8.0])).unwrap(), &[7.0, 8.0]);
    assert_says(
        guarded.call(vector(&[-7.0, -1.0])).unwrap_err(),
        &["-1.0 is not"],
    );
    assert!(!guarded.ir(&floats(&[2])).unwrap().contains("scan"));
    let down = |x: Tensor| while_loop(x, |x| x.greater(0), |x| positive(x).square().round() - 1);
    assert_values(
        &jit(vmap(down)).call(vector(&[1.0, 5.0])).unwrap(),
        &[0.0, 0.0],
    );
}

#[cfg(not(feature = "xla-rs"))]
#[test]
fn a_mesh_checks_every_block() {
    use traxel::sharding::{Mesh, device_put, shard_map};
    start();
    let rows = Mesh::new([("a", 4)]).unwrap().sharding("a");
    let [good, bad] = [4.0, -4.0].map(|last| device_put(&vector(&[1.0, 1.0, 9.0, last]), &rows));
    let in_blocks = |x| shard_map(positive, rows.clone(), rows.clone())(x);
    for f in [&positive as &dyn Fn(Tensor) -> Tensor, &in_blocks] {
        assert_says(jit(f).call(bad.clone()).unwrap_err(), &["-4.0 is not"]);
        assert_values(&jit(f).call(good.clone()).unwrap(), &[1.0, 1.0, 3.0, 2.0]);
    }
}

#[test]
fn an_exported_function_keeps_its_checks_and_names_no_file() {
    start();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("root.safetensors");
    Exported::new(&jit(positive), &floats(&[2]))
        .unwrap()
        .save(&path)
        .unwrap();
    let loaded = Exported::load(&path).unwrap();
    for loaded in [loaded.clone(), loaded.without_ir()] {
        assert_same(
            &loaded.call(&vector(&[4.0, 9.0])).unwrap(),
            &vec![vector(&[2.0, 3.0])],
        );
        assert_says(
            loaded.call(&vector(&[4.0, -9.0])).unwrap_err(),
            &["-9.0 is not positive", "help"],
        );
    }
    assert!(!String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(".rs"));
}

#[test]
fn a_misused_check_says_how() {
    start();
    let x = counting(&[2]);
    assert_says(failure(&x.checked(&x, "", &())), &["bools", file!()]);
    assert_says(
        failure(&x.checked(&x.less(5), "{} {}", &x)),
        &["2 `{}` for 1"],
    );
    assert_says(
        failure(&x.checked(&x.less(5), "{}", &counting(&[3]))),
        &["f32[3]", file!()],
    );
}

#[test]
fn a_solver_that_does_not_converge_fails_unless_asked_for_its_residual() {
    start();
    let scales = counting(&[50]).square() + 1;
    let few = SolverOptions::new().most_steps(3);
    let matrix = |x: Tensor| x * &scales;
    let b = scales.ones_like();
    assert_says(
        failure(&linalg::cg(matrix, b.clone(), &few)),
        &["`cg` did not converge", file!()],
    );
    let (x, residual) = linalg::cg_with_residual(matrix, b.clone(), &few);
    assert_same(&residual, &(matrix(x) - &b).square().sum(..).sqrt());
    assert!(residual.item::<f32>().unwrap() > 1.0);

    // The value takes one step, and its gradient more.
    let easy = b.zeros_like().at(3).set(1);
    assert_values(&linalg::cg(matrix, easy.clone(), &few).sum(..), &[0.1]);
    let slopes = grad(|b: Tensor| linalg::cg(matrix, b, &few).sum(..))(easy);
    assert_says(failure(&slopes), &["`cg` did not converge"]);
    // An overflow passes through, for a loss scale to see.
    assert!(
        linalg::cg(matrix, b * f32::INFINITY, &few)
            .index(0)
            .item::<f32>()
            .unwrap()
            .is_nan()
    );
}

#[test]
fn a_full_cache_is_an_error() {
    start();
    let layer = MultiHeadAttention::new(&random::key(0), 8, 2, 1);
    let x = Tensor::ones([2, 2, 8], F32);
    let mut cache = layer.cache(2, 5, F32);
    let step = jit(|mut cache| {
        let y = layer.extend(&x, &mut cache);
        (cache, y)
    });
    (0..2).for_each(|_| step.update(&mut cache).unwrap().wait().unwrap());
    cache.truncate(&Tensor::from(vec![1, 9]));
    let full = [
        "the cache is full: a row has 4 of its 5 positions, and no room for 2 more",
        file!(),
    ];
    assert_says(step.call(cache.clone()).unwrap_err(), &full);
    assert_says(failure(&layer.extend(&x, &mut cache)), &full);
    assert_values(cache.filled(), &[1.0, 4.0]);
}

#[test]
fn a_draw_from_no_distribution_is_an_error() {
    start();
    let choose = |weights: &[f32], replace| {
        let options = random::ChoiceOptions::new()
            .weights(&vector(weights))
            .replace(replace);
        failure(&random::choice(&random::key(0), 3, [2], &options))
    };
    assert_says(
        choose(&[1.0, -1.0, 1.0], true),
        &["a weight of -1.0", file!()],
    );
    assert_says(
        choose(&[0.0, 0.0, 0.0], true),
        &["needs 1 weights above 0, and has 0"],
    );
    assert_says(
        choose(&[0.0, 1.0, 0.0], false),
        &["needs 2 weights above 0, and has 1"],
    );
    for logits in [[f32::NEG_INFINITY; 2], [0.0, f32::NAN]] {
        let drawn = random::categorical(&random::key(0), &vector(&logits), 0);
        assert_says(failure(&drawn), &["categorical has no class to draw"]);
    }
    for rate in [-1.0, f32::NAN, 1e10] {
        assert_says(
            failure(&random::poisson(&random::key(0), rate, [2])),
            &["poisson has a rate"],
        );
    }
}
