//! The reference interpreter: slow and obvious, so that it can judge the transforms and the
//! compiler.
//!
//! Floats are computed in `f64` and rounded once for each op.

mod array;
mod elements;
mod fourier;
mod instances;
mod movement;
mod products;

use crate::{CustomLinear, Error, Literal, Op, Program, Result, Scalar, Scan, Type, While};
use array::{indices, row, stack};
use instances::Instances;

/// Some values for each of the [`Instances`].
type PerInstance = Vec<Vec<Literal>>;

/// The results of `program` on `args`.
pub fn interpret(program: &Program, args: &[Literal]) -> Result<Vec<Literal>> {
    Ok(interpret_replicas(program, &[args.to_vec()])?.remove(0))
}

/// The results of each replica of `program`, given the arguments of each.
pub fn interpret_replicas(program: &Program, args: &[Vec<Literal>]) -> Result<Vec<Vec<Literal>>> {
    let expected = program.param_types();
    for args in args {
        let given: Vec<Type> = args.iter().map(|arg| arg.ty().clone()).collect();
        if given != expected {
            return Err(Error::mismatch("the arguments do not fit the program")
                .note(format!("it takes {expected:?} and is given {given:?}")));
        }
    }
    run(&Instances::replicas(args.len()), program, args.to_vec())
}

/// Runs all the `instances` through `program`, one instruction at a time.
fn run(instances: &Instances, program: &Program, args: PerInstance) -> Result<PerInstance> {
    if instances.len() == 0 {
        return Ok(Vec::new());
    }
    let args = transposed(args, program.params().len());
    let results = program.evaluate(args, |instruction, args| {
        let types = program.types(&instruction.results);
        step(
            instances,
            &instruction.op,
            transposed(args, instances.len()),
            &types,
        )
        .map(|results| transposed(results, types.len()))
        .map_err(|error| error.at(&instruction.source))
    })?;
    Ok(transposed(results, instances.len()))
}

/// The `width` columns of `rows`.
fn transposed(rows: Vec<Vec<Literal>>, width: usize) -> Vec<Vec<Literal>> {
    let mut columns = vec![Vec::new(); width];
    for row in rows {
        for (column, value) in columns.iter_mut().zip(row) {
            column.push(value);
        }
    }
    columns
}

/// The results, of these `types`, of an op that involves no other instance.
pub(crate) fn apply(op: &Op, args: Vec<Literal>, types: &[Type]) -> Result<Vec<Literal>> {
    Ok(step(&Instances::replicas(1), op, vec![args], types)?.remove(0))
}

