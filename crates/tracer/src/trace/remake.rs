//! Carries the digits of Rust floats out of a trace.
//!
//! A result that comes from Rust floats is an `f32`. It gets a second program, which gives it in
//! `f64` and is used only if the result ever meets one.

use super::digits::{Digits, Recipe};
use super::{Closed, is_tracing, recover, stack};
use crate::{DType, Result, Tensor, Tree, tree};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use traxel_ir::{Builder, Op, Program, Source, Type, Var, remove_dead_code};
use traxel_transforms::without_effects;

/// The most launches in a row that are remembered. A loop of them must not use up memory.
const LONGEST_CHAIN: usize = 64;

/// The most elements that are kept for the sake of a result of this size.
fn most_kept(size: usize) -> usize {
    size.saturating_mul(4).max(4096)
}

fn is_narrow(ty: &Type) -> bool {
    ty.dtype.real() == DType::F32
}

fn wide_type(ty: &Type) -> Type {
    if is_narrow(ty) {
        ty.with_dtype(ty.dtype.double())
    } else {
        ty.clone()
    }
}

/// How a computed array would be made in `f64`: by a program whose operands have that type for
/// `f32`.
pub(crate) struct Deferred {
    pub program: Arc<Program>,
    pub operands: Vec<Operand>,
    launches: usize,
    /// The size of each array that it keeps alive, by its identity.
    kept: FxHashMap<usize, usize>,
}

#[derive(Clone)]
pub(crate) enum Operand {
    Tensor(Tensor),
    /// An array that can be made again need not be kept.
    Deferred(Arc<Deferred>),
}

impl Operand {
    fn of(x: &Tensor) -> Operand {
        match x.deferred().filter(|_| !is_tracing()) {
            Some(deferred) => Operand::Deferred(deferred.clone()),
            None => Operand::Tensor(x.clone()),
        }
    }
}

/// Notes that `program` gives `result` in `f64`.
fn attach(result: &Tensor, program: Arc<Program>, operands: Vec<Operand>) {
    if is_tracing() {
        return stack::note_digits(result, program, &operands);
    }
    let mut launches = 1;
    let mut kept = FxHashMap::default();
    for operand in &operands {
        match operand {
            Operand::Deferred(earlier) => {
                launches = launches.max(earlier.launches + 1);
                kept.extend(&earlier.kept);
            }
            Operand::Tensor(x) => _ = kept.insert(x.identity(), x.size()),
        }
    }
    let is_cheap =
        launches <= LONGEST_CHAIN && kept.values().sum::<usize>() <= most_kept(result.size());
    // An operand that is passed through would keep itself alive.
    if is_cheap && !kept.contains_key(&result.identity()) {
        result.defer(Deferred {
            program,
            operands,
            launches,
            kept,
        });
    }
}

/// Gives their digits to the `results` of an op that come from Rust floats. If there are any,
/// `wide` makes the program that gives the same results from `operands`, with `f64` for every
/// `f32`.
pub(crate) fn keep_digits(
    results: &impl Tree,
    operands: &[Tensor],
    wide: impl FnOnce() -> Result<Program>,
) {
    let results = tree::leaves(results);
    if !results.iter().any(|y| y.is_rust_float()) {
        return;
    }
    // An op that cannot work in `f64` keeps the digits that it has.
    let Ok(wide) = recover(|| without_effects(&wide()?)) else {
        return;
    };
    for (index, result) in results
        .iter()
        .enumerate()
        .filter(|(_, it)| it.is_rust_float())
    {
        let wanted: Vec<_> = (0..results.len()).map(|other| other == index).collect();
        let (program, used) = traxel_ir::prune(&wide, &wanted);
        let used: Vec<_> = operands
            .iter()
            .zip(used)
            .filter_map(|(x, it)| it.then_some(x))
            .collect();
        // An epoch's accuracy must not keep the model from being donated.
        let floats = used
            .iter()
            .filter(|x| x.dtype().is_inexact() && !x.is_weak());
        if floats.map(|x| x.size()).sum::<usize>() <= most_kept(result.size()) {
            attach(
                result,
                program.into(),
                used.into_iter().map(Operand::of).collect(),
            );
        }
    }
}

/// `f(args)` in a trace, for an `f` whose ops the trace could not make again in `f64`. If a result
/// comes from Rust floats, `f` is also traced on wider ones.
pub(crate) fn in_both_widths<A: Tree, O: Tree>(f: impl Fn(A) -> O, args: A, source: &Source) -> O {
    if !is_tracing() {
        return f(args);
    }
    let given = tree::map(&args, Tensor::clone);
    let results = f(args);
    if !tree::leaves(&results)
        .iter()
        .any(|y| y.is_rust_float() && y.is_traced())
    {
        return results;
    }
    let wider = tree::map(&given, |x| match x.is_rust_float() {
        true => x.stand_in(wide_type),
        false => x.stand_in(Type::clone),
    });
    let wide = |args| tree::map(&f(args), Tensor::widened);
    if let Ok(closed) = recover(|| super::trace(wide, &wider, source).1) {
        let program = || taking_wide(&closed.program, |_, results, _| results);
        keep_digits(&results, &closed.operands(&given), program);
    }
    results
}

