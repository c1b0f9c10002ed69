//! `traxel bench`: throughput on made-up images, and `traxel feed`, which serves those.

mod infer;
mod meter;
mod sources;
mod synthetic;
mod train;

use std::path::PathBuf;

use anyhow::Result;
use traxel::DType;
use traxel::data::{ImageShape, Outline};
use traxel::devices::Platform;
use traxel::input::zmq::Producer;
use traxel::models::{Classifier, Layout};
use traxel::trainer::{Mode, VariableUpdate};

use crate::Context;
use crate::devices::DeviceFlags;
use crate::networks::{Model, ModelFlags, Network};
use crate::output::{Event, Output, notice};
use crate::parsers::*;
use sources::Input;
use synthetic::{CLASSES, Synthetic};

const SEED: u64 = 42;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inference, by default with ResNet-50 v2 on f32 images that are sent at every step
    Infer(BenchFlags),
    /// Training, by default with ResNet-50 v1 by plain SGD
    Train(TrainFlags),
}

#[derive(clap::Args)]
pub struct ImageFlags {
    /// The side of the square images
    #[arg(long, value_name = "PIXELS", default_value = "224", value_parser = up_to::<4096>)]
    image_size: usize,
    /// The order of a batch's axes
    #[arg(long, default_value = "nchw", value_parser = one_of(LAYOUTS))]
    layout: Layout,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct BenchFlags {
    /// Images in a step: in all for `infer`, on each device for `train` [default: 64; on a CPU 8
    /// and 4]
    #[arg(long, value_name = "N", value_parser = up_to::<{ 1 << 20 }>)]
    batch: Option<usize>,
    /// Timed steps in an epoch [default: 500 for `infer`, 50 for `train`; on a CPU 20 and 5]
    #[arg(long, value_name = "N", value_parser = up_to::<{ 1 << 30 }>)]
    steps: Option<usize>,
    /// How many times the steps are timed [default: 1; for `train` on an accelerator, 10]
    #[arg(long, value_name = "N", value_parser = up_to::<{ 1 << 30 }>)]
    epochs: Option<usize>,
    /// device, host, queue, dataset or zmq:ADDRESS [default: host for `infer`, device for `train`]
    #[arg(long, value_name = "SOURCE")]
    input: Option<Input>,
    /// Batches that wait on the host, for queue, dataset and zmq
    #[arg(long, value_name = "N", default_value = "150", value_parser = up_to::<{ 1 << 20 }>)]
    prefetch: usize,
    /// The longest wait for a ZeroMQ producer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = up_to::<{ 1 << 30 }>)]
    patience: usize,
    /// The type to compute in; weights stay f32
    #[arg(long, default_value = "f32", value_parser = one_of(DTYPES))]
    dtype: DType,
    /// Start from the weights in this safetensors file
    #[arg(long, value_name = "FILE")]
    init: Option<PathBuf>,
    /// Write the final weights to this safetensors file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    images: ImageFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    devices: DeviceFlags,
}

#[derive(clap::Args)]
pub struct TrainFlags {
    /// One launch a step, or one an op
    #[arg(long, default_value = "jit", value_parser = one_of(&MODES[1..]))]
    mode: Mode,
    /// Who applies the update; the results are the same
    #[arg(long, value_name = "WHO", default_value = "replicated", value_parser = one_of(UPDATES))]
    variable_update: VariableUpdate,
    /// Average batch norm's statistics over a host's devices, as `traxel train` does
    #[arg(long)]
    shared_statistics: bool,
    #[command(flatten)]
    common: BenchFlags,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct FeedFlags {
    /// A port on loopback, tcp://HOST:PORT or ipc://PATH
    #[arg(long, value_name = "ADDRESS", default_value = "tcp://127.0.0.1:5555")]
    bind: String,
    /// Images in a message; a consumer regroups them into its own batches
    #[arg(long, value_name = "N", default_value = "64", value_parser = up_to::<{ 1 << 20 }>)]
    batch: usize,
    #[command(flatten)]
    images: ImageFlags,
}

/// A benchmark, with nothing left to decide.
struct Bench<'a> {
    flags: &'a BenchFlags,
    network: Network,
    input: Input,
    batch: usize,
    steps: usize,
    epochs: usize,
    devices: Vec<usize>,
    context: Context<'a>,
}

pub fn run(command: Command, context: &Context) -> Result<()> {
    match &command {
        Command::Infer(flags) => {
            let cpu_batch = 8usize.next_multiple_of(flags.devices.ids()?.len());
            let sizes = [[64, 500, 1], [cpu_batch, 20, 1]];
            infer::run(&Bench::new(
                flags,
                Model::Resnet50V2,
                Input::Host,
                sizes,
                context,
            )?)
        }
        Command::Train(flags) => {
            // CPU devices share their cores.
            let cpu_batch = (4 / flags.common.devices.ids()?.len()).max(2);
            let sizes = [[64, 50, 10], [cpu_batch, 5, 1]];
            train::run(
                &Bench::new(
                    &flags.common,
                    Model::Resnet50V1,
                    Input::Device,
                    sizes,
                    context,
                )?,
                flags,
            )
        }
    }
}

impl<'a> Bench<'a> {
    /// `sizes` are the default batch, steps and epochs on an accelerator, and on a CPU.
    fn new(
        flags: &'a BenchFlags,
        model: Model,
        input: Input,
        sizes: [[usize; 3]; 2],
        context: &Context<'a>,
    ) -> Result<Self> {
        let network = flags.model.or(Network::of(model))?;
        if let Some(path) = flags.save.as_ref().filter(|_| context.hosts.rank() == 0) {
            context.check_target(path)?;
        }
        flags.devices.configure()?;
        let on_cpu = flags.devices.connect()?.platform() == Platform::Cpu;
        let given = [flags.batch, flags.steps, flags.epochs];
        let default = sizes[usize::from(on_cpu)];
        let [batch, steps, epochs] = [0, 1, 2].map(|index| given[index].unwrap_or(default[index]));
        if on_cpu && given[..2].contains(&None) && context.hosts.rank() == 0 {
            let [full_batch, full_steps, full_epochs] = sizes[0];
            notice(format_args!(
                "on a CPU this is a short run, --batch {batch} --steps {steps} --epochs {epochs}; \
                 the full one is --batch {full_batch} --steps {full_steps} --epochs {full_epochs}"
            ));
        }
        let context = Context {
            output: context.output.outlives_reader(flags.save.is_some()),
            ..*context
        };
        let input = flags.input.clone().unwrap_or(input);
        let devices = flags.devices.ids()?;
        Ok(Self {
            flags,
            network,
            input,
            batch,
            steps,
            epochs,
            devices,
            context,
        })
    }

