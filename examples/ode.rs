//! A gradient through an ODE solver: how far a damped spring has moved, by its stiffness.

use traxel::{Tensor, Tree, fori_loop, jit, tree, value_and_grad};

/// Solves `y' = f(y)` for a time, by the classical Runge-Kutta method. `y` is any tree.
fn solve<Y: Tree>(f: impl Fn(&Y) -> Y, start: Y, time: f64, steps: i32) -> Y {
    let h = time / f64::from(steps);
    let along = |y: &Y, slope: &Y, by: f64| tree::zip(y, slope, |y, slope| y + slope * by);
    fori_loop(0, steps, start, |_, y| {
        let k1 = f(&y);
        let k2 = f(&along(&y, &k1, h / 2.0));
        let k3 = f(&along(&y, &k2, h / 2.0));
        let k4 = f(&along(&y, &k3, h));
        [(k1, 6.0), (k2, 3.0), (k3, 3.0), (k4, 6.0)]
            .iter()
            .fold(y, |y, (k, n)| along(&y, k, h / n))
    })
}

#[cfg_attr(test, test)]
fn main() -> traxel::Result<()> {
    let position = |stiffness: Tensor| {
        let spring = |[x, v]: &[Tensor; 2]| [v.clone(), -&stiffness * x - v * 2.0];
        solve(spring, [1.0, -1.0].map(Tensor::scalar::<f64>), 1.0, 200)[0].clone()
    };
    let (x, slope) = jit(value_and_grad(position)).call(Tensor::scalar(5f64))?;
    println!("after 1 s it is at {x:.6}, which changes by {slope:.6} for each unit of stiffness");

    // The solution is exp(-t) cos(ωt), where ω² is the stiffness less 1.
    assert!((x.item::<f64>()? - (-1f64).exp() * 2f64.cos()).abs() < 1e-9);
    assert!((slope.item::<f64>()? + (-1f64).exp() * 2f64.sin() / 4.0).abs() < 1e-9);
    Ok(())
}
