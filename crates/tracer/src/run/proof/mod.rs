//! Proves each form of a GPU's libraries on the user's device, before a program relies on it.
//!
//! A small case runs once with the library and once as plain ops, and the results are compared. The
//! verdict is kept in the compile cache, by device and by library version. A form that fails gives
//! way to its body.

#[cfg(test)]
mod tests;
mod trials;

use super::backend::{client, libraries};
use super::{Compiled, Machine, Plan};
use crate::trace::{self, Context};
use crate::{Error, Precision, Result, Tensor, with_precision};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::LazyLock;
use traxel_base::notice;
use traxel_compiler::Lowered;
use traxel_ir::Form;
use traxel_lowering::{Libraries, Module};
use trials::Trial;

/// Why a form cannot be used, if it cannot.
type Verdict = Result<(), String>;

/// The plan's module, in which only proven forms call a library.
pub(super) fn lower(plan: &Plan, machine: &Machine) -> Result<Lowered> {
    let mut lowered = machine.lower(plan)?;
    let mut declined = Vec::new();
    // A body can have forms of its own.
    while machine.libraries.is_none() {
        let known = declined.len();
        declined.extend(
            lowered
                .module
                .forms()
                .iter()
                .filter(|&&form| !is_proven(form)),
        );
        if declined.len() == known {
            break;
        }
        let libraries = Libraries {
            declined: declined.clone(),
            ..libraries(None)
        };
        lowered = machine.with_libraries(libraries).lower(plan)?;
    }
    Ok(lowered)
}

/// What `compile` gives with no libraries, if the plan's module has failed to compile with some.
///
/// A library may refuse at the real size what it took at a small one. And a plugin of 0.12 cannot
/// compile a call of cuDNN for a GPU that is not there.
pub(super) fn without_libraries<T>(
    plan: &Plan,
    machine: &Machine,
    module: &Module,
    failure: &Error,
    compile: impl FnOnce(&Machine) -> Result<T>,
) -> Option<Result<T>> {
    // The other ranks of a job may not have failed, and would not compile again.
    if machine.libraries.is_some() || module.forms().is_empty() || module.hosts() > 1 {
        return None;
    }
    let outcome = compile(&machine.with_libraries(Libraries::default()));
    if outcome.is_ok() {
        notice(format_args!(
            "note: `{}` does not compile with cuDNN or cuSOLVER, so it has plain ops in their \
             place, which is slower: {}",
            plan.name,
            first_line(failure)
        ));
    }
    Some(outcome)
}

fn is_proven(form: Form) -> bool {
    static VERDICTS: LazyLock<Mutex<HashMap<Form, bool>>> = LazyLock::new(Mutex::default);
    *VERDICTS.lock().entry(form).or_insert_with(|| {
        let verdict = verdict(form).unwrap_or_else(|error| Err(first_line(&error)));
        if let Err(cause) = &verdict {
            notice(format_args!(
                "note: {form} failed its check on this GPU, so plain ops run in its place, which \
                 is slower: {cause}"
            ));
        }
        verdict.is_ok()
    })
}

/// A failure to compile or to run is the outer error. It may pass, as a lack of memory does, so it
/// is not kept.
fn verdict(form: Form) -> Result<Verdict> {
    let client = client()?;
    // cuDNN's version is a part of what the client's cache goes by.
    let version = match form {
        Form::Attention { .. } => None,
        Form::Factorisation { .. } => Some(client.load_cusolver()?),
    };
    let topic = format!("{form:?} {version:?} {}", env!("CARGO_PKG_VERSION"));
    let cause = match client.recall(&topic) {
        Some(cause) => String::from_utf8_lossy(&cause).into_owned(),
        None => {
            let alone = || with_precision(Precision::F32, || try_out(form));
            let verdict = trace::detached(|| Context::default().enter(|| trace::recover(alone)))?;
            let cause = verdict.err().unwrap_or_default();
            client.remember(&topic, cause.as_bytes());
            cause
        }
    };
    Ok(if cause.is_empty() { Ok(()) } else { Err(cause) })
}

fn try_out(form: Form) -> Result<Verdict> {
    let _span = tracing::info_span!(target: "traxel", "prove", %form).entered();
    let Trial {
        program,
        operands,
        tolerance,
    } = Trial::of(form)?;
    let plan = Plan::new("trial", &program, &[])?;
    let run = |machine: &Machine| -> Result<Vec<Vec<f64>>> {
        Compiled::for_machine(&plan, machine)?
            .run(&operands)?
            .iter()
            .map(Tensor::to_vec)
            .collect()
    };
    let on_trial = Libraries {
        on_trial: Some(form),
        ..libraries(None)
    };
    let with_library = Machine::default().with_libraries(on_trial);
    if with_library.lower(&plan)?.module.forms() != [form] {
        return Err(Error::internal("the small case does not use it"));
    }
    let found = run(&with_library)?;
    let expected = run(&Machine::default().with_libraries(Libraries::default()))?;
    let worst = found
        .iter()
        .zip(&expected)
        .map(|(x, y)| distance(x, y))
        .fold(0.0, f64::max);
    Ok(match worst {
        f64::INFINITY => Err("it has NaNs or infinities where it should not, or lacks them".into()),
        _ if worst > tolerance => Err(format!("its results are off by {worst:.1e} of their size")),
        _ => Ok(()),
    })
}

/// The length of the difference, as a share of the length of `expected`. NaNs must be in the same
/// places.
fn distance(found: &[f64], expected: &[f64]) -> f64 {
    let mut difference = 0.0;
    let mut length = 0.0;
    for (x, y) in found
        .iter()
        .zip(expected)
        .filter(|(x, y)| !(x.is_nan() && y.is_nan()))
    {
        difference += (x - y) * (x - y);
        length += y * y;
    }
    if difference.is_finite() {
        (difference / length.max(1.0)).sqrt()
    } else {
        f64::INFINITY
    }
}

fn first_line(error: &Error) -> String {
    error
        .to_string()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned()
}
