//! Custom derivatives survive `vmap`, and are batched only when asked for.

use crate::support::*;
use std::sync::Arc;
use traxel_ir::testing::{Rng, assert_close_to_rounding};
use traxel_ir::*;
use traxel_transforms::vmap;

fn custom(primal: Program, jvp: Program) -> Program {
    let params = primal.param_types();
    single(
        Op::Custom(Custom {
            captures: 0,
            primal: Arc::new(primal),
            jvp: Rule::new(|| Ok(jvp)),
        }),
        &params,
    )
}

fn rule_of(program: &Program) -> Result<Arc<Program>> {
    let op = &program.instructions().last().unwrap().op;
    let (Op::Custom(Custom { jvp: rule, .. })
    | Op::CustomLinear(CustomLinear {
        transpose: rule, ..
    })) = op
    else {
        panic!("{} has no rule", op.name())
    };
    rule.get()
}

#[test]
fn a_jvp_rule_is_batched_like_its_function() {
    // `(n, x, scale) -> (x, n)`, whose tangent depends on `scale` although its value does not.
    let primal = build(&[int(&[]), f(&[2]), f(&[2])], |_, x| vec![x[1], x[0]]);
    let jvp = build(&[int(&[]), f(&[2]), f(&[2]), f(&[2]), f(&[2])], |b, x| {
        vec![x[1], x[0], b.mul(x[3], x[2])]
    });
    let program = custom(primal, jvp.clone());
    check(&program);
    for axes in all_axes(&program.param_types()) {
        let (batched, out) = vmap(&program, 3, None, &axes).unwrap();
        let rule_in = [&axes[..], &axes[1..]].concat();
        let rule_out = [&out[..], &out[..1]].concat();
        assert_batches(
            &rule_of(&batched).unwrap(),
            &jvp,
            (None, 3),
            [&rule_in, &rule_out],
        );
    }
}

#[test]
fn a_rule_is_not_made_until_it_is_used() {
    let primal = Arc::new(single(Op::Unary(UnaryOp::Sin), &[f(&[])]));
    let op = Op::Custom(Custom {
        captures: 0,
        primal,
        jvp: Rule::new(|| panic!("the rule was made")),
    });
    check_named(&single(op, &[f(&[])]));
}

#[test]
fn a_rule_may_use_the_axis_when_no_operand_is_batched() {
    let identity = build(&[f(&[])], |_, x| x.to_vec());
    let with_tangent = |op| {
        build(&[f(&[]), f(&[])], |b, x| {
            vec![x[0], b.emit(over("i", 3, op), &x[1..])]
        })
    };
    let rule = |jvp| {
        rule_of(
            &vmap(&custom(identity.clone(), jvp), 3, Some("i"), &[None])
                .unwrap()
                .0,
        )
    };

    let summing = with_tangent(Collective::Reduce(ReduceOp::Sum));
    assert_batches(
        &rule(summing.clone()).unwrap(),
        &summing,
        (Some("i"), 3),
        [&[None; 2], &[None; 2]],
    );
    let error = rule(with_tangent(Collective::Permute(vec![(0, 1)]))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[test]
fn a_transpose_sums_the_cotangents_of_a_shared_tangent() {
    let types = [f(&[2]), f(&[2]), f(&[2])];
    let transpose = build(&types[..2], |b, x| vec![b.mul(x[0], x[1]), x[0]]);
    let rule = transpose.clone();
    let linear = CustomLinear {
        forward: None,
        transpose: Rule::new(|| Ok(rule)),
        residuals: 1,
        results: vec![f(&[2])],
    };
    let program = single(Op::CustomLinear(linear), &types);
    for axes in all_axes(&types).into_iter().skip(1) {
        let (batched, out) = vmap(&program, 3, None, &axes).unwrap();
        let rule = rule_of(&batched).unwrap();
        verify(&rule).unwrap();
        assert_eq!(rule.result_types(), batched.param_types()[1..]);
        let args = arrays(&mut Rng::new(1), &rule.param_types());
        let actual = interpret(&rule, &args).unwrap();
        let each = |i| interpret(&transpose, &instance(&args, &[axes[0], out[0]], i)).unwrap();
        for (k, axis) in axes[1..].iter().enumerate() {
            let total = |at| Scalar::Float((0..3).map(|i| each(i)[k].get(at).to_f64()).sum());
            for i in 0..3 {
                let expected = match axis {
                    Some(_) => each(i).remove(k),
                    None => Literal::from_scalars(f(&[2]), (0..2).map(total)),
                };
                assert_close_to_rounding(&instance(&actual, &axes[1..], i)[k..=k], &[expected]);
            }
        }
    }
}
