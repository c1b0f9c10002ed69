//! Solutions of equations, whose derivatives come from the equations and not from the steps that
//! found them.
//!
//! A tree is raveled into one vector, and a function is traced once, so that what it captures
//! becomes operands.

use super::custom::{lazily, with_rule};
use super::leaves::{adopt, difference};
use crate::ops::inexact_type;
use crate::{
    DType, Error, Result, Tensor, Tree, jacfwd, jvp, linalg, trace, tree, vjp, while_loop,
};
use std::sync::Arc;
use traxel_ir::{CustomLinear, Op};

/// When the iteration of [`root`], [`fixed_point`] or [`linalg::cg`] stops.
///
/// ```
/// use traxel::{ErrorKind, SolverOptions, Tensor, fixed_point};
///
/// let options = SolverOptions::new().tolerance(1e-3).most_steps(5);
/// let never_settles = fixed_point(|x: Tensor| x + 1, Tensor::scalar(0f32), &options);
/// assert_eq!(never_settles.wait().unwrap_err().kind(), ErrorKind::Check);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct SolverOptions {
    tolerance: Option<f64>,
    most_steps: Option<usize>,
    /// Whether the last step is the answer even if it is not within the tolerance.
    is_lenient: bool,
}

impl SolverOptions {
    /// A tolerance of 1e-10 for 64-bit floats, and otherwise 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// The relative size of a residual or a step that is small enough.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self {
            tolerance: Some(tolerance),
            ..self
        }
    }

    /// The most steps to take, in place of the solver's default.
    pub fn most_steps(self, steps: usize) -> Self {
        Self {
            most_steps: Some(steps),
            ..self
        }
    }

    pub(crate) fn lenient(self) -> Self {
        Self {
            is_lenient: true,
            ..self
        }
    }

    /// The last step `x`, with NaN in its place if that is no answer.
    pub(crate) fn answer(self, x: Tensor, has_converged: &Tensor) -> Tensor {
        if self.is_lenient {
            x
        } else {
            has_converged.select(x, f64::NAN)
        }
    }

    /// An [answer](Self::answer), or else the error of the solver `name`. A NaN that `given`
    /// brought is passed on.
    fn required(self, name: &str, x: Tensor, given: &Tensor) -> Tensor {
        if self.is_lenient {
            return x;
        }
        let is_explained = !given.is_finite().all(..);
        let message = format!(
            "`{name}` did not converge, for its value or for a derivative\nhelp: raise \
             `most_steps` or `tolerance`, or check that there is a solution; \
             `{name}_with_residual` gives the last step and its residual"
        );
        x.checked(&(is_explained | !x.is_nan().any(..)), &message, &())
    }

    pub(crate) fn tolerance_for(self, x: &Tensor) -> f64 {
        self.tolerance.unwrap_or(if x.dtype().real() == DType::F64 {
            1e-10
        } else {
            1e-5
        })
    }

    pub(crate) fn steps_or(self, default: usize) -> usize {
        self.most_steps.unwrap_or(default).min(i32::MAX as usize)
    }

    /// Adds `step(x)` to `x` until what is left of each element's way is within the tolerance. One
    /// that is 0, or lost in the others' rounding, never gets there. So it also ends once the
    /// steps are small beside all of `x` and have stopped shrinking. There is no answer if they
    /// are not small by then.
    fn iterate(
        self,
        default_steps: usize,
        start: Tensor,
        step: &dyn Fn(Tensor) -> Tensor,
    ) -> Tensor {
        let tolerance = self.tolerance_for(&start);
        let most = self.steps_or(default_steps);
        let size = |x: &Tensor| x.abs().sum(..);
        let guess = size(&start);
        let next = |Progress {
                        count,
                        x,
                        scale,
                        least,
                        ..
                    }| {
            let change = step(x.clone());
            let x = x + &change;
            let length = size(&change);
            // A solution at 0 is measured by where the search began.
            let scale = count.equal(0).select(
                guess.greater(0).select(guess.minimum(&length), &length),
                scale,
            );
            let is_small = length.less_equal(size(&x).maximum(&scale * tolerance) * tolerance)
                & x.is_finite().all(..);
            // Steps that shrink by a ratio add up to the first over one less that ratio. Rounded
            // ones shrink in jumps.
            let is_least = length.less(&least.0);
            let share = (&is_least & count.greater(0))
                .select((1 - &length / &least.0) / (&count - &least.1), 0);
            let is_close = change.abs().less_equal(x.abs() * share * tolerance).all(..);
            let least = (least.0.minimum(&length), is_least.select(&count, least.1));
            let has_stalled = (&count - &least.1).greater((&count >> 3) + 2);
            let is_over = (&is_small & (is_close | has_stalled)) | x.is_nan().any(..);
            Progress {
                count: count + 1,
                x,
                scale,
                least,
                is_small,
                is_over,
            }
        };
        let [scale, least] = [0.0, f64::INFINITY].map(|it| guess.full_like(it));
        let is_small = false.into();
        let is_over = false.into();
        let start = Progress {
            count: 0.into(),
            x: start,
            scale,
            least: (least, 0.into()),
            is_small,
            is_over,
        };
        let end = while_loop(start, |it| !&it.is_over & it.count.less(most), next);
        self.answer(end.x, &end.is_small)
    }
}

