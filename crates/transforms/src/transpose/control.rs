//! The transposes of the ops that hold programs.

use super::{Operand, Step, transpose};
use crate::flags::{count, pick, present, spread};
use crate::ragged::ragged_matmul;
use std::ops::Range;
use std::sync::Arc;
use traxel_ir::{
    Builder, Call, CallKind, Checkpoint, CustomLinear, Error, Op, Pmap, Program, ReduceOp, Result,
};
use traxel_ir::{Ragged, Scan, Type, Var};

fn operands(known: Vec<Option<Var>>) -> impl Iterator<Item = Operand> {
    known
        .into_iter()
        .map(|value| value.map_or(Operand::Linear(None), Operand::Known))
}

fn or_zeros(b: &mut Builder, cotangents: &[Option<Var>], types: &[Type]) -> Vec<Var> {
    cotangents
        .iter()
        .zip(types)
        .map(|(ct, ty)| ct.unwrap_or_else(|| b.full(ty, 0)))
        .collect()
}

/// `(known params..., the given cotangents...) -> (a cotangent for each other param)`.
fn transposed(body: &Program, known: &[bool], given: &[bool]) -> Result<Arc<Program>> {
    let types = body.param_types();
    let params = [
        pick(&types, known, true),
        pick(&body.result_types(), given, true),
    ]
    .concat();
    let program = Program::build(params, |b, params| {
        let (values, cotangents) = params.split_at(count(known, true));
        let values = operands(spread(values.to_vec(), known));
        let sums = transpose(b, body, values, spread(cotangents.to_vec(), given))?;
        Ok(or_zeros(
            b,
            &pick(&sums, known, false),
            &pick(&types, known, false),
        ))
    });
    program.map(Arc::new)
}

