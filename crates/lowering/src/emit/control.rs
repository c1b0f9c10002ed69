//! Loops and branches. HLO's take and give one tuple, which holds all that their bodies use.

use super::Emitter;
use super::callbacks::ticket_type;
use crate::Kernels;
use crate::Workaround;
use crate::hlo::{Attribute, Callee, Id, Shape};
use std::sync::Arc;
use traxel_ir::{
    BinaryOp, Call, CallKind, Checkpoint, CompareOp, DType, Literal, Program, Result, Scan, Type,
    While,
};
use traxel_kernels::{Kernel, Unset};

/// A smaller stack is filled with zeros before a call could start.
const LEAST_UNSET: usize = 1 << 14;

impl Emitter {
    /// A computation from a tuple like `parts` to the tuple of what `body` gives.
    /// With `effects`, both end with the ticket, which `body` does not see.
    fn on_tuple(
        &mut self,
        label: &str,
        parts: &[Id],
        effects: bool,
        body: impl FnOnce(&mut Emitter, Vec<Id>) -> Result<Vec<Id>>,
    ) -> Result<Callee> {
        self.computation(label, [self.tuple_shape(parts)], |e, params| {
            let parts = e.untuple(params[0]);
            let parts = e.take_ticket(parts, effects);
            let results = body(e, parts)?;
            let results = e.add_ticket(&results, effects);
            Ok(e.tuple(&results))
        })
    }

    /// The last value of `state`, to which `step` is applied while `proceed` holds.
    fn repeat(
        &mut self,
        name: &str,
        is_small: bool,
        state: &[Id],
        effects: bool,
        proceed: impl FnOnce(&mut Emitter, Id) -> Result<Id>,
        step: impl FnOnce(&mut Emitter, Vec<Id>) -> Result<Vec<Id>>,
    ) -> Result<Vec<Id>> {
        let state = &self.add_ticket(state, effects);
        let shape = self.tuple_shape(state);
        let label = format!("{name}_condition");
        let condition = self.computation(&label, [shape.clone()], |e, xs| proceed(e, xs[0]))?;
        let body = self.on_tuple(&format!("{name}_body"), state, effects, step)?;
        let first = self.tuple(state);
        let parts = Attribute::Loop { condition, body };
        let last = if is_small {
            self.as_one_function(first, parts)?
        } else {
            self.add("while", shape, &[first], [parts])
        };
        let last = self.untuple(last);
        Ok(self.take_ticket(last, effects))
    }

    pub(super) fn while_loop(
        &mut self,
        op: &While,
        is_small: bool,
        args: &[Id],
    ) -> Result<Vec<Id>> {
        if op.cond.has_effects() || self.options.uses(Workaround::UncountedLoops) {
            return self.while_with_carried_answer(op, is_small, args);
        }
        let proceed = |e: &mut Emitter, state| {
            let state = e.untuple(state);
            Ok(e.inline(&op.cond, &state[..args.len()])?[0])
        };
        let step = |e: &mut Emitter, state: Vec<Id>| {
            Ok([&state[..op.constants], &e.inline(&op.body, &state)?].concat())
        };
        let mut state = self.repeat(
            "while",
            is_small,
            args,
            op.body.has_effects(),
            proceed,
            step,
        )?;
        Ok(state.split_off(op.constants))
    }

    /// The condition runs before the loop and after each step, and leaves its answer at the front
    /// of the state. HLO's own could not give the ticket back, and XLA would miscount its trips.
    fn while_with_carried_answer(
        &mut self,
        op: &While,
        is_small: bool,
        args: &[Id],
    ) -> Result<Vec<Id>> {
        let judged =
            |e: &mut Emitter, state: &[Id]| Ok([&e.inline(&op.cond, state)?, state].concat());
        let step = |e: &mut Emitter, state: Vec<Id>| {
            let carries = e.inline(&op.body, &state[1..])?;
            judged(e, &[&state[1..][..op.constants], &carries].concat())
        };
        let first = judged(self, args)?;
        let proceed = |e: &mut Emitter, state| Ok(e.untuple(state)[0]);
        let effects = op.cond.has_effects() || op.body.has_effects();
        let mut state = self.repeat("while", is_small, &first, effects, proceed, step)?;
        Ok(state.split_off(1 + op.constants))
    }

