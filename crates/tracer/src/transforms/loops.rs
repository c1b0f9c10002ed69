//! Loops that stay loops when compiled, so that a program's size does not grow with their length.

use super::axes::Division;
use super::branches::predicate;
use super::carry::{Body, trace_body};
use super::leaves::abandon;
use crate::trace::{self, Closed};
use crate::{Error, Tensor, Tree, tree};
use traxel_ir::{Op, Scalar, While};

/// Runs `f(carry, x)` on each row `x` of `xs`, and gives the last carry and the stacked outputs.
/// `f` is compiled once, however many rows there are.
///
/// [`Scan`] has options. To scan over a model's layers, see [`tree::stack`].
///
/// ```
/// use traxel::{Tensor, scan};
///
/// let (total, running) = scan(Tensor::scalar(0), Tensor::from(vec![1, 2, 3]), |sum, x| {
///     let sum = sum + x;
///     (sum.clone(), sum)
/// });
/// assert_eq!(total.item::<i32>()?, 6);
/// assert_eq!(running.to_vec::<i32>()?, [1, 3, 6]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(init: C, xs: X, f: impl Fn(C, X) -> (C, Y)) -> (C, Y) {
    Scan::new().apply(init, xs, f)
}

/// [`scan`] with options.
///
/// ```
/// use traxel::{Scan, Tensor};
///
/// let four_steps = Scan::new().length(4).reverse(true);
/// let (_, powers) = four_steps.apply(Tensor::scalar(1), (), |power, ()| (&power * 2, power));
/// assert_eq!(powers.to_vec::<i32>()?, [8, 4, 2, 1]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Scan {
    length: Option<usize>,
    reverse: bool,
    unroll: Option<usize>,
}

impl Scan {
    /// From the first row to the last, one step in each turn of the loop.
    pub fn new() -> Scan {
        Scan::default()
    }

    /// The number of steps, for when `xs` is `()`.
    pub fn length(self, length: usize) -> Scan {
        Scan {
            length: Some(length),
            ..self
        }
    }

    /// Whether to go from the last row to the first. Output `i` still comes from row `i`.
    pub fn reverse(self, reverse: bool) -> Scan {
        Scan { reverse, ..self }
    }

    /// How many steps to compile into each turn of the loop.
    pub fn unroll(self, steps: usize) -> Scan {
        Scan {
            unroll: Some(steps),
            ..self
        }
    }

    /// Runs the loop.
    #[track_caller]
    pub fn apply<C: Tree, X: Tree, Y: Tree>(
        self,
        init: C,
        xs: X,
        f: impl Fn(C, X) -> (C, Y),
    ) -> (C, Y) {
        self.named("scan", init, xs, f)
    }

    #[track_caller]
    fn named<C: Tree, X: Tree, Y: Tree>(
        self,
        name: &str,
        init: C,
        mut xs: X,
        f: impl Fn(C, X) -> (C, Y),
    ) -> (C, Y) {
        let source = trace::here();
        let rows = match Division::new((name, "xs"), &0.into(), &xs, self.length) {
            Ok(rows) => rows,
            Err(error) => return abandon(|(carry, x)| f(carry, x), &(init, xs), error, &source),
        };
        let mut body = trace_body(name, init, &rows.instance(&xs), &f, &source);
        let carries = tree::leaves(&body.init).len();
        // Rows of Rust floats that meet an `f64` need all their digits.
        if let Ok(Closed { rounded, .. }) = &body.closed
            && !rounded.is_empty()
        {
            let leaves = (carries..).zip(tree::flatten(&xs));
            let leaves = leaves.map(|(at, x)| {
                if rounded.contains(&at) {
                    x.widened()
                } else {
                    x
                }
            });
            xs = tree::rebuild(&xs, leaves);
            body = trace_body(name, body.init, &rows.instance(&xs), &f, &source);
        }
        let Body {
            init,
            outputs,
            closed,
        } = body;
        let scan = |body: &Closed| {
            Op::Scan(traxel_ir::Scan {
                constants: body.captures.len(),
                body: body.program.clone().into(),
                carries,
                length: rows.size,
                reverse: self.reverse,
                unroll: self.unroll.unwrap_or(1).min(rows.size.max(1)),
            })
        };
        let like = (init, outputs);
        let results = closed.map(|body| {
            let operands = [body.operands(&like.0), tree::flatten(&xs)].concat();
            let results =
                trace::shaped_like(&like, trace::apply_at(scan(&body), &operands, &source));
            trace::keep_digits(&results, &operands, || {
                trace::on_wide(scan(&body.in_f64()?), &operands)
            });
            results
        });
        results.unwrap_or_else(|error| tree::failed(&like, error))
    }
}

