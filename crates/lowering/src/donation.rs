//! Pairs donated parameters with the results that take over their memory.

use crate::Partitioning;
use crate::hlo::Alias;
use std::collections::{HashMap, VecDeque};
use traxel_ir::{Error, Program, Result, Type};

/// Gives the n-th donated parameter of a type to the n-th result of that type, so that state
/// which comes back in the order it went in is updated in place. On a mesh the result takes the
/// parameter's sharding, and one that has its own pairs only with its like.
pub(crate) fn aliases(
    program: &Program,
    donate: &[bool],
    mut partitioning: Option<&mut Partitioning>,
) -> Result<Vec<Alias>> {
    let params = program.params();
    if !donate.is_empty() && donate.len() != params.len() {
        let flags = donate.len();
        let params = params.len();
        return Err(Error::internal(format!(
            "{flags} donation flags for {params} parameters"
        )));
    }
    let mut waiting: HashMap<&Type, VecDeque<usize>> = HashMap::new();
    for parameter in (0..donate.len()).filter(|&i| donate[i]) {
        waiting
            .entry(program.ty(params[parameter]))
            .or_default()
            .push_back(parameter);
    }
    let alias = |(result, &var): (usize, _)| {
        let waiting = waiting.get_mut(program.ty(var))?;
        let Some(Partitioning { params, results }) = &mut partitioning else {
            return Some(Alias {
                result,
                parameter: waiting.pop_front()?,
            });
        };
        let suits = |&it: &usize| {
            results[result]
                .as_ref()
                .is_none_or(|own| *own == params[it])
        };
        let parameter = waiting.remove(waiting.iter().position(suits)?)?;
        results[result] = Some(params[parameter].clone());
        Some(Alias { result, parameter })
    };
    Ok(program
        .results()
        .iter()
        .enumerate()
        .filter_map(alias)
        .collect())
}
