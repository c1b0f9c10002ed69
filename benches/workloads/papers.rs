//! Workloads that are the central step of a well-known model or method.

use traxel::nn::{self, ConvOptions, Padding};
use traxel::{Keep, Tensor, concatenate, fori_loop, grad, vmap};

use crate::{Arrays, Work, backward, forward, labels, made_up, normed, weight};

/// Two layers of a graph convolution, with ten edges for each node.
fn graph(a: &[Tensor]) -> Tensor {
    let nodes = a[0].dim(0);
    let senders = labels(10 * nodes, nodes);
    let receivers = Tensor::arange(10 * nodes).floor_divide(10);
    a[1..].iter().fold(a[0].clone(), |x, w| {
        let messages = x.matmul(w).take(&senders, 0);
        nn::relu(&(x.zeros_like().at(&receivers).add(messages) * 0.1))
    })
}

/// NeRF: points along rays, through waves and an MLP, and then composited.
fn radiance(a: &[Tensor]) -> Tensor {
    let angles = concatenate([1.0, 2.0, 4.0, 8.0].map(|frequency| &a[0] * frequency), -1);
    let waves = concatenate([angles.sin(), angles.cos()], -1);
    let hidden = nn::relu(&nn::relu(&waves.matmul(&a[1])).matmul(&a[2]));
    let field = nn::sigmoid(&hidden.matmul(&a[3]));
    let density = field.slice(-1, 3..) * 0.1;
    let shares = (&density - density.cumsum(1)).exp() * (1.0 - (-&density).exp());
    (shares * field.slice(-1, ..3)).sum(1)
}

/// CLIP's loss, in both directions.
fn contrastive(a: &[Tensor]) -> Tensor {
    let unit = |x: &Tensor| x * x.square().sum(Keep(-1)).rsqrt();
    let [images, texts] = [unit(&a[0]), unit(&a[1])];
    let logits = images.matmul(&texts.t()) * 10.0;
    logits.logsumexp(0) + logits.logsumexp(1) - (images * texts).sum(-1) * 20.0
}

/// A block of MLP-Mixer.
fn mixer(a: &[Tensor]) -> Tensor {
    let mlp = |x: Tensor, w: &[Tensor]| nn::gelu(&x.matmul(&w[0])).matmul(&w[1]);
    let x = &a[0] + mlp(normed(&a[0]).swap_axes(1, 2), &a[1..3]).swap_axes(1, 2);
    &x + mlp(normed(&x), &a[3..])
}

/// 50 explicit steps of the Allen-Cahn equation, on a torus.
fn phase_field(a: &[Tensor]) -> Tensor {
    fori_loop(0, 50, a[0].clone(), |_, u| {
        let neighbours = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1);
        &u + (neighbours - &u * 3.0 - &u * &u * &u) * 0.1
    })
}

/// Ten rounds of Sinkhorn's iteration, on logarithms.
fn transport(a: &[Tensor]) -> Tensor {
    let rows = fori_loop(0, 10, a[0].index(0).zeros_like(), |_, rows| {
        let columns = -(&a[0] + rows.expand_dims(1)).logsumexp(0);
        -(&a[0] + columns).logsumexp(1)
    });
    rows + a[0].index(0)
}

/// DLRM: the embeddings of 26 features, and all their inner products.
fn recommender(a: &[Tensor], batch: usize) -> Tensor {
    let ids = labels(batch * 26, a[0].dim(0)).reshape([batch, 26]);
    let features = a[0].take(&ids, 0);
    let pairs = features.matmul(&features.swap_axes(1, 2)).flatten(1);
    nn::relu(&pairs.matmul(&a[1]))
}

/// T5's attention, with a learned bias.
fn biased_attention(a: &[Tensor]) -> Tensor {
    let scores = a[0].matmul(&a[1].swap_axes(-1, -2)) * 0.125 + &a[3];
    nn::softmax(&scores, -1).matmul(&a[2])
}

