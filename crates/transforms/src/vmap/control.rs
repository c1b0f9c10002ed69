//! Batching of loops and branches, and of effects, which cannot be batched and become loops.

use super::value::{Value, axes_of, choose, stacked, vars_of};
use super::{Batch, Open, holds};
use crate::checks::{checks_after, has_checks};
use crate::rows::take;
use std::sync::Arc;
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Error, Op, Program, ReduceOp, Result};
use traxel_ir::{Scan, Var, While};

impl Batch {
    /// Runs `op` as it is, for one instance after another.
    pub(super) fn one_by_one(
        &self,
        b: &mut Builder,
        op: &Op,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        if self.is_used_by(op) {
            let title = format!(
                "vmap cannot batch a {} that has both a callback and a collective over its axis",
                op.name()
            );
            return Err(Error::unsupported(title)
                .note("the instances may take different paths through it")
                .help("move the collective, or the print or callback, out of it"));
        }
        let mut order: Vec<_> = (0..args.len()).collect();
        order.sort_by_key(|&i| args[i].axis.is_some());
        let mut body = Builder::new();
        body.source = b.source.clone();
        let mut operands = Vec::new();
        let mut params = vars_of(args);
        for i in order {
            params[i] = body.param(args[i].instance_type(b));
            let Value { var, axis } = args[i];
            operands.push(match axis {
                Some(axis) => b.move_axis(var, axis, 0),
                None => var,
            });
        }
        let results = body.apply(op.clone(), &params);
        let scan = Scan {
            body: Arc::new(body.finish(results)),
            constants: args.iter().filter(|arg| arg.axis.is_none()).count(),
            carries: 0,
            length: self.size,
            reverse: false,
            unroll: 1,
        };
        let results = b.try_apply(Op::Scan(scan), &operands)?;
        Ok(results
            .into_iter()
            .map(|var| Value::batched(var, 0))
            .collect())
    }

    /// Batches an op with effects, in which the instances may take different paths. Its checks
    /// can follow it. Any other effect needs a loop, and so does a check under a custom derivative.
    fn with_effects(&self, b: &mut Builder, op: &Op, args: &[Value]) -> Result<Vec<Value>> {
        let is_pinned = holds(op, &|op| matches!(op, Op::Custom(_)) && has_checks(op));
        if is_pinned || !has_checks(op) {
            return self.one_by_one(b, op, args);
        }
        let types: Vec<_> = args.iter().map(|arg| arg.instance_type(b)).collect();
        self.inline(b, &checks_after(b, op, &types)?, args)
    }

    /// Batches a loop's body, giving an axis in `axes[carries]` to each carry that some step
    /// batches.
    fn settle(
        &self,
        body: &Program,
        axes: &mut [Option<usize>],
        carries: std::ops::Range<usize>,
    ) -> Result<Open> {
        loop {
            let open = self.open(body, axes)?;
            let mut settled = true;
            for (axis, result) in axes[carries.clone()].iter_mut().zip(&open.results) {
                settled &= axis.is_some() || result.axis.is_none();
                *axis = axis.or(result.axis);
            }
            if settled {
                return Ok(open);
            }
        }
    }

    pub(super) fn scan(&self, b: &mut Builder, scan: &Scan, args: &[Value]) -> Result<Vec<Value>> {
        let (whole, xs) = args.split_at(scan.constants + scan.carries);
        let (xs, x_axes): (Vec<_>, Vec<_>) = xs.iter().map(|x| x.rows(b)).unzip();
        let mut axes = [axes_of(whole), x_axes].concat();
        let open = self.settle(&scan.body, &mut axes, scan.constants..whole.len())?;
        let operands = [Value::place_all(b, whole, &axes, self.size), xs].concat();

        let carry_axes = &axes[scan.constants..whole.len()];
        let y_axes = axes_of(&open.results[scan.carries..]);
        let body = Arc::new(open.finish_at(&[carry_axes, &y_axes].concat()));
        let results = b.apply(Op::Scan(Scan { body, ..*scan }), &operands);
        Ok(Value::zip(
            results,
            carry_axes
                .iter()
                .copied()
                .chain(y_axes.into_iter().map(stacked)),
        ))
    }

    pub(super) fn while_loop(
        &self,
        b: &mut Builder,
        loop_: &While,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let constants = loop_.constants;
        let mut axes = axes_of(args);
        let body = self.settle(&loop_.body, &mut axes, constants..args.len())?;
        let (cond, cond_axes) = self.open(&loop_.cond, &axes)?.finish();
        if cond_axes != [None] {
            return self.while_any(b, loop_, args, axes);
        }
        let operands = Value::place_all(b, args, &axes, self.size);
        let carry_axes = axes.split_off(constants);
        let cond = Arc::new(cond);
        let body = Arc::new(body.finish_at(&carry_axes));
        Ok(Value::zip(
            b.apply(
                Op::While(While {
                    cond,
                    body,
                    constants,
                }),
                &operands,
            ),
            carry_axes,
        ))
    }

