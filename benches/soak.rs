//! What only shows at scale: memory over a million calls, and the time of ever longer programs.

use std::time::Instant;

use traxel::{DType, Tensor, backend, grad, jit};

const CALLS: i32 = 1_000_000;

fn calls(threads: i32) {
    let add = jit(|(x, y): (Tensor, Tensor)| x + y);
    let run = |calls: i32| {
        std::thread::scope(|scope| {
            for thread in 1..=threads {
                let add = &add;
                let step = Tensor::from(vec![thread; 8]);
                scope.spawn(move || {
                    let zeros = Tensor::zeros([8], DType::I32);
                    let sum =
                        (0..calls / threads).fold(zeros, |sum, _| add.apply((sum, step.clone())));
                    assert_eq!(sum.to_vec::<i32>().unwrap(), [calls / threads * thread; 8]);
                });
            }
        });
        backend().unwrap().peak_memory(0).unwrap_or(0) >> 10
    };
    let early = run(CALLS / 100);
    let start = Instant::now();
    let late = run(CALLS);
    println!(
        "a million calls from {threads} threads: {:.1?}, peak from {early} to {late} KiB",
        start.elapsed()
    );
}

fn main() {
    calls(1);
    calls(8);
    for ops in [25_000, 50_000, 100_000, 200_000] {
        let chain = |x: Tensor| (0..ops / 2).fold(x.clone(), |y, _| (y * &x).sin()).sum(..);
        let start = Instant::now();
        jit(grad(chain))
            .hlo(&Tensor::placeholder([8], DType::F32))
            .unwrap();
        let time = start.elapsed();
        println!(
            "{ops} ops traced, differentiated and lowered: {time:.2?}, or {:.1?} each",
            time / ops
        );
    }
}
