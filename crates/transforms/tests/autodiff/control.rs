//! The ops that hold programs, alone and inside each other, against finite differences.

use crate::check::*;
use crate::forms::*;
use std::sync::{Arc, Mutex};
use traxel_ir::*;
use traxel_transforms::{jvp, vjp};

#[test]
fn scans_in_both_directions_and_of_no_steps() {
    for (length, reverse) in [(3, false), (3, true), (0, false)] {
        check_program(&program(&[&[2], &[2], &[length, 2]], |b, x| {
            let op = scan_op(b, [&x[..1], &x[1..2], &x[2..]], &|b, x| {
                let scale = sin(b, x[0]);
                let input = b.mul(x[1], x[2]);
                let state = wave(b, scale, input);
                vec![state, b.unary(UnaryOp::Exp, state), x[0], x[2]]
            });
            b.apply(Op::Scan(Scan { reverse, ..op }), x)
        }));
    }
}

#[test]
fn a_scan_whose_tangent_takes_steps_to_reach_a_carry() {
    check_program(&program(&[&[], &[], &[], &[]], |b, x| {
        scan(b, [&[], x, &[]], &|b, x| {
            vec![x[0], sin(b, x[0]), wave(b, x[1], x[1]), x[2]]
        })
    }));
}

#[test]
fn a_scan_with_integers_and_a_carry_that_is_overwritten() {
    check_program(&program(&[&[3], &[1]], |b, x| {
        let start = indices(b, &[0], &[1]);
        scan(b, [&x[..1], &[start, x[1]], &[]], &|b, x| {
            let op = Op::Gather {
                axes: [0][..].into(),
                sizes: [1][..].into(),
            };
            let row = b.emit(op, &[x[0], x[1]]);
            let next = b.binary_scalar(BinaryOp::Add, x[1], 1);
            vec![next, b.full_like(row, 2), wave(b, row, x[2])]
        })
    }));
}

#[test]
fn nested_scans() {
    check_program(&program(&[&[3], &[], &[2]], |b, x| {
        scan(b, [&x[..1], &x[1..2], &x[2..]], &|b, x| {
            scan(b, [&x[2..], &x[1..2], &x[..1]], &|b, x| {
                let weight = sin(b, x[2]);
                let input = b.mul(x[0], x[1]);
                vec![wave(b, weight, input), weight]
            })
        })
    }));
}

fn three_ways(b: &mut Builder, index: Var, x: &[Var]) -> Vec<Var> {
    let branches: [Body; 3] = [
        &|b, x| vec![b.full_like(x[0], 1), x[1]],
        &|b, x| vec![wave(b, x[0], x[1]), b.full_like(x[0], 2)],
        &|b, x| vec![sin(b, x[0]), b.unary(UnaryOp::Exp, x[0])],
    ];
    cond(b, index, x, &branches)
}

#[test]
fn branches_alone_and_in_a_scan() {
    for index in 0..3 {
        check_program(&program(&[&[2], &[2]], |b, x| {
            let index = b.scalar(DType::I32, index);
            three_ways(b, index, x)
        }));
    }
    check_program(&program(&[&[], &[]], |b, x| {
        let order = indices(b, &[1, 2, 1, 0], &[4]);
        scan(b, [&x[..1], &x[1..], &[order]], &|b, x| {
            three_ways(b, x[2], &x[..2])
        })
    }));
}

#[test]
fn a_branch_not_taken_gives_no_nan() {
    let f = program(&[&[]], |b, x| {
        let index = b.scalar(DType::I32, 1);
        cond(
            b,
            index,
            x,
            &[&|b, x| vec![b.unary(UnaryOp::Sqrt, x[0])], &|_, x| {
                x.to_vec()
            }],
        )
    });
    assert_eq!(
        run(&grad(&f), &[Literal::scalar(DType::F64, -1)])[0].to_vec::<f64>(),
        [1.0]
    );
}

fn twice(b: &mut Builder, x: &[Var]) -> Vec<Var> {
    let y = wave(b, x[0], x[1]);
    vec![wave(b, y, x[0]), y]
}

