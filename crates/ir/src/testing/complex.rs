//! Complex numbers in a random program. They are made from two floats, and only their parts are
//! kept.

use super::generator::Generator;
use crate::{BinaryOp, DType, Domain, Dot, Fft, FftKind, Op, ReduceOp, UnaryOp};

/// The interpreter's Fourier transform takes the square of this many steps.
const LONGEST_TRANSFORM: usize = 130;

impl Generator<'_> {
    pub(super) fn complex(&mut self) -> Option<()> {
        let real = self.any(Domain::Float, false)?;
        let ty = self.ty(real);
        let length = *ty
            .shape
            .last()
            .filter(|_| matches!(ty.dtype, DType::F32 | DType::F64))?;
        let imag = self.operand(&ty, false);
        let last = ty.rank() - 1;
        let z = self.b.emit(Op::Complex, &[real.var, imag.var]);
        let (result, terms) = match self.rng.below(10) {
            0 => (self.b.mul(z, z), 4),
            1 => (self.b.unary(UnaryOp::Exp, z), 4),
            2 => (self.b.reduce(ReduceOp::Sum, z, &[last]), length),
            3 => {
                let batch = [0, 1].map(|_| (0..last).collect());
                let contract = [0, 1].map(|_| [last][..].into());
                let dot = Dot {
                    batch,
                    contract,
                    ..Dot::default()
                };
                (self.b.emit(Op::Dot(dot.into()), &[z, z]), 4 * length)
            }
            _ if !(1..=LONGEST_TRANSFORM).contains(&length) => return None,
            choice => {
                let kind = if choice % 2 == 0 {
                    FftKind::Forward
                } else {
                    FftKind::Inverse
                };
                (
                    self.b.emit(
                        Op::Fft(Fft {
                            kind,
                            lengths: [length][..].into(),
                        }),
                        &[z],
                    ),
                    2 * length,
                )
            }
        };
        for part in [Op::Real, Op::Imag] {
            let part = self.b.emit(part, &[result]);
            let mean = self
                .b
                .binary_scalar(BinaryOp::Mul, part, 1.0 / terms.max(1) as f64);
            self.offer(mean, false);
        }
        Some(())
    }
}
