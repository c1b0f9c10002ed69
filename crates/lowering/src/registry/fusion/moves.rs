//! Slices and transposes the operands of elementwise ops, in place of their result.
//!
//! A loop can read any part of a stored array, in any order of its rows. So an LSTM's gates, or
//! attention's heads after their bias, need no array between the sum and its parts.

use super::{LEAST_ELEMENTS, LEAST_WIDTH};
use traxel_ir::{Builder, Class, Op, Program, Result, Var};

/// A move is taken back through at most this many ops in a row.
const DEPTH: usize = 4;

struct Mover<'a> {
    old: &'a Builder,
    /// For each value, how many elements of it are read, by all its uses together.
    reads: Vec<usize>,
    copies: Vec<Option<Var>>,
}

pub(super) fn ahead_of_arithmetic(program: &Program) -> Result<Program> {
    let old = Builder::from(program.clone());
    let mut reads = vec![0usize; program.var_count()];
    let mut read = |x: Var, like: Var| {
        reads[x.index()] = reads[x.index()].saturating_add(program.ty(like).count());
    };
    program.results().iter().for_each(|&y| read(y, y));
    for it in program.instructions() {
        let is_slice = matches!(it.op, Op::Slice(_));
        for &x in &it.args {
            read(x, if is_slice { it.results[0] } else { x });
        }
    }
    let mut mover = Mover {
        old: &old,
        reads,
        copies: vec![None; program.var_count()],
    };
    Program::build(program.param_types(), |b, params| {
        for (x, &copy) in program.params().iter().zip(params) {
            mover.copies[x.index()] = Some(copy);
        }
        for it in program.instructions() {
            b.source = it.source.clone();
            let results = match it.results.first().and_then(|&y| mover.moved(b, y)) {
                Some(y) => vec![y],
                None => {
                    let args = Vec::from_iter(it.args.iter().map(|&x| mover.copy(x)));
                    b.apply(it.op.map_programs(ahead_of_arithmetic)?, &args)
                }
            };
            for (y, copy) in it.results.iter().zip(results) {
                mover.copies[y.index()] = Some(copy);
            }
        }
        Ok(program.results().iter().map(|&y| mover.copy(y)).collect())
    })
}

impl Mover<'_> {
    fn copy(&self, x: Var) -> Var {
        self.copies[x.index()].expect("defined before use")
    }

    /// Whether each of its elements is used at most once.
    fn is_read_once(&self, x: Var) -> bool {
        self.reads[x.index()] <= self.old.ty(x).count()
    }

    fn is_elementwise(&self, x: Var) -> bool {
        let origin = self.old.origin(x);
        origin.is_some_and(|(op, _)| matches!(op.class(), Class::Elementwise))
    }

    /// Whether `x` comes from a few elementwise ops whose results nothing else needs.
    fn is_private(&self, x: Var, depth: usize) -> bool {
        let Some((_, args)) = self.old.origin(x).filter(|_| self.is_elementwise(x)) else {
            return true;
        };
        depth > 0 && self.is_read_once(x) && args.iter().all(|&x| self.is_private(x, depth - 1))
    }

    /// `y` from moved operands, if it is a slice or a transpose of an elementwise result.
    fn moved(&self, b: &mut Builder, y: Var) -> Option<Var> {
        let ty = self.old.ty(y);
        let (last, _) = self.old.origin(y)?;
        let is_large = ty.count() >= LEAST_ELEMENTS && *ty.shape.last()? >= LEAST_WIDTH;
        if !is_large || !matches!(last, Op::Slice(_) | Op::Transpose(_)) {
            return None;
        }
        let mut moves = Vec::new();
        let mut x = y;
        while !self.is_elementwise(x) {
            let (op, &[source]) = self.old.origin(x)? else {
                return None;
            };
            if !keeps_rows(op) || !self.is_read_once(source) {
                return None;
            }
            moves.push(op);
            x = source;
        }
        self.is_private(x, DEPTH)
            .then(|| self.through(b, x, &moves))
    }

    /// `x` after these moves, of which the last comes first.
    fn through(&self, b: &mut Builder, x: Var, moves: &[&Op]) -> Var {
        let Some((op, args)) = self.old.origin(x).filter(|_| self.is_elementwise(x)) else {
            let apply = |x, &op: &&Op| b.emit(op.clone(), &[x]);
            return moves.iter().rev().fold(self.copy(x), apply);
        };
        let args = Vec::from_iter(args.iter().map(|&x| self.through(b, x, moves)));
        b.emit(op.clone(), &args)
    }
}

/// Whether `op` only moves elements, and leaves neighbours in a row side by side.
fn keeps_rows(op: &Op) -> bool {
    matches!(op, Op::Reshape(_))
        || matches!(op, Op::Slice(ranges) if ranges.last().is_some_and(|it| it.step == 1))
        || matches!(op, Op::Transpose(order) if order.last().is_some_and(|it| it + 1 == order.len()))
}
