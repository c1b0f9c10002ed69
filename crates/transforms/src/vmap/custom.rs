//! Batching of calls that carry instructions for differentiation or lowering, which must survive
//! it.
//!
//! A rule is batched only when it is asked for, so the results' axes are fixed without seeing it.
//! A derivative may depend on an operand that the value ignores; hence if anything is batched,
//! every result is.

use super::value::{Value, axes_of, vars_of};
use super::{Batch, Open};
use std::sync::Arc;
use traxel_ir::{
    Builder, Call, CallKind, Checkpoint, Custom, CustomLinear, Error, Op, ReduceOp, Result, Rule,
};
use traxel_ir::{Program, Routine, Source, Type};

/// The axes of the float values, which are those with tangents.
fn tangent_axes(types: &[Type], axes: &[Option<usize>]) -> Vec<Option<usize>> {
    types
        .iter()
        .zip(axes)
        .filter(|(ty, _)| ty.dtype.is_inexact())
        .map(|(_, &axis)| axis)
        .collect()
}

/// Refuses a rule that tells the instances apart when its function did not.
fn ensure_shared(rule: &Open, source: &Source) -> Result<()> {
    if rule.results.iter().all(|result| result.axis.is_none()) {
        return Ok(());
    }
    Err(Error::unsupported(
        "a custom derivative varies along a vmap's axis, but its function does not",
    )
    .help("pass what varies, such as `axis_index`, to the function as an argument")
    .at(source))
}

/// Whether it is attention of a few queries, whose keys or values all instances share.
fn shares_keys_among_few(b: &Builder, call: &Call, args: &[Value]) -> bool {
    let (CallKind::Attention { .. } | CallKind::AttentionTangent { .. }) = call.kind else {
        return false;
    };
    let queries = args[0].instance_type(b).shape;
    let is_shared = args[1..3].iter().any(|x| x.axis.is_none());
    is_shared && queries[queries.len() - 2] < CallKind::FEW_QUERIES
}

impl Batch {
    /// A call that takes leading axes as a batch gets one more, and so keeps its kernel.
    pub(super) fn call(&self, b: &mut Builder, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
        if matches!(
            call.kind,
            CallKind::Plain | CallKind::Kernel(_) | CallKind::ShardMap(_)
        ) || shares_keys_among_few(b, call, args)
        {
            return self.inline(b, &call.body, args);
        }
        if let CallKind::Ragged(ragged) = call.kind {
            if args.iter().any(|x| b.ty(x.var).count() == 0) {
                return self.inline(b, &call.body, args);
            }
            return Ok(vec![Value::batched(self.ragged(b, ragged, args)?, 0)]);
        }
        if let (CallKind::Linalg(Routine::Solve(solve)), None) = (&call.kind, args[0].axis) {
            return self
                .more_columns(b, call, solve.right, args)
                .map(|x| vec![x]);
        }
        let [ins, outs] = [args.len(), call.body.results().len()].map(|count| vec![Some(0); count]);
        let body = self.open(&call.body, &ins)?.finish_at(&outs).into();
        let args = Value::place_all(b, args, &ins, self.size);
        Ok(Value::zip(
            b.apply(
                Op::Call(Call {
                    body,
                    ..call.clone()
                }),
                &args,
            ),
            outs,
        ))
    }

    /// A system that all instances share is solved once, for all their right-hand sides.
    fn more_columns(
        &self,
        b: &mut Builder,
        call: &Call,
        by_rows: bool,
        args: &[Value],
    ) -> Result<Value> {
        let mut merged = args[1].instance_type(b).shape;
        let axis = merged.len() - 1 - usize::from(by_rows);
        merged[axis] *= self.size;
        let sides = args[1].at(b, axis, self.size);
        let apart = b.shape(sides);
        let operands = [args[0].var, b.reshape(sides, &merged)];
        let each = self
            .open(&call.body, &[None, Some(axis)])?
            .finish_at(&[Some(axis)]);
        let body = Program::build(b.types(&operands), |b, params| {
            let sides = b.reshape(params[1], &apart);
            let x = b.inline(&each, &[params[0], sides])[0];
            Ok(vec![b.reshape(x, &merged)])
        })?;
        let x = b.emit(
            Op::Call(Call {
                body: body.into(),
                ..call.clone()
            }),
            &operands,
        );
        Ok(Value::batched(b.reshape(x, &apart), axis))
    }

