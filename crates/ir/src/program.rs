//! A program: a closed list of instructions in SSA form.

use crate::{Op, Source, Type};
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};

/// A value in one program. Values are numbered densely, so a `Vec` can map from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub(crate) u32);

impl Var {
    /// This value's number, below its program's [`Program::var_count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The operands or results of one instruction.
pub type Vars = SmallVec<[Var; 4]>;

/// `results = op args`. Equality and hashing leave out the source.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Instruction {
    pub op: Op,
    pub args: Vars,
    pub results: Vars,
    pub source: Source,
}

impl PartialEq for Instruction {
    fn eq(&self, other: &Self) -> bool {
        (&self.op, &self.args, &self.results) == (&other.op, &other.args, &other.results)
    }
}

impl Eq for Instruction {}

impl Hash for Instruction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.op, &self.args, &self.results).hash(state);
    }
}

/// A function from arrays to arrays. It is closed: it uses no value of an enclosing program.
///
/// A [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub(crate) types: Vec<Type>,
    pub(crate) params: Vec<Var>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) results: Vec<Var>,
    pub(crate) effects: bool,
}

impl Program {
    /// The parameters, in order.
    pub fn params(&self) -> &[Var] {
        &self.params
    }

    /// The instructions, each after those that it uses.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The results. One may be a parameter, or stand twice.
    pub fn results(&self) -> &[Var] {
        &self.results
    }

    /// A value's type.
    pub fn ty(&self, var: Var) -> &Type {
        &self.types[var.index()]
    }

    /// The types of several values.
    pub fn types(&self, vars: &[Var]) -> Vec<Type> {
        vars.iter().map(|&var| self.ty(var).clone()).collect()
    }

    /// The parameters' types.
    pub fn param_types(&self) -> Vec<Type> {
        self.types(&self.params)
    }

    /// The results' types.
    pub fn result_types(&self) -> Vec<Type> {
        self.types(&self.results)
    }

    /// How many values there are.
    pub fn var_count(&self) -> usize {
        self.types.len()
    }

    /// Whether running this does anything besides giving its results.
    pub fn has_effects(&self) -> bool {
        self.effects
    }

    /// The first answer that `look` gives for an op at any depth.
    pub fn find<T>(&self, look: &impl Fn(&Op) -> Option<T>) -> Option<T> {
        self.instructions
            .iter()
            .find_map(|instruction| instruction.op.find(look))
    }

    /// Runs the program forwards over any kind of value, for rewrites and interpreters alike.
    ///
    /// `step` gets each instruction with its operands' values and gives its results' values.
    /// A value is dropped after its last use.
    pub fn evaluate<V: Clone, E>(
        &self,
        args: impl IntoIterator<Item = V>,
        mut step: impl FnMut(&Instruction, Vec<V>) -> Result<Vec<V>, E>,
    ) -> Result<Vec<V>, E> {
        let mut uses = vec![0usize; self.var_count()];
        let used = self
            .instructions
            .iter()
            .flat_map(|instruction| &instruction.args);
        for var in used.chain(&self.results) {
            uses[var.index()] += 1;
        }

        let mut slots: Vec<(usize, Option<V>)> = uses.into_iter().map(|n| (n, None)).collect();
        let define = |slots: &mut [(usize, Option<V>)], vars: &[Var], values: Vec<V>| {
            assert_eq!(vars.len(), values.len(), "a value for each variable");
            for (var, value) in vars.iter().zip(values) {
                let (uses, slot) = &mut slots[var.index()];
                *slot = (*uses > 0).then_some(value);
            }
        };
        let read = |slots: &mut [(usize, Option<V>)], vars: &[Var]| -> Vec<V> {
            let read_one = |var: &Var| {
                let (uses, slot) = &mut slots[var.index()];
                *uses -= 1;
                if *uses == 0 {
                    slot.take()
                } else {
                    slot.clone()
                }
                .expect("defined before use")
            };
            vars.iter().map(read_one).collect()
        };

        define(&mut slots, &self.params, args.into_iter().collect());
        for instruction in &self.instructions {
            let results = step(instruction, read(&mut slots, &instruction.args))?;
            define(&mut slots, &instruction.results, results);
        }
        Ok(read(&mut slots, &self.results))
    }
}
