//! Random stacks of transforms over random programs.
//!
//! Each layer is checked against the interpreter's run of the program below it: `vmap` by a loop,
//! derivatives by finite differences. So a failure names the layer that is wrong.

use crate::random::{axis_i, seeds};
use crate::support::*;
use std::sync::Arc;
use traxel_ir::testing::{Options, Rng, assert_close, random_program};
use traxel_ir::*;
use traxel_transforms::{jvp, vjp, vmap};

#[derive(Clone, Copy, Debug)]
enum Layer {
    Jvp,
    Grad,
    Vmap,
    Pmap,
    Scan,
    Checkpoint,
}

const LAYERS: [Layer; 6] = [
    Layer::Jvp,
    Layer::Grad,
    Layer::Vmap,
    Layer::Pmap,
    Layer::Scan,
    Layer::Checkpoint,
];
const SIZE: usize = 2;
const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-6;

fn pick<T: Clone>(items: &[T], flags: &[bool]) -> Vec<T> {
    items
        .iter()
        .zip(flags)
        .filter(|(_, flag)| **flag)
        .map(|(item, _)| item.clone())
        .collect()
}

fn floats(types: &[Type]) -> Vec<bool> {
    types.iter().map(|ty| ty.dtype.is_float()).collect()
}

fn combine(x: &Literal, y: &Literal, op: impl Fn(f64, f64) -> f64) -> Literal {
    let pairs = x.scalars().zip(y.scalars());
    Literal::from_scalars(
        x.ty().clone(),
        pairs.map(|(x, y)| op(x.to_f64(), y.to_f64()).into()),
    )
}

fn inner_product(xs: &[Literal], ys: &[Literal]) -> Literal {
    let products = xs
        .iter()
        .zip(ys)
        .flat_map(|(x, y)| combine(x, y, |x, y| x * y).to_vec::<f64>());
    Literal::scalar(DType::F64, products.sum::<f64>())
}

/// The slope of each result as the parameters flagged in `wrt` move along `tangents`.
fn slopes(program: &Program, args: &[Literal], wrt: &[bool], tangents: &[Literal]) -> Vec<Literal> {
    let [ahead, behind] = [STEP, -STEP].map(|step| {
        let mut args = args.to_vec();
        let moving = args.iter_mut().zip(wrt).filter(|(_, flag)| **flag);
        for ((x, _), dx) in moving.zip(tangents) {
            *x = combine(x, dx, |x, dx| x + step * dx);
        }
        interpret(program, &args).unwrap()
    });
    ahead
        .iter()
        .zip(&behind)
        .map(|(y, z)| combine(y, z, |y, z| (y - z) / (2.0 * STEP)))
        .collect()
}

/// `(params..., cotangents...) -> (results..., gradients...)`.
fn grad(program: &Program, wrt: &[bool], of: &[bool]) -> Program {
    let passes = vjp(program, wrt, of).unwrap();
    build(
        &[program.param_types(), pick(&program.result_types(), of)].concat(),
        |b, x| {
            let (args, cotangents) = x.split_at(wrt.len());
            let mut results = b.inline(&passes.forward, args);
            let residuals = results.split_off(of.len());
            results.extend(b.inline(&passes.backward, &[&residuals, cotangents].concat()));
            results
        },
    )
}

