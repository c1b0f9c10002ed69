//! First values for weights `[..window, inputs, outputs]`, in f32. With the same key they are those of
//! `jax.nn.initializers`.

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, fori_loop, layer};

use crate::refuse;

/// What a cut at two deviations leaves of a standard normal's deviation.
const CUT_DEVIATION: f64 = 0.879_625_661_034_239_8;

macro_rules! scaled {
    ($($(#[$doc:meta])* $name:ident = $draw:ident, |$inputs:pat_param, $outputs:pat_param| $fan:expr;)*) => {$(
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
    /// Variance 1 / inputs, from a normal cut at two deviations. The layers start with this.
    lecun_normal = cut_normal, |inputs, _| inputs;
    /// The same variance, uniformly.
    lecun_uniform = uniform, |inputs, _| inputs;
    /// Variance 2 / (inputs + outputs), from a cut normal. It is also called Xavier's.
    glorot_normal = cut_normal, |inputs, outputs| (inputs + outputs) / 2.0;
    /// The same variance, uniformly.
    glorot_uniform = uniform, |inputs, outputs| (inputs + outputs) / 2.0;
    /// Variance 2 / inputs, from a cut normal, for ReLUs. It is also called Kaiming's.
    he_normal = cut_normal, |inputs, _| inputs / 2.0;
    /// The same variance, uniformly.
    he_uniform = uniform, |inputs, _| inputs / 2.0;
}

/// Normal numbers with this deviation.
#[track_caller]
pub fn normal(key: &Key, shape: impl AsRef<[usize]>, deviation: f64) -> Tensor {
    random::normal(key, shape.as_ref(), DType::F32) * deviation
}

/// As a matrix with a column for each output, its columns are orthonormal, or its rows if they are fewer.
#[track_caller]
pub fn orthogonal(key: &Key, shape: impl AsRef<[usize]>) -> Tensor {
    layer("orthogonal", || {
        let shape @ [_, .., columns] = shape.as_ref() else {
            return too_few_axes(key, shape.as_ref());
        };
        let rows = shape.iter().rev().skip(1).fold(1, |rows, size| size.saturating_mul(rows));
        let (count, length) = (rows.min(*columns), rows.max(*columns));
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
        if rows < *columns { basis } else { basis.t() }.reshape(shape)
    })
}

fn cut_normal(key: &Key, shape: &[usize], fan: f64) -> Tensor {
    random::truncated_normal(key, -2.0, 2.0, shape, DType::F32) / (fan.sqrt() * CUT_DEVIATION)
}

fn uniform(key: &Key, shape: &[usize], fan: f64) -> Tensor {
    random::uniform_between(key, -1.0, 1.0, shape, DType::F32) * (3.0 / fan).sqrt()
}

fn too_few_axes(key: &Key, shape: &[usize]) -> Tensor {
    let problem = format!("weights of shape {shape:?} have no inputs and outputs");
    refuse(key.data(), problem, "give at least two axes, or use `init::normal`")
}
