//! Asks XLA what it can tell of a plan, for the compiler's explanation of it.

use super::backend::{client, is_at_hand};
use super::{Compiled, Machine, Plan};
use crate::Result;
use traxel_compiler::explain::{Explanation, Param, XlaFacts};

/// `results` are the paths of the results.
pub(crate) fn explain(
    plan: &Plan,
    machine: &Machine,
    params: &[Param],
    results: Vec<String>,
) -> Result<Explanation> {
    let mut facts = XlaFacts {
        gpu: machine.gpu,
        ..XlaFacts::default()
    };
    if machine.gpu.is_some() {
        let (peak_bytes, module) = machine.planned(plan)?;
        facts.peak_bytes = Some(peak_bytes);
        facts.module = module;
    } else if is_at_hand() && has_devices(plan)? {
        let compiled = Compiled::new(plan)?;
        facts.peak_bytes = compiled.peak_bytes();
        if plan.placement.mesh.devices().len() > 1 {
            facts.module = Some(machine.optimized_module(plan)?);
        }
        for (path, (ty, sharding)) in results.into_iter().zip(compiled.results()) {
            facts
                .results
                .extend(sharding.map(|sharding| (path, ty.clone(), sharding.clone())));
        }
    }
    plan.explain(&machine.target(plan)?, params, facts)
}

fn has_devices(plan: &Plan) -> Result<bool> {
    let available = client()?.devices().len();
    Ok(plan
        .placement
        .mesh
        .devices()
        .iter()
        .all(|&device| device < available))
}
