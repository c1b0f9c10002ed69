//! `jit`: when it traces, what it captures, and what it does with donated tensors.

use crate::common::*;
use std::cell::Cell;
use traxel::devices::launches;
use traxel::{DType, Jit, Keep, Static, Tensor, eval_shape, grad, jit, random, scan};

#[test]
fn traces_once_for_each_signature() {
    start();
    let traces = Cell::new(0);
    let f = jit(|(xs, Static(power)): (Vec<Tensor>, Static<i32>)| {
        traces.set(traces.get() + 1);
        xs.iter()
            .fold(Tensor::from(0), |sum, x| sum + x.pow(power).sum(..))
    });
    let call = |xs: &[&Tensor], power| {
        let sum = f
            .call((xs.iter().copied().cloned().collect(), Static(power)))
            .unwrap();
        (sum.item::<f32>().unwrap(), traces.get())
    };
    let x = vector(&[1.0, 2.0]);
    assert_eq!(call(&[&x], 2), (5.0, 1));
    assert_eq!(call(&[&vector(&[3.0, 4.0])], 2), (25.0, 1), "other values");
    assert_eq!(call(&[&x], 3), (9.0, 2), "another static value");
    assert_eq!(call(&[&x, &x], 2), (10.0, 3), "another structure");
    assert_eq!(call(&[&vector(&[3.0])], 2), (9.0, 4), "another shape");
    assert_eq!(call(&[&x.cast(DType::I32)], 2), (5.0, 5), "another type");
    assert_eq!(call(&[&x], 2), (5.0, 5));
}

#[test]
fn a_weak_argument_stays_weak() {
    start();
    let scale = jit(|(x, by): (Tensor, Tensor)| x * by);
    let half = vector(&[1.0]).cast(DType::F16);
    assert_eq!(
        scale.call((half.clone(), 2.0.into())).unwrap().dtype(),
        DType::F16
    );
    assert_eq!(
        scale.call((half, Tensor::scalar(2f32))).unwrap().dtype(),
        DType::F32
    );
}

#[test]
fn a_captured_tensor_is_a_parameter() {
    start();
    let table = counting(&[1000]) + 0.5;
    let f = jit(|rows: Tensor| table.take(&rows, 0));
    let rows = Tensor::new(&[7, 999], [2]);
    assert_values(&f.call(rows.clone()).unwrap(), &[7.5, 999.5]);
    let hlo = f.hlo(&rows).unwrap();
    assert!(hlo.contains("f32[1000]") && !hlo.contains("998.5"), "{hlo}");
}

#[test]
fn nests_and_keeps_no_trace_that_captured_a_traced_value() {
    start();
    let double = jit(|x: Tensor| x * 2.0);
    let outer = jit(|x: Tensor| {
        let shift = jit(|y: Tensor| double.apply(y) + &x);
        shift.apply(shift.apply(x.clone()))
    });
    assert_values(&outer.call(vector(&[1.0, 2.0])).unwrap(), &[7.0, 14.0]);
    assert_values(&double.call(vector(&[1.0, 2.0])).unwrap(), &[2.0, 4.0]);

    let slot = std::cell::RefCell::new(Tensor::from(0.0));
    let times_slot = jit(|y: Tensor| y * &*slot.borrow());
    let slope = grad(|x: Tensor| {
        *slot.borrow_mut() = x.clone();
        times_slot.apply(x)
    });
    assert_values(&slope(Tensor::scalar(3f32)), &[6.0]);
    assert_values(&slope(Tensor::scalar(5f32)), &[10.0]);
}

#[test]
fn donation_aliases_and_spares_a_tensor_that_is_still_held() {
    start();
    let step = jit(|(state, by): (Tensor, Tensor)| state + by).donate([0]);
    let first = vector(&[1.0, 2.0]) * 1.5;
    let by = vector(&[1.0, 1.0]);
    assert!(
        step.hlo(&(first.clone(), by.clone()))
            .unwrap()
            .contains("input_output_alias")
    );
    let mut state = first.clone();
    for _ in 0..3 {
        state = step.call((state, by.clone())).unwrap();
    }
    assert_values(&state, &[4.5, 6.0]);
    assert_values(&first, &[1.5, 3.0]);
    assert_values(&step.call((state.clone(), state)).unwrap(), &[9.0, 12.0]);
    let wrong = jit(|x: Tensor| x).donate([1]).call(first).unwrap_err();
    assert_says(wrong, &["cannot donate part 1"]);
}

