//! Matrix products.

use super::Site;
use super::view::View;
use traxel_ir::{Builder, CallKind, DType, Dims, Dot, Op, RaggedRole, Var};
use traxel_kernels::{DoubleProduct, Factor, Format, Number, Product, RaggedProduct};

/// With fewer multiplications, XLA's own loop is done before a call could start.
const LEAST_WORK: usize = 1 << 12;
/// The least rows, columns and depth of a product of `f64` or `c128` that a kernel takes.
const LEAST_DOUBLE: usize = 32;

pub(super) fn format(dtype: DType) -> Format {
    match dtype {
        DType::F16 => Format::F16,
        DType::Bf16 => Format::Bf16,
        _ => Format::F32,
    }
}

impl View {
    /// Given the axes of the batch, the rows and the columns.
    fn factor(&self, b: &Builder, [batch, rows, columns]: [&[usize]; 3]) -> Option<(Var, Factor)> {
        let (rows, row_stride) = self.merged(rows)?;
        let (columns, column_stride) = self.merged(columns)?;
        let shape = [rows, columns];
        let mut strides = [row_stride, column_stride];
        // A lone row or column has any stride, and only a true 1 says which way it is contiguous.
        for (axis, other) in [(0, 1), (1, 0)] {
            if shape[axis] == 1 && shape[other] > 1 && strides[other] == 1 {
                strides[axis] = shape[other];
            }
        }
        let factor = Factor {
            format: format(b.ty(self.stored).dtype),
            batch: self.batch(batch)?,
            shape,
            strides,
        };
        strides.contains(&1).then_some((self.stored, factor))
    }
}

/// A ragged matmul of any size, since its body is a loop.
pub(super) fn ragged(site: &mut Site) -> Option<Vec<Var>> {
    let &CallKind::Ragged(ragged) = site.kind()? else {
        return None;
    };
    let b = &*site.b;
    if b.ty(site.args[1]).dtype != DType::F32 {
        return None;
    }
    // For each factor, the axes of its groups, its rows and its columns.
    let [left_axes, right_axes]: [[&[usize]; 3]; 2] = match ragged.role {
        RaggedRole::Output => [[&[], &[0], &[1]], [&[0], &[1], &[2]]],
        RaggedRole::Input => [[&[], &[0], &[1]], [&[0], &[2], &[1]]],
        RaggedRole::Weights => [[&[], &[1], &[0]], [&[], &[0], &[1]]],
    };
    let factor = |x: Var, axes: [&[usize]; 3]| {
        let in_place = View::behind(b, x, true).factor(b, axes);
        in_place.or_else(|| View::of(b, x).factor(b, axes))
    };
    let (stored_left, left) = factor(site.args[1], left_axes)?;
    let (stored_right, right) = factor(site.args[2], right_axes)?;
    let kernel = RaggedProduct {
        left,
        right,
        divides_sum: usize::from(ragged.role == RaggedRole::Weights),
    };
    site.call(kernel, &[site.args[0], stored_left, stored_right])
}

pub(super) fn product(site: &mut Site) -> Option<Vec<Var>> {
    let (Op::Dot(dot), b) = (site.op, &mut *site.b) else {
        return None;
    };
    let free = [0, 1].map(|side| dot.free(side, b.ty(site.args[side]).rank()));
    let columns: usize = free[1]
        .iter()
        .map(|&axis| b.ty(site.args[1]).shape[axis])
        .product();
    let left = b.ty(site.args[0]);
    let depth: usize = dot.contract[0]
        .iter()
        .map(|&axis| left.shape[axis])
        .product();
    // With no sum it is an elementwise product, which XLA fuses.
    if left.count().saturating_mul(columns) < LEAST_WORK || depth == 1 {
        return None;
    }

    let rows: usize = free[0].iter().map(|&axis| left.shape[axis]).product();
    let number = match left.dtype {
        DType::F32 => Number::F32,
        _ if rows.min(columns).min(depth) < LEAST_DOUBLE => return None,
        DType::F64 => Number::F64,
        DType::C128 => Number::C128,
        _ => return None,
    };

    let mut arranged = Dot::clone(dot);
    let [(x, (stored_x, left)), (y, (stored_y, right))] = [0, 1].map(|side| {
        let mut x = site.args[side];
        let [batch, contract] = [&dot.batch[side], &dot.contract[side]];
        let factor = |b: &Builder, view: View, [batch, free, contract]: [&[usize]; 3]| {
            let axes = if side == 0 {
                [batch, free, contract]
            } else {
                [batch, contract, free]
            };
            view.factor(b, axes)
        };
        let lists = [&batch[..], &free[side], contract];
        let found = [View::behind(b, x, true), View::of(b, x)]
            .into_iter()
            .find_map(|view| factor(b, view, lists));
        let found = found.unwrap_or_else(|| {
            x = b.transpose(x, &lists.concat());
            let all: Dims = (0..b.ty(x).rank()).collect();
            let (batch, rest) = all.split_at(batch.len());
            let (free, contract) = rest.split_at(free[side].len());
            arranged.batch[side] = batch.into();
            arranged.contract[side] = contract.into();
            factor(b, View::of(b, x), [batch, free, contract]).expect("it is row-major")
        });
        (x, found)
    });
    let result = b.emit(Op::Dot(arranged.into()), &[x, y]);
    let inputs = [stored_x, stored_y];
    Some(match number {
        Number::F32 => site.call_for(Product { left, right }, &inputs, &[result]),
        _ => site.call_for(
            DoubleProduct {
                left,
                right,
                number,
            },
            &inputs,
            &[result],
        ),
    })
}