    /// As if an epoch's batches were a data set.
    fn outline(&self, total_batch: usize) -> Outline {
        let side = self.flags.images.image_size;
        let shape = ImageShape {
            height: side,
            width: side,
            channels: 3,
        };
        Outline::new(shape, CLASSES, [total_batch.saturating_mul(self.steps), 1])
    }

    fn announce(&self, model: &impl Classifier, batch: usize, init_seconds: f64) -> Result<()> {
        let backend = traxel::backend()?;
        let hosts = self.context.hosts.count();
        self.context.output.emit(&Event::BenchStart {
            model: &self.network.name(),
            parameters: model.parameters(),
            batch,
            steps: self.steps,
            epochs: self.epochs,
            image_size: self.flags.images.image_size,
            input: self.input.to_string(),
            platform: backend.platform().to_string(),
            driver: backend.driver().to_string(),
            devices: self.devices.len() * hosts,
            hosts,
            init_seconds,
        })
    }
}

/// Serves until it is stopped.
pub fn feed(flags: &FeedFlags, output: Output) -> Result<()> {
    let images = Synthetic::new(&flags.images, DType::U8, flags.batch)?;
    let mut producer = Producer::bind(&flags.bind)?;
    output.outlives_reader(true).emit(&Event::Feed {
        address: producer.address(),
    })?;
    Ok((0..).try_for_each(|step| producer.send(&images.batch(step)))?)
}
