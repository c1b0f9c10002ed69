//! Gives large reductions to one kernel, with all the elementwise ops that they are connected to.
//!
//! Every array is taken as a matrix whose rows are its last axis. `forms` puts reductions in that
//! form, `nodes` says which instructions the kernel can do, `regions` divides those among its
//! calls, and `steps` writes each call.

mod forms;
mod nodes;
mod regions;
mod steps;

use super::call_of;
use regions::Regions;
use std::collections::BTreeMap;
use traxel_ir::{Builder, Literal, Op, Program, Result, Var, simplify};

/// With fewer elements, XLA is done before a call could start.
const LEAST_ELEMENTS: usize = 1 << 12;
/// With shorter rows, most of each vector would be idle.
const LEAST_WIDTH: usize = 8;

fn has_large_reduction(program: &Program) -> bool {
    program.instructions().iter().any(|it| {
        if let Op::Reduce { .. } = it.op {
            return program.ty(it.args[0]).count() >= LEAST_ELEMENTS;
        }
        it.op
            .programs()
            .into_iter()
            .any(|body| has_large_reduction(body))
    })
}

pub(crate) fn fuse(program: &Program) -> Result<Program> {
    if !has_large_reduction(program) {
        return Ok(program.clone());
    }
    let mut pinned = forms::Pinned::new();
    let formed = program.rewrite(&mut |b, op, args| Ok(forms::rule(b, &mut pinned, op, args)))?;
    in_regions(&simplify(&formed))
}

fn in_regions(program: &Program) -> Result<Program> {
    let old = Builder::from(program.clone());
    let regions = Regions::of(program, &old);
    // At each level the other instructions come first, and then each region.
    let mut order = BTreeMap::<_, Vec<_>>::new();
    for (instruction, key) in program.instructions().iter().zip(regions.keys(program)) {
        if regions.is_live(instruction) {
            order.entry(key).or_default().push(instruction);
        }
    }
    Program::build(program.param_types(), |b, params| {
        let mut copies = vec![None; program.var_count()];
        let define = |copies: &mut [Option<Var>], old: &[Var], new: &[Var]| {
            for (old, &new) in old.iter().zip(new) {
                copies[old.index()] = Some(new);
            }
        };
        let read = |copies: &[Option<Var>], old: &[Var]| -> Vec<Var> {
            old.iter()
                .map(|x| copies[x.index()].expect("levels follow uses"))
                .collect()
        };
        define(&mut copies, program.params(), params);
        for ((_, region), instructions) in order {
            if region.is_none() {
                for it in instructions {
                    b.source = it.source.clone();
                    let results =
                        b.apply(it.op.map_programs(in_regions)?, &read(&copies, &it.args));
                    define(&mut copies, &it.results, &results);
                }
                continue;
            }
            let stored = instructions.iter().map(|it| it.results[0]).collect();
            let call = steps::write(&old, &regions, stored);
            b.source = instructions[0].source.clone();
            let constant =
                |table: Vec<u64>| Op::Constant(Literal::from_slice(&table, &[table.len()]));
            let tables = call.tables.map(|table| b.emit(constant(table), &[]));
            let operands = [&tables[..], &read(&copies, &call.operands)].concat();
            let meaning = old.extract(&call.operands, &call.results);
            let body = Program::build(b.types(&operands), |b, params| {
                Ok(b.inline(&meaning, &params[2..]))
            })?;
            let results = b.apply(call_of(call.kernel, body), &operands);
            define(&mut copies, &call.results, &results);
        }
        Ok(read(&copies, program.results()))
    })
}
