//! Gives large elementwise ops and reductions to loops that `traxel_fused` compiles.
//!
//! Every array is taken as a matrix whose rows are its last axes. `forms`, `moves` and `short_axes`
//! put ops in that form, `nodes` says which instructions a loop can do, `families` which are worth
//! taking from XLA, and `regions` divides those among loops. `steps` writes each loop, and
//! `in_place` lets it overwrite its operands. A transpose that is left, and stored, gets a kernel.

mod codes;
mod families;
mod forms;
mod in_place;
mod moves;
mod nodes;
mod regions;
mod short_axes;
mod steps;

use super::transposes;
use crate::donation;
use in_place::Overwriting;
use regions::Regions;
use std::collections::BTreeMap;
use std::sync::Arc;
use traxel_ir::{
    Builder, Call, CallKind, Class, KernelCall, Op, Program, Result, Scan, Var, While, simplify,
};

/// With fewer elements, XLA is done before a call could start.
const LEAST_ELEMENTS: usize = 1 << 12;
/// XLA takes several loops for a row's reduction, so a family with one needs only so many. That is
/// only beside other kernels, since a body with none may become one function.
const LEAST_REDUCED: usize = 1 << 8;
/// With shorter rows, most of each vector would be idle.
const LEAST_WIDTH: usize = 8;
/// Shorter rows than this are joined, where that can be done.
const GOOD_WIDTH: usize = 32;

fn calls_kernel(program: &Program) -> bool {
    let is_kernel = |op: &Op| matches!(op, Op::Call(it) if matches!(it.kind, CallKind::Kernel(_)));
    program.instructions().iter().any(|it| is_kernel(&it.op))
}

fn has_large_op(program: &Program) -> bool {
    let least = match calls_kernel(program) {
        true => LEAST_REDUCED,
        false => LEAST_ELEMENTS,
    };
    program.instructions().iter().any(|it| {
        let suits = matches!(
            it.op.class(),
            Class::Elementwise | Class::Movement | Class::Reduction
        );
        let is_large = |&x: &Var| program.ty(x).count() >= least;
        suits && it.args.iter().any(is_large)
            || it.op.programs().into_iter().any(|body| has_large_op(body))
    })
}

/// `donate` has a flag for each parameter, or is empty.
pub(crate) fn fuse(program: &Program, donate: &[bool]) -> Result<Program> {
    if !has_large_op(program) {
        return Ok(program.clone());
    }
    let unrolled = simplify(&short_axes::unroll(program)?);
    let mut pinned = forms::Pinned::new();
    let formed = unrolled.rewrite(&mut |b, op, args| Ok(forms::rule(b, &mut pinned, op, args)))?;
    let moved = moves::ahead_of_arithmetic(&simplify(&formed))?;
    let aliases = donation::aliases(program, donate, None)?;
    let pairs = Vec::from_iter(aliases.iter().map(|it| [it.parameter, it.result]));
    in_regions(&simplify(&moved), &pairs)
}

/// The positions of each parameter and result of an op's `body` that share their memory.
fn carries(op: &Op, body: &Program) -> Vec<[usize; 2]> {
    let (first, count) = if let Op::Scan(Scan {
        constants, carries, ..
    }) = *op
    {
        (constants, carries)
    } else if let Op::While(While { constants, .. }) = *op {
        (constants, body.params().len() - constants)
    } else {
        (0, 0)
    };
    let count = count.min(body.results().len());
    (0..count).map(|carry| [first + carry, carry]).collect()
}

/// `pairs` are the positions of each parameter and result that share their memory.
fn in_regions(program: &Program, pairs: &[[usize; 2]]) -> Result<Program> {
    let old = Builder::from(program.clone());
    let is_needed = nodes::needed(program, &old);
    let regions = Regions::of(program, &old, &is_needed);
    // At each level the other instructions come first, and then each region.
    let mut order = BTreeMap::<_, Vec<_>>::new();
    for (instruction, key) in program.instructions().iter().zip(regions.keys(program)) {
        if regions.is_live(instruction) {
            order.entry(key).or_default().push(instruction);
        }
    }
    let mut loops = BTreeMap::new();
    let mut is_in_memory = is_needed;
    let mut overwriting = Overwriting::new(program, &old, pairs);
    for (&key, instructions) in &order {
        if key.1.is_none() {
            instructions.iter().for_each(|it| overwriting.note(it));
            continue;
        }
        let stored = instructions.iter().map(|it| it.results[0]).collect();
        let written = steps::write(&old, &regions, stored);
        overwriting.note_loop(&written);
        for &x in &written.operands {
            is_in_memory[nodes::unshaped(&old, x).index()] = true;
        }
        loops.insert(key, written);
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
        for (key, instructions) in order {
            if let Some(written) = loops.remove(&key) {
                b.source = instructions[0].source.clone();
                let operands = read(&copies, &written.operands);
                let meaning = old.extract(&written.operands, &written.results);
                let overwrites = overwriting.choose(&written);
                let mut fused = written.fused;
                fused.is_in_place = !overwrites.is_empty();
                let settings = fused.encode();
                let call = Call {
                    name: traxel_fused::NAME,
                    kind: CallKind::Kernel(Arc::new(KernelCall {
                        settings,
                        overwrites,
                    })),
                    body: meaning.into(),
                };
                let results = b.apply(Op::Call(call), &operands);
                define(&mut copies, &written.results, &results);
                continue;
            }
            for it in instructions {
                b.source = it.source.clone();
                let stored = it.results.first().filter(|y| is_in_memory[y.index()]);
                let op = match stored.and_then(|&y| transposes::call(&old, y)) {
                    Some(call) => call,
                    None => {
                        (it.op).map_programs(|body| in_regions(body, &carries(&it.op, body)))?
                    }
                };
                let results = b.apply(op, &read(&copies, &it.args));
                define(&mut copies, &it.results, &results);
            }
        }
        Ok(read(&copies, program.results()))
    })
}