/// Runs `program` at each step, with its first `constants` parameters fixed, and gives every
/// step's results after a recurrence over its float ones.
fn scanned(program: &Program, constants: usize, reverse: bool) -> Program {
    let params = program.param_types();
    let results = program.result_types();
    let (fixed, rows) = params.split_at(constants);
    let carried = pick(&results, &floats(&results));
    let body = build(&[fixed, &carried, rows].concat(), |b, x| {
        let (carries, rows) = x[constants..].split_at(carried.len());
        let ys = b.inline(program, &[&x[..constants], rows].concat());
        let next = carries
            .iter()
            .zip(pick(&ys, &floats(&results)))
            .map(|(&carry, y)| {
                let sum = b.add(carry, y);
                b.unary(UnaryOp::Sin, sum)
            });
        next.chain(ys).collect()
    });
    let body = Arc::new(body);
    let carries = carried.len();
    let op = Op::Scan(Scan {
        body,
        constants,
        carries,
        length: SIZE,
        reverse,
        unroll: 1,
    });
    let xs: Vec<_> = rows.iter().map(|row| row.with_axis(0, SIZE)).collect();
    build(&[fixed, &xs].concat(), |b, x| {
        let zeros: Vec<_> = carried.iter().map(|ty| b.full(ty, 0)).collect();
        b.apply(op, &[&x[..constants], &zeros, &x[constants..]].concat())
    })
}

/// `pmax` and `pmin` have no derivative, as in JAX, but the extreme of an `all_gather` has.
fn differentiable(program: &Program) -> Program {
    let mut rule = |b: &mut Builder, op: &Op, args: &[Var]| {
        let Op::Collective {
            op: Collective::Reduce(op),
            axis,
        } = op
        else {
            return Ok(None);
        };
        if *op == ReduceOp::Sum {
            return Ok(None);
        }
        let all = b.emit(
            Op::Collective {
                op: Collective::Gather,
                axis: axis.clone(),
            },
            args,
        );
        Ok(Some(vec![b.reduce(*op, all, &[0])]))
    };
    program.rewrite(&mut rule).unwrap()
}

struct Stack {
    program: Program,
    /// Whether the program has collectives over `i` that no layer binds yet.
    open: bool,
    rng: Rng,
}

impl Stack {
    /// `program` in a form that can run.
    fn closed(&self, program: &Program) -> Program {
        if self.open {
            pmap("i", SIZE, program.clone())
        } else {
            program.clone()
        }
    }

    fn some_floats(&mut self, types: &[Type]) -> Vec<bool> {
        types
            .iter()
            .map(|ty| ty.dtype.is_float() && !self.rng.one_in(4))
            .collect()
    }

    /// Runs a program that extends the current one with more parameters and results. Gives the
    /// current one's arguments, and those extra arguments and results.
    fn run_extended(&mut self, extended: &Program) -> [Vec<Literal>; 3] {
        let extended = self.closed(extended);
        let mut args = arrays(&mut self.rng, &extended.param_types());
        let mut results = interpret(&extended, &args).unwrap();
        let more_args = args.split_off(self.program.params().len());
        let more_results = results.split_off(self.program.results().len());
        assert_close(
            &results,
            &interpret(&self.closed(&self.program), &args).unwrap(),
            1e-12,
        );
        [args, more_args, more_results]
    }

    fn push(&mut self, layer: Layer) {
        let params = self.program.param_types();
        let results = self.program.result_types();
        let below = self.closed(&self.program);
        let binds = self.open && self.rng.one_in(2);
        self.program = match layer {
            Layer::Jvp => {
                let wrt = self.some_floats(&params);
                let program = jvp(&self.program, &wrt).unwrap();
                let [args, tangents, actual] = self.run_extended(&program);
                let expected = pick(&slopes(&below, &args, &wrt, &tangents), &floats(&results));
                assert_close(&actual, &expected, TOLERANCE);
                program
            }
            Layer::Grad => {
                let wrt = self.some_floats(&params);
                let of = self.some_floats(&results);
                let program = grad(&self.program, &wrt, &of);
                let [args, cotangents, gradients] = self.run_extended(&program);
                let tangents = arrays(&mut self.rng, &pick(&below.param_types(), &wrt));
                let slopes = pick(&slopes(&below, &args, &wrt, &tangents), &of);
                let expected = inner_product(&cotangents, &slopes);
                assert_close(
                    &[inner_product(&gradients, &tangents)],
                    &[expected],
                    TOLERANCE,
                );
                program
            }
            Layer::Vmap => {
                let name = binds.then_some("i");
                let in_axes = random_axes(&mut self.rng, &params);
                let (program, out_axes) = vmap(&self.program, SIZE, name, &in_axes).unwrap();
                self.open &= !binds;
                let [in_axes, out_axes]: [Vec<_>; 2] = [in_axes, out_axes].map(|axes| {
                    axes.iter()
                        .map(|axis| axis.map(|at| at + usize::from(self.open)))
                        .collect()
                });
                let [batched, single] =
                    [&program, &self.program].map(|program| self.closed(program));
                assert_batches(&batched, &single, (name, SIZE), [&in_axes, &out_axes]);
                program
            }
            Layer::Pmap => {
                let mapped: Vec<_> = params.iter().map(|_| !self.rng.one_in(3)).collect();
                self.open &= !binds;
                pmap_some(
                    if binds { "i" } else { "j" },
                    SIZE,
                    &mapped,
                    self.program.clone(),
                )
            }
            Layer::Scan => scanned(
                &self.program,
                self.rng.below(params.len() + 1),
                self.rng.one_in(2),
            ),
            Layer::Checkpoint => {
                let body = Arc::new(self.program.clone());
                single(
                    Op::Checkpoint(Checkpoint {
                        body,
                        recomputed: false,
                    }),
                    &params,
                )
            }
        };
        verify(&self.program).unwrap();
    }

