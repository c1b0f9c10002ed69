//! Host callbacks in compiled programs: their order, their values, and their failures.

use crate::cases::callbacks::{Log, everywhere, in_scan, in_while};
use crate::cases::control::program;
use crate::cases::{Case, Sheet, edges};
use crate::device::{CLIENT, DEVICES, compile, run, try_run, upload};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use traxel_ir::{Axis, BinaryOp, Builder, Callback, Collective, DType, Error, ErrorKind, Literal};
use traxel_ir::{Op, ReduceOp, Result, Scan, UnaryOp, Var, While, interpret_replicas};
use traxel_lowering::{Options, Target, lower};
use traxel_runtime::launches;

fn cpu() -> Options {
    Options::new(Target::Cpu)
}

/// Asserts that calls and results are the interpreter's, and gives the number of calls.
#[track_caller]
fn check(fill: impl FnOnce(&mut Sheet, &Log)) -> usize {
    let log = Log::default();
    let Case { program, args } = Case::new(1, |s| fill(s, &log));
    let args = [args];
    let expected = (interpret_replicas(&program, &args).unwrap(), log.take());
    assert_eq!((run(&program, &args, cpu()), log.take()), expected);
    expected.1.len()
}

#[test]
fn loops_and_branches_call_as_the_interpreter_does() {
    assert!(check(everywhere) > 13);
    for (length, unroll) in [(0, 1), (1, 1), (7, 3), (2000, 1)] {
        assert!(check(|s, log| in_scan(s, log, length, unroll)) >= length);
    }
    for (limit, places, calls) in [
        (3, [true, false], 4),
        (3, [false, true], 3),
        (0, [true; 2], 1),
    ] {
        assert_eq!(check(|s, log| in_while(s, log, limit, places)), calls);
    }
}

#[test]
fn a_quick_call_waits_for_an_earlier_slow_one() {
    let calls = check(|s, log| {
        let big = s.small(DType::I32, &[1 << 14]);
        let small = s.small(DType::I32, &[]);
        for step in 0..20 {
            let shifted = s.b.binary_scalar(BinaryOp::Add, big, step);
            let sorted = s.b.emit(Op::Sort(0), &[shifted]);
            log.call(&mut s.b, "slow", &[sorted]);
            log.call(&mut s.b, "quick", &[small]);
        }
    });
    assert_eq!(calls, 40);
}

#[test]
fn every_type_arrives_row_major() {
    let calls = check(|s, log| {
        for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_complex()) {
            let x = s.small(dtype, &[2, 3, 4]);
            let empty = s.small(dtype, &[3, 0]);
            let args = [s.b.transpose(x, &[2, 0, 1]), empty, s.input(edges(dtype))];
            log.call(&mut s.b, "types", &args);
        }
    });
    assert_eq!(
        calls,
        DType::ALL
            .iter()
            .filter(|dtype| !dtype.is_complex())
            .count()
    );
}

fn call(
    b: &mut Builder,
    args: &[Var],
    function: impl Fn(&[Literal]) -> Result<()> + Send + Sync + 'static,
) {
    b.apply(Op::Callback(Callback::new(function)), args);
}

/// A scan that shows `(replica, step)` to `each_step`, and then waits for the other replicas.
fn in_step(length: usize, each_step: impl FnOnce(&mut Builder, &[Var])) -> Case {
    let across = |op| Op::Collective {
        op,
        axis: Axis::Replicas {
            stride: 1,
            size: DEVICES,
        },
    };
    Case::new(0, |s| {
        let start = s.indices(&[0], &[]);
        let body = program(s.b.types(&[start]), |b, p| {
            let replica = b.emit(across(Collective::Index), &[]);
            each_step(b, &[replica, p[0]]);
            let step = b.emit(across(Collective::Reduce(ReduceOp::Max)), p);
            vec![b.binary_scalar(BinaryOp::Add, step, 1)]
        });
        let scan = Scan {
            body,
            constants: 0,
            carries: 1,
            length,
            reverse: false,
            unroll: 1,
        };
        s.show(Op::Scan(scan), &[start]);
    })
}

#[test]
fn each_replica_calls_in_its_own_order() {
    let log = Log::default();
    let Case { program, args } = in_step(50, |b, args| log.call(b, "step", args));
    let before = launches();
    run(&program, &vec![args; DEVICES], cpu());
    assert_eq!(launches() - before, 1);
    let mut steps = vec![Vec::new(); DEVICES];
    for (_, args) in log.take() {
        steps[args[0].to_vec::<i32>()[0] as usize].push(args[1].to_vec::<i32>()[0]);
    }
    assert_eq!(steps, vec![Vec::from_iter(0..50); DEVICES]);
}

#[test]
fn a_failure_in_one_replica_is_an_error_and_strands_no_other() {
    let here = Location::caller();
    let fails_with = |failure: fn() -> Error| {
        let Case { program, args } = in_step(200, |b, args| {
            b.source.location = Some(here);
            call(b, args, move |x| {
                if x[0].to_vec::<i32>() == [1] {
                    Err(failure())
                } else {
                    Ok(())
                }
            });
        });
        try_run(&program, &vec![args; DEVICES], cpu())
    };
    let error = fails_with(|| Error::new(ErrorKind::NotFinite, "no"))
        .unwrap()
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.location()),
        (ErrorKind::NotFinite, Some(here))
    );
    let error = fails_with(|| panic!("at step {}", 0)).unwrap_err();
    assert_eq!(error.to_string(), "a host callback panicked: at step 0");
    assert!(check(everywhere) > 0);
}

#[test]
fn a_failure_ends_an_endless_loop_and_uses_up_what_was_donated() {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let case = Case::new(0, |s| {
        let x = s.small(DType::F32, &[2]);
        let cond = program(s.b.types(&[x]), |b, _| vec![b.scalar(DType::Bool, 1)]);
        let body = program(s.b.types(&[x]), |b, p| {
            call(b, p, move |_| match counter.fetch_add(1, Relaxed) {
                0..5 => Ok(()),
                _ => Err(Error::new(ErrorKind::Runtime, "enough")),
            });
            vec![b.unary(UnaryOp::Neg, p[0])]
        });
        s.show(
            Op::While(While {
                cond,
                body,
                constants: 0,
            }),
            &[x],
        );
    });
    let module = lower(&case.program, &cpu().donate(&[true])).unwrap();
    let executable = compile(&module, &Options::new(Target::Cpu), 1);
    let x = upload(&case.args[0], 0);
    assert!(
        executable
            .run(&[&x])
            .unwrap_err()
            .to_string()
            .contains("run_with_callbacks")
    );
    let serve = |call: traxel_runtime::HostCall| module.callbacks()[call.number].call(call.arrays);
    let error = executable
        .run_with_callbacks(&[vec![&x]], std::sync::Arc::new(|_, _, _| false), serve)
        .unwrap()
        .unwrap_err();
    assert_eq!(
        (error.to_string(), count.load(Relaxed)),
        ("enough".into(), 6)
    );
    assert!(crate::device::is_donated(&x));
    assert!(check(everywhere) > 0);
}

#[test]
fn a_callback_may_compile_and_run_programs_with_callbacks() {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let Case { program, args } = in_step(1, |b, args| {
        call(b, args, move |_| {
            assert_eq!(check(|s, log| in_while(s, log, 2, [false, true])), 2);
            counter.fetch_add(1, Relaxed);
            Ok(())
        });
    });
    run(&program, &vec![args; CLIENT.devices().len()], cpu());
    assert_eq!(count.load(Relaxed), DEVICES);
}
