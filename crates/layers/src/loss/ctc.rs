//! Connectionist temporal classification: Graves and others (2006).

use traxel_tracer::{DType, Tensor, layer, nn, scan, stack};

use crate::{earliest, refuse, show_shape, widened};

/// It stands for the logarithm of 0, whose gradients would be NaN.
const NEVER: f64 = -1e30;

/// The CTC loss: minus the log probability of a sequence of labels, over all its alignments with a
/// longer sequence of frames. It is computed in at least `f32`.
///
/// | argument | shape | what it is |
/// | --- | --- | --- |
/// | `logits` | `[batch, frames, classes]` | logits or log probabilities, with a class for blanks |
/// | `labels` | `[batch, longest]` | integer classes, with no blank among them |
/// | `logit_lengths`, `label_lengths` | `[batch]` | how much of each row is not padding |
///
/// The padding may hold anything. An example whose labels do not fit in its frames, with a blank
/// between repeats, has an infinite loss and a gradient of 0. A label that is the blank or no
/// class, or a length outside its axis, fails a [`check`](traxel_tracer::check).
///
/// ```
/// use traxel::layers::Ctc;
/// use traxel::{DType, Tensor};
///
/// // Of the four paths through two frames, `a a`, `a -` and `- a` spell `a`.
/// let logits = Tensor::zeros([1, 2, 2], DType::F32);
/// let labels = Tensor::new(&[1], [1, 1]);
/// let loss = Ctc::new().each(&logits, &labels, &Tensor::from(vec![2]), &Tensor::from(vec![1]));
/// assert!((loss.item::<f32>()? + 0.75f32.ln()).abs() < 1e-6);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Ctc {
    blank: usize,
    zero_infinity: bool,
}

impl Ctc {
    /// With class 0 as the blank.
    pub fn new() -> Self {
        Self::default()
    }

    /// The class that stands for no label.
    pub fn blank(self, blank: usize) -> Self {
        Self { blank, ..self }
    }

    /// Gives an example that has no alignment a loss of 0, in place of infinity.
    pub fn zero_infinity(self) -> Self {
        Self {
            zero_infinity: true,
            ..self
        }
    }

    /// Each example's loss, as `[batch]`.
    #[track_caller]
    pub fn each(
        &self,
        logits: &Tensor,
        labels: &Tensor,
        logit_lengths: &Tensor,
        label_lengths: &Tensor,
    ) -> Tensor {
        layer("ctc", || {
            if let Some(failed) = self.refusal([logits, labels, logit_lengths, label_lengths]) {
                return failed;
            }
            let is_frame = unpadded(logit_lengths, logits.dim(1), "logits");
            let is_label = unpadded(label_lengths, labels.dim(1), "labels");
            let labels = self.checked_labels(labels, &is_label, logits.dim(2));
            if let Some(failed) = [&is_frame, &labels].iter().find(|x| x.failure().is_some()) {
                return (*failed).clone();
            }
            let logits = is_frame.expand_dims(-1).select(widened(logits), 0);
            let arrivals = self.arrivals(&nn::log_softmax(&logits, -1), &is_frame, &labels);

            // A path ends on the last label, or on the blank after it.
            let last = label_lengths.cast(DType::I32).expand_dims(-1) * 2;
            let states = Tensor::arange(arrivals.dim(1));
            let is_end = states.equal(&last) | states.equal(last - 1);
            let likelihood = is_end.select(arrivals, NEVER).logsumexp(-1);
            let impossible = if self.zero_infinity {
                0.0
            } else {
                f64::INFINITY
            };
            likelihood.less(NEVER / 2.0).select(impossible, -likelihood)
        })
    }

    /// The mean of the examples' losses, each divided by its number of labels, as in PyTorch.
    #[track_caller]
    pub fn mean(
        &self,
        logits: &Tensor,
        labels: &Tensor,
        logit_lengths: &Tensor,
        label_lengths: &Tensor,
    ) -> Tensor {
        let losses = self.each(logits, labels, logit_lengths, label_lengths);
        layer("ctc", || {
            (&losses / label_lengths.maximum(1).cast(losses.dtype())).mean(..)
        })
    }

