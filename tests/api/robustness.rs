//! What must never crash the process, however a safe program goes about it.

use crate::common::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use traxel::*;

#[test]
fn a_panic_in_a_traced_closure_leaves_the_library_working() {
    start();
    let f = jit(|x: Tensor| {
        let bomb = |x: Tensor| {
            if x.dim(0) == 3 {
                panic!("in the closure")
            } else {
                x.square().sum(..)
            }
        };
        scan((), x, |(), row| {
            ((), Vmap::new(grad(bomb)).axis_name("i").apply(row))
        })
        .1
    });
    assert!(catch_unwind(AssertUnwindSafe(|| f.call(counting(&[1, 1, 3])))).is_err());
    assert_values(&(counting(&[2]) + 1.0), &[1.0, 2.0]);
    assert_values(&f.call(counting(&[1, 1, 2])).unwrap(), &[0.0, 2.0]);
    assert_says(
        jit(|x: Tensor| psum(&x, "i"))
            .call(counting(&[2]))
            .unwrap_err(),
        &["`i`"],
    );
}

#[test]
fn one_tensor_donated_twice_or_while_it_is_read() {
    start();
    let f = jit(|(a, b, c): (Tensor, Tensor, Tensor)| (a + &c, b * c)).donate([0, 1]);
    let x = counting(&[3]) + 1.0;
    let (sum, product) = f.call((x.clone(), x.clone(), x)).unwrap();
    assert_values(&sum, &[2.0, 4.0, 6.0]);
    assert_values(&product, &[1.0, 4.0, 9.0]);
}

#[test]
fn a_tensor_is_committed_to_its_device_and_a_pmap_moves_it() {
    start();
    let far = device_put(&counting(&[4]), 5);
    let sum = &far + counting(&[4]);
    assert_eq!(sum.devices(), [5]);
    assert_values(&sum, &[0.0, 2.0, 4.0, 6.0]);
    assert_eq!(
        jit(|x: Tensor| x * 2.0)
            .call(far.clone())
            .unwrap()
            .devices(),
        [5]
    );

    let doubled = pmap(|x: Tensor| x * 2.0)
        .devices([2, 6, 0, 1])
        .donate([0])
        .call(sum)
        .unwrap();
    assert_values(&doubled, &[0.0, 4.0, 8.0, 12.0]);
    assert_says(
        failure(&device_put(&far, DEVICES)),
        &["no device 8", file!()],
    );
    let elsewhere = device_put(&far, 2);
    assert_says(
        failure(&(far + elsewhere)),
        &["(device 2)", "(device 5)", "device_put"],
    );
}

#[test]
fn sizes_that_overflow_are_errors() {
    start();
    let x = counting(&[2, 2]);
    let vast = usize::MAX / 2 + 1;
    for result in [
        Tensor::zeros([vast, 2], DType::F32),
        Tensor::zeros([1 << 40], DType::F32),
        Tensor::new::<f32>(&[], [vast, 2]),
        Tensor::arange(vast),
        x.tile([vast, 1]),
        x.repeat(vast, 0),
        x.pad([(vast, vast), (0, 0)], 0),
        x.reshape([vast + 2, 2]),
        x.broadcast_to([vast, 2, 2]),
        nn::one_hot(&x.argmax(0), vast, DType::F32),
        random::normal(&random::key(0), [vast, vast], DType::F32),
        Scan::new()
            .length(vast)
            .apply(x.clone(), (), |x, ()| (x.clone(), x))
            .1,
        Vmap::new(|x: Tensor| x)
            .in_axes(None)
            .axis_size(vast)
            .apply(x.clone()),
    ] {
        assert_says(failure(&result), &[file!(), "help: "]);
    }
}

/// benches/soak.rs makes a million.
#[test]
fn calls_from_eight_threads_keep_memory_flat() {
    if !is_alone() {
        alone("robustness::calls_from_eight_threads_keep_memory_flat", &[]);
        return;
    }
    start();
    let add = jit(|(x, y): (Tensor, Tensor)| x + y);
    let peak_after = |calls: i32| {
        let sum = |step: i32| {
            (0..calls).fold(Tensor::from(vec![0; 256]), |sum, _| {
                add.apply((sum, vec![step; 256].into()))
            })
        };
        std::thread::scope(|scope| {
            for step in 0..8 {
                scope.spawn(move || {
                    assert_eq!(sum(step).to_vec::<i32>().unwrap(), [calls * step; 256])
                });
            }
        });
        backend()
            .unwrap()
            .peak_memory(0)
            .expect("the platform tells its peak memory")
    };
    // Keeping each result would add 24 MB.
    let early = peak_after(300);
    let late = peak_after(3000);
    assert!(
        early > 0 && late - early < 8_000_000,
        "from {early} to {late} bytes"
    );
}

/// benches/soak.rs has the times.
#[test]
fn a_program_of_100_000_ops_needs_no_deep_stack() {
    let lower = || {
        let chain = |x: Tensor| (0..50_000).fold(x.clone(), |y, _| (y + &x).sin()).sum(..);
        jit(grad(chain)).hlo(&floats(&[8])).unwrap()
    };
    let hlo = std::thread::Builder::new()
        .stack_size(512 << 10)
        .spawn(lower)
        .unwrap()
        .join()
        .unwrap();
    assert_eq!(hlo.matches(" cosine(").count(), 50_000);
}

#[cfg(not(feature = "xla-rs"))]
#[test]
fn a_process_can_exit_while_a_launch_is_running() {
    if !is_alone() {
        for _ in 0..8 {
            let mut command = std::process::Command::new(std::env::current_exe().unwrap());
            command.args([
                "robustness::a_process_can_exit_while_a_launch_is_running",
                "--exact",
            ]);
            let status = command.env(ALONE, "1").output().unwrap().status;
            assert!(status.success(), "{status}");
        }
        return;
    }
    start();
    let turn = |_, x: Tensor| (x.matmul(&x) * 0.01).tanh();
    let long = jit(|x: Tensor| traxel::fori_loop(0, 20_000, x, turn));
    let _unread = long.call(counting(&[64, 64])).unwrap();
    // A small launch ends before the long one does.
    let _ = (counting(&[2]) + 1.0).wait();
    std::process::exit(0);
}
