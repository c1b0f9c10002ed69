//! Families of programs at 1 and 10 times a size. Each should cost about 10 times as much, or less,
//! in run time, memory and compile time. Arguments choose families by name.
//!
//! Set `TRAXEL_CACHE_LIMIT=0`, or a second run finds its programs compiled.

use std::time::Instant;

use traxel::DType::F32;
use traxel::layers::attention;
use traxel::nn::{self, ConvOptions};
use traxel::{Keep, Result, Tensor, cond, fft, fori_loop, grad, jit, random, scan, stats, tree};

type Arrays = Vec<Tensor>;

struct Family {
    name: &'static str,
    size: usize,
    shapes: fn(usize) -> Vec<Vec<usize>>,
    program: fn(usize, Arrays) -> Arrays,
}

fn gradient(arrays: Arrays, f: impl Fn(&[Tensor]) -> Tensor) -> Arrays {
    grad(|a: Arrays| f(&a).square().mean(..))(arrays)
}

fn conditional_updates(steps: usize, a: Arrays) -> Arrays {
    vec![fori_loop(0, steps, a[0].clone(), |i, x| {
        cond(&(&i % 2).equal(0), || x.at(&i).set(1.0), || x.clone())
    })]
}

fn table_gradient(steps: usize, a: Arrays) -> Arrays {
    let step = |table: Tensor, (i, input): (Tensor, Tensor)| {
        let row = (table.index(&i) * input + table.index(i.floor_divide(2))).tanh();
        (table.at(i + 1).set(row), ())
    };
    let ones = Tensor::ones([steps + 1, 16], F32);
    gradient(a, |a| {
        scan(ones.clone(), (Tensor::arange(steps), a[0].clone()), step).0
    })
}

fn unrolled_draws(steps: usize, a: Arrays) -> Arrays {
    let step = |(key, a): (random::Key, Arrays), _| {
        let [key, own] = random::split(&key);
        let gate = random::uniform(&own, [8, 1], F32);
        let blend = &gate * &a[0] + (1 - &gate) * &a[1];
        (key, tree::map(&a, |x| (x + &blend) * 0.5))
    };
    (0..steps).fold((random::key(0), a), step).1
}

fn unrolled_sinkhorn(rounds: usize, a: Arrays) -> Arrays {
    let round = |x: Tensor, _| {
        let y = &x - x.logsumexp(Keep(0));
        &y - y.logsumexp(Keep(1))
    };
    gradient(a, |a| (0..rounds).fold(a[0].clone(), round).exp())
}

fn mixture(_: usize, a: Arrays) -> Arrays {
    let covariances = a[2].matmul(&a[2].swap_axes(1, 2)) + Tensor::eye(64, F32);
    vec![stats::multivariate_normal::logpdf(
        &a[0],
        &a[1],
        &covariances,
    )]
}

fn accumulation(_: usize, a: Arrays) -> Arrays {
    let weights = a[1..].to_vec();
    let step = |total: Arrays, x: Tensor| {
        let layer = |h: Tensor, w: &Tensor| h.matmul(w).tanh();
        let own = gradient(weights.clone(), |all| all.iter().fold(x.clone(), layer));
        (tree::zip(&total, &own, |sum, term| sum + term), ())
    };
    scan(tree::map(&weights, Tensor::zeros_like), a[0].clone(), step).0
}

fn recurrence(_: usize, a: Arrays) -> Arrays {
    gradient(a, |a| {
        let step = |h: Tensor, x: Tensor| ((h.matmul(&a[1]) + x).tanh(), ());
        scan(a[0].index(0), a[0].clone(), step).0
    })
}

fn blocks(_: usize, a: Arrays) -> Arrays {
    let block = |x: Tensor, w: &Tensor| {
        let y = (&x * (x.square().mean(Keep(-1)) + 1e-5).rsqrt()).matmul(w);
        x + nn::gelu(&attention(&y, &y, &y, None))
    };
    gradient(a, |a| a[1..].iter().fold(a[0].clone(), block))
}

