//! Takes out of a scan the matrix products that need not wait for its carry, as one large product.
//!
//! A product of a few rows reads a whole matrix for little work. One of a step's input with a
//! constant moves ahead of the loop. One that is only added up, as a weight's gradient is, or only
//! stacked, as an input's is, moves behind it. Each costs an array with a row for each step.

use crate::vmap;
use std::collections::BTreeSet;
use traxel_ir::{
    BinaryOp, Builder, Dot, Error, Instruction, Op, Program, Result, Scan, Var, remove_dead_code,
};

/// A smaller matrix stays in the nearest cache from step to step.
const LEAST_MATRIX: usize = 1 << 14;
/// The most bytes in an array that this adds. People also use a scan to save memory.
const MOST_BYTES: usize = 1 << 25;
/// The most in all the arrays that it adds for one scan.
const MOST_BYTES_IN_ALL: usize = 4 * MOST_BYTES;

/// `program` with the same signature and, up to rounding, the same results.
pub fn hoist_products(program: &Program) -> Result<Program> {
    let mut moved = false;
    let hoisted = program.rewrite(&mut |b, op, args| {
        let Op::Scan(scan) = op else { return Ok(None) };
        let results = if scan.carries > 0 && scan.length > 1 {
            hoist(b, scan, args)?
        } else {
            None
        };
        moved |= results.is_some();
        Ok(results)
    })?;
    Ok(if moved {
        remove_dead_code(&hoisted)
    } else {
        hoisted
    })
}

/// What a value of the body depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Constants,
    Row,
    Carry,
}

/// A carry that only adds up products.
struct Total {
    /// Its position among the carries.
    carry: usize,
    dot: Dot,
    factors: [Var; 2],
    /// The transpose that the product goes through before it is added, if there is one.
    order: Option<Op>,
}

/// A stacked result that comes from a product with a constant.
struct Stacked {
    /// Its position among the body's results.
    result: usize,
    /// What it is computed from, besides constants.
    inputs: Vec<Var>,
}

fn is_plain(op: &Op) -> bool {
    op.control().is_none() && !matches!(op, Op::Collective { .. })
}

/// What is known of each value in a scan's body.
struct Analysis<'a> {
    scan: &'a Scan,
    needs: Vec<Need>,
    uses: Vec<usize>,
    origins: Vec<Option<&'a Instruction>>,
    /// The products of a step's input with a constant matrix.
    early: Vec<Var>,
}

impl<'a> Analysis<'a> {
    fn of(scan: &'a Scan) -> Self {
        let body = &*scan.body;
        let mut analysis = Analysis {
            scan,
            needs: vec![Need::Carry; body.var_count()],
            uses: vec![0; body.var_count()],
            origins: vec![None; body.var_count()],
            early: Vec::new(),
        };
        for x in &body.params()[..scan.constants] {
            analysis.needs[x.index()] = Need::Constants;
        }
        for x in &body.params()[scan.constants + scan.carries..] {
            analysis.needs[x.index()] = Need::Row;
        }
        for instruction in body.instructions() {
            analysis.add(instruction);
        }
        for y in body.results() {
            analysis.uses[y.index()] += 1;
        }
        analysis
    }

    fn add(&mut self, instruction: &'a Instruction) {
        let Instruction {
            op, args, results, ..
        } = instruction;
        for x in args {
            self.uses[x.index()] += 1;
        }
        let need = args
            .iter()
            .map(|&x| self.need(x))
            .max()
            .unwrap_or(Need::Constants);
        for &y in results {
            self.origins[y.index()] = Some(instruction);
            if is_plain(op) && (need == Need::Constants || self.fits(y)) {
                self.needs[y.index()] = need;
            }
            if self.need(y) == Need::Row && self.multiplies_by_constant(instruction) {
                self.early.push(y);
            }
        }
    }

    fn need(&self, x: Var) -> Need {
        self.needs[x.index()]
    }

    fn count(&self, x: Var) -> usize {
        self.scan.body.ty(x).count()
    }

    /// The bytes of an array with `x` for each step.
    fn stack_bytes(&self, x: Var) -> usize {
        let bytes = self.scan.body.ty(x).bytes().unwrap_or(usize::MAX);
        bytes.saturating_mul(self.scan.length)
    }

