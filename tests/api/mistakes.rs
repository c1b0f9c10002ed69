//! What users are told when they get a transform wrong.

use crate::common::*;
use std::cell::RefCell;
use traxel::transforms::Axes;
use traxel::*;

#[derive(Tree)]
struct State {
    hidden: Tensor,
}

/// The message of the mistake, with the source of the line that it names in place of its number.
fn message<O: Tree>(f: impl Fn(Tensor) -> O) -> String {
    let error = jit(f).call(counting(&[2, 3])).map(drop).unwrap_err();
    let place = error
        .location()
        .unwrap_or_else(|| panic!("no place in: {error}"));
    assert_eq!(place.file(), file!(), "{error}");
    assert!(
        error.to_string().contains("\n  help: "),
        "no fix in: {error}"
    );
    let lines: Vec<_> = include_str!("mistakes.rs").lines().collect();
    let quote = |line: &str| match line.split_once(concat!(file!(), ":")) {
        Some((before, after)) => {
            let digits = after
                .find(|c: char| !c.is_ascii_digit())
                .unwrap_or(after.len());
            let source = lines[after[..digits].parse::<usize>().unwrap() - 1].trim();
            format!("{before}[{source}]{}\n", &after[digits..])
        }
        None => format!("{line}\n"),
    };
    error.to_string().lines().map(quote).collect()
}

#[track_caller]
fn review(name: &str, messages: &[String]) {
    insta::with_settings!({
        snapshot_path => "../../snapshots/api",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, messages.join("\n")) });
}

#[test]
fn in_tracing() {
    start();
    let kept = RefCell::new(None);
    jit(|x: Tensor| *kept.borrow_mut() = Some(x.exp()))
        .call(counting(&[2]))
        .unwrap();
    let escaped = kept.take().unwrap();
    assert_says(failure(&(&escaped + 1.0)), &["escaped its trace"]);
    let messages = [
        message(|x| &x + x.t()),
        message(|x| scope("layer", || x.matmul(&x))),
        message(|x| drop(x.reshape([4]))),
        message(|x| Tensor::arange(x.reshape([5]).shape()[7])),
        message(|x| {
            if x.sum(..).item::<f32>().unwrap() > 0.0 {
                x
            } else {
                -x
            }
        }),
        message(|x| x.t() * &escaped),
        message(|x| x.argmax(0).less(3_000_000_000i64)),
        message(|x| x * axis_size("i")),
        message(|x| x.dims::<3>().map(Tensor::arange)),
    ];
    review("tracing", &messages);
    assert_values(
        &jit(|x: Tensor| x + 1.0).call(counting(&[2])).unwrap(),
        &[1.0, 2.0],
    );
}

#[test]
fn in_models() {
    start();
    let key = random::key(0);
    let image = |x: Tensor| x.reshape([1, 1, 2, 3]);
    let dense = layers::Dense::new(&key, 4, 2);
    let conv = layers::Conv::new(&key, [3, 3], 1, 2);
    let table = layers::Embedding::new(&key, 5, 2);
    let heads = layers::Attention::new(&key, 3, 2);
    let messages = [
        message(|x| dense.forward(&x)),
        message(|x| conv.forward(&x)),
        message(|x| conv.forward(&image(x))),
        message(|x| layers::BatchNorm::new(2).forward(&x, layers::Phase::Training)),
        message(|x| table.forward(&x)),
        message(|x| heads.causal(&x)),
        message(|x| layers::cross_entropy(&x, &x)),
        message(|x| nn::max_pool(&image(x), &nn::PoolOptions::new([1, 1]).stride(0))),
        message(|x| concatenate([x.t(), x], 0)),
        message(|x| x.sum(2)),
        message(|x| x.index((0, 0, 0))),
        message(|x| tree::zip(&vec![x], &vec![], |a, b| a + b)),
    ];
    review("models", &messages);
}

#[test]
fn in_derivatives() {
    start();
    let halve = |x: Tensor| while_loop(x, |x| x.sum(..).greater(1.0), |x| x / 2.0).sum(..);
    let opaque = custom_vjp(|x: Tensor| x, |x| (x, ()), |(), dy| dy);
    let lossy = custom_vjp(|x: Tensor| x, |x| (x, ()), |(), dy| dy.sum(0));
    let bent = custom_jvp(|x: Tensor| x, |x, dx| (x, dx.exp()));
    let other = custom_jvp(|x: Tensor| x, |x, dx| (x.t(), dx.t()));
    let messages = [
        message(grad(|x: Tensor| x * 2.0)),
        message(|x| grad(|_| x.sum(..))(x.argmax(0))),
        message(|x| jvp(|x| x, x.clone(), x.t())),
        message(|x| vjp(|x: Tensor| x.t(), x.clone()).1(x)),
        message(jacfwd(|x: Tensor| x.matmul(&x))),
        message(grad(halve)),
        message(|x| jvp(&opaque, x.clone(), x)),
        message(grad(|x| lossy(x).sum(..))),
        message(grad(|x| bent(x).sum(..))),
        message(grad(|x| other(x).sum(..))),
    ];
    review("derivatives", &messages);
}

