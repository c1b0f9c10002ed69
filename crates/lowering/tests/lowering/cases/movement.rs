//! The ops that move elements, and arrays that have none.

use super::products::{axis, conv_roles};
use super::{Sheet, edges};
use traxel_ir::{DType, Dims, Dot, Op, Padding, Range, ReduceOp, ScatterOp, Window};

pub fn dims(values: &[usize]) -> Dims {
    values.into()
}

pub fn shapes(s: &mut Sheet, dtype: DType) {
    let x = s.small(dtype, &[2, 1, 5]);
    let scalar = s.small(dtype, &[]);
    s.show(
        Op::Broadcast {
            shape: dims(&[2, 3, 1, 5]),
            axes: dims(&[0, 2, 3]),
        },
        &[x],
    );
    s.show(Op::Reshape(dims(&[5, 2])), &[x]);
    s.show(Op::Transpose(dims(&[2, 0, 1])), &[x]);
    s.show(Op::Reverse(dims(&[2, 0])), &[x]);
    let every = |step, start, end| Range { start, end, step };
    s.show(
        Op::Slice(vec![
            every(usize::MAX, 1, 2),
            Range::new(0, 1),
            every(2, 1, 5),
        ]),
        &[x],
    );
    let pad = |low, high, interior| Padding {
        low,
        high,
        interior,
    };
    s.show(
        Op::Pad(vec![pad(1, 0, 0), pad(0, 0, usize::MAX), pad(0, 2, 1)]),
        &[x, scalar],
    );
    s.show(Op::Concat(1), &[x, x, x]);

    s.show(
        Op::Broadcast {
            shape: dims(&[]),
            axes: dims(&[]),
        },
        &[scalar],
    );
    s.show(Op::Transpose(dims(&[])), &[scalar]);
    s.show(Op::Reverse(dims(&[])), &[scalar]);
    s.show(Op::Slice(vec![]), &[scalar]);
    s.show(Op::Pad(vec![]), &[scalar, scalar]);
}

/// Starts along axes 2 and 0 of a `[4, 2, 5]` array, for blocks of `[1, 2, 2]`. Some are out of
/// range, and once clamped no two blocks overlap.
const STARTS: [i32; 8] = [1, 2, -1, i32::MIN, 4, 1, i32::MAX, 9];

pub fn gather(s: &mut Sheet, dtype: DType) {
    let x = s.small(dtype, &[4, 2, 5]);
    for (starts, shape) in [(&STARTS[..], &[2, 2, 2][..]), (&STARTS[4..6], &[1, 2])] {
        let indices = s.indices(starts, shape);
        s.show(
            Op::Gather {
                axes: dims(&[2, 0]),
                sizes: dims(&[1, 2, 2]),
            },
            &[x, indices],
        );
    }
}

pub fn scatter(s: &mut Sheet, dtype: DType) {
    let x = s.small(dtype, &[4, 2, 5]);
    let many = s.indices(&STARTS, &[4, 2]);
    let one = s.indices(&STARTS[4..6], &[2]);
    let overlapping = s.indices(&[0, 0, 1, 0, 1, 0, -5, 0], &[4, 2]);
    let blocks = s.small(dtype, &[4, 1, 2, 2]);
    let block = s.small(dtype, &[1, 2, 2]);
    for op in [
        ScatterOp::Set,
        ScatterOp::Add,
        ScatterOp::Max,
        ScatterOp::Min,
    ] {
        if op.binary().is_none_or(|op| op.domain().contains(dtype)) {
            let scatter = Op::Scatter {
                op,
                axes: dims(&[2, 0]),
            };
            let indices = if op == ScatterOp::Add {
                overlapping
            } else {
                many
            };
            s.show(scatter.clone(), &[x, indices, blocks]);
            s.show(scatter, &[x, one, block]);
        }
    }
}

