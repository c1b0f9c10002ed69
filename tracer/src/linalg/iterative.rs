//! Conjugate gradients, for a matrix that is known only as a function.

use crate::transforms::{Solver, by_solver};
use crate::{SolverOptions, Tensor, Tree, while_loop};
use std::sync::Arc;

/// The `x` for which `matrix(x) = b`, where `matrix` is linear, Hermitian and positive definite.
///
/// It stops once the residual is within the tolerance of `b`, or after the most steps, by default ten for each
/// element. Its derivatives, by `b` and by what `matrix` captures, solve the system again and keep no steps.
#[track_caller]
pub fn cg<T: Tree>(matrix: impl Fn(T) -> T, b: T, options: &SolverOptions) -> T {
    let options = *options;
    let solver: Solver = Arc::new(move |matrix, b| {
        // So that no square underflows.
        let scale = b.abs().sum(..);
        let b = b / scale.equal(0).select(1, &scale);
        let (goal, most) = (
            b.power().sum(..) * options.tolerance_for(&b).powi(2),
            options.steps_or(10 * b.size()),
        );
        let step = |(count, [x, residual, direction, size]): (Tensor, [Tensor; 4])| {
            let image = matrix(direction.clone());
            let length = &size / (direction.conj() * &image).sum(..).real();
            let (x, residual) = (x + &length * &direction, residual - length * image);
            let next = residual.power().sum(..);
            (count + 1, [x, residual.clone(), residual + &next / size * direction, next])
        };
        let start = (0.into(), [b.zeros_like(), b.clone(), b.clone(), b.power().sum(..)]);
        &while_loop(start, |(count, state)| state[3].greater(&goal) & count.less(most), step).1[0]
            * scale
    });
    by_solver("cg", matrix, b, solver)
}