    pub(super) fn checkpoint(
        &self,
        b: &mut Builder,
        checkpoint: &Checkpoint,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let (body, axes) = self.open(&checkpoint.body, &axes_of(args))?.finish();
        let op = Op::Checkpoint(Checkpoint {
            body: Arc::new(body),
            ..*checkpoint
        });
        Ok(Value::zip(b.apply(op, &vars_of(args)), axes))
    }

    pub(super) fn custom(
        &self,
        b: &mut Builder,
        Custom {
            primal,
            jvp,
            captures,
        }: &Custom,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let in_axes = axes_of(args);
        let open = self.open(primal, &in_axes)?;
        let batched = args
            .iter()
            .chain(&open.results)
            .any(|value| value.axis.is_some());
        let out_axes: Vec<_> = open
            .results
            .iter()
            .map(|y| y.axis.or(batched.then_some(0)))
            .collect();

        let rule_in = [&in_axes[..], &tangent_axes(&primal.param_types(), &in_axes)].concat();
        let rule_out = [
            &out_axes[..],
            &tangent_axes(&primal.result_types(), &out_axes),
        ]
        .concat();
        let batch = self.clone();
        let jvp = jvp.clone();
        let source = b.source.clone();
        let jvp = Rule::new(move || {
            let rule = batch.open(&*jvp.get()?, &rule_in)?;
            if !batched {
                ensure_shared(&rule, &source)?;
            }
            Ok(rule.finish_at(&rule_out))
        });
        let op = Op::Custom(Custom {
            primal: Arc::new(open.finish_at(&out_axes)),
            jvp,
            captures: *captures,
        });
        Ok(Value::zip(b.apply(op, &vars_of(args)), out_axes))
    }

    pub(super) fn custom_linear(
        &self,
        b: &mut Builder,
        linear: &CustomLinear,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let axis = args.iter().any(|arg| arg.axis.is_some()).then_some(0);
        let out_axes = vec![axis; linear.results.len()];
        let mut rule_in = axes_of(args);
        let rule_out = rule_in.split_off(linear.residuals);
        rule_in.extend(&out_axes);

        let batch = self.clone();
        let transpose = linear.transpose.clone();
        let source = b.source.clone();
        let transpose = Rule::new(move || {
            let mut rule = batch.open(&*transpose.get()?, &rule_in)?;
            if axis.is_none() {
                ensure_shared(&rule, &source)?;
                return Ok(rule.finish_at(&rule_out));
            }
            // Every instance used a shared tangent, so its cotangent is the sum of theirs.
            for (cotangent, axis) in rule.results.iter_mut().zip(&rule_out) {
                if axis.is_none() {
                    let total = batch.reduce(&mut rule.b, ReduceOp::Sum, *cotangent);
                    *cotangent = Value::shared(total);
                }
            }
            Ok(rule.finish_at(&rule_out))
        });
        let results = linear.results.iter().map(|ty| self.ty(ty, axis)).collect();
        let batched = |body: &Arc<_>| {
            let open = self.open(body, &axes_of(args))?;
            if axis.is_none() {
                ensure_shared(&open, &b.source)?;
            }
            Ok::<_, Error>(Arc::new(open.finish_at(&out_axes)))
        };
        let forward = linear.forward.as_ref().map(batched).transpose()?;
        let op = Op::CustomLinear(CustomLinear {
            transpose,
            results,
            forward,
            ..*linear
        });
        Ok(Value::zip(b.apply(op, &vars_of(args)), out_axes))
    }
}
