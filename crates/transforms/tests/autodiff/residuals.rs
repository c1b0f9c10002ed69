//! What reverse mode keeps between its passes, and what it emits on the hot paths.

use crate::check::*;
use crate::forms::*;
use std::panic::Location;
use traxel_ir::*;
use traxel_transforms::{Vjp, vjp};

fn passes(f: &Program) -> Vjp {
    vjp(f, &floats(&f.param_types()), &floats(&f.result_types())).unwrap()
}

/// The sorted types of the residuals that take memory of their own: not parameters or results.
fn kept(f: &Program) -> String {
    let forward = passes(f).forward;
    let (results, residuals) = forward.results().split_at(f.results().len());
    let new = residuals
        .iter()
        .filter(|x| !forward.params().contains(x) && !results.contains(x));
    let mut types: Vec<_> = new.map(|&x| forward.ty(x).to_string()).collect();
    types.sort();
    types.join(" ")
}

#[test]
fn a_scan_stacks_only_what_changes() {
    // The weights once, and at each step the state and the result of `tanh`.
    assert_eq!(kept(&recurrence(1000)), "f64[1000,4] f64[1000,4] f64[4,4]");
    assert_eq!(
        kept(&recurrence(10000)),
        "f64[10000,4] f64[10000,4] f64[4,4]"
    );
    assert_eq!(
        all_ops(&grad(&recurrence(10))).len(),
        all_ops(&grad(&recurrence(10000))).len()
    );
}

#[test]
fn a_gate_is_stacked_and_not_its_slope() {
    for gate in [UnaryOp::Tanh, UnaryOp::Logistic] {
        let f = program(&[&[2], &[9, 2]], |b, x| {
            scan(b, [&[], &x[..1], &x[1..]], &|b, x| {
                let gate = b.unary(gate, x[0]);
                vec![b.mul(gate, x[1])]
            })
        });
        assert_eq!(kept(&f), "f64[9,2]");
    }
}

#[test]
fn a_scan_does_not_stack_its_rows_again() {
    let f = program(&[&[2], &[9, 2]], |b, x| {
        scan(b, [&x[..1], &[], &x[1..]], &|b, x| {
            let product = b.mul(x[0], x[1]);
            vec![b.unary(UnaryOp::Exp, product)]
        })
    });
    assert_eq!(kept(&f), "");
}

#[test]
fn a_carry_that_never_changes_is_not_stacked() {
    let f = program(&[&[5], &[9, 5]], |b, x| {
        scan(b, [&[], &x[..1], &x[1..]], &|b, x| {
            vec![x[0], b.mul(x[0], x[1])]
        })
    });
    assert_eq!(kept(&f), "");
}

#[test]
fn what_an_inner_scan_stacks_is_hoisted_if_the_outer_one_does_not_change_it() {
    let f = program(&[&[7], &[]], |b, x| {
        scan(b, [&x[..1], &x[1..], &[]], &|b, x| {
            scan(b, [&[], &x[1..], &x[..1]], &|b, x| {
                let weight = b.unary(UnaryOp::Exp, x[1]);
                vec![b.mul(weight, x[0])]
            })
        })
    });
    assert_eq!(kept(&f), "f64[3,7] f64[7]");
}

#[test]
fn branches_share_their_residuals_and_forward_their_operands() {
    let f = program(&[&[2], &[2]], |b, x| {
        let index = b.scalar(DType::I32, 0);
        cond(
            b,
            index,
            x,
            &[&|b, x| vec![wave(b, x[0], x[1])], &|b, x| {
                vec![sin(b, x[1])]
            }],
        )
    });
    assert_eq!(kept(&f), "f64[2]");
}

#[test]
fn a_map_over_devices_does_not_copy_shared_operands() {
    let f = program(&[&[2], &[3, 2]], |b, x| {
        pmap(b, &x[..1], &x[1..], &|b, x| vec![b.mul(x[0], x[1])])
    });
    assert_eq!(kept(&f), "");
}