impl Step<'_> {
    fn all_values(&self) -> Vec<Option<Var>> {
        (0..self.instruction.args.len())
            .map(|operand| self.value(operand))
            .collect()
    }

    /// The positions of the linear operands in `range`.
    fn linear(&self, range: Range<usize>) -> Vec<usize> {
        range
            .filter(|&operand| self.value(operand).is_none())
            .collect()
    }

    /// Applies an op that holds [`transposed`] programs. Gives each linear operand's position
    /// with its result.
    fn call(&mut self, op: Op, cotangents: &[Option<Var>]) -> Vec<(usize, Var)> {
        let values = self.all_values();
        let args: Vec<_> = values.iter().chain(cotangents).flatten().copied().collect();
        self.linear(0..values.len())
            .into_iter()
            .zip(self.b.apply(op, &args))
            .collect()
    }

    fn add_all(&mut self, cotangents: impl IntoIterator<Item = (usize, Var)>) {
        for (operand, ct) in cotangents {
            self.add(operand, Some(ct));
        }
    }

    pub(super) fn cond(&mut self, branches: &[Arc<Program>], cts: &[Option<Var>]) -> Result<()> {
        self.known(0)?;
        let known = present(&self.all_values()[1..]);
        let given = present(cts);
        let branches = branches
            .iter()
            .map(|branch| transposed(branch, &known, &given));
        let results = self.call(Op::Cond(branches.collect::<Result<_>>()?), cts);
        self.add_all(results);
        Ok(())
    }

    /// The cotangents are operands too, so the second computation cannot start before them.
    pub(super) fn checkpoint(&mut self, op: &Checkpoint, cts: &[Option<Var>]) -> Result<()> {
        let body = transposed(&op.body, &present(&self.all_values()), &present(cts))?;
        let results = self.call(Op::Checkpoint(Checkpoint { body, ..*op }), cts);
        self.add_all(results);
        Ok(())
    }

    /// It gives a cotangent for each operand that it is linear in, even one that is a known zero.
    pub(super) fn linear_call(&mut self, call: &Call, cts: &[Option<Var>]) -> Result<()> {
        if let (&CallKind::Ragged(ragged), &[Some(cotangent)]) = (&call.kind, cts) {
            return self.ragged(ragged, cotangent);
        }
        let (count, kind) = call.kind.linear().ok_or_else(|| self.not_linear())?;
        let mut args = (0..count)
            .map(|i| self.known(i))
            .collect::<Result<Vec<_>>>()?;
        args.extend(or_zeros(self.b, cts, &call.body.result_types()));
        let known: Vec<_> = (0..self.instruction.args.len())
            .map(|i| i < count)
            .collect();
        let body = transposed(&call.body, &known, &vec![true; cts.len()])?;
        let results = self.b.apply(
            Op::Call(Call {
                kind,
                body,
                ..*call
            }),
            &args,
        );
        self.add_all((count..).zip(results));
        Ok(())
    }

    /// The linear factor's cotangent is the ragged matmul that gives that factor's role.
    fn ragged(&mut self, ragged: Ragged, cotangent: Var) -> Result<()> {
        let ends = self.known(0)?;
        let linear = usize::from(self.value(1).is_some());
        let factor = self.known(2 - linear)?;
        let role = ragged.role.operands()[linear];
        let [first, second] = role
            .operands()
            .map(|it| if it == ragged.role { cotangent } else { factor });
        let result = ragged_matmul(self.b, Ragged { role, ..ragged }, [ends, first, second])?;
        self.give(1 + linear, |_| result);
        Ok(())
    }

    pub(super) fn pmap(&mut self, pmap: &Pmap, cts: &[Option<Var>]) -> Result<()> {
        let known = present(&self.all_values());
        let given = present(cts);
        let body = transposed(&pmap.body, &known, &given)?;
        let mapped = [
            pick(&pmap.mapped, &known, true),
            vec![true; count(&given, true)],
        ]
        .concat();
        for (operand, rows) in self.call(
            Op::Pmap(Pmap {
                body,
                mapped,
                ..pmap.clone()
            }),
            cts,
        ) {
            // Every instance used the whole of an operand that is not mapped.
            let instances: &[usize] = if pmap.mapped[operand] { &[] } else { &[0] };
            self.give(operand, |b| b.reduce(ReduceOp::Sum, rows, instances));
        }
        Ok(())
    }

    pub(super) fn custom_linear(&mut self, op: &CustomLinear, cts: &[Option<Var>]) -> Result<()> {
        let mut args = (0..op.residuals)
            .map(|i| self.known(i))
            .collect::<Result<Vec<_>>>()?;
        args.extend(or_zeros(self.b, cts, &op.results));
        let rule = op.transpose.get()?;
        let takes = self.b.types(&args);
        let gives = self.program.types(&self.instruction.args[op.residuals..]);
        if rule.param_types() != takes || rule.result_types() != gives {
            return Err(
                Error::mismatch("a custom backward pass does not fit its function")
                    .note(format!(
                        "it maps {:?} to {:?}",
                        rule.param_types(),
                        rule.result_types()
                    ))
                    .help(format!("make it map {takes:?} to {gives:?}")),
            );
        }
        let results = self.b.inline(&rule, &args);
        self.add_all((op.residuals..).zip(results));
        Ok(())
    }

    /// A scan in the other direction, which carries the linear constants' sums so far and the
    /// carries' cotangents, and whose rows are the known ones and the cotangents of the results'.
    pub(super) fn scan(&mut self, scan: &Scan, cts: &[Option<Var>]) -> Result<()> {
        let Scan {
            ref body,
            constants,
            carries,
            ..
        } = *scan;
        let values = self.all_values();
        let first_row = constants + carries;
        let summed = self.linear(0..constants);
        let stacked = self.linear(first_row..values.len());
        let types = body.param_types();
        let carried = constants..first_row;
        let outputs = [summed.clone(), carried.clone().collect(), stacked].concat();

        let mut inner = Builder::new();
        let known =
            |inner: &mut Builder, i: usize| values[i].map(|_| inner.param(types[i].clone()));
        let known_constants = (0..constants).map(|i| known(&mut inner, i)).collect();
        let mut params: Vec<_> = operands(known_constants).collect();
        for &i in &summed {
            let sum = types[i].with_dtype(types[i].dtype.widened());
            params[i] = Operand::Linear(Some(inner.param(sum)));
        }
        params.resize(first_row, Operand::Linear(None));
        let mut seeds: Vec<_> = carried
            .clone()
            .map(|i| Some(inner.param(types[i].clone())))
            .collect();
        params.extend(operands(
            (first_row..values.len())
                .map(|i| known(&mut inner, i))
                .collect(),
        ));
        let rows = cts.iter().zip(body.result_types()).skip(carries);
        seeds.extend(rows.map(|(ct, ty)| ct.map(|_| inner.param(ty))));
        let sums = transpose(&mut inner, body, params, seeds)?;
        let results = outputs
            .iter()
            .map(|&i| sums[i].unwrap_or_else(|| inner.full(&types[i], 0)));
        let results = results.collect();

        let mut args: Vec<_> = values[..constants].iter().flatten().copied().collect();
        let op = Op::Scan(Scan {
            body: inner.finish(results).into(),
            constants: args.len(),
            carries: summed.len() + carries,
            reverse: !scan.reverse,
            ..*scan
        });
        for &operand in &summed {
            let so_far = self.take(operand);
            args.push(self.b.widen(so_far));
        }
        args.extend(or_zeros(self.b, cts, &types[carried]));
        args.extend(values[first_row..].iter().chain(&cts[carries..]).flatten());
        let results = self.b.apply(op, &args);
        self.add_all(outputs.into_iter().zip(results));
        Ok(())
    }
}
