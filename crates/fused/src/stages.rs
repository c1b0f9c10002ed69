//! Orders a row's steps in stages, since a step that uses the row's total must wait for all of it.
//!
//! An even stage has the values that are the same along the row. An odd one is a loop along it.

use crate::{Code, Fused};

pub struct Stages {
    /// Each step's stage. A load along the row is repeated in every stage that uses it.
    pub of: Vec<usize>,
    /// The steps of each stage, in order. The last stage is even.
    pub steps: Vec<Vec<usize>>,
    /// Whether a step's value is used in a later stage than the one in which it is ready.
    pub is_kept: Vec<bool>,
}

impl Stages {
    pub fn new(fused: &Fused) -> Stages {
        let all = &fused.steps;
        let is_along = |access: usize| fused.accesses[access].layout.step == 1;
        let ready = |of: &[usize], index: usize| {
            of[index] + usize::from(matches!(all[index].code, Code::RowTotal(_)))
        };
        let mut of = Vec::new();
        let mut varies = Vec::new();
        for step in all {
            let is_in_loop = match step.code {
                Code::Load(access) | Code::Store(access) => is_along(access),
                Code::Total(..) | Code::RowTotal(_) => true,
                _ => step.inputs.iter().any(|&input| varies[input]),
            };
            let earliest = step.inputs.iter().map(|&input| ready(&of, input)).max();
            of.push(earliest.unwrap_or(0) | usize::from(is_in_loop));
            varies.push(is_in_loop && !matches!(step.code, Code::RowTotal(_)));
        }
        let last_loop = of.iter().copied().filter(|stage| stage % 2 == 1).max();
        let last_loop = last_loop.unwrap_or(1);

        // Writes and totals come as early as they can, and other values as late, so that few are
        // kept. A write in place waits until its operand has been read for the last time.
        let is_store = |index: usize| matches!(all[index].code, Code::Store(_));
        let mut first_uses = vec![None; all.len()];
        for (index, step) in all.iter().enumerate().rev() {
            if varies[index] && is_store(index) && fused.is_in_place {
                of[index] = last_loop;
            } else if varies[index] {
                of[index] = first_uses[index].unwrap_or(of[index]);
            }
            for &input in &step.inputs {
                let first = first_uses[input].get_or_insert(of[index]);
                *first = of[index].min(*first);
            }
        }

        let mut steps = vec![Vec::new(); last_loop + 2];
        let mut is_kept = vec![false; all.len()];
        for (index, step) in all.iter().enumerate() {
            steps[of[index]].push(index);
            for &input in &step.inputs {
                is_kept[input] |= ready(&of, input) < of[index];
            }
        }
        Stages { of, steps, is_kept }
    }
}
