//! Times everyday work, written as a user would write it. Each argument is a kind and its sizes,
//! such as `matmul-64-256-10`. scripts/peers/workloads.py lists them, and has the peers' sides.
//! `--plain` turns off the kernels and libraries that stand in for plain ops.
//!
//! `--shares` adds each one's share of the machine's peak and of its bandwidth. `--balance` shows
//! how its kernels would spread over 32 threads, and times nothing else.

mod applications;
mod balance;
mod language;
mod limits;
mod papers;

use std::time::Instant;

use traxel::DType::{Bf16, F32, F64, I32, I64};
use traxel::layers::{Quantization, Quantized, attention, cross_entropy};
use traxel::nn::{self, ConvOptions, Padding, PoolOptions};
use traxel::{
    Config, Keep, Kernels, Precision, Tensor, grad, jit, linalg, scan, tree, with_precision,
};

type Arrays = Vec<Tensor>;
type Work = (Arrays, Box<dyn Fn(Arrays) -> Arrays>);

/// Irregular numbers from -1 to 1, which the peers make too.
fn made_up(shape: &[usize]) -> Tensor {
    let i = Tensor::iota([shape.iter().product::<usize>()], 0, I64);
    (((&i * &i + &i * 7919) % 1_000_003 * 7919 % 1_000_003).cast(F32) / 500_001.0 - 1.0)
        .reshape(shape)
}

fn weight(shape: &[usize]) -> Tensor {
    made_up(shape) * (3.0 / shape[..shape.len() - 1].iter().product::<usize>() as f64).sqrt()
}

fn labels(count: usize, classes: usize) -> Tensor {
    (Tensor::iota([count], 0, I64) * 7919 % classes as i64).cast(I32)
}

/// Symmetric matrices that are positive definite.
fn definite(count: usize, n: usize) -> Tensor {
    let x = made_up(&[count, n, n]);
    &x + x.swap_axes(1, 2) + Tensor::eye(n, F32) * (2 * n) as f64
}

fn forward(arrays: Arrays, f: impl Fn(&[Tensor]) -> Tensor + 'static) -> Work {
    (arrays, Box::new(move |a| vec![f(&a)]))
}

/// The gradient of the mean square, by all the arrays.
fn backward(arrays: Arrays, f: impl Fn(&[Tensor]) -> Tensor + 'static) -> Work {
    (
        arrays,
        Box::new(grad(move |a: Arrays| f(&a).square().mean(..))),
    )
}

fn same() -> ConvOptions {
    ConvOptions::new().padding(Padding::Same)
}

fn normed(x: &Tensor) -> Tensor {
    let centred = x - x.mean(Keep(-1));
    &centred * (centred.square().mean(Keep(-1)) + 1e-5).rsqrt()
}

fn causal(q: &Tensor, k: &Tensor, v: &Tensor) -> Tensor {
    attention(
        q,
        k,
        v,
        Some(&Tensor::ones([q.dim(-2); 2], traxel::DType::Bool).tril(0)),
    )
}

fn block(x: Tensor, w: &[Tensor]) -> Tensor {
    let [batch, length, width] = x.dims();
    let heads = |y: Tensor| y.reshape([batch, length, width / 64, 64]).swap_axes(1, 2);
    let [q, k, v] = normed(&x).matmul(&w[0]).split(-1).map(heads);
    let x = &x
        + causal(&q, &k, &v)
            .swap_axes(1, 2)
            .reshape(x.shape())
            .matmul(&w[1]);
    &x + nn::gelu(&normed(&x).matmul(&w[2])).matmul(&w[3])
}

fn lstm(a: &[Tensor]) -> Tensor {
    let zeros = a[0].index(0).zeros_like();
    let step = |(h, c): (Tensor, Tensor), x: Tensor| {
        let [i, f, g, o] = (x.matmul(&a[1]) + h.matmul(&a[2])).split(-1);
        let c = nn::sigmoid(&f) * c + nn::sigmoid(&i) * g.tanh();
        let h = nn::sigmoid(&o) * c.tanh();
        ((h.clone(), c), h)
    };
    scan((zeros.clone(), zeros), a[0].clone(), step).1
}

fn gru(a: &[Tensor]) -> Tensor {
    let step = |h: Tensor, x: Tensor| {
        let [r, z, n] = x.matmul(&a[1]).split(-1);
        let [hr, hz, hn] = h.matmul(&a[2]).split(-1);
        let z = nn::sigmoid(&(z + hz));
        let n = (n + nn::sigmoid(&(r + hr)) * hn).tanh();
        let h = (1.0 - &z) * n + z * h;
        (h.clone(), h)
    };
    scan(a[0].index(0).zeros_like(), a[0].clone(), step).1
}

