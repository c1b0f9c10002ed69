//! Seeded random programs under `vmap` and `replicate`.

use crate::support::*;
use traxel_ir::testing::{Options, Rng, random_program};
use traxel_ir::{Axis, Program, strip};

/// `0..default`, or as many seeds as `TRAXEL_SEEDS` says, for a longer search.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("TRAXEL_SEEDS").map_or(default, |count| count.parse().expect("a number"))
}

pub fn axis_i(size: usize) -> Axis {
    Axis::Named {
        name: "i".into(),
        size,
    }
}

fn for_programs(options: Options, check: impl Fn(&Program, &mut Rng)) {
    for seed in seeds(300) {
        let _context = Context(|| format!("seed {seed}"));
        check(
            &random_program(seed, &options.clone().pmaps(true)).0,
            &mut Rng::new(seed),
        );
    }
}

#[test]
fn vmap_is_a_loop() {
    for_programs(Options::all_dtypes(), |program, rng| {
        let axes = random_axes(rng, &program.param_types());
        check_at(program, None, rng.choose(&[0, 1, 2, 3, 3]), &axes);
    });
}

#[test]
fn a_named_vmap_is_a_pmap() {
    for_programs(Options::all_dtypes().axis(axis_i(3)), |program, rng| {
        check_at(
            program,
            Some("i"),
            3,
            &random_axes(rng, &program.param_types()),
        );
    });
}

#[test]
fn replicas_agree_with_the_interpreter() {
    for_programs(Options::all_dtypes(), |program, _| {
        drop(check_replicas(&strip(program), None))
    });
    for_programs(Options::all_dtypes().axis(axis_i(3)), |program, _| {
        check_replicas(&strip(program), Some(("i", 3)));
    });
}
