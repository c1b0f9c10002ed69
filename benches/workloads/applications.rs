//! Workloads that are small programs, each with several kinds of op.

use traxel::DType::{Bf16, F32, I32};
use traxel::nn::{self, ConvOptions};
use traxel::optim::{self, Optimizer};
use traxel::{Keep, Result, Tensor, fft, grad, jit, scan, tree};

use crate::{Arrays, Work, backward, forward, labels, made_up, normed, time, weight};

/// The potential energy of particles that attract one another.
fn energy(a: Arrays) -> Tensor {
    let differences = a[0].expand_dims(1) - a[0].expand_dims(0);
    (differences.square().sum(-1) + 0.01).rsqrt().sum(..)
}

/// The forward algorithm of a hidden Markov model or a CRF.
fn hidden_markov(a: &[Tensor]) -> Tensor {
    let step = |alpha: Tensor, emitted: Tensor| {
        let paths = alpha.expand_dims(-1) + &a[1];
        (paths.logsumexp(1) + emitted, ())
    };
    let (last, ()) = scan(a[0].index(0).zeros_like(), a[0].clone(), step);
    last.logsumexp(-1)
}

/// Mamba's selective scan.
fn state_space(a: &[Tensor]) -> Tensor {
    let rates = -a[3].exp();
    let step = |state: Tensor, [x, write, read]: [Tensor; 3]| {
        let interval = nn::sigmoid(&x).expand_dims(-1);
        let input = &interval * x.expand_dims(-1) * write.expand_dims(1);
        let state = (interval * &rates).exp() * state + input;
        let y = (&state * read.expand_dims(1)).sum(-1);
        (state, y)
    };
    let zeros = Tensor::zeros([a[0].dim(1), a[3].dim(0), a[3].dim(1)], F32);
    scan(zeros, [0, 1, 2].map(|i| a[i].clone()), step).1
}

fn log_mel(a: &[Tensor]) -> Tensor {
    let power = fft::stft(&a[0], &a[1], 160).abs().square();
    (power.matmul(&a[2].abs()) + 1e-6).log()
}

/// Each token goes to its best expert, unless that has twice its share already.
fn experts(a: &[Tensor]) -> Tensor {
    let [tokens, width] = a[0].dims();
    let count = a[1].dim(1);
    let capacity = 2 * tokens / count;
    let shares = nn::softmax(&a[0].matmul(&a[1]), -1);
    let chosen = shares.argmax(-1);
    let is_chosen = chosen.expand_dims(-1).equal(Tensor::arange(count));
    let is_chosen = is_chosen.cast(I32);
    let place = (is_chosen.cumsum(0) * is_chosen).sum(-1) - 1;
    let fits = place.less(capacity).cast(F32).expand_dims(-1);
    let slot = chosen * capacity + place.minimum(capacity - 1);
    let empty = Tensor::zeros([count * capacity, width], F32);
    let sent = empty.at(&slot).add(&a[0] * &fits);
    let hidden = nn::relu(&sent.reshape([count, capacity, width]).matmul(&a[2]));
    let returned = hidden.matmul(&a[3]).reshape([count * capacity, width]);
    returned.take(&slot, 0) * (shares.max(Keep(-1)) * fits)
}

/// Each token goes to its two best experts, which have no limit on their tokens.
fn routed(a: &[Tensor]) -> Tensor {
    let [tokens, width] = a[0].dims();
    let (shares, chosen) = nn::softmax(&a[0].matmul(&a[1]), -1).top_k(2);
    let chosen = chosen.flatten(0);
    let sizes = nn::one_hot(&chosen, a[1].dim(1), I32).sum(0);
    let order = chosen.argsort(0);
    let sent = a[0].take(&order.floor_divide(2), 0);
    let hidden = nn::relu(&nn::ragged_matmul(&sent, &a[2], &sizes));
    let returned = nn::ragged_matmul(&hidden, &a[3], &sizes).take(&order.argsort(0), 0);
    (returned.reshape([tokens, 2, width]) * shares.expand_dims(-1)).sum(1)
}