#[test]
fn in_maps() {
    start();
    let add = |(a, b): (Tensor, Tensor)| a + b;
    let with = |axes: Axes| move |x: Tensor| Vmap::new(add).in_axes(axes.clone()).apply((x.t(), x));
    let messages = [
        message(|x| vmap(add)((x.t(), x))),
        message(|x| vmap(add)((x.sum(..), x))),
        message(with(None.into())),
        message(with((0,).into())),
        message(with((1, 0, 0).into())),
        message(with((0, (0, 0)).into())),
        message(|x| Vmap::new(|x: Tensor| x).out_axes(None).apply(x)),
        message(vmap(|x: Tensor| psum(&x, "batch"))),
    ];
    review("maps", &messages);
}

#[test]
fn in_loops_and_branches() {
    start();
    let narrow = |s: State, _| {
        (
            State {
                hidden: s.hidden.cast(DType::F16),
            },
            (),
        )
    };
    let grow = |mut all: Vec<Tensor>, x| (all.push(x), all).1;
    let yes = Tensor::from(true);
    let messages = [
        message(|x| scan(State { hidden: x.clone() }, x, narrow)),
        message(|x| scan(Tensor::from(0.0), x, |c, x| (c + x, ()))),
        message(|x| scan(Vec::new(), x, |all, x| (grow(all, x), ()))),
        message(|x| scan((), (x.t(), x), |(), _| ((), ()))),
        message(|x| scan(x, (), |x, ()| (x, ()))),
        message(|x| while_loop(x, |x| x.less(9.0), |x| x + 1.0)),
        message(|x| fori_loop(0.5, 3, x, |_, x| x)),
        message(|x| cond(&yes, || x.clone(), || x.t())),
        message(|x| switch(&x, [&|| ()])),
    ];
    review("control", &messages);
}

#[test]
fn a_failed_tensor_passes_no_test_of_its_shape() {
    let failed = counting(&[2]) + counting(&[3]);
    assert!(failed.shape() != [7, 7] && floats(&[]).shape() != failed.shape());
    let checked = jit(|x: Tensor| assert_eq!(x.reshape([3]).shape(), [3])).call(counting(&[2]));
    assert_says(checked.unwrap_err(), &["cannot put 2 elements"]);
}

#[test]
#[should_panic(expected = "scan's carry changes type")]
fn an_error_that_no_tensor_can_carry_is_not_lost() {
    start();
    scan(None, counting(&[2]), |_, x| (Some(x), ()));
}

#[test]
fn under_a_bare_transform_a_panic_shows_the_first_error() {
    start();
    let fails = |x: Tensor| {
        let [rows, columns] = x.reshape([7, 7]).shape().to_vec()[..] else {
            panic!("no matrix")
        };
        x * rows as f64 * vec![0.0; columns][3]
    };
    let transforms: [&dyn Fn(Tensor) -> Tensor; 4] = [
        &grad(fails),
        &vmap(fails),
        &|x| scan((), x, |(), x| ((), fails(x))).1,
        &vmap(grad(|x: Tensor| {
            x.matmul(&x.reshape([7, 7])) * x.sum(..).item::<f32>().unwrap()
        })),
    ];
    for transform in transforms {
        let run = std::panic::AssertUnwindSafe(|| transform(counting(&[2, 3])));
        let panic = std::panic::catch_unwind(run).unwrap_err();
        assert_says(
            panic.downcast::<String>().unwrap(),
            &["cannot put", file!()],
        );
    }
}

#[test]
fn an_inner_call_whose_error_is_handled_fails_nothing_else() {
    start();
    let square = jit(|x: Tensor| x.matmul(&x));
    let careful = |x: Tensor| square.call(x.clone()).unwrap_or(x * 2.0).sum(..);
    assert_values(&jit(careful).call(counting(&[2, 3])).unwrap(), &[30.0]);
    assert_values(&grad(careful)(counting(&[2, 3])), &[2.0; 6]);
    assert_values(&vmap(careful)(counting(&[1, 2, 3])), &[30.0]);
    // One that is not handled is still the outer call's error.
    let careless = jit(|x: Tensor| square.call(x).unwrap());
    assert_says(
        careless.call(counting(&[2, 3])).unwrap_err(),
        &["cannot contract"],
    );
}

#[test]
#[cfg(feature = "xla-rs")]
fn xla_rs_refuses_a_mesh_and_names_the_driver_that_has_them() {
    if !crate::common::is_alone() {
        let test = "mistakes::xla_rs_refuses_a_mesh_and_names_the_driver_that_has_them";
        crate::common::alone(test, &[("TRAXEL_DRIVER", "xla-rs")]);
        return;
    }
    start();
    let rows = traxel::sharding::Mesh::new([("rows", 2)])
        .unwrap()
        .sharding("rows");
    let x = traxel::sharding::device_put(&counting(&[4]), &rows);
    assert_says(failure(&x.sin()), &["mesh", "TRAXEL_DRIVER=plugin"]);
}
