//! Seeded random programs, with nested control flow, against finite differences.

use crate::check::check_at;
use traxel_ir::testing::{Options, random_program};
use traxel_ir::{Collective, Op, Program, ReduceOp};

/// `pmax` and `pmin` have no derivative, so they become reductions of an `all_gather`.
fn differentiable(f: &Program) -> Program {
    let rewritten = f.rewrite(&mut |b, op, args| {
        let Op::Collective {
            op: Collective::Reduce(op),
            axis,
        } = op
        else {
            return Ok(None);
        };
        if *op == ReduceOp::Sum {
            return Ok(None);
        }
        let all = b.emit(
            Op::Collective {
                op: Collective::Gather,
                axis: axis.clone(),
            },
            args,
        );
        Ok(Some(vec![b.reduce(*op, all, &[0])]))
    });
    rewritten.unwrap()
}

fn check_seeds(seeds: std::ops::Range<u64>, options: &Options, order: usize) {
    for seed in seeds {
        let (f, args) = random_program(seed, options);
        check_at(&differentiable(&f), &args, order);
    }
}

#[test]
fn first_order() {
    check_seeds(0..150, &Options::smooth(), 1);
}

#[test]
fn second_order() {
    check_seeds(1000..1030, &Options::smooth().steps(6), 2);
}

#[test]
fn with_maps_over_devices() {
    check_seeds(2000..2050, &Options::smooth().pmaps(true), 1);
}
