//! `explain` on functions whose cost can be counted by hand.

use crate::common::*;
use traxel::nn::{self, ConvOptions, PoolOptions};
use traxel::{Tensor, custom_jvp, grad, jit, pmap, scan, scope};

#[test]
fn counts_each_line_with_its_derivatives_and_its_repeats() {
    start();
    let first = line!() + 1;
    let product = |x: &Tensor, w: &Tensor| scope("dense", || x.matmul(w));
    let f = |(w, xs): (Tensor, Tensor)| scan((), xs, |(), x| ((), product(&x, &w).exp())).1;
    let args = (floats(&[30, 20]), floats(&[7, 10, 30]));
    let report = jit(f).explain(&args).unwrap();
    let costs: Vec<_> = report
        .lines
        .iter()
        .map(|x| (&*x.location, &*x.scope, x.flops, x.bytes))
        .collect();
    let [dense, exp] = [first, first + 1].map(|line| format!("{}:{line}", file!()));
    let expected = [
        (
            &*dense,
            "dense",
            7 * 2 * 10 * 30 * 20,
            7 * 4 * (300 + 600 + 200),
        ),
        (&*exp, "", 7 * 200, 7 * 4 * 400),
    ];
    assert_eq!((&costs[..], report.flops), (&expected[..], 7 * 12_200));
    assert_says(
        &report,
        &[
            "85.40 kFLOP",
            "98.4%",
            "(dense)",
            "argument.1",
            "f32[7,10,30]",
        ],
    );

    let both = jit(grad(|args| f(args).sum(..))).explain(&args).unwrap();
    assert_eq!(both.lines[0].flops / (7 * 2 * 10 * 30 * 20), 3);
    let mapped = pmap(f).in_axes(None).axis_size(4);
    assert_eq!(mapped.flops(&args).unwrap(), 4 * report.flops);
}

#[test]
fn a_convolution_and_each_gradient_cost_the_same() {
    let options = ConvOptions::new().stride(2).groups(2);
    let conv = |(x, w): (Tensor, Tensor)| nn::conv(&x, &w, &options);
    let args = (floats(&[5, 9, 9, 6]), floats(&[3, 3, 3, 8]));
    let forward = 2 * (5 * 4 * 4 * 8) * (3 * 3 * 3);
    assert_eq!(jit(conv).flops(&args).unwrap(), forward);
    assert_eq!(
        jit(grad(|args| conv(args).sum(..))).flops(&args).unwrap(),
        2 * forward
    );
}

#[test]
fn finds_the_largest_array_at_the_peak() {
    start();
    traxel::backend().unwrap();
    let table = |x: &Tensor| x.matmul(&x.t());
    let line = line!() - 1;
    let report = jit(|x: Tensor| table(&x).matmul(&x))
        .explain(&floats(&[1000, 2]))
        .unwrap();
    let largest = &report.buffers[0];
    assert_eq!((&*largest.ty, largest.bytes), ("f32[1000,1000]", 4_000_000));
    assert_eq!(largest.origin, format!("dot at {}:{line}", file!()));
    assert!(
        !report.peak_is_estimate && (4_016_000..4_100_000).contains(&report.peak_bytes),
        "{report}"
    );
}

#[test]
fn warns_of_each_trap_and_not_without_it() {
    start();
    let x = floats(&[8, 32, 32, 8]);
    let pooled = |options: PoolOptions| jit(|x| nn::max_pool(&x, &options)).explain(&x).unwrap();
    assert!(pooled(PoolOptions::new([2, 2])).warnings.is_empty());
    let overlapping = pooled(PoolOptions::new([2, 2]).stride(1)).warnings.concat();
    assert_says(
        overlapping,
        &["stride [1,1] for a window of [2,2]", file!()],
    );

    let step = || jit(|(rate, state): (Tensor, Tensor)| state * rate);
    let args = (floats(&[]), x.clone());
    assert_says(
        step().explain(&args).unwrap().warnings.concat(),
        &["256.0 KiB", ".donate([1])"],
    );
    assert!(
        step()
            .donate([1])
            .explain(&args)
            .unwrap()
            .warnings
            .is_empty()
    );

    let slopes = counting(&[1 << 15]);
    let steep = custom_jvp(|x: Tensor| x, move |x, dx| (x, dx * &slopes));
    let report = jit(grad(|x| steep(x).sin().sum(..)))
        .explain(&floats(&[1 << 15]))
        .unwrap();
    assert_says(
        &report.warnings[0],
        &["a constant f32[32768] of 128.0 KiB", file!()],
    );
}

#[test]
fn a_pool_is_blamed_only_for_the_convolutions_that_it_feeds() {
    start();
    let blamed = |fed: bool| {
        let f = |(x, y, w): (Tensor, Tensor, Tensor)| {
            let pooled = nn::max_pool(&x, &PoolOptions::new([3, 3]).stride(1));
            (
                nn::conv(if fed { &pooled } else { &y }, &w, &ConvOptions::new()),
                pooled,
            )
        };
        let args = (
            floats(&[1, 34, 34, 2]),
            floats(&[1, 32, 32, 2]),
            floats(&[3, 3, 2, 2]),
        );
        jit(f)
            .explain(&args)
            .unwrap()
            .warnings
            .concat()
            .contains("8 times the work")
    };
    assert!(blamed(true) && !blamed(false));
}

#[test]
fn a_map_over_more_devices_than_there_are_is_estimated() {
    start();
    let report = pmap(|x: Tensor| x.exp())
        .explain(&floats(&[64, 10]))
        .unwrap();
    assert_eq!(
        (report.flops, report.peak_bytes, report.peak_is_estimate),
        (640, 80, true)
    );
}