    /// Whether that array is small enough to add.
    fn fits(&self, x: Var) -> bool {
        self.stack_bytes(x) <= MOST_BYTES
    }

    /// Whether `instruction` is a product with a large matrix that is the same at every step.
    fn multiplies_by_constant(&self, instruction: &Instruction) -> bool {
        let is_matrix = |&x: &Var| self.need(x) == Need::Constants && self.count(x) >= LEAST_MATRIX;
        matches!(instruction.op, Op::Dot(_)) && instruction.args.iter().any(is_matrix)
    }

    /// The instruction that makes `x`, if `x` has only one use.
    fn sole_origin(&self, x: Var) -> Option<&'a Instruction> {
        self.origins[x.index()].filter(|_| self.uses[x.index()] == 1)
    }

    /// The carry at this position, if it only adds up products.
    fn total(&self, carry: usize) -> Option<Total> {
        let body = &self.scan.body;
        let so_far = body.params()[self.scan.constants + carry];
        let sum = self.sole_origin(body.results()[carry])?;
        let (Op::Binary(BinaryOp::Add), &[first, term]) = (&sum.op, &sum.args[..]) else {
            return None;
        };
        if first != so_far || self.uses[so_far.index()] != 1 || self.count(term) < LEAST_MATRIX {
            return None;
        }
        let mut term = self.sole_origin(term)?;
        let mut order = None;
        if let Op::Transpose(_) = term.op {
            order = Some(term.op.clone());
            term = self.sole_origin(term.args[0])?;
        }
        let (Op::Dot(dot), &[x, y]) = (&term.op, &term.args[..]) else {
            return None;
        };
        let is_thin = self.count(x) + self.count(y) < self.count(so_far);
        if !is_thin || !self.fits(x) || !self.fits(y) {
            return None;
        }
        Some(Total {
            carry,
            dot: Dot::clone(dot),
            factors: [x, y],
            order,
        })
    }

    /// The body's result at this position, if a chain of plain ops leads back from it to a product.
    fn stacked(&self, result: usize) -> Option<Stacked> {
        let mut x = self.scan.body.results()[result];
        let mut inputs = Vec::new();
        loop {
            let origin = self.sole_origin(x)?;
            if self.need(x) != Need::Carry || !is_plain(&origin.op) {
                return None;
            }
            let varying = origin
                .args
                .iter()
                .copied()
                .filter(|&x| self.need(x) != Need::Constants);
            if self.multiplies_by_constant(origin) {
                inputs.extend(varying);
                inputs.sort();
                inputs.dedup();
                let fits = inputs.iter().all(|&x| self.fits(x));
                return fits.then_some(Stacked { result, inputs });
            }
            let is_next = |&x: &Var| self.need(x) == Need::Carry && self.sole_origin(x).is_some();
            x = varying.clone().find(is_next)?;
            if !self.fits(x) {
                return None;
            }
            inputs.extend(varying.filter(|&other| other != x));
        }
    }
}

