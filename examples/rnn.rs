//! A recurrent network by `scan`: a GRU learns to name the token that it saw five steps ago.

use traxel::layers::{Dense, Embedding, Gru, cross_entropy, dropout};
use traxel::optim::{self, ClipByNorm, Optimizer};
use traxel::random::{self, Key};
use traxel::{DType, Tensor, Tree, grad_mut, jit, scan};

const TOKENS: usize = 4;
const HIDDEN: usize = 48;
const DELAY: isize = 5;

#[derive(Clone, Tree)]
struct Echo {
    embedding: Embedding,
    gru: Gru,
    output: Dense,
}

impl Echo {
    /// `tokens` are `[time, batch]`.
    fn loss(&self, tokens: &Tensor, key: &Key) -> Tensor {
        let start = Tensor::zeros([tokens.dim(1), HIDDEN], DType::F32);
        let (_, states) = scan(start, self.embedding.forward(tokens), |state, x| {
            let state = self.gru.step(&state, &x);
            (state.clone(), state)
        });
        let logits = self.output.forward(&dropout(key, &states, 0.05));
        cross_entropy(&logits.slice(0, DELAY..), &tokens.slice(0, ..-DELAY))
    }
}

#[cfg_attr(test, test)]
fn main() -> traxel::Result<()> {
    let [a, b, c, steps] = random::split(&random::key(0));
    let embedding = Embedding::new(&a, TOKENS, 8);
    let gru = Gru::new(&b, 8, HIDDEN);
    let net = Echo {
        embedding,
        gru,
        output: Dense::new(&c, HIDDEN, TOKENS),
    };
    let optimizer = (ClipByNorm::new(1.0), optim::adam(0.02));

    let train = jit(|(net, keys): (Echo, Key)| {
        scan(
            (optimizer.init(&net), net),
            keys,
            |(mut moments, mut net), key| {
                let [data, noise] = random::split(&key);
                let tokens = random::randint(&data, 0, TOKENS as i32, [20, 32], DType::I32);
                let (loss, gradients) = grad_mut(&mut net, |net| net.loss(&tokens, &noise));
                optimizer.apply(&mut net, &mut moments, gradients);
                ((moments, net), loss)
            },
        )
    });
    let (_, losses) = train.call((net, random::split_n(&steps, 400)))?;
    println!(
        "the loss fell from {:.3} to {:.3}",
        losses.index(0),
        losses.index(-1)
    );
    // A guess has a loss of ln 4, or 1.39.
    assert!(losses.index(-1).item::<f32>()? < 0.1);
    Ok(())
}