fn swiglu(a: &[Tensor]) -> Tensor {
    let normed = &a[0] * (a[0].square().mean(Keep(-1)) + 1e-5).rsqrt();
    let [gate, value] = normed.matmul(&a[1]).split(-1);
    (nn::silu(&gate) * value).matmul(&a[2])
}

fn group_norm(a: &[Tensor]) -> Tensor {
    let x = a[0].reshape([a[0].dim(0), a[0].dim(1) * a[0].dim(2), 8, a[0].dim(3) / 8]);
    let normed = (&x - x.mean(Keep([1, 3]))) * (x.var(Keep([1, 3])) + 1e-5).rsqrt();
    nn::silu(&(normed.reshape(a[0].shape()) * &a[1]))
}

/// A chain of coupled oscillators, with a scalar for each.
fn oscillators(a: &[Tensor]) -> Tensor {
    let step = |s: Arrays, x: Tensor| {
        let next = |i: usize| &s[i] * 0.99 + (&s[(i + 1) % s.len()] * &x).sin() * 0.01;
        ((0..s.len()).map(next).collect(), ())
    };
    traxel::stack(scan(a[1].unstack(0), a[0].clone(), step).0, 0)
}

fn work(kind: &str, sizes: &[usize]) -> Work {
    match (kind, sizes) {
        ("decode_f32" | "decode_bf16", &[layers, width, hidden]) => {
            let layer = |_| [weight(&[width, hidden]), weight(&[hidden, width])];
            let arrays = [made_up(&[1, width])]
                .into_iter()
                .chain((0..layers).flat_map(layer));
            let arrays = arrays.map(|x| x.cast(if kind == "decode_f32" { F32 } else { Bf16 }));
            let step = |x: Tensor, w: &[Tensor]| x.matmul(&w[0]).tanh().matmul(&w[1]) * 0.1 + x;
            forward(arrays.collect(), move |a| {
                a[1..].chunks(2).fold(a[0].clone(), step)
            })
        }
        ("matmul", &[m, k, n]) => forward(vec![made_up(&[m, k]), weight(&[k, n])], |a| {
            a[0].matmul(&a[1])
        }),
        ("batched", &[count, n]) => forward(
            vec![made_up(&[count, n, n]), made_up(&[count, n, n])],
            |a| a[0].matmul(&a[1]),
        ),
        ("mlp", &[batch, width]) => {
            let arrays = vec![
                made_up(&[batch, width]),
                weight(&[width, width]),
                weight(&[width, 10]),
            ];
            backward(arrays, |a| a[0].matmul(&a[1]).tanh().matmul(&a[2]))
        }
        ("depthwise", &[batch, side, c]) => {
            let arrays = vec![
                made_up(&[batch, side, side, c]),
                weight(&[3, 3, 1, c]),
                weight(&[c, c]),
            ];
            backward(arrays, move |a| {
                nn::relu(&nn::conv(&a[0], &a[1], &same().groups(c))).matmul(&a[2])
            })
        }
        ("grouped", &[batch, side, c, groups]) => {
            let arrays = vec![
                made_up(&[batch, side, side, c]),
                weight(&[3, 3, c / groups, c]),
            ];
            backward(arrays, move |a| {
                nn::conv(&a[0], &a[1], &same().groups(groups))
            })
        }
        ("transposed", &[batch, side, c]) => {
            let arrays = vec![made_up(&[batch, side, side, c]), weight(&[4, 4, c, c / 2])];
            backward(arrays, |a| {
                nn::conv_transpose(&a[0], &a[1], &same().stride(2))
            })
        }
        ("conv1d", &[batch, length, c]) => backward(
            vec![made_up(&[batch, length, c]), weight(&[5, c, c])],
            |a| nn::conv(&a[0], &a[1], &same()),
        ),
        ("conv3d", &[batch, side, c]) => {
            let arrays = vec![
                made_up(&[batch, side, side, side, c]),
                weight(&[3, 3, 3, c, c]),
            ];
            backward(arrays, |a| nn::conv(&a[0], &a[1], &same()))
        }
        ("attention", &[heads, length, size]) => {
            let x = made_up(&[1, heads, length, size]);
            backward(vec![x.clone(), x.flip(2), x.flip(3)], |a| {
                causal(&a[0], &a[1], &a[2])
            })
        }
        ("cached", &[heads, keys, size]) => {
            let shapes = [4, keys, keys].map(|rows| made_up(&[heads, rows, size]));
            forward(shapes.into(), |a| attention(&a[0], &a[1], &a[2], None))
        }
        ("quantized", &[rows, inputs, outputs]) => {
            let matrix = Quantized::new(&weight(&[inputs, outputs]), Quantization::Int4);
            forward(vec![made_up(&[rows, inputs])], move |a| {
                with_precision(Precision::Tf32, || matrix.matmul(&a[0]))
            })
        }
        ("transformer" | "transformer_bf16", &[layers, batch, length, w]) => {
            let layer =
                |_| [[w, 3 * w], [w, w], [w, 4 * w], [4 * w, w]].map(|shape| weight(&shape));
            let arrays = [made_up(&[batch, length, w])]
                .into_iter()
                .chain((0..layers).flat_map(layer));
            let arrays = arrays.map(|x| x.cast(if kind == "transformer" { F32 } else { Bf16 }));
            backward(arrays.collect(), |a| {
                a[1..].chunks(4).fold(a[0].clone(), block)
            })
        }
        ("lstm", &[steps, batch, w]) => backward(
            vec![
                made_up(&[steps, batch, w]),
                weight(&[w, 4 * w]),
                weight(&[w, 4 * w]),
            ],
            lstm,
        ),
        ("oscillators", &[steps, count]) => {
            backward(vec![made_up(&[steps]), made_up(&[count])], oscillators)
        }
        ("softmax", &[rows, n]) => forward(vec![made_up(&[rows, n])], |a| {
            nn::softmax(&a[0], -1).square().sum(-1)
        }),
        ("layer_norm", &[rows, n]) => backward(vec![made_up(&[rows, n]), made_up(&[n])], |a| {
            normed(&a[0]) * &a[1]
        }),
        ("cross_entropy", &[rows, n]) => {
            let labels = labels(rows, n);
            backward(vec![made_up(&[rows, n])], move |a| {
                cross_entropy(&a[0], &labels)
            })
        }
        ("argmax", &[rows, n]) => forward(vec![made_up(&[rows, n])], |a| a[0].argmax(-1)),
        ("gather", &[count, rows, n]) => {
            forward(vec![made_up(&[rows, n]), labels(count, rows)], |a| {
                a[0].take(&a[1], 0)
            })
        }
        ("scatter", &[count, rows, n]) => {
            let arrays = vec![made_up(&[count, n]), labels(count, rows)];
            forward(arrays, move |a| {
                Tensor::zeros([rows, n], F32).at(&a[1]).add(&a[0])
            })
        }
        ("cumsum", &[rows, n]) => forward(vec![made_up(&[rows, n])], |a| a[0].cumsum(-1)),
        ("sort", &[rows, n]) => forward(vec![made_up(&[rows, n])], |a| a[0].sort(-1)),
        ("top_k", &[rows, n, k]) => forward(vec![made_up(&[rows, n])], move |a| a[0].top_k(k).0),
        ("gru", &[steps, batch, w]) => {
            let weights = weight(&[w, 3 * w]);
            backward(
                vec![made_up(&[steps, batch, w]), weights.clone(), weights],
                gru,
            )
        }
        ("swiglu", &[rows, w]) => backward(
            vec![
                made_up(&[rows, w]),
                weight(&[w, 6 * w]),
                weight(&[3 * w, w]),
            ],
            swiglu,
        ),
        ("dilated", &[batch, side, c]) => {
            let arrays = vec![made_up(&[batch, side, side, c]), weight(&[3, 3, c, c])];
            backward(arrays, |a| nn::conv(&a[0], &a[1], &same().dilation(2)))
        }
        ("group_norm", &[batch, side, c]) => backward(
            vec![made_up(&[batch, side, side, c]), made_up(&[c])],
            group_norm,
        ),
        ("batch_norm", &[batch, side, c]) => {
            backward(vec![made_up(&[batch, side, side, c]), made_up(&[c])], |a| {
                let scale = (a[0].var([0, 1, 2]) + 1e-5).rsqrt() * &a[1];
                nn::relu(&((&a[0] - a[0].mean([0, 1, 2])) * scale))
            })
        }
        ("strided", &[batch, side, c]) => {
            let arrays = vec![made_up(&[batch, side, side, c]), weight(&[5, 5, c, 2 * c])];
            backward(arrays, |a| {
                nn::conv(&a[0], &a[1], &ConvOptions::new().stride(2))
            })
        }
        ("max_pool", &[batch, side, c]) => backward(vec![made_up(&[batch, side, side, c])], |a| {
            nn::max_pool(&a[0], &PoolOptions::new([3, 3]).stride(2))
        }),
        ("kmeans", &[count, n, centres]) => {
            forward(vec![made_up(&[count, n]), weight(&[centres, n])], |a| {
                (a[1].square().sum(-1) - a[0].matmul(&a[1].t()) * 2.0).argmin(-1)
            })
        }
        ("logistic", &[rows, n]) => forward(vec![made_up(&[rows, n]), weight(&[n, 1])], |a| {
            a[0].t().matmul(&nn::sigmoid(&a[0].matmul(&a[1])))
        }),
        ("cholesky", &[count, n]) => forward(vec![definite(count, n)], |a| linalg::cholesky(&a[0])),
        ("lu", &[count, n]) => forward(vec![definite(count, n).flip(1)], |a| linalg::lu(&a[0]).2),
        ("qr", &[count, n]) => forward(vec![made_up(&[count, n, n])], |a| linalg::qr(&a[0]).0),
        ("eigh", &[count, n]) => forward(vec![definite(count, n)], |a| linalg::eigh(&a[0]).1),
        ("svd", &[count, n]) => forward(vec![made_up(&[count, n, n])], |a| linalg::svd(&a[0]).0),
        _ => applications::work(kind, sizes)
            .or_else(|| papers::work(kind, sizes))
            .unwrap_or_else(|| panic!("there is no workload `{kind}` of {} sizes", sizes.len())),
    }
}