/// Applies `f` to each row of `xs` in turn, and stacks the results. Unlike
/// [`vmap`](crate::vmap), it needs the working memory of one row only.
///
/// ```
/// use traxel::{Tensor, map};
///
/// let sums = map(Tensor::arange(6).reshape([3, 2]), |row| row.sum(..));
/// assert_eq!(sums.to_vec::<i32>()?, [1, 5, 9]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn map<X: Tree, Y: Tree>(xs: X, f: impl Fn(X) -> Y) -> Y {
    Scan::new().named("map", (), xs, |(), x| ((), f(x))).1
}

/// Applies `body` to the carry for as long as `condition` gives true.
///
/// It has no reverse-mode derivative: for that, use [`bounded_while_loop`].
///
/// ```
/// use traxel::{Tensor, while_loop};
///
/// let power = while_loop(Tensor::scalar(1), |x| x.less(100), |x| x * 2);
/// assert_eq!(power.item::<i32>()?, 128);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn while_loop<C: Tree>(init: C, condition: impl Fn(&C) -> Tensor, body: impl Fn(C) -> C) -> C {
    named_while("while_loop", init, condition, body)
}

/// [`while_loop`] that also ends after `most_steps`, and so has a reverse-mode derivative. That
/// keeps room for so many steps, however few are taken.
///
/// ```
/// use traxel::{Tensor, bounded_while_loop, value_and_grad};
///
/// // From 3 it doubles twice, so the slope is 4.
/// let past_ten = |x: Tensor| bounded_while_loop(8, x, |x| x.less(10), |x| x * 2);
/// let (y, slope) = value_and_grad(past_ten)(Tensor::scalar(3f32));
/// assert_eq!([y.item::<f32>()?, slope.item::<f32>()?], [12.0, 4.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn bounded_while_loop<C: Tree>(
    most_steps: usize,
    init: C,
    condition: impl Fn(&C) -> Tensor,
    body: impl Fn(C) -> C,
) -> C {
    let source = trace::here();
    let copy = |carry: &C| tree::map(carry, Tensor::clone);
    let step = |carry: C, ()| {
        let goes_on = condition(&carry);
        let inherited = trace::inherited();
        let next = || trace::at(inherited.clone(), || body(copy(&carry)));
        (
            trace::at(source.clone(), || {
                super::cond(&goes_on, next, || copy(&carry))
            }),
            (),
        )
    };
    Scan::new()
        .length(most_steps)
        .named("bounded_while_loop", init, (), step)
        .0
}

#[track_caller]
fn named_while<C: Tree>(
    name: &str,
    init: C,
    condition: impl Fn(&C) -> Tensor,
    body: impl Fn(C) -> C,
) -> C {
    let source = trace::here();
    let Body { init, closed, .. } = trace_body(name, init, &(), |c, ()| (body(c), ()), &source);
    let results = closed.and_then(|body| {
        let (decision, condition) =
            trace::trace(|carry| condition(&carry), &trace::stand_ins(&init), &source);
        let condition = condition?;
        predicate(name, &decision).map_err(|error| error.at(&source))?;
        let (captures, programs) = Closed::share_captures(&[condition, body])?;
        let [cond, body] = [0, 1].map(|index| programs[index].clone());
        let op = Op::While(While {
            cond,
            body,
            constants: captures.len(),
        });
        trace::apply_at(op, &[captures, tree::flatten(&init)].concat(), &source)
    });
    trace::shaped_like(&init, results)
}

/// Applies `body(i, carry)` for each `i` from `lower` up to `upper`, which is left out.
///
/// With Rust integers for bounds it is a [`scan`]. With traced ones it is a [`while_loop`], which
/// has no reverse-mode derivative.
///
/// ```
/// use traxel::{Tensor, fori_loop};
///
/// let factorial = fori_loop(1, 6, Tensor::scalar(1), |i, product| product * i);
/// assert_eq!(factorial.item::<i32>()?, 120);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn fori_loop<C: Tree>(
    lower: impl Into<Tensor>,
    upper: impl Into<Tensor>,
    init: C,
    body: impl Fn(Tensor, C) -> C,
) -> C {
    let lower = lower.into();
    let upper = upper.into();
    let first = trace::attempt(&[&lower, &upper], || {
        match [&lower, &upper]
            .into_iter()
            .find(|x| x.rank() > 0 || !x.dtype().is_integer())
        {
            Some(bound) => Err(
                Error::mismatch(format!("a bound of fori_loop is {}", bound.ty()))
                    .help("give two integer scalars"),
            ),
            None if lower.is_weak() && !upper.is_weak() => Ok(lower.cast(upper.dtype())),
            None => Ok(lower.clone()),
        }
    });
    let step = |(index, carry): (Tensor, C)| (&index + 1, body(index, carry));
    let (_, last) = match [&lower, &upper].map(|bound| bound.exact().map(Scalar::to_f64)) {
        [Some(lower), Some(upper)] => {
            let scan = Scan::new().length((upper - lower) as usize);
            scan.named("fori_loop", (first, init), (), |carry, ()| {
                (step(carry), ())
            })
            .0
        }
        _ => named_while(
            "fori_loop",
            (first, init),
            |(index, _)| index.less(&upper),
            step,
        ),
    };
    last
}