#[test]
fn checkpoints_nested_with_scans_and_at_third_order() {
    let bodies: [Body; 4] = [
        &|b, x| checkpoint(b, x, &twice),
        &|b, x| {
            checkpoint(b, x, &|b, x| {
                let inner = checkpoint(b, x, &twice);
                twice(b, &inner)
            })
        },
        &|b, x| scan(b, [&x[..1], &x[1..], &[]], &|b, x| checkpoint(b, x, &twice)),
        &|b, x| checkpoint(b, x, &|b, x| scan(b, [&x[..1], &x[1..], &[]], &twice)),
    ];
    for body in bodies {
        let f = program(&[&[], &[]], body);
        check_program(&f);
        check_at(&f, &values(&f.param_types(), 7), 3);
    }
}

#[test]
fn maps_over_devices_with_each_linear_collective() {
    for op in [
        Collective::Reduce(ReduceOp::Sum),
        Collective::Gather,
        Collective::ReduceScatter,
        Collective::AllToAll,
        Collective::Permute(vec![(0, 1), (1, 2)]),
    ] {
        check_program(&program(&[&[3], &[3, 3]], |b, x| {
            pmap(b, &x[..1], &x[1..], &|b, x| {
                let own = wave(b, x[0], x[1]);
                let shared = collective(b, op.clone(), own);
                vec![sin(b, shared), x[0]]
            })
        }));
    }
}

#[test]
fn a_sum_over_devices_in_a_scan() {
    check_program(&program(&[&[], &[3]], |b, x| {
        pmap(b, &x[..1], &x[1..], &|b, x| {
            scan(b, [&x[1..], &x[..1], &[]], &|b, x| {
                let [weight, state] =
                    [x[0], x[1]].map(|x| collective(b, Collective::Reduce(ReduceOp::Sum), x));
                vec![wave(b, weight, state)]
            })
        })
    }));
}

#[test]
fn forward_mode_through_a_while_is_that_of_the_same_scan() {
    let body: Body = &|b, x| vec![wave(b, x[0], x[1]), wave(b, x[1], x[2])];
    let shapes: Shapes = &[&[2], &[2], &[2]];
    let looped = program(shapes, |b, x| {
        while_loop(b, &x[..1], &x[1..], body)[..2].to_vec()
    });
    let scanned = program(shapes, |b, x| scan(b, [&x[..1], &x[1..], &[]], body));
    check_program(&scanned);
    for wrt in [[true, false, false], [false, false, true], [true; 3]] {
        let [looped, scanned] = [&looped, &scanned].map(|f| jvp(f, &wrt).unwrap());
        let args = values(&looped.param_types(), 1);
        assert_eq!(run(&looped, &args), run(&scanned, &args));
    }
}

#[test]
fn reverse_mode_passes_a_while_whose_tangents_are_not_needed() {
    let f = program(&[&[]], |b, x| {
        let results = while_loop(b, &[], x, &|b, x| vec![b.add(x[0], x[0])]);
        let eightfold = b.emit(Op::StopGradient, &results[..1]);
        vec![b.mul(eightfold, x[0]), results[0]]
    });
    let args = [2, 1].map(|x| Literal::scalar(DType::F64, x));
    assert_eq!(
        run(&pullback(&f, &[true], &[true, false]), &args)[0].to_vec::<f64>(),
        [16.0]
    );
}

#[test]
fn callbacks_run_once_and_in_order_in_the_forward_pass() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let print = Op::Callback(Callback::new(move |args| {
        log.lock().unwrap().extend(args.iter().cloned());
        Ok(())
    }));
    let step: Body = &|b, x| {
        b.apply(print.clone(), x);
        vec![wave(b, x[0], x[1])]
    };
    let f = program(&[&[], &[]], |b, x| {
        let y = scan(b, [&x[..1], &x[1..], &[]], &|b, x| checkpoint(b, x, step));
        while_loop(b, &x[..1], &y, step);
        let index = b.scalar(DType::I32, 0);
        cond(b, index, &[x[0], y[0]], &[step])
    });
    let calls = |f: &Program| {
        run(f, &values(&f.param_types(), 1));
        std::mem::take(&mut *seen.lock().unwrap())
    };
    let expected = calls(&f);
    let passes = vjp(&f, &[true; 2], &[true]).unwrap();
    assert_eq!(expected.len(), 14);
    assert!(!passes.backward.has_effects());
    for derived in [
        jvp(&f, &[true; 2]).unwrap(),
        passes.forward,
        grad(&grad(&f)),
    ] {
        assert_eq!(calls(&derived), expected);
    }
}
