//! Takes the update of one block out of the branches of a `cond`.
//!
//! XLA copies an array that one branch updates and another passes on, and in a loop it does so at
//! every step. So each branch gives only a block and its place, and the array is written after them.

use std::sync::Arc;
use traxel_ir::{Builder, DType, Dims, Op, Program, ScatterOp, Type, Var, remove_dead_code};

/// An array that has fewer blocks than this is copied about as fast.
const LEAST_BLOCKS: usize = 64;

/// A branch that is being rewritten.
struct Branch {
    b: Builder,
    params: Vec<Var>,
    results: Vec<Var>,
}

/// Which blocks an update writes.
#[derive(Clone, PartialEq)]
struct Blocks {
    axes: Dims,
    indices: Type,
    sizes: Dims,
}

impl Branch {
    /// If `y` updates one block of a large array: how, that array, its index and its new block.
    fn update(&self, y: Var) -> Option<(Blocks, ScatterOp, [Var; 3])> {
        let (Op::Scatter { op, axes }, &[x, indices, block]) = self.b.origin(y)? else {
            return None;
        };
        let [whole, rows, part] = [x, indices, block].map(|it| self.b.ty(it));
        let blocks = Blocks {
            axes: axes.clone(),
            indices: rows.clone(),
            sizes: part.shape[rows.rank() - 1..].into(),
        };
        let suits = rows.count() == axes.len() && whole.count() / LEAST_BLOCKS >= part.count();
        (suits && part.count() > 0).then_some((blocks, *op, [x, indices, block]))
    }

    /// The position of the parameter that a result is, after any such updates.
    fn source(&self, result: usize) -> Option<usize> {
        let mut x = self.results[result];
        while let Some((_, _, [before, ..])) = self.update(x) {
            x = before;
        }
        self.params.iter().position(|&param| param == x)
    }

    /// Gives an index and a block as further results, in place of a result's last update. Without
    /// an update of these `blocks`, they change nothing.
    fn peel(&mut self, result: usize, blocks: &Blocks) {
        let read = Op::Gather {
            axes: blocks.axes.clone(),
            sizes: blocks.sizes.clone(),
        };
        let y = self.results[result];
        let Some((_, op, [x, indices, mut block])) = self.update(y).filter(|it| it.0 == *blocks)
        else {
            let indices = self.b.full(&blocks.indices, 0);
            let block = self.b.emit(read, &[y, indices]);
            return self.results.extend([indices, block]);
        };
        if let Some(op) = op.binary() {
            let old = self.b.emit(read, &[x, indices]);
            block = self.b.binary(op, old, block);
        }
        self.results[result] = x;
        self.results.extend([indices, block]);
    }
}

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Cond(programs) = op else { return None };
    let open = |program: &Arc<Program>| Branch {
        b: Builder::from(Program::clone(program)),
        params: program.params().into(),
        results: program.results().into(),
    };
    let mut branches = Vec::from_iter(programs.iter().map(open));
    let count = branches[0].results.len();
    let mut peeled = Vec::new();
    let mut sources = vec![None; count];
    for (result, source) in sources.iter_mut().enumerate() {
        let own = branches[0].source(result);
        if own.is_none() || branches.iter().any(|it| it.source(result) != own) {
            continue;
        }
        while let Some((blocks, ..)) = branches.iter().find_map(|it| it.update(it.results[result]))
        {
            branches.iter_mut().for_each(|it| it.peel(result, &blocks));
            peeled.push((result, blocks.axes));
            *source = own;
        }
    }
    if peeled.is_empty() {
        return None;
    }

    let close = |mut branch: Branch| {
        for result in (0..count).filter(|&result| sources[result].is_some()) {
            branch.results[result] = branch.b.scalar(DType::Bool, 0);
        }
        remove_dead_code(&branch.b.finish(branch.results)).into()
    };
    let mut results = b.apply(Op::Cond(branches.into_iter().map(close).collect()), args);
    let updates = results.split_off(count);
    for (result, source) in results.iter_mut().zip(sources) {
        *result = source.map_or(*result, |param| args[1 + param]);
    }
    for ((result, axes), update) in peeled.into_iter().zip(updates.chunks(2)).rev() {
        let op = ScatterOp::Set;
        let operands = [results[result], update[0], update[1]];
        results[result] = b.emit(Op::Scatter { op, axes }, &operands);
    }
    Some(results)
}
