//! The way of a plan down to HLO. The order of the passes is:
//!
//! 1. Checks become results, since everything after may drop or reorder ops that give nothing.
//! 2. The program is simplified, and matmuls are hoisted out of scans.
//! 3. Maps become replicas, or regions that XLA's partitioner leaves alone.
//! 4. Collectives over hosts become calls, where XLA has none of its own. That needs replicas.
//! 5. `lowering` runs the passes for the target, and emits the module.

use crate::{Form, Plan};
use traxel_ir::{Builder, Call, CallKind, Check, Mesh, Op, Program, Result, Sharding, simplify};
use traxel_lowering::{Module, Options, Partitioning};
use traxel_transforms::{
    Link, check_nans, checks_as_results, exchange, hoist_products, hosts_in, on_rows, partition,
    replicate,
};

/// What is known of the machine that will run a module.
#[derive(Clone)]
pub struct Target {
    /// The platform, its kernels and its libraries.
    pub options: Options,
    /// Whether each op is to be checked for NaNs.
    pub debug_nans: bool,
    /// Whether XLA's own collectives reach the other hosts.
    pub spans_hosts: bool,
    /// How a program reaches the other hosts if XLA's collectives do not.
    pub link: Option<&'static dyn Link>,
}

/// A plan's module.
pub struct Lowered {
    /// The HLO.
    pub module: Module,
    /// The check whose operands follow the plan's results. With several instances, each operand
    /// has a row for each instance of this host.
    pub check: Option<Check>,
}

/// A program that is ready for `lowering`.
struct Prepared {
    program: Program,
    options: Options,
    check: Option<Check>,
}

/// Runs the rewrite `name` in a span of its own, which a profile shows.
pub fn rewriting<R>(name: &str, f: impl FnOnce() -> R) -> R {
    tracing::info_span!(target: "traxel", "rewrite", name).in_scope(f)
}

impl Plan {
    /// Its module for a target.
    pub fn lower(&self, target: &Target) -> Result<Lowered> {
        let Prepared {
            program,
            options,
            check,
        } = self.prepare(target)?;
        let mut donated = self.donated.clone();
        donated.resize(program.params().len(), false);
        let options = options.name(&self.name).donate(&donated);
        let _span = tracing::info_span!(target: "traxel", "lower", name = &*self.name).entered();
        Ok(Lowered {
            module: traxel_lowering::lower(&program, &options)?,
            check,
        })
    }

    /// Its program after the passes for a target.
    pub fn rewritten(&self, target: &Target) -> Result<Program> {
        let Prepared {
            program, options, ..
        } = self.prepare(target)?;
        options.rewrite(&program)
    }

    fn prepare(&self, target: &Target) -> Result<Prepared> {
        let (program, check) = self.with_checks_as_results()?;
        let program = optimized(&program)?;
        let mesh = &self.placement.mesh;
        let replicas = mesh.devices().len();
        let with_nans_checked = |program: Program| match target.debug_nans {
            true => check_nans(&program),
            false => Ok(program),
        };
        let with_calls_to_hosts = |program: Program| {
            if target.spans_hosts || hosts_in(&program).is_none() {
                return Ok(program);
            }
            rewriting("exchange", || exchange(&program, replicas, target.link))
        };

        let mut options = target.options.clone().replicas(replicas);
        let hosts;
        let program = match &self.placement.form {
            Form::Replicas { instances } => {
                let copies = replicas / instances.devices().len();
                let params = &self.placement.params;
                let program = rewriting("replicate", || {
                    replicate(&program, instances, copies, params)
                })?;
                hosts = hosts_in(&program);
                with_calls_to_hosts(with_nans_checked(program)?)?
            }
            Form::Partitioned => {
                options = options.partitioned(self.partitioning(&program, &mesh.local()));
                hosts = hosts_in(&program);
                let program = with_nans_checked(program)?;
                rewriting("partition", || {
                    partition(&program, mesh, &with_calls_to_hosts)
                })?
            }
        };
        if let Some(count) = hosts.filter(|_| target.spans_hosts) {
            options = options.hosts(count);
        }
        Ok(Prepared {
            program,
            options,
            check,
        })
    }

    fn with_checks_as_results(&self) -> Result<(Program, Option<Check>)> {
        let Some((program, check)) = checks_as_results(&self.program)? else {
            return Ok((self.program.clone(), None));
        };
        if self.instances() == 1 {
            return Ok((program, Some(check)));
        }
        let mut are_rows = vec![false; self.program.results().len()];
        are_rows.resize(program.results().len(), true);
        let program = on_rows(&program, &vec![false; program.params().len()], &are_rows)?;
        Ok((program, Some(check)))
    }

    /// What is known of `program`'s layout on this host's devices before XLA sees it.
    fn partitioning(&self, program: &Program, local: &Mesh) -> Partitioning {
        let params: Vec<_> = self
            .placement
            .params
            .iter()
            .map(|it| it.on(local))
            .collect();
        let origins = Builder::from(program.clone());
        let mut results = Vec::new();
        for (index, &result) in program.results().iter().enumerate() {
            let pinned = self.placement.results.get(index).and_then(Option::as_ref);
            let as_param = program.params().iter().position(|&param| param == result);
            let constrained = origins
                .origin(result)
                .and_then(|(op, _)| constraint(op, program.ty(result).rank()));
            let known = pinned
                .or(as_param.map(|index| &params[index]))
                .or(constrained);
            results.push(known.map(|sharding| sharding.on(local)));
        }
        Partitioning { params, results }
    }
}

/// The passes that every target has.
pub(crate) fn optimized(program: &Program) -> Result<Program> {
    let program = rewriting("simplify", || simplify(program));
    rewriting("hoist", || hoist_products(&program))
}

/// The sharding that `op` gives to all the axes of its result, if it is a constraint.
fn constraint(op: &Op, result_rank: usize) -> Option<&Sharding> {
    let Op::Call(Call {
        kind: CallKind::Sharded { sharding, rank },
        ..
    }) = op
    else {
        return None;
    };
    (*rank == result_rank).then_some(sharding)
}
