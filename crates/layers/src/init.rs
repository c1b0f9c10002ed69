//! Initialisers for weights `[..window, inputs, outputs]`, in f32. With the same key they give the
//! values of `jax.nn.initializers`.
//!
//! ```
//! use traxel::layers::init;
//! use traxel::random;
//!
//! let weight = init::he_normal(&random::key(0), [200, 100]);
//! assert!((weight.var(..).item::<f32>()? - 2.0 / 200.0).abs() < 1e-3);
//! # Ok::<(), traxel::Error>(())
//! ```

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, fori_loop, layer};

use crate::refuse;

/// The standard deviation of a standard normal distribution that is truncated to ±2.
const TRUNCATED_DEVIATION: f64 = 0.879_625_661_034_239_8;

macro_rules! scaled {
    ($(
        $(#[$doc:meta])*
        $name:ident = $draw:ident, |$inputs:pat_param, $outputs:pat_param| $fan:expr;
    )*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(key: &Key, shape: impl AsRef<[usize]>) -> Tensor {
            layer(stringify!($name), || {
                let shape @ [window @ .., inputs, outputs] = shape.as_ref() else {
                    return too_few_axes(key, shape.as_ref());
                };
                let window: f64 = window.iter().map(|&size| size as f64).product();
                let [$inputs, $outputs] = [inputs, outputs].map(|&size| size as f64 * window);
                $draw(key, shape, $fan)
            })
        }
    )*};
}

scaled! {
    /// LeCun normal: variance `1 / inputs`, from a normal distribution truncated at two standard
    /// deviations. The layers start with this.
    lecun_normal = truncated_normal, |inputs, _| inputs;
    /// LeCun uniform: variance `1 / inputs`, from a uniform distribution.
    lecun_uniform = uniform, |inputs, _| inputs;
    /// Glorot (Xavier) normal: variance `2 / (inputs + outputs)`, from a truncated normal.
    glorot_normal = truncated_normal, |inputs, outputs| (inputs + outputs) / 2.0;
    /// Glorot (Xavier) uniform: variance `2 / (inputs + outputs)`, from a uniform distribution.
    glorot_uniform = uniform, |inputs, outputs| (inputs + outputs) / 2.0;
    /// He (Kaiming) normal, for ReLUs: variance `2 / inputs`, from a truncated normal.
    he_normal = truncated_normal, |inputs, _| inputs / 2.0;
    /// He (Kaiming) uniform, for ReLUs: variance `2 / inputs`, from a uniform distribution.
    he_uniform = uniform, |inputs, _| inputs / 2.0;
}

/// Normally distributed weights, with mean 0 and this standard deviation.
#[track_caller]
pub fn normal(key: &Key, shape: impl AsRef<[usize]>, deviation: f64) -> Tensor {
    random::normal(key, shape.as_ref(), DType::F32) * deviation
}

/// Orthogonal weights. As a matrix with a column for each output, they have orthonormal columns, or
/// orthonormal rows if those are fewer.
#[track_caller]
pub fn orthogonal(key: &Key, shape: impl AsRef<[usize]>) -> Tensor {
    layer("orthogonal", || {
        let shape @ [_, .., columns] = shape.as_ref() else {
            return too_few_axes(key, shape.as_ref());
        };
        let rows = shape
            .iter()
            .rev()
            .skip(1)
            .fold(1, |rows, size| size.saturating_mul(rows));
        let count = rows.min(*columns);
        let length = rows.max(*columns);
        let vectors = random::normal(key, [length, count], DType::F32).t();
        if count == 0 {
            return vectors.reshape(shape);
        }
        // Gram and Schmidt's method. The second pass removes what rounding left of the first.
        let basis = fori_loop(0, count as i32, vectors.zeros_like(), |index, basis| {
            let pass = |x: Tensor| &x - x.matmul(&basis.t()).matmul(&basis);
            let x = pass(pass(vectors.dynamic_slice_in_dim(&index, 1, 0)));
            basis.dynamic_update_slice_in_dim(&(&x / x.square().sum(..).sqrt()), index, 0)
        });
        let matrix = if rows < *columns { basis } else { basis.t() };
        matrix.reshape(shape)
    })
}

fn truncated_normal(key: &Key, shape: &[usize], fan: f64) -> Tensor {
    let values = random::truncated_normal(key, -2.0, 2.0, shape, DType::F32);
    values / (fan.sqrt() * TRUNCATED_DEVIATION)
}

fn uniform(key: &Key, shape: &[usize], fan: f64) -> Tensor {
    random::uniform_between(key, -1.0, 1.0, shape, DType::F32) * (3.0 / fan).sqrt()
}

fn too_few_axes(key: &Key, shape: &[usize]) -> Tensor {
    let problem = format!("weights of shape {shape:?} have no inputs and outputs");
    refuse(
        key.data(),
        problem,
        "give at least two axes, or use `init::normal`",
    )
}
