//! Names and numbers for the parts of a module, the same in both encodings.

use super::{Callee, Computation, Id, Module};

/// Words that XLA's lexer reads as something other than a name, besides sized element types.
const RESERVED: &str = "ENTRY FileLocations FileNames FunctionNames HloModule ROOT StackFrames \
                        buffer false inf last_tile_dim_replicate manual maximal nan opaque pred \
                        replicated shard_as shard_like token true tuple unknown unreduced";

/// The nearest name to the user's that XLA's parser takes.
pub(super) fn sanitize(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let sized_type = ["s", "u", "f", "bf", "c"].iter().any(|prefix| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with(char::is_numeric))
    });
    let reserved = sized_type || RESERVED.split(' ').any(|word| word == name);
    let starts_well = name.starts_with(char::is_alphabetic);
    if starts_well && !reserved {
        name
    } else {
        format!("module_{name}")
    }
}

/// A computation with its place in the module. XLA wants every number to be unique module-wide.
pub(super) struct Numbered<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
    pub callee: Callee,
    first: usize,
}

impl Numbered<'_> {
    pub fn number(&self, id: Id) -> usize {
        self.first + id.0
    }

    pub fn name(&self, id: Id) -> String {
        format!(
            "{}.{}",
            self.computation.instructions[id.0].opcode,
            self.number(id)
        )
    }

    pub fn is_entry(&self) -> bool {
        self.callee.number() == self.module.computations.len()
    }
}

impl Callee {
    pub(super) fn number(self) -> usize {
        self.0 + 1
    }
}

impl Module {
    pub(super) fn numbered(&self) -> impl Iterator<Item = Numbered<'_>> {
        self.computations
            .iter()
            .enumerate()
            .scan(1, |next, (index, computation)| {
                let first = *next;
                *next += computation.instructions.len();
                Some(Numbered {
                    module: self,
                    computation,
                    callee: Callee(index),
                    first,
                })
            })
    }

    pub(super) fn name_of(&self, callee: Callee) -> String {
        format!("{}.{}", self.computations[callee.0].label, callee.number())
    }
}