#[derive(Tree)]
#[tree(crate = crate)]
struct Progress {
    count: Tensor,
    x: Tensor,
    scale: Tensor,
    /// The length of the shortest step, and its number.
    least: (Tensor, Tensor),
    is_small: Tensor,
    is_over: Tensor,
}

/// A function of a vector, after its other operands.
type Map = Arc<dyn Fn(&[Tensor], Tensor) -> Tensor + Send + Sync>;

/// A method for linear systems.
#[derive(Clone, Copy)]
pub(crate) struct Solver {
    /// The public function that errors name.
    pub name: &'static str,
    pub options: SolverOptions,
    /// From a linear function and a right-hand side to the [answer](SolverOptions::answer).
    pub solve: fn(SolverOptions, &dyn Fn(Tensor) -> Tensor, Tensor) -> Tensor,
}

/// `solve(f, its captures, x)` on vectors, as a tree like `x`.
#[track_caller]
fn on_vectors<T: Tree>(
    name: &str,
    f: impl Fn(T) -> T,
    x: T,
    solve: impl FnOnce(Map, Vec<Tensor>, Tensor) -> Tensor,
) -> T {
    let source = trace::here();
    // A Rust number takes the type that `f` gives it.
    let x = tree::map(&x, |leaf| {
        if leaf.dtype().is_inexact() {
            leaf.clone()
        } else {
            leaf / 1
        }
    });
    let x = match tree::leaves(&x).iter().any(|leaf| leaf.is_weak()) {
        true => adopt(&trace::trace(&f, &trace::stand_ins(&x), &source).0, x),
        false => x,
    };
    let (vector, unravel) = tree::ravel(&x);
    let flat = |vector: Tensor| {
        let y = adopt(&x, f(unravel(&vector)));
        match difference("x", &x, &y, |a, b| {
            format!("is {a}, but the function gives {b}")
        }) {
            None => tree::ravel(&y).0.cast(vector.dtype()),
            Some(difference) => {
                let error = Error::mismatch(format!("{name}'s function must give what it takes"));
                trace::fail(
                    error
                        .note(difference)
                        .help("cast or reshape one to agree")
                        .at(&source),
                )
            }
        }
    };
    let vector = vector.cast(inexact_type(&[&vector]));
    let solution = trace::trace(flat, &trace::stand_ins(&vector), &source)
        .1
        .map(|closed| {
            let program = closed.program;
            let place = source.clone();
            let map: Map = Arc::new(move |captures, x| {
                let results = trace::call(&program, [captures, &[x]].concat(), &place);
                results.map_or_else(trace::fail, |mut results| results.remove(0))
            });
            trace::at(source.clone(), || {
                super::fuse((closed.captures, vector), |(captures, x)| {
                    solve(map, captures, x)
                })
            })
        });
    match solution.and_then(|vector| vector.check().map(|()| vector)) {
        Ok(vector) => unravel(&vector),
        Err(error) => tree::failed(&x, error),
    }
}

/// The solution of `matrix(x) = b` by `solver`, with derivatives of any order.
#[track_caller]
pub(crate) fn by_solver<T: Tree>(matrix: impl Fn(T) -> T, b: T, solver: Solver) -> T {
    on_vectors(solver.name, matrix, b, |matrix, captures, b| {
        linear(&matrix, solver, (captures, b))
    })
}

/// The Euclidean norm of the difference of two trees, with no derivative.
#[track_caller]
pub(crate) fn distance<T: Tree>(a: &T, b: &T) -> Tensor {
    (tree::ravel(a).0 - tree::ravel(b).0)
        .stop_gradient()
        .norm(..)
}