pub fn sort(s: &mut Sheet, dtype: DType) {
    let key = s.input(edges(dtype));
    let key = s.b.concat(&[key, key], 0);
    let place = s.b.iota(DType::I32, &s.b.shape(key), 0);
    s.show(Op::Sort(0), &[key]);
    s.show(Op::Sort(0), &[key, place]);
    let key = s.small(dtype, &[5, 3]);
    let value = s.small(DType::I32, &[5, 3]);
    s.show(Op::Sort(0), &[key, value]);
}

/// All of each row's edge values twice, so that ties, both zeros and NaNs of both signs count.
pub fn top_k(s: &mut Sheet) {
    let row = s.input(edges(DType::F32));
    let negated = s.b.unary(traxel_ir::UnaryOp::Neg, row);
    let row = s.b.concat(&[row, negated], 0);
    let shape = [2, 3, s.b.shape(row)[0]];
    let rows = s.b.broadcast(row, &shape, &[2]);
    let body = traxel_ir::Program::build(s.b.types(&[rows]), |b, x| {
        let turned =
            [x[0], b.iota(DType::I32, &shape, 2)].map(|x| b.emit(Op::Reverse(dims(&[2])), &[x]));
        let sorted = b.apply(Op::Sort(2), &turned)[1];
        let sorted = b.emit(Op::Reverse(dims(&[2])), &[sorted]);
        Ok(vec![b.slice(sorted, Range::whole(&[2, 3, shape[2] - 1]))])
    });
    let kind = traxel_ir::CallKind::TopK;
    let body = body.unwrap().into();
    s.show(
        Op::Call(traxel_ir::Call {
            name: "top_k",
            kind,
            body,
        }),
        &[rows],
    );
}

pub fn empty(s: &mut Sheet, dtype: DType) {
    let none = s.small(dtype, &[0, 3]);
    let x = s.small(dtype, &[2, 3]);
    let scalar = s.small(dtype, &[]);
    s.show(Op::Sort(0), &[none, none]);
    s.show(Op::Slice(vec![Range::new(2, 2), Range::new(0, 3)]), &[x]);
    s.show(Op::Concat(0), &[none, x, none]);
    s.show(
        Op::Pad(vec![
            Padding {
                low: 1,
                high: 1,
                interior: 2
            };
            2
        ]),
        &[none, scalar],
    );
    s.show(
        Op::Reduce {
            op: ReduceOp::Max,
            axes: dims(&[0]),
        },
        &[none],
    );
    let windows = vec![
        Window {
            low: 1,
            ..Window::UNIT
        };
        2
    ];
    s.show(
        Op::Pool {
            op: ReduceOp::Min,
            windows,
        },
        &[none],
    );

    let no_rows = s.indices(&[], &[0, 1]);
    let empty_rows = s.indices(&[], &[2, 0]);
    let no_blocks = s.small(dtype, &[0, 1, 3]);
    let blocks = s.small(dtype, &[2, 1, 2]);
    s.show(
        Op::Gather {
            axes: dims(&[0]),
            sizes: dims(&[1, 3]),
        },
        &[x, no_rows],
    );
    s.show(
        Op::Gather {
            axes: dims(&[]),
            sizes: dims(&[1, 2]),
        },
        &[x, empty_rows],
    );
    s.show(
        Op::Scatter {
            op: ScatterOp::Set,
            axes: dims(&[0]),
        },
        &[x, no_rows, no_blocks],
    );
    s.show(
        Op::Scatter {
            op: ScatterOp::Max,
            axes: dims(&[]),
        },
        &[x, empty_rows, blocks],
    );
    if dtype != DType::Bool {
        let dot = Dot {
            contract: [dims(&[0]), dims(&[0])],
            ..Dot::default()
        };
        s.show(Op::Dot(dot.into()), &[none, none]);
    }
    if dtype.is_float() {
        conv_roles(s, dtype, &[axis(2, 3, 1, 0)], [1, 1, 2, 2]);
    }
}
