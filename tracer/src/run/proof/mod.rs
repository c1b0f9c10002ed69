//! Proves each form of a GPU's libraries on the user's device, before a program relies on it.
//!
//! A small case runs once with the library and once as plain ops, and the results are compared. The
//! verdict is kept in the compile cache, by device and by library version. A form that fails gives
//! way to its body.

#[cfg(test)]
mod tests;
mod trials;

use super::backend::{client, from_runtime, libraries};
use super::{Compiled, Plan};
use crate::trace::{self, Context};
use crate::{Error, Precision, Result, Tensor, with_precision};
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};
use traxel_ir::Form;
use traxel_lowering::{Libraries, Module};
use trials::Trial;

/// Why a form cannot be used, if it cannot.
type Verdict = Result<(), String>;

/// The plan's module, in which only proven forms call a library.
pub(super) fn lower(plan: &Plan) -> Result<Module> {
    let mut module = plan.lower()?;
    let mut declined = Vec::new();
    // A body can have forms of its own.
    while plan.libraries.is_none() {
        let failed = Vec::from_iter(module.forms().iter().copied().filter(|&it| !is_proven(it)));
        if failed.is_empty() {
            break;
        }
        declined.extend(failed);
        let libraries = Libraries { declined: declined.clone(), ..libraries(None) };
        module = Plan { libraries: Some(libraries), ..plan.clone() }.lower()?;
    }
    Ok(module)
}

/// A library may refuse at the real size what it took at a small one.
pub(super) fn may_be_to_blame(plan: &Plan, module: &Module) -> bool {
    plan.libraries.is_none() && !module.forms().is_empty()
}

/// Compiles a plan again, which has failed to with libraries.
pub(super) fn without_libraries(plan: &Plan, failure: Error) -> Result<Compiled> {
    let compiled = Compiled::new(&Plan { libraries: Some(Libraries::default()), ..plan.clone() })?;
    eprintln!(
        "note: `{}` does not compile with cuDNN or cuSOLVER, so it runs as plain ops, which is slower: {}",
        plan.name,
        first_line(&failure)
    );
    Ok(compiled)
}

fn is_proven(form: Form) -> bool {
    static VERDICTS: LazyLock<Mutex<HashMap<Form, bool>>> = LazyLock::new(Mutex::default);
    let mut verdicts = VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
    *verdicts.entry(form).or_insert_with(|| {
        let verdict = verdict(form).unwrap_or_else(|error| Err(first_line(&error)));
        let report = |cause: &String| {
            eprintln!("note: {form} failed its check on this GPU, so plain ops run in its place, which is slower: {cause}");
        };
        verdict.inspect_err(report).is_ok()
    })
}

/// The outer error is one that says nothing lasting of the library, and so is not kept.
fn verdict(form: Form) -> Result<Verdict> {
    let client = client()?;
    // cuDNN's version is a part of what the client's cache goes by.
    let version = match form {
        Form::Attention { .. } => None,
        Form::Factorisation { .. } => Some(client.load_cusolver().map_err(from_runtime)?),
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
    let Trial { program, operands, tolerance } = Trial::of(form)?;
    let plan =
        |libraries| Plan { libraries: Some(libraries), ..Plan::new("trial", program.clone()) };
    let run = |plan: &Plan| -> Result<Vec<Vec<f64>>> {
        Compiled::new(plan)?.run(&operands)?.iter().map(Tensor::to_vec).collect()
    };
    let with_library = plan(Libraries { on_trial: Some(form), ..libraries(None) });
    if with_library.lower()?.forms() != [form] {
        return Err(Error::internal("the small case does not use it"));
    }
    let expected = run(&plan(Libraries::default()))?;
    let found = match run(&with_library) {
        Ok(found) => found,
        Err(error) if error.to_string().to_lowercase().contains("memory") => return Err(error),
        Err(error) => return Ok(Err(first_line(&error))),
    };
    let worst = found.iter().zip(&expected).map(|(x, y)| distance(x, y)).fold(0.0, f64::max);
    Ok(match worst {
        f64::INFINITY => Err("it has NaNs or infinities where it should not, or lacks them".into()),
        _ if worst > tolerance => Err(format!("its results are off by {worst:.1e} of their size")),
        _ => Ok(()),
    })
}

/// The length of the difference, as a share of the length of `expected`. NaNs must be in the same places.
fn distance(found: &[f64], expected: &[f64]) -> f64 {
    let (mut difference, mut length) = (0.0, 0.0);
    for (x, y) in found.iter().zip(expected).filter(|(x, y)| !(x.is_nan() && y.is_nan())) {
        difference += (x - y) * (x - y);
        length += y * y;
    }
    if difference.is_finite() { (difference / length.max(1.0)).sqrt() } else { f64::INFINITY }
}

fn first_line(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