fn step(instances: &Instances, op: &Op, args: PerInstance, types: &[Type]) -> Result<PerInstance> {
    let each = |compute: &dyn Fn(&[Literal], &Type) -> Literal| {
        Ok(args
            .iter()
            .map(|args| vec![compute(args, &types[0])])
            .collect())
    };
    let map = |compute: &dyn Fn(&[Scalar]) -> Scalar| {
        each(&|args, ty| {
            let at = |i| compute(&args.iter().map(|x| x.get(i)).collect::<Vec<_>>());
            Literal::from_scalars(ty.clone(), (0..ty.count()).map(at))
        })
    };
    match op {
        Op::Constant(literal) => each(&|_, _| literal.clone()),
        Op::Iota { axis, .. } => each(&|_, ty| {
            Literal::from_scalars(ty.clone(), indices(&ty.shape).map(|at| at[*axis].into()))
        }),
        Op::Unary(op) => map(&|x| elements::unary(*op, types[0].dtype, x[0])),
        Op::Binary(op) => map(&|x| elements::binary(*op, types[0].dtype, x[0], x[1])),
        Op::Compare(op) => map(&|x| Scalar::Int(elements::compare(*op, x[0], x[1]).into())),
        Op::Convert(_) | Op::Real => map(&|x| x[0]),
        Op::Imag => map(&|x| x[0].to_complex().im.into()),
        Op::Complex => map(&|x| Scalar::Complex(x[0].to_f64(), x[1].to_f64())),
        Op::Select => each(&|x, _| movement::select(&x[0], &x[1], &x[2])),
        Op::Bitcast(_) | Op::Reshape(_) | Op::StopGradient => {
            each(&|x, ty| Literal::from_bytes(ty.clone(), x[0].bytes()))
        }
        Op::Broadcast { axes, .. } => each(&|x, ty| movement::broadcast(&x[0], axes, ty)),
        Op::Transpose(permutation) => each(&|x, ty| movement::transpose(&x[0], permutation, ty)),
        Op::Reverse(axes) => each(&|x, _| movement::reverse(&x[0], axes)),
        Op::Slice(ranges) => each(&|x, ty| movement::slice(&x[0], ranges, ty)),
        Op::Pad(padding) => each(&|x, ty| movement::pad(&x[0], &x[1], padding, ty)),
        Op::Concat(axis) => each(&|x, ty| movement::concat(x, *axis, ty)),
        Op::Gather { axes, .. } => each(&|x, ty| movement::gather(&x[0], &x[1], axes, ty)),
        Op::Scatter { op, axes } => each(&|x, _| movement::scatter(*op, &x[0], &x[1], &x[2], axes)),
        Op::Reduce { op, axes } => each(&|x, ty| products::reduce(*op, &x[0], axes, ty)),
        Op::Pool { op, windows } => each(&|x, ty| products::pool(*op, &x[0], windows, ty)),
        Op::Sort(axis) => Ok(args.iter().map(|x| movement::sort(x, *axis)).collect()),
        Op::Dot(dot) => each(&|x, ty| products::dot(dot, &x[0], &x[1], ty)),
        Op::Conv(conv) => each(&|x, ty| products::conv(conv, &x[0], &x[1], ty)),
        Op::Fft(fft) => each(&|x, ty| fourier::fft(fft, &x[0], ty)),

        Op::Scan(scan) => run_scan(instances, scan, args, types),
        Op::While(loop_) => run_while(instances, loop_, args),
        Op::Cond(branches) => {
            let last = branches.len() as i32 - 1;
            let choice = |i: usize| args[i][0].to_vec::<i32>()[0].clamp(0, last) as usize;
            let mut results = vec![Vec::new(); instances.len()];
            for (number, branch) in branches.iter().enumerate() {
                let takers: Vec<_> = (0..instances.len())
                    .filter(|&i| choice(i) == number)
                    .collect();
                let operands = takers.iter().map(|&i| args[i][1..].to_vec()).collect();
                let values = run(&instances.subset(&takers), branch, operands)?;
                for (i, values) in takers.into_iter().zip(values) {
                    results[i] = values;
                }
            }
            Ok(results)
        }
        Op::Call(call) => run(instances, &call.body, args),
        Op::Checkpoint(checkpoint) => run(instances, &checkpoint.body, args),
        Op::Custom(custom) => run(instances, &custom.primal, args),
        Op::CustomLinear(CustomLinear {
            forward: Some(body),
            ..
        }) => run(instances, body, args),
        Op::Host(host) => args.iter().map(|args| host.call(args)).collect(),
        Op::CustomLinear(_) => Err(Error::unsupported(
            "forward mode through a custom_vjp function",
        )
        .help("use custom_jvp, which serves both modes")),
        Op::Check(check) => args
            .iter()
            .map(|args| check.verdict(args).map(|()| Vec::new()))
            .collect(),
        Op::Callback(callback) => args
            .iter()
            .map(|args| callback.call(args).map(|()| Vec::new()))
            .collect(),
        Op::Pmap(pmap) => {
            let share = |args: &[Literal], i| {
                let operands = args.iter().zip(&pmap.mapped);
                operands
                    .map(|(x, &mapped)| if mapped { row(x, i) } else { x.clone() })
                    .collect()
            };
            let shares = args
                .iter()
                .flat_map(|args| (0..pmap.size).map(move |i| share(args, i)));
            let results = run(&instances.mapped(pmap), &pmap.body, shares.collect())?;
            Ok(results
                .chunks(pmap.size)
                .map(|rows| stack_each(rows.to_vec(), types))
                .collect())
        }
        Op::Collective { op, axis } => instances.collective(op, axis, &args, &types[0]),
    }
}

/// Arrays of these `types`, from one row of each at a time.
fn stack_each(rows: Vec<Vec<Literal>>, types: &[Type]) -> Vec<Literal> {
    transposed(rows, types.len())
        .iter()
        .zip(types)
        .map(|(rows, ty)| stack(rows, ty))
        .collect()
}

fn run_scan(
    instances: &Instances,
    scan: &Scan,
    mut args: PerInstance,
    types: &[Type],
) -> Result<PerInstance> {
    let Scan {
        ref body,
        constants,
        carries,
        length,
        reverse,
        ..
    } = *scan;
    let whole = constants + carries;
    let mut ys = vec![vec![Vec::new(); length]; instances.len()];
    for turn in 0..length {
        let t = if reverse { length - 1 - turn } else { turn };
        let operands = args.iter().map(|args| {
            args[..whole]
                .iter()
                .cloned()
                .chain(args[whole..].iter().map(|x| row(x, t)))
                .collect()
        });
        for (i, mut results) in run(instances, body, operands.collect())?
            .into_iter()
            .enumerate()
        {
            ys[i][t] = results.split_off(carries);
            args[i].splice(constants..whole, results);
        }
    }
    let finish = |(args, ys): (&Vec<Literal>, _)| {
        [&args[constants..whole], &stack_each(ys, &types[carries..])].concat()
    };
    Ok(args.iter().zip(ys).map(finish).collect())
}

/// Each instance leaves the loop when its own condition fails.
fn run_while(
    instances: &Instances,
    While {
        cond,
        body,
        constants,
    }: &While,
    mut args: PerInstance,
) -> Result<PerInstance> {
    let mut running: Vec<usize> = (0..instances.len()).collect();
    while !running.is_empty() {
        let call = |program, who: &[usize]| {
            run(
                &instances.subset(who),
                program,
                who.iter().map(|&i| args[i].clone()).collect(),
            )
        };
        let verdicts = running.iter().zip(call(cond, &running)?);
        running = verdicts
            .filter(|(_, go)| go[0].to_vec::<bool>()[0])
            .map(|(&i, _)| i)
            .collect();
        for (&i, carries) in running.iter().zip(call(body, &running)?) {
            args[i].splice(*constants.., carries);
        }
    }
    Ok(args
        .into_iter()
        .map(|mut args| args.split_off(*constants))
        .collect())
}
