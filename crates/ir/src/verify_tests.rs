//! The verifier on programs that the builder would refuse to make, and so only this crate can.

use crate::{Checkpoint, DType, ErrorKind, Op, Program, Type, UnaryOp, Var, verify};
use std::sync::Arc;

/// Checks that `exp(sin(x))` is refused once corrupted, by itself and nested.
#[track_caller]
fn check(problem: &str, corrupt: fn(&mut Program)) {
    let ty = Type::new(DType::F32, &[2]);
    let build = Program::build([ty.clone()], |b, x| {
        let sine = b.unary(UnaryOp::Sin, x[0]);
        Ok(vec![b.unary(UnaryOp::Exp, sine)])
    });
    let mut program = build.unwrap();
    let call = |body: &Program| {
        Op::Checkpoint(Checkpoint {
            body: Arc::new(body.clone()),
            recomputed: false,
        })
    };
    let mut outer = Program::build([ty], |b, x| Ok(b.apply(call(&program), x))).unwrap();
    verify(&outer).unwrap();

    corrupt(&mut program);
    outer.instructions[0].op = call(&program);
    for program in [program, outer] {
        let error = verify(&program).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn values_are_defined_before_use() {
    let problem = "used before it is defined";
    check(problem, |program| program.instructions.swap(0, 1));
    check(problem, |program| program.instructions[0].args[0] = Var(1));
    check(problem, |program| program.instructions[0].args[0] = Var(99));
    check(problem, |program| program.instructions.truncate(1));
}

#[test]
fn values_are_defined_once() {
    check("defined twice", |program| {
        program.instructions[1].results[0] = Var(1)
    });
    check("has no type", |program| {
        program.instructions[1].results[0] = Var(99)
    });
}

#[test]
fn types_follow_the_rules() {
    check("sin has results of the wrong types", |program| {
        program.types[1].dtype = DType::F64
    });
    check("exp has results of the wrong types", |program| {
        program.instructions[1].results.clear()
    });
    check("not takes integers", |program| {
        program.instructions[0].op = Op::Unary(UnaryOp::Not)
    });
    check("sin takes 1 operand", |program| {
        program.instructions[0].args.push(Var(0))
    });
}

#[test]
fn sizes_can_be_addressed() {
    let program = Program::build([Type::new(DType::F32, &[1 << 31, 1 << 31])], |_, _| {
        Ok(vec![])
    });
    let error = verify(&program.unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Type);
    assert!(
        error.to_string().contains("too large to address"),
        "{error}"
    );
}
