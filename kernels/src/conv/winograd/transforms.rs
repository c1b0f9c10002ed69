//! The three transforms of F(4, 3), from the points 0, ±A, ±B and infinity.
//!
//! For a kernel `w` of 3, an output `y` of 4 and the 6 inputs `x` under them,
//! `sum(conv(x, w) * y) = sum((WINDOW x) * (KERNEL w) * (TILE y))`, which has 6 products in place
//! of 12. This is `x` against the product of the polynomials `w` and `y`, by Lagrange's
//! interpolation. Each gradient is this sum with one factor left out.

use crate::simd::{Block, Math};

/// These lose less to rounding than 1 and 2, and the entries of `WINDOW` and `TILE` are exact.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// Row `i` is the polynomial whose roots are the other finite points.
pub const WINDOW: [[f32; 6]; 6] = [
    [A * A * B * B, 0.0, -A * A - B * B, 0.0, 1.0, 0.0],
    [0.0, -A * B * B, -B * B, A, 1.0, 0.0],
    [0.0, A * B * B, -B * B, -A, 1.0, 0.0],
    [0.0, -B * A * A, -A * A, B, 1.0, 0.0],
    [0.0, B * A * A, -A * A, -B, 1.0, 0.0],
    [0.0, A * A * B * B, 0.0, -A * A - B * B, 0.0, 1.0],
];

/// Evaluates a polynomial, and divides by the value of `WINDOW`'s at the same point.
pub const KERNEL: [[f32; 3]; 6] = {
    let (at_a, at_b) = (2.0 * A * A * (A * A - B * B), 2.0 * B * B * (B * B - A * A));
    evaluation([A * A * B * B, at_a, at_a, at_b, at_b])
};

pub const TILE: [[f32; 4]; 6] = evaluation([1.0; 5]);

const fn evaluation<const N: usize>(divisors: [f32; 5]) -> [[f32; N]; 6] {
    let (points, mut rows, mut i) = ([0.0, A, -A, B, -B], [[0.0; N]; 6], 0);
    while i < 5 {
        let (mut power, mut k) = (1.0, 0);
        while k < N {
            rows[i][k] = power / divisors[i];
            (power, k) = (power * points[i], k + 1);
        }
        i += 1;
    }
    // The value at infinity is the last coefficient.
    rows[5][N - 1] = 1.0;
    rows
}

pub const fn transposed<const N: usize>(matrix: [[f32; N]; 6]) -> [[f32; 6]; N] {
    let (mut rows, mut i) = ([[0.0; 6]; N], 0);
    while i < 6 * N {
        rows[i / 6][i % 6] = matrix[i % 6][i / 6];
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
    for (&weight, &vector) in weights.iter().zip(vectors) {
        if weight != 0.0 {
            sum = math.add_scaled(sum, weight, vector);
        }
    }
    sum
}
