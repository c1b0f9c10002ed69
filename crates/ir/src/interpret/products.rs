//! The ops that combine many elements: reductions, pools, products and convolutions.

use super::array::{element, indices, pick, place, position};
use super::elements::binary;
use super::movement::unpadded;
use crate::{BinaryOp, Conv, ConvRole, DType, Dot, Literal, ReduceOp, Scalar, Type, Window};
use crate::{ConvAxis, dims_except};

pub(super) fn fold(op: ReduceOp, dtype: DType, terms: impl Iterator<Item = Scalar>) -> Scalar {
    terms.fold(op.identity(dtype), |total, term| {
        binary(op.binary(), dtype, total, term)
    })
}

pub(super) fn reduce(op: ReduceOp, x: &Literal, axes: &[usize], ty: &Type) -> Literal {
    let order = [&dims_except(x.ty().rank(), axes)[..], axes].concat();
    let reduced = pick(&x.ty().shape, axes);
    let total = |at: Vec<usize>| {
        let term = |inner: Vec<usize>| element(x, &place(&[&at[..], &inner].concat(), &order));
        fold(op, ty.dtype, indices(&reduced).map(term))
    };
    Literal::from_scalars(ty.clone(), indices(&ty.shape).map(total))
}

/// The input's index under element `tap` of the window at position `at`, unless that is padding.
fn under_window(axes: &[ConvAxis], at: &[usize], tap: &[usize]) -> Option<Vec<usize>> {
    let along = |(i, axis): (usize, &ConvAxis)| {
        let padded = at[i] * axis.window.stride + tap[i] * axis.window.dilation;
        unpadded(padded, axis.window.low, axis.input_dilation, axis.input)
    };
    axes.iter().enumerate().map(along).collect()
}

pub(super) fn pool(op: ReduceOp, x: &Literal, windows: &[Window], ty: &Type) -> Literal {
    let axis = |(&window, &input)| ConvAxis {
        input,
        input_dilation: 1,
        window,
    };
    let axes: Vec<_> = windows.iter().zip(&x.ty().shape).map(axis).collect();
    let taps: Vec<_> = windows.iter().map(|window| window.size).collect();
    let total = |at: Vec<usize>| {
        let covered = indices(&taps).filter_map(|tap| under_window(&axes, &at, &tap));
        fold(op, ty.dtype, covered.map(|index| element(x, &index)))
    };
    Literal::from_scalars(ty.clone(), indices(&ty.shape).map(total))
}

pub(super) fn dot(dot: &Dot, x: &Literal, y: &Literal, ty: &Type) -> Literal {
    let free = [dot.free(0, x.ty().rank()), dot.free(1, y.ty().rank())];
    let order = [0, 1].map(|i| [&dot.batch[i][..], &free[i], &dot.contract[i]].concat());
    let contracted = pick(&x.ty().shape, &dot.contract[0]);
    let total = |at: Vec<usize>| {
        let (batch, rest) = at.split_at(dot.batch[0].len());
        let (left, right) = rest.split_at(free[0].len());
        let term = |inner: Vec<usize>| {
            let x = element(x, &place(&[batch, left, &inner].concat(), &order[0]));
            let y = element(y, &place(&[batch, right, &inner].concat(), &order[1]));
            binary(BinaryOp::Mul, ty.dtype, x, y)
        };
        fold(ReduceOp::Sum, ty.dtype, indices(&contracted).map(term))
    };
    Literal::from_scalars(ty.clone(), indices(&ty.shape).map(total))
}

/// Goes through the terms `input * kernel * output` of the sum that [`Conv`] differentiates, and
/// adds two factors of each to the place of the third.
pub(super) fn conv(conv: &Conv, a: &Literal, b: &Literal, ty: &Type) -> Literal {
    let [first, second] = conv.role.operands();
    let shape = |role| match role {
        _ if role == first => &a.ty().shape[..],
        _ if role == second => &b.ty().shape[..],
        _ => &ty.shape[..],
    };
    let input = shape(ConvRole::Input);
    let kernel = shape(ConvRole::Kernel);
    let output = shape(ConvRole::Output);
    let spatial = conv.axes.len();
    let inputs = kernel[spatial];
    let outputs = kernel[spatial + 1];

    let a = a.to_vec::<f64>();
    let b = b.to_vec::<f64>();
    let mut result = vec![0.0; ty.count()];
    for (pixel, at) in indices(&output[..=spatial]).enumerate() {
        for (weight, tap) in indices(&kernel[..spatial]).enumerate() {
            let Some(under) = under_window(&conv.axes, &at[1..], &tap) else {
                continue;
            };
            let source = position(input, &[&at[..1], &under].concat());
            for o in 0..outputs {
                let group = o / (outputs / conv.groups);
                for i in 0..inputs {
                    let offset = |role| match role {
                        ConvRole::Input => (source * conv.groups + group) * inputs + i,
                        ConvRole::Kernel => (weight * inputs + i) * outputs + o,
                        ConvRole::Output => pixel * outputs + o,
                    };
                    result[offset(conv.role)] += a[offset(first)] * b[offset(second)];
                }
            }
        }
    }
    Literal::from_scalars(ty.clone(), result.into_iter().map(Scalar::Float))
}
