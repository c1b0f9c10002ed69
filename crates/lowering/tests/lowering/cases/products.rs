//! Reductions, pools, products and convolutions.

use super::movement::dims;
use super::{Sheet, edges};
use traxel_ir::{Conv, ConvAxis, ConvRole, DType, Dot, Op, ReduceOp, Window};

pub fn reduce(s: &mut Sheet, dtype: DType) {
    let x = s.small(dtype, &[3, 2, 4]);
    let edges = s.input(edges(dtype));
    let first = Window {
        size: 2,
        stride: 2,
        high: 1,
        ..Window::UNIT
    };
    let windows = vec![
        first,
        Window::UNIT,
        Window {
            size: 2,
            dilation: 2,
            low: 3,
            ..Window::UNIT
        },
    ];
    for &op in ReduceOp::ALL
        .iter()
        .filter(|op| op.domain().contains(dtype))
    {
        s.show(
            Op::Reduce {
                op,
                axes: dims(&[0, 2]),
            },
            &[x],
        );
        if op != ReduceOp::Prod {
            s.show(
                Op::Pool {
                    op,
                    windows: windows.clone(),
                },
                &[x],
            );
        }
    }
    s.show(
        Op::Reduce {
            op: ReduceOp::Max,
            axes: dims(&[0]),
        },
        &[edges],
    );
    s.show(
        Op::Reduce {
            op: ReduceOp::Min,
            axes: dims(&[]),
        },
        &[edges],
    );
    s.show(
        Op::Pool {
            op: ReduceOp::Min,
            windows: vec![Window {
                size: 2,
                ..Window::UNIT
            }],
        },
        &[edges],
    );
}

pub fn dot(s: &mut Sheet, dtype: DType) {
    if dtype == DType::Bool {
        return;
    }
    let x = s.small(dtype, &[2, 3, 4]);
    let y = s.small(dtype, &[4, 5, 2]);
    let pairs = |[left, right]: [&[usize]; 2]| [dims(left), dims(right)];
    let dot = |batch, contract| {
        Op::Dot(
            Dot {
                batch: pairs(batch),
                contract: pairs(contract),
                precision: Default::default(),
            }
            .into(),
        )
    };
    s.show(dot([&[], &[]], [&[2], &[0]]), &[x, y]);
    s.show(dot([&[0], &[2]], [&[2], &[0]]), &[x, y]);
    s.show(dot([&[], &[]], [&[2, 0], &[0, 2]]), &[x, y]);
    s.show(dot([&[2, 0], &[0, 2]], [&[], &[]]), &[x, y]);
    s.show(dot([&[], &[]], [&[], &[]]), &[x, y]);
}

/// An axis that is not dilated, and is padded alike at both ends.
pub fn axis(input: usize, size: usize, stride: usize, padding: usize) -> ConvAxis {
    let window = Window {
        size,
        stride,
        dilation: 1,
        low: padding,
        high: padding,
    };
    ConvAxis {
        input,
        input_dilation: 1,
        window,
    }
}

/// A convolution and both its gradients. Channels are counted within one group.
pub fn conv_roles(
    s: &mut Sheet,
    dtype: DType,
    axes: &[ConvAxis],
    [batch, groups, inputs, outputs]: [usize; 4],
) {
    let mut array = |before: &[usize], size: fn(&ConvAxis) -> usize, after: &[usize]| {
        s.small(
            dtype,
            &[before, &axes.iter().map(size).collect::<Vec<_>>(), after].concat(),
        )
    };
    let input = array(&[batch], |axis| axis.input, &[groups * inputs]);
    let kernel = array(&[], |axis| axis.window.size, &[inputs, groups * outputs]);
    let output = array(&[batch], ConvAxis::output, &[groups * outputs]);
    let conv = |role| {
        Op::Conv(
            Conv {
                role,
                axes: axes.into(),
                groups,
                precision: Default::default(),
            }
            .into(),
        )
    };
    s.show(conv(ConvRole::Output), &[input, kernel]);
    s.show(conv(ConvRole::Input), &[output, kernel]);
    s.show(conv(ConvRole::Kernel), &[input, output]);
}

pub fn conv(s: &mut Sheet, dtype: DType) {
    if dtype.is_float() {
        conv_roles(
            s,
            dtype,
            &[axis(5, 3, 1, 1), axis(4, 3, 1, 1)],
            [2, 1, 3, 4],
        );
        conv_roles(s, dtype, &[axis(8, 3, 2, 0)], [2, 2, 3, 4]);
    }
}

/// A convolution of any geometry: strided, dilated, grouped, or padded beyond its window.
pub fn random_conv(s: &mut Sheet, dtype: DType) {
    let rank = [1, 1, 2, 2, 2, 3][s.below(6)];
    let axis = |_| {
        let [stride, dilation, input_dilation] = [(); 3].map(|()| [1, 1, 1, 2, 3][s.below(5)]);
        let window = Window {
            size: 1 + s.below(3),
            stride,
            dilation,
            low: s.below(4),
            high: s.below(3),
        };
        ConvAxis {
            input: 1 + s.below(6),
            input_dilation,
            window,
        }
    };
    let axes: Vec<_> = (0..rank).map(axis).collect();
    let groups = [1, 1, 2, 3][s.below(4)];
    let [batch, inputs, outputs] = [(); 3].map(|()| 1 + s.below(4));
    conv_roles(s, dtype, &axes, [batch, groups, inputs, outputs]);
}