/// EfficientNet's block: wider, depthwise, squeezed and excited, and narrow again.
fn excitation(a: &[Tensor]) -> Tensor {
    let options = ConvOptions::new().padding(Padding::Same);
    let wide = nn::silu(&a[0].matmul(&a[1]));
    let wide = nn::silu(&nn::conv(&wide, &a[2], &options.groups(wide.dim(-1))));
    let gates = nn::sigmoid(&wide.mean(Keep([1, 2])).matmul(&a[3]));
    &a[0] + (wide * gates).matmul(&a[4])
}

/// WaveNet's gated layers, with dilations of 1, 2, 4 and 8.
fn wavenet(a: &[Tensor]) -> Tensor {
    a[1..].iter().zip(0..).fold(a[0].clone(), |x, (w, layer)| {
        let options = ConvOptions::new().padding(Padding::Same);
        let [filter, gate] = nn::conv(&x, w, &options.dilation(1usize << layer)).split(-1);
        x + filter.tanh() * nn::sigmoid(&gate)
    })
}

/// DP-SGD: the mean of each example's own gradient, clipped.
fn clipped(a: &[Tensor]) -> Tensor {
    let own = vmap(|x: Tensor| {
        let loss = |w: Tensor| x.matmul(&w).tanh().square().sum(..);
        let gradient = grad(loss)(a[1].clone());
        &gradient * (gradient.square().sum(..) + 1.0).rsqrt()
    });
    own(a[0].clone()).mean(0)
}

/// The new means in a step of EM, for Gaussians with diagonal covariances.
fn gaussians(a: &[Tensor]) -> Tensor {
    let distances = ((a[0].expand_dims(1) - &a[1]).square() * a[2].exp()).sum(-1);
    let shares = nn::softmax(&((a[2].sum(-1) - distances) * 0.5), -1);
    shares.t().matmul(&a[0]) / shares.sum(0).expand_dims(1)
}

/// Made-up numbers of the first shape, and weights of the others.
fn arrays(data: &[usize], weights: &[&[usize]]) -> Arrays {
    let weights = weights.iter().map(|shape| weight(shape));
    std::iter::once(made_up(data)).chain(weights).collect()
}

pub fn work(kind: &str, sizes: &[usize]) -> Option<Work> {
    Some(match (kind, sizes) {
        ("graph", &[nodes, w]) => backward(arrays(&[nodes, w], &[&[w, w], &[w, w]]), graph),
        ("radiance", &[rays, points, w]) => backward(
            arrays(&[rays, points, 3], &[&[24, w], &[w, w], &[w, 4]]),
            radiance,
        ),
        ("contrastive", &[batch, w]) => {
            let x = made_up(&[batch, w]);
            backward(vec![x.clone(), x.flip(0)], contrastive)
        }
        ("mixer", &[batch, tokens, w]) => {
            let weights: [&[usize]; 4] = [&[tokens, w], &[w, tokens], &[w, 4 * w], &[4 * w, w]];
            backward(arrays(&[batch, tokens, w], &weights), mixer)
        }
        ("phase_field", &[_, _]) => forward(arrays(sizes, &[]), phase_field),
        ("transport", &[_, _]) => backward(arrays(sizes, &[]), transport),
        ("recommender", &[batch, ids, w]) => {
            backward(arrays(&[ids, w], &[&[26 * 26, 64]]), move |a| {
                recommender(a, batch)
            })
        }
        ("biased_attention", &[batch, heads, length]) => {
            let x = made_up(&[batch, heads, length, 64]);
            let bias = made_up(&[heads, length, length]);
            backward(
                vec![x.clone(), x.flip(2), x.flip(3), bias],
                biased_attention,
            )
        }
        ("excitation", &[batch, side, c]) => {
            let wide = 6 * c;
            let weights: [&[usize]; 4] = [&[c, wide], &[5, 5, 1, wide], &[wide, wide], &[wide, c]];
            backward(arrays(&[batch, side, side, c], &weights), excitation)
        }
        ("wavenet", &[batch, length, c]) => backward(
            arrays(&[batch, length, c], &[&[3, c, 2 * c][..]; 4]),
            wavenet,
        ),
        ("clipped", &[batch, w]) => forward(arrays(&[batch, w], &[&[w, w]]), clipped),
        ("gaussians", &[points, w, count]) => {
            forward(arrays(&[points, w], &[&[count, w], &[count, w]]), gaussians)
        }
        _ => return None,
    })
}
