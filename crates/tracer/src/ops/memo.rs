//! Lets an eager op that has run before on operands like these go straight to its executable.
//!
//! This is only for ops that their name and their operands decide, with no axis or other setting.

use super::fuse::Launch;
use crate::run::{Array, Compiled, eager};
use crate::tensor::Value;
use crate::{Result, Tensor, trace};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::{Arc, LazyLock};
use traxel_ir::{Precision, Scalar, Type};

/// The table starts again from this size, because each new scalar is a new key.
const MOST_ENTRIES: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key(
    &'static str,
    Precision,
    SmallVec<[(Type, bool, Operand); 2]>,
);

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    /// The position of the first operand that is the same array.
    Array(usize),
    Int(i128),
    Float(u64),
}

pub(super) struct Memo {
    compiled: Arc<Compiled>,
    /// For each of its arguments, the operand's position, or the constant.
    arguments: Vec<Result<usize, Tensor>>,
    weak: bool,
}

fn table() -> MutexGuard<'static, FxHashMap<Key, Arc<Memo>>> {
    static TABLE: LazyLock<Mutex<FxHashMap<Key, Arc<Memo>>>> = LazyLock::new(Mutex::default);
    TABLE.lock()
}

fn position(operands: &[&Tensor], x: &Tensor) -> Option<usize> {
    operands
        .iter()
        .position(|operand| operand.identity() == x.identity())
}

impl Key {
    /// `None` unless the op would run now, on the first device.
    pub(super) fn of(name: &'static str, operands: &[&Tensor]) -> Option<Key> {
        let describe = |x: &&Tensor| {
            let operand = match x.value() {
                // Its launch could take the arrays that this one was made from.
                _ if x.deferred().is_some() => return None,
                Value::Array(_) if x.sharding().is_none() => Operand::Array(position(operands, x)?),
                Value::Scalar(_, Scalar::Int(value)) => Operand::Int(*value),
                Value::Scalar(_, Scalar::Float(value)) => Operand::Float(value.to_bits()),
                _ => return None,
            };
            Some((x.ty().clone(), x.is_weak(), operand))
        };
        if trace::is_tracing() {
            return None;
        }
        Some(Key(
            name,
            trace::precision(),
            operands.iter().map(describe).collect::<Option<_>>()?,
        ))
    }

    pub(super) fn find(&self) -> Option<Arc<Memo>> {
        table().get(self).cloned()
    }

    /// Records that the op came to this launch, which gave `result`.
    pub(super) fn remember(self, operands: &[&Tensor], launch: &Launch, result: &Tensor) {
        if crate::run::debugs_nans() || result.deferred().is_some() {
            return;
        }
        let Ok(compiled) = eager::compiled(&launch.op, &launch.operands, &trace::here()) else {
            return;
        };
        // As an array, a constant is sent to the device only once.
        let constant = |x: &Tensor| match x.as_literal() {
            Some(literal) => Tensor::of(
                x.ty().clone(),
                Value::Array(Array::on_host(literal.clone())),
            ),
            None => x.clone(),
        };
        let arguments = launch
            .operands
            .iter()
            .map(|x| position(operands, x).ok_or_else(|| constant(x)));
        let memo = Memo {
            compiled,
            arguments: arguments.collect(),
            weak: result.is_weak(),
        };
        let mut table = table();
        if table.len() >= MOST_ENTRIES {
            table.clear();
        }
        table.insert(self, Arc::new(memo));
    }
}

impl Memo {
    pub(super) fn run(&self, operands: &[&Tensor]) -> Result<Tensor> {
        let arguments = self
            .arguments
            .iter()
            .map(|x| x.as_ref().map_or_else(|x| x, |&i| operands[i]));
        let mut results = self
            .compiled
            .run(&arguments.collect::<SmallVec<[_; 4]>>())?;
        Ok(results.swap_remove(0).into_weak(self.weak))
    }
}
