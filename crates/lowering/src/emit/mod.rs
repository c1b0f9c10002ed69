//! Turns each IR instruction into HLO instructions. Only some workarounds, precisions
//! and the forms of sorts and small loops depend on the target.

mod barriers;
mod builder;
mod callbacks;
mod collectives;
mod control;
mod convolution;
mod elementwise;
mod fourier;
mod indexing;
mod kernels;
mod libraries;
mod linalg;
mod ordering;
mod products;
mod reductions;
mod sharding;
mod small_loops;
mod stacking;

use crate::Options;
use crate::hlo::{Attribute, Emitted, HostSide, Id, Origin, Shape, Tiles};
use barriers::Barriers;
use builder::Emitter;
use stacking::Stacks;
use traxel_ir::{BinaryOp, Error, Op, Program, Result, Type};

pub(crate) fn computations(program: &Program, options: &Options) -> Result<Emitted> {
    if options.replicas == 0 {
        return Err(Error::internal("a module needs at least one replica"));
    }
    let mut emitter = Emitter::new(options.clone());
    let effects = program.has_effects();
    let params = program
        .param_types()
        .into_iter()
        .chain(effects.then(callbacks::ticket_type));
    emitter.computation("main", params.map(Shape::from), |e, params| {
        if let Some(partitioning) = &options.partitioning {
            for (number, &x) in params.iter().enumerate() {
                e.lay_out(
                    x,
                    sharding::tiles(partitioning.params.get(number), e.ty(x).rank()),
                );
            }
        }
        let params = e.take_ticket(params.into(), effects);
        let results = e.inline(program, &params)?;
        // The runtime knows the ticket by the calls, and a scan of no steps emits none.
        if effects && e.callbacks.is_empty() {
            e.idle_callback()?;
        }
        let results = e.add_ticket(&results, effects);
        let root = e.tuple(&results);
        if let Some(partitioning) = options
            .partitioning
            .as_ref()
            .filter(|_| !results.is_empty())
        {
            let given = partitioning
                .results
                .iter()
                .map(Option::as_ref)
                .chain([None]);
            let tiles = results
                .iter()
                .zip(given)
                .map(|(&y, it)| sharding::tiles(it, e.ty(y).rank()));
            e.lay_out(root, Tiles::Tuple(tiles.collect()));
        }
        Ok(root)
    })?;
    Ok(emitter.finish())
}

impl Emitter {
    /// Adds `program`'s instructions to the current computation, and gives its results.
    fn inline(&mut self, program: &Program, args: &[Id]) -> Result<Vec<Id>> {
        self.inline_with(program, args, None)
    }

    /// As [`Emitter::inline`], for a scan's body if there are `stacks`.
    fn inline_with(
        &mut self,
        program: &Program,
        args: &[Id],
        mut stacks: Option<&mut Stacks>,
    ) -> Result<Vec<Id>> {
        let outer = self.origin.clone();
        let mut barriers = Barriers::of(program, self);
        let results = program.evaluate(args.iter().copied(), |instruction, mut args| {
            let source = &instruction.source;
            let mut shown = source.clone();
            if !self.options.has_lines {
                shown.location = None;
            }
            self.origin = Some(Origin {
                op: instruction.op.name(),
                source: shown,
            });
            let types = program.types(&instruction.results);
            if let Some(stacks) = &mut stacks
                && let Some(results) = self.kernel_in_step(stacks, instruction, &args, &types)
            {
                return Ok(results);
            }
            barriers.before(self, instruction, &mut args)?;
            let results = self.op(&instruction.op, &args, &types);
            let mut results = results.map_err(|error| error.at(source))?;
            barriers.after(self, instruction, &mut results)?;
            Ok(results)
        });
        self.origin = outer;
        results
    }

    fn op(&mut self, op: &Op, args: &[Id], types: &[Type]) -> Result<Vec<Id>> {
        let ty = || types[0].clone();
        let result = match op {
            Op::Constant(literal) => self.constant(literal.clone()),
            Op::Iota { axis, .. } => self.add("iota", ty(), &[], [Attribute::IotaDimension(*axis)]),

            Op::Unary(op) => self.unary(*op, args[0]),
            Op::Binary(BinaryOp::Div) if ty().dtype.is_integer() => self.quotient(args[0], args[1]),
            Op::Binary(op) => self.binary(*op, args[0], args[1]),
            Op::Compare(op) => self.compare(*op, args[0], args[1]),
            Op::Select => self.add("select", ty(), args, []),
            Op::Convert(_) => self.add("convert", ty(), args, []),
            Op::Complex | Op::Real | Op::Imag => self.add(op.name(), ty(), args, []),
            Op::Bitcast(_) => self.add("bitcast-convert", ty(), args, []),
            Op::StopGradient => args[0],

            Op::Broadcast { axes, .. } => self.along("broadcast", ty(), args, axes),
            Op::Reshape(shape) => self.reshape(args[0], shape),
            Op::Transpose(permutation) => self.transpose(args[0], permutation),
            Op::Reverse(axes) => self.along("reverse", ty(), args, axes),
            Op::Slice(ranges) => {
                let x = self.before_slice(args[0], ranges);
                self.slice(x, ranges)
            }
            Op::Pad(padding) => self.pad(args[0], args[1], padding, ty()),
            Op::Concat(axis) => self.along("concatenate", ty(), args, &[*axis]),
            Op::Gather { axes, sizes } => self.gather(args[0], args[1], axes, sizes, ty()),
            Op::Scatter { op, axes } => self.scatter(*op, args[0], args[1], args[2], axes)?,

            Op::Reduce { op, axes } => self.reduce(*op, args[0], axes, ty())?,
            Op::Pool { op, windows } => self.pool(*op, args[0], windows, ty())?,
            Op::Dot(dot) => self.dot(dot, [args[0], args[1]], ty()),
            Op::Conv(conv) => self.convolution(conv, args[0], args[1], ty())?,
            Op::Fft(fft) => self.fft(fft, args[0], ty())?,
            Op::Collective { op, axis } => self.collective(op, axis, args, ty())?,

            Op::Sort(axis) => return self.sort(*axis, args),
            Op::Scan(it) => {
                return self.in_loop(op, |e, is_small| e.scan(it, is_small, args, types));
            }
            Op::While(it) => {
                return self.in_loop(op, |e, is_small| e.while_loop(it, is_small, args));
            }
            Op::Cond(branches) => return self.cond(branches, args[0], &args[1..], types),
            Op::Call(call) => return self.call(call, args, types),
            Op::Checkpoint(checkpoint) => return self.checkpoint(checkpoint, args),
            Op::Custom(custom) => return self.inline(&custom.primal, args),
            Op::CustomLinear(_) => {
                return Err(
                    Error::unsupported("forward mode through a custom_vjp function")
                        .help("define it with `custom_jvp`, or use reverse mode (`grad`, `vjp`)"),
                );
            }
            Op::Callback(callback) => return Ok(self.callback(callback, args)),
            Op::Host(host) => return Ok(self.call_host(HostSide::Op(host.clone()), args, types)),
            Op::Check(_) | Op::Pmap(_) => {
                let title = format!("a {} was left in a program to lower", op.name());
                return Err(Error::internal(title));
            }
        };
        Ok(vec![result])
    }
}
