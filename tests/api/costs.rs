//! Programs whose time or memory could grow faster than their work. The tests read plans and
//! modules; `benches/scaling.rs` times the same kinds of program.

use crate::common::*;
use traxel::DType::{F32, F64};
use traxel::optim::{self, Optimizer};
use traxel::{Keep, Tensor, cond, fft, fori_loop, grad, jit, random, scan, stats, tree};

/// How many times the innermost loops of an optimised module copy an array of this type.
fn copies_in_loops(module: &str, ty: &str) -> usize {
    let is_outer = |computation: &&str| computation.contains(" while(");
    let computations = module[..module.find("\nENTRY").unwrap()].split("\n}");
    let lines = computations.filter(|it| !is_outer(it)).flat_map(str::lines);
    let is_copy = |line: &&str| line.contains(&format!("= {ty}")) && line.contains(" copy(");
    lines.filter(is_copy).count()
}

/// A number from a file of the process's own, such as `VmRSS:` in kB.
fn from_status(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|it| it.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn resident_mib() -> usize {
    from_status("VmRSS:") >> 10
}

fn page_faults() -> usize {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let mut fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields.nth(7).unwrap().parse().unwrap()
}

/// Whether this is the test's own process. If it is not, that is run.
fn is_by_itself(test: &str) -> bool {
    if !is_alone() {
        // xla-rs has XLA's own allocator.
        alone(&format!("costs::{test}"), &[("TRAXEL_DRIVER", "plugin")]);
    }
    is_alone()
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_kept_between_calls_and_goes_back_after_them() {
    if !is_by_itself("memory_is_kept_between_calls_and_goes_back_after_them") {
        return;
    }
    let table = |x: Tensor| x.outer(&x).matmul(&x.broadcast_to([8, 8192]).t());
    let x = Tensor::ones([8192], F32);
    let f = jit(table);
    let call = || assert_eq!(f.apply(x.clone()).to_vec::<f32>().unwrap()[0], 8192.0);
    (0..3).for_each(|_| call());
    let before = page_faults();
    (0..10).for_each(|_| call());
    // The table has 65,536 pages, or 128 huge ones.
    let faults = page_faults() - before;
    assert!(faults < 1000, "{faults} faults in ten calls");

    let kept = resident_mib();
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(resident_mib() + 200 < kept, "it is kept while idle");
    call();
    let kept = resident_mib();
    std::thread::sleep(std::time::Duration::from_millis(100));
    drop(f);
    assert!(resident_mib() + 200 < kept, "it outlasts its function");
}

#[test]
#[cfg(target_os = "linux")]
fn the_plans_of_fourier_transforms_do_not_pile_up() {
    if !is_by_itself("the_plans_of_fourier_transforms_do_not_pile_up") {
        return;
    }
    let mut sizes = Vec::new();
    for length in 441_000..441_060 {
        let spectrum = jit(|x: Tensor| fft::rfft(&x, 0));
        let signal = Tensor::from(vec![1f32; length]);
        spectrum.apply(signal).wait().unwrap();
        sizes.push(resident_mib());
    }
    assert!(sizes[59] < sizes[19] + 80, "{sizes:?}");
}

#[test]
fn a_branch_updates_an_array_without_copying_it() {
    start();
    const STEPS: usize = 1000;
    let fill = jit(|x: Tensor| {
        fori_loop(0, STEPS, x, |i, x| {
            let twice = || x.at(&i).set(1.0).at(i.floor_divide(STEPS)).add(2.0);
            cond(&(&i % 2).equal(0), twice, || x.clone())
        })
    });
    let zeros = Tensor::zeros([STEPS], F32);
    let mut expected = Vec::from_iter((0..STEPS).map(|i| (1 - i % 2) as f64));
    expected[0] += STEPS as f64;
    assert_values(&fill.apply(zeros.clone()), &expected);
    let module = fill.optimized_hlo(&zeros).unwrap();
    assert_eq!(copies_in_loops(&module, "f32[1000]"), 0, "{module}");
}

#[test]
fn the_gradient_of_a_scan_that_fills_a_table_does_not_copy_it() {
    start();
    const STEPS: usize = 200;
    let total = |inputs: Tensor| {
        let step = |table: Tensor, (i, input): (Tensor, Tensor)| {
            let row = (table.index(&i) * input + table.index(i.floor_divide(2))).tanh();
            (table.at(i + 1).set(row), ())
        };
        let ones = Tensor::ones([STEPS + 1, 16], inputs.dtype());
        scan(ones, (Tensor::arange(STEPS), inputs), step).0.sum(..)
    };
    let inputs = random::uniform(&random::key(0), [STEPS, 16], F64);
    let direction = random::normal(&random::key(1), [STEPS, 16], F64);
    let slopes = jit(grad(total));
    let slope = (slopes.apply(inputs.clone()) * &direction).sum(..);
    let difference = total(&inputs + &direction * 1e-6) - total(&inputs - &direction * 1e-6);
    assert_same(&slope, &(difference / 2e-6));
    let module = slopes.optimized_hlo(&inputs).unwrap();
    assert_eq!(copies_in_loops(&module, "f64[201,16]"), 0, "{module}");
}

/// In one fusion, this would take 2^100 steps.
#[test]
fn a_long_chain_of_small_ops_ends() {
    start();
    let step = |[a, b]: [Tensor; 2]| {
        let gate = a.slice(1, ..1) * 0.1;
        let blend = &gate * &a + (1 - &gate) * &b;
        [(a + &blend) * 0.5, (b + blend) * 0.5]
    };
    let first = [counting(&[8, 2]) / 16, Tensor::ones([8, 2], F32)];
    let steps = |state| (0..100).fold(state, |state, _| step(state));
    assert_same(&jit(steps).apply(first.clone()), &steps(first));
}

#[test]
fn the_module_of_an_unrolled_iteration_grows_with_its_length() {
    start();
    let bytes = |rounds: usize| {
        let round = |x: Tensor, _| {
            let y = &x - x.logsumexp(Keep(0));
            &y - y.logsumexp(Keep(1))
        };
        let slope = jit(grad(|x| (0..rounds).fold(x, round).exp().square().sum(..)));
        slope.hlo(&floats(&[96, 128])).unwrap().len()
    };
    assert!(bytes(120) < 5 * bytes(30));
}

#[test]
fn a_mixture_does_not_copy_its_covariances_for_each_point() {
    start();
    let densities = jit(|[x, means, covariances]: [Tensor; 3]| {
        stats::multivariate_normal::logpdf(&x, &means, &covariances)
    });
    let shapes = [&[20_000, 1, 100][..], &[10, 100], &[10, 100, 100]].map(floats);
    let differences = 20_000 * 10 * 100 * 4;
    assert!(densities.explain(&shapes).unwrap().peak_bytes < 5 * differences);
}

#[test]
fn accumulating_gradients_adds_a_bounded_amount_of_memory() {
    start();
    let accumulate = jit(|(weights, batches): (Vec<Tensor>, Tensor)| {
        let step = |total: Vec<Tensor>, x: Tensor| {
            let layer = |h: Tensor, w: &Tensor| h.matmul(w).tanh();
            let loss = |all: Vec<Tensor>| all.iter().fold(x.clone(), layer).square().mean(..);
            let gradients = grad(loss)(weights.clone());
            (tree::zip(&total, &gradients, |t, g| t + g), ())
        };
        scan(tree::map(&weights, Tensor::zeros_like), batches, step).0
    });
    let mib = |steps: usize| {
        let args = (vec![floats(&[1024, 1024]); 24], floats(&[steps, 64, 1024]));
        accumulate.explain(&args).unwrap().peak_bytes >> 20
    };
    assert!(mib(128) < mib(129) + 200);
}

#[test]
fn a_scan_does_not_stack_what_it_can_make_from_far_less() {
    start();
    let likelihood = |[emissions, transitions]: [Tensor; 2]| {
        let step = |alpha: Tensor, emitted: Tensor| {
            let paths = alpha.expand_dims(-1) + &transitions;
            (paths.logsumexp(1) + emitted, ())
        };
        scan(emissions.index(0), emissions, step).0.sum(..)
    };
    let slopes = jit(grad(likelihood));
    let args = [&[100, 32, 64][..], &[64, 64]].map(floats);
    let all_paths = 100 * 32 * 64 * 64 * 4;
    assert!(slopes.explain(&args).unwrap().peak_bytes < all_paths / 8);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_optimisers_update_is_one_loop_in_place() {
    start();
    let optimizer = optim::adamw(0.1, 0.01);
    let weights = Tensor::ones([300, 500], F32);
    let args = ((weights.clone(), optimizer.init(&weights)), weights);
    let step = jit(
        |((mut weights, mut moments), gradients): ((Tensor, _), Tensor)| {
            optimizer.apply(&mut weights, &mut moments, gradients);
            (weights, moments)
        },
    );
    let step = step.donate([0]);
    assert_eq!(step.hlo(&args).unwrap().matches("traxel_fused").count(), 1);
    let array = 300 * 500 * 4;
    assert!(step.explain(&args).unwrap().peak_bytes < 4 * array + array / 2);
}

/// The update of the second weight does not depend on the product that takes the gradient past it.
#[test]
fn a_step_updates_donated_weights_without_copying_them() {
    start();
    let optimizer = optim::sgd(0.5);
    let x = random::normal(&random::key(0), [40, 96], F32);
    let loss = |weights: Vec<Tensor>| {
        let layers = weights.iter().fold(x.clone(), |x, w| x.matmul(w).tanh());
        layers.square().mean(..)
    };
    let step = |mut weights: Vec<Tensor>| {
        let mut state = optimizer.init(&weights);
        let gradients = grad(loss)(weights.clone());
        optimizer.apply(&mut weights, &mut state, gradients);
        weights
    };
    let draw = |seed| random::normal(&random::key(seed), [96, 96], F32) * 0.1;
    let weights = Vec::from_iter((1..4).map(draw));
    let epoch = jit(|weights: Vec<Tensor>| fori_loop(0, 2, weights, |_, it| step(it)));
    let expected = step(step(weights.clone()));
    for (actual, expected) in epoch.apply(weights.clone()).iter().zip(&expected) {
        assert_same(actual, expected);
    }
    let module = epoch.optimized_hlo(&weights).unwrap();
    assert_eq!(copies_in_loops(&module, "f32[96,96]"), 0, "{module}");
}
