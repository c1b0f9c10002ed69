//! Reverse mode: forward mode, split into a known and a linear part, with the latter transposed.

use crate::flags::{check_floats, count, keep_results, pick};
use crate::jvp::jvp_of;
use crate::split::{Split, split};
use crate::transpose::{Operand, transpose};
use traxel_ir::{Error, Program, Result, prune};

/// The two passes of reverse mode.
#[derive(Clone, Debug)]
pub struct Vjp {
    /// `(params...) -> (results..., residuals...)`.
    pub forward: Program,
    /// `(residuals..., a cotangent for each chosen result) -> (one for each chosen parameter)`.
    pub backward: Program,
}

/// Differentiates the results flagged in `of` by the parameters flagged in `wrt`, in reverse mode.
pub fn vjp(program: &Program, wrt: &[bool], of: &[bool]) -> Result<Vjp> {
    check_floats(of, &program.result_types(), "result")?;
    let results = of.len();
    let tangents = count(of, true);
    let both = jvp_of(program, wrt, of)?;

    let last = |known: usize, linear: usize| [vec![false; known], vec![true; linear]].concat();
    let linear_results = last(results, tangents);
    let parts = split(&both, &last(wrt.len(), count(wrt, true)), &linear_results)?;
    let Split {
        known,
        unknown,
        unknown_results,
        residuals,
    } = parts;
    if unknown_results != linear_results {
        return Err(
            Error::mismatch("a custom derivative's result uses its tangents").help(
                "in the rule given to `custom_jvp`, compute the result from the operands alone",
            ),
        );
    }

    let types = unknown.param_types();
    let params = [&types[..residuals], &unknown.result_types()].concat();
    let backward = Program::build(params, |b, params| {
        let (kept, cotangents) = params.split_at(residuals);
        let mut operands: Vec<_> = kept.iter().copied().map(Operand::Known).collect();
        operands.resize(types.len(), Operand::Linear(None));
        let sums = transpose(b, &unknown, operands, cotangents.iter().copied().map(Some))?;
        let sums = sums.into_iter().zip(&types).skip(residuals);
        Ok(sums
            .map(|(sum, ty)| sum.unwrap_or_else(|| b.full(ty, 0)))
            .collect())
    })?;

    let (pruned, used) = prune(&backward, &vec![true; backward.results().len()]);
    let passed = [&used[..residuals], &vec![true; tangents]].concat();
    let backward = Program::build(pick(&backward.param_types(), &passed, true), |b, params| {
        Ok(b.inline(&pruned, &pick(params, &pick(&used, &passed, true), true)))
    })?;
    let forward = keep_results(&known, &[&vec![true; results], &used[..residuals]].concat())?;
    Ok(Vjp { forward, backward })
}
