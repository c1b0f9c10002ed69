//! Custom rules. Each differs from the true derivative, so a rule that is lost shows.

use crate::check::*;
use crate::forms::*;
use traxel_ir::*;
use traxel_transforms::jvp;

fn at(f: &Program, args: &[f64]) -> Vec<f64> {
    let args: Vec<_> = args
        .iter()
        .map(|&x| Literal::scalar(DType::F64, x))
        .collect();
    run(f, &args)
        .iter()
        .flat_map(Literal::to_vec::<f64>)
        .collect()
}

/// The identity, with the rule `f' = f²`. So `f'' = 2f³` and `f''' = 6f⁴`.
fn recursive() -> Op {
    with_tangent(|b, x, t| {
        let y = b.emit(recursive(), &[x]);
        let slope = b.mul(y, y);
        b.mul(t, slope)
    })
}

/// `op` inside each form that holds a program.
fn wrapped(op: &Op) -> Vec<Program> {
    let call: Body = &|b, x| vec![b.emit(op.clone(), &x[..1])];
    let once = |b: &mut Builder, constants: &[Var], carries: &[Var]| {
        let op = Scan {
            length: 1,
            ..scan_op(b, [constants, carries, &[]], call)
        };
        b.apply(Op::Scan(op), &[constants, carries].concat())
    };
    let forms: [Body; 5] = [
        call,
        &|b, x| once(b, &[], x),
        &|b, x| once(b, x, x),
        &|b, x| checkpoint(b, x, &|b, x| once(b, x, x)),
        &|b, x| {
            let index = b.scalar(DType::I32, 0);
            cond(b, index, x, &[call])
        },
    ];
    forms
        .into_iter()
        .map(|form| program(&[&[]], form))
        .collect()
}

#[test]
fn a_rule_holds_at_every_order_inside_every_form() {
    for f in wrapped(&recursive()) {
        assert_eq!(at(&jvp(&f, &[true]).unwrap(), &[2.0, 1.0]), [2.0, 4.0]);
        assert_eq!(at(&grad(&f), &[2.0]), [4.0]);
        assert_eq!(at(&grad(&grad(&f)), &[2.0]), [16.0]);
        assert_eq!(at(&grad(&grad(&grad(&f))), &[2.0]), [96.0]);
    }
}

#[test]
fn a_backward_rule_holds_inside_every_form_and_can_be_differentiated() {
    for f in wrapped(&with_backward()) {
        assert_eq!(at(&grad(&f), &[3.0]), [3.0]);
        assert_eq!(at(&grad(&grad(&f)), &[3.0]), [1.0]);
    }
}

#[test]
fn forward_mode_goes_over_a_backward_rule_if_the_result_itself_is_unused() {
    let f = program(&[&[]], |b, x| b.apply(with_backward(), x));
    assert_eq!(
        at(&jvp(&grad(&f), &[true]).unwrap(), &[3.0, 5.0]),
        [3.0, 5.0]
    );
}

#[test]
fn a_rule_may_pass_its_tangent_through_functions_and_loops() {
    let op = with_tangent(|b, x, t| {
        let t = b.emit(recursive(), &[t]);
        scan(b, [&[x], &[t], &[]], &|b, x| vec![b.mul(x[0], x[1])])[0]
    });
    assert_eq!(
        at(&grad(&program(&[&[]], |b, x| b.apply(op, x))), &[2.0]),
        [8.0]
    );
}

#[test]
fn a_backward_rule_on_a_zero_tangent_leaves_nothing_that_cannot_run() {
    let op = with_tangent(|b, x, t| {
        let inner = jvp(
            &program(&[&[]], |b, x| b.apply(with_backward(), x)),
            &[true],
        )
        .unwrap();
        let zero = b.full_like(t, 0);
        let nothing = b.inline(&inner, &[x, zero])[1];
        let sum = checkpoint(b, &[t, nothing], &|b, x| vec![b.add(x[0], x[1])])[0];
        b.mul(sum, x)
    });
    assert_eq!(
        at(&grad(&program(&[&[]], |b, x| b.apply(op, x))), &[2.0]),
        [2.0]
    );
}