    /// A counted loop whose state is `(steps done, operands..., ys...)`, then the steps that do
    /// not fill a turn of it. Each step overwrites one row of the `ys`, which XLA does in place.
    pub(super) fn scan(
        &mut self,
        scan: &Scan,
        is_small: bool,
        args: &[Id],
        types: &[Type],
    ) -> Result<Vec<Id>> {
        let mut state = args.to_vec();
        // A loop that is inside one function can call no kernel.
        let has_kernels =
            self.options.native() != Kernels::Off && self.is_in_small_loop == is_small;
        for ty in &types[scan.carries..] {
            let is_large = has_kernels && ty.count() >= LEAST_UNSET;
            state.push(if is_large {
                self.unset(ty)
            } else {
                self.full(ty.clone(), 0)
            });
        }

        let turns = scan.length / scan.unroll;
        let looped = if turns > 1 { turns * scan.unroll } else { 0 };
        if looped > 0 {
            state.insert(0, self.scalar(DType::I32, 0));
            let proceed = |e: &mut Emitter, state| {
                let first = [Attribute::TupleIndex(0)];
                let done = e.add(
                    "get-tuple-element",
                    Type::scalar(DType::I32),
                    &[state],
                    first,
                );
                let end = e.scalar(DType::I32, looped);
                Ok(e.compare(CompareOp::Lt, done, end))
            };
            let turn = |e: &mut Emitter, mut state: Vec<Id>| {
                let start = state[0];
                for count in 1..=scan.unroll {
                    e.scan_step(scan, state[0], &mut state[1..])?;
                    state[0] = e.binary_scalar(BinaryOp::Add, start, count);
                }
                Ok(state)
            };
            state = self.repeat(
                "scan",
                is_small,
                &state,
                scan.body.has_effects(),
                proceed,
                turn,
            )?;
            state.remove(0);
        }
        for done in looped..scan.length {
            let done = self.scalar(DType::I32, done);
            self.scan_step(scan, done, &mut state)?;
        }
        Ok([
            &state[scan.constants..][..scan.carries],
            &state[args.len()..],
        ]
        .concat())
    }

    pub(super) fn cond(
        &mut self,
        branches: &[Arc<Program>],
        index: Id,
        args: &[Id],
        types: &[Type],
    ) -> Result<Vec<Id>> {
        if let [only] = branches {
            return self.inline(only, args);
        }
        let effects = branches.iter().any(|branch| branch.has_effects());
        let args = &self.add_ticket(args, effects);
        let branch =
            |body: &Arc<_>| self.on_tuple("branch", args, effects, |e, xs| e.inline(body, &xs));
        let callees = branches.iter().map(branch).collect::<Result<_>>()?;
        // HLO takes the last branch for any index out of range, even a negative one.
        let mut operands = vec![self.binary_scalar(BinaryOp::Max, index, 0)];
        operands.resize(1 + branches.len(), self.tuple(args));
        let types = types.iter().cloned().chain(effects.then(ticket_type));
        let shape = Shape::Tuple(types.map(Shape::from).collect());
        let results = self.add(
            "conditional",
            shape,
            &operands,
            [Attribute::Branches(callees)],
        );
        let results = self.untuple(results);
        Ok(self.take_ticket(results, effects))
    }

    /// An array whose every element will be written before any is read.
    fn unset(&mut self, ty: &Type) -> Id {
        self.unset_arrays += 1;
        let settings = Unset {
            number: self.unset_arrays,
        }
        .encode();
        let settings = self.constant(Literal::from_slice(&settings, &[settings.len()]));
        self.custom_call(Unset::NAME, ty.clone(), &[settings], false)
    }

    pub(super) fn call(&mut self, call: &Call, args: &[Id], types: &[Type]) -> Result<Vec<Id>> {
        match &call.kind {
            CallKind::Kernel(kernel) => {
                Ok(self.kernel(call.name, kernel, args, types, &vec![None; types.len()]))
            }
            CallKind::Manual(manual) => self.manual(manual, args, types),
            CallKind::Sharded { sharding, rank } => {
                Ok(vec![self.sharded(args[0], sharding, *rank)])
            }
            CallKind::TopK => Ok(vec![self.top_k(args[0], &types[0])]),
            CallKind::Linalg(routine) => self.linalg(*routine, args, types),
            CallKind::Library(library) => self.library(call.name, library, args),
            _ => self.inline(&call.body, args),
        }
    }

    /// The barrier keeps XLA from merging a recomputation with the first computation, and from
    /// starting it before all its operands, cotangents included, are there.
    pub(super) fn checkpoint(&mut self, op: &Checkpoint, args: &[Id]) -> Result<Vec<Id>> {
        if !op.recomputed || args.is_empty() {
            return self.inline(&op.body, args);
        }
        let tuple = self.tuple(args);
        let barrier = self.add("opt-barrier", self.shape(tuple), &[tuple], []);
        let args = self.untuple(barrier);
        self.inline(&op.body, &args)
    }
}
