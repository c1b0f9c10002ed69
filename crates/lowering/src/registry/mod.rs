//! Which ops go to a kernel, and what it is told: one of `traxel_kernels` on the CPU, and on an
//! accelerator one that XLA brings, or a library's.
//!
//! A kernel is a barrier to XLA's fusion, so each rule declines what is too small to gain.

mod attention;
mod convolutions;
mod cudnn;
mod cusolver;
mod fusion;
mod libraries;
mod linalg;
mod masks;
mod ordering;
mod products;
mod quantized;
mod reductions;
mod transposes;
mod view;

pub use convolutions::Kernels;
pub(crate) use convolutions::covers;
pub(crate) use fusion::fuse;
pub use libraries::Libraries;

use crate::{Options, Target};
use std::sync::Arc;
use traxel_ir::{
    Builder, Call, CallKind, DType, Host, KernelCall, Op, Program, Result, Var, remove_dead_code,
    simplify,
};
use traxel_kernels::Kernel;

/// An instruction with no empty operand, for a rule to replace or decline.
pub(crate) struct Site<'a> {
    b: &'a mut Builder,
    op: &'a Op,
    args: &'a [Var],
    kernels: Kernels,
    libraries: &'a Libraries,
}

pub(crate) type Rule = fn(&mut Site) -> Option<Vec<Var>>;

/// The CPU's.
const RULES: &[Rule] = &[
    attention::attention,
    convolutions::convolution,
    linalg::fourier,
    linalg::routine,
    ordering::sort,
    ordering::top_k,
    products::product,
    products::ragged,
    quantized::product,
    quantized::apart,
    reductions::add_rows,
    reductions::pool_gradient,
    reductions::running,
];

/// The first that accepts an instruction replaces it.
pub(crate) fn rules(options: &Options) -> &'static [Rule] {
    match options.target {
        // XLA would gather the operands of a kernel that it cannot cut up, so those are left out.
        Target::Gpu if options.partitioning.is_some() => {
            &[cudnn::attention, linalg::xla_form, layout, quantized::apart]
        }
        _ if options.partitioning.is_some() => &[linalg::xla_form, layout, quantized::apart],
        Target::Cpu if options.kernels == Kernels::Off => &[linalg::xla_form, quantized::apart],
        Target::Cpu => RULES,
        Target::Gpu => &[
            cudnn::attention,
            cusolver::factorisation,
            linalg::xla_form,
            ordering::xla_top_k,
            quantized::apart,
        ],
        Target::Tpu => &[linalg::xla_form, ordering::xla_top_k, quantized::apart],
    }
}

fn layout(site: &mut Site) -> Option<Vec<Var>> {
    matches!(site.kind()?, CallKind::Sharded { .. })
        .then(|| site.b.apply(site.op.clone(), site.args))
}

/// `program` with a kernel's call for each instruction that has one, and any other call inlined.
pub(crate) fn select(
    program: &Program,
    rules: &[Rule],
    kernels: Kernels,
    libraries: &Libraries,
) -> Result<Program> {
    let mut inlined = false;
    let mut selected = false;
    let mut choose = |b: &mut Builder, op: &Op, args: &[Var]| {
        let is_open = args.iter().all(|&x| b.ty(x).count() > 0);
        let mut site = Site {
            b,
            op,
            args,
            kernels,
            libraries,
        };
        let results = rules
            .iter()
            .filter(|_| is_open)
            .find_map(|rule| rule(&mut site));
        selected |= results.is_some();
        results
    };
    // Calls come first, so that the ops of a body that is declined can merge with those around it.
    let mut program = program.rewrite(&mut |b, op, args| {
        let Op::Call(call) = op else { return Ok(None) };
        if let CallKind::Manual(_) = call.kind {
            return Ok(None);
        }
        let results = choose(b, op, args);
        inlined |= results.is_none();
        Ok(results.or_else(|| Some(b.inline(&call.body, args))))
    })?;
    if inlined {
        program = simplify(&program);
    }
    program = program.rewrite(&mut |b, op, args| {
        // A user's own kernel is never declined.
        if let Op::Host(host) = op {
            let ordered = Host {
                is_ordered: true,
                ..host.clone()
            };
            return Ok(Some(b.apply(Op::Host(ordered), args)));
        }
        Ok(if let Op::Call(_) = op {
            None
        } else {
            choose(b, op, args)
        })
    })?;
    Ok(if selected {
        remove_dead_code(&program)
    } else {
        program
    })
}

impl Site<'_> {
    fn kind(&self) -> Option<&CallKind> {
        if let Op::Call(call) = self.op {
            Some(&call.kind)
        } else {
            None
        }
    }

    /// The first operand's shape, if that is an `f32` of at least so many elements.
    fn floats(&self, least: usize) -> Option<traxel_ir::Dims> {
        let ty = self.b.ty(*self.args.first()?);
        (ty.dtype == DType::F32 && ty.count() >= least).then(|| ty.shape.clone())
    }

    /// The instruction as a kernel's call on `inputs`, from which its operands come.
    fn call<K: Kernel>(&mut self, kernel: K, inputs: &[Var]) -> Option<Vec<Var>> {
        let results = self.b.apply(self.op.clone(), self.args);
        Some(self.call_for(kernel, inputs, &results))
    }

    /// A kernel's call that gives `results` from `inputs`. What lies between becomes its body.
    fn call_for<K: Kernel>(&mut self, kernel: K, inputs: &[Var], results: &[Var]) -> Vec<Var> {
        let body = self.b.extract(inputs, results);
        self.b.apply(call_of(kernel, body), inputs)
    }
}

fn call_of<K: Kernel>(kernel: K, body: Program) -> Op {
    Op::Call(Call {
        name: K::NAME,
        kind: CallKind::Kernel(Arc::new(KernelCall {
            settings: kernel.encode(),
            overwrites: Vec::new(),
        })),
        body: body.into(),
    })
}
