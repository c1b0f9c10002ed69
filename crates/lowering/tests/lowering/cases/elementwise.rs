//! Elementwise ops, on edge values and on every pair of them.

use super::{Sheet, edges};
use traxel_ir::{BinaryOp, CompareOp, DType, Literal, Op, Type, UnaryOp, Var};

fn pairs(s: &mut Sheet, dtype: DType) -> [Var; 2] {
    let edges = edges(dtype);
    let n = edges.ty().count();
    [n, 1].map(|period| {
        let values = (0..n * n).map(|i| edges.get(i / period % n));
        s.input(Literal::from_scalars(Type::new(dtype, &[n, n]), values))
    })
}

pub fn unary(s: &mut Sheet, dtype: DType) {
    let x = s.input(edges(dtype));
    for &op in UnaryOp::ALL.iter().filter(|op| op.domain().contains(dtype)) {
        s.show(Op::Unary(op), &[x]);
    }
}

pub fn binary(s: &mut Sheet, dtype: DType) {
    let operands = pairs(s, dtype);
    for &op in BinaryOp::ALL
        .iter()
        .filter(|op| op.domain().contains(dtype))
    {
        s.show(Op::Binary(op), &operands);
    }
}

pub fn compare(s: &mut Sheet, dtype: DType) {
    let [x, y] = pairs(s, dtype);
    for &op in CompareOp::ALL {
        s.show(Op::Compare(op), &[x, y]);
    }
    let condition = s.small(DType::Bool, &s.b.shape(x));
    s.show(Op::Select, &[condition, x, y]);
}

pub fn convert(s: &mut Sheet, dtype: DType) {
    let x = s.input(edges(dtype));
    for &to in DType::ALL.iter().filter(|dtype| !dtype.is_complex()) {
        s.show(Op::Convert(to), &[x]);
        if to.size() == dtype.size() && ![to, dtype].contains(&DType::Bool) {
            s.show(Op::Bitcast(to), &[x]);
        }
    }
}

pub fn constants(s: &mut Sheet, dtype: DType) {
    s.show(Op::Constant(edges(dtype)), &[]);
    s.show(Op::Constant(Literal::scalar(dtype, 0.1)), &[]);
    let block = Literal::from_scalars(Type::new(dtype, &[2, 1, 3]), (0..6).map(Into::into));
    s.show(Op::Constant(block), &[]);
    // In a float type, this is a NaN with a sign and a payload.
    if dtype != DType::Bool {
        s.show(
            Op::Constant(Literal::from_bytes(
                Type::scalar(dtype),
                vec![255; dtype.size()],
            )),
            &[],
        );
        s.show(
            Op::Iota {
                ty: Type::new(dtype, &[2, 300]),
                axis: 1,
            },
            &[],
        );
    }
}

/// Each op of complex numbers whose parts are of this type, and each Fourier transform. Results are
/// shown by parts.
pub fn complex(s: &mut Sheet, dtype: DType) {
    use traxel_ir::{Fft, FftKind, Scalar};
    let [x, y] = [0.3, -0.4].map(|shift| {
        let whole = s.small(dtype, &[2, 3, 4]);
        s.b.binary_scalar(BinaryOp::Add, whole, shift)
    });
    let z = s.b.emit(Op::Complex, &[x, y]);
    let dtype = dtype.complex();
    let w = s.b.full_like(z, Scalar::Complex(0.5, -0.25));
    let fft = |kind, lengths: &[usize]| {
        Op::Fft(Fft {
            kind,
            lengths: lengths.into(),
        })
    };
    let mut all = vec![
        (fft(FftKind::Forward, &[4]), vec![z]),
        (fft(FftKind::Inverse, &[2, 3, 4]), vec![z]),
        (fft(FftKind::FromReal, &[3, 4]), vec![x]),
    ];
    all.extend(
        UnaryOp::ALL
            .iter()
            .filter(|op| op.domain().contains(dtype))
            .map(|&op| (Op::Unary(op), vec![z])),
    );
    all.extend(
        BinaryOp::ALL
            .iter()
            .filter(|op| op.domain().contains(dtype))
            .map(|&op| (Op::Binary(op), vec![z, w])),
    );
    all.extend([Op::Real, Op::Imag].map(|part| (part, vec![z])));
    for (op, operands) in all {
        s.show(op, &operands);
    }
    for length in [6, 7] {
        s.show(fft(FftKind::ToReal, &[3, length]), &[z]);
    }
}
