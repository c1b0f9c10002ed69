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
    Linear { first: Tensor, last: Tensor, steps: Tensor },
    Stairs { first: Tensor, factor: Tensor, boundaries: Vec<Tensor> },
    OneCycle([Tensor; 3]),
    Cosine([Tensor; 3]),
}

impl Schedule for Curve {
    fn at(&self, step: &Tensor) -> Tensor {
        let peaked = |[peak, rise, end]: &[Tensor; 3], fall: fn(Tensor) -> Tensor| {
            peak * share(step, &0.into(), rise) * fall(share(step, rise, end))
        };
        match &self.form {
            Form::Linear { first, last, steps } => {
                first + (last - first) * share(step, &0.into(), steps)
            }
            Form::Stairs { first, factor, boundaries } => {
                let stair =
                    |rate: Tensor, boundary| step.less(boundary).select(&rate, &rate * factor);
                boundaries.iter().fold(first.clone(), stair)
            }
            Form::OneCycle(numbers) => peaked(numbers, |share| 1.0 - share),
            Form::Cosine(numbers) => peaked(numbers, |share| 0.5 + (share * PI).cos() * 0.5),
        }
    }
}

/// A line from `first` to `last` over `steps`, and then `last`.
pub fn linear(
    first: impl Into<Tensor>,
    last: impl Into<Tensor>,
    steps: impl Into<Tensor>,
) -> Curve {
    Curve { form: Form::Linear { first: first.into(), last: last.into(), steps: steps.into() } }
}

/// `first`, multiplied by `factor` once each of the `boundaries` has been reached.
pub fn stairs(
    first: impl Into<Tensor>,
    factor: f64,
    boundaries: impl IntoIterator<Item: Into<Tensor>>,
) -> Curve {
    let boundaries = boundaries.into_iter().map(Into::into).collect();
    Curve { form: Form::Stairs { first: first.into(), factor: factor.into(), boundaries } }
}

/// A line from 0 up to `peak` at step `rise`, and another down to 0 at step `end`.
pub fn one_cycle(
    peak: impl Into<Tensor>,
    rise: impl Into<Tensor>,
    end: impl Into<Tensor>,
) -> Curve {
    Curve { form: Form::OneCycle([peak.into(), rise.into(), end.into()]) }
}

/// A line from 0 up to `peak` at step `rise`, and half a cosine down to 0 at step `end`.
pub fn cosine(peak: impl Into<Tensor>, rise: impl Into<Tensor>, end: impl Into<Tensor>) -> Curve {
    Curve { form: Form::Cosine([peak.into(), rise.into(), end.into()]) }
}

/// How far `step` has come from `start` to `end`, from 0 to 1.
fn share(step: &Tensor, start: &Tensor, end: &Tensor) -> Tensor {
    let step = step.cast(DType::F32);
    step.less(end).select(((&step - start) / (end - start)).maximum(0), 1)
}
