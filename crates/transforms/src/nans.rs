//! Makes a program fail at the first NaN that one of the user's ops gives.
//!
//! Inside a composite op a NaN may be harmless, as in a case that is not selected. So a value is
//! checked only if it leaves the place in the user's code that made it.

use traxel_ir::{
    Builder, Callback, CompareOp, Error, ErrorKind, Op, Program, ReduceOp, Result, Source, Var,
};

/// `program` with a callback after each such value.
pub fn check_nans(program: &Program) -> Result<Program> {
    checked(program, None)
}

/// `holder` is the source of the op that runs `program`.
fn checked(program: &Program, holder: Option<&Source>) -> Result<Program> {
    let mut places = vec![None; program.var_count()];
    let mut leaves = vec![false; program.var_count()];
    for it in program.instructions() {
        for x in it.args.iter() {
            leaves[x.index()] |= places[x.index()] != it.source.location;
        }
        for y in it.results.iter() {
            places[y.index()] = it.source.location;
        }
    }
    for y in program.results() {
        leaves[y.index()] |= holder.is_none_or(|holder| holder.location != places[y.index()]);
    }
    Program::build(program.param_types(), |b, params| {
        b.translate(program, params.iter().copied(), |b, it, args| {
            let op = if let Op::Call(_) = it.op {
                it.op.clone()
            } else {
                it.op.map_programs(|body| checked(body, Some(&it.source)))?
            };
            let results = b.apply(op, &args);
            let leaving = results
                .iter()
                .zip(&it.results)
                .filter(|(_, own)| leaves[own.index()]);
            for (&y, _) in leaving {
                check(b, y);
            }
            Ok(results)
        })
    })
}

fn check(b: &mut Builder, y: Var) {
    let ty = b.ty(y).clone();
    // A constant may only be there to be selected, and what comes of it is checked.
    if !ty.dtype.is_inexact() || b.constant(y).is_some() {
        return;
    }
    let is_nan = b.compare(CompareOp::Ne, y, y);
    let any = b.reduce(ReduceOp::Max, is_nan, &Vec::from_iter(0..ty.rank()));
    let help = "unless an argument held it already, look for a negative root or logarithm, 0 / 0, \
                or infinities that meet";
    let error = Error::new(ErrorKind::Runtime, "a NaN appeared")
        .note(format!(
            "it is in a {ty} that this line gives, or its derivative does"
        ))
        .help(help);
    let fail = move |flags: &[traxel_ir::Literal]| {
        if flags[0].bytes() == [0] {
            Ok(())
        } else {
            Err(error.clone())
        }
    };
    b.apply(Op::Callback(Callback::new(fail)), &[any]);
}
