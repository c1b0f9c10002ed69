//! Takes out of a scan the matrix products that need not wait for its carry, as one large product.
//!
//! A product of a few rows reads a whole matrix for little work. One of a step's input with a constant
//! moves ahead of the loop. One that is only added up, as a weight's gradient is, or only stacked, as
//! an input's is, moves behind it. Each costs an array with a row for each step.

use crate::vmap;
use traxel_ir::{BinaryOp, Builder, Dot, Error, Op, Program, Result, Scan, Var, remove_dead_code};

/// A smaller matrix stays in the nearest cache from step to step.
const LEAST_MATRIX: usize = 1 << 14;
/// The most bytes in an array that this adds. People also use a scan to save memory.
const MOST_BYTES: usize = 1 << 25;

/// `program` with the same signature and, up to rounding, the same results.
pub fn hoist_products(program: &Program) -> Result<Program> {
    let mut moved = false;
    let hoisted = program.rewrite(&mut |b, op, args| {
        let Op::Scan(scan) = op else { return Ok(None) };
        let results =
            if scan.carries > 0 && scan.length > 1 { hoist(b, scan, args)? } else { None };
        moved |= results.is_some();
        Ok(results)
    })?;
    Ok(if moved { remove_dead_code(&hoisted) } else { hoisted })
}

/// What a value of the body depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Constants,
    Row,
    Carry,
}

/// A carry that only adds up products: its position, the product, its factors, and the order in
/// which the product's axes are added.
struct Total {
    carry: usize,
    dot: Dot,
    factors: [Var; 2],
    order: Option<Op>,
}

fn is_plain(op: &Op) -> bool {
    op.programs().is_empty() && !matches!(op, Op::Collective { .. })
}

