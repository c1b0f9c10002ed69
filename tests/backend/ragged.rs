//! The ragged matmul's kernel against its body, and its body against a product for each group.

use crate::cases::{Case, Sheet};
use crate::kernels::{check, is_exact};
use traxel_ir::{DType, Ragged, RaggedRole, UnaryOp, Var, interpret};
use traxel_lowering::Kernels;
use traxel_transforms::ragged_call;

const ROLES: [RaggedRole; 3] = [RaggedRole::Output, RaggedRole::Input, RaggedRole::Weights];

/// Shows all three roles. `operand` makes an array of a shape.
fn show_roles(
    s: &mut Sheet,
    ends: &[i32],
    [rows, inputs, outputs]: [usize; 3],
    operand: impl Fn(&mut Sheet, &[usize]) -> Var,
) {
    let input = operand(s, &[rows, inputs]);
    let weights = operand(s, &[ends.len(), inputs, outputs]);
    let output = operand(s, &[rows, outputs]);
    let ends = s.indices(ends, &[ends.len()]);
    for role in ROLES {
        let [first, second] = role.operands().map(|role| match role {
            RaggedRole::Input => input,
            RaggedRole::Weights => weights,
            RaggedRole::Output => output,
        });
        let precision = Default::default();
        let args = [ends, first, second];
        let call = ragged_call(Ragged { role, precision }, s.b.types(&args));
        s.show(call.unwrap(), &args);
    }
}

/// An `f32` array that is stored in this type, and perhaps with its last two axes swapped.
fn stored(s: &mut Sheet, shape: &[usize], dtype: DType, is_transposed: bool) -> Var {
    let mut order = Vec::from_iter(0..shape.len());
    if is_transposed {
        order.swap(shape.len() - 2, shape.len() - 1);
    }
    let x = s.small(
        dtype,
        &Vec::from_iter(order.iter().map(|&axis| shape[axis])),
    );
    let x = s.b.transpose(x, &order);
    s.b.convert(x, DType::F32)
}

#[test]
fn groups_of_every_size_layout_and_format() {
    // Groups of 0, 1, 2, 3, 6, 0, 9 and 52 rows, which start at odd rows too, and 2 rows in none.
    let ends = [0, 1, 3, 6, 12, 12, 21, 73];
    for dtype in [DType::F32, DType::Bf16, DType::F16] {
        for is_transposed in [false, true] {
            is_exact("traxel_ragged_product", |s| {
                show_roles(s, &ends, [75, 34, 37], |s, shape| {
                    stored(s, shape, dtype, is_transposed)
                });
            });
        }
    }
}

#[test]
fn lone_rows_columns_and_groups() {
    let cases: [(&[i32], _); 6] = [
        (&[0, 0, 1, 1], [1, 5, 3]),
        (&[1, 4], [4, 1, 20]),
        (&[1, 4], [4, 20, 1]),
        (&[2, 3], [3, 1, 1]),
        (&[5], [6, 4, 3]),
        (&[0, 0], [3, 4, 5]),
    ];
    for (ends, sizes) in cases {
        is_exact("traxel_ragged_product", |s| {
            for is_transposed in [false, true] {
                show_roles(s, ends, sizes, |s, shape| {
                    stored(s, shape, DType::F32, is_transposed)
                });
            }
        });
    }
}

#[test]
fn large_groups_among_small_ones_round_alike_on_any_threads() {
    let cases: [(&[i32], _); 2] = [(&[1, 1, 2], [2, 300, 230]), (&[1, 3, 150], [150, 64, 70])];
    for (ends, sizes) in cases {
        let case = Case::new(0, |s| {
            show_roles(s, ends, sizes, |s, shape| {
                let whole = s.small(DType::F32, shape);
                s.b.unary(UnaryOp::Sin, whole)
            });
        });
        assert!(check(&case, Kernels::All, 1e-5).contains("traxel_ragged_product"));
    }
}

#[test]
fn the_body_runs_on_xla_and_reaches_every_row() {
    // The first have the most pieces that 13 rows in 4 groups can have.
    for ends in [[1, 2, 3, 13], [5, 10, 11, 12], [0, 0, 0, 13], [13; 4]] {
        let case = Case::new(0, |s| {
            show_roles(s, &ends, [13, 2, 3], |s, shape| s.small(DType::F32, shape));
        });
        assert!(!check(&case, Kernels::Off, 0.0).contains("traxel_ragged_product"));

        let [x, w, y] = [0, 1, 2].map(|at| case.args[at].to_vec::<f64>());
        let mut expected = [vec![0.0; 39], vec![0.0; 26], vec![0.0; 24]];
        for row in 0..ends[3] as usize {
            let group = ends.iter().filter(|&&end| end as usize <= row).count();
            for (input, output) in (0..6).map(|pair| (pair / 3, pair % 3)) {
                let i = row * 2 + input;
                let j = group * 6 + input * 3 + output;
                let k = row * 3 + output;
                expected[0][k] += x[i] * w[j];
                expected[1][i] += y[k] * w[j];
                expected[2][j] += x[i] * y[k];
            }
        }
        let found = interpret(&case.program, &case.args).unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.to_vec::<f64>())),
            expected
        );
    }
}
