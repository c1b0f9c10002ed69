//! Running ops one at a time, each from a cached executable for its operands' types.

use super::{Compiled, Plan, shardings_of};
use crate::{Result, Tensor};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::borrow::Borrow;
use std::sync::{Arc, LazyLock};
use traxel_ir::{
    Builder, Call, CallKind, CustomLinear, Mesh, Op, Program, Sharding, Source, Type, strip,
};
use traxel_runtime::Buffer;

/// The cache starts again from this size, so that ever-changing shapes do not use up memory.
const MOST_EXECUTABLES: usize = 4096;

/// An op, its operands' types, and their shardings if any has one.
type Key = (Op, Vec<Type>, Vec<Option<Sharding>>);

/// With the caller's line, if that is compiled in.
type Placed = (Key, Option<&'static std::panic::Location<'static>>);

static CACHE: LazyLock<Mutex<FxHashMap<Placed, Arc<Compiled>>>> = LazyLock::new(Mutex::default);

pub(crate) fn apply(op: &Op, args: &[&Tensor], source: &Source) -> Result<Vec<Tensor>> {
    args.iter().try_for_each(|arg| arg.check())?;
    let read = || {
        args.iter()
            .map(|arg| arg.read())
            .collect::<Result<Vec<_>>>()
    };
    if let Op::Constant(literal) = op {
        Ok(vec![Tensor::literal(literal.clone())])
    } else if let Op::Custom(custom) = op {
        evaluate(&custom.primal, args.iter().copied().cloned().collect())
    } else if let Op::CustomLinear(CustomLinear {
        forward: Some(body),
        ..
    }) = op
    {
        let call = Call {
            name: op.name(),
            kind: CallKind::Plain,
            body: body.clone(),
        };
        apply(&Op::Call(call), args, source)
    } else if let Op::Host(host) = op {
        Ok(host
            .call(&read()?)?
            .into_iter()
            .map(Tensor::literal)
            .collect())
    } else if let Op::Check(check) = op {
        check.verdict(&read()?)?;
        Ok(Vec::new())
    } else if let Op::Callback(callback) = op {
        callback.call(&read()?)?;
        Ok(Vec::new())
    } else {
        let compiled = compiled(op, args, source)?;
        crate::trace::at(source.clone(), || compiled.run(args))
    }
}

/// The executable for an op on operands like these.
pub(crate) fn compiled(
    op: &Op,
    args: &[impl Borrow<Tensor>],
    source: &Source,
) -> Result<Arc<Compiled>> {
    // Stripped, two traces of the same loop body are equal, and share an executable.
    // A `shard_map` comes stripped, and a rewrite would hide that it is one.
    let op = match matches!(
        op,
        Op::Call(Call {
            kind: CallKind::ShardMap(_),
            ..
        })
    ) {
        true => op.clone(),
        false => op.map_programs(|body| Ok(strip(body)))?,
    };
    let args = || args.iter().map(Borrow::borrow);
    let shardings = shardings_of(args(), |index| format!("operand {}", index + 1))?;
    executable(
        (op, args().map(|arg| arg.ty().clone()).collect(), shardings),
        source,
    )
}

/// Runs a program op by op.
pub(crate) fn evaluate(program: &Program, args: Vec<Tensor>) -> Result<Vec<Tensor>> {
    args.iter().try_for_each(Tensor::check)?;
    program.evaluate(args, |instruction, args| {
        let results = apply(
            &instruction.op,
            &args.iter().collect::<Vec<_>>(),
            &instruction.source,
        );
        results.map_err(|error| error.at(&instruction.source))
    })
}

/// Runs an op that has one result, on the device of its operands.
pub(super) fn on_buffers(op: Op, types: Vec<Type>, args: &[&Buffer]) -> Result<Buffer> {
    let device = Mesh::of_device(args[0].device()).sharding(());
    executable((op, types, vec![Some(device)]), &Source::default())?.run_on(args)
}

fn executable(key: Key, source: &Source) -> Result<Arc<Compiled>> {
    // A check for NaN has the caller's line compiled in.
    let key = (key, source.location.filter(|_| super::debugs_nans()));
    if let Some(compiled) = CACHE.lock().get(&key) {
        return Ok(compiled.clone());
    }
    let (op, types, shardings) = &key.0;
    let mut b = Builder::new();
    b.source = source.clone();
    let params = b.params(types.iter().cloned());
    let results = b.try_apply(op.clone(), &params)?.into_vec();
    let plan = Plan::new(op.name(), &b.finish(results), shardings)?;
    let compiled = Arc::new(Compiled::new(&plan)?);
    let mut cache = CACHE.lock();
    if cache.len() >= MOST_EXECUTABLES {
        cache.clear();
    }
    cache.insert(key, compiled.clone());
    Ok(compiled)
}
