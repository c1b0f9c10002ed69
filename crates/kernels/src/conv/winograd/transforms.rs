//! The three transforms of F(2, 3), from the points 0, 1, -1 and infinity.
//!
//! For a kernel `w` of 3, an output `y` of 2 and the 4 inputs `x` under them,
//! `sum(conv(x, w) * y) = sum((WINDOW x) * (KERNEL w) * (TILE y))`, which has 4 products in place
//! of 6. This is `x` against the product of the polynomials `w` and `y`, by Lagrange's
//! interpolation. Each gradient is this sum with one factor left out.

use super::{SIDE, SPAN};
use crate::simd::{Block, Math};

/// Row `i` is the polynomial whose roots are the other finite points.
pub const WINDOW: [[f32; SPAN]; SPAN] = [
    [1.0, 0.0, -1.0, 0.0],
    [0.0, 1.0, 1.0, 0.0],
    [0.0, 1.0, -1.0, 0.0],
    [0.0, -1.0, 0.0, 1.0],
];

/// Evaluates a polynomial, and divides by the value of `WINDOW`'s at the same point.
pub const KERNEL: [[f32; 3]; SPAN] = [
    [1.0, 0.0, 0.0],
    [0.5, 0.5, 0.5],
    [-0.5, 0.5, -0.5],
    [0.0, 0.0, 1.0],
];

/// Evaluates a polynomial. Its zeros keep each output from the input that only the other one reads.
pub const TILE: [[f32; SIDE]; SPAN] = [[1.0, 0.0], [1.0, 1.0], [1.0, -1.0], [0.0, 1.0]];

pub const fn transposed<const N: usize>(matrix: [[f32; N]; SPAN]) -> [[f32; SPAN]; N] {
    let mut rows = [[0.0; SPAN]; N];
    let mut i = 0;
    while i < SPAN * N {
        rows[i / SPAN][i % SPAN] = matrix[i % SPAN][i / SPAN];
        i += 1;
    }
    rows
}

/// `result = matrix · square · matrixᵀ`, for each channel. Inlining removes the zero terms.
#[inline(always)]
pub fn transform<M: Math, const FROM: usize, const TO: usize>(
    math: M,
    matrix: &[[f32; FROM]; TO],
    square: &[[Block; FROM]; FROM],
    result: &mut [[Block; TO]; TO],
) {
    let mut half = [[math.zero(); FROM]; TO];
    for (i, row) in square.iter().enumerate() {
        let mut vectors = [math.zero(); FROM];
        for (vector, block) in vectors.iter_mut().zip(row) {
            *vector = math.load(block);
        }
        for (column, weights) in half.iter_mut().zip(matrix) {
            column[i] = combination(math, weights, &vectors);
        }
    }
    for (j, column) in half.iter().enumerate() {
        for (row, weights) in result.iter_mut().zip(matrix) {
            row[j] = math.store(combination(math, weights, column));
        }
    }
}

#[inline(always)]
fn combination<M: Math, const N: usize>(
    math: M,
    weights: &[f32; N],
    vectors: &[M::Vector; N],
) -> M::Vector {
    let mut sum = math.zero();
    let mut is_first = true;
    for (&weight, &vector) in weights.iter().zip(vectors) {
        if weight != 0.0 {
            let is_copy = is_first && weight == 1.0;
            sum = if is_copy {
                vector
            } else {
                math.add_scaled(sum, weight, vector)
            };
            is_first = false;
        }
    }
    sum
}
