//! Fine-tunes a language model on a text by LoRA. The base stays frozen, and only the adapters are
//! trained and saved. However it is stopped, the same command goes on from its last checkpoint.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use traxel::language::{Decoder, LoadOptions, Tokenizer};
use traxel::layers::Quantization;
use traxel::optim::{self, Accumulate, Optimizer};
use traxel::run::RunOptions;
use traxel::{Tensor, grad_mut, jit, random, scan, tree, weights};

/// Fine-tunes a language model on a text by LoRA
#[derive(Parser)]
struct Flags {
    /// A file of UTF-8 text
    text: PathBuf,
    /// A folder, or a name on the Hugging Face Hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The folder for the checkpoints, the log, the curves and adapters.safetensors, which
    /// `traxel generate --adapters` takes
    #[arg(long, default_value = "runs/lora")]
    out: PathBuf,
    /// Replace the run that the folder holds
    #[arg(long)]
    overwrite: bool,
    #[arg(long, default_value_t = 50)]
    steps: usize,
    /// The batches whose gradients make one step
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    accumulate: u16,
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    batch: u16,
    /// The tokens in an example
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..))]
    length: u16,
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    rank: u16,
    /// Keep the base in 8 or 4 bits
    #[arg(long, value_parser = ["int8", "int4"])]
    quantize: Option<String>,
    #[arg(long, default_value_t = 1e-3)]
    lr: f64,
}

/// Gives the losses of the steps that it took.
fn train(flags: &Flags) -> Result<Vec<f64>> {
    let [parts, batch, length, rank] =
        [flags.accumulate, flags.batch, flags.length, flags.rank].map(usize::from);
    let text = std::fs::read_to_string(&flags.text).with_context(|| {
        format!(
            "cannot read {:?}\n  help: name a file of UTF-8 text",
            flags.text
        )
    })?;
    let file = flags.out.join("adapters.safetensors");
    ensure!(
        flags.overwrite || !file.exists() || flags.out.join("settings.json").exists(),
        "{file:?} is not from a run\n  help: give --out another folder"
    );
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let tokens = Tokenizer::load(&flags.model)?.encode_bare(&text)?;
    ensure!(
        tokens.len() > length,
        "the text has only {} tokens\n  help: give a longer one, or lower --length",
        tokens.len()
    );

    let loading = match flags.quantize.as_deref() {
        Some("int8") => LoadOptions::new().quantize(Quantization::Int8),
        Some(_) => LoadOptions::new().quantize(Quantization::Int4),
        None => LoadOptions::new(),
    };
    let model = Decoder::load_with(&flags.model, &loading)?.with_lora(&random::key(0), rank);
    let optimizer = Accumulate::new(flags.accumulate.into(), optim::adamw(flags.lr, 0.01));
    let adapters = tree::select(&model, "*.lora.*")?;
    let moments = optimizer.init(&adapters);
    let mut state = (adapters, moments);

    let step = jit(|(state, batches)| {
        scan(
            state,
            batches,
            |(mut adapters, mut moments): (BTreeMap<_, _>, _), tokens: Tensor| {
                let (loss, gradients) = grad_mut(&mut adapters, |adapters| {
                    tree::replace(&model, adapters).loss(&tokens)
                });
                optimizer.apply(&mut adapters, &mut moments, gradients);
                ((adapters, moments), loss)
            },
        )
    });
    // Multiples of the golden ratio spread the examples evenly over the text.
    let example = |number: usize| {
        let start =
            (number as f64 * 0.618_033_988_749_895).fract() * (tokens.len() - length) as f64;
        &tokens[start as usize..][..=length]
    };

    let options = RunOptions::new()
        .checkpoint_every(1)
        .setting("model", &flags.model)
        .setting("lr", flags.lr);
    let mut options = options
        .setting("batches", format!("{parts}x{batch}x{length}"))
        .setting("text", crc32fast::hash(text.as_bytes()))
        .overwrite(flags.overwrite);
    if let Some(bits) = &flags.quantize {
        options = options.setting("quantize", bits);
    }
    let mut run = options.open(&flags.out, flags.steps, &mut state)?;
    let mut losses = Vec::new();
    while let Some(number) = run.next(&state)? {
        let start = Instant::now();
        let count = parts * batch;
        let examples = Vec::from_iter((number * count..).take(count).map(example)).concat();
        let each = step.update_with(
            &mut state,
            Tensor::new(&examples, [parts, batch, length + 1]),
        )?;
        let loss = each.mean(..).item()?;
        let seconds = start.elapsed().as_secs_f64();
        run.log("loss", loss);
        run.aside(|| println!("step {}: loss {loss:.5}, {seconds:.3} s", number + 1));
        losses.push(loss);
    }
    weights::save(&state.0, file)?;
    Ok(losses)
}

fn main() -> Result<()> {
    train(&Flags::parse()).map(drop)
}
