//! Short ways to write programs and arrays, and the two oracles.

use std::sync::{Arc, Mutex};
use traxel_ir::testing::{Rng, assert_close_to_rounding};
use traxel_ir::{Axis, Builder, Callback, Collective, DType, Literal, Op, Pmap, Program};
use traxel_ir::{Scan, Type, Var, While, interpret, interpret_replicas, verify};
use traxel_transforms::{replicate, vmap};

pub fn f(shape: &[usize]) -> Type {
    Type::new(DType::F64, shape)
}

pub fn int(shape: &[usize]) -> Type {
    Type::new(DType::I32, shape)
}

pub fn build(params: &[Type], body: impl FnOnce(&mut Builder, &[Var]) -> Vec<Var>) -> Program {
    Program::build(params.to_vec(), |b, x| Ok(body(b, x))).unwrap()
}

/// The program that is just `op`.
pub fn single(op: Op, params: &[Type]) -> Program {
    build(params, |b, x| b.apply(op, x))
}

pub fn scan(body: Program, constants: usize, carries: usize, length: usize) -> Op {
    Op::Scan(Scan {
        body: Arc::new(body),
        constants,
        carries,
        length,
        reverse: false,
        unroll: 1,
    })
}

pub fn while_loop(cond: Program, body: Program, constants: usize) -> Op {
    Op::While(While {
        cond: Arc::new(cond),
        body: Arc::new(body),
        constants,
    })
}

pub fn cond(branches: impl IntoIterator<Item = Program>) -> Op {
    Op::Cond(branches.into_iter().map(Arc::new).collect())
}

/// A map of `body` in which the operands are all mapped.
pub fn pmap(name: &str, size: usize, body: Program) -> Program {
    pmap_some(name, size, &vec![true; body.params().len()], body)
}

pub fn pmap_some(name: &str, size: usize, mapped: &[bool], body: Program) -> Program {
    let axes: Vec<_> = mapped.iter().map(|mapped| mapped.then_some(0)).collect();
    let params = batched_types(&body.param_types(), &axes, size);
    let body = Arc::new(body);
    let name = Some(name.into());
    single(
        Op::Pmap(Pmap {
            body,
            name,
            size,
            mapped: mapped.to_vec(),
            mesh: None,
        }),
        &params,
    )
}

pub fn over(name: &str, size: usize, op: Collective) -> Op {
    Op::Collective {
        op,
        axis: Axis::Named {
            name: name.into(),
            size,
        },
    }
}

pub fn batched_types(types: &[Type], axes: &[Option<usize>], size: usize) -> Vec<Type> {
    let batched = |(ty, axis): (&Type, &Option<usize>)| {
        axis.map_or_else(|| ty.clone(), |axis| ty.with_axis(axis, size))
    };
    types.iter().zip(axes).map(batched).collect()
}

/// How many instructions, at any depth, have one of these names.
pub fn count(program: &Program, names: &[&str]) -> usize {
    let within = |op: &Op| {
        op.programs()
            .iter()
            .map(|body| count(body, names))
            .sum::<usize>()
    };
    let ops = program
        .instructions()
        .iter()
        .map(|instruction| &instruction.op);
    ops.map(|op| usize::from(names.contains(&op.name())) + within(op))
        .sum()
}

/// Says what was being checked, if the test fails while this is alive.
pub struct Context<F: Fn() -> String>(pub F);

impl<F: Fn() -> String> Drop for Context<F> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0());
        }
    }
}

/// The calls that a callback has had.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Vec<i32>>>>);

impl Log {
    pub fn callback(&self) -> Op {
        let log = self.clone();
        Op::Callback(Callback::new(move |args| {
            log.0
                .lock()
                .unwrap()
                .push(args.iter().flat_map(Literal::to_vec::<i32>).collect());
            Ok(())
        }))
    }

