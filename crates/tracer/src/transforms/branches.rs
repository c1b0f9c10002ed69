//! Choosing what to compute by a value that is known only when the program runs.

use super::leaves::{adopt, difference, yields_to};
use crate::trace::{self, Closed, attempt};
use crate::tree::{self, Structure};
use crate::{DType, Error, Result, Tensor, Tree};
use traxel_ir::{Op, Source};

/// Runs `on_true` or `on_false`, which must give the same types. They capture their operands.
///
/// Under `vmap` with a mapped condition both run, and each instance keeps its own result.
///
/// ```
/// use traxel::{Tensor, cond, jit};
///
/// let halve_or_negate = jit(|x: Tensor| cond(&x.greater(0), || &x / 2, || -&x));
/// assert_eq!(halve_or_negate.call(Tensor::scalar(6f32))?.item::<f32>()?, 3.0);
/// assert_eq!(halve_or_negate.call(Tensor::scalar(-6f32))?.item::<f32>()?, 6.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn cond<O: Tree>(condition: &Tensor, on_true: impl Fn() -> O, on_false: impl Fn() -> O) -> O {
    let index = attempt(&[condition], || {
        predicate("cond", condition).map(|()| condition.cast(DType::I32))
    });
    let name = |branch| format!("the {} branch", branch == 1);
    choose("cond", &index, &[&on_false, &on_true], name, &trace::here())
}

/// Runs the branch at `index`, which is clamped into range. All must give the same types.
///
/// ```
/// use traxel::{Tensor, switch};
///
/// let x = Tensor::scalar(3f32);
/// let y = switch(&Tensor::scalar(2), [&|| &x + 1, &|| &x * 2, &|| x.square()]);
/// assert_eq!(y.item::<f32>()?, 9.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn switch<O: Tree, const N: usize>(index: &Tensor, branches: [&dyn Fn() -> O; N]) -> O {
    const { assert!(N > 0, "switch needs at least one branch") };
    let index = attempt(&[index], || match index.dtype() {
        dtype if index.rank() > 0 || !dtype.is_integer() => Err(Error::mismatch(format!(
            "switch needs an integer scalar, but has {}",
            index.ty()
        ))
        .help("for an index for each element, use `vmap`; for a `bool`, use `cond`")),
        DType::U32 | DType::I64 | DType::U64 => {
            Ok(index.maximum(0).minimum(N as i32).cast(DType::I32))
        }
        _ => Ok(index.cast(DType::I32)),
    });
    choose(
        "switch",
        &index,
        &branches,
        |branch| format!("branch {branch}"),
        &trace::here(),
    )
}

pub(super) fn predicate(name: &str, condition: &Tensor) -> Result<()> {
    if condition.rank() == 0 && condition.dtype() == DType::Bool {
        return Ok(());
    }
    Err(Error::mismatch(format!(
        "{name} needs a condition of type bool[], but has {}",
        condition.ty()
    ))
    .help("compare a scalar, or reduce with `any(..)`; to choose by element, use `select`"))
}

fn choose<O: Tree>(
    name: &str,
    index: &Tensor,
    branches: &[&dyn Fn() -> O],
    label: impl Fn(usize) -> String,
    source: &Source,
) -> O {
    let traces: Vec<_> = branches
        .iter()
        .map(|f| trace::trace(|()| f(), &(), source))
        .collect();
    let widest = traces
        .iter()
        .fold(trace::stand_ins(&traces[0].0), |a, (b, _)| widen(a, b));
    let agreed = |(branch, (result, closed)): (usize, (O, Result<Closed>))| {
        let closed = closed?;
        if difference("", &widest, &result, |_, _| String::new()).is_none() {
            return Ok(closed);
        }
        let (result, closed) = trace::trace(|()| adopt(&widest, branches[branch]()), &(), source);
        let describe = |a: &_, b: &_| format!("is {b} in {}, but {a} in another", label(branch));
        difference("result", &widest, &result, describe).map_or(closed, |difference| {
            Err(
                Error::mismatch(format!("the branches of {name} give different types"))
                    .note(difference)
                    .help("cast or reshape them to agree"),
            )
        })
    };
    let results = index.check().and_then(|()| {
        let closed = traces
            .into_iter()
            .enumerate()
            .map(agreed)
            .collect::<Result<Vec<_>>>()?;
        let (captures, programs) = Closed::share_captures(&closed)?;
        let operands = [vec![index.clone()], captures].concat();
        let results = trace::apply_at(Op::Cond(programs), &operands, source)?;
        let results = trace::shaped_like(&widest, Ok(results));
        trace::keep_digits(&results, &operands, || {
            let wide = closed
                .iter()
                .map(Closed::in_f64)
                .collect::<Result<Vec<_>>>()?;
            trace::on_wide(Op::Cond(Closed::share_captures(&wide)?.1), &operands)
        });
        Ok(results)
    });
    results.unwrap_or_else(|error| tree::failed(&widest, error.at(source)))
}

/// `first`, with each weak leaf given way to the type of its counterpart.
fn widen<O: Tree>(first: O, second: &O) -> O {
    if Structure::of(&first) != Structure::of(second) {
        return first;
    }
    tree::zip(&first, second, |a, b| match yields_to(a, b.dtype()) {
        true => a
            .stand_in(|ty| ty.with_dtype(b.dtype()))
            .with_weak(b.is_weak()),
        false => a.clone(),
    })
}
