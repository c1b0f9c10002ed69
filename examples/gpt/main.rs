//! Trains a small GPT from scratch on the bytes of any text, each epoch as one compiled scan, and
//! then writes in its style. However it is stopped, the same command goes on from its last
//! checkpoint, on any mesh of devices.

mod layout;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use traxel::layers::{Attention, Dense, Embedding, KeyValues, LayerNorm, Sampler, cross_entropy};
use traxel::optim::{self, ClipByNorm, Optimizer, masked, schedule};
use traxel::random::{self, Keys};
use traxel::run::RunOptions;
use traxel::sharding::{Mesh, device_put};
use traxel::tree::Mask;
use traxel::{Config, DType, Scan, Tensor, Tree, grad_mut, jit, nn, scan, weights};

use layout::Layout;

const HEADS: usize = 4;

/// Trains a small GPT on a text
#[derive(Parser)]
struct Flags {
    text: PathBuf,
    /// The folder for the checkpoints, the log, the curves and model.safetensors
    #[arg(long, default_value = "runs/gpt")]
    out: PathBuf,
    /// Replace the run that the folder holds
    #[arg(long)]
    overwrite: bool,
    #[arg(long, default_value_t = 10)]
    epochs: u16,
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    batch: u16,
    /// The bytes in an example
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..))]
    length: u16,
    /// A multiple of 4
    #[arg(long, default_value_t = 128)]
    width: u16,
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    layers: u16,
    /// The devices along the mesh's axis `data`
    #[arg(long, default_value_t = 1)]
    data: usize,
    /// The devices along its axis `model`
    #[arg(long, default_value_t = 1)]
    model: usize,
    /// How they share the work
    #[arg(long, default_value = "data")]
    layout: Layout,
}

impl Flags {
    fn mesh(&self) -> Result<Mesh> {
        Ok(Mesh::new([("data", self.data), ("model", self.model)])?)
    }
}

#[derive(Clone, Tree)]
struct Gpt {
    bytes: Embedding,
    places: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

#[derive(Clone, Tree)]
struct Block {
    norms: [LayerNorm; 2],
    attention: Attention,
    widen: Dense,
    narrow: Dense,
}

impl Gpt {
    fn new(mut keys: Keys, [length, width, layers]: [usize; 3]) -> Self {
        let [bytes, places] = [256, length].map(|rows| Embedding::new(&keys.next(), rows, width));
        let block = |_| Block {
            norms: [LayerNorm::new(width), LayerNorm::new(width)],
            attention: Attention::new(&keys.next(), width, HEADS),
            widen: Dense::new(&keys.next(), width, 4 * width),
            narrow: Dense::new(&keys.next(), 4 * width, width),
        };
        Self {
            bytes,
            places,
            blocks: (0..layers).map(block).collect(),
            norm: LayerNorm::new(width),
        }
    }

    /// For `[batch, positions]` bytes, which follow those in the caches if there are any.
    fn logits(&self, bytes: &Tensor, caches: &mut [KeyValues]) -> Tensor {
        let start = caches
            .first()
            .map_or(0.into(), |cache| cache.filled().clone());
        let mut x = self.bytes.forward(bytes)
            + self.places.forward(&(Tensor::arange(bytes.dim(1)) + start));
        for (
            index,
            Block {
                norms,
                attention,
                widen,
                narrow,
            },
        ) in self.blocks.iter().enumerate()
        {
            x += match caches.get_mut(index) {
                Some(cache) => attention.extend(&norms[0].forward(&x), cache),
                None => attention.causal(&norms[0].forward(&x)),
            };
            x += narrow.forward(&nn::gelu(&widen.forward(&norms[1].forward(&x))));
        }
        self.bytes.attend(&self.norm.forward(&x))
    }