fn hoist(b: &mut Builder, scan: &Scan, args: &[Var]) -> Result<Option<Vec<Var>>> {
    let body = &*scan.body;
    let first_row = scan.constants + scan.carries;
    let analysis = Analysis::of(scan);
    let mut stacked = BTreeSet::from_iter(body.params()[first_row..].iter().copied());
    stacked.extend(&body.results()[scan.carries..]);
    let mut room = MOST_BYTES_IN_ALL;
    let mut affords = |values: &[Var]| {
        let added = values.iter().filter(|x| !stacked.contains(x));
        let Some(left) = room.checked_sub(added.map(|&x| analysis.stack_bytes(x)).sum()) else {
            return false;
        };
        room = left;
        stacked.extend(values);
        true
    };
    // A later one may be made from an earlier.
    let early = analysis.early.iter().copied();
    let early = &Vec::from_iter(early.take_while(|&product| affords(&[product])));
    let totals: Vec<_> = (0..scan.carries)
        .filter_map(|carry| analysis.total(carry))
        .filter(|total| affords(&total.factors))
        .collect();
    let stacked_results = scan.carries..body.results().len();
    let late: Vec<_> = stacked_results
        .filter_map(|result| analysis.stacked(result))
        .filter(|stacked| affords(&stacked.inputs))
        .collect();
    if early.is_empty() && totals.is_empty() && late.is_empty() {
        return Ok(None);
    }

    // The early products become more rows going in, and the late ones' factors more rows coming
    // out.
    let mut inner = Builder::new();
    let params = inner.params([body.param_types(), body.types(early)].concat());
    let mut copies = vec![None; body.var_count()];
    for (x, &copy) in body.params().iter().chain(early).zip(&params) {
        copies[x.index()] = Some(copy);
    }
    let copy = |copies: &[Option<Var>], x: &Var| copies[x.index()].expect("defined before use");
    for instruction in body.instructions() {
        inner.source = instruction.source.clone();
        let operands: Vec<_> = instruction.args.iter().map(|x| copy(&copies, x)).collect();
        let made = inner.apply(instruction.op.clone(), &operands);
        for (y, made) in instruction.results.iter().zip(made) {
            copies[y.index()].get_or_insert(made);
        }
    }
    let mut results: Vec<_> = body.results().iter().map(|y| copy(&copies, y)).collect();
    for stacked in &late {
        results[stacked.result] = copy(&copies, &stacked.inputs[0]);
    }
    for total in &totals {
        results[total.carry] = params[scan.constants + total.carry];
    }
    // A row that goes in has its stack already.
    let given = |x: Var| body.params()[first_row..].iter().position(|&row| row == x);
    let factors = totals.iter().flat_map(|total| &total.factors);
    let inputs = late.iter().flat_map(|stacked| &stacked.inputs);
    for x in factors.chain(inputs) {
        if given(*x).is_none() && !results[scan.carries..].contains(&copy(&copies, x)) {
            results.push(copy(&copies, x));
        }
    }

    // What the body makes of some rows and its constants, for all the steps at once.
    let whole = Builder::from(body.clone());
    let for_all = |b: &mut Builder, rows: &[Var], stacks: &[Var], wanted: &[Var]| {
        let own = [&body.params()[..scan.constants], rows].concat();
        let axes: Vec<_> = (0..own.len())
            .map(|i| (i >= scan.constants).then_some(0))
            .collect();
        let (all, places) = vmap(&whole.extract(&own, wanted), scan.length, None, &axes)?;
        let made = b.inline(&all, &[&args[..scan.constants], stacks].concat());
        let first = |(rows, axis): (Var, Option<usize>)| b.move_axis(rows, axis.unwrap_or(0), 0);
        Ok::<Vec<_>, Error>(made.into_iter().zip(places).map(first).collect())
    };
    let ahead = for_all(b, &body.params()[first_row..], &args[first_row..], early)?;

    let shorter = remove_dead_code(&inner.finish(results.clone())).into();
    let made = b.apply(
        Op::Scan(Scan {
            body: shorter,
            ..*scan
        }),
        &[args, &ahead].concat(),
    );
    let stack = |x: Var| match given(x) {
        Some(row) => args[first_row + row],
        None => {
            made[results
                .iter()
                .rposition(|&y| y == copy(&copies, &x))
                .expect("it is stacked")]
        }
    };
    let mut results = made[..body.results().len()].to_vec();
    for Stacked { result, inputs } in late {
        let stacks: Vec<_> = inputs.iter().map(|&x| stack(x)).collect();
        results[result] = for_all(b, &inputs, &stacks, &[body.results()[result]])?[0];
    }
    for Total {
        carry,
        mut dot,
        factors,
        order,
    } in totals
    {
        // The steps become one more axis to contract, in front of the others.
        for axis in dot.batch.iter_mut().chain(&mut dot.contract).flatten() {
            *axis += 1;
        }
        for axes in &mut dot.contract {
            axes.insert(0, 0);
        }
        let mut product = b.emit(Op::Dot(dot.into()), &factors.map(stack));
        if let Some(order) = order {
            product = b.emit(order, &[product]);
        }
        results[carry] = b.add(args[scan.constants + carry], product);
    }
    Ok(Some(results))
}
