//! Implicit derivatives, against JAX's of the same solution found directly; and Jacobians of trees.

use crate::case::{Op, op};
use traxel::transforms::{Input, Output};
use traxel::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("linalg::cg", |[a, b]| cg(a, b)),
        op("linalg::cg/complex", |[a, b]| cg(a, b)),
        op("linalg::cg_with_residual", |[a, b]| {
            let matrix = |x: Tensor| a.matmul(&a.t().matmul(&x)) + x;
            traxel::linalg::cg_with_residual(matrix, b.clone(), &tight().most_steps(1)).1
        }),
        op("root", |[c]| {
            root(
                |(x, y): (Tensor, Tensor)| (x.square() - c, y.exp() - x.square().sum(..)),
                (c.ones_like(), 2.0.into()),
                &tight(),
            )
        }),
        op("root_with_residual", |[c]| {
            let square = |x: Tensor| x.square() - c;
            traxel::transforms::root_with_residual(square, c.ones_like(), &tight().most_steps(1)).1
        }),
        op("custom_root", |[c]| {
            custom_root(|x: Tensor| x.square() - c, c.stop_gradient().sqrt())
        }),
        op("fixed_point", |[a, b]| {
            fixed_point(
                |x: Tensor| (a.matmul(&x) / 6 + b).tanh(),
                b.zeros_like(),
                &tight(),
            )
        }),
        op("fixed_point_with_residual", |[b]| {
            let halve = |x: Tensor| x / 2 + b;
            traxel::transforms::fixed_point_with_residual(
                halve,
                b.zeros_like(),
                &tight().most_steps(1),
            )
            .1
        }),
        op("bounded_while_loop", |[x, w]| {
            bounded_while_loop(
                6,
                x.clone(),
                |x| x.square().sum(..).less(50),
                |x| &x * 2 + (x * w).sin(),
            )
        }),
        op("jacfwd_tree", |[x, y]| {
            jacfwd_tree(pair)([x.clone(), y.clone()])
        }),
        op("jacrev_tree", |[x, y]| {
            jacrev_tree(pair)([x.clone(), y.clone()])
        }),
        op("hessian_tree", |[x, y]| {
            hessian_tree(|both| pair(both)[0].prod(..))([x.clone(), y.clone()])
        }),
        op("pure_callback", |[x]| {
            pure_callback(x, x, |x| {
                Tensor::from({
                    let mut all = x.to_vec::<i32>().unwrap();
                    all.sort();
                    all
                })
            })
        }),
        op("CustomOp", |[x]| cube_root().apply([x])),
        op("custom_root/rules that capture", |[x, w]| steep(x, w)),
    ]
}

fn tight() -> SolverOptions {
    SolverOptions::new().tolerance(1e-14)
}

fn cg(a: &Tensor, b: &Tensor) -> Tensor {
    linalg::cg(
        |x: Tensor| a.matmul(&a.adjoint().matmul(&x)) + x,
        b.clone(),
        &tight(),
    )
}

fn pair([x, y]: [Tensor; 2]) -> [Tensor; 2] {
    [x.sin() * y.sum(..), x.index(0) * y.square()]
}

fn cube_root() -> CustomOp {
    let run = |inputs: &[Input], outputs: &mut [Output]| {
        outputs[0]
            .values::<f64>()?
            .iter_mut()
            .zip(inputs[0].values::<f64>()?)
            .for_each(|(y, x)| *y = x.cbrt());
        Ok(())
    };
    CustomOp::new("cbrt", |like| Ok(like.to_vec()), run)
        .jvp(|op, x, dx| vec![&dx[0] / (3 * op.apply(x)[0].square())])
        .vmap(|op, batch| op.apply(batch))
}

/// Each rule captures a traced value that its function does not.
fn steep(x: &Tensor, w: &Tensor) -> [Tensor; 2] {
    let value = |w: Tensor| move |x: Tensor| (x * &w).sin();
    let [first, second] = [w, w].map(Tensor::clone);
    let slope = w * 3;
    let kept = slope.clone();
    [
        custom_jvp(value(w.clone()), move |x, dx| {
            ((x * &first).sin(), dx * &slope)
        })(x.clone()),
        custom_vjp(
            value(w.clone()),
            move |x| ((x * &second).sin(), ()),
            move |(), dy| dy * &kept,
        )(x.clone()),
    ]
}
