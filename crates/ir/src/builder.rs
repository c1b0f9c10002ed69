//! The only way to make a program, so that every program is typed as it is made.

use crate::{Instruction, Literal, Op, Program, Result, Source, Type, Var, Vars, infer};
use smallvec::SmallVec;
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;

/// A program under construction.
#[derive(Debug, Default)]
pub struct Builder {
    program: Program,
    /// For each value that is no parameter, the position of its instruction.
    origins: Vec<Option<usize>>,
    /// The source that new instructions get.
    pub source: Source,
}

impl Builder {
    /// An empty program.
    pub fn new() -> Builder {
        Builder::default()
    }

    fn fresh(&mut self, ty: Type, origin: Option<usize>) -> Var {
        self.origins.push(origin);
        self.program.types.push(ty);
        Var(u32::try_from(self.program.types.len() - 1).expect("fewer than 2^32 values"))
    }

    /// Adds a parameter after the others, at any point.
    pub fn param(&mut self, ty: Type) -> Var {
        let var = self.fresh(ty, None);
        self.program.params.push(var);
        var
    }

    /// Adds a parameter for each type.
    pub fn params(&mut self, types: impl IntoIterator<Item = Type>) -> Vec<Var> {
        types.into_iter().map(|ty| self.param(ty)).collect()
    }

    /// A value's type.
    pub fn ty(&self, var: Var) -> &Type {
        self.program.ty(var)
    }

    /// The types of several values.
    pub fn types(&self, vars: &[Var]) -> Vec<Type> {
        self.program.types(vars)
    }

    /// The op and the operands that a value comes from, unless it is a parameter.
    pub fn origin(&self, var: Var) -> Option<(&Op, &[Var])> {
        let instruction = &self.program.instructions[self.origins[var.index()]?];
        Some((&instruction.op, &instruction.args))
    }

