//! The pool of values from which a random program draws its operands, and the elementwise ops.

use super::{Options, Rng};
use crate::{BinaryOp, Builder, CompareOp, DType, Domain, Op, Program, Range, Type, UnaryOp, Var};

/// No float in the pool is larger than this.
pub(super) const LIMIT: f64 = 2.0;

#[derive(Clone, Copy)]
pub(super) struct Value {
    pub(super) var: Var,
    /// Whether every correct implementation gives it the same value.
    pub(super) exact: bool,
}

pub(super) struct Generator<'a> {
    pub(super) rng: &'a mut Rng,
    pub(super) options: Options,
    pub(super) b: Builder,
    pub(super) pool: Vec<Value>,
    /// The values that have been drawn as operands.
    used: Vec<Var>,
    /// Whether a missing operand may become a new parameter.
    top_level: bool,
}

pub(super) fn top_level(rng: &mut Rng, options: &Options) -> Program {
    let mut g = Generator {
        top_level: true,
        ..Generator::new(rng, options.clone())
    };
    let ty = g.any_type(Domain::Any).expect("at least one element type");
    let first = g.b.param(ty);
    g.offer(first, true);
    g.draw_ops();
    if options.awkward && g.rng.one_in(2) {
        let unused = g.any_type(Domain::Any).expect("at least one element type");
        g.b.param(unused);
    }

    // Most values that nothing uses are results. The rest stay as dead code.
    let fits = |var: &Var| !options.smooth || g.b.ty(*var).dtype.is_float();
    let mut results: Vec<_> = g.pool.iter().map(|value| value.var).filter(fits).collect();
    let last = results.pop();
    results.retain(|var| !g.rng.one_in(8) && (!g.used.contains(var) || g.rng.one_in(12)));
    results.extend(last);
    g.b.finish(results)
}

