//! The one checker that serves every op, and what it takes to run a derivative.

use traxel_ir::{Builder, DType, Literal, Program, Scalar, Type, Var, interpret, verify};
use traxel_transforms::{jvp, vjp};

pub type Shapes<'a> = &'a [&'a [usize]];

/// The program over `f64` arrays of these shapes.
pub fn program(shapes: Shapes, body: impl FnOnce(&mut Builder, &[Var]) -> Vec<Var>) -> Program {
    let types = shapes.iter().map(|shape| Type::new(DType::F64, shape));
    Program::build(types, |b, x| Ok(body(b, x))).unwrap()
}

pub fn floats(types: &[Type]) -> Vec<bool> {
    types.iter().map(|ty| ty.dtype.is_float()).collect()
}

/// Values in `0.3..1.3`, inside the domain of every op, that differ with `seed`.
pub fn values(types: &[Type], seed: u64) -> Vec<Literal> {
    let mut state = seed;
    let mut next = || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        Scalar::Float(0.3 + (state >> 11) as f64 / (1u64 << 53) as f64)
    };
    let array = |ty: &Type| Literal::from_scalars(ty.clone(), (0..ty.count()).map(|_| next()));
    types.iter().map(array).collect()
}

pub fn run(program: &Program, args: &[Literal]) -> Vec<Literal> {
    verify(program).unwrap();
    interpret(program, args).unwrap()
}

fn flagged<T: Clone>(items: &[T], flags: &[bool]) -> Vec<T> {
    items
        .iter()
        .zip(flags)
        .filter(|(_, flag)| **flag)
        .map(|(item, _)| item.clone())
        .collect()
}

fn flat(arrays: &[Literal]) -> Vec<f64> {
    arrays.iter().flat_map(Literal::to_vec::<f64>).collect()
}

fn inner(x: &[Literal], y: &[Literal]) -> f64 {
    flat(x).iter().zip(flat(y)).map(|(x, y)| x * y).sum()
}

/// Both passes of `vjp` as one program: `(params..., cotangents...) -> (cotangents...)`.
pub fn pullback(f: &Program, wrt: &[bool], of: &[bool]) -> Program {
    let passes = vjp(f, wrt, of).unwrap();
    let types = [f.param_types(), flagged(&f.result_types(), of)].concat();
    let both = Program::build(types, |b, params| {
        let (args, cotangents) = params.split_at(wrt.len());
        let residuals = b.inline(&passes.forward, args).split_off(of.len());
        Ok(b.inline(&passes.backward, &[&residuals, cotangents].concat()))
    });
    both.unwrap()
}

/// The gradient of the sum of all float results, by all float parameters.
pub fn grad(f: &Program) -> Program {
    let of = floats(&f.result_types());
    let pullback = pullback(f, &floats(&f.param_types()), &of);
    let gradient = Program::build(f.param_types(), |b, x| {
        let ones: Vec<_> = flagged(&f.result_types(), &of)
            .iter()
            .map(|ty| b.full(ty, 1))
            .collect();
        Ok(b.inline(&pullback, &[x, &ones].concat()))
    });
    gradient.unwrap()
}

/// Compares forward mode with central differences in a random direction `t`, and reverse mode with
/// forward mode by `<c, J t> = <Jᵀ c, t>`.
#[track_caller]
fn first_order(f: &Program, args: &[Literal], wrt: &[bool], of: &[bool]) {
    const STEP: f64 = 1e-6;
    let float_results = floats(&f.result_types());
    let tangents = values(&flagged(&f.param_types(), wrt), 2);
    let moved = |step: f64| {
        let mut tangents = tangents.iter();
        let arg = |(x, &moves): (&Literal, &bool)| {
            let Some(t) = moves.then(|| tangents.next().unwrap()) else {
                return x.clone();
            };
            let sums = x
                .scalars()
                .zip(t.scalars())
                .map(|(x, t)| x.to_f64() + step * t.to_f64());
            Literal::from_scalars(x.ty().clone(), sums.map(Scalar::Float))
        };
        flat(&flagged(
            &run(f, &args.iter().zip(wrt).map(arg).collect::<Vec<_>>()),
            &float_results,
        ))
    };

    let expected = run(f, args);
    let mut results = run(&jvp(f, wrt).unwrap(), &[args, &tangents].concat());
    let pushed = results.split_off(of.len());
    assert_eq!(results, expected, "jvp changes the results of\n{f}");
    let slopes = moved(STEP)
        .into_iter()
        .zip(moved(-STEP))
        .map(|(up, down)| (up - down) / STEP / 2.0);
    assert_eq!(flat(&pushed).len(), slopes.len());
    for (got, slope) in flat(&pushed).into_iter().zip(slopes) {
        let close = (got - slope).abs() <= 1e-6 * (1.0 + slope.abs());
        assert!(
            close,
            "jvp by {wrt:?} gives {got} for a slope of {slope} in\n{f}"
        );
    }

    let passes = vjp(f, wrt, of).unwrap();
    let cotangents = values(&flagged(&f.result_types(), of), 3);
    let mut results = run(&passes.forward, args);
    let residuals = results.split_off(of.len());
    assert_eq!(results, expected, "vjp changes the results of\n{f}");
    let pulled = run(&passes.backward, &[residuals, cotangents.clone()].concat());
    assert!(
        pulled
            .iter()
            .map(Literal::ty)
            .eq(tangents.iter().map(Literal::ty))
    );
    let left = inner(&cotangents, &flagged(&pushed, &flagged(of, &float_results)));
    let right = inner(&pulled, &tangents);
    let close = (left - right).abs() <= 1e-10 * (1.0 + left.abs());
    assert!(
        close,
        "vjp of {of:?} by {wrt:?} gives {right} for {left} in\n{f}"
    );
}

/// Checks derivatives up to `order`, in every mix of the two modes.
#[track_caller]
pub fn check_at(f: &Program, args: &[Literal], order: usize) {
    let wrt = floats(&f.param_types());
    let of = floats(&f.result_types());
    first_order(f, args, &wrt, &of);
    if order > 1 {
        for derivative in [jvp(f, &wrt).unwrap(), pullback(f, &wrt, &of)] {
            let more = values(&derivative.param_types()[args.len()..], 2 + order as u64);
            check_at(&derivative, &[args, &more].concat(), order - 1);
        }
    }
}

/// Checks two orders, and each parameter and result alone, which leaves the others symbolic zeros.
#[track_caller]
pub fn check_program(f: &Program) {
    let args = values(&f.param_types(), 1);
    let wrt = floats(&f.param_types());
    let of = floats(&f.result_types());
    let alone = |flags: &[bool]| -> Vec<Vec<bool>> {
        let set = (0..flags.len()).filter(|&i| flags[i] && flags.len() > 1);
        set.map(|i| (0..flags.len()).map(|j| i == j).collect())
            .collect()
    };
    for wrt in alone(&wrt).iter() {
        first_order(f, &args, wrt, &of);
    }
    for of in alone(&of).iter() {
        first_order(f, &args, &wrt, of);
    }
    check_at(f, &args, 2);
}

/// [`check_program`] for a function with one result.
#[track_caller]
pub fn check(shapes: Shapes, body: impl FnOnce(&mut Builder, &[Var]) -> Var) {
    check_program(&program(shapes, |b, x| vec![body(b, x)]));
}
