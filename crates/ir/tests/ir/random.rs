//! Properties of the rewrites on random programs, and of the generator that other crates rely on.

use crate::*;
use std::collections::BTreeSet;
use traxel_ir::testing::{Options, Rng, assert_close, random_program};

fn programs(options: Options) -> impl Iterator<Item = (Program, Vec<Literal>)> {
    (0..300).map(move |seed| random_program(seed, &options))
}

fn kept(values: &[Literal], flags: &[bool]) -> Vec<Literal> {
    values
        .iter()
        .zip(flags)
        .filter(|(_, keep)| **keep)
        .map(|(x, _)| x.clone())
        .collect()
}

#[test]
fn rewrites_keep_every_bit_of_the_results() {
    let mut rng = Rng::new(0);
    for (program, args) in programs(Options::all_dtypes().pmaps(true)) {
        verify(&program).unwrap();
        let expected = interpret(&program, &args).unwrap();
        for rewritten in [simplify(&program), strip(&program)] {
            verify(&rewritten).unwrap();
            assert_eq!(interpret(&rewritten, &args).unwrap(), expected, "{program}");
        }
        let results: Vec<_> = expected.iter().map(|_| rng.one_in(2)).collect();
        let (pruned, params) = prune(&program, &results);
        verify(&pruned).unwrap();
        let actual = interpret(&pruned, &kept(&args, &params)).unwrap();
        assert_eq!(actual, kept(&expected, &results), "{program}");
    }
}

fn op_names(options: Options) -> BTreeSet<&'static str> {
    let mut names = BTreeSet::new();
    for (program, _) in programs(options) {
        let mut note = |_: &mut Builder, op: &Op, _: &[Var]| {
            names.insert(op.name());
            Ok(None)
        };
        program.rewrite(&mut note).unwrap();
    }
    names
}

#[test]
fn the_generator_draws_every_op_that_can_run() {
    let others = "constant iota select convert bitcast stop_gradient broadcast reshape transpose \
                  reverse slice pad concat gather scatter reduce pool sort dot conv \
                  conv_input_grad conv_kernel_grad scan while cond checkpoint custom pmap \
                  axis_index psum pmax pmin all_gather psum_scatter all_to_all ppermute";
    let mut expected: BTreeSet<_> = others.split_whitespace().collect();
    expected.extend(UnaryOp::ALL.iter().map(|op| op.name()));
    expected.extend(BinaryOp::ALL.iter().map(|op| op.name()));
    expected.extend(CompareOp::ALL.iter().map(|op| op.name()));
    assert_eq!(op_names(Options::all_dtypes().pmaps(true)), expected);
    let smooth = op_names(Options::smooth());
    assert!(smooth.is_disjoint(&["while", "stop_gradient", "pmap"].into()));
}

#[test]
fn floats_stay_small() {
    for (program, args) in programs(Options::all_dtypes().pmaps(true)) {
        for result in interpret(&program, &args).unwrap() {
            let small = result.scalars().all(|x| x.to_f64().abs() <= 2.0);
            assert!(
                small || !result.ty().dtype.is_float(),
                "{result:?} from {program}"
            );
        }
    }
}

/// At a kink or a jump, the results on either side would not average to those in the middle.
#[test]
fn smooth_programs_are_smooth_at_their_inputs() {
    let mut rng = Rng::new(0);
    let combine = |xs: &[Literal], ys: &[Literal], f: &dyn Fn(f64, f64) -> f64| -> Vec<Literal> {
        let one = |(x, y): (&Literal, &Literal)| {
            let pairs = x.to_vec::<f64>().into_iter().zip(y.to_vec::<f64>());
            Literal::from_slice(
                &pairs.map(|(x, y)| f(x, y)).collect::<Vec<_>>(),
                &x.ty().shape,
            )
        };
        xs.iter().zip(ys).map(one).collect()
    };
    for (program, args) in programs(Options::smooth()) {
        let direction: Vec<_> = args.iter().map(|arg| rng.literal(arg.ty())).collect();
        let at =
            |h: f64| interpret(&program, &combine(&args, &direction, &|x, d| x + h * d)).unwrap();
        assert_close(
            &combine(&at(-1e-6), &at(1e-6), &f64::midpoint),
            &at(0.0),
            1e-9,
        );
    }
}

#[test]
fn assert_close_tells_near_from_far() {
    let passes = |actual, expected| {
        std::panic::catch_unwind(|| assert_close(&[array(actual)], &[array(expected)], 0.1)).is_ok()
    };
    assert!(passes("f32[4] 0.05 105 nan inf", "f32[4] 0 100 nan inf"));
    assert!(!passes("f32[] 0.2", "f32[] 0"));
    assert!(!passes("f32[] nan", "f32[] 0"));
    assert!(!passes("f32[] 0", "f32[] nan"));
    assert!(!passes("f32[] 1", "f32[] inf"));
    assert!(!passes("i32[] 101", "i32[] 100"));
    assert!(!passes("f32[1] 0", "f32[] 0"));
}
