//! Eight networks trained at once: `vmap` of a whole training run, from its key on.

use traxel::layers::Dense;
use traxel::optim::{self, Optimizer};
use traxel::random::{self, Key};
use traxel::{DType, Tensor, fori_loop, grad, jit, vmap};

fn forward([hidden, output]: &[Dense; 2], x: &Tensor) -> Tensor {
    output
        .forward(&hidden.forward(&x.expand_dims(-1)).tanh())
        .squeeze(-1)
}

/// Fits a sine between -3 and 3.
fn train(key: Key) -> [Dense; 2] {
    let [first, second] = random::split(&key);
    let adam = optim::adam(0.02);
    let net = [Dense::new(&first, 1, 16), Dense::new(&second, 16, 1)];
    let x = Tensor::linspace(-3.0, 3.0, 40, DType::F32);
    let error = |net| (forward(&net, &x) - x.sin()).square().mean(..);
    let start = (net.clone(), adam.init(&net));
    fori_loop(0, 600, start, |_, (net, state)| {
        adam.step(&net, state, grad(error)(net.clone()))
    })
    .0
}

#[cfg_attr(test, test)]
fn main() -> traxel::Result<()> {
    let nets = jit(vmap(train)).call(random::split_n(&random::key(0), 8))?;
    let x = Tensor::from(vec![1f32, 8.0]);
    let guesses = vmap(|net| forward(&net, &x))(nets);
    let mean = guesses.mean(0);
    let spread = guesses.std(0);
    println!("at {x} the ensemble says {mean:.3}, give or take {spread:.3}");

    // They agree, and are right, only where they have seen data.
    let mean = mean.to_vec::<f32>()?;
    let spread = spread.to_vec::<f32>()?;
    assert!((mean[0] - 1f32.sin()).abs() < 0.03 && spread[1] > 5.0 * spread[0]);
    Ok(())
}