/// BERT's layers on padded sentences, with attention written by hand.
fn encoder(a: &[Tensor]) -> Tensor {
    let [batch, length, width] = a[0].dims();
    let lengths = labels(batch, length / 2) + length / 2;
    let is_word = Tensor::arange(length).less(lengths.reshape([batch, 1, 1, 1]));
    let heads = |y: Tensor| y.reshape([batch, length, width / 64, 64]).swap_axes(1, 2);
    let layer = |x: Tensor, w: &[Tensor]| {
        let [q, k, v] = (x.matmul(&w[0]) + &w[1]).split(-1).map(heads);
        let scores = is_word.select(q.matmul(&k.swap_axes(-1, -2)) / 8.0, -1e9);
        let mixed = nn::softmax(&scores, -1).matmul(&v);
        let mixed = mixed.swap_axes(1, 2).reshape(x.shape());
        let x = normed(&(&x + mixed.matmul(&w[2]) + &w[3]));
        let hidden = nn::gelu_exact(&(x.matmul(&w[4]) + &w[5]));
        normed(&(&x + hidden.matmul(&w[6]) + &w[7]))
    };
    a[1..].chunks(8).fold(a[0].clone(), layer)
}

pub fn work(kind: &str, sizes: &[usize]) -> Option<Work> {
    Some(match (kind, sizes) {
        ("forces", &[count, axes]) => (vec![made_up(&[count, axes])], Box::new(grad(energy))),
        ("wide_mlp" | "wide_mlp_bf16", &[rows, w, hidden]) => {
            let arrays = [
                made_up(&[rows, w]),
                weight(&[w, hidden]),
                weight(&[hidden, w]),
            ];
            let dtype = if kind == "wide_mlp" { F32 } else { Bf16 };
            backward(arrays.map(|x| x.cast(dtype)).into(), |a| {
                nn::gelu(&a[0].matmul(&a[1])).matmul(&a[2])
            })
        }
        ("hidden_markov", &[steps, batch, states]) => backward(
            vec![made_up(&[steps, batch, states]), made_up(&[states, states])],
            hidden_markov,
        ),
        ("state_space", &[steps, batch, w, states]) => {
            let write = made_up(&[steps, batch, states]);
            let read = write.flip(0);
            let x = made_up(&[steps, batch, w]);
            backward(vec![x, write, read, made_up(&[w, states])], state_space)
        }
        ("log_mel", &[batch, samples]) => forward(
            vec![
                made_up(&[batch, samples]),
                made_up(&[400]),
                weight(&[201, 80]),
            ],
            log_mel,
        ),
        ("experts" | "routed" | "routed_decode", &[tokens, w, count]) => {
            let arrays = vec![
                made_up(&[tokens, w]),
                weight(&[w, count]),
                weight(&[count, w, 2 * w]),
                weight(&[count, 2 * w, w]),
            ];
            match kind {
                "experts" => backward(arrays, experts),
                "routed" => backward(arrays, routed),
                _ => forward(arrays, routed),
            }
        }
        ("encoder", &[layers, batch, length, w]) => {
            let dense = |[from, to]: [usize; 2]| [weight(&[from, to]), made_up(&[to])];
            let layer = |_| [[w, 3 * w], [w, w], [w, 4 * w], [4 * w, w]].map(dense);
            let mut arrays = vec![made_up(&[batch, length, w])];
            arrays.extend((0..layers).flat_map(layer).flatten());
            forward(arrays, encoder)
        }
        ("patches", &[batch, side, patch, w]) => {
            let images = made_up(&[batch, side, side, 3]);
            backward(vec![images, weight(&[patch, patch, 3, w])], move |a| {
                nn::conv(&a[0], &a[1], &ConvOptions::new().stride(patch))
            })
        }
        _ => return None,
    })
}

/// The time of an update in place. The figure is from the weights after the first.
pub fn adamw(sizes: &[usize]) -> Result<[f64; 2]> {
    let &[leaves, rows, columns] = sizes else {
        panic!("`adamw` takes its leaves, and their rows and columns")
    };
    let optimizer = optim::adamw(0.1, 0.01);
    let weights = Vec::from_iter((0..leaves).map(|_| weight(&[rows, columns])));
    let gradients = Vec::from_iter((0..leaves).map(|_| made_up(&[rows, columns])));
    let moments = optimizer.init(&weights);
    let step = jit(
        |((mut weights, mut moments), gradients): ((Arrays, _), _)| {
            optimizer.apply(&mut weights, &mut moments, gradients);
            (weights, moments)
        },
    );
    let step = step.donate([0]);
    let first = step.call(((weights, moments), gradients.clone()))?;
    let figure = first.0.iter().map(crate::figure).sum::<Result<f64>>()?;
    let mut state = Some(first);
    let seconds = time(|| {
        let before = state.take().expect("no step failed");
        tree::wait(state.insert(step.call((before, gradients.clone()))?))
    })?;
    Ok([seconds, figure])
}
