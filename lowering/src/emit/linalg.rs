//! XLA's own forms of the routines of linear algebra that it has, on every platform.

use super::Emitter;
use crate::hlo::{Attribute, Id, Shape};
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
        let diagonal = a.without_axis(a.rank() - 2);
        Ok(match routine {
            Routine::Cholesky => vec![self.add("cholesky", a, args, [Attribute::Lower])],
            Routine::Solve(solve) => vec![self.add(
                "triangular-solve",
                types[0].clone(),
                args,
                [Attribute::Solve(solve)],
            )],
            Routine::Qr => {
                let both = Shape::Tuple(vec![a.clone().into(), diagonal.into()]);
                let packed = self.expanded("Qr", both, args);
                let q =
                    self.expanded("ProductOfElementaryHouseholderReflectors", a.into(), &packed);
                vec![q[0], self.slice(packed[0], &traxel_ir::Range::whole(&types[1].shape))]
            }
            _ => return Err(Error::internal("a routine that XLA lacks was left to it")),
        })
    }

    /// A custom call that XLA's compiler replaces by plain ops.
    fn expanded(&mut self, target: &'static str, shape: Shape, args: &[Id]) -> Vec<Id> {
        let operands = args.iter().map(|&arg| self.shape(arg)).collect();
        let call =
            Attribute::Call { target, operands, has_effect: false, config: Some(String::new()) };
        let results = self.add("custom-call", shape, args, [call]);
        self.untuple(results)
    }
}
