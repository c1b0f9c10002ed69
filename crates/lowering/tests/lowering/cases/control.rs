//! Loops, branches and calls.

use super::Sheet;
use std::sync::Arc;
use traxel_ir::{BinaryOp, Builder, Checkpoint, CompareOp, Custom, DType, Op, Program, Rule};
use traxel_ir::{Scan, Type, Var, While};

pub fn program(
    params: Vec<Type>,
    body: impl FnOnce(&mut Builder, &[Var]) -> Vec<Var>,
) -> Arc<Program> {
    Arc::new(Program::build(params, |b, params| Ok(body(b, params))).unwrap())
}

/// Subtraction where there is one, so that the order of steps and operands shows.
fn combine(b: &mut Builder, x: Var, y: Var) -> Var {
    b.binary(
        if b.ty(x).dtype == DType::Bool {
            BinaryOp::Xor
        } else {
            BinaryOp::Sub
        },
        x,
        y,
    )
}

pub fn scan_of(s: &mut Sheet, dtype: DType, length: usize, unroll: usize, reverse: bool) {
    let args = [
        s.small(dtype, &[2]),
        s.small(dtype, &[2]),
        s.small(dtype, &[length, 2]),
    ];
    let body = program(vec![Type::new(dtype, &[2]); 3], |b, p| {
        let carry = combine(b, p[2], p[1]);
        vec![carry, combine(b, p[1], p[0])]
    });
    s.show(
        Op::Scan(Scan {
            body,
            constants: 1,
            carries: 1,
            length,
            reverse,
            unroll,
        }),
        &args,
    );
}

pub fn scan(s: &mut Sheet, dtype: DType) {
    scan_of(s, dtype, 5, 1, false);
}

pub fn unrolled_scan(s: &mut Sheet, dtype: DType) {
    scan_of(s, dtype, 5, 2, true);
}

pub fn while_loop(s: &mut Sheet, dtype: DType) {
    let limit = s.indices(&[3], &[]);
    let count = s.indices(&[0], &[]);
    let args = [limit, count, s.small(dtype, &[2]), s.small(dtype, &[2])];
    let cond = program(s.b.types(&args), |b, p| {
        vec![b.compare(CompareOp::Lt, p[1], p[0])]
    });
    let body = program(s.b.types(&args), |b, p| {
        vec![
            b.binary_scalar(BinaryOp::Add, p[1], 1),
            p[3],
            combine(b, p[2], p[3]),
        ]
    });
    s.show(
        Op::While(While {
            cond,
            body,
            constants: 1,
        }),
        &args,
    );
}

pub fn cond_at(s: &mut Sheet, dtype: DType, branches: usize, index: i32) {
    let args = [
        s.indices(&[index], &[]),
        s.small(dtype, &[4]),
        s.small(dtype, &[4]),
    ];
    let branch = |i| {
        program(s.b.types(&args[1..]), |b, p| {
            vec![if i < 2 { p[i] } else { combine(b, p[0], p[1]) }]
        })
    };
    s.show(Op::Cond((0..branches).map(branch).collect()), &args);
}

pub fn cond(s: &mut Sheet, dtype: DType) {
    cond_at(s, dtype, 3, -1);
}

pub fn calls(s: &mut Sheet, dtype: DType) {
    let args = [s.small(dtype, &[2]), s.small(dtype, &[2])];
    let body = program(s.b.types(&args), |b, p| vec![combine(b, p[0], p[1])]);
    s.show(Op::StopGradient, &args[..1]);
    for recomputed in [false, true] {
        s.show(
            Op::Checkpoint(Checkpoint {
                body: body.clone(),
                recomputed,
            }),
            &args,
        );
    }
    let jvp = Rule::new(|| panic!("lowering has no use for a derivative"));
    s.show(
        Op::Custom(Custom {
            captures: 0,
            primal: body,
            jvp,
        }),
        &args,
    );
}
