//! Hamiltonian Monte Carlo on a hierarchical model: one chain as one loop, and 64 by `vmap`.

mod timing;

use traxel::random::{self, Key};
use traxel::stats::{gamma, norm};
use traxel::{DType, Result, Tensor, fori_loop, grad, jit, scan, vmap};

/// The effects of coaching in eight schools, and their standard errors: Rubin (1981).
const EFFECTS: [f64; 8] = [28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0];
const ERRORS: [f64; 8] = [15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0];
const STEP: f64 = 0.15;

/// `q` is a fifth of the mean effect, the logarithm of the schools' spread, and each school's place
/// in that.
fn log_density(q: Tensor) -> Tensor {
    let mean = q.index(0) * 5;
    let spread = q.index(1).exp();
    let places = q.slice(0, 2..);
    let fit = norm::logpdf(&EFFECTS[..].into(), &mean + &spread * &places, &ERRORS[..]);
    let prior = norm::logpdf(&mean, 0, 5) + gamma::logpdf(&spread, 2, 2) + q.index(1);
    (fit + norm::logpdf(&places, 0, 1)).sum(..) + prior
}

/// Draws of the mean effect.
fn chain(key: Key, draws: usize) -> Tensor {
    let energy = |q: &Tensor, p: &Tensor| p.square().sum(..) * 0.5 - log_density(q.clone());
    let leap = |_, (q, p): (Tensor, Tensor)| {
        let q = q + &p * (STEP / 2.0);
        let p = p + grad(log_density)(q.clone()) * STEP;
        (q + &p * (STEP / 2.0), p)
    };
    let draw = |q: Tensor, key| {
        let [first, second] = random::split(&key);
        let p = random::normal(&first, [10], DType::F64);
        let (there, then) = fori_loop(0, 16, (q.clone(), p.clone()), leap);
        let accepts = random::uniform(&second, [], DType::F64)
            .log()
            .less(energy(&q, &p) - energy(&there, &then));
        let q = accepts.select(there, q);
        (q.clone(), q.index(0) * 5)
    };
    scan(
        Tensor::zeros([10], DType::F64),
        random::split_n(&key, draws),
        draw,
    )
    .1
}

fn main() -> Result<()> {
    let one = jit(|key| chain(key, 2000));
    let many = jit(vmap(|key| chain(key, 2000)));
    let key = random::key(0);
    let mean = |draws: &Tensor| draws.mean(..).item();
    let _ = timing::report("hmc, one chain", || one.call(key.clone()), mean)?;
    let draws = timing::report(
        "hmc, 64 chains",
        || many.call(random::split_n(&key, 64)),
        mean,
    )?;
    println!(
        "the mean effect is {:.2}, give or take {:.2}",
        draws.mean(..),
        draws.std(..)
    );
    Ok(())
}

/// The figure is JAX's, from scripts/peers/jax_science.py.
#[test]
fn the_draws_are_jaxs() {
    let draws = jit(|key| chain(key, 100)).call(random::key(0)).unwrap();
    assert!((draws.mean(..).item::<f64>().unwrap() / 4.410191717 - 1.0).abs() < 1e-8);
}
