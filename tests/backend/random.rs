//! Compiled equals interpreted, for random programs.

use crate::device::{DEVICES, TARGETS, run};
use traxel_ir::testing::{self, Rng, assert_close_to_rounding, random_program};
use traxel_ir::{Axis, interpret, interpret_replicas};
use traxel_lowering::{Options, Target};

#[test]
fn random_programs() {
    for seed in 0..100 {
        let (program, args) = random_program(seed, &testing::Options::all_dtypes());
        let expected = interpret(&program, &args).unwrap();
        println!("seed {seed}");
        let options = Options::new(TARGETS[seed as usize % 2]);
        assert_close_to_rounding(&run(&program, &[args], options)[0], &expected);
    }
}

#[test]
fn random_programs_with_collectives() {
    for seed in 0..20 {
        let axis = Axis::Replicas {
            stride: 1 + seed as usize % 2,
            size: 2,
        };
        let (program, _) = random_program(seed, &testing::Options::all_dtypes().axis(axis));
        let mut rng = Rng::new(seed);
        let types = program.param_types();
        let draw = |_| types.iter().map(|ty| rng.literal(ty)).collect();
        let args: Vec<Vec<_>> = (0..DEVICES).map(draw).collect();
        let expected = interpret_replicas(&program, &args).unwrap().concat();
        println!("seed {seed}");
        assert_close_to_rounding(
            &run(&program, &args, Options::new(Target::Cpu)).concat(),
            &expected,
        );
    }
}

/// Every parameter, and one value in four, is given a sharding that is drawn too. `MESH_SEEDS`
/// draws more programs.
#[cfg(not(feature = "xla-rs"))]
#[test]
fn random_programs_on_a_mesh() {
    use crate::device::on_mesh;
    use traxel_ir::{Builder, Mesh, Names, Program, Var};
    use traxel_transforms::constraint;

    let mesh = Mesh::new([("a", 2), ("b", 2)]).unwrap();
    let seeds =
        std::env::var("MESH_SEEDS").map_or(Vec::from_iter((0..40).chain([79, 201, 213])), |it| {
            let (first, end) = it.split_once("..").unwrap();
            (first.parse().unwrap()..end.parse().unwrap()).collect()
        });
    for seed in seeds {
        println!("seed {seed}");
        let options = testing::Options::all_dtypes().pmaps(seed % 4 == 0);
        let (program, args) = random_program(
            seed,
            &if seed % 2 == 0 {
                options
            } else {
                options.large(2000)
            },
        );
        let mut rng = Rng::new(seed);
        let mut cut = |b: &mut Builder, x: Var, odds: usize| {
            let mut spec = vec![Vec::new(); b.ty(x).rank()];
            for name in ["a", "b"].into_iter().filter(|_| b.ty(x).rank() > 0) {
                let axis = rng.below(spec.len());
                if b.ty(x).shape[axis].is_multiple_of(2 << spec[axis].len()) {
                    spec[axis].push(name.into());
                }
            }
            if rng.below(odds) > 0 {
                x
            } else {
                b.emit(constraint(b.ty(x), &mesh.sharding(Names(spec))), &[x])
            }
        };
        let sharded = Program::build(program.param_types(), |b, params| {
            let params = Vec::from_iter(params.iter().map(|&x| cut(b, x, 1)));
            b.translate(&traxel_ir::strip(&program), params, |b, it, args| {
                Ok(b.apply(it.op.clone(), &args)
                    .into_iter()
                    .map(|y| cut(b, y, 4))
                    .collect())
            })
        });
        let sharded = sharded.unwrap();
        let expected = interpret(&program, &args).unwrap();
        let (sharded, options) = on_mesh(&sharded, &mesh, Options::new(Target::Cpu));
        for found in run(&sharded, &vec![args; DEVICES], options) {
            assert_close_to_rounding(&found, &expected);
        }
    }
}