/// From `a x = b`, `a dx = db - da x`. Its transpose solves the transposed system.
fn linear(matrix: &Map, solver: Solver, operands: (Vec<Tensor>, Tensor)) -> Tensor {
    let source = trace::here();
    let kept = matrix.clone();
    let rule = move |(captures, b): (Vec<Tensor>, Tensor), (changes, db): (Vec<Tensor>, Tensor)| {
        let matrix = &kept;
        let x = linear(matrix, solver, (captures.clone(), b));
        let (_, change) = jvp(
            |captures| matrix(&captures, x.clone()),
            captures.clone(),
            changes,
        );
        (x, linear(matrix, solver, (captures, db - change)))
    };
    let Solver {
        name,
        options,
        solve,
    } = solver;
    let value = |(captures, b): (Vec<_>, _)| solve(options, &|x| matrix(&captures, x), b);
    let value = with_rule(value, rule);
    let all = tree::flatten(&operands);
    let matrix = matrix.clone();
    let transposed: Map =
        Arc::new(move |captures, y| vjp(|x| matrix(captures, x), y.zeros_like()).1(y));
    let transpose = lazily(
        all.iter().map(|x| x.ty().clone()).collect(),
        Vec::new(),
        &source,
        move |mut all| {
            let cotangent = all.remove(all.len() - 1);
            Ok(vec![linear(&transposed, solver, (all, cotangent))])
        },
    );
    let apply = || -> Result<Tensor> {
        let forward = Some(
            trace::trace(value, &trace::stand_ins(&operands), &source)
                .1?
                .program
                .into(),
        );
        let op = CustomLinear {
            transpose,
            residuals: operands.0.len(),
            results: vec![operands.1.ty().clone()],
            forward,
        };
        Ok(trace::apply_at(Op::CustomLinear(op), &all, &source)?.remove(0))
    };
    options.required(name, apply().unwrap_or_else(trace::fail), &operands.1)
}

/// `x`, at which `residual` is zero, as a function of the captures. Without a `solver`, the
/// Jacobian is factorised.
fn implicit(residual: &Map, solver: Option<Solver>, operands: (Vec<Tensor>, Tensor)) -> Tensor {
    let residual = residual.clone();
    let rule = move |operands: (Vec<Tensor>, Tensor), (changes, _): (Vec<Tensor>, Tensor)| {
        let x = implicit(&residual, solver, operands.clone());
        let (captures, _) = operands;
        let side = -jvp(
            |captures| residual(&captures, x.clone()),
            captures.clone(),
            changes,
        )
        .1;
        let Some(solver) = solver else {
            return (
                x.clone(),
                linalg::solve(&jacfwd(|x| residual(&captures, x))(x), &side),
            );
        };
        let residual = residual.clone();
        let jacobian: Map =
            Arc::new(move |all, v| jvp(|x| residual(&all[1..], x), all[0].clone(), v).1);
        (
            x.clone(),
            linear(&jacobian, solver, ([vec![x], captures].concat(), side)),
        )
    };
    with_rule(|(_, x)| x, rule)((operands.0, operands.1.stop_gradient()))
}

fn held(captures: &[Tensor]) -> Vec<Tensor> {
    captures.iter().map(Tensor::stop_gradient).collect()
}

/// The real `x` near `guess` for which `f(x)` is zero, by Newton's method with the whole Jacobian.
///
/// It fails a [`check`](crate::check) unless the steps, by default at most 100, converge.
/// Its derivatives are by what `f` captures.
///
/// ```
/// use traxel::{SolverOptions, Tensor, root, value_and_grad};
///
/// // The square root of c, and its derivative 1 / (2 √c).
/// let sqrt = |c: Tensor| root(|x: Tensor| x.square() - &c, 1.0.into(), &SolverOptions::new());
/// let (x, slope) = value_and_grad(sqrt)(Tensor::scalar(4f32));
/// assert!((x.item::<f32>()? - 2.0).abs() < 1e-4);
/// assert!((slope.item::<f32>()? - 0.25).abs() < 1e-4);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn root<T: Tree>(f: impl Fn(T) -> T, guess: T, options: &SolverOptions) -> T {
    on_vectors("root", f, guess, |f, captures, guess| {
        let fixed = held(&captures);
        let step = |x: Tensor| {
            let y = f(&fixed, x.clone());
            // At a root the Jacobian may be singular.
            y.equal(0)
                .all(..)
                .select(0, -linalg::solve(&jacfwd(|x| f(&fixed, x))(x), &y))
        };
        let x = options.iterate(100, guess.stop_gradient(), &step);
        implicit(&f, None, (captures, options.required("root", x, &guess)))
    })
}

