//! The rewrites from `Program` to `Program` that come before emission, and which target gets which.

mod counted_loops;
mod empty_arrays;
mod fences;
mod forward_convolutions;
mod functions;
mod gathered_extremes;
mod joined_pads;
mod long_sums;
mod loops_of_bits;
mod matmul;
mod patch_products;
mod pointwise_products;
mod unrounded_moves;
mod widen_halves;
mod wrapping_integers;

use crate::{Kernels, Libraries, Options, Target, Workaround, registry};
use traxel_ir::{Builder, Op, Program, Result, Var, verify};

/// Adds what stands for an instruction and gives its results, or gives `None` to keep it.
type Rule = fn(&mut Builder, &Op, &[Var]) -> Option<Vec<Var>>;

#[derive(Clone, Debug)]
enum Rewrite {
    EachOp(Rule),
    Whole(fn(&Program) -> Result<Program>),
    Kernels(&'static [registry::Rule], Libraries),
}

/// A named rewrite that keeps a program's signature and, up to rounding, its results.
#[derive(Clone, Debug)]
pub struct Pass {
    name: &'static str,
    rewrite: Rewrite,
    /// Which kernels there are. It leaves the convolutions that go to one as they are.
    native: Kernels,
}

impl Pass {
    /// What it is called.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Rewrites a program that the target's earlier passes have been through.
    pub fn run(&self, program: &Program) -> Result<Program> {
        let rule = match &self.rewrite {
            Rewrite::EachOp(rule) => rule,
            Rewrite::Whole(rewrite) => return rewrite(program),
            Rewrite::Kernels(rules, libraries) => {
                return registry::select(program, rules, self.native, libraries);
            }
        };
        program.rewrite(&mut |b, op, args| {
            if let Op::Conv(conv) = op
                && registry::covers(self.native, conv, b.ty(args[0]).dtype)
            {
                return Ok(None);
            }
            Ok(rule(b, op, args))
        })
    }
}

macro_rules! pass {
    ($module:ident :: $rule:ident) => {
        pass!($rule, Rewrite::EachOp($module::$rule))
    };
    ($module:ident) => {
        pass!($module, Rewrite::EachOp($module::rule))
    };
    ($module:ident, $rewrite:expr) => {
        Pass { name: stringify!($module), rewrite: $rewrite, native: Kernels::Off }
    };
}

impl Options {
    /// `program` after all the [passes](Options::passes).
    pub fn rewrite(&self, program: &Program) -> Result<Program> {
        let mut rewritten = None;
        for pass in self.passes() {
            rewritten = Some(pass.run(rewritten.as_ref().unwrap_or(program))?);
        }
        let program = rewritten.unwrap_or_else(|| program.clone());
        verify(&program).map(|()| program)
    }

    /// The rewrites that [`lower`](crate::lower) applies with these options, in order.
    pub fn passes(&self) -> Vec<Pass> {
        use Workaround::*;
        let on_cpu = self.target == Target::Cpu;
        let halves = if on_cpu { widen_halves::on_cpu } else { widen_halves::rule };
        let quotients = if on_cpu { fences::true_quotients } else { fences::true_quotients_on_gpu };
        let form = |pass| (on_cpu, Pass { native: self.native(), ..pass });
        let kernels =
            pass!(kernels, Rewrite::Kernels(registry::rules(self), self.libraries.clone()));
        let all = [
            (!on_cpu, pass!(counted_loops)),
            (self.uses(EmptyArrays), pass!(empty_arrays)),
            (self.uses(GatheredExtremes), pass!(gathered_extremes)),
            (self.uses(WrappingIntegers), pass!(wrapping_integers)),
            (self.uses(SaturatedErf), pass!(functions::saturated_erf)),
            (self.uses(PreciseLog1p), pass!(functions::precise_log1p)),
            (self.uses(ZeroAngles), pass!(functions::zero_angles)),
            (self.uses(WideHalves), pass!(widen_halves, Rewrite::EachOp(halves))),
            (on_cpu, pass!(joined_pads)),
            (on_cpu, pass!(pointwise_products)),
            form(pass!(forward_convolutions)),
            form(pass!(patch_products)),
            (self.uses(LongSums), pass!(long_sums)),
            (true, Pass { native: self.native(), ..kernels }),
            (self.uses(RoundedShifts), pass!(fences::rounded_shifts)),
            (self.native() != Kernels::Off, pass!(fusion, Rewrite::Whole(registry::fuse))),
            (
                self.uses(ShardedNans) && self.partitioning.is_some(),
                pass!(gathered_extremes::sharded_nans),
            ),
            (self.uses(KeptOrder), pass!(fences::kept_order)),
            (self.uses(TrueQuotients), pass!(true_quotients, Rewrite::EachOp(quotients))),
            (
                on_cpu && self.uses(UnroundedMoves),
                pass!(unrounded_moves, Rewrite::Whole(unrounded_moves::rewrite)),
            ),
            (on_cpu, pass!(loops_of_bits)),
        ];
        all.into_iter().filter_map(|(is_used, pass)| is_used.then_some(pass)).collect()
    }
}
