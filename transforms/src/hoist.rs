//! Takes out of a scan the matrix products that need not wait for its carry, as one large product.
//!
//! A product of a few rows reads a whole matrix for little work. Two kinds can move: one of a step's
//! input with a constant, ahead of the loop, and one that is only added up, as a weight's gradient
//! is, behind it. Both cost an array with a row for each step.

use crate::vmap;
use traxel_ir::{BinaryOp, Builder, Dot, Op, Program, Result, Scan, Var, remove_dead_code};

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
        let is_plain = op.programs().is_empty() && !matches!(op, Op::Collective { .. });
        for &y in &instruction.results {
            origins[y.index()] = Some(instruction);
            if is_plain && (need == Need::Constants || fits(y)) {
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
    if early.is_empty() && totals.is_empty() {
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
    for total in &totals {
        results[total.carry] = params[scan.constants + total.carry];
        results.extend(total.factors.iter().map(|x| copy(&copies, x)));
    }

    let inputs = [&args[..scan.constants], &args[first_row..]].concat();
    let own = [&body.params()[..scan.constants], &body.params()[first_row..]].concat();
    let axes: Vec<_> = (0..own.len()).map(|i| (i >= scan.constants).then_some(0)).collect();
    let (ahead, places) =
        vmap(&Builder::from(body.clone()).extract(&own, &early), scan.length, None, &axes)?;
    let ahead = b.inline(&ahead, &inputs).into_iter().zip(places);
    let mut operands = args.to_vec();
    operands.extend(
        ahead
            .collect::<Vec<_>>()
            .into_iter()
            .map(|(rows, axis)| b.move_axis(rows, axis.unwrap_or(0), 0)),
    );

    let body = remove_dead_code(&inner.finish(results)).into();
    let mut results = b.apply(Op::Scan(Scan { body, ..*scan }), &operands);
    let stacks = results.split_off(scan.body.results().len());
    for (Total { carry, mut dot, factors, order }, stacks) in
        totals.into_iter().zip(stacks.chunks(2))
    {
        dot.batch.iter_mut().chain(&mut dot.contract).flatten().for_each(|axis| *axis += 1);
        dot.contract.iter_mut().for_each(|axes| axes.insert(0, 0));
        // A factor that is a row going in has its stack already.
        let given = |x: Var| scan.body.params()[first_row..].iter().position(|&row| row == x);
        let stacks =
            [0, 1].map(|i| given(factors[i]).map_or(stacks[i], |row| args[first_row + row]));
        let product = b.emit(Op::Dot(dot.into()), &stacks);
        let product = order.map_or(product, |order| b.emit(order, &[product]));
        results[carry] = b.add(args[scan.constants + carry], product);
    }
    Ok(Some(results))
}
