//! Seeing values while a compiled program runs.
//!
//! Calls happen in the order written: once for each step of a loop, and once for each instance of
//! a `vmap` or `pmap`. They stay even if nothing uses the values.

use super::leaves::check;
use crate::trace::{self, Mode};
use crate::{Error, ErrorKind, Result, Tensor, Tree, tree};
use std::io::Write;
use traxel_ir::{Callback, Op};

/// Prints a line to standard output when the program runs. Each `{}` stands for a leaf of `values`.
///
/// ```
/// use traxel::{Tensor, debug, jit};
///
/// let double = jit(|x: Tensor| {
///     debug::print("x is {}", &x); // Prints "x is [1 2]" in each call.
///     x * 2
/// });
/// assert_eq!(double.call(Tensor::from(vec![1, 2]))?.to_vec::<i32>()?, [2, 4]);
/// # Ok::<(), traxel::Error>(())
/// ```
///
/// # Panics
/// Outside a trace, where nothing else could report it, if a leaf is poisoned or the number of
/// `{}` is wrong.
#[track_caller]
pub fn print(format: &str, values: &impl Tree) {
    let pieces: Vec<String> = format.split("{}").map(Into::into).collect();
    let places = pieces.len() - 1;
    let leaves = tree::flatten(values);
    if places != leaves.len() {
        let title = format!(
            "the format has {places} `{{}}` for {} tensors",
            leaves.len()
        );
        return report(Err(Error::mismatch(title).help("write one for each")));
    }
    report(stage(&leaves, move |leaves| {
        let shown = leaves
            .iter()
            .zip(&pieces[1..])
            .map(|(leaf, text)| format!("{leaf}{text}"));
        writeln!(
            std::io::stdout(),
            "{}{}",
            pieces[0],
            shown.collect::<String>()
        )
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot print: {error}")))
    }));
}

/// Calls `f` on the host with the numbers of `values`, when the program runs.
///
/// `f` runs on the thread that launched the program. It can read its tensors, but not compute with
/// them.
///
/// ```
/// use std::sync::mpsc;
/// use traxel::{Tensor, debug, jit};
///
/// let (sender, receiver) = mpsc::channel();
/// let double = jit(move |x: Tensor| {
///     let sender = sender.clone();
///     debug::callback(&x, move |x| sender.send(x.item::<i32>().unwrap()).unwrap());
///     x * 2
/// });
/// double.call(Tensor::scalar(7))?.wait()?;
/// assert_eq!(receiver.recv(), Ok(7));
/// # Ok::<(), traxel::Error>(())
/// ```
///
/// # Panics
/// Outside a trace, if a leaf is poisoned or `f` fails.
#[track_caller]
pub fn callback<T>(values: &T, f: impl Fn(T) + Send + Sync + 'static)
where
    T: Tree + Send + Sync + 'static,
{
    report(stage(values, move |values| {
        f(values);
        Ok(())
    }));
}

#[track_caller]
fn stage<T>(values: &T, f: impl Fn(T) -> Result<()> + Send + Sync + 'static) -> Result<()>
where
    T: Tree + Send + Sync + 'static,
{
    check(values)?;
    let template = trace::stand_ins(values);
    let callback = Callback::new(move |literals| {
        let values = tree::rebuild(&template, literals.iter().cloned().map(Tensor::literal));
        trace::detached(|| trace::unstaged(Mode::Callback, || f(values)))?
    });
    trace::apply_all(Op::Callback(callback), &tree::leaves(values)).map(drop)
}

#[track_caller]
fn report(outcome: Result<()>) {
    trace::or_fail(outcome, ());
}
