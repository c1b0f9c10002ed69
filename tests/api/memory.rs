//! How much memory programs need, read from the refusal to run them under a limit of one byte.

use crate::common::*;
use traxel::{DType, ErrorKind, Scan, Tensor, checkpoint, grad, jit, scan};

/// Runs the test again under a memory limit, and says whether this is that run.
fn limited(test: &str, bytes: usize) -> bool {
    if !is_alone() {
        print!(
            "{}",
            alone(
                &format!("memory::{test}"),
                &[("TRAXEL_MEMORY_LIMIT", &bytes.to_string())]
            )
        );
    }
    is_alone()
}

/// The bytes that the gradient of `f` needs.
fn needed(f: impl Fn(Tensor) -> Tensor, shape: &[usize]) -> f64 {
    let message = jit(grad(f))
        .compile(&floats(shape))
        .unwrap_err()
        .to_string();
    let words: Vec<_> = message
        .split(' ')
        .skip_while(|word| *word != "needs")
        .collect();
    let power = ["B", "KiB", "MiB", "GiB"]
        .iter()
        .position(|unit| *unit == words[2])
        .unwrap();
    words[1].parse::<f64>().unwrap() * 1024f64.powi(power as i32)
}

#[test]
fn a_program_that_does_not_fit_is_refused_with_both_figures() {
    if !limited(
        "a_program_that_does_not_fit_is_refused_with_both_figures",
        64 << 20,
    ) {
        return;
    }
    let table = jit(|x: Tensor| x.outer(&x));
    let error = table.call(counting(&[8192])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert_says(
        error,
        &["needs 256.0 MiB", "64.0 MiB is available", file!()],
    );
    assert_says(
        failure(&Tensor::ones([1 << 20, 1 << 20], DType::F32)),
        &["needs 4.0 TiB"],
    );
    assert_values(&table.call(counting(&[2])).unwrap(), &[0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn reverse_mode_through_scan_stacks_only_what_changes() {
    if !limited("reverse_mode_through_scan_stacks_only_what_changes", 1) {
        return;
    }
    const WIDTH: usize = 64;
    let bytes = |steps| {
        let recurrence = |w: Tensor| {
            // `w.tanh()` is written inside the loop, but is the same at every step.
            let step = |h: Tensor, ()| (w.tanh().matmul(&h).tanh(), ());
            Scan::new()
                .length(steps)
                .apply(w.sum(0), (), step)
                .0
                .sum(..)
        };
        needed(recurrence, &[WIDTH, WIDTH])
    };
    let short = bytes(1000);
    let long = bytes(10_000);
    println!("1,000 steps: {short} bytes; 10,000 steps: {long} bytes");
    let vectors_a_step = (long - short) / 9000.0 / (4 * WIDTH) as f64;
    assert!((0.9..3.1).contains(&vectors_a_step), "{vectors_a_step}");
}

#[test]
fn checkpoint_saves_memory() {
    if !limited("checkpoint_saves_memory", 1) {
        return;
    }
    let bytes = |block: &dyn Fn(Tensor) -> Tensor| {
        let deep = |x| scan(x, floats(&[32]), |x, _| (block(x), ())).0.sum(..);
        needed(deep, &[1 << 16])
    };
    let block = |x: Tensor| (0..8).fold(x, |x, _| x.sin());
    let plain = bytes(&block);
    let saving = bytes(&checkpoint(block));
    println!("plain: {plain} bytes; with checkpoint: {saving} bytes");
    assert!(saving < plain / 4.0, "{saving} against {plain}");
}
