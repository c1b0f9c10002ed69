//! Runs programs through XLA, and compares the results with the interpreter's.

use crate::cases::Case;
use std::sync::LazyLock;
use traxel_ir::{BinaryOp, Collective, DType, UnaryOp};
use traxel_ir::{Literal, Op, Program, Scalar, Type, interpret_replicas};
use traxel_lowering::{Module, Options, Target, XlaValue, lower};
use traxel_runtime::{Buffer, Client, ClientOptions, CompileOptions, Executable};

pub const DEVICES: usize = 4;

/// The forms meant for accelerators are ordinary HLO, so the CPU can check them too.
pub const TARGETS: [Target; 2] = [Target::Cpu, Target::Gpu];

pub static CLIENT: LazyLock<Client> =
    LazyLock::new(|| Client::new(&ClientOptions::default().cpu_devices(DEVICES)).unwrap());

pub fn upload(value: &Literal, device: usize) -> Buffer {
    CLIENT
        .upload(value.ty().dtype, &value.ty().shape, value.bytes(), device)
        .unwrap()
}

pub fn is_donated(buffer: &Buffer) -> bool {
    buffer
        .wait()
        .is_err_and(|error| error.to_string().contains("was donated to an earlier call"))
}

pub fn download(buffers: &[Buffer], program: &Program) -> Vec<Literal> {
    try_download(buffers, program).unwrap()
}

/// It fails if XLA gave an array of another size.
fn try_download(buffers: &[Buffer], program: &Program) -> traxel_ir::Result<Vec<Literal>> {
    let read = |(buffer, ty): (&Buffer, Type)| {
        let mut bytes = vec![0; ty.bytes().unwrap()];
        buffer.read_into(&mut bytes)?;
        Ok(Literal::from_bytes(ty, bytes))
    };
    assert_eq!(buffers.len(), program.results().len());
    buffers
        .iter()
        .zip(program.result_types())
        .map(read)
        .collect()
}

/// A module for another target still runs on the CPU, and needs its options.
pub fn compile_options(options: &Options) -> CompileOptions {
    let set = |options: CompileOptions, (name, value)| match value {
        XlaValue::Bool(value) => options.xla_option(name, value),
        XlaValue::Text(value) => options.xla_option(name, value),
    };
    options
        .clone()
        .target(Target::Cpu)
        .xla_options()
        .into_iter()
        .fold(CompileOptions::default(), set)
}

fn try_compile(
    module: &Module,
    options: &Options,
    replicas: usize,
) -> traxel_ir::Result<Executable> {
    let options = compile_options(options).devices(&(0..replicas).collect::<Vec<_>>());
    let options = module
        .free_results()
        .into_iter()
        .fold(options, CompileOptions::partitioned);
    let compiled = CLIENT.compile(&module.to_proto(), &options);
    compiled.inspect_err(|_| println!("{}", module.to_text()))
}

pub fn compile(module: &Module, options: &Options, replicas: usize) -> Executable {
    try_compile(module, options, replicas).unwrap()
}

/// `program` for the partitioner. Every device gets whole arguments, and gives whole results.
pub fn on_mesh(program: &Program, mesh: &traxel_ir::Mesh, options: Options) -> (Program, Options) {
    let params = vec![mesh.sharding(()); program.params().len()];
    let results = vec![Some(mesh.sharding(())); program.results().len()];
    let options = options.partitioned(traxel_lowering::Partitioning { params, results });
    (
        traxel_transforms::partition(program, mesh, &Ok).unwrap(),
        options,
    )
}

/// The results of each replica, given the arguments of each.
pub fn run(program: &Program, args: &[Vec<Literal>], options: Options) -> Vec<Vec<Literal>> {
    try_run(program, args, options).unwrap().unwrap()
}