/// The last step of [`root`], whether or not it has converged, and the Euclidean norm of `f` there.
///
/// ```
/// use traxel::transforms::root_with_residual;
/// use traxel::{SolverOptions, Tensor};
///
/// // One step of Newton's method goes from 1 to 2.5, where x² - 4 is 2.25.
/// let options = SolverOptions::new().most_steps(1);
/// let (x, residual) = root_with_residual(|x: Tensor| x.square() - 4, 1.0.into(), &options);
/// assert_eq!(x.item::<f32>()?, 2.5);
/// assert_eq!(residual.item::<f32>()?, 2.25);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn root_with_residual<T: Tree>(
    f: impl Fn(T) -> T,
    guess: T,
    options: &SolverOptions,
) -> (T, Tensor) {
    let x = root(&f, guess, &options.lenient());
    let y = f(tree::map(&x, Tensor::stop_gradient));
    (x, distance(&y, &tree::map(&y, Tensor::zeros_like)))
}

/// `solution`, a root of `f` that was found in any way, with the derivatives of [`root`].
///
/// ```
/// use traxel::{Tensor, custom_root, grad};
///
/// // The solution is a constant, and its derivative comes from the equation x² = c.
/// let sqrt = |c: Tensor| custom_root(|x: Tensor| x.square() - &c, Tensor::scalar(2f32));
/// assert_eq!(grad(sqrt)(Tensor::scalar(4f32)).item::<f32>()?, 0.25);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn custom_root<T: Tree>(f: impl Fn(T) -> T, solution: T) -> T {
    on_vectors("custom_root", f, solution, |f, captures, x| {
        implicit(&f, None, (captures, x))
    })
}

/// The `x` for which `f(x) = x`, by applying `f` to `guess` over and over.
///
/// It fails a [`check`](crate::check) unless the steps, by default at most 10,000, converge.
/// Its derivatives are by what `f` captures. They iterate too, and make no Jacobian.
///
/// ```
/// use traxel::{SolverOptions, Tensor, fixed_point};
///
/// let x = fixed_point(|x: Tensor| x / 2 + 3, Tensor::scalar(0f32), &SolverOptions::new());
/// assert!((x.item::<f32>()? - 6.0).abs() < 1e-3);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn fixed_point<T: Tree>(f: impl Fn(T) -> T, guess: T, options: &SolverOptions) -> T {
    const STEPS: usize = 10_000;
    let options = *options;
    on_vectors("fixed_point", f, guess, |f, captures, guess| {
        let fixed = held(&captures);
        let residual: Map = Arc::new(move |captures, x| &x - f(captures, x.clone()));
        let x = options.iterate(STEPS, guess.stop_gradient(), &|x| -residual(&fixed, x));
        let solver = Solver {
            name: "fixed_point",
            options,
            solve: |options, matrix, b| options.iterate(STEPS, b.clone(), &|x| &b - matrix(x)),
        };
        implicit(
            &residual,
            Some(solver),
            (captures, options.required(solver.name, x, &guess)),
        )
    })
}

/// The last step `x` of [`fixed_point`], whether or not it has converged, and the Euclidean norm of
/// `f(x) - x`. The iterations for its derivatives are not checked either.
///
/// ```
/// use traxel::transforms::fixed_point_with_residual;
/// use traxel::{SolverOptions, Tensor};
///
/// // Two steps go from 0 to 3 to 4.5, and a third would add 0.75.
/// let options = SolverOptions::new().most_steps(2);
/// let (x, residual) = fixed_point_with_residual(|x: Tensor| x / 2 + 3, 0.0.into(), &options);
/// assert_eq!(x.item::<f32>()?, 4.5);
/// assert_eq!(residual.item::<f32>()?, 0.75);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn fixed_point_with_residual<T: Tree>(
    f: impl Fn(T) -> T,
    guess: T,
    options: &SolverOptions,
) -> (T, Tensor) {
    let x = fixed_point(&f, guess, &options.lenient());
    let residual = distance(&f(tree::map(&x, Tensor::stop_gradient)), &x);
    (x, residual)
}
