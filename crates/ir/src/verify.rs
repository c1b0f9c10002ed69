//! The check that a program is well formed. XLA answers some malformed programs by aborting the
//! process, so lowering always runs this first.

use crate::{Error, Program, Result, Type, Var, infer};

/// Checks that every value is defined once, before its uses, with the type that its op gives
/// and a size that can be addressed, in `program` and in those that it holds.
pub fn verify(program: &Program) -> Result<()> {
    let mut scope = Scope {
        program,
        defined: vec![false; program.var_count()],
    };
    scope.define(program.params())?;
    for instruction in program.instructions() {
        let mut check = || {
            let inferred = infer(&instruction.op, &scope.read(&instruction.args)?)?;
            scope.define(&instruction.results)?;
            if inferred[..] != program.types(&instruction.results) {
                let name = instruction.op.name();
                return Err(Error::internal(format!(
                    "{name} has results of the wrong types"
                )));
            }
            instruction
                .op
                .programs()
                .into_iter()
                .try_for_each(|body| verify(body))
        };
        check().map_err(|error| error.at(&instruction.source))?;
    }
    scope.read(program.results()).map(drop)
}

struct Scope<'a> {
    program: &'a Program,
    defined: Vec<bool>,
}

impl<'a> Scope<'a> {
    fn define(&mut self, vars: &[Var]) -> Result<()> {
        for &var in vars {
            match self.defined.get_mut(var.index()) {
                Some(defined @ false) => *defined = true,
                _ => {
                    return Err(Error::internal(format!(
                        "{var:?} is defined twice, or has no type"
                    )));
                }
            }
            self.program.ty(var).addressable_bytes()?;
        }
        Ok(())
    }

    fn read(&self, vars: &[Var]) -> Result<Vec<&'a Type>> {
        let read = |&var: &Var| match self.defined.get(var.index()) {
            Some(true) => Ok(self.program.ty(var)),
            _ => Err(Error::internal(format!(
                "{var:?} is used before it is defined"
            ))),
        };
        vars.iter().map(read).collect()
    }
}