    /// A loop that runs until the last instance stops, while the others keep their carries.
    /// Which are still running is one more carry, so that the condition is computed once a step.
    fn while_any(
        &self,
        b: &mut Builder,
        loop_: &While,
        args: &[Value],
        mut axes: Vec<Option<usize>>,
    ) -> Result<Vec<Value>> {
        let While {
            ref cond,
            ref body,
            constants,
        } = *loop_;
        if cond.has_effects() || body.has_effects() {
            return self.with_effects(b, &Op::While(loop_.clone()), args);
        }
        for axis in axes[constants..].iter_mut() {
            *axis = axis.or(Some(0));
        }
        let with_running = |b: &mut Builder, state: &[Value]| -> Result<Vec<Var>> {
            let mut vars = Value::place_all(b, state, &axes, self.size);
            let running = self.inline(b, cond, &Value::zip(vars.clone(), axes.clone()))?[0];
            vars.push(running.at(b, 0, self.size));
            Ok(vars)
        };
        let operands = with_running(b, args)?;
        let types = b.types(&operands);
        let source = b.source.clone();
        let last = args.len();
        let any_running = Program::build(types.clone(), |b, params| {
            b.source = source.clone();
            Ok(vec![b.reduce(ReduceOp::Max, params[last], &[0])])
        })?;
        let step = Program::build(types, |b, params| {
            b.source = source.clone();
            let mut state = Value::zip(params[..last].to_vec(), axes.clone());
            let next = self.inline(b, body, &state)?;
            for (carry, next) in state[constants..].iter_mut().zip(next) {
                *carry = choose(b, params[last], next, *carry);
            }
            Ok(with_running(b, &state)?.split_off(constants))
        })?;
        let op = Op::While(While {
            cond: Arc::new(any_running),
            body: Arc::new(step),
            constants,
        });
        Ok(Value::zip(
            b.apply(op, &operands),
            axes[constants..].iter().copied(),
        ))
    }

    pub(super) fn cond(
        &self,
        b: &mut Builder,
        branches: &[Arc<Program>],
        args: &[Value],
    ) -> Result<Vec<Value>> {
        if args[0].axis.is_some() {
            return self.every_branch(b, branches, args);
        }
        let in_axes = axes_of(&args[1..]);
        let opens = branches.iter().map(|branch| self.open(branch, &in_axes));
        let opens = opens.collect::<Result<Vec<_>>>()?;
        let axis_of = |i: usize| opens.iter().find_map(|open| open.results[i].axis);
        let axes: Vec<_> = (0..branches[0].results().len()).map(axis_of).collect();
        let branches = opens
            .into_iter()
            .map(|open| Arc::new(open.finish_at(&axes)))
            .collect();
        Ok(Value::zip(
            b.apply(Op::Cond(branches), &vars_of(args)),
            axes,
        ))
    }

    /// Runs all branches for all instances, and selects.
    fn every_branch(
        &self,
        b: &mut Builder,
        branches: &[Arc<Program>],
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let op = Op::Cond(branches.to_vec());
        if self.size == 0 {
            return Ok(self.zeros(b, &branches[0].result_types()));
        } else if op.has_effects() {
            return self.with_effects(b, &op, args);
        }
        let index = b.binary_scalar(BinaryOp::Max, args[0].var, 0);
        let index = b.binary_scalar(BinaryOp::Min, index, branches.len() - 1);
        let mut results = Vec::new();
        for (i, branch) in branches.iter().enumerate() {
            let taken = b.compare_scalar(CompareOp::Eq, index, i);
            let values = self.branch(b, branch, taken, &args[1..])?;
            if i == 0 {
                results = values;
                continue;
            }
            for (result, value) in results.iter_mut().zip(values) {
                *result = choose(b, taken, value, *result);
            }
        }
        Ok(results)
    }

    /// Runs a branch so that the instances for which it is not `taken` do no harm.
    ///
    /// A branch often guards against operands on which it would give NaN or never end, and a NaN
    /// that is not selected still spoils a gradient (0 * NaN). So those instances borrow the
    /// operands of one that does take it, with no derivative. Shared operands stay shared.
    fn branch(
        &self,
        b: &mut Builder,
        branch: &Program,
        taken: Var,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let has = |test: fn(&Op) -> bool| branch.instructions().iter().any(|i| holds(&i.op, &test));
        // A collective must see each instance's own operands, and every device must reach it.
        let talks = has(|op| matches!(op, Op::Collective { .. }));
        let any = b.reduce(ReduceOp::Max, taken, &[0]);
        let numbers = b.iota(DType::I32, &[self.size], 0);
        let takers = b.mask(taken, numbers);
        let lender = b.reduce(ReduceOp::Max, takers, &[0]);
        let lender = b.reshape(lender, &[1]);

        let guard = |&arg: &Value| {
            let float = b.ty(arg.var).dtype.is_inexact();
            let frozen = if float {
                b.emit(Op::StopGradient, &[arg.var])
            } else {
                arg.var
            };
            match arg.axis {
                Some(_) if talks => choose(b, taken, arg, Value { var: frozen, ..arg }),
                Some(axis) => {
                    let borrowed = Value::shared(take(b, frozen, axis, lender));
                    choose(b, taken, arg, borrowed)
                }
                None if float => {
                    let any = b.broadcast(any, &b.shape(arg.var), &[]);
                    Value::shared(b.select(any, arg.var, frozen))
                }
                None => arg,
            }
        };
        let args: Vec<_> = args.iter().map(guard).collect();
        if talks || !has(|op| matches!(op, Op::While(_))) {
            return self.inline(b, branch, &args);
        }

        // If no instance takes it, there are no operands on which its loop is known to end.
        let (run, axes) = self.open(branch, &axes_of(&args))?.finish();
        let skip = Program::build(run.param_types(), |skip, _| {
            skip.source = b.source.clone();
            Ok(run
                .result_types()
                .iter()
                .map(|ty| skip.full(ty, 0))
                .collect())
        })?;
        let operands = [vec![b.convert(any, DType::I32)], vars_of(&args)].concat();
        Ok(Value::zip(
            b.apply(Op::Cond(vec![Arc::new(skip), Arc::new(run)]), &operands),
            axes,
        ))
    }
}
