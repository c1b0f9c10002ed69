//! Prints a model's perplexity on a text, as llama.cpp's `llama-perplexity` measures it: over the
//! second half of each chunk of 512 tokens. scripts/peers/quantized.py runs it.
//!
//! Its arguments are the model, the text's file, the most chunks, and perhaps `int8` or `int4`.

use traxel::language::{Decoder, LoadOptions, Tokenizer};
use traxel::layers::{Quantization, cross_entropy};
use traxel::{Precision, Tensor, jit, with_precision};

const CHUNK: usize = 512;

fn main() -> anyhow::Result<()> {
    let args = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with("--"));
    let [model, text, most, bits @ ..] = &Vec::from_iter(args)[..] else {
        println!("scripts/peers/quantized.py runs this benchmark");
        return Ok(());
    };
    let loading = match bits.first().map(String::as_str) {
        None => LoadOptions::new(),
        Some("int8") => LoadOptions::new().quantize(Quantization::Int8),
        Some("int4") => LoadOptions::new().quantize(Quantization::Int4),
        Some(other) => anyhow::bail!("`{other}` is neither int8 nor int4"),
    };
    let tokens = Tokenizer::load(model)?.encode(&std::fs::read_to_string(text)?)?;
    let decoder = Decoder::load_with(model, &loading)?;
    let loss = |row: Tensor| {
        let features = decoder.features(&row).slice(1, CHUNK / 2..CHUNK - 1);
        cross_entropy(&decoder.head(&features), &row.slice(1, CHUNK / 2 + 1..))
    };
    // Generation has this precision.
    let loss = jit(|row| with_precision(Precision::Tf32, || loss(row)));
    let mut losses = Vec::new();
    for chunk in tokens.chunks_exact(CHUNK).take(most.parse()?) {
        losses.push(loss.call(Tensor::new(chunk, [1, CHUNK]))?.item::<f64>()?);
    }
    let mean = losses.iter().sum::<f64>() / losses.len() as f64;
    println!("PPL = {:.4}", mean.exp());
    Ok(())
}
