//! Elementwise functions that are built from others.

use crate::case::{Op, op};
use traxel::Tensor as T;

const UNARY: [fn(&T) -> T; 11] = [
    T::exp2,
    T::log2,
    T::log10,
    T::asin,
    T::acos,
    T::atan,
    T::sinh,
    T::cosh,
    T::asinh,
    T::acosh,
    T::atanh,
];

pub fn ops() -> Vec<Op> {
    vec![
        op("exp2", |[x]| x.exp2()),
        op("log2", |[x]| x.log2()),
        op("log10", |[x]| x.log10()),
        op("asin", |[x]| x.asin()),
        op("acos", |[x]| x.acos()),
        op("atan", |[x]| x.atan()),
        op("sinh", |[x]| x.sinh()),
        op("cosh", |[x]| x.cosh()),
        op("asinh", |[x]| x.asinh()),
        op("asinh/large", |[x]| x.asinh()),
        op("acosh", |[x]| x.acosh()),
        op("atanh", |[x]| x.atanh()),
        op("nan_to_num", |[x]| x.nan_to_num()),
        op("nan_to_num/the others at the edges", |[x]| {
            UNARY.map(|f| f(x))
        }),
        op("logaddexp", |[x, y]| x.logaddexp(y)),
        op("logaddexp/edges", |[x, y]| x.logaddexp(y)),
        op("hypot", |[x, y]| x.hypot(y)),
        op("hypot/large", |[x, y]| x.hypot(y)),
        op("hypot/edges", |[x, y]| x.hypot(y)),
        op("is_close", |[x, y]| x.is_close(y, 0.5, 0.1)),
        op("pow", |[x, y]| x.pow(y)),
        op("pow/edges", |[x, y]| x.pow(y)),
        op("pow/whole", |[x]| [0, 1, 2, 5].map(|n| x.pow(n))),
        op("pow/negative", |[x]| (x.pow(-2), x.pow(0.5))),
    ]
}