/// As [`run`]. The outer error is XLA's, and the inner error is a callback's.
pub fn try_run(
    program: &Program,
    args: &[Vec<Literal>],
    options: Options,
) -> traxel_ir::Result<traxel_ir::Result<Vec<Vec<Literal>>>> {
    let module = lower(program, &options.clone().replicas(args.len())).unwrap();
    let upload_all =
        |(device, args): (_, &Vec<_>)| args.iter().map(|x| upload(x, device)).collect();
    let buffers: Vec<Vec<Buffer>> = args.iter().enumerate().map(upload_all).collect();
    let borrowed: Vec<Vec<&Buffer>> = buffers.iter().map(|args| args.iter().collect()).collect();
    let executable = try_compile(&module, &options, args.len())?;
    let results = match module.callbacks() {
        [] => Ok(executable.run_replicated(&borrowed)?),
        sites => {
            executable.run_with_callbacks(&borrowed, std::sync::Arc::new(|_, _, _| false), |c| {
                sites[c.number].call(c.arrays)
            })?
        }
    };
    results
        .iter()
        .flatten()
        .flatten()
        .try_for_each(Buffer::wait)?;
    Ok(match results {
        Ok(all) => Ok(all
            .iter()
            .map(|it| try_download(it, program))
            .collect::<Result<_, _>>()?),
        Err(error) => Err(error),
    })
}

/// Asserts that compiled results are the interpreter's, with a replica for each case.
#[track_caller]
pub fn check(name: &str, replicas: &[Case], targets: &[Target]) {
    let program = &replicas[0].program;
    let args: Vec<_> = replicas.iter().map(|case| case.args.clone()).collect();
    let expected = interpret_replicas(program, &args).unwrap();
    let mut faults = Vec::new();
    // A GPU would round the products of the CPU's forms, which ask for no precision.
    for &target in targets
        .iter()
        .filter(|&&it| it != Target::Cpu || !is_on_gpu())
    {
        for (actual, expected) in run(program, &args, Options::new(target))
            .iter()
            .zip(&expected)
        {
            for ((actual, expected), var) in actual.iter().zip(expected).zip(program.results()) {
                let mut instructions = program.instructions().iter();
                let op = &instructions.find(|x| x.results.contains(var)).unwrap().op;
                let differs =
                    |&i: &usize| !agree(op, actual.ty().dtype, actual.get(i), expected.get(i));
                faults.extend((0..actual.ty().count()).filter(differs).take(4).map(|i| {
                    let actual = actual.show(i);
                    let expected = expected.show(i);
                    format!(
                        "{target:?}: element {i} of {} is {actual}, not {expected}",
                        op.name()
                    )
                }));
            }
        }
    }
    assert!(faults.is_empty(), "{name}:\n{}", faults.join("\n"));
}

fn is_on_gpu() -> bool {
    CLIENT.platform() == traxel_runtime::Platform::Cuda
}

/// Whether two results of `op` are the same: exactly, unless XLA approximates the function.
fn agree(op: &Op, dtype: DType, actual: Scalar, expected: Scalar) -> bool {
    use UnaryOp::*;
    let (Scalar::Float(x), Scalar::Float(y)) = (actual, expected) else {
        return actual == expected;
    };
    let (epsilon, least_normal) = match dtype {
        DType::F16 => (2f64.powi(-10), 2f64.powi(-14)),
        DType::Bf16 => (2f64.powi(-7), f32::MIN_POSITIVE.into()),
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    let same = x.to_bits() == y.to_bits() || x.is_nan() && y.is_nan();
    let is_near = y.is_finite() && (x - y).abs() <= (4.0 * epsilon * y.abs()).max(least_normal);
    // XLA picks PTX's `div.full` and `sqrt.approx`, which may be 2 units off in the last place.
    let is_fast_on_gpu = matches!(op, Op::Unary(Sqrt) | Op::Binary(BinaryOp::Div));
    let is_transcendental = matches!(
        op,
        Op::Unary(Exp | Expm1 | Log | Log1p | Rsqrt | Sin | Cos | Tan | Tanh | Logistic | Erf)
            | Op::Binary(BinaryOp::Pow | BinaryOp::Atan2)
    );
    // The sign of a zero depends on the order of the terms.
    let has_many_terms = matches!(
        op,
        Op::Binary(BinaryOp::Max | BinaryOp::Min)
            | Op::Reduce { .. }
            | Op::Pool { .. }
            | Op::Dot(_)
            | Op::Conv(_)
            | Op::Collective {
                op: Collective::Reduce(_),
                ..
            }
    );
    same || (is_fast_on_gpu && is_near && dtype != DType::F64 && is_on_gpu())
        || (is_transcendental && is_near)
        || (has_many_terms && x == y)
}
