//! Conjugate gradients, for a matrix that is known only as a function.

use crate::transforms::{Solver, by_solver, distance};
use crate::{SolverOptions, Tensor, Tree, tree, while_loop};

/// Conjugate gradients: the `x` for which `matrix(x) = b`, where `matrix` is linear, Hermitian and
/// positive definite.
///
/// It stops once the residual is within the tolerance of `b`. If that takes more than the most
/// steps, by default ten for each element, it fails a [`check`](crate::check). Its derivatives, by
/// `b` and by what `matrix` captures, solve the system again and keep no steps.
///
/// ```
/// use traxel::{SolverOptions, Tensor, linalg};
///
/// let a = Tensor::new(&[2f32, 1.0, 1.0, 3.0], [2, 2]);
/// let b = Tensor::from(vec![4f32, 7.0]);
/// let x = linalg::cg(|x: Tensor| a.matmul(&x), b, &SolverOptions::new()).to_vec::<f32>()?;
/// assert!((x[0] - 1.0).abs() < 1e-4 && (x[1] - 2.0).abs() < 1e-4);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn cg<T: Tree>(matrix: impl Fn(T) -> T, b: T, options: &SolverOptions) -> T {
    by_solver(
        matrix,
        b,
        Solver {
            name: "cg",
            options: *options,
            solve,
        },
    )
}

/// The last step `x` of [`cg`], whether or not it has converged, and the Euclidean norm of
/// `matrix(x) - b`. The solves for its derivatives are not checked either.
#[track_caller]
pub fn cg_with_residual<T: Tree>(
    matrix: impl Fn(T) -> T,
    b: T,
    options: &SolverOptions,
) -> (T, Tensor) {
    let x = cg(&matrix, tree::map(&b, Tensor::clone), &options.lenient());
    let residual = distance(&matrix(tree::map(&x, Tensor::stop_gradient)), &b);
    (x, residual)
}

fn solve(options: SolverOptions, matrix: &dyn Fn(Tensor) -> Tensor, b: Tensor) -> Tensor {
    // So that no square underflows.
    let scale = b.abs().sum(..);
    let b = b / scale.equal(0).select(1, &scale);
    let goal = b.power().sum(..) * options.tolerance_for(&b).powi(2);
    let most = options.steps_or(10 * b.size());
    let step = |(count, [x, residual, direction, size]): (Tensor, [Tensor; 4])| {
        let image = matrix(direction.clone());
        let length = &size / (direction.conj() * &image).sum(..).real();
        let x = x + &length * &direction;
        let residual = residual - length * image;
        let next = residual.power().sum(..);
        (
            count + 1,
            [
                x,
                residual.clone(),
                residual + &next / size * direction,
                next,
            ],
        )
    };
    let start = (
        0.into(),
        [b.zeros_like(), b.clone(), b.clone(), b.power().sum(..)],
    );
    let (_, [x, _, _, size]) = while_loop(
        start,
        |(count, state)| state[3].greater(&goal) & count.less(most),
        step,
    );
    options.answer(x * scale, &size.less_equal(goal))
}
