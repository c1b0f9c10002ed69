//! Errors that depend on a program's values.

use super::{fuse, leaves};
use crate::ops::refuse;
use crate::{DType, Result, Tensor, Tree, trace, tree};
use traxel_ir::{Check, Message, Op};

/// Fails the enclosing call, with an error of the kind [`Check`](crate::ErrorKind::Check), unless
/// every element of `condition` is true.
///
/// Each `{}` in `message` stands for a leaf of `values`. The leaves broadcast to the condition's
/// shape, and the error shows their elements at the first false one. A last line that starts with
/// `help: ` becomes the error's help.
///
/// It works under every transform and on every platform. After a failure the rest of the program
/// still runs. But the `while_loop` that failed ends, and so do the later ones of the same
/// function, unless the program has collectives. The call waits for the program, and gives the
/// error of the first check that failed. Donated arguments are used up.
///
/// ```
/// use traxel::{Tensor, check, jit};
///
/// let log = jit(|x: Tensor| {
///     check(&x.greater(0), "{} has no logarithm", &x);
///     x.log()
/// });
/// let error = log.call(Tensor::from(vec![1, -2, 3])).unwrap_err();
/// assert!(error.to_string().starts_with("-2 has no logarithm"));
/// ```
///
/// # Panics
/// If it fails outside a trace, where no call could return the error. [`Tensor::checked`] does not.
#[track_caller]
pub fn check(condition: &Tensor, message: &str, values: &impl Tree) {
    trace::or_fail(
        trace::at(trace::here(), || raise(condition, message, values)),
        (),
    );
}

impl Tensor {
    /// This tensor, after a [`check`] of `condition`. Outside a trace, a failure gives a poisoned
    /// tensor and no panic, which suits a layer.
    ///
    /// ```
    /// use traxel::{ErrorKind, Tensor};
    ///
    /// let x = Tensor::from(vec![4f32, -1.0]);
    /// let root = x.checked(&x.greater_equal(0), "there is no root", &()).sqrt();
    /// assert_eq!(root.wait().unwrap_err().kind(), ErrorKind::Check);
    /// ```
    #[track_caller]
    pub fn checked(&self, condition: &Tensor, message: &str, values: &impl Tree) -> Tensor {
        trace::attempt(&[self], || {
            raise(condition, message, values).map(|()| self.clone())
        })
    }
}

fn raise(condition: &Tensor, text: &str, values: &impl Tree) -> Result<()> {
    condition.check()?;
    leaves::check(values)?;
    let values = tree::flatten(values);
    let places = text.matches("{}").count();
    if condition.dtype() != DType::Bool {
        let problem = format!("a check needs a condition of bools, not {}", condition.ty());
        return refuse(problem, "compare it, as in `x.greater(0)`");
    }
    if places != values.len() {
        let problem = format!(
            "the message has {places} `{{}}` for {} tensors",
            values.len()
        );
        return refuse(problem, "write one for each");
    }
    if condition.size() == 0 {
        return Ok(());
    }
    let types = values.iter().map(Tensor::dtype).collect();
    let message = Message {
        text: text.into(),
        values: types,
        source: trace::here(),
    };
    let operands = fuse((condition.clone(), values), |(condition, values)| {
        let first = condition.cast(DType::I32).argmin(..);
        let shown = values.iter().map(|x| match x.rank() {
            0 => x.stop_gradient(),
            _ => x
                .stop_gradient()
                .broadcast_to(condition.shape())
                .flatten(0)
                .index(&first),
        });
        Vec::from_iter(
            [(!condition.all(..)).cast(DType::I32)]
                .into_iter()
                .chain(shown),
        )
    });
    trace::apply_at(
        Op::Check(Check([message].into())),
        &operands,
        &trace::here(),
    )
    .map(drop)
}
