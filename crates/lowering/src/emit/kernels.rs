//! Calls of traxel's kernels.
//!
//! A kernel gets its settings as its last operand. It reads a row of a stack where that lies, and
//! writes a scan's row into its stack, so that a step of a loop copies neither. Such a call has
//! further operands, which `runtime/src/rows.rs` describes and takes away.

use super::Emitter;
use crate::hlo::{Attribute, Id, Shape};
use std::collections::BTreeSet;
use traxel_ir::{KernelCall, Literal, Type};

/// Rows of an array that lie side by side, from a position that the program computes.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub array: Id,
    pub first: Id,
    pub count: usize,
}

impl Emitter {
    /// Gives each result, or the whole array for one that has rows to go into among `targets`.
    pub(super) fn kernel(
        &mut self,
        name: &'static str,
        kernel: &KernelCall,
        args: &[Id],
        types: &[Type],
        targets: &[Option<Rows>],
    ) -> Vec<Id> {
        // A kernel takes no notice of shapes, and XLA converts a `bf16` array to reshape it.
        let mut operands = Vec::from_iter(args.iter().map(|&x| self.unreshaped(x)));
        let mut stored = types.to_vec();
        let mut overwrites = Vec::new();
        let mut parts = Vec::from_iter(operands.iter().map(|&x| self.as_rows(x)));
        for &[operand, result] in &kernel.overwrites {
            if targets[result].is_none() && parts[operand].is_none() {
                stored[result] = self.ty(operands[operand]);
                overwrites.push((operand, result));
            }
        }
        for (operand, rows) in operands.iter_mut().zip(&parts) {
            *operand = rows.map_or(*operand, |it| it.array);
        }
        let settings = &kernel.settings;
        operands.push(self.constant(Literal::from_slice(settings, &[settings.len()])));
        parts.push(None);

        let mut counts = vec![operands.len() as u32];
        for (result, rows) in targets.iter().enumerate() {
            if let Some(rows) = rows {
                stored[result] = self.ty(rows.array);
                overwrites.push((operands.len(), result));
                operands.push(rows.array);
            }
        }
        parts.extend(targets);
        if parts.iter().any(Option::is_some) {
            operands.extend(parts.iter().flatten().map(|rows| rows.first));
            counts.extend(
                parts
                    .iter()
                    .map(|it| it.map_or(0, |rows| rows.count as u32)),
            );
            operands.push(self.constant(Literal::from_slice(&counts, &[counts.len()])));
        }

        let shape = match &stored[..] {
            [only] => only.clone().into(),
            _ => Shape::Tuple(stored.into_iter().map(Shape::from).collect()),
        };
        let call = self.custom_call(name, shape, &operands, false);
        self.follow_readers(call, &operands, &overwrites);
        if !overwrites.is_empty() {
            let pair = |(operand, result)| (operand, (types.len() > 1).then_some(result));
            let pairs = overwrites.into_iter().map(pair).collect();
            self.annotate(call, Attribute::Overwrites(pairs));
        }
        let mut results = self.untuple(call);
        for ((y, ty), target) in results.iter_mut().zip(types).zip(targets) {
            if target.is_none() {
                *y = self.reshape(*y, &ty.shape);
            }
        }
        results
    }

    /// Puts a call after the kernels that read what it overwrites. XLA would otherwise copy such an
    /// array and copy it back, as it would a weight that a gradient needs and an update replaces.
    fn follow_readers(&mut self, call: Id, operands: &[Id], overwrites: &[(usize, usize)]) {
        let overwritten = overwrites.iter().map(|&(operand, _)| operands[operand]);
        let earlier = overwritten.filter_map(|x| self.readers.remove(&x));
        let earlier = BTreeSet::from_iter(earlier.flatten());
        if !earlier.is_empty() {
            self.annotate(call, Attribute::After(Vec::from_iter(earlier)));
        }
        for &x in operands {
            self.readers.entry(x).or_default().push(call);
        }
    }

    fn unreshaped(&self, x: Id) -> Id {
        match self.operands_of(x, "reshape") {
            Some(operands) => self.unreshaped(operands[0]),
            None => x,
        }
    }

    /// Where `x` is, if it is a dynamic slice along the first axis alone.
    fn as_rows(&self, x: Id) -> Option<Rows> {
        let &[array, first, ..] = self.operands_of(x, "dynamic-slice")? else {
            return None;
        };
        let part = self.ty(x).shape;
        let is_whole = part[1..] == self.ty(array).shape[1..];
        (is_whole && u32::try_from(part[0]).is_ok_and(|count| count > 0)).then_some(Rows {
            array,
            first,
            count: part[0],
        })
    }
}
