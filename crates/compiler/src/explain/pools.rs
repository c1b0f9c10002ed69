//! Finds pools whose windows overlap, and what they cost.
//!
//! Such a pool leaves larger images than a stride of its window would, and the convolutions that
//! those flow into pay for that.

use super::cost::flops;
use super::place;
use std::collections::HashMap;
use traxel_ir::{Conv, ConvRole, Dims, Instruction, Op, Program, Window, show_dims};

/// A warning for each such pool, and one for what they cost together.
pub(super) fn warnings(program: &Program) -> Vec<String> {
    let mut search = Search::default();
    search.program(program, vec![1.0; program.params().len()], 1.0);
    let Search {
        mut warnings,
        work,
        intended,
        ..
    } = search;
    warnings.dedup();
    if work > 1.5 * intended {
        warnings.push(format!(
            "these pools make the program {:.0} times the work that it would be with each stride \
             equal to its window",
            work / intended
        ));
    }
    warnings
}

/// A value's excess is how many times larger it is for the overlaps before it.
#[derive(Default)]
struct Search {
    warnings: Vec<String>,
    /// The excess of each forward convolution, which its gradients share.
    forward: HashMap<(String, Conv), f64>,
    work: f64,
    intended: f64,
}

impl Search {
    fn program(&mut self, program: &Program, args: Vec<f64>, times: f64) -> Vec<f64> {
        let step = |instruction: &Instruction, args| {
            Ok::<_, std::convert::Infallible>(self.instruction(program, instruction, args, times))
        };
        let Ok(results) = program.evaluate(args, step);
        results
    }

    fn instruction(
        &mut self,
        program: &Program,
        instruction: &Instruction,
        args: Vec<f64>,
        times: f64,
    ) -> Vec<f64> {
        let mut excess = args.iter().copied().fold(1.0, f64::max);
        let op = &instruction.op;
        if let Op::Scan(scan) = op {
            return self.program(&scan.body, args, times * scan.length as f64);
        }
        if let Op::Pmap(pmap) = op {
            return self.program(&pmap.body, args, times * pmap.size as f64);
        }
        if let Op::Pool { windows, .. } = op {
            excess *= self.pool(program, instruction, windows);
        } else if let Op::Conv(conv) = op {
            let forward = Conv {
                role: ConvRole::Output,
                ..*conv.clone()
            };
            let own = if conv.role == ConvRole::Output {
                args[0]
            } else {
                1.0
            };
            excess = *self
                .forward
                .entry((place(&instruction.source), forward))
                .or_insert(own);
        } else if let Op::Dot(_) | Op::Reduce { .. } = op {
            excess = 1.0;
        }
        for body in op.programs() {
            // A `cond` has its index before its branches' operands.
            let args = args[args.len() - body.params().len()..].to_vec();
            excess = self
                .program(body, args, times)
                .into_iter()
                .fold(excess, f64::max);
        }
        if matches!(instruction.op, Op::Conv(_) | Op::Dot(_)) {
            let own = flops(program, instruction) as f64 * times;
            self.work += own;
            self.intended += own / excess;
        }
        vec![excess; instruction.results.len()]
    }

    /// Warns if the windows overlap, and gives the excess that this adds.
    fn pool(&mut self, program: &Program, instruction: &Instruction, windows: &[Window]) -> f64 {
        let shape = program.ty(instruction.args[0]).shape.iter().copied();
        let axes: Vec<_> = windows
            .iter()
            .zip(shape)
            .filter(|x| *x.0 != Window::UNIT)
            .collect();
        if !axes
            .iter()
            .any(|&(w, size)| w.stride < w.size && w.positions(size) > 1)
        {
            return 1.0;
        }
        let each = |f: fn(&Window, usize) -> usize| {
            show_dims(
                &axes
                    .iter()
                    .map(|&(window, size)| f(window, size))
                    .collect::<Dims>(),
            )
        };
        self.warnings.push(format!(
            "the pool at {} has stride {} for a window of {}, so {} becomes {}: unless the \
             overlap is meant, make the stride the window",
            place(&instruction.source),
            each(|window, _| window.stride),
            each(|window, _| window.size),
            each(|_, size| size),
            each(Window::positions),
        ));
        // A pool that keeps the size is there to smooth, and not to shrink.
        if axes
            .iter()
            .all(|&(window, size)| window.positions(size) == size)
        {
            return 1.0;
        }
        let ratio = |&(w, size): &(&Window, usize)| {
            w.positions(size) as f64 * w.size.max(w.stride) as f64 / size.max(1) as f64
        };
        axes.iter().map(ratio).product::<f64>().max(1.0)
    }
}