    /// A failed tensor, if a shape, a type or the blank is wrong.
    fn refusal(&self, arguments: [&Tensor; 4]) -> Option<Tensor> {
        let [logits, labels, logit_lengths, label_lengths] = arguments;
        let fail = |problem: String, help| Some(refuse(earliest(&arguments), problem, help));
        let shapes = arguments.map(|x| &x.shape()[..]);
        let fits = match shapes {
            [[batch, _, _], [rows, _], [first], [second]] => [rows, first, second] == [batch; 3],
            _ => false,
        };
        if !fits {
            let [logits, labels, first, second] = shapes.map(show_shape);
            return fail(
                format!(
                    "CTC has logits {logits}, labels {labels}, and lengths {first} and {second}"
                ),
                "give logits [batch, frames, classes], labels [batch, longest] and lengths [batch]",
            );
        }
        let mut counts = [labels, logit_lengths, label_lengths].into_iter();
        if let Some(wrong) = counts.find(|x| !x.dtype().is_integer()) {
            let problem = format!(
                "CTC's labels and lengths are integers, not {}",
                wrong.dtype()
            );
            return fail(problem, "convert them with `cast`");
        }
        let classes = logits.dim(2);
        if self.blank >= classes {
            let problem = format!("CTC's blank is {}, of {classes} classes", self.blank);
            return fail(problem, "give the logits one more class, for the blank");
        }
        None
    }

    /// The labels in `i32`, with blanks for their padding.
    fn checked_labels(&self, labels: &Tensor, is_label: &Tensor, classes: usize) -> Tensor {
        let blank = self.blank;
        let labels = labels.cast(DType::I64);
        let is_class = labels.greater_equal(0) & labels.less(classes) & labels.not_equal(blank);
        let message = format!(
            "CTC's label {{}} is the blank ({blank}) or none of the {classes} classes: \
             leave padding out of the labels' lengths"
        );
        let labels = labels.checked(&is_label.select(is_class, true), &message, &labels);
        is_label.select(labels, blank).cast(DType::I32)
    }

    /// The log probability of being in each state after an example's last frame: `[batch, states]`.
    /// The states are the labels, with a blank before, between and after them.
    fn arrivals(&self, logs: &Tensor, is_frame: &Tensor, labels: &Tensor) -> Tensor {
        let [batch, frames, _] = logs.dims();
        let count = 2 * labels.dim(1);
        let classes = stack([labels.full_like(self.blank), labels.clone()], -1)
            .reshape([batch, count])
            .pad([(0, 0), (0, 1)], self.blank);
        let emissions = logs.take_along_axis(
            &classes
                .expand_dims(1)
                .broadcast_to([batch, frames, count + 1]),
            -1,
        );
        let emissions = emissions.less(NEVER).select(NEVER, &emissions);
        // A path may skip the blank between two labels, unless they are equal.
        let may_skip = classes.not_equal(shifted(&classes, 2, self.blank));

        let start = Tensor::zeros([batch, 1], logs.dtype()).pad([(0, 0), (0, count)], NEVER);
        let by_frame = (emissions.swap_axes(0, 1), is_frame.t().expand_dims(-1));
        let step = |before: Tensor, (emission, is_frame): (Tensor, Tensor)| {
            let advanced = shifted(&before, 1, NEVER);
            let skipped = may_skip.select(shifted(&before, 2, NEVER), NEVER);
            let after = stack([before.clone(), advanced, skipped], 0).logsumexp(0) + emission;
            (is_frame.select(after, before), ())
        };
        scan(start, by_frame, step).0
    }
}

/// Whether each of `size` places in a row of `what` is within that row's length.
fn unpadded(lengths: &Tensor, size: usize, what: &str) -> Tensor {
    let lengths = lengths.cast(DType::I64);
    let fits = lengths.greater_equal(0) & lengths.less_equal(size);
    let message = format!("CTC's {what} have a length of {{}}: give one from 0 to {size}");
    let lengths = lengths.checked(&fits, &message, &lengths);
    Tensor::arange(size).less(lengths.expand_dims(-1))
}

/// Each row moved to the right by `places`, with `fill` coming in.
fn shifted(rows: &Tensor, places: usize, fill: impl Into<Tensor>) -> Tensor {
    let padded = rows.pad([(0, 0), (places, 0)], fill);
    padded.slice(1, ..rows.dim(1))
}
