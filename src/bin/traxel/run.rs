//! `traxel run`: a model's file, on the arrays of another.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use traxel::run::Signals;
use traxel::sharding::{Mesh, device_put};
use traxel::{DType, Tensor, npy, tree};

use crate::bad_flags;
use crate::context::Context;
use crate::devices::DeviceFlags;
use crate::model_file::{Arrays, InputFlags, ModelFile};
use crate::output::Event;
use crate::parsers::{up_to, whole};

#[derive(clap::Args)]
pub struct RunFlags {
    /// An ONNX file, or an exported function
    #[arg(value_name = "MODEL")]
    file: PathBuf,
    /// Where to write the outputs, by their names
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Time this many calls after the first, and report their median
    #[arg(long, value_name = "N", value_parser = up_to::<{ 1 << 24 }>)]
    repeat: Option<usize>,
    /// For a model that draws random numbers
    #[arg(long, value_parser = whole::<u64>)]
    seed: Option<u64>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    devices: DeviceFlags,
}

pub fn run(flags: &RunFlags, context: &Context) -> Result<()> {
    flags.devices.configure()?;
    let model = ModelFile::load(&flags.file, &flags.input)?;
    if let Some(output) = &flags.output {
        let mut read = flags.input.input.iter().chain([&flags.file]);
        if read.any(|path| is_same_file(path, output)) {
            let title = "--output names the model or its input";
            return Err(bad_flags(title, "give it its own file"));
        }
    }
    let inputs = model.arrange(flags.input.read()?.unwrap_or_default())?;
    flags.devices.connect()?;
    let inputs = placed(inputs, &flags.devices.ids()?)?;

    let call = || -> Result<Arrays> {
        let outputs = model.call(&inputs, flags.seed).map_err(blaming_input)?;
        tree::wait(&outputs).map_err(blaming_input)?;
        Ok(outputs)
    };
    let outputs = call()?;
    if let Some(path) = &flags.output {
        // NumPy has no bf16.
        let stored = |x: &Tensor| match x.dtype() {
            DType::Bf16 => x.cast(DType::F32),
            _ => x.clone(),
        };
        let _deferred = Signals::defer()?;
        npy::save_npz(&tree::map(&outputs, stored), path)?;
    }
    let output = context.output.outlives_reader(flags.output.is_some());
    for (name, array) in outputs {
        output.emit(&Event::Output {
            name: &name,
            dtype: array.dtype().to_string(),
            shape: array.shape(),
        })?;
    }

    let Some(count) = flags.repeat else {
        return Ok(());
    };
    let _recording = context.record_devices()?;
    let mut times = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    let seconds = times[(count - 1) / 2].midpoint(times[count / 2]);
    output.emit(&Event::RunResult { seconds })
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// A check that fails, such as that of a token's id, is the fault of the input's file.
fn blaming_input(error: traxel::Error) -> anyhow::Error {
    match error.kind() {
        traxel::ErrorKind::Check => {
            traxel::Error::new(traxel::ErrorKind::Input, error.to_string()).into()
        }
        _ => error.into(),
    }
}

/// The inputs on these devices, which share the first axis of each input that they divide.
fn placed(inputs: Vec<Tensor>, devices: &[usize]) -> Result<Vec<Tensor>> {
    let place = |x: &Tensor| -> Result<Tensor> {
        if let [device] = *devices {
            return Ok(if device == 0 {
                x.clone()
            } else {
                device_put(x, device)
            });
        }
        let mesh = Mesh::new([("batch", devices.len())])?.on(devices.to_vec())?;
        let rows = x.shape().first();
        Ok(
            match rows.is_some_and(|it| it.is_multiple_of(devices.len())) {
                true => device_put(x, mesh.sharding("batch")),
                false => device_put(x, mesh.sharding(())),
            },
        )
    };
    inputs.iter().map(place).collect()
}
