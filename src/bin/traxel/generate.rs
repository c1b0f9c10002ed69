//! `traxel generate`: a language model's text, as it comes.

use std::io::{BufRead, IsTerminal, stdin};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use traxel::language::{Chat, GenerateOptions, LanguageModel, LoadOptions, Message, Pieces};
use traxel::layers::Quantization;
use traxel::{DType, device_put};

use crate::devices::DeviceFlags;
use crate::output::{Event, Output, notice};
use crate::parsers::{DTYPES, QUANTIZATIONS, at_least_0, one_of, positive, rate, share, whole};
use crate::{bad_flags, is_bad_input};

#[derive(clap::Args)]
pub struct GenerateFlags {
    /// The text to continue, or with --chat to answer. Without it, each line of stdin is one
    prompt: Option<String>,
    /// A model's folder or GGUF file, or its name on the Hugging Face Hub
    #[arg(long, value_name = "NAME|PATH")]
    #[arg(default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    weights: PathBuf,
    /// Answer by the model's chat template. The lines of stdin are then one conversation
    #[arg(long)]
    chat: bool,
    /// The instructions that the conversation starts with
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    /// LoRA weights, as the example `lora` saves them
    #[arg(long, value_name = "FILE")]
    adapters: Option<PathBuf>,
    /// The type that the weights are kept in [default: the model's own]
    #[arg(long, value_parser = one_of(DTYPES))]
    dtype: Option<DType>,
    /// Keep the weights in fewer bits
    #[arg(long, value_name = "BITS", value_parser = one_of(QUANTIZATIONS))]
    quantize: Option<Quantization>,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    devices: DeviceFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling, by default as the model's generation_config.json has it")]
struct SamplingFlags {
    /// The most new tokens [default: the model's, else 256]
    #[arg(long, value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    tokens: Option<usize>,
    /// What the logits are divided by; 0 always takes the likeliest token
    #[arg(long, value_name = "T", value_parser = at_least_0, allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Draw only among so many of the likeliest tokens
    #[arg(long, value_name = "K", value_parser = positive, allow_negative_numbers = true)]
    top_k: Option<usize>,
    /// Draw only among the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", value_parser = share, allow_negative_numbers = true)]
    top_p: Option<f64>,
    /// Above 1, a token that the text has already is less likely
    #[arg(long, value_name = "X", value_parser = rate, allow_negative_numbers = true)]
    repetition_penalty: Option<f64>,
    /// The seed of the draws
    #[arg(long, default_value_t = 0, value_parser = whole::<u64>, allow_negative_numbers = true)]
    seed: u64,
}

impl SamplingFlags {
    fn over(&self, mut options: GenerateOptions) -> GenerateOptions {
        if let Some(count) = self.tokens {
            options = options.max_tokens(count);
        }
        let is_greedy = options == options.clone().temperature(0.0);
        if is_greedy && (self.top_k.is_some() || self.top_p.is_some()) {
            options = options.temperature(1.0);
        }
        if let Some(temperature) = self.temperature {
            options = options.temperature(temperature);
        }
        if let Some(k) = self.top_k {
            options = options.top_k(k);
        }
        if let Some(p) = self.top_p {
            options = options.top_p(p);
        }
        if let Some(penalty) = self.repetition_penalty {
            options = options.repetition_penalty(penalty);
        }
        options.seed(self.seed)
    }
}

pub fn run(flags: &GenerateFlags, output: Output) -> Result<()> {
    let mut model = load(flags)?;
    if !flags.chat {
        return each_prompt(flags, |prompt| show(prompt, model.stream(prompt)?, output));
    }
    let mut chat = Chat::new(model)?;
    chat.messages
        .extend(flags.system.clone().map(Message::system));
    each_prompt(flags, |prompt| show("", chat.stream(prompt)?, output))
}

fn load(flags: &GenerateFlags) -> Result<LanguageModel> {
    let [device] = flags.devices.ids()?[..] else {
        let title = "`generate` runs on one device";
        return Err(bad_flags(title, "name only one"));
    };
    flags.devices.configure()?;
    let mut loading = LoadOptions::new();
    if let Some(dtype) = flags.dtype {
        loading = loading.dtype(dtype);
    }
    if let Some(quantization) = flags.quantize {
        loading = loading.quantize(quantization);
    }
    let model = LanguageModel::load_with(&flags.weights, &loading)?;
    let mut model = model.options(|it| flags.sampling.over(it));
    if let Some(precision) = flags.devices.precision {
        model = model.options(|it| it.precision(precision));
    }
    let mut decoder = model.decoder().clone();
    if let Some(file) = &flags.adapters {
        decoder = decoder.with_lora_from(file)?;
    }
    flags.devices.connect()?;
    if device > 0 {
        decoder = device_put(&decoder, device);
    }
    Ok(model.with_decoder(decoder))
}

fn each_prompt(flags: &GenerateFlags, mut answer: impl FnMut(&str) -> Result<()>) -> Result<()> {
    if let Some(prompt) = &flags.prompt {
        return answer(prompt);
    }
    let is_typed = stdin().is_terminal();
    if is_typed {
        notice("[type a line, or Ctrl-D to end]");
    }
    for line in stdin().lock().split(b'\n') {
        let outcome = prompt_of(line?).and_then(|prompt| match prompt.trim() {
            "" => Ok(()),
            _ => answer(&prompt),
        });
        match outcome {
            // One who types can try again, and keeps the conversation.
            Err(error) if is_typed && is_bad_input(&error) => notice(format!("error: {error}")),
            outcome => outcome?,
        }
    }
    Ok(())
}

fn prompt_of(line: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(line).ok().filter(|it| !it.contains('\0'));
    let text = text.ok_or_else(|| bad_flags("a line of stdin is not UTF-8", "save it as UTF-8"))?;
    let bare = text.trim_start_matches('\u{feff}').trim_end_matches('\r');
    Ok(bare.into())
}

/// Prints `start`, and then each piece as it comes.
fn show(start: &str, mut pieces: Pieces, output: Output) -> Result<()> {
    let prompt_tokens = pieces.prompt_tokens();
    let reused_tokens = pieces.reused_tokens();
    let mut text = String::new();
    let mut times = Vec::new();
    let mut before = start;
    let began = Instant::now();
    while let Some(piece) = pieces.next() {
        let piece = piece?;
        times.resize(pieces.new_tokens(), began.elapsed().as_secs_f64());
        output.stream(&format!("{before}{piece}"))?;
        before = "";
        text += &piece;
    }
    let prompt_seconds = times.first().copied();
    output.stream(&format!("{before}\n"))?;

    // The first token comes with the prompt, and the second may wait for the compiler.
    let tokens_per_second = match times[..] {
        [_, second, .., last] => (times.len() - 2) as f64 / (last - second),
        [.., last] => times.len() as f64 / last,
        [] => 0.0,
    };
    let result = Event::Generated {
        text: &text,
        tokens: times.len(),
        tokens_per_second,
        prompt_tokens,
        reused_tokens,
        prompt_seconds: prompt_seconds.unwrap_or_else(|| began.elapsed().as_secs_f64()),
    };
    if output.json {
        return output.emit(&result);
    }
    notice(result);
    Ok(())
}
