//! Compiled equals interpreted, for random programs at the sizes where XLA and our kernels change
//! their methods. `SEEDS=1000..5000 cargo test --test backend large` searches further.

use crate::device::{compile, download, run, upload};
use traxel_ir::testing::{self, Rng, close_to_rounding, random_program};
use traxel_ir::{Builder, DType, Literal, Program, Var, interpret, simplify, strip};
use traxel_lowering::{Kernels, Options, Target, lower};

/// How one program is run: as `jit` would, and twice, since XLA may keep something between runs.
struct Trial {
    options: Options,
    donated: Vec<bool>,
    runs: [Vec<Literal>; 2],
}

impl Trial {
    fn draw(seed: u64) -> (Program, Trial) {
        use DType::*;
        let mut rng = Rng::new(!seed);
        let real = Vec::from_iter(
            DType::ALL
                .iter()
                .filter(|dtype| !dtype.is_complex())
                .copied(),
        );
        let dtypes = [
            &[F32][..],
            &[F32],
            &[F64],
            &[F16],
            &[Bf16],
            &[F32, Bf16, I32],
            &real,
        ];
        let elements = rng.choose(&[40, 300, 3000, 3000, 20_000, 70_000, 140_000]);
        let kind = testing::Options::all_dtypes()
            .dtypes(rng.choose(&dtypes))
            .large(elements);
        let (program, first) = random_program(seed, &kind.steps(6).awkward(seed % 2 == 1));
        let second = first.iter().map(|x| rng.literal(x.ty())).collect();
        let donated: Vec<_> = first.iter().map(|_| rng.one_in(2)).collect();
        let options = Options::new(Target::Cpu).kernels(Kernels::All);
        (
            program,
            Trial {
                options: options.donate(&donated),
                donated,
                runs: [first, second],
            },
        )
    }

    /// The program's HLO if all is well, and else what is wrong.
    fn check(&self, program: &Program) -> Result<String, String> {
        let module = lower(&simplify(&strip(program)), &self.options).unwrap();
        let executable = compile(&module, &self.options, 1);
        for args in &self.runs {
            let buffers: Vec<_> = args.iter().map(|arg| upload(arg, 0)).collect();
            let results = executable.run(&buffers.iter().collect::<Vec<_>>()).unwrap();
            close_to_rounding(
                &download(&results, program),
                &interpret(program, args).unwrap(),
            )?;
            for index in (0..args.len()).filter(|&index| !self.donated[index]) {
                let mut bytes = vec![0; args[index].bytes().len()];
                buffers[index].read_into(&mut bytes).unwrap();
                if bytes != args[index].bytes() {
                    return Err(format!("argument {index} was not donated, and has changed"));
                }
            }
        }
        Ok(module.to_text())
    }

    /// What is wrong with the first result that is wrong by itself, and the program of that alone.
    fn narrowed(&self, program: &Program) -> Option<String> {
        (0..program.results().len()).find_map(|index| {
            let mut b = Builder::new();
            let params = b.params(program.param_types());
            let results: Vec<Var> = b.inline(program, &params);
            let part = simplify(&b.finish(vec![results[index]]));
            self.check(&part)
                .err()
                .map(|fault| format!("{fault}\n{part}"))
        })
    }
}

/// What some of the programs must have.
const SEEN: [&str; 6] = [
    "traxel_conv",
    "traxel_fused",
    "traxel_product",
    "traxel_sort",
    "finished",
    "small_loop",
];

fn seeds(default: &str) -> std::ops::Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or(default.into());
    let (start, end) = seeds.split_once("..").expect("SEEDS is a range");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn large_random_programs() {
    let mut wrong = Vec::new();
    let mut unused = Vec::from(SEEN);
    for seed in seeds("0..150") {
        // In case XLA ends the process.
        println!("seed {seed}");
        let (program, trial) = Trial::draw(seed);
        match trial.check(&program) {
            Ok(text) => unused.retain(|name| !text.contains(name)),
            Err(fault) => {
                println!(
                    "{}",
                    trial
                        .narrowed(&program)
                        .unwrap_or(format!("{fault}\n{program}"))
                );
                wrong.push(seed);
            }
        }
    }
    assert!(wrong.is_empty(), "seeds {wrong:?} give wrong results");
    assert!(unused.is_empty(), "no program had {unused:?}");
}

/// The gradient of the sum of all its results, whose cotangents are therefore constants.
fn gradient(program: &Program) -> Program {
    let [wrt, of] = [program.params(), program.results()].map(|all| vec![true; all.len()]);
    let passes = traxel_transforms::vjp(program, &wrt, &of).unwrap();
    let both = Program::build(program.param_types(), |b, params| {
        let mut results = b.inline(&passes.forward, params);
        let mut args = results.split_off(of.len());
        args.extend(results.into_iter().map(|y| b.full_like(y, 1)));
        Ok(b.inline(&passes.backward, &args))
    });
    simplify(&strip(&both.unwrap()))
}

#[test]
fn gradients_of_large_random_programs() {
    let options = Options::new(Target::Cpu).kernels(Kernels::All);
    let mut wrong = Vec::new();
    let mut unused = vec!["traxel_conv", "traxel_fused", "traxel_fourier"];
    for seed in seeds("0..80") {
        println!("seed {seed}");
        let kind = testing::Options::smooth()
            .dtypes(&[DType::F32])
            .awkward(true)
            .steps(5);
        let (program, args) =
            random_program(seed, &kind.large([300, 5000, 20_000][seed as usize % 3]));
        let program = gradient(&program);
        let text = lower(&program, &options).unwrap().to_text();
        unused.retain(|name| !text.contains(name));
        let expected = interpret(&program, &args).unwrap();
        let actual = run(&program, &[args], options.clone()).remove(0);
        for (actual, expected) in actual.chunks(1).zip(expected.chunks(1)) {
            // A gradient is a sum of any length, and an element may be the difference of larger
            // ones.
            let largest = expected[0]
                .to_vec::<f64>()
                .into_iter()
                .map(f64::abs)
                .fold(1.0, f64::max);
            if let Err(fault) = testing::close(actual, expected, 2e-4 * largest) {
                println!("{fault}\n{program}");
                wrong.push(seed);
            }
        }
    }
    assert!(wrong.is_empty(), "seeds {wrong:?} give wrong gradients");
    assert!(unused.is_empty(), "no program had {unused:?}");
}
