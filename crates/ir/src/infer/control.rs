//! Typing rules of the ops that hold programs, and of collectives.

use super::Checker;
use crate::{Collective, DType, Pmap, Program, ReduceOp, Result, Scan, Type, While};
use std::borrow::Borrow;
use std::sync::Arc;

impl Checker<'_> {
    pub(super) fn call(&self, body: &Program, args: &[impl Borrow<Type>]) -> Result<Vec<Type>> {
        let fits = body
            .params()
            .iter()
            .map(|&param| body.ty(param))
            .eq(args.iter().map(Borrow::borrow));
        self.require(fits, || {
            format!("holds a program that takes {:?}", body.param_types())
        })?;
        Ok(body.result_types())
    }

    /// The type of one of `x`'s `count` rows.
    fn row(&self, x: &Type, count: usize) -> Result<Type> {
        let fits = x.shape.first() == Some(&count);
        self.require(fits, || {
            format!("needs a leading axis of size {count}, which {x} lacks")
        })?;
        Ok(x.without_axis(0))
    }

    fn keeps(&self, before: &[&Type], after: Option<&[Type]>) -> Result<()> {
        let fits = after.is_some_and(|after| after.iter().eq(before.iter().copied()));
        self.require(fits, || "has a carry that changes type".into())
    }

    pub(super) fn scan(&self, scan: &Scan) -> Result<Vec<Type>> {
        let Scan {
            ref body,
            constants,
            carries,
            length,
            unroll,
            ..
        } = *scan;
        self.require(constants + carries <= self.args.len(), || {
            "lacks operands".into()
        })?;
        self.require(unroll > 0, || "needs to unroll at least 1 step".into())?;
        self.require(length < 1 << 31, || "has more than 2^31 steps".into())
            .map_err(|error| error.help("take fewer, or put one scan inside another"))?;
        let (whole, xs) = self.args.split_at(constants + carries);
        let args = whole
            .iter()
            .map(|&x| Ok(x.clone()))
            .chain(xs.iter().map(|x| self.row(x, length)));
        let mut results = self.call(body, &args.collect::<Result<Vec<_>>>()?)?;
        self.keeps(&whole[constants..], results.get(..carries))?;
        for y in results[carries..].iter_mut() {
            *y = y.with_axis(0, length);
        }
        Ok(results)
    }

    pub(super) fn while_loop(
        &self,
        While {
            cond,
            body,
            constants,
        }: &While,
    ) -> Result<Vec<Type>> {
        self.require(*constants <= self.args.len(), || "lacks operands".into())?;
        let decides = self.call(cond, self.args)? == [Type::scalar(DType::Bool)];
        self.require(decides, || "needs a condition that gives bool[]".into())?;
        let results = self.call(body, self.args)?;
        self.keeps(&self.args[*constants..], Some(&results))?;
        Ok(results)
    }

    pub(super) fn cond(&self, branches: &[Arc<Program>]) -> Result<Vec<Type>> {
        self.require(!branches.is_empty(), || "needs at least one branch".into())?;
        let indexed = self.args.first() == Some(&&Type::scalar(DType::I32));
        self.require(indexed, || "needs an index of type i32[]".into())?;
        let results = branches[0].result_types();
        for branch in branches {
            let agrees = self.call(branch, &self.args[1..])? == results;
            self.require(agrees, || "has branches that give different types".into())?;
        }
        Ok(results)
    }

    pub(super) fn pmap(
        &self,
        Pmap {
            body, size, mapped, ..
        }: &Pmap,
    ) -> Result<Vec<Type>> {
        self.require(*size > 0, || "needs at least one instance".into())
            .map_err(|error| error.help("map over an axis that is not empty"))?;
        self.require(mapped.len() == self.args.len(), || {
            "needs a flag for each operand".into()
        })?;
        let arg = |(&x, &mapped): (&&Type, &bool)| {
            if mapped {
                self.row(x, *size)
            } else {
                Ok(x.clone())
            }
        };
        let args = self
            .args
            .iter()
            .zip(mapped)
            .map(arg)
            .collect::<Result<Vec<_>>>()?;
        Ok(self
            .call(body, &args)?
            .iter()
            .map(|y| y.with_axis(0, *size))
            .collect())
    }

    pub(super) fn collective(&self, op: &Collective, size: usize) -> Result<Type> {
        let row = |x: &Type| {
            let help = "give the axis that is split one row for each instance, with `reshape`";
            self.row(x, size).map_err(|error| error.help(help))
        };
        let operand = || self.operands().map(|[x]| x.clone());
        match op {
            Collective::Index => self.operands::<0>().map(|_| Type::scalar(DType::I32)),
            Collective::Reduce(op) => {
                self.require(*op != ReduceOp::Prod, || "does not exist".into())?;
                self.elementwise::<1>(op.domain())
            }
            Collective::Gather => Ok(operand()?.with_axis(0, size)),
            Collective::ReduceScatter => row(&self.elementwise::<1>(ReduceOp::Sum.domain())?),
            Collective::AllToAll => Ok(row(&operand()?)?.with_axis(0, size)),
            Collective::Permute(pairs) => {
                let help = "count instances from 0, each at most once on each side of the pairs";
                for (i, &(from, to)) in pairs.iter().enumerate() {
                    let last = from.max(to);
                    if last >= size {
                        let problem = format!("names instance {last} of an axis of size {size}");
                        return Err(self.fail(problem).help(help));
                    }
                    if pairs[..i]
                        .iter()
                        .any(|&(source, target)| source == from || target == to)
                    {
                        let problem = format!("repeats a source or destination in ({from}, {to})");
                        return Err(self.fail(problem).help(help));
                    }
                }
                operand()
            }
        }
    }
}
