//! What cannot be differentiated says so, at the user's line, and names a way out.

use crate::check::*;
use crate::forms::*;
use std::panic::Location;
use traxel_ir::*;
use traxel_transforms::{jvp, vjp};

/// Checks the error of reverse mode through a function of a scalar, written at the caller's line.
#[track_caller]
fn fails(kind: ErrorKind, text: &str, body: Body) {
    let location = Some(Location::caller());
    let f = program(&[&[]], |b, x| {
        b.source.location = location;
        body(b, x)
    });
    let error = vjp(&f, &[true], &floats(&f.result_types())).unwrap_err();
    assert_eq!(
        (error.kind(), error.location()),
        (kind, location),
        "{error}"
    );
    assert!(error.to_string().contains(text), "{error}");
}

#[test]
fn reverse_mode_through_a_while() {
    let looped: Body = &|b, x| while_loop(b, &[], x, &|b, x| vec![sin(b, x[0])])[..1].to_vec();
    fails(
        ErrorKind::Unsupported,
        "use `bounded_while_loop`, `scan`, `fori_loop`",
        looped,
    );
    fails(ErrorKind::Unsupported, "`while_loop`", &|b, x| {
        scan(b, [&[], x, &[]], looped)
    });
    fails(ErrorKind::Unsupported, "`while_loop`", &|b, x| {
        checkpoint(b, x, looped)
    });
}

#[test]
fn extremes_over_devices() {
    for op in [ReduceOp::Max, ReduceOp::Min] {
        fails(ErrorKind::Unsupported, "`stop_gradient`", &|b, x| {
            pmap(b, x, &[], &|b, x| {
                vec![collective(b, Collective::Reduce(op), x[0])]
            })
        });
    }
}

#[test]
fn a_rule_that_is_not_linear() {
    let rules: [fn(&mut Builder, Var, Var) -> Var; 5] = [
        |b, _, t| b.mul(t, t),
        |b, _, t| sin(b, t),
        |b, x, t| b.div(x, t),
        |b, x, t| {
            let larger = b.compare(CompareOp::Gt, t, x);
            b.select(larger, x, t)
        },
        |b, x, t| {
            let index = b.convert(t, DType::I32);
            cond(b, index, &[x], &[&|_, x| x.to_vec()])[0]
        },
    ];
    for rule in rules {
        fails(ErrorKind::Unsupported, "not linear", &|b, x| {
            b.apply(with_tangent(rule), x)
        });
    }
}

#[test]
fn a_rule_of_the_wrong_type() {
    let op = with_tangent(|b, _, t| b.repeat(t, 0, 2));
    fails(ErrorKind::Type, "f64[2]", &|b, x| b.apply(op.clone(), x));
}

#[test]
fn a_rule_whose_result_uses_its_tangent() {
    let jvp = Rule::new(|| Ok(program(&[&[], &[]], |_, x| vec![x[1], x[1]])));
    let op = Op::Custom(Custom {
        captures: 0,
        primal: program(&[&[]], |_, x| x.to_vec()).into(),
        jvp,
    });
    let error = vjp(&program(&[&[]], |b, x| b.apply(op, x)), &[true], &[true]).unwrap_err();
    assert!(error.to_string().contains("uses its tangents"), "{error}");
}

#[test]
fn forward_mode_through_a_backward_rule() {
    let once = jvp(
        &program(&[&[]], |b, x| b.apply(with_backward(), x)),
        &[true],
    )
    .unwrap();
    let running = interpret(&once, &values(&once.param_types(), 1)).unwrap_err();
    for error in [running, jvp(&once, &[true; 2]).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("custom_jvp"), "{error}");
    }
}

#[test]
fn integers() {
    let f = Program::build([Type::scalar(DType::I32)], |_, x| Ok(x.to_vec())).unwrap();
    for error in [
        jvp(&f, &[true]).unwrap_err(),
        vjp(&f, &[false], &[true]).unwrap_err(),
    ] {
        assert!(error.to_string().contains("of type i32[]"), "{error}");
    }
}
