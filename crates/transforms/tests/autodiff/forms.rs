//! Short ways to write the ops that tests use.

use crate::check::program;
use std::sync::Arc;
use traxel_ir::*;

pub type Body<'a> = &'a dyn Fn(&mut Builder, &[Var]) -> Vec<Var>;

pub fn nested(types: Vec<Type>, body: Body) -> Arc<Program> {
    Program::build(types, |b, x| Ok(body(b, x))).unwrap().into()
}

pub fn sin(b: &mut Builder, x: Var) -> Var {
    b.unary(UnaryOp::Sin, x)
}

/// `sin(x y)`, which needs both operands and a value of its own as residuals.
pub fn wave(b: &mut Builder, x: Var, y: Var) -> Var {
    let product = b.mul(x, y);
    sin(b, product)
}

pub fn indices(b: &mut Builder, values: &[i32], shape: &[usize]) -> Var {
    b.emit(Op::Constant(Literal::from_slice(values, shape)), &[])
}

pub fn dot(batch: [&[usize]; 2], contract: [&[usize]; 2]) -> Op {
    Op::Dot(
        Dot {
            batch: batch.map(Into::into),
            contract: contract.map(Into::into),
            precision: Default::default(),
        }
        .into(),
    )
}

pub fn window(size: usize, stride: usize) -> Window {
    Window {
        size,
        stride,
        ..Window::UNIT
    }
}

pub fn pool(op: ReduceOp, windows: &[Window]) -> Op {
    Op::Pool {
        op,
        windows: windows.to_vec(),
    }
}

pub fn scatter(op: ScatterOp) -> Op {
    Op::Scatter {
        op,
        axes: [0][..].into(),
    }
}

pub fn scan_op(b: &Builder, [constants, carries, xs]: [&[Var]; 3], body: Body) -> Scan {
    let rows = xs.iter().map(|&x| b.ty(x).without_axis(0)).collect();
    Scan {
        body: nested([b.types(constants), b.types(carries), rows].concat(), body),
        constants: constants.len(),
        carries: carries.len(),
        length: xs.first().map_or(3, |&x| b.ty(x).shape[0]),
        reverse: false,
        unroll: 1,
    }
}

/// A scan over `[constants, carries, xs]`, of three steps if there are no `xs`.
pub fn scan(b: &mut Builder, operands: [&[Var]; 3], body: Body) -> Vec<Var> {
    b.apply(Op::Scan(scan_op(b, operands, body)), &operands.concat())
}

/// Runs `body` on `(constants..., carries...)` three times, by a counter.
pub fn while_loop(b: &mut Builder, constants: &[Var], carries: &[Var], body: Body) -> Vec<Var> {
    let args = [constants, carries, &[b.scalar(DType::I32, 0)]].concat();
    let last = args.len() - 1;
    let cond = nested(b.types(&args), &|b, x| {
        vec![b.compare_scalar(CompareOp::Lt, x[last], 3)]
    });
    let body = nested(b.types(&args), &|b, x| {
        [
            body(b, &x[..last]),
            vec![b.binary_scalar(BinaryOp::Add, x[last], 1)],
        ]
        .concat()
    });
    b.apply(
        Op::While(While {
            cond,
            body,
            constants: constants.len(),
        }),
        &args,
    )
}

pub fn cond(b: &mut Builder, index: Var, args: &[Var], branches: &[Body]) -> Vec<Var> {
    let branches = branches
        .iter()
        .map(|branch| nested(b.types(args), branch))
        .collect();
    b.apply(Op::Cond(branches), &[&[index], args].concat())
}

pub fn checkpoint(b: &mut Builder, args: &[Var], body: Body) -> Vec<Var> {
    let body = nested(b.types(args), body);
    b.apply(
        Op::Checkpoint(Checkpoint {
            body,
            recomputed: false,
        }),
        args,
    )
}

/// A map over three instances.
pub fn pmap(b: &mut Builder, whole: &[Var], mapped: &[Var], body: Body) -> Vec<Var> {
    let rows = mapped.iter().map(|&x| b.ty(x).without_axis(0)).collect();
    let body = nested([b.types(whole), rows].concat(), body);
    let flags = [vec![false; whole.len()], vec![true; mapped.len()]].concat();
    let op = Op::Pmap(Pmap {
        body,
        name: Some("i".into()),
        size: 3,
        mapped: flags,
        mesh: None,
    });
    b.apply(op, &[whole, mapped].concat())
}

pub fn collective(b: &mut Builder, op: Collective, x: Var) -> Var {
    b.emit(
        Op::Collective {
            op,
            axis: Axis::Named {
                name: "i".into(),
                size: 3,
            },
        },
        &[x],
    )
}

/// The identity on scalars, with `tangent(x, t)` for a derivative.
pub fn with_tangent(tangent: fn(&mut Builder, Var, Var) -> Var) -> Op {
    let rule = move || {
        Ok(program(&[&[], &[]], |b, x| {
            vec![
                b.emit(with_tangent(tangent), &x[..1]),
                tangent(b, x[0], x[1]),
            ]
        }))
    };
    Op::Custom(Custom {
        captures: 0,
        primal: program(&[&[]], |_, x| x.to_vec()).into(),
        jvp: Rule::new(rule),
    })
}

/// The identity on scalars, whose backward pass multiplies by the operand.
pub fn with_backward() -> Op {
    with_tangent(|b, x, t| {
        let transpose = Rule::new(|| Ok(program(&[&[], &[]], |b, x| vec![b.mul(x[0], x[1])])));
        let op = CustomLinear {
            forward: None,
            transpose,
            residuals: 1,
            results: b.types(&[t]),
        };
        b.emit(Op::CustomLinear(op), &[x, t])
    })
}

/// `tanh(exp(w) h + x)` over `length` rows, giving the last state.
pub fn recurrence(length: usize) -> Program {
    program(&[&[4, 4], &[4], &[length, 4]], |b, x| {
        scan(b, [&x[..1], &x[1..2], &x[2..]], &|b, x| {
            let weights = b.unary(UnaryOp::Exp, x[0]);
            let mixed = b.emit(dot([&[], &[]], [&[1], &[0]]), &[weights, x[1]]);
            let sum = b.add(mixed, x[2]);
            vec![b.unary(UnaryOp::Tanh, sum)]
        })
    })
}

/// Every op in `program`, at any depth.
pub fn all_ops(program: &Program) -> Vec<Op> {
    let within = |op: &Op| {
        op.programs()
            .into_iter()
            .flat_map(|body| all_ops(body))
            .collect()
    };
    program
        .instructions()
        .iter()
        .flat_map(|i| [vec![i.op.clone()], within(&i.op)].concat())
        .collect()
}
