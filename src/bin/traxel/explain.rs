//! `traxel explain`: the cost of a model's file, or of a program of the trainer.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use traxel::explain::{CollectiveCost, Explanation, LineCost, LiveBuffer};
use traxel::{Tensor, jit};

use crate::model_file::{InputFlags, ModelFile, named_size};
use crate::output::{Event, Output};
use crate::program::ProgramFlags;

#[derive(clap::Args)]
pub struct ExplainFlags {
    /// An ONNX file or an exported function [default: a program of `train`]
    #[arg(value_name = "MODEL")]
    #[arg(conflicts_with_all = ["program", "preset", "data", "batch", "dtype"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    program: ProgramFlags,
    #[command(flatten)]
    input: InputFlags,
    /// A symbolic size of the model's inputs, in place of --input [default: 1]
    #[arg(long, value_name = "NAME=SIZE", value_parser = named_size)]
    #[arg(requires = "file", conflicts_with = "input")]
    size: Vec<(String, usize)>,
}

pub fn run(flags: ExplainFlags, output: Output) -> Result<()> {
    let show = |explanation: Explanation| output.emit(&Event::Explain(Explained(&explanation)));
    match &flags.file {
        Some(path) => flags.program.on_target(|| show(of_file(path, &flags)?)),
        None => flags.program.inspect(|program| show(program.explain()?)),
    }
}

fn of_file(path: &Path, flags: &ExplainFlags) -> Result<Explanation> {
    let model = ModelFile::load(path, &flags.input)?;
    let inputs = match flags.input.read()? {
        Some(given) => model.arrange(given)?,
        None => model.placeholders(&flags.size)?,
    };
    let forward = jit(|model: ModelFile| {
        let outputs = model.call(&inputs, Some(0));
        outputs.unwrap_or_else(|error| [(String::new(), Tensor::scalar(0).fail(error))].into())
    });
    Ok(forward.explain(&model)?)
}

pub struct Explained<'a>(&'a Explanation);

impl Serialize for Explained<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Explanation {
            flops,
            bytes,
            peak_bytes,
            peak_is_estimate,
            gpu,
            lines,
            buffers,
            collectives,
            warnings,
            ..
        } = self.0;
        json!({
            "flops": flops,
            "bytes": bytes,
            "peak_bytes": peak_bytes,
            "peak_is_estimate": peak_is_estimate,
            "gpu": gpu.map(|gpu| gpu.to_string()),
            "device_bytes": gpu.map(|gpu| gpu.usable_bytes()),
            "fits": self.0.fits(),
            "lines": lines.iter().map(line).collect::<Vec<_>>(),
            "buffers": buffers.iter().map(buffer).collect::<Vec<_>>(),
            "collectives": collectives.iter().map(collective).collect::<Vec<_>>(),
            "warnings": warnings,
        })
        .serialize(serializer)
    }
}

fn line(cost: &LineCost) -> Value {
    let LineCost {
        location,
        scope,
        flops,
        bytes,
        ..
    } = cost;
    json!({ "location": location, "scope": scope, "flops": flops, "bytes": bytes })
}

fn buffer(buffer: &LiveBuffer) -> Value {
    json!({ "origin": buffer.origin, "type": buffer.ty, "bytes": buffer.bytes })
}

fn collective(cost: &CollectiveCost) -> Value {
    json!({
        "kind": cost.kind,
        "location": cost.location,
        "devices": cost.devices,
        "bytes": cost.bytes,
        "times": cost.times,
    })
}

impl fmt::Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
