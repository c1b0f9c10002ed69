//! Chats with any model of Llama's architecture. The first run downloads the default one's 270 MB.

mod config;
mod model;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod writer;

use std::io::{BufRead, Write, stdin, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Error, Result};
use clap::Parser;
use traxel::layers::Sampler;
use traxel::weights::{self, Repository};
use traxel::{DType, random, tree};

use {config::Config, model::Llama, text::Text, writer::Writer};

/// Chats with any model of Llama's architecture
#[derive(Parser)]
struct Flags {
    /// Several are answered as one batch. With none, each line of stdin is a turn
    prompts: Vec<String>,
    /// A folder, or a name on the Hugging Face Hub
    #[arg(long, default_value = model::DEFAULT)]
    model: String,
    /// A file that the `lora` example has saved
    #[arg(long)]
    adapters: Option<PathBuf>,
    /// The type of the weights
    #[arg(long, default_value = "bf16", value_parser = ["bf16", "f16", "f32"])]
    dtype: String,
    /// Continue the text as it is, and not as a conversation
    #[arg(long)]
    raw: bool,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 256)]
    tokens: usize,
    /// Always take the likeliest token
    #[arg(long)]
    greedy: bool,
    #[arg(long, default_value_t = 0.7)]
    temperature: f64,
    #[arg(long, default_value_t = 50)]
    top_k: usize,
    #[arg(long, default_value_t = 0.9)]
    top_p: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn load(flags: &Flags) -> Result<(Text, Writer)> {
    let files = Repository::open(&flags.model)?;
    let config = Config::read(&files)?;
    let text = Text::read(&files)?;
    let dtype = DType::ALL
        .iter()
        .find(|it| it.to_string() == flags.dtype)
        .unwrap_or(&DType::Bf16);
    let temperature = if flags.greedy { 0.0 } else { flags.temperature };
    let sampler = Sampler::new()
        .temperature(temperature)
        .top_k(flags.top_k)
        .top_p(flags.top_p);
    let mut model = Llama::load(&flags.model, &config, *dtype)?;
    if let Some(file) = &flags.adapters {
        let rank = weights::load_all(file)?
            .values()
            .next()
            .and_then(|it| it.shape().last().copied());
        model = model.with_adapters(rank.unwrap_or(1));
        model = tree::replace(
            &model,
            &weights::load(&tree::select(&model, "*.lora.*")?, file)?,
        );
    }
    Ok((
        text,
        Writer::new(model, sampler, config.max_position_embeddings),
    ))
}

/// Prints an answer to each conversation, a lone one as it comes. Gives their texts.
fn answer(
    flags: &Flags,
    (text, writer): &(Text, Writer),
    batch: &[Vec<String>],
) -> Result<Vec<String>> {
    let encode = |turns: &Vec<String>| {
        if flags.raw {
            text.encode(&turns[0], true)
        } else {
            text.conversation(turns)
        }
    };
    let prompts = batch.iter().map(encode).collect::<Result<Vec<_>>>()?;
    let mut streams = Vec::from_iter(
        batch
            .iter()
            .map(|_| Some(text.tokenizer.decode_stream(true))),
    );
    let mut answers = vec![String::new(); batch.len()];
    let mut times = vec![Instant::now()];
    let key = random::key(flags.seed.wrapping_add(batch[0].len() as u64));
    writer.write(&prompts, (flags.tokens, key), |tokens| {
        times.push(Instant::now());
        for (row, token) in tokens.iter().enumerate() {
            streams[row].take_if(|_| text.stops.contains(token));
            let Some(stream) = &mut streams[row] else {
                continue;
            };
            let echo = if flags.raw && times.len() == 2 {
                &prompts[row][..]
            } else {
                &[]
            };
            for &token in echo.iter().chain([token]) {
                let piece = stream.step(token).map_err(Error::msg)?.unwrap_or_default();
                answers[row] += &piece;
                if batch.len() == 1 {
                    write!(stdout(), "{piece}").and_then(|()| stdout().flush())?;
                }
            }
        }
        Ok(streams.iter().any(Option::is_some))
    })?;
    writeln!(
        stdout(),
        "{}",
        if batch.len() == 1 {
            "".into()
        } else {
            answers.join("\n---\n")
        }
    )?;
    if let [start, first, .., last] = times[..] {
        let read = prompts.concat().len();
        let seconds = (first - start).as_secs_f64();
        let rate = (times.len() - 2) as f64 / (last - first).as_secs_f64();
        eprintln!("[{read} tokens read in {seconds:.3} s, then {rate:.1} steps a second]");
    }
    Ok(answers)
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let model = load(&flags)?;
    if !flags.prompts.is_empty() {
        let batch = Vec::from_iter(flags.prompts.iter().map(|it| vec![it.clone()]));
        return answer(&flags, &model, &batch).map(drop);
    }
    eprintln!("[type a line, or Ctrl-D to end]");
    let mut turns = Vec::new();
    for line in stdin().lock().split(b'\n') {
        let Ok(line) = String::from_utf8(line?) else {
            eprintln!("[that line is not UTF-8, and is left out]");
            continue;
        };
        let line = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
        if line.trim().is_empty() {
            continue;
        }
        let asked = [if flags.raw { &[] } else { &turns[..] }, &[line.to_owned()]].concat();
        match answer(&flags, &model, std::slice::from_ref(&asked)) {
            Ok(answers) => turns = [asked, answers].concat(),
            // Its reader has gone.
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => eprintln!("error: {error}"),
        }
    }
    Ok(())
}