    /// The bytes that might follow a line's end.
    fn write(self) -> Tensor {
        let length = self.places.weight.dim(0);
        let sampler = Sampler::new().temperature(0.8).top_k(20);
        let caches = Vec::from_iter(
            self.blocks
                .iter()
                .map(|it| it.attention.cache(1, length, DType::F32)),
        );
        let start = (
            Tensor::new(&[i32::from(b'\n')], [1, 1]),
            caches,
            Keys::new(random::key(2)),
        );
        let (_, bytes) =
            Scan::new()
                .length(length)
                .apply(start, (), |(byte, mut caches, mut keys), ()| {
                    let byte = sampler.sample(&keys.next(), &self.logits(&byte, &mut caches));
                    ((byte.clone(), caches, keys), byte)
                });
        bytes
    }
}

/// Gives the model, and the losses of the epochs that it ran.
fn train(flags: &Flags) -> Result<(Gpt, Vec<f64>)> {
    let [batch, length, width, layers] =
        [flags.batch, flags.length, flags.width, flags.layers].map(usize::from);
    let text =
        std::fs::read(&flags.text).with_context(|| format!("cannot read {:?}", flags.text))?;
    ensure!(
        !text.contains(&0),
        "the file is not text, or is UTF-16\n  help: save it as UTF-8"
    );
    let file = flags.out.join("model.safetensors");
    ensure!(
        flags.overwrite || !file.exists() || flags.out.join("settings.json").exists(),
        "{file:?} is not from a run\n  help: give --out another folder"
    );
    let size = text.len();
    let count = text.len() / (length + 1);
    ensure!(
        count > 0,
        "the text has only {size} bytes\n  help: give a longer one, or lower --length"
    );
    let batch = batch.min(count);
    let examples = Tensor::new(&text[..count * (length + 1)], [count, length + 1]);
    let steps = count / batch;

    let rate = schedule::cosine(3e-3, 10, (steps * usize::from(flags.epochs)) as f64);
    let decay = masked(Mask::rank(2), optim::WeightDecay::new(0.1));
    let optimizer = (
        ClipByNorm::new(1.0),
        optim::ScaleByAdam::new(),
        decay,
        optim::sgd(rate),
    );
    let (rules, shares) = flags.layout.rules(&flags.mesh()?);
    let init = jit(|keys| device_put(&Gpt::new(keys, [length, width, layers]), &rules));
    let model = init.call(Keys::new(random::key(0)))?;
    let moments = optimizer.init(&model);
    let mut state = (model, moments);

    let epoch = jit(|(state, key)| {
        let order = random::permutation(&key, count)
            .slice(0, ..steps * batch)
            .reshape([steps, batch]);
        scan(state, order, |(mut model, mut moments): (Gpt, _), rows| {
            let bytes = device_put(&examples.index(rows), &shares).cast(DType::I32);
            let (loss, gradients) = grad_mut(&mut model, |model| {
                cross_entropy(
                    &model.logits(&bytes.slice(1, ..-1), &mut []),
                    &bytes.slice(1, 1..),
                )
            });
            optimizer.apply(&mut model, &mut moments, gradients);
            ((model, moments), loss)
        })
    });

    let options = RunOptions::new()
        .overwrite(flags.overwrite)
        .setting("text", crc32fast::hash(&text))
        .setting("batch", batch)
        .setting("epochs", flags.epochs);
    let mut run = options.open(&flags.out, flags.epochs.into(), &mut state)?;
    let mut losses = Vec::new();
    while let Some(number) = run.next(&state)? {
        let start = Instant::now();
        let each =
            epoch.update_with(&mut state, random::fold_in(&random::key(1), number as u32))?;
        let loss = each.mean(..).item()?;
        let seconds = start.elapsed().as_secs_f64();
        run.log("loss", loss);
        run.aside(|| println!("epoch {}: loss {loss:.5}, {seconds:.3} s", number + 1));
        losses.push(loss);
    }
    weights::save(&state.0, file)?;
    Ok((state.0, losses))
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    traxel::configure(Config::new().cpu_devices(flags.mesh()?.size()))?;
    let bytes = jit(Gpt::write).call(train(&flags)?.0)?.to_vec()?;
    // Any byte may come, and some would steer a terminal.
    println!(
        "{}",
        String::from_utf8_lossy(&bytes).replace(|c: char| c.is_control() && c != '\n', " ")
    );
    Ok(())
}
