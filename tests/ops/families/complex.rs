//! Complex numbers, through the ops that have a meaning for them.

use crate::case::{Op, op};
use traxel::{Complex, DType, Tensor as T, concatenate, einsum};

const FUNCTIONS: [fn(&T) -> T; 21] = [
    T::exp,
    T::expm1,
    T::log,
    T::log1p,
    T::sqrt,
    T::sin,
    T::cos,
    T::tan,
    T::tanh,
    T::sinh,
    T::cosh,
    T::asin,
    T::acos,
    T::atan,
    T::asinh,
    T::acosh,
    T::atanh,
    T::exp2,
    T::log2,
    T::square,
    T::reciprocal,
];
const TURN: Complex<f64> = Complex::new(0.1, 0.3);

pub fn ops() -> Vec<Op> {
    vec![
        op("complex", |[x, y]| T::complex(x, y)),
        op("real", |[z]| z.real()),
        op("imag", |[z]| z.imag()),
        op("conj", |[z]| z.conj()),
        op("angle", |[z]| z.angle()),
        op("adjoint", |[z]| z.adjoint()),
        op("functions of complex numbers", |[z]| {
            FUNCTIONS.map(|f| f(z))
        }),
        op("functions of complex numbers/branch cuts", |[z]| {
            FUNCTIONS.map(|f| f(z))
        }),
        op("functions of complex numbers/others", |[z]| {
            (z.abs(), z.rsqrt(), z.logistic(), -z)
        }),
        op("functions of complex numbers/edges", |[z]| {
            (z.abs(), z.is_finite(), z.is_nan(), z.cast(DType::Bool))
        }),
        op("functions of complex numbers/sign", |[z]| z.sign()),
        op("complex arithmetic", |[z, y]| {
            [z + y, z - y, z * y, z / y, z.pow(3), z.pow(-2), z.equal(y)]
        }),
        op("complex arithmetic/powers", |[z, y]| (z.pow(y), z.pow(0.5))),
        op("complex arithmetic/Rust numbers", |[x]| {
            (x * TURN, T::from(TURN).exp() * 0.7 * x)
        }),
        op("complex reductions", |[z]| {
            [
                z.sum(0),
                z.prod(1),
                z.mean(..),
                z.var(1),
                z.std(..),
                z.norm(..),
                z.cumsum(1),
            ]
        }),
        op("complex products", |[z, y]| {
            (z.matmul(&y.t()), einsum("ij,ij", [z, y]), z.trace())
        }),
        op("complex indexing", |[z, i]| {
            [
                z.index(i),
                z.at(i).add(Complex::<f64>::I),
                z.pad([(1, 0)], 0),
                concatenate([z, &z.real()], 0),
                z.real().greater(0).select(z, 2),
            ]
        }),
        op("complex indexing/gradient", |[z]| {
            traxel::grad(|z: T| (&z * &z + 1).abs().sum(..))(z.clone())
        }),
    ]
}
