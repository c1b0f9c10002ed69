//! Keeps the CPU back end from fusing where that would make a program's time grow faster than its
//! work.
//!
//! Within one fusion it may compute a value again for each of its uses, so that time doubles with
//! each step of a long chain. And it moves a read of a table past the table's update, and then
//! copies the table in every step of a loop.

use super::Emitter;
use crate::Target;
use crate::hlo::{Attribute, Id};
use std::collections::HashMap;
use traxel_ir::{Class, Instruction, Op, Program, Result, Var};

/// A chain is cut once its forks add up to this. A fork is a value with several uses, and it counts
/// for more if one of them reads it at other indices.
const LONGEST_CHAIN: usize = 24;
const MOVED_FORK: usize = 6;
/// A table that has fewer blocks than this is copied in less time than its reads are put in order.
const LEAST_BLOCKS: usize = 64;

#[derive(Default)]
pub(super) struct Barriers {
    /// For each value, whether it is stored before anything uses it.
    is_finished: Vec<bool>,
    /// For each table that is updated, the blocks that have been read from it so far.
    reads: HashMap<Var, Vec<Id>>,
}

/// Whether `instruction` reads one block of an array that has many.
fn reads_one_block(program: &Program, instruction: &Instruction) -> bool {
    let Instruction { op, args, .. } = instruction;
    let Op::Gather { axes, .. } = op else {
        return false;
    };
    let count = |x| program.ty(x).count();
    let block = instruction.results[0];
    count(args[1]) == axes.len() && count(args[0]) / LEAST_BLOCKS >= count(block)
}

impl Barriers {
    pub fn of(program: &Program, e: &Emitter) -> Barriers {
        if e.options.target != Target::Cpu || e.options.partitioning.is_some() {
            return Barriers::default();
        }
        let mut users = vec![Vec::new(); program.var_count()];
        for it in program.instructions() {
            it.args.iter().for_each(|x| users[x.index()].push(it));
        }
        let mut is_finished = vec![false; program.var_count()];
        let mut chains = vec![0; program.var_count()];
        for it in program.instructions() {
            let &[y] = &it.results[..] else { continue };
            let own = &users[y.index()];
            if reads_one_block(program, it) {
                let update = users[it.args[0].index()].iter().rfind(|other| {
                    let is_scatter = matches!(other.op, Op::Scatter { .. });
                    let is_later = other.results.first() > Some(&y);
                    is_scatter && is_later && other.args[0] == it.args[0]
                });
                is_finished[y.index()] =
                    update.is_some_and(|update| !only_feeds(program, y, update, &users));
            }
            let is_fused = matches!(it.op.class(), Class::Elementwise | Class::Movement);
            if !is_fused || !program.ty(y).dtype.is_inexact() {
                continue;
            }
            let is_moved = own
                .iter()
                .any(|it| matches!(it.op.class(), Class::Movement));
            let fork = match own.iter().any(|it| !std::ptr::eq(*it, own[0])) {
                true if is_moved => MOVED_FORK,
                true => 1,
                false => 0,
            };
            let before = it.args.iter().map(|x| chains[x.index()]).max();
            let chain = before.unwrap_or(0) + fork;
            // A broadcast would be stored at its full size.
            if fork > 0 && chain >= LONGEST_CHAIN && !matches!(it.op, Op::Broadcast { .. }) {
                is_finished[y.index()] = true;
            } else if !is_finished[y.index()] {
                chains[y.index()] = chain;
            }
        }
        Barriers {
            is_finished,
            reads: HashMap::new(),
        }
    }

    /// Makes an update of a table wait for the reads before it, by way of its index.
    pub fn before(&mut self, e: &mut Emitter, it: &Instruction, args: &mut [Id]) -> Result<()> {
        if let Op::Scatter { .. } = it.op
            && let Some(reads) = self.reads.remove(&it.args[0])
        {
            let all = [&[args[1]], &reads[..]].concat();
            let shapes = Vec::from_iter(all.iter().map(|&x| e.shape(x)));
            let first = e.computation("after_reads", shapes, |e, params| Ok(e.tuple(params)))?;
            let attributes = [
                Attribute::ToApply(first),
                Attribute::Hints(&[("inlineable", "false")]),
            ];
            let call = e.add("call", e.tuple_shape(&all), &all, attributes);
            args[1] = e.untuple(call)[0];
        }
        Ok(())
    }

    pub fn after(&mut self, e: &mut Emitter, it: &Instruction, results: &mut [Id]) -> Result<()> {
        if let [y] = it.results[..]
            && self.is_finished.get(y.index()) == Some(&true)
        {
            results[0] = e.finished(results[0])?;
            if let Op::Gather { .. } = it.op {
                self.reads.entry(it.args[0]).or_default().push(results[0]);
            }
        }
        Ok(())
    }
}

/// Whether `x` leads only to `update`, by a few ops that have one use each.
fn only_feeds(
    program: &Program,
    mut x: Var,
    update: &Instruction,
    users: &[Vec<&Instruction>],
) -> bool {
    for _ in 0..LONGEST_CHAIN {
        let [only] = users[x.index()][..] else {
            return false;
        };
        if program.results().contains(&x) {
            return false;
        }
        if std::ptr::eq(only, update) {
            return true;
        }
        let [y] = only.results[..] else { return false };
        x = y;
    }
    false
}