#[test]
fn a_call_is_one_launch() {
    if !is_alone() {
        return drop(alone("jit::a_call_is_one_launch", &[]));
    }
    let sums =
        jit(|(total, xs): (Tensor, Tensor)| scan(total, xs, |c, x| (&c + x, c)).0).donate([0]);
    let total = sums.call((vector(&[0.0]), counting(&[100, 1]))).unwrap();
    let before = launches();
    assert_values(&sums.call((total, counting(&[100, 1]))).unwrap(), &[9900.0]);
    assert_eq!(launches() - before, 1);
}

#[test]
fn is_shared_between_threads() {
    start();
    let f: Jit<Tensor, Tensor> = jit(|x: Tensor| (&x * &x).sum(..)).boxed();
    std::thread::scope(|scope| {
        for thread in 1..=4 {
            let f = &f;
            scope.spawn(move || {
                for length in 1..4 {
                    let sum = f.call(vector(&vec![thread as f32; length])).unwrap();
                    assert_values(&sum, &[(thread * thread * length) as f64]);
                }
            });
        }
    });
}

#[test]
fn shapes_and_programs_need_no_driver() {
    if !is_alone() {
        let test = "jit::shapes_and_programs_need_no_driver";
        return drop(alone(test, &[("TRAXEL_DRIVER", "none-such")]));
    }
    let init = |key| random::normal(&key, [1 << 20, 1 << 18], DType::F32);
    let weights = eval_shape(init, random::key(0)).unwrap();
    assert_eq!(weights.shape(), [1 << 20, 1 << 18]);

    let loss = |w: Tensor| scan(Tensor::from(0.0), w, |c, row| (c + row.tanh().sum(..), ())).0;
    assert_eq!(
        eval_shape(grad(loss), weights.clone()).unwrap().shape(),
        weights.shape()
    );
    assert!(jit(grad(loss)).hlo(&weights).unwrap().contains("while("));
    assert_says(
        eval_shape(|w: Tensor| w.matmul(&w), weights).unwrap_err(),
        &["matmul"],
    );
    assert!(
        traxel::backend().is_err(),
        "a driver would have failed to start"
    );
}

#[test]
fn a_rust_float_keeps_its_precision_beside_an_f64() {
    start();
    let scale = jit(|(wide, narrow, by): (Tensor, Tensor, Tensor)| (wide * &by, narrow * by));
    for by in [0.1, 1e-50] {
        let (wide, narrow) = scale
            .call((Tensor::scalar(1f64), vector(&[1.0]), by.into()))
            .unwrap();
        assert_eq!(
            (wide.item::<f64>().unwrap(), narrow.dtype()),
            (by, DType::F32)
        );
    }
}

#[test]
fn static_floats_are_compared_by_their_bits() {
    start();
    let traces = Cell::new(0);
    let invert = jit(|(Static(x), _): (Static<f32>, Static<[f64; 1]>)| {
        traces.set(traces.get() + 1);
        Tensor::from(1.0 / x)
    });
    let call = |x| {
        invert
            .call((Static(x), Static([f64::NAN])))
            .unwrap()
            .item::<f32>()
            .unwrap()
    };
    assert_eq!([call(0.0), call(-0.0)], [f32::INFINITY, f32::NEG_INFINITY]);
    assert!(call(f32::NAN).is_nan() && call(f32::NAN).is_nan());
    assert_eq!(traces.get(), 3);
}

#[test]
fn the_log_says_why_a_function_is_traced_again() {
    if !is_alone() {
        let log = alone(
            "jit::the_log_says_why_a_function_is_traced_again",
            &[("TRAXEL_LOG", "1")],
        );
        let changes: Vec<_> = log
            .lines()
            .filter_map(|line| line.split_once("`sum` is traced again at tests/api/jit.rs:"))
            .map(|(_, rest)| rest.split_once(": ").unwrap().1)
            .collect();
        return assert_eq!(
            changes,
            [
                "`argument.0.0` was f32[2], and is now f32[3]",
                "`argument.1` was 1, and is now 2",
                "`argument.0` was length 1, and is now length 2",
                "`argument.0.1` was f32[], and is now a Rust scalar (f32[])",
            ]
        );
    }
    let f = jit(|(xs, Static(n)): (Vec<Tensor>, Static<i32>)| &xs[0] * n).name("sum");
    let two = floats(&[2]);
    let three = floats(&[3]);
    for (xs, n) in [
        (vec![two.clone()], 1),
        (vec![three.clone()], 1),
        (vec![two], 1),
        (vec![three.clone()], 1),
        (vec![three.clone()], 2),
        (vec![three.clone(), floats(&[])], 2),
        (vec![three, 1.0.into()], 2),
    ] {
        f.ir(&(xs, Static(n))).unwrap();
    }
}

