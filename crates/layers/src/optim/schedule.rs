//! Learning rates as functions of the step. They run on the device, inside the compiled program.

use std::f64::consts::PI;

use traxel_tracer::{DType, Tensor, Tree};

/// A learning rate for each step: a tensor, a [`Curve`], or a closure from the step to the rate.
pub trait Schedule {
    /// The learning rate for the step that follows `step` others.
    fn at(&self, step: &Tensor) -> Tensor;
}

/// What an optimiser takes as its learning rate: a number, or any [`Schedule`].
pub trait IntoSchedule {
    /// The schedule that the optimiser holds. A number becomes a tensor.
    type Schedule: Schedule;

    /// Converts the learning rate to a schedule.
    fn into_schedule(self) -> Self::Schedule;
}

impl IntoSchedule for f64 {
    type Schedule = Tensor;

    fn into_schedule(self) -> Tensor {
        self.into()
    }
}

impl<S: Schedule> IntoSchedule for S {
    type Schedule = S;

    fn into_schedule(self) -> S {
        self
    }
}

impl Schedule for Tensor {
    fn at(&self, _: &Tensor) -> Tensor {
        self.clone()
    }
}

impl<F: Fn(&Tensor) -> Tensor> Schedule for F {
    fn at(&self, step: &Tensor) -> Tensor {
        self(step)
    }
}

/// One of this module's schedules. It is a tree of its numbers, so changing one compiles nothing.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Curve {
    form: Form,
}

#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
enum Form {
    Linear {
        first: Tensor,
        last: Tensor,
        steps: Tensor,
    },
    Stairs {
        first: Tensor,
        factor: Tensor,
        boundaries: Vec<Tensor>,
    },
    OneCycle([Tensor; 3]),
    Cosine([Tensor; 3]),
}

impl Schedule for Curve {
    fn at(&self, step: &Tensor) -> Tensor {
        let warmed_up = |peak: &Tensor, rise| peak * progress(step, &0.into(), rise);
        match &self.form {
            Form::Linear { first, last, steps } => {
                first + (last - first) * progress(step, &0.into(), steps)
            }
            Form::Stairs {
                first,
                factor,
                boundaries,
            } => {
                let mut rate = first.clone();
                for boundary in boundaries {
                    rate = step.less(boundary).select(&rate, &rate * factor);
                }
                rate
            }
            Form::OneCycle([peak, rise, end]) => {
                warmed_up(peak, rise) * (1.0 - progress(step, rise, end))
            }
            Form::Cosine([peak, rise, end]) => {
                warmed_up(peak, rise) * (0.5 + (progress(step, rise, end) * PI).cos() * 0.5)
            }
        }
    }
}

/// A learning rate that goes linearly from `first` to `last` over `steps`, and then stays.
///
/// ```
/// use traxel::optim::{Schedule, schedule};
/// use traxel::Tensor;
///
/// let rates = schedule::linear(1.0, 0.5, 2).at(&Tensor::arange(4));
/// assert_eq!(rates.to_vec::<f32>()?, [1.0, 0.75, 0.5, 0.5]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn linear(
    first: impl Into<Tensor>,
    last: impl Into<Tensor>,
    steps: impl Into<Tensor>,
) -> Curve {
    Curve {
        form: Form::Linear {
            first: first.into(),
            last: last.into(),
            steps: steps.into(),
        },
    }
}

/// Step decay: a learning rate of `first`, multiplied by `factor` at each of the `boundaries`.
///
/// ```
/// use traxel::optim::{Schedule, schedule};
/// use traxel::Tensor;
///
/// let rates = schedule::stairs(1.0, 0.5, [1, 3]).at(&Tensor::arange(4));
/// assert_eq!(rates.to_vec::<f32>()?, [1.0, 0.5, 0.5, 0.25]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn stairs(
    first: impl Into<Tensor>,
    factor: f64,
    boundaries: impl IntoIterator<Item: Into<Tensor>>,
) -> Curve {
    let boundaries = boundaries.into_iter().map(Into::into).collect();
    Curve {
        form: Form::Stairs {
            first: first.into(),
            factor: factor.into(),
            boundaries,
        },
    }
}

/// A linear warm-up from 0 to `peak` at step `rise`, then a linear decay to 0 at step `end`.
///
/// ```
/// use traxel::optim::{Schedule, schedule};
/// use traxel::Tensor;
///
/// let rates = schedule::one_cycle(1.0, 2, 4).at(&Tensor::arange(5));
/// assert_eq!(rates.to_vec::<f32>()?, [0.0, 0.5, 1.0, 0.5, 0.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn one_cycle(
    peak: impl Into<Tensor>,
    rise: impl Into<Tensor>,
    end: impl Into<Tensor>,
) -> Curve {
    Curve {
        form: Form::OneCycle([peak.into(), rise.into(), end.into()]),
    }
}

/// A linear warm-up from 0 to `peak` at step `rise`, then a cosine decay to 0 at step `end`.
///
/// ```
/// use traxel::optim::{Schedule, schedule};
/// use traxel::Tensor;
///
/// let rates = schedule::cosine(100.0, 2, 5).at(&Tensor::arange(6));
/// assert_eq!(rates.round().to_vec::<f32>()?, [0.0, 50.0, 100.0, 75.0, 25.0, 0.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn cosine(peak: impl Into<Tensor>, rise: impl Into<Tensor>, end: impl Into<Tensor>) -> Curve {
    Curve {
        form: Form::Cosine([peak.into(), rise.into(), end.into()]),
    }
}

/// How far `step` has come from `start` to `end`, from 0 to 1.
fn progress(step: &Tensor, start: &Tensor, end: &Tensor) -> Tensor {
    let step = step.cast(DType::F32);
    step.less(end)
        .select(((&step - start) / (end - start)).maximum(0), 1)
}
