//! The rewrites from `Program` to `Program` that come before emission, and their order.
//!
//! There are three kinds. Without one of the `fixes`, XLA gives a wrong result or refuses the
//! module. The `fast_forms` only make it faster. The `kernels` take work away from it.

mod fast_forms;
mod fixes;
mod kernels;

use crate::{Kernels, Libraries, Options, registry};
use std::borrow::Cow;
use traxel_ir::{Builder, Op, Program, Result, Var, verify};

impl Options {
    /// The rewrites that [`lower`](crate::lower) applies with these options, in order.
    ///
    /// The order matters because a pass sees only the ops that are there when it runs. It must
    /// follow whatever makes the ops that it looks for, and precede whatever hides them.
    pub fn passes(&self) -> Vec<Pass> {
        [
            // A loop's counter is recognised in the ops as they were written.
            fast_forms::of_loops(self),
            // It starts from a convolution's own result, which the next passes convert or replace.
            fast_forms::of_layouts(self),
            // Later passes rely on these: no op computes on an empty array, and on the CPU a
            // product or a convolution of 16-bit floats is one of `f32`, which the kernels take.
            fixes::of_single_ops(self),
            // These turn convolutions into products, which the next two then treat as any other.
            fast_forms::of_pads_and_convolutions(self),
            // A long product is split while it is still a `dot`, and its parts can go to a kernel.
            fixes::of_long_sums(self),
            // No pass looks inside a kernel's call, so its ops must be final by here. Every other
            // call is inlined, which shows the next two passes the ops of a softmax or a norm.
            kernels::for_ops_and_calls(self),
            // This finds a subtraction by the reduction behind it, which fusion would hide.
            fixes::of_shifts(self),
            // It takes what no kernel of its own has taken.
            kernels::for_loops(self),
            // Only what is left to XLA needs these, and a kernel would pay for their extra ops.
            fixes::of_what_xla_compiles(self),
            // This turns `bf16` into `u16`, in which no pass above would recognise a float.
            fast_forms::of_stored_arrays(self),
        ]
        .concat()
    }

    /// `program` after all the [passes](Options::passes).
    pub fn rewrite(&self, program: &Program) -> Result<Program> {
        let mut program = Cow::Borrowed(program);
        for pass in self.passes() {
            program = Cow::Owned(pass.run(&program)?);
        }
        verify(&program)?;
        Ok(program.into_owned())
    }
}

/// Adds what stands for an instruction and gives its results, or gives `None` to keep it.
type Rule = fn(&mut Builder, &Op, &[Var]) -> Option<Vec<Var>>;

#[derive(Clone, Debug)]
enum Rewrite {
    /// A rule for each instruction, at any depth.
    EachOp(Rule),
    /// A rule for each convolution that none of these kernels will take.
    OtherConvolutions(Rule, Kernels),
    /// A function of the whole program.
    Whole(fn(&Program) -> Result<Program>),
    /// Fusion, with a flag for each parameter that is donated.
    Fusion(Vec<bool>),
    /// The registry's rules, with what they may choose from.
    Registry(&'static [registry::Rule], Kernels, Libraries),
}

/// A named rewrite that keeps a program's signature and, up to rounding, its results.
#[derive(Clone, Debug)]
pub struct Pass {
    name: &'static str,
    rewrite: Rewrite,
}

impl Pass {
    fn each_op(name: &'static str, rule: Rule) -> Pass {
        Pass {
            name,
            rewrite: Rewrite::EachOp(rule),
        }
    }

    fn whole(name: &'static str, rewrite: fn(&Program) -> Result<Program>) -> Pass {
        Pass {
            name,
            rewrite: Rewrite::Whole(rewrite),
        }
    }

    /// What it is called.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Rewrites a program that the target's earlier passes have been through.
    pub fn run(&self, program: &Program) -> Result<Program> {
        match self.rewrite {
            Rewrite::EachOp(rule) => program.rewrite(&mut |b, op, args| Ok(rule(b, op, args))),
            Rewrite::OtherConvolutions(rule, kernels) => program.rewrite(&mut |b, op, args| {
                let Op::Conv(conv) = op else { return Ok(None) };
                let has_kernel = registry::covers(kernels, conv, b.ty(args[0]).dtype);
                Ok(if has_kernel { None } else { rule(b, op, args) })
            }),
            Rewrite::Whole(rewrite) => rewrite(program),
            Rewrite::Fusion(ref donate) => registry::fuse(program, donate),
            Rewrite::Registry(rules, kernels, ref libraries) => {
                registry::select(program, rules, kernels, libraries)
            }
        }
    }
}