    /// The rest of the way to the compiler changes no result.
    fn finish(mut self) {
        let simplified = simplify(&strip(&self.program));
        self.run_extended(&simplified);
        check_replicas(&simplified, self.open.then_some(("i", SIZE)));
    }
}

#[test]
fn every_stack_of_up_to_three_transforms() {
    for seed in seeds(216) {
        let mut rng = Rng::new(!seed);
        let open = rng.one_in(2);
        let pmaps = rng.one_in(3);
        let options = Options::smooth().steps(6).pmaps(pmaps);
        let options = if open {
            options.axis(axis_i(SIZE))
        } else {
            options
        };
        let mut stack = Stack {
            program: differentiable(&random_program(seed, &options).0),
            open,
            rng,
        };
        // The seed's digits in base 6, so that 216 seeds in a row give every stack.
        let layers = [1, 6, 36].map(|place| LAYERS[seed as usize / place % 6]);
        for (depth, layer) in layers.into_iter().enumerate() {
            let below = stack.program.clone();
            let _context =
                Context(|| format!("seed {seed}, layer {depth} of {layers:?}, on\n{below}"));
            stack.push(layer);
        }
        let _context = Context(|| format!("seed {seed}, after {layers:?}"));
        stack.finish();
    }
}

#[test]
fn a_branch_not_taken_puts_no_nan_in_a_gradient() {
    // No instance takes `sqrt(w)`, and two must not take `w * log(x)`.
    let types = [f(&[]), f(&[])];
    let identity = build(&types, |_, x| vec![x[1]]);
    let root = build(&types, |b, x| vec![b.unary(UnaryOp::Sqrt, x[0])]);
    let scaled_log = build(&types, |b, x| {
        let log = b.unary(UnaryOp::Log, x[1]);
        vec![b.mul(x[0], log)]
    });
    let program = build(&[int(&[]), f(&[]), f(&[])], |b, x| {
        b.apply(cond([identity, scaled_log, root]), x)
    });
    let (batched, _) = vmap(&program, 3, None, &[Some(0), None, Some(0)]).unwrap();
    let args = [
        Literal::from_slice(&[0, 1, 0], &[3]),
        Literal::scalar(DType::F64, -3),
        Literal::from_slice(&[0.0, 2.0, -1.0], &[3]),
        Literal::from_slice(&[1.0; 3], &[3]),
    ];
    let results = interpret(&grad(&batched, &[false, true, true], &[true]), &args).unwrap();
    let expected = [
        Literal::scalar(DType::F64, 2f64.ln()),
        Literal::from_slice(&[1.0, -1.5, 1.0], &[3]),
    ];
    assert_close(&results[1..], &expected, 1e-12);
}
