//! What a program will cost, told by the user's own source lines, without running it.
//!
//! Only this file knows of plans and of the client. It gathers the facts, and the other files are
//! functions of those.

mod analysis;
mod collectives;
mod cost;
mod explanation;
mod live;
mod pools;
mod report;
mod traps;

pub(crate) use analysis::Param;
pub use explanation::{CollectiveCost, Explanation, LineCost, LiveBuffer, ShardedArray};

use crate::run::{self, Compiled, Plan, show_bytes};
use crate::{Gpu, Result};
use analysis::{Facts, Output};

pub(crate) fn flops(plan: &Plan) -> u64 {
    analysis::flops(&plan.in_primitives(), plan.instances())
}

/// `results` are the paths of the results.
pub(crate) fn explain(plan: &Plan, params: &[Param], results: &[String]) -> Result<Explanation> {
    let rewritten = plan.rewritten()?;
    let devices = plan.devices_needed()?;
    let mut compiled = None;
    let mut planned_bytes = None;
    let mut module = None;
    if let Some(gpu) = plan.gpu {
        let (bytes, optimized) = plan.planned_on(gpu)?;
        planned_bytes = Some(bytes);
        module = optimized;
    } else if run::is_at_hand() && plan.has_devices()? {
        planned_bytes = compiled.insert(Compiled::new(plan)?).peak_bytes();
        if devices > 1 {
            module = Some(plan.optimized_module()?);
        }
    }
    let results = results.iter().zip(compiled.iter().flat_map(Compiled::results));
    let results = results.map(|(path, (ty, sharding))| Output { path, ty, sharding }).collect();
    Ok(analysis::explain(&Facts {
        program: &plan.in_primitives(),
        rewritten: &rewritten,
        instances: plan.instances(),
        params,
        donated: &plan.donated,
        shardings: &plan.shardings,
        results,
        mesh: plan.mesh(),
        devices,
        gpu: plan.gpu,
        exchanges_by_mpi: plan.calls_out()?,
        planned_bytes,
        module,
    }))
}