/// The median time of a call.
fn time(mut call: impl FnMut() -> traxel::Result<()>) -> traxel::Result<f64> {
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < 3 || start.elapsed().as_secs_f64() < 0.4 {
        let before = Instant::now();
        call()?;
        times.push(before.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// The sum of its elements' sizes.
fn figure(y: &Tensor) -> traxel::Result<f64> {
    y.cast(F64).abs().sum(..).item()
}

/// Its seconds, and the sum of its results' sizes.
fn measure((arrays, f): Work) -> traxel::Result<[f64; 2]> {
    let f = jit(f);
    let figure = f
        .call(arrays.clone())?
        .iter()
        .map(figure)
        .sum::<traxel::Result<_>>()?;
    Ok([time(|| tree::wait(&f.call(arrays.clone())?))?, figure])
}

/// Prints the limits, as measured just after the workload, and how much of each it reached.
fn print_shares(kind: &str, sizes: &[usize], seconds: f64) -> traxel::Result<()> {
    let (flops, bytes, moved) = if kind == "adamw" {
        // It reads four arrays, and writes three of them.
        let each = 4 * sizes.iter().product::<usize>();
        (0, 4 * each, 7 * each)
    } else {
        let (arrays, f) = work(kind, sizes);
        let bytes = arrays.iter().map(|x| x.size() * x.dtype().size()).sum();
        (jit(f).flops(&arrays)?, bytes, bytes)
    };
    let peak = limits::peak();
    let bandwidth = limits::bandwidth(bytes, moved > bytes);
    println!(
        "{:.0}% of {:.0} GFLOP/s, and {:.0}% of {:.0} GB/s",
        100.0 * flops as f64 / seconds / peak,
        peak / 1e9,
        100.0 * moved as f64 / seconds / bandwidth,
        bandwidth / 1e9,
    );
    Ok(())
}

fn main() -> traxel::Result<()> {
    let has_flag = |flag| std::env::args().any(|arg| arg == flag);
    if has_flag("--plain") {
        traxel::configure(Config::new().cudnn_attention(false).kernels(Kernels::Off))?;
    }
    for name in std::env::args().skip(1).filter(|arg| !arg.starts_with('-')) {
        let (kind, sizes) = name.split_once('-').expect("sizes follow the kind");
        let sizes: Vec<_> = sizes
            .split('-')
            .map(|size| size.parse().expect("a size"))
            .collect();
        if has_flag("--balance") {
            balance::print(&name, work(kind, &sizes))?;
            continue;
        }
        let [seconds, figure] = match kind {
            "adamw" => applications::adamw(&sizes)?,
            "gpt2" => language::gpt2(&sizes)?,
            "llama" => language::llama(&sizes)?,
            _ => measure(work(kind, &sizes))?,
        };
        println!(r#"{{"name": "{name}", "seconds": {seconds:e}, "figure": {figure:e}}}"#);
        if has_flag("--shares") {
            print_shares(kind, &sizes, seconds)?;
        }
    }
    Ok(())
}