/// `program` with `f64` parameters for its `f32` ones. `finish` gets its results, and those
/// parameters.
fn taking_wide(
    program: &Program,
    finish: impl FnOnce(&mut Builder, Vec<Var>, &[Var]) -> Vec<Var>,
) -> Result<Program> {
    let types = program.param_types();
    Program::build(types.iter().map(wide_type), |b, wide| {
        let args: Vec<_> = wide
            .iter()
            .zip(&types)
            .map(|(&x, ty)| b.convert(x, ty.dtype))
            .collect();
        let results = b.inline(program, &args);
        Ok(finish(b, results, wide))
    })
}

/// How to make a traced program's results again in `f64`, from values that it has anyway.
pub(crate) struct Remake {
    /// The traced program, with those values as further results, unless they are parameters.
    extended: Program,
    /// For each result that comes from Rust floats, its position and its program.
    results: Vec<(usize, Arc<Program>)>,
    /// The positions of the parameters that the programs take. The further results follow those.
    params: Vec<usize>,
}

impl Remake {
    /// For the results of `program` at the positions `wanted`. `None` if none has more digits to
    /// give.
    pub(super) fn new(
        program: &Program,
        digits: &Digits,
        mut wanted: Vec<usize>,
    ) -> Option<Remake> {
        wanted.retain(|&position| digits.recipe(program.results()[position]).is_some());
        let mut pending: Vec<_> = wanted.iter().map(|&at| program.results()[at]).collect();
        let mut made = BTreeSet::new();
        let mut given = BTreeSet::new();
        while let Some(var) = pending.pop() {
            match digits.recipe(var) {
                Some(Recipe::Op(_, args)) if made.insert(var) => pending.extend(args),
                Some(Recipe::Op(..) | Recipe::Number(_)) => _ = made.insert(var),
                Some(Recipe::Captured(_) | Recipe::Argument(..)) | None => _ = given.insert(var),
            }
        }
        if wanted.is_empty() {
            return None;
        }
        let params = (0..program.params().len()).filter(|&at| given.remove(&program.params()[at]));
        let params: Vec<_> = params.collect();
        let size = |var: &Var| program.ty(*var).count();
        let served = wanted.iter().map(|&at| size(&program.results()[at])).sum();
        if given.iter().map(size).sum::<usize>() > most_kept(served) {
            return None;
        }

        let mut b = Builder::new();
        let mut wide = FxHashMap::default();
        for var in params
            .iter()
            .map(|&at| program.params()[at])
            .chain(given.iter().copied())
        {
            wide.insert(var, b.param(wide_type(program.ty(var))));
        }
        // A value's operands come before it, but for constants that were added with its recipe.
        let mut made = Vec::from_iter(made);
        made.sort_by_key(|&var| matches!(digits.recipe(var), Some(Recipe::Op(..))));
        for var in made {
            let recipe = digits.recipe(var)?;
            let remade = recipe.in_f64(&mut b, program.ty(var).dtype, |x| wide[&x])?;
            wide.insert(var, remade);
        }
        let all = b.finish(Vec::new());
        let alone = |position: usize| {
            let result = wide[&program.results()[position]];
            (
                position,
                Arc::new(remove_dead_code(
                    &Builder::from(all.clone()).finish(vec![result]),
                )),
            )
        };
        let further = program.results().iter().copied().chain(given).collect();
        let extended = Builder::from(program.clone()).finish(further);
        Some(Remake {
            extended,
            results: wanted.into_iter().map(alone).collect(),
            params,
        })
    }
}

impl Closed {
    /// The program that [`Closed::run`] needs run.
    pub fn extended(&self) -> &Program {
        self.remake
            .as_ref()
            .map_or(&self.program, |remake| &remake.extended)
    }

    /// The function's results with their digits. `run` gives those of the extended program on
    /// `operands`.
    pub fn run(
        &self,
        operands: &[&Tensor],
        run: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let Some(remake) = &self.remake else {
            return run();
        };
        // These are taken first, so that none of them is donated.
        let mut inputs: Vec<_> = remake
            .params
            .iter()
            .map(|&at| Operand::of(operands[at]))
            .collect();
        let mut results = run()?;
        inputs.extend(
            results
                .split_off(self.program.results().len())
                .iter()
                .map(Operand::of),
        );
        for (position, program) in &remake.results {
            attach(&results[*position], program.clone(), inputs.clone());
        }
        Ok(results)
    }

    /// The whole function with `f64` for `f32`, and all the digits of the results that come from
    /// Rust floats.
    pub fn in_f64(&self) -> Result<Closed> {
        let count = self.program.results().len();
        let program = taking_wide(self.extended(), |b, results, params| {
            let mut results: Vec<_> = results
                .into_iter()
                .map(|y| b.convert(y, wide_type(b.ty(y)).dtype))
                .collect();
            let further = results.split_off(count);
            if let Some(remake) = &self.remake {
                let given = remake.params.iter().map(|&at| params[at]);
                let inputs: Vec<_> = given.chain(further).collect();
                for (position, program) in &remake.results {
                    results[*position] = b.inline(program, &inputs)[0];
                }
            }
            results
        })?;
        Ok(Closed {
            program,
            remake: None,
            ..self.clone()
        })
    }
}

/// The program of one op, whose operands are these with `f64` for `f32`.
pub(crate) fn on_wide(op: Op, operands: &[Tensor]) -> Result<Program> {
    let types = operands.iter().map(|x| wide_type(x.ty()));
    Program::build(types, |b, params| Ok(b.try_apply(op, params)?.into_vec()))
}
