//! Host callbacks, as the custom calls that the runtime serves.
//!
//! XLA orders instructions only by their data. So each call takes a ticket and gives it back for
//! the next, and loops and branches with effects carry the ticket at the end of their tuples.

use super::Emitter;
use crate::hlo::{CallSite, HostSide, Id, Shape};
use traxel_ir::{Callback, DType, Manual, Op, Program, Result, Type};

const TARGET: &str = "traxel_callback";

pub(super) fn ticket_type() -> Type {
    Type::scalar(DType::U64)
}

impl Emitter {
    pub(super) fn callback(&mut self, callback: &Callback, args: &[Id]) -> Vec<Id> {
        self.call_host(HostSide::Callback(callback.clone()), args, &[])
    }

    /// One that does nothing.
    pub(super) fn idle_callback(&mut self) -> Result<Vec<Id>> {
        let call = Op::Callback(Callback::new(|_| Ok(())));
        let local = Program::build([], |b, _| Ok(b.apply(call, &[])))?;
        match self.options.partitioning {
            Some(_) => self.manual(
                &Manual {
                    local,
                    operands: vec![],
                    results: vec![],
                },
                &[],
                &[],
            ),
            None => self.inline(&local, &[]),
        }
    }

    /// Any results follow the ticket.
    pub(super) fn call_host(&mut self, function: HostSide, args: &[Id], types: &[Type]) -> Vec<Id> {
        let number = self.scalar(DType::U64, self.callbacks.len());
        self.callbacks.push(CallSite {
            function,
            operands: args.iter().map(|&arg| self.ty(arg)).collect(),
            source: self
                .origin
                .as_ref()
                .map(|origin| origin.source.clone())
                .unwrap_or_default(),
        });
        let args = [&self.add_ticket(&[], true)[..], &[number], args].concat();
        let all = [ticket_type()]
            .into_iter()
            .chain(types.iter().cloned())
            .map(Shape::from);
        let shape = if types.is_empty() {
            ticket_type().into()
        } else {
            Shape::Tuple(all.collect())
        };
        let results = self.custom_call(TARGET, shape, &args, true);
        let mut results = self.untuple(results);
        self.ticket = Some(results.remove(0));
        results
    }

    /// `values`, followed by the ticket if there are `effects`.
    pub(super) fn add_ticket(&self, values: &[Id], effects: bool) -> Vec<Id> {
        let ticket = effects.then(|| self.ticket.expect("a program with effects has a ticket"));
        values.iter().copied().chain(ticket).collect()
    }

    /// Undoes [`Self::add_ticket`], and makes that ticket the current one.
    pub(super) fn take_ticket(&mut self, mut values: Vec<Id>, effects: bool) -> Vec<Id> {
        if effects {
            self.ticket = values.pop();
        }
        values
    }
}
