//! A Gaussian process's marginal likelihood on 2,000 points, and its gradient through a Cholesky
//! factor.

mod timing;

use traxel::stats::multivariate_normal;
use traxel::{DType, Keep, Result, Tensor, jit, value_and_grad};

const FEATURES: usize = 4;

fn made_up(count: usize) -> (Tensor, Tensor) {
    let x = Tensor::arange(count * FEATURES)
        .cast(DType::F64)
        .square()
        .sin()
        .reshape([count, FEATURES])
        * 2;
    let y = x.sum(1).sin() + (x.index((.., 0)) * 1000).cos() * 0.1;
    (x, y)
}

/// `logs` are those of each feature's length scale, of the signal's variance, and of the noise's.
fn likelihood(logs: Tensor, (x, y): &(Tensor, Tensor)) -> Tensor {
    let scales = logs.exp();
    let x = x / scales.slice(0, ..FEATURES);
    let squares = x.square().sum(Keep(1));
    let distances = &squares + squares.t() - 2 * x.matmul(&x.t());
    let noise = Tensor::eye(y.size(), DType::F64) * scales.index(-1);
    multivariate_normal::logpdf(
        y,
        &y.zeros_like(),
        &((distances * -0.5).exp() * scales.index(-2) + noise),
    )
}

fn start() -> Tensor {
    vec![0.1f64, 0.2, 0.3, 0.4, 0.0, -3.0].into()
}

fn main() -> Result<()> {
    let data = made_up(2000);
    let both = jit(value_and_grad(|logs| likelihood(logs, &data)));
    let (value, gradient) = timing::report("gp", || both.call(start()), |it| it.1.norm(..).item())?;
    println!("the log likelihood is {value:.4}, and its gradient {gradient:.4}");
    Ok(())
}

/// The figure is JAX's, from scripts/peers/jax_science.py.
#[test]
fn the_gradient_is_jaxs() {
    let data = made_up(300);
    let gradient = jit(traxel::grad(|logs| likelihood(logs, &data)))
        .call(start())
        .unwrap();
    assert!((gradient.norm(..).item::<f64>().unwrap() / 84.42271615 - 1.0).abs() < 1e-8);
}