impl<'a> Generator<'a> {
    pub(super) fn new(rng: &'a mut Rng, options: Options) -> Generator<'a> {
        let pool = Vec::new();
        let used = Vec::new();
        Generator {
            rng,
            options,
            b: Builder::new(),
            pool,
            used,
            top_level: false,
        }
    }

    /// Each way to draw an op gives `None` if the options, or the operands it drew, rule it out.
    pub(super) fn draw_ops(&mut self) {
        let mut drawn = 0;
        while drawn < self.options.steps {
            if self.options.awkward && self.rng.one_in(6) && self.complex().is_some() {
                drawn += 1;
                continue;
            }
            let added = match self.rng.below(if self.is_large() { 42 } else { 30 }) {
                0..=2 => self.unary(),
                3..=6 => self.binary(),
                7 => self.select(),
                8 => self.retype(),
                9..=12 => self.movement(),
                13 => self.gather(),
                14 => self.scatter(),
                15 => self.reduce(),
                16 => self.pool(),
                17 => self.sort(),
                18 => self.dot(),
                19 => self.conv(),
                20 | 21 => self.scan(),
                22 => self.while_loop(),
                23 => self.cond(),
                24 => self.checkpoint(),
                25 => self.custom(),
                26 => self.pmap(),
                27..=29 => self.collective(),
                30..=33 => self.overlapping_update(),
                34..=36 => self.nested_slice(),
                37 | 38 if self.options.smooth => None,
                37 | 38 => self.counted_loop(),
                39 => self.column_sums(),
                40 => self.dot(),
                _ => self.conv(),
            };
            drawn += usize::from(added.is_some());
        }
    }

    pub(super) fn ty(&self, value: Value) -> Type {
        self.b.ty(value.var).clone()
    }

    pub(super) fn offer(&mut self, var: Var, exact: bool) -> Value {
        let value = Value {
            var,
            exact: exact || !self.b.ty(var).dtype.is_float(),
        };
        self.pool.push(value);
        value
    }

    /// Adds an op that does not round, and offers its results.
    pub(super) fn offer_op(&mut self, op: Op, args: &[Value]) -> Option<()> {
        let exact = args.iter().all(|arg| arg.exact);
        for result in self.b.apply(op, &vars(args)) {
            self.offer(result, exact);
        }
        Some(())
    }

    /// Offers a rounded value of size at most `bound`, brought back within [`LIMIT`].
    pub(super) fn offer_rounded(&mut self, mut var: Var, bound: f64) -> Option<()> {
        if self.b.ty(var).dtype.is_float() && bound > LIMIT {
            var = self.b.binary_scalar(BinaryOp::Mul, var, 0.5);
            if bound > 2.0 * LIMIT {
                var = self.b.unary(UnaryOp::Tanh, var);
            }
        }
        self.offer(var, false);
        Some(())
    }

    /// Offers a sum of `terms` terms, each a product of `factors`.
    pub(super) fn offer_sum(
        &mut self,
        mut sum: Var,
        terms: usize,
        factors: &[Value],
    ) -> Option<()> {
        let mut bound = LIMIT.powi(factors.len() as i32) * terms as f64;
        // Unscaled, a long one would saturate `tanh` and so hide any error. Roundings that came
        // before may all lean one way, so after those only the mean is well conditioned.
        if self.is_large() && self.b.ty(sum).dtype.is_float() && terms > 1 {
            let power = if factors.iter().all(|factor| factor.exact) {
                -0.5
            } else {
                -1.0
            };
            let scale = (terms as f64).powf(power).max(1e-4);
            // An `f16` may or may not have overflowed.
            sum = self.b.binary_scalar(BinaryOp::Min, sum, 6e4);
            sum = self.b.binary_scalar(BinaryOp::Max, sum, -6e4);
            sum = self.b.binary_scalar(BinaryOp::Mul, sum, scale);
            bound *= scale;
        }
        self.offer_rounded(sum, bound)
    }

    pub(super) fn any_type(&mut self, domain: Domain) -> Option<Type> {
        let mut dtypes = self.options.dtypes.clone();
        dtypes.retain(|&dtype| domain.contains(dtype));
        (!dtypes.is_empty()).then(|| Type::new(self.rng.choose(&dtypes), &self.shape()))
    }

    /// A value from the pool, more likely a recent one, so that chains form.
    fn find(&mut self, fits: impl Fn(&Type, bool) -> bool) -> Option<Value> {
        let found: Vec<_> = self
            .pool
            .iter()
            .filter(|x| fits(self.b.ty(x.var), x.exact))
            .collect();
        let count = (!found.is_empty()).then_some(found.len())?;
        let value = *found[self.rng.below(count).max(self.rng.below(count))];
        self.used.push(value.var);
        Some(value)
    }

    /// An operand of any shape that is not too large. It is `exact` if asked.
    pub(super) fn any(&mut self, domain: Domain, exact: bool) -> Option<Value> {
        let smooth = self.options.smooth;
        let (rank, count) = self
            .options
            .large
            .map_or((3, 32), |elements| (5, 2 * elements));
        let fits = |ty: &Type, is_exact: bool| {
            let wanted = domain.contains(ty.dtype) && (ty.dtype.is_float() || !smooth);
            wanted && ty.rank() <= rank && ty.count() <= count && (is_exact || !exact)
        };
        if self.options.awkward && self.rng.one_in(8) {
            let ty = self.any_type(domain)?;
            let value = self.rng.below(2);
            return Some(Value {
                var: self.b.full(&ty, value),
                exact: true,
            });
        }
        let found = if self.rng.one_in(5) {
            None
        } else {
            self.find(fits)
        };
        found.or_else(|| self.any_type(domain).map(|ty| self.operand(&ty, exact)))
    }

    /// An operand of this type. It is `exact` if asked.
    pub(super) fn operand(&mut self, ty: &Type, exact: bool) -> Value {
        let allowed = |is_exact: bool| is_exact || !exact;
        let may_add = self.top_level && self.options.dtypes.contains(&ty.dtype);
        if !self.rng.one_in(3)
            && let Some(value) = self.find(|other, is_exact| other == ty && allowed(is_exact))
        {
            return value;
        }
        if may_add && self.rng.one_in(2) {
            let param = self.b.param(ty.clone());
            self.used.push(param);
            return self.offer(param, true);
        }
        let fits = |other: &Type, is_exact| {
            other.dtype == ty.dtype && other.count() > 0 && allowed(is_exact)
        };
        if !self.rng.one_in(6)
            && let Some(value) = self.find(fits)
        {
            return Value {
                var: self.resize(value.var, &ty.shape),
                ..value
            };
        }
        let var = match self.rng.below(4) {
            0 => self.b.full(ty, self.rng.below(2)),
            1 if ty.dtype != DType::Bool && ty.shape.last().is_some_and(|&size| size <= 3) => {
                self.b.iota(ty.dtype, &ty.shape, ty.rank() - 1)
            }
            _ => self.b.emit(Op::Constant(self.rng.literal(ty)), &[]),
        };
        Value { var, exact: true }
    }

    /// The elements of `x`, repeated or cut short to fill `shape`.
    pub(super) fn resize(&mut self, x: Var, shape: &[usize]) -> Var {
        let have = self.b.ty(x).count();
        let need = shape.iter().product::<usize>();
        let copies = need.div_ceil(have).max(1);
        let repeated = if copies > 1 {
            self.b.repeat(x, 0, copies)
        } else {
            x
        };
        let flat = self.b.reshape(repeated, &[copies * have]);
        let start = self.rng.below(copies * have - need + 1);
        let part = self.b.slice(flat, vec![Range::new(start, start + need)]);
        self.b.reshape(part, shape)
    }

    /// Booleans of this shape that depend on the data where they can.
    fn condition(&mut self, ty: &Type) -> Var {
        let x = self.operand(ty, true);
        let y = self.operand(ty, true);
        self.b
            .compare(self.rng.choose(CompareOp::ALL), x.var, y.var)
    }

    /// Indices of this shape, some of them out of range.
    pub(super) fn indices(&mut self, shape: &[usize]) -> Value {
        let mut indices = self.operand(&Type::new(DType::I32, shape), true);
        let dtype = self.rng.choose(&self.options.dtypes);
        let condition = self.condition(&Type::new(dtype, shape));
        let step = self.b.convert(condition, DType::I32);
        indices.var = self.b.add(indices.var, step);
        indices
    }

    /// `x * x + 1`: from 1 to 5.
    fn positive(&mut self, x: Var) -> Var {
        let square = self.b.mul(x, x);
        self.b.binary_scalar(BinaryOp::Add, square, 1)
    }

    fn unary(&mut self) -> Option<()> {
        use UnaryOp::*;
        let op = self.rng.choose(UnaryOp::ALL);
        let x = self.any(op.domain(), matches!(op, Sign | Floor | Ceil | Round))?;
        let (operand, bound) = match op {
            Neg | Abs | Sign | Not | Floor | Ceil | Round => {
                return self.offer_op(Op::Unary(op), &[x]);
            }
            Sin | Cos | Tanh | Logistic | Erf => (x.var, 1.0),
            Exp | Expm1 => (x.var, 7.4),
            Log | Log1p | Rsqrt => (self.positive(x.var), 1.8),
            Sqrt => (self.positive(x.var), 2.3),
            Tan => (self.b.binary_scalar(BinaryOp::Mul, x.var, 0.5), 1.6),
        };
        let result = self.b.unary(op, operand);
        self.offer_rounded(result, bound)
    }

    fn binary(&mut self) -> Option<()> {
        use BinaryOp::*;
        let op = self
            .rng
            .choose(&[BinaryOp::ALL, &[Add, Sub, Mul, Mul]].concat());
        let x = self.any(op.domain(), op == Rem)?;
        let y = self.operand(&self.ty(x), op == Rem);
        let (left, right, bound) = match op {
            _ if !self.ty(x).dtype.is_float() => return self.offer_op(Op::Binary(op), &[x, y]),
            Max | Min | And | Or | Xor | Shl | Shr => {
                return self.offer_op(Op::Binary(op), &[x, y]);
            }
            Add | Sub | Mul => (x.var, y.var, 4.0),
            Div | Atan2 => (x.var, self.positive(y.var), LIMIT),
            Pow => (self.positive(x.var), y.var, 25.0),
            Rem => {
                let size = self.b.unary(UnaryOp::Abs, y.var);
                (x.var, self.b.binary_scalar(Max, size, 0.75), LIMIT)
            }
        };
        let result = self.b.binary(op, left, right);
        self.offer_rounded(result, bound)
    }

    fn select(&mut self) -> Option<()> {
        let x = self.any(Domain::Any, false)?;
        let y = self.operand(&self.ty(x), false);
        let condition = self.condition(&self.ty(x));
        let condition = self.offer(condition, true);
        self.offer_op(Op::Select, &[condition, x, y])
    }

    fn retype(&mut self) -> Option<()> {
        let x = self.any(Domain::Any, true)?;
        let from = self.ty(x).dtype;
        let to = self.rng.choose(&self.options.dtypes);
        let mut alike = self.options.dtypes.clone();
        alike.retain(|dtype| dtype.is_integer() && dtype.size() == from.size());
        match self.rng.below(4) {
            0 if !self.options.smooth => self.offer_op(Op::StopGradient, &[x]),
            // Without `abs` the bits would show the sign of a zero, which `max` leaves open.
            1 if from != DType::Bool && !alike.is_empty() => {
                let var = self.b.unary(UnaryOp::Abs, x.var);
                let op = Op::Bitcast(self.rng.choose(&alike));
                self.offer_op(op, &[Value { var, ..x }])
            }
            _ => {
                let shrink = from.is_integer() && to.is_float();
                let var = if shrink {
                    self.b.binary_scalar(BinaryOp::Rem, x.var, 3)
                } else {
                    x.var
                };
                let converted = self.b.emit(Op::Convert(to), &[var]);
                self.offer(converted, !from.is_float() || to.size() > from.size());
                Some(())
            }
        }
    }
}

pub(super) fn vars(values: &[Value]) -> Vec<Var> {
    values.iter().map(|value| value.var).collect()
}