#[test]
fn a_checkpoint_keeps_only_its_inputs() {
    let deep: Body = &|b, x| vec![(0..3).fold(x[0], |x, _| sin(b, x))];
    let saved: Body = &|b, x| checkpoint(b, x, deep);
    let scanned = |body| program(&[&[2]], |b, x| scan(b, [&[], x, &[]], body));
    assert_eq!(kept(&program(&[&[2]], deep)), "f64[2] f64[2] f64[2]");
    assert_eq!(kept(&program(&[&[2]], saved)), "");
    assert_eq!(kept(&scanned(deep)), "f64[3,2] f64[3,2] f64[3,2]");
    assert_eq!(kept(&scanned(saved)), "f64[3,2]");

    let Vjp { forward, backward } = passes(&scanned(saved));
    let recomputes = |op: &Op| {
        matches!(
            op,
            Op::Checkpoint(Checkpoint {
                recomputed: true,
                ..
            })
        )
    };
    assert!(all_ops(&backward).iter().any(recomputes) && !all_ops(&forward).iter().any(recomputes));
}

#[test]
fn cheap_values_are_rebuilt_and_dead_ones_dropped() {
    let f = program(&[&[2], &[9, 2]], |b, x| {
        sin(b, x[1]);
        let small = b.unary(UnaryOp::Floor, x[0]);
        let ramp = b.iota(DType::F64, &[9, 2], 0);
        let factors = [b.repeat(small, 0, 9), ramp, b.full_like(ramp, 3)];
        vec![factors.into_iter().fold(x[1], |x, factor| b.mul(x, factor))]
    });
    assert_eq!(kept(&f), "f64[2]");
}

#[test]
fn a_max_pool_keeps_a_byte_for_each_window() {
    for (window, expected) in [
        (window(2, 2), "u8[5,5]"),
        (window(5, 5), "u8[2,2]"),
        (window(3, 2), "u8[4,4]"),
    ] {
        let f = program(&[&[10, 10]], |b, x| {
            b.apply(pool(ReduceOp::Max, &[window; 2]), x)
        });
        assert_eq!(kept(&f), expected);
    }
}

#[test]
fn the_gradients_of_matrix_products_need_no_transposes() {
    for (left, right) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let f = program(&[&[2, 2], &[2, 2]], |b, x| {
            b.apply(dot([&[], &[]], [&[left], &[right]]), x)
        });
        let names: Vec<_> = all_ops(&passes(&f).backward).iter().map(Op::name).collect();
        assert_eq!(names, ["dot", "dot"]);
    }
}

#[test]
fn a_transposed_scan_is_reversed_and_as_unrolled() {
    let f = program(&[&[]], |b, x| {
        let op = scan_op(b, [&[], x, &[]], &|b, x| vec![sin(b, x[0])]);
        b.apply(
            Op::Scan(Scan {
                reverse: true,
                unroll: 2,
                ..op
            }),
            x,
        )
    });
    let form = |op| {
        if let Op::Scan(scan) = op {
            Some((scan.reverse, scan.unroll))
        } else {
            None
        }
    };
    let forms: Vec<_> = all_ops(&grad(&f)).into_iter().filter_map(form).collect();
    assert_eq!(forms, [(true, 2), (false, 2)]);
}

#[test]
fn the_backward_pass_has_the_sources_of_the_forward_one() {
    let source = |name: &str| Source {
        location: Some(Location::caller()),
        scope: Some(name.into()),
        node: None,
    };
    let f = program(&[&[]], |b, x| {
        b.source = source("first");
        let y = sin(b, x[0]);
        b.source = source("second");
        vec![sin(b, y)]
    });
    let backward = passes(&f).backward;
    let sources: Vec<_> = backward
        .instructions()
        .iter()
        .map(|i| i.source.clone())
        .collect();
    assert_eq!(sources, ["second", "first"].map(source));
}

#[test]
fn a_long_chain_takes_no_stack() {
    let f = program(&[&[2]], |b, x| {
        let turned = (0..20_001).fold(x[0], |x, _| b.reverse(x, &[0]));
        vec![b.mul(turned, x[0])]
    });
    let gradient = run(&grad(&f), &[Literal::from_slice(&[1.0, 2.0], &[2])]);
    assert_eq!(gradient[0].to_vec::<f64>(), [4.0, 2.0]);
}