fn local_attention(length: usize, a: Arrays) -> Arrays {
    let near = Tensor::ones([length; 2], traxel::DType::Bool)
        .tril(0)
        .triu(-128);
    gradient(a, |a| attention(&a[0], &a[0], &a[0], Some(&near)))
}

const FAMILIES: &[Family] = &[
    Family {
        name: "conditional_updates",
        size: 20_000,
        shapes: |steps| vec![vec![steps]],
        program: conditional_updates,
    },
    Family {
        name: "table_gradient",
        size: 2000,
        shapes: |steps| vec![vec![steps, 16]],
        program: table_gradient,
    },
    Family {
        name: "unrolled_draws",
        size: 10,
        shapes: |_| vec![vec![8, 2]; 2],
        program: unrolled_draws,
    },
    Family {
        name: "unrolled_sinkhorn",
        size: 20,
        shapes: |_| vec![vec![96, 128]],
        program: unrolled_sinkhorn,
    },
    Family {
        name: "mixture",
        size: 4000,
        shapes: |points| vec![vec![points, 1, 64], vec![10, 64], vec![10, 64, 64]],
        program: mixture,
    },
    Family {
        name: "accumulation",
        size: 12,
        shapes: |steps| [vec![vec![steps, 64, 512]], vec![vec![512, 512]; 12]].concat(),
        program: accumulation,
    },
    Family {
        name: "recurrence",
        size: 200,
        shapes: |steps| vec![vec![steps, 32, 128], vec![128, 128]],
        program: recurrence,
    },
    Family {
        name: "blocks",
        size: 10,
        shapes: |count| [vec![vec![4, 128, 64]], vec![vec![64, 64]; count]].concat(),
        program: blocks,
    },
    Family {
        name: "local_attention",
        size: 2000,
        shapes: |length| vec![vec![4, length, 64]],
        program: local_attention,
    },
    Family {
        name: "convolution",
        size: 4,
        shapes: |batch| vec![vec![batch, 56, 56, 64], vec![3, 3, 64, 64]],
        program: |_, a| gradient(a, |a| nn::conv(&a[0], &a[1], &ConvOptions::new())),
    },
    Family {
        name: "fourier",
        size: 200_000,
        shapes: |length| vec![vec![length]],
        program: |_, a| vec![fft::rfft(&a[0], 0).abs()],
    },
];

/// The least seconds of a call, the planned bytes, and the seconds to trace and compile.
fn costs(family: &Family, size: usize) -> Result<[f64; 3]> {
    let normal = |shape: Vec<usize>| random::normal(&random::key(0), shape, F32) * 0.05;
    let arrays = Vec::from_iter((family.shapes)(size).into_iter().map(normal));
    tree::wait(&arrays)?;
    let f = jit(|a| (family.program)(size, a));
    let start = Instant::now();
    f.compile(&arrays)?;
    let compiling = start.elapsed().as_secs_f64();
    let mut least = f64::MAX;
    for _ in 0..5 {
        let start = Instant::now();
        tree::wait(&f.call(arrays.clone())?)?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok([least, f.explain(&arrays)?.peak_bytes as f64, compiling])
}

fn main() -> Result<()> {
    let names = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_chosen = |it: &&Family| names.is_empty() || names.iter().any(|name| name == it.name);
    println!("| family | size | run time | memory | compile time |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for family in FAMILIES.iter().filter(is_chosen) {
        let Family { name, size, .. } = family;
        let small = costs(family, *size)?;
        let large = costs(family, 10 * size)?;
        let [time, memory, compiling] = [0, 1, 2].map(|cost| large[cost] / small[cost]);
        println!("| `{name}` | {size} | {time:.1} | {memory:.1} | {compiling:.1} |");
    }
    Ok(())
}
