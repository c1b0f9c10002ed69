//! Lists of flags, by which differentiation tells some operands or results from the others.

use traxel_ir::{Error, Program, Result, Type, prune};

/// The items whose flag equals `wanted`.
pub(crate) fn pick<T: Clone>(items: &[T], flags: &[bool], wanted: bool) -> Vec<T> {
    let flagged = items.iter().zip(flags).filter(|(_, flag)| **flag == wanted);
    flagged.map(|(item, _)| item.clone()).collect()
}

/// The inverse of [`pick`]: the next item at each flag that is set.
pub(crate) fn spread<T>(items: impl IntoIterator<Item = T>, flags: &[bool]) -> Vec<Option<T>> {
    let mut items = items.into_iter();
    flags
        .iter()
        .map(|&flag| if flag { items.next() } else { None })
        .collect()
}

pub(crate) fn count(flags: &[bool], wanted: bool) -> usize {
    flags.iter().filter(|&&flag| flag == wanted).count()
}

/// Which items are there.
pub(crate) fn present<T>(items: &[Option<T>]) -> Vec<bool> {
    items.iter().map(Option::is_some).collect()
}

/// Sets the flags that are set in `more`, and tells whether any was new: a step to a fixed point.
pub(crate) fn include(flags: &mut [bool], more: &[bool]) -> bool {
    let mut grew = false;
    for (flag, &more) in flags.iter_mut().zip(more) {
        grew |= more && !*flag;
        *flag |= more;
    }
    grew
}

/// `program` with only the results in `keep` and what they need, but with all its parameters.
pub(crate) fn keep_results(program: &Program, keep: &[bool]) -> Result<Program> {
    let (pruned, used) = prune(program, keep);
    Program::build(program.param_types(), |b, params| {
        Ok(b.inline(&pruned, &pick(params, &used, true)))
    })
}

/// Checks that there is a flag for each type, and that only floats are flagged.
pub(crate) fn check_floats(flags: &[bool], types: &[Type], what: &str) -> Result<()> {
    if flags.len() != types.len() {
        return Err(Error::internal(format!(
            "{} flags for {} {what}s",
            flags.len(),
            types.len()
        )));
    }
    match pick(types, flags, true)
        .iter()
        .find(|ty| !ty.dtype.is_inexact())
    {
        Some(ty) => Err(
            Error::mismatch(format!("cannot differentiate a {what} of type {ty}"))
                .help("only floats have derivatives: convert with `cast`"),
        ),
        None => Ok(()),
    }
}