    /// The value whose elements `var` only repeats or rearranges, or else `var`.
    pub fn unmoved(&self, var: Var) -> Var {
        let Some((op, &[x])) = self.origin(var) else {
            return var;
        };
        let only_moves = matches!(op, Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_));
        if only_moves { self.unmoved(x) } else { var }
    }

    /// The constant whose elements `var` has, if there is one.
    pub fn constant(&self, var: Var) -> Option<&Literal> {
        let (Op::Constant(literal), _) = self.origin(self.unmoved(var))? else {
            return None;
        };
        Some(literal)
    }

    /// Adds an instruction, if its operands suit it.
    pub fn try_apply(&mut self, op: Op, args: &[Var]) -> Result<Vars> {
        let types: SmallVec<[&Type; 4]> = args.iter().map(|&arg| self.ty(arg)).collect();
        let types = infer(&op, &{ types }).map_err(|error| error.at(&self.source))?;
        let origin = Some(self.program.instructions.len());
        let results: Vars = types.into_iter().map(|ty| self.fresh(ty, origin)).collect();
        self.program.effects |= op.has_effects();
        let args = args.into();
        let source = self.source.clone();
        self.program.instructions.push(Instruction {
            op,
            args,
            results: results.clone(),
            source,
        });
        Ok(results)
    }

    /// Adds an instruction on behalf of a rewrite. Panics if it is ill-typed: rewrites start
    /// from typed programs, so that is a bug in the rewrite.
    #[track_caller]
    pub fn apply(&mut self, op: Op, args: &[Var]) -> Vec<Var> {
        self.try_apply(op, args)
            .expect("a rewrite keeps types right")
            .into_vec()
    }

    /// [`Builder::apply`] for an op with one result.
    #[track_caller]
    pub fn emit(&mut self, op: Op, args: &[Var]) -> Var {
        self.try_apply(op, args)
            .expect("a rewrite keeps types right")[0]
    }

    /// Goes through `program` on `args`, with the source set to each instruction's in turn.
    /// `rule` adds whatever stands for the instruction, and gives its results.
    pub fn translate<V: Clone, E>(
        &mut self,
        program: &Program,
        args: impl IntoIterator<Item = V>,
        mut rule: impl FnMut(&mut Builder, &Instruction, Vec<V>) -> Result<Vec<V>, E>,
    ) -> Result<Vec<V>, E> {
        let outer = self.source.clone();
        let results = program.evaluate(args, |instruction, args| {
            self.source = instruction.source.or(&outer).clone();
            rule(self, instruction, args)
        });
        self.source = outer;
        results
    }

    /// Copies `program` in, on `args`, and gives its results.
    pub fn inline(&mut self, program: &Program, args: &[Var]) -> Vec<Var> {
        let Ok(results) = self.translate(program, args.iter().copied(), |b, instruction, args| {
            Ok::<_, Infallible>(b.apply(instruction.op.clone(), &args))
        });
        results
    }

    /// The program that computes `results` from `inputs`, as this one does. Panics if they depend
    /// on a parameter by another way.
    pub fn extract(&self, inputs: &[Var], results: &[Var]) -> Program {
        let mut b = Builder::new();
        let mut copies: HashMap<_, _> = inputs
            .iter()
            .copied()
            .zip(b.params(self.types(inputs)))
            .collect();
        let mut pending = results.to_vec();
        let mut needed = BTreeSet::new();
        while let Some(y) = pending.pop() {
            if let Some(position) = self.origins[y.index()].filter(|_| !copies.contains_key(&y))
                && needed.insert(position)
            {
                pending.extend(&self.program.instructions[position].args);
            }
        }
        for instruction in needed
            .into_iter()
            .map(|position| &self.program.instructions[position])
        {
            let args: Vars = instruction.args.iter().map(|arg| copies[arg]).collect();
            b.source = instruction.source.clone();
            let made = b.apply(instruction.op.clone(), &args);
            copies.extend(instruction.results.iter().copied().zip(made));
        }
        b.finish(results.iter().map(|result| copies[result]).collect())
    }

    /// The program that returns `results`.
    pub fn finish(mut self, results: Vec<Var>) -> Program {
        self.program.results = results;
        self.program
    }

    /// The program that returns `results`, with the last `count` parameters moved to the front.
    pub fn finish_rotated(mut self, results: Vec<Var>, count: usize) -> Program {
        self.program.params.rotate_right(count);
        self.finish(results)
    }
}

impl From<Program> for Builder {
    /// One that has built `program`, and so can say where each of its values comes from.
    fn from(program: Program) -> Builder {
        let mut origins = vec![None; program.var_count()];
        for (position, instruction) in program.instructions.iter().enumerate() {
            for y in instruction.results.iter() {
                origins[y.index()] = Some(position);
            }
        }
        Builder {
            program,
            origins,
            source: Source::default(),
        }
    }
}

impl Program {
    /// The program with these parameters whose results `body` builds.
    pub fn build(
        params: impl IntoIterator<Item = Type>,
        body: impl FnOnce(&mut Builder, &[Var]) -> Result<Vec<Var>>,
    ) -> Result<Program> {
        let mut b = Builder::new();
        let params = b.params(params);
        let results = body(&mut b, &params)?;
        Ok(b.finish(results))
    }

    /// A program with the same signature, in which `rule` may replace any instruction, at any
    /// depth. It sees an op after its programs are rewritten, and gives `None` to keep it.
    pub fn rewrite(
        &self,
        rule: &mut impl FnMut(&mut Builder, &Op, &[Var]) -> Result<Option<Vec<Var>>>,
    ) -> Result<Program> {
        Program::build(self.param_types(), |b, params| {
            b.translate(self, params.iter().copied(), |b, instruction, args| {
                let op = instruction.op.map_programs(|body| body.rewrite(rule))?;
                Ok(rule(b, &op, &args)?.unwrap_or_else(|| b.apply(op, &args)))
            })
        })
    }
}