    pub fn take(&self) -> Vec<Vec<i32>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Random arrays whose `i32` are small enough to count loops, though not all are valid indices.
pub fn arrays(rng: &mut Rng, types: &[Type]) -> Vec<Literal> {
    let array = |ty: &Type| match ty.dtype {
        DType::I32 => Literal::from_scalars(
            ty.clone(),
            (0..ty.count()).map(|_| (rng.below(6) as i32 - 1).into()),
        ),
        _ => rng.literal(ty),
    };
    types.iter().map(array).collect()
}

pub fn random_axes(rng: &mut Rng, types: &[Type]) -> Vec<Option<usize>> {
    types
        .iter()
        .map(|ty| rng.below(ty.rank() + 2).checked_sub(1))
        .collect()
}

/// What instance `i` sees of arrays that are batched at `axes`.
pub fn instance(arrays: &[Literal], axes: &[Option<usize>], i: usize) -> Vec<Literal> {
    let row = |(x, axis): (&Literal, &Option<usize>)| {
        let Some(axis) = *axis else { return x.clone() };
        let shape = &x.ty().shape;
        let inner: usize = shape[axis + 1..].iter().product();
        let own = x
            .scalars()
            .enumerate()
            .filter(|(at, _)| at / inner % shape[axis] == i);
        Literal::from_scalars(x.ty().without_axis(axis), own.map(|(_, value)| value))
    };
    arrays.iter().zip(axes).map(row).collect()
}

/// Each instance's results: by a loop, or by the interpreter's `Pmap` if the axis has a name.
fn instances(program: &Program, name: Option<&str>, args: Vec<Vec<Literal>>) -> Vec<Vec<Literal>> {
    let Some(name) = name else {
        return args
            .iter()
            .map(|args| interpret(program, args).unwrap())
            .collect();
    };
    let mapped = pmap(name, args.len(), program.clone());
    let stack = |(i, ty): (usize, Type)| {
        Literal::from_scalars(ty, args.iter().flat_map(|args| args[i].scalars()))
    };
    let stacked: Vec<_> = mapped
        .param_types()
        .into_iter()
        .enumerate()
        .map(stack)
        .collect();
    let results = interpret(&mapped, &stacked).unwrap();
    (0..args.len())
        .map(|i| instance(&results, &vec![Some(0); results.len()], i))
        .collect()
}

/// Checks that `batched`, with these axes in and out, does for each instance what `program` does.
#[track_caller]
pub fn assert_batches(
    batched: &Program,
    program: &Program,
    (name, size): (Option<&str>, usize),
    [in_axes, out_axes]: [&[Option<usize>]; 2],
) {
    let _context = Context(|| format!("{size} instances, axes {in_axes:?}\n{program}\n{batched}"));
    verify(batched).unwrap();
    assert_eq!(
        batched.param_types(),
        batched_types(&program.param_types(), in_axes, size)
    );
    assert_eq!(
        batched.result_types(),
        batched_types(&program.result_types(), out_axes, size)
    );
    let args = arrays(&mut Rng::new(size as u64), &batched.param_types());
    let results = interpret(batched, &args).unwrap();
    let each = (0..size).map(|i| instance(&args, in_axes, i)).collect();
    for (i, expected) in instances(program, name, each).iter().enumerate() {
        assert_close_to_rounding(&instance(&results, out_axes, i), expected);
    }
}

#[track_caller]
pub fn check_at(program: &Program, name: Option<&str>, size: usize, in_axes: &[Option<usize>]) {
    let (batched, out_axes) = vmap(program, size, name, in_axes).unwrap();
    assert_batches(&batched, program, (name, size), [in_axes, &out_axes]);
}

/// Every way to batch `types`: each at any axis, or not at all.
pub fn all_axes(types: &[Type]) -> Vec<Vec<Option<usize>>> {
    types.iter().fold(vec![Vec::new()], |so_far, ty| {
        let choices = || (0..ty.rank() + 2).map(|axis| axis.checked_sub(1));
        so_far
            .iter()
            .flat_map(|axes| choices().map(move |axis| [&axes[..], &[axis]].concat()))
            .collect()
    })
}

/// `vmap` equals a loop, for every choice of axes and for no, one and several instances.
#[track_caller]
pub fn check(program: &Program) {
    for axes in all_axes(&program.param_types()) {
        for size in [0, 1, 5] {
            check_at(program, None, size, &axes);
        }
    }
}

/// `vmap` over the axis `i`, of size 3, equals the interpreter's `Pmap`, for every choice of axes.
#[track_caller]
pub fn check_named(program: &Program) {
    for axes in all_axes(&program.param_types()) {
        check_at(program, Some("i"), 3, &axes);
    }
}

/// `program` as one instance of a map with this name and size, and the number of replicas. The
/// parameters differ between the instances, but for those that are `uniform`.
pub fn replicated(
    program: &Program,
    outer: Option<(&str, usize)>,
    uniform: &[bool],
) -> traxel_ir::Result<(Program, usize)> {
    let mesh = traxel_ir::Mesh::new(outer)?;
    let sharding = |index| match uniform.get(index) {
        Some(true) => mesh.sharding(()),
        _ => mesh.rows(),
    };
    let params: Vec<_> = (0..program.params().len()).map(sharding).collect();
    let copies = traxel_transforms::width(program)?;
    Ok((
        replicate(program, &mesh, copies, &params)?,
        mesh.size() * copies,
    ))
}

/// Checks that every replica gives what its instance of `program` does. Returns the rewrite.
#[track_caller]
pub fn check_replicas(program: &Program, outer: Option<(&str, usize)>) -> (Program, usize) {
    let (replicated, replicas) = replicated(program, outer, &[]).unwrap();
    let _context = Context(|| format!("{program}\n{replicated}"));
    verify(&replicated).unwrap();
    assert_eq!(count(&replicated, &["pmap"]), 0);
    let size = outer.map_or(1, |outer| outer.1);
    let mut rng = Rng::new(7);
    let args: Vec<_> = (0..size)
        .map(|_| arrays(&mut rng, &program.param_types()))
        .collect();
    let owner = |replica| replica / (replicas / size);
    let copies: Vec<_> = (0..replicas)
        .map(|replica| args[owner(replica)].clone())
        .collect();
    let results = interpret_replicas(&replicated, &copies).unwrap();
    let expected = instances(program, outer.map(|outer| outer.0), args);
    for (replica, actual) in results.iter().enumerate() {
        assert_close_to_rounding(actual, &expected[owner(replica)]);
    }
    (replicated.clone(), replicas)
}
