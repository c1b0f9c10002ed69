//! XLA's own forms of the routines of linear algebra that it has, on every platform.

use super::Emitter;
use crate::hlo::{Attribute, Id};
use traxel_ir::{Error, Result, Routine, Type};

impl Emitter {
    /// What lies outside a factor's triangle is not defined.
    pub(super) fn linalg(
        &mut self,
        routine: Routine,
        args: &[Id],
        types: &[Type],
    ) -> Result<Vec<Id>> {
        let a = self.ty(args[0]);
        Ok(match routine {
            Routine::Cholesky => vec![self.add("cholesky", a, args, [Attribute::Lower])],
            Routine::Solve(solve) => {
                let x = types[0].clone();
                vec![self.add("triangular-solve", x, args, [Attribute::Solve(solve)])]
            }
            _ => return Err(Error::internal("a routine that XLA lacks was left to it")),
        })
    }
}
