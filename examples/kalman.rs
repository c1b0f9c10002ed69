//! A Kalman filter's likelihood over 10,000 steps, and its gradient by the noise. Its tiny systems
//! are unrolled, so each pass is one function.

mod timing;

use traxel::stats::multivariate_normal;
use traxel::{DType, Result, Tensor, jit, linalg, scan, value_and_grad};

/// A wandering point in the plane, seen with noise.
fn made_up(steps: usize) -> Tensor {
    let time = Tensor::arange(2 * steps)
        .cast(DType::F64)
        .reshape([steps, 2]);
    (&time * Tensor::from(vec![0.01f64, 0.017])).sin() * 5 + time.square().sin() * 0.3
}

/// The state is a place and a velocity. `logs` are those of the noise's variances in it, and in
/// what is seen.
fn likelihood(logs: Tensor, seen: &Tensor) -> Tensor {
    let eye = Tensor::eye(4, DType::F64);
    let motion = &eye + eye.roll(2, 1).triu(0) * 0.1;
    let view = eye.slice(0, ..2);
    let drift = logs.slice(0, ..4).exp().diag();
    let noise = logs.slice(0, 4..).exp().diag();
    let step = |(mean, covariance): (Tensor, Tensor), y: Tensor| {
        let mean = motion.matmul(&mean);
        let covariance = motion.matmul(&covariance).matmul(&motion.t()) + &drift;
        let expected = view.matmul(&mean);
        let across = view.matmul(&covariance);
        let spread = across.matmul(&view.t()) + &noise;
        let gain = linalg::cho_solve(&linalg::cholesky(&spread), &across).t();
        let log = multivariate_normal::logpdf(&y, &expected, &spread);
        (
            (
                mean + gain.matmul(&(y - expected)),
                covariance - gain.matmul(&across),
            ),
            log,
        )
    };
    scan(
        (Tensor::zeros([4], DType::F64), eye.clone()),
        seen.clone(),
        step,
    )
    .1
    .sum(..)
}

fn start() -> Tensor {
    vec![-4f64, -4.5, -2.0, -2.5, -3.0, -2.0].into()
}

fn main() -> Result<()> {
    let seen = made_up(10_000);
    let both = jit(value_and_grad(|logs| likelihood(logs, &seen)));
    let (value, gradient) =
        timing::report("kalman", || both.call(start()), |it| it.1.norm(..).item())?;
    println!("the log likelihood is {value:.4}, and its gradient {gradient:.4}");
    Ok(())
}

/// The figure is JAX's, from scripts/peers/jax_science.py.
#[test]
fn the_gradient_is_jaxs() {
    let gradient = jit(traxel::grad(|logs| likelihood(logs, &made_up(200))))
        .call(start())
        .unwrap();
    assert!((gradient.norm(..).item::<f64>().unwrap() / 63.64338448 - 1.0).abs() < 1e-8);
}
