//! Programs that call the host from each kind of loop and branch.

use super::Sheet;
use super::control::program;
use std::mem;
use std::sync::{Arc, Mutex};
use traxel_ir::{BinaryOp, Builder, Callback, CompareOp, DType, Literal, Op, Scan, Var, While};

/// A callback's label and arguments.
type Call = (&'static str, Vec<Literal>);

/// The calls so far.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Call>>>);

impl Log {
    pub fn call(&self, b: &mut Builder, label: &'static str, args: &[Var]) {
        let log = self.clone();
        let record = Callback::new(move |args| {
            log.0.lock().unwrap().push((label, args.into()));
            Ok(())
        });
        b.apply(Op::Callback(record), args);
    }

    #[allow(dead_code, reason = "only the tests that run programs read it")]
    pub fn take(&self) -> Vec<Call> {
        mem::take(&mut self.0.lock().unwrap())
    }
}

/// A scan whose steps call the host, and then again in one of two branches.
pub fn in_scan(s: &mut Sheet, log: &Log, length: usize, unroll: usize) {
    let args = [s.indices(&[0], &[]), s.small(DType::I32, &[length])];
    let body = program(s.b.types(&[args[0]; 2]), |b, p| {
        log.call(b, "step", p);
        let silent = program(b.types(&p[..1]), |_, p| p.into());
        let loud = program(b.types(&p[..1]), |b, p| {
            log.call(b, "branch", p);
            vec![b.binary_scalar(BinaryOp::Add, p[0], 1)]
        });
        b.apply(Op::Cond(vec![silent, loud]), &[p[1], p[0]])
    });
    let scan = Scan {
        body,
        constants: 0,
        carries: 1,
        length,
        reverse: false,
        unroll,
    };
    s.show(Op::Scan(scan), &args);
}

/// A count to `limit` that calls the host in its condition, its body, both or neither.
pub fn in_while(s: &mut Sheet, log: &Log, limit: i32, [in_cond, in_body]: [bool; 2]) {
    let args = [s.indices(&[limit], &[]), s.indices(&[0], &[])];
    let cond = program(s.b.types(&args), |b, p| {
        in_cond.then(|| log.call(b, "condition", &p[1..]));
        vec![b.compare(CompareOp::Lt, p[1], p[0])]
    });
    let body = program(s.b.types(&args), |b, p| {
        in_body.then(|| log.call(b, "body", &p[1..]));
        vec![b.binary_scalar(BinaryOp::Add, p[1], 1)]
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

pub fn everywhere(s: &mut Sheet, log: &Log) {
    let x = s.small(DType::F32, &[2, 3]);
    log.call(&mut s.b, "first", &[x]);
    in_scan(s, log, 6, 1);
    in_while(s, log, 2, [true; 2]);
    log.call(&mut s.b, "last", &[]);
}
