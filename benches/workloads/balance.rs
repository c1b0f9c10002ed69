//! How well each kernel's tasks would spread over 32 threads.
//!
//! The work is cut for 32, and done on one. Each task is timed, and given to the thread that would
//! be free first. Waking threads and sharing memory cost nothing here, so this is an upper bound.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use traxel::{Result, jit};
use traxel_fused::Vectors;
use traxel_ir::{Call, CallKind, DType, Op, Program, Type};
use traxel_kernels::{Machine, Threads};
use traxel_lowering::{Kernels, Options, Target};

use crate::Work;

const THREADS: usize = 32;

/// What some calls of a kernel take.
#[derive(Clone, Copy, Default)]
struct Cost {
    /// On one thread, and on all.
    alone: f64,
    shared: f64,
    /// Of the longest step that was shared.
    longest: f64,
    tasks: usize,
}

/// When each task of a step ended, and what the steps so far took.
#[derive(Default)]
struct Recorder(Mutex<(Vec<Instant>, Cost)>);

impl Threads for Recorder {
    fn count(&self) -> usize {
        THREADS
    }

    fn task_is_done(&self) {
        self.0
            .lock()
            .expect("no task panics")
            .0
            .push(Instant::now());
    }

    fn share(&self, tasks: usize, work: &(dyn Fn(usize) + Sync)) {
        let mut last = Instant::now();
        work(0);
        let (ends, cost) = &mut *self.0.lock().expect("no task panics");
        let mut busy = [0f64; THREADS];
        for end in ends.drain(..) {
            busy[0] += (end - std::mem::replace(&mut last, end)).as_secs_f64();
            busy.sort_by(f64::total_cmp);
        }
        let alone: f64 = busy.iter().sum();
        cost.alone += alone;
        cost.shared += busy[THREADS - 1];
        if alone > cost.longest {
            (cost.longest, cost.tasks) = (alone, tasks);
        }
    }
}

/// An array's bytes, as words. Flags are true, and other numbers are irregular and small.
fn made_up(ty: &Type) -> Vec<u64> {
    let element = |i: usize| {
        let number = (i * i + i * 7919) % 1_000_003;
        let float = (number as f32 / 1e6).to_bits();
        match ty.dtype {
            DType::Bool => 1,
            DType::Bf16 | DType::F16 => float >> 16,
            dtype if dtype.is_inexact() => float,
            _ => number as u32 % 30_000,
        }
    };
    let bytes = (0..ty.count()).flat_map(|i| {
        let bytes = element(i).to_le_bytes().into_iter().cycle();
        bytes.take(ty.dtype.size())
    });
    let mut bytes = Vec::from_iter(bytes);
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytemuck::pod_collect_to_vec(&bytes)
}

/// The best of a few runs, the first of which maps the memory.
fn cost(name: &str, settings: &[u64], body: &Program) -> Cost {
    let types = [body.param_types(), body.result_types()].concat();
    let mut words = Vec::from_iter(types.iter().map(made_up));
    let arrays = words.iter_mut().zip(&types);
    let mut arrays = Vec::from_iter(arrays.map(|(words, ty)| {
        &mut bytemuck::cast_slice_mut::<_, u8>(words)[..ty.count() * ty.dtype.size()]
    }));
    let (args, results) = arrays.split_at_mut(body.params().len());
    let args = Vec::from_iter(args.iter().map(|it| &**it));
    let settings = bytemuck::cast_slice(settings);
    let runs = (0..4).map(|_| {
        let threads = Recorder::default();
        let machine = Machine {
            isa: traxel_runtime::best_isa(),
            threads: &threads,
        };
        let start = Instant::now();
        if name == traxel_fused::NAME {
            traxel_runtime::run_fused(settings, Vectors::Avx2, machine, &args, results)
                .expect("lowering made this loop");
        } else {
            traxel_kernels::run(settings, machine, &args, results);
        }
        let alone = start.elapsed().as_secs_f64();
        let (_, cost) = threads.0.into_inner().expect("no task panics");
        Cost {
            alone,
            shared: cost.shared + (alone - cost.alone).max(0.0),
            ..cost
        }
    });
    let best = runs.min_by(|x, y| x.shared.total_cmp(&y.shared));
    best.expect("it ran")
}

fn add_costs(program: &Program, costs: &mut BTreeMap<&'static str, Cost>) {
    for instruction in program.instructions() {
        let Op::Call(Call {
            name,
            kind: CallKind::Kernel(kernel),
            body,
        }) = &instruction.op
        else {
            for inner in instruction.op.programs() {
                add_costs(inner, costs);
            }
            continue;
        };
        let own = cost(name, &kernel.settings, body);
        let all = costs.entry(name).or_default();
        all.alone += own.alone;
        all.shared += own.shared;
        if own.longest > all.longest {
            (all.longest, all.tasks) = (own.longest, own.tasks);
        }
    }
}

/// Prints a row for each kernel: its time on one thread, the tasks of its longest step, and how
/// many times as fast it could be. A loop's body counts once.
pub fn print(name: &str, (arrays, f): Work) -> Result<()> {
    let program = jit(f).portable(&arrays)?.program;
    let options = Options::new(Target::Cpu).kernels(Kernels::All);
    let mut costs = BTreeMap::new();
    add_costs(
        &options.rewrite(&traxel_ir::simplify(&program))?,
        &mut costs,
    );
    for (kernel, cost) in costs {
        let milliseconds = cost.alone * 1e3;
        let tasks = cost.tasks.max(1);
        let gain = cost.alone / cost.shared;
        println!("| `{name}` | {kernel} | {milliseconds:.2} ms | {tasks} | {gain:.1} |");
    }
    Ok(())
}
