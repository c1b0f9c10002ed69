//! Whole language models in `bf16`, with made-up weights. Each gives its seconds, and a figure that
//! the peers in scripts/peers/jax_language.py and torch_language.py must agree on.

use traxel::DType::{Bf16, F32};
use traxel::layers::{
    Dense, Embedding, KeyValues, LayerNorm, MultiHeadAttention, RmsNorm, Rotary, cross_entropy,
};
use traxel::optim::{self, Optimizer};
use traxel::{Result, Tensor, jit, nn, scan, tree, value_and_grad};

use crate::{Arrays, causal, labels, time, weight};

const HEAD: usize = 64;
/// How many tokens are given before the model chooses its own.
const PROMPT: usize = 8;

/// The arrays of a block: a weight and a bias for each norm and each product.
const PER_BLOCK: usize = 12;

fn gpt2_weights(layers: usize, length: usize, width: usize, words: usize) -> Arrays {
    let norm = || [Tensor::ones([width], F32), Tensor::zeros([width], F32)];
    let dense = |from, to| [weight(&[from, to]), Tensor::zeros([to], F32)];
    let block = |_| {
        let qkv = dense(width, 3 * width);
        let output = dense(width, width);
        [
            norm(),
            qkv,
            output,
            norm(),
            dense(width, 4 * width),
            dense(4 * width, width),
        ]
        .concat()
    };
    let ends = [[weight(&[words, width]), weight(&[length, width])], norm()].concat();
    ends.into_iter()
        .chain((0..layers).flat_map(block))
        .collect()
}

fn gpt2_loss(weights: &[Tensor], tokens: &Tensor) -> Tensor {
    let weights = Vec::from_iter(weights.iter().map(|it| it.cast(Bf16)));
    let norm =
        |w: &[Tensor], x: &Tensor| LayerNorm::from_weights(w[0].clone(), w[1].clone()).forward(x);
    let dense = |w: &[Tensor], x: &Tensor| x.matmul(&w[0]) + &w[1];
    let mut x = weights[0].take(&tokens.slice(1, ..-1), 0) + &weights[1];
    let [batch, length, width] = x.dims();
    for w in weights[4..].chunks(PER_BLOCK) {
        let heads = |y: Tensor| {
            y.reshape([batch, length, width / HEAD, HEAD])
                .swap_axes(1, 2)
        };
        let [q, k, v] = dense(&w[2..], &norm(w, &x)).split(-1).map(heads);
        x += dense(&w[4..], &causal(&q, &k, &v).swap_axes(1, 2).flatten(-2));
        x += dense(&w[10..], &nn::gelu(&dense(&w[8..], &norm(&w[6..], &x))));
    }
    let logits = norm(&weights[2..], &x).matmul(&weights[0].t());
    cross_entropy(&logits.cast(F32), &tokens.slice(1, 1..))
}

/// A step of AdamW on weights in `f32`. The figure is how far the loss has fallen by the third.
pub fn gpt2(sizes: &[usize]) -> Result<[f64; 2]> {
    let &[layers, batch, length, width, words] = sizes else {
        panic!("`gpt2` takes its layers, batch, length, width and words")
    };
    let tokens = labels(batch * (length + 1), words).reshape([batch, length + 1]);
    let optimizer = (
        optim::ScaleByAdam::new(),
        optim::WeightDecay::new(0.1),
        optim::sgd(1e-4),
    );
    let weights = gpt2_weights(layers, length, width, words);
    let moments = optimizer.init(&weights);
    let step = jit(
        |((mut weights, mut moments), tokens): ((Arrays, _), Tensor)| {
            let (loss, gradients) =
                value_and_grad(|w: Arrays| gpt2_loss(&w, &tokens))(weights.clone());
            optimizer.apply(&mut weights, &mut moments, gradients);
            ((weights, moments), loss)
        },
    );
    let step = step.donate([0]);
    let mut state = Some((weights, moments));
    let mut next = || {
        let (after, loss) = step.call((state.take().expect("no step failed"), tokens.clone()))?;
        state = Some(after);
        loss.item::<f64>()
    };
    let losses = [next()?, next()?, next()?];
    Ok([time(|| next().map(drop))?, losses[0] - losses[2]])
}

/// An attention layer, and the three matrices of the gated layer after it.
type Block = (MultiHeadAttention, [Tensor; 3]);

fn llama_logits(
    (words, blocks): &(Embedding, Vec<Block>),
    token: &Tensor,
    caches: &mut [KeyValues],
) -> Tensor {
    let mut x = words.forward(&token.reshape([1, 1]));
    let norm = RmsNorm::from_weights(Tensor::ones([x.dim(-1)], Bf16)).epsilon(1e-5);
    for ((attention, [gate, up, down]), cache) in blocks.iter().zip(caches) {
        x += attention.extend(&norm.forward(&x), cache);
        let y = norm.forward(&x);
        x += (nn::silu(&y.matmul(gate)) * y.matmul(up)).matmul(down);
    }
    words.attend(&norm.forward(&x)).flatten(0)
}

/// The time for a token of greedy decoding. The figure is from one logit after each token of the
/// prompt.
pub fn llama(sizes: &[usize]) -> Result<[f64; 2]> {
    let &[layers, width, hidden, key_heads, words, tokens] = sizes else {
        panic!("`llama` takes its layers, width, hidden width, heads of keys, words and tokens")
    };
    let half = |from, to| weight(&[from, to]).cast(Bf16);
    let block = |_| {
        let [query, key, value, output] = [width, key_heads * HEAD, key_heads * HEAD, width]
            .map(|to| Dense::from_weights(half(width, to), None));
        let attention = MultiHeadAttention::from_weights(query, key, value, output, width / HEAD);
        let gated = [
            half(width, hidden),
            half(width, hidden),
            half(hidden, width),
        ];
        (attention.rotary(Rotary::new(1e4)), gated)
    };
    let model = (
        Embedding::from_weights(half(words, width)),
        Vec::from_iter((0..layers).map(block)),
    );
    let prompt = labels(tokens, words);

    let write = jit(|(model, prompt): ((Embedding, Vec<Block>), Tensor)| {
        let caches = Vec::from_iter(model.1.iter().map(|block| block.0.cache(1, tokens, Bf16)));
        let is_given = Tensor::arange(tokens).less(PROMPT);
        let step = |(chosen, mut caches): (Tensor, Vec<KeyValues>),
                    (given, is_given): (Tensor, Tensor)| {
            let logits = llama_logits(&model, &is_given.select(given, chosen), &mut caches);
            ((logits.argmax(0), caches), logits.index(1))
        };
        scan((prompt.index(0), caches), (prompt, is_given), step).1
    });
    let call = || write.call((model.clone(), prompt.clone()));
    let figure = call()?.slice(0, ..PROMPT).cast(F32).abs().sum(..).item()?;
    Ok([time(|| tree::wait(&call()?))? / tokens as f64, figure])
}
