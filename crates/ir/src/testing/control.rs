//! Random ops that hold programs, and collectives.

use super::Options;
use super::generator::{Generator, LIMIT, Value, vars};
use crate::{Axis, BinaryOp, Checkpoint, Collective, CompareOp, Custom, DType, Domain, Op, Pmap};
use crate::{Program, ReduceOp, Rule, Scan, Type, UnaryOp, Var, While};
use std::sync::Arc;

/// A parameter's type, and whether its value is exact.
type Param = (Type, bool);

impl Generator<'_> {
    /// The options for a nested program, if there may be one.
    fn inner(&self) -> Option<Options> {
        let steps = self.options.steps.div_ceil(3).min(4);
        Some(Options {
            depth: self.options.depth.checked_sub(1)?,
            steps,
            ..self.options.clone()
        })
    }

    /// As `inner`, for a program that only some instances of an enclosing map may run.
    fn divergent(&self) -> Option<Options> {
        Some(Options {
            axis: None,
            pmaps: false,
            ..self.inner()?
        })
    }

    /// A random program. `finish` gets its parameters and picks its results.
    fn body(
        &mut self,
        options: Options,
        params: &[Param],
        finish: impl FnOnce(&mut Generator, &[Var]) -> Vec<Var>,
    ) -> Arc<Program> {
        let mut g = Generator::new(self.rng, options);
        let vars = g.b.params(params.iter().map(|(ty, _)| ty.clone()));
        for (&var, (_, exact)) in vars.iter().zip(params) {
            g.offer(var, *exact);
        }
        g.draw_ops();
        let results = finish(&mut g, &vars);
        Arc::new(g.b.finish(results))
    }

    fn several(&mut self, least: usize) -> Vec<Value> {
        (0..least + self.rng.below(2))
            .filter_map(|_| self.any(Domain::Any, false))
            .collect()
    }

    /// Some operands to be rewritten at each step, and so not exact.
    fn carries(&mut self, least: usize) -> Vec<Value> {
        self.several(least)
            .into_iter()
            .map(|value| Value {
                exact: false,
                ..value
            })
            .collect()
    }

    fn params(&self, values: &[Value]) -> Vec<Param> {
        values
            .iter()
            .map(|&value| (self.ty(value), value.exact))
            .collect()
    }

    /// An operand with `count` rows, and the parameter for one of them.
    fn rows(&mut self, count: usize) -> Option<(Value, Param)> {
        let like = self.any(Domain::Any, false)?;
        let row = self.ty(like);
        let rows = self.operand(&row.with_axis(0, count), false);
        Some((rows, (row, rows.exact)))
    }

    fn results(&mut self, types: &[Type]) -> Vec<Var> {
        types.iter().map(|ty| self.operand(ty, false).var).collect()
    }

    /// The last value drawn, so that a body is not all dead code, and perhaps another.
    fn any_results(&mut self) -> Vec<Var> {
        let last = self.pool.last().copied();
        last.into_iter()
            .chain(self.several(0))
            .map(|value| value.var)
            .collect()
    }

    fn offer_call(&mut self, op: Op, args: &[Var]) -> Option<()> {
        for result in self.b.apply(op, args) {
            self.offer(result, false);
        }
        Some(())
    }

    pub(super) fn scan(&mut self) -> Option<()> {
        let options = self.inner()?;
        let length = self.rng.size();
        let carries = self.rng.choose(&[0, 1, 1, 2]);
        let constants = self.several(0);
        let carries = self.carries(carries);
        let mut args = [&constants[..], &carries].concat();
        let mut params = self.params(&args);
        for _ in 0..self.rng.below(3) {
            let (xs, x) = self.rows(length)?;
            args.push(xs);
            params.push(x);
        }
        let carried = self.b.types(&vars(&carries));
        let body = self.body(options, &params, |g, _| {
            let ys = if g.rng.one_in(4) {
                Vec::new()
            } else {
                g.any_results()
            };
            [g.results(&carried), ys].concat()
        });
        let reverse = self.rng.one_in(3);
        let unroll = self.rng.choose(&[1, 1, 2, 3]);
        let constants = constants.len();
        let carries = carries.len();
        let scan = Scan {
            body,
            constants,
            carries,
            length,
            reverse,
            unroll,
        };
        self.offer_call(Op::Scan(scan), &vars(&args))
    }

    /// A loop whose last carry counts down from at most 3.
    pub(super) fn while_loop(&mut self) -> Option<()> {
        let options = self.divergent().filter(|options| !options.smooth)?;
        let operands = (self.several(0), self.carries(1));
        let turns = self.indices(&[]).var;
        let turns = self.b.binary_scalar(BinaryOp::And, turns, 3);
        self.counting(options, operands, turns, (CompareOp::Gt, 0), -1)
    }

    /// A loop of at most 4 turns, whose start, end and step a compiler can see.
    pub(super) fn counted_loop(&mut self) -> Option<()> {
        use CompareOp::*;
        let options = self.divergent()?;
        let operands = (self.several(0), self.carries(1));
        let dtype = self
            .rng
            .choose(&[DType::I32, DType::I32, DType::I64, DType::U32, DType::U8]);
        let start = 100 + self.rng.below(3) as i32;
        let stride = self.rng.choose(&[1, 2, 3, 16]);
        let span = self.rng.below(5 * stride) as i32 - stride as i32;
        let (test, sign) =
            self.rng
                .choose(&[(Lt, 1), (Lt, 1), (Le, 1), (Le, 1), (Gt, -1), (Ge, -1)]);
        let first = self.b.scalar(dtype, start);
        self.counting(
            options,
            operands,
            first,
            (test, start + sign * span),
            sign * stride as i32,
        )
    }

    /// A loop that adds `step` to `first` for as long as that passes `test` against `end`.
    fn counting(
        &mut self,
        options: Options,
        (constants, carries): (Vec<Value>, Vec<Value>),
        first: Var,
        (test, end): (CompareOp, i32),
        step: i32,
    ) -> Option<()> {
        let args = [
            &constants[..],
            &carries,
            &[Value {
                var: first,
                exact: true,
            }],
        ]
        .concat();
        let params = self.params(&args);
        let carried = self.b.types(&vars(&carries));
        let counter = args.len() - 1;
        let cond = self.body(options.clone().steps(0), &params, |g, params| {
            vec![g.b.compare_scalar(test, params[counter], end)]
        });
        let body = self.body(options, &params, |g, params| {
            let next = g.b.binary_scalar(BinaryOp::Add, params[counter], step);
            [g.results(&carried), vec![next]].concat()
        });
        self.offer_call(
            Op::While(While {
                cond,
                body,
                constants: constants.len(),
            }),
            &vars(&args),
        )
    }

    pub(super) fn cond(&mut self) -> Option<()> {
        let options = self.divergent()?;
        let index = self.indices(&[]);
        let operands = self.several(1);
        let params = self.params(&operands);
        let mut branches = vec![self.body(options.clone(), &params, |g, _| g.any_results())];
        let types = branches[0].result_types();
        for _ in 0..self.rng.choose(&[0, 1, 1, 1, 2, 2]) {
            branches.push(self.body(options.clone(), &params, |g, _| g.results(&types)));
        }
        self.offer_call(
            Op::Cond(branches),
            &vars(&[&[index], &operands[..]].concat()),
        )
    }

    pub(super) fn checkpoint(&mut self) -> Option<()> {
        let options = self.inner()?;
        let args = self.several(1);
        let body = self.body(options, &self.params(&args), |g, _| g.any_results());
        self.offer_call(
            Op::Checkpoint(Checkpoint {
                body,
                recomputed: false,
            }),
            &vars(&args),
        )
    }

    pub(super) fn custom(&mut self) -> Option<()> {
        self.inner()?;
        let x = self.any(Domain::Float, false)?;
        let y = self.operand(&self.ty(x), false);
        self.offer_call(scaled_sine(self.ty(x)), &[x.var, y.var])
    }

    pub(super) fn pmap(&mut self) -> Option<()> {
        let mut options = self.inner().filter(|options| options.pmaps)?;
        let name = Arc::<str>::from(format!("level{}", options.depth));
        let size = 2;
        if options.axis.is_none() || self.rng.one_in(2) {
            options.axis = Some(Axis::Named {
                name: name.clone(),
                size,
            });
        }
        let mut args = self.several(0);
        let mut params = self.params(&args);
        let mut mapped = vec![false; args.len()];
        let (rows, row) = self.rows(size)?;
        args.push(rows);
        params.push(row);
        mapped.push(true);
        let body = self.body(options, &params, |g, _| {
            g.collective();
            g.any_results()
        });
        self.offer_call(
            Op::Pmap(Pmap {
                body,
                name: Some(name),
                size,
                mapped,
                mesh: None,
            }),
            &vars(&args),
        )
    }

    pub(super) fn collective(&mut self) -> Option<()> {
        let axis = self.options.axis.clone()?;
        let size = axis.size();
        let destinations = self.rng.permutation(size).into_iter().enumerate();
        let pairs = destinations.filter(|_| !self.rng.one_in(4)).collect();
        let reduce = self
            .rng
            .choose(&[ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]);
        let op = self.rng.choose(&[
            Collective::Index,
            Collective::Reduce(reduce),
            Collective::Reduce(reduce),
            Collective::Gather,
            Collective::ReduceScatter,
            Collective::AllToAll,
            Collective::Permute(pairs),
        ]);
        let sums = matches!(
            op,
            Collective::Reduce(ReduceOp::Sum) | Collective::ReduceScatter
        );
        let x = match op {
            Collective::Index => return self.offer_op(Op::Collective { op, axis }, &[]),
            Collective::ReduceScatter | Collective::AllToAll => self.rows(size)?.0,
            _ => self.any(Domain::Any, false)?,
        };
        if !sums {
            return self.offer_op(Op::Collective { op, axis }, &[x]);
        }
        if self.ty(x).dtype == DType::Bool {
            return None;
        }
        let sum = self.b.emit(Op::Collective { op, axis }, &[x.var]);
        self.offer_rounded(sum, LIMIT * size as f64)
    }
}

/// `sin(x) * y`, with a derivative rule that calls the function again, as most do.
fn scaled_sine(ty: Type) -> Op {
    let primal = Program::build(vec![ty.clone(); 2], |b, args| {
        let sine = b.unary(UnaryOp::Sin, args[0]);
        Ok(vec![b.mul(sine, args[1])])
    });
    let jvp = Rule::new(move || {
        Program::build(vec![ty.clone(); 4], |b, args| {
            let [x, y, dx, dy] = [0, 1, 2, 3].map(|i| args[i]);
            let sine = b.unary(UnaryOp::Sin, x);
            let cosine = b.unary(UnaryOp::Cos, x);
            let slope = b.mul(cosine, y);
            let by_x = b.mul(slope, dx);
            let by_y = b.mul(sine, dy);
            Ok(vec![b.emit(scaled_sine(ty), &[x, y]), b.add(by_x, by_y)])
        })
    });
    Op::Custom(Custom {
        captures: 0,
        primal: Arc::new(primal.expect("building cannot fail")),
        jvp,
    })
}
