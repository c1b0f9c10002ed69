//! GPT-2: loads distilgpt2, writes with a key-value cache in one compiled loop, and takes a
//! fine-tuning step. The first run downloads 350 MB. Give it a prompt, or it uses its own.

#[cfg(test)]
mod tests;

use std::time::Instant;

use tokenizers::Tokenizer;
use traxel::layers::{Attention, Dense, Embedding, KeyValues, LayerNorm, cross_entropy};
use traxel::optim::{self, Optimizer};
use traxel::random::{self, Key};
use traxel::weights::{Loader, Repository};
use traxel::{DType, Scan, Tensor, Tree, eval_shape, jit, nn, value_and_grad};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const NAME: &str = "distilbert/distilgpt2";
const PROMPT: &str = "NASA said on Monday that its";
const WIDTH: usize = 768;
const NEW_TOKENS: usize = 64;

/// The fields have the names that the file has.
#[derive(Clone, Tree)]
struct Gpt2 {
    wte: Embedding,
    wpe: Embedding,
    h: [Block; 6],
    ln_f: LayerNorm,
}

#[derive(Clone, Tree)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: [Dense; 2],
}

impl Gpt2 {
    fn new(key: Key) -> Self {
        let key = |index: usize| random::fold_in(&key, index as u32);
        let block = |i: usize| Block {
            ln_1: LayerNorm::new(WIDTH),
            attn: Attention::new(&key(3 * i + 2), WIDTH, 12),
            ln_2: LayerNorm::new(WIDTH),
            mlp: [
                Dense::new(&key(3 * i + 3), WIDTH, 4 * WIDTH),
                Dense::new(&key(3 * i + 4), 4 * WIDTH, WIDTH),
            ],
        };
        let wte = Embedding::new(&key(0), 50257, WIDTH);
        let wpe = Embedding::new(&key(1), 1024, WIDTH);
        Self {
            wte,
            wpe,
            h: std::array::from_fn(block),
            ln_f: LayerNorm::new(WIDTH),
        }
    }

    fn load() -> Result<Self> {
        let loader = Loader::new()
            .rename("transformer.", "")
            .ignore(["*.attn.bias", "lm_head.*"]);
        let loader = loader
            .rename("c_attn", "qkv")
            .rename("attn.c_proj", "attn.output");
        let loader = loader.rename("c_fc", "0").rename("c_proj", "1");
        Ok(loader.load(&eval_shape(Self::new, random::key(0))?, NAME)?)
    }

    fn caches(&self, length: usize) -> [KeyValues; 6] {
        self.h
            .each_ref()
            .map(|block| block.attn.cache(1, length, DType::F32))
    }

    /// The features of `[1, positions]` tokens that follow those in the caches.
    fn features(&self, tokens: &Tensor, caches: &mut [KeyValues; 6]) -> Tensor {
        let mut x = self.wte.forward(tokens)
            + self
                .wpe
                .forward(&(Tensor::arange(tokens.dim(1)) + caches[0].filled()));
        for (
            Block {
                ln_1,
                attn,
                ln_2,
                mlp: [widen, narrow],
            },
            cache,
        ) in self.h.iter().zip(caches)
        {
            x += attn.extend(&ln_1.forward(&x), cache);
            x += narrow.forward(&nn::gelu(&widen.forward(&ln_2.forward(&x))));
        }
        self.ln_f.forward(&x)
    }

    fn logits(&self, tokens: &Tensor) -> Tensor {
        self.wte
            .attend(&self.features(tokens, &mut self.caches(tokens.dim(1))))
    }
}

/// The likeliest next token, again and again.
fn generate((model, prompt): (Gpt2, Tensor)) -> Tensor {
    let mut caches = model.caches(prompt.dim(1) + NEW_TOKENS);
    let last = model.features(&prompt, &mut caches).slice(1, -1..);
    let step = |(last, mut caches): (Tensor, _), ()| {
        let token = model.wte.attend(&last).argmax(-1);
        ((model.features(&token, &mut caches), caches), token)
    };
    Scan::new()
        .length(NEW_TOKENS)
        .apply((last, caches), (), step)
        .1
        .flatten(0)
}

/// One step of descent on a text, and the loss before it.
fn fine_tune((model, tokens): (Gpt2, Tensor)) -> (Gpt2, Tensor) {
    let loss =
        |model: Gpt2| cross_entropy(&model.logits(&tokens.slice(1, ..-1)), &tokens.slice(1, 1..));
    let (loss, gradients) = value_and_grad(loss)(model.clone());
    let sgd = optim::sgd(1e-4);
    (sgd.step(&model, sgd.init(&model), gradients).0, loss)
}

fn words() -> Result<Tokenizer> {
    Repository::open(NAME)?.text("tokenizer.json")?.parse()
}

fn main() -> Result<()> {
    let model = Gpt2::load()?;
    let words = words()?;
    let prompt = std::env::args().nth(1).unwrap_or(PROMPT.into());
    let tokens = Tensor::from(words.encode(&*prompt, false)?.get_ids())
        .cast(DType::I32)
        .expand_dims(0);

    let generate = jit(generate);
    let text = generate.call((model.clone(), tokens.clone()))?.to_vec()?;
    println!("{prompt}{}", words.decode(&text, false)?);
    let start = Instant::now();
    generate.call((model.clone(), tokens.clone()))?.wait()?;
    println!(
        "{:.1} tokens a second",
        NEW_TOKENS as f64 / start.elapsed().as_secs_f64()
    );

    let fine_tune = jit(fine_tune).donate([0]);
    let (model, before) = fine_tune.call((model, tokens.clone()))?;
    println!(
        "a step of fine-tuning took the loss from {before} to {}",
        fine_tune.call((model, tokens))?.1
    );
    Ok(())
}
