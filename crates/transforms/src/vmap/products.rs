//! Batching of products and convolutions. Neither ever repeats a shared operand.

use super::Batch;
use super::value::{Value, shift_all};
use traxel_ir::{Builder, Conv, ConvRole, Dims, Dot, Op, Var};

pub(super) fn dot(b: &mut Builder, dot: &Dot, args: [Value; 2]) -> Value {
    let mut dot = dot.clone();
    for (side, arg) in args.iter().enumerate() {
        if let Some(axis) = arg.axis {
            dot.batch[side] = shift_all(&dot.batch[side], axis);
            dot.contract[side] = shift_all(&dot.contract[side], axis);
        }
    }
    let free = [0, 1].map(|side| dot.free(side, b.ty(args[side].var).rank()));
    let place = |side: usize, axis| free[side].partition_point(|&other| other < axis);
    let axis = match args.map(|arg| arg.axis) {
        [Some(left), Some(right)] => {
            dot.batch[0].insert(0, left);
            dot.batch[1].insert(0, right);
            0
        }
        [Some(left), None] => dot.batch[0].len() + place(0, left),
        [None, Some(right)] => dot.batch[0].len() + free[0].len() + place(1, right),
        [None, None] => unreachable!("a product of shared operands is copied"),
    };
    Value::batched(
        b.emit(Op::Dot(Box::new(dot)), &args.map(|arg| arg.var)),
        axis,
    )
}

/// Where the instances go in one array of a convolution: `axis` becomes `[outer, instances, rest]`.
#[derive(Clone, Copy)]
struct Fold {
    axis: usize,
    outer: usize,
}

/// `x` with the `count` axes from `axis` on replaced by `sizes`.
fn regroup(b: &mut Builder, x: Var, axis: usize, count: usize, sizes: &[usize]) -> Var {
    let shape = b.shape(x);
    let shape: Dims = [&shape[..axis], sizes, &shape[axis + count..]]
        .concat()
        .into();
    b.reshape(x, &shape)
}

impl Batch {
    pub(super) fn conv(&self, b: &mut Builder, conv: &Conv, args: [Value; 2]) -> Value {
        let roles = conv.role.operands();
        let shared = roles
            .into_iter()
            .zip(args)
            .find(|(_, arg)| arg.axis.is_none());
        let shared = shared.map(|(role, _)| role);
        let channels = conv.axes.len() + 1;
        let groups = conv.groups;
        // The instances join the index that the shared array lacks: the examples, or each group's
        // outputs or inputs. If no array is shared, they are more groups.
        let fold = |role| match (shared, role) {
            (Some(ConvRole::Kernel), _) => Fold { axis: 0, outer: 1 },
            (Some(ConvRole::Output), ConvRole::Kernel) => Fold {
                axis: channels - 1,
                outer: 1,
            },
            (Some(_), _) => Fold {
                axis: channels,
                outer: groups,
            },
            (None, _) => Fold {
                axis: channels,
                outer: 1,
            },
        };
        let args = [0, 1].map(|i| self.fold(b, args[i], fold(roles[i])));
        let groups = if shared.is_some() {
            groups
        } else {
            groups * self.size
        };
        let result = b.emit(
            Op::Conv(Box::new(Conv {
                groups,
                ..conv.clone()
            })),
            &args,
        );
        self.unfold(b, result, fold(conv.role))
    }

    fn fold(&self, b: &mut Builder, x: Value, Fold { axis, outer }: Fold) -> Var {
        if x.axis.is_none() {
            return x.var;
        }
        let mut x = x.at(b, axis, self.size);
        let each = b.shape(x)[axis + 1];
        if outer == 1 {
            return regroup(b, x, axis, 2, &[self.size * each]);
        }
        x = regroup(b, x, axis + 1, 1, &[outer, each / outer]);
        x = b.move_axis(x, axis, axis + 1);
        regroup(b, x, axis, 3, &[self.size * each])
    }

    fn unfold(&self, b: &mut Builder, mut x: Var, Fold { axis, outer }: Fold) -> Value {
        let each = b.shape(x)[axis] / self.size;
        if outer == 1 {
            return Value::batched(regroup(b, x, axis, 1, &[self.size, each]), axis);
        }
        x = regroup(b, x, axis, 1, &[outer, self.size, each / outer]);
        x = b.move_axis(x, axis + 1, axis);
        Value::batched(regroup(b, x, axis + 1, 2, &[each]), axis)
    }
}