fn hoist(b: &mut Builder, scan: &Scan, args: &[Var]) -> Result<Option<Vec<Var>>> {
    let (body, first_row) = (&*scan.body, scan.constants + scan.carries);
    let is_matrix = |x: Var| body.ty(x).count() >= LEAST_MATRIX;
    let fits = |x: Var| {
        body.ty(x)
            .bytes()
            .and_then(|it| it.checked_mul(scan.length))
            .is_some_and(|it| it <= MOST_BYTES)
    };

    let (mut needs, mut uses) = (vec![Need::Carry; body.var_count()], vec![0; body.var_count()]);
    body.params()[..scan.constants].iter().for_each(|x| needs[x.index()] = Need::Constants);
    body.params()[first_row..].iter().for_each(|x| needs[x.index()] = Need::Row);
    let (mut early, mut origins) = (Vec::new(), vec![None; body.var_count()]);
    for instruction in body.instructions() {
        let (op, operands) = (&instruction.op, &instruction.args);
        let need = operands.iter().map(|x| needs[x.index()]).max().unwrap_or(Need::Constants);
        for &y in &instruction.results {
            origins[y.index()] = Some(instruction);
            if is_plain(op) && (need == Need::Constants || fits(y)) {
                needs[y.index()] = need;
            }
            let has_matrix =
                || operands.iter().any(|&x| needs[x.index()] == Need::Constants && is_matrix(x));
            early.extend(
                (matches!(op, Op::Dot(_)) && needs[y.index()] == Need::Row && has_matrix())
                    .then_some(y),
            );
        }
    }
    let used = body.instructions().iter().flat_map(|it| &it.args).chain(body.results());
    used.for_each(|x| uses[x.index()] += 1);

    let made_for_one = |x: Var| origins[x.index()].filter(|_| uses[x.index()] == 1);
    let total = |carry: usize| {
        let (so_far, sum) =
            (body.params()[scan.constants + carry], made_for_one(body.results()[carry])?);
        let is_total = sum.op == Op::Binary(BinaryOp::Add)
            && sum.args[0] == so_far
            && uses[so_far.index()] == 1;
        let mut term =
            made_for_one(sum.args.get(1).copied().filter(|&x| is_total && is_matrix(x))?)?;
        let order = matches!(term.op, Op::Transpose(_)).then(|| term.op.clone());
        if order.is_some() {
            term = made_for_one(term.args[0])?;
        }
        let (Op::Dot(dot), &[x, y]) = (&term.op, &term.args[..]) else { return None };
        let is_thin = body.ty(x).count() + body.ty(y).count() < body.ty(so_far).count();
        (is_thin && fits(x) && fits(y)).then(|| Total {
            carry,
            dot: Dot::clone(dot),
            factors: [x, y],
            order,
        })
    };
    let totals: Vec<_> = (0..scan.carries).filter_map(total).collect();
    // A result that comes from a product with a constant: its position, and what else it takes.
    let stacked = |at: usize| {
        let (mut x, mut inputs) = (body.results()[at], Vec::new());
        loop {
            let it =
                made_for_one(x).filter(|it| needs[x.index()] == Need::Carry && is_plain(&it.op))?;
            let (constants, varying): (Vec<Var>, Vec<Var>) =
                it.args.iter().partition(|x| needs[x.index()] == Need::Constants);
            if matches!(it.op, Op::Dot(_)) && constants.into_iter().any(is_matrix) {
                inputs.extend(varying);
                inputs.sort();
                inputs.dedup();
                return inputs.iter().all(|&x| fits(x)).then_some((at, inputs));
            }
            let is_next = |x: &&Var| needs[x.index()] == Need::Carry && made_for_one(**x).is_some();
            x = *varying.iter().find(is_next).filter(|&&x| fits(x))?;
            inputs.extend(varying.into_iter().filter(|&other| other != x));
        }
    };
    let late: Vec<_> = (scan.carries..body.results().len()).filter_map(stacked).collect();
    if early.is_empty() && totals.is_empty() && late.is_empty() {
        return Ok(None);
    }

    // The early products become more rows going in, and the late ones' factors more rows coming out.
    let mut inner = Builder::new();
    let params = inner.params([body.param_types(), body.types(&early)].concat());
    let mut copies = vec![None; body.var_count()];
    body.params()
        .iter()
        .chain(&early)
        .zip(&params)
        .for_each(|(x, &copy)| copies[x.index()] = Some(copy));
    let copy = |copies: &[Option<Var>], x: &Var| copies[x.index()].expect("defined before use");
    for instruction in body.instructions() {
        inner.source = instruction.source.clone();
        let operands: Vec<_> = instruction.args.iter().map(|x| copy(&copies, x)).collect();
        for (y, made) in
            instruction.results.iter().zip(inner.apply(instruction.op.clone(), &operands))
        {
            copies[y.index()].get_or_insert(made);
        }
    }
    let mut results: Vec<_> = body.results().iter().map(|y| copy(&copies, y)).collect();
    late.iter().for_each(|(at, inputs)| results[*at] = copy(&copies, &inputs[0]));
    totals.iter().for_each(|it| results[it.carry] = params[scan.constants + it.carry]);
    // A row that goes in has its stack already.
    let given = |x: Var| body.params()[first_row..].iter().position(|&row| row == x);
    let factors = totals.iter().flat_map(|it| &it.factors);
    for x in factors.chain(late.iter().flat_map(|it| &it.1)).filter(|&&x| given(x).is_none()) {
        if !results[scan.carries..].contains(&copy(&copies, x)) {
            results.push(copy(&copies, x));
        }
    }

    // What the body makes of some rows and its constants, for all the steps at once.
    let whole = Builder::from(body.clone());
    let for_all = |b: &mut Builder, rows: &[Var], stacks: &[Var], wanted: &[Var]| {
        let own = [&body.params()[..scan.constants], rows].concat();
        let axes: Vec<_> = (0..own.len()).map(|i| (i >= scan.constants).then_some(0)).collect();
        let (all, places) = vmap(&whole.extract(&own, wanted), scan.length, None, &axes)?;
        let made = b.inline(&all, &[&args[..scan.constants], stacks].concat());
        let first = |(rows, axis): (Var, Option<usize>)| b.move_axis(rows, axis.unwrap_or(0), 0);
        Ok::<Vec<_>, Error>(made.into_iter().zip(places).map(first).collect())
    };
    let ahead = for_all(b, &body.params()[first_row..], &args[first_row..], &early)?;

    let shorter = remove_dead_code(&inner.finish(results.clone())).into();
    let made = b.apply(Op::Scan(Scan { body: shorter, ..*scan }), &[args, &ahead].concat());
    let stack = |x: Var| match given(x) {
        Some(row) => args[first_row + row],
        None => made[results.iter().rposition(|&y| y == copy(&copies, &x)).expect("it is stacked")],
    };
    let mut results = made[..body.results().len()].to_vec();
    for (at, inputs) in late {
        let stacks: Vec<_> = inputs.iter().map(|&x| stack(x)).collect();
        results[at] = for_all(b, &inputs, &stacks, &[body.results()[at]])?[0];
    }
    for Total { carry, mut dot, factors, order } in totals {
        dot.batch.iter_mut().chain(&mut dot.contract).flatten().for_each(|axis| *axis += 1);
        dot.contract.iter_mut().for_each(|axes| axes.insert(0, 0));
        let product = b.emit(Op::Dot(dot.into()), &factors.map(stack));
        let product = order.map_or(product, |order| b.emit(order, &[product]));
        results[carry] = b.add(args[scan.constants + carry], product);
    }
    Ok(Some(results))
}
