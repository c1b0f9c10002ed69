//! What the interpreter does beyond single ops: replicas, scopes of names, effects and failures.

use crate::*;
use std::sync::Mutex;

const SUM: Collective = Collective::Reduce(ReduceOp::Sum);

fn mapped(size: usize, body: Arc<Program>) -> Arc<Program> {
    let params = body
        .param_types()
        .into_iter()
        .map(|ty| ty.with_axis(0, size));
    Arc::new(
        Program::build(params, |b, x| {
            Ok(b.apply(Op::Pmap(pmap("i", size, body)), x))
        })
        .unwrap(),
    )
}

#[test]
fn replicas_talk_along_one_digit() {
    let over = |op, stride, size| Op::Collective {
        op,
        axis: Axis::Replicas { stride, size },
    };
    let program = program("i32[]", |b, x| {
        let index = b.emit(over(Collective::Index, 2, 3), &[]);
        let shifted = b.emit(over(Collective::Permute(vec![(0, 1)]), 1, 2), x);
        vec![index, b.emit(over(SUM, 2, 3), x), shifted]
    });
    let args: Vec<_> = (1..=6)
        .map(|x| vec![Literal::scalar(DType::I32, x)])
        .collect();
    let results = interpret_replicas(&program, &args).unwrap();
    let column = |i: usize| {
        results
            .iter()
            .map(|r| r[i].to_vec::<i32>()[0])
            .collect::<Vec<_>>()
    };
    assert_eq!(column(0), [0, 0, 1, 1, 2, 2]);
    assert_eq!(column(1), [9, 12, 9, 12, 9, 12]);
    assert_eq!(column(2), [0, 1, 0, 3, 0, 5]);

    let error = interpret_replicas(&program, &args[..4]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "4 replicas do not divide into groups of 3 that are 2 apart"
    );
}

#[test]
fn an_inner_name_hides_an_outer_one() {
    let sum = program("i32[]", |b, x| b.apply(named(SUM, "i", 2), x));
    let results = interpret(&mapped(2, mapped(2, sum)), &[array("i32[2,2] 1 2 10 20")]);
    assert_eq!(results.unwrap(), [array("i32[2,2] 3 3 30 30")]);
}

#[test]
fn collectives_work_inside_loops_and_branches() {
    let sum = program("i32[]", |b, x| b.apply(named(SUM, "i", 2), x));
    let twice = program("i32[]", |b, x| b.apply(Op::Scan(scan(sum, 0, 1, 2)), x));
    let cond = program("i32[]", |b, x| {
        vec![b.compare_scalar(CompareOp::Lt, x[0], 20)]
    });
    let until = program("i32[]", |b, x| {
        b.apply(
            Op::While(While {
                cond,
                body: twice,
                constants: 0,
            }),
            x,
        )
    });
    let same = program("i32[]", |_, x| x.to_vec());
    let program = mapped(
        2,
        program("i32[] i32[]", |b, x| {
            b.apply(Op::Cond(vec![same, until]), x)
        }),
    );

    let run = |index| interpret(&program, &[array(index), array("i32[2] 1 2")]);
    assert_eq!(run("i32[2] 1 1").unwrap(), [array("i32[2] 24 24")]);
    let error = run("i32[2] 0 1").unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("only some instances reach this psum"),
        "{error}"
    );
}

#[test]
fn callbacks_run_in_order_even_once_simplified() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let writer = log.clone();
    let print = Op::Callback(Callback::new(move |args| {
        writer.lock().unwrap().extend(args[0].to_vec::<i32>());
        Ok(())
    }));
    let body = program("i32[]", |b, x| b.apply(print.clone(), x));
    let backwards = Op::Scan(Scan {
        reverse: true,
        ..scan(body, 0, 0, 2)
    });
    let program = program("i32[2]", |b, x| {
        for op in [&print, &backwards, &backwards, &print] {
            b.apply(op.clone(), x);
        }
        vec![]
    });
    for program in [&*program, &simplify(&program), &prune(&program, &[]).0] {
        interpret(program, &[array("i32[2] 1 2")]).unwrap();
        assert_eq!(
            std::mem::take(&mut *log.lock().unwrap()),
            [1, 2, 2, 1, 2, 1, 1, 2]
        );
    }
}

#[test]
fn failures_are_errors() {
    let one = |op| program("f32[]", |b, x| b.apply(op, x));
    let linear = CustomLinear {
        forward: None,
        transpose: no_rule(),
        residuals: 0,
        results: vec![ty("f32[]")],
    };
    let failing = Callback::new(|_| Err(Error::new(ErrorKind::Runtime, "the callback failed")));
    let cases = [
        (one(Op::StopGradient), "i32[] 1"),
        (one(Op::CustomLinear(linear)), "f32[] 1"),
        (one(Op::Callback(failing)), "f32[] 1"),
        (one(named(SUM, "i", 2)), "f32[] 1"),
        (mapped(1, one(named(SUM, "i", 2))), "f32[1] 1"),
    ];
    let errors = cases.map(|(program, arg)| {
        let error = interpret(&program, &[array(arg)]).unwrap_err();
        format!("{:?}: {error}", error.kind())
    });
    snapshot("interpreter_errors", errors.join("\n"));
}
