//! Chooses the operands that a loop's results overwrite.
//!
//! That saves memory, and the reading of lines that are only going to be written. Any choice is
//! right, since XLA copies an operand that is still needed. So only those that are not are chosen.

use super::nodes::unshaped;
use super::steps::Written;
use std::collections::HashMap;
use traxel_fused::Layout;
use traxel_ir::{Builder, CallKind, Class, Control, Instruction, Op, Program, Var};

pub(super) struct Overwriting<'a> {
    b: &'a Builder,
    /// For each result that must end up in a parameter's memory, that parameter.
    homes: HashMap<Var, Var>,
    /// For each value, how many instructions read it, with the program's end as one.
    readers: Vec<usize>,
    /// For each value, whether it is made in memory of its own.
    is_temporary: Vec<bool>,
}

impl<'a> Overwriting<'a> {
    /// `pairs` are the positions of each parameter and result that share their memory.
    pub fn new(program: &Program, b: &'a Builder, pairs: &[[usize; 2]]) -> Self {
        let home = |&[param, result]: &[usize; 2]| {
            let result = unshaped(b, program.results()[result]);
            (result, program.params()[param])
        };
        let mut overwriting = Overwriting {
            b,
            homes: pairs.iter().map(home).collect(),
            readers: vec![0; program.var_count()],
            is_temporary: vec![false; program.var_count()],
        };
        overwriting.read(program.results());
        overwriting
    }

    fn read(&mut self, values: &[Var]) {
        for &x in values {
            self.readers[x.index()] += 1;
        }
    }

    /// Takes note of an instruction that is not part of a loop.
    pub fn note(&mut self, instruction: &Instruction) {
        self.read(&instruction.args);
        let is_own = match instruction.op.class() {
            Class::Control(Control::Call(call)) => matches!(call.kind, CallKind::Kernel(_)),
            Class::Control(_) | Class::Source | Class::Derivative => false,
            Class::Elementwise
            | Class::Reinterpret
            | Class::Movement
            | Class::Reduction
            | Class::Sort
            | Class::Contraction
            | Class::Host
            | Class::Collective => !matches!(instruction.op, Op::Reshape(_)),
        };
        for y in &instruction.results {
            self.is_temporary[y.index()] = is_own;
        }
    }

    pub fn note_loop(&mut self, written: &Written) {
        self.read(&written.operands);
        for y in &written.results {
            self.is_temporary[y.index()] = !self.homes.contains_key(y);
        }
    }

    /// The positions of each operand, and of the result that takes its place.
    pub fn choose(&self, written: &Written) -> Vec<[usize; 2]> {
        let Written {
            fused,
            operands,
            results,
        } = written;
        // For each array, its layout if it is a whole matrix that has only one access.
        let mut layouts: Vec<Vec<&Layout>> = vec![Vec::new(); operands.len() + results.len()];
        for access in &fused.accesses {
            layouts[access.array].push(&access.layout);
        }
        let whole = |array: usize, x: Var| match layouts[array][..] {
            [only] if only.step == 1 && self.b.ty(x).count() == fused.rows * fused.width => {
                Some((only, self.b.ty(x).dtype))
            }
            _ => None,
        };

        let mut free = Vec::from_iter(0..operands.len());
        let mut pairs = Vec::new();
        for (result, &y) in results.iter().enumerate() {
            let Some(own) = whole(operands.len() + result, y) else {
                continue;
            };
            let is_spare = |x: Var| match self.homes.get(&y) {
                Some(&home) => x == home,
                None => self.is_temporary[x.index()] && self.readers[x.index()] == 1,
            };
            let suits =
                |&it: &usize| is_spare(operands[it]) && whole(it, operands[it]) == Some(own);
            if let Some(found) = free.iter().position(suits) {
                pairs.push([free.remove(found), result]);
            }
        }
        pairs
    }
}