/// XLA would round a 16-bit result for some of its readers only.
#[test]
fn a_half_has_one_value_for_all_its_readers() {
    start();
    for dtype in [DType::Bf16, DType::F16] {
        let [x, y] = [0, 1].map(|seed| random::normal(&random::key(seed), [64, 10], dtype));
        let readers = |(x, y): (Tensor, Tensor)| {
            let z = x * 1.1 + y;
            let at_maximum = z.cast(DType::F32).equal(z.max(Keep(1)).cast(DType::F32));
            (z.argmax(1), at_maximum.any(1), z.cast(DType::F32), z)
        };
        let (positions, found, wide, z) = jit(readers).call((x, y)).unwrap();
        let z = z.to_vec::<f32>().unwrap();
        let first_largest = |row: &[f32]| row.iter().position(|x| row.iter().all(|y| y <= x));
        let expected: Vec<_> = z
            .chunks(10)
            .map(|row| first_largest(row).unwrap() as i32)
            .collect();
        assert_eq!(positions.to_vec::<i32>().unwrap(), expected, "{dtype}");
        assert_eq!(found.to_vec::<bool>().unwrap(), [true; 64], "{dtype}");
        assert_eq!(wide.to_vec::<f32>().unwrap(), z, "{dtype}");
    }
}

/// A donated matrix keeps its address from call to call. Only large products met this.
#[test]
fn a_product_sees_the_new_numbers_of_a_matrix_that_has_not_moved() {
    start();
    let x = Tensor::ones([128, 784], DType::F32);
    let step = jit(|(w, x): (Tensor, Tensor)| {
        let y = x.matmul(&w).max(..);
        (w + y.sign(), y)
    });
    let step = step.donate([0]);
    let mut w = Tensor::ones([784, 300], DType::F32);
    for count in 1..=6 {
        let y;
        (w, y) = step.call((w, x.clone())).unwrap();
        assert_values(&y, &[784.0 * f64::from(count)]);
    }
}

#[test]
fn clones_share_what_is_compiled_on_any_thread() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    #[derive(Clone)]
    struct Server {
        double: traxel::Jit<Tensor, Tensor>,
    }
    static TRACES: AtomicUsize = AtomicUsize::new(0);
    start();
    let double = jit(|x: Tensor| {
        TRACES.fetch_add(1, SeqCst);
        x * 2.0
    });
    assert_values(&double.clone().call(vector(&[1.0])).unwrap(), &[2.0]);
    let server = Server {
        double: double.boxed(),
    };
    let call =
        |server: Server| std::thread::spawn(move || server.double.call(vector(&[4.0])).unwrap());
    for thread in [server.clone(), server].map(call) {
        assert_values(&thread.join().unwrap(), &[8.0]);
    }
    assert_eq!(TRACES.load(SeqCst), 1);
}

#[test]
fn update_donates_the_state_alone_and_keeps_it_after_a_mistake() {
    const TEST: &str = "jit::update_donates_the_state_alone_and_keeps_it_after_a_mistake";
    if !is_alone() {
        return drop(alone(TEST, &[]));
    }
    start();
    let add = jit(|(state, x): (Tensor, Tensor)| (&state + x, state.sum(..)));
    let mut state = vector(&[1.0, 2.0]) * 1.0;
    let x = vector(&[10.0, 20.0]) * 1.0;
    let launches = |f: &mut dyn FnMut() -> Tensor| {
        let before = traxel::devices::launches();
        (
            f().item::<f32>().unwrap(),
            traxel::devices::launches() - before,
        )
    };
    assert_eq!(
        launches(&mut || add.update_with(&mut state, x.clone()).unwrap()),
        (3.0, 1)
    );
    // The second launch is the copy that spares a clone.
    let kept = state.clone();
    assert_eq!(
        launches(&mut || add.update_with(&mut state, x.clone()).unwrap()),
        (33.0, 2)
    );
    assert_says(
        add.update_with(&mut state, vector(&[0.0; 3])).unwrap_err(),
        &["[3]", file!()],
    );
    let halve = jit(|state: Tensor| (&state / 2.0, state.sum(..)));
    assert_eq!(
        launches(&mut || halve.update(&mut state).unwrap()),
        (63.0, 1)
    );
    assert_same(
        &(kept, state, x),
        &(
            vector(&[11.0, 22.0]),
            vector(&[10.5, 21.0]),
            vector(&[10.0, 20.0]),
        ),
    );
}
