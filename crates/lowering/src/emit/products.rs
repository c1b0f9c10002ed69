//! Products, and the precision that an accelerator is asked for. Its own default rounds `f32`.

use super::Emitter;
use crate::Target;
use crate::hlo::{Attribute, Id};
use traxel_ir::{DType, Dot, Precision, Type};

impl Emitter {
    pub(super) fn dot(&mut self, dot: &Dot, args: [Id; 2], ty: Type) -> Id {
        let mut attributes = vec![Attribute::Dot(dot.clone().into())];
        if self.may_round(&ty)
            && let Some(narrow) = self.narrowed(dot, args)
        {
            return self.add("dot", ty, &narrow, attributes);
        }
        attributes.extend(self.precision(dot.precision, &ty));
        self.add("dot", ty, &args, attributes)
    }

    /// Operands of `f32` in 16 bits, if both were widened from those or may be rounded to them.
    fn narrowed(&mut self, dot: &Dot, args: [Id; 2]) -> Option<[Id; 2]> {
        if let [Some(x), Some(y)] = args.map(|x| self.unconverted(x))
            && let [DType::F16, DType::F16] | [DType::Bf16, DType::Bf16] =
                [x, y].map(|x| self.ty(x).dtype)
        {
            return Some([x, y]);
        }
        (dot.precision == Precision::Bf16).then(|| {
            args.map(|x| self.add("convert", self.ty(x).with_dtype(DType::Bf16), &[x], []))
        })
    }

    /// The attribute of a product or a convolution of type `ty`.
    pub(super) fn precision(&self, precision: Precision, ty: &Type) -> Option<Attribute> {
        let level = match (precision, self.options.target) {
            (Precision::F32, _) => 2,
            // Three passes in `bf16` are the least that is as exact.
            (Precision::Tf32, Target::Tpu) => 1,
            _ => return None,
        };
        self.may_round(ty).then_some(Attribute::Precision(level))
    }

    fn may_round(&self, ty: &Type) -> bool {
        self.options.target != Target::Cpu && ty.dtype == DType::F32
    }
}
