//! `traxel bench infer`: the network on each device's share of a batch, with its running
//! statistics.

use std::time::Instant;

use anyhow::Result;
use traxel::input::Batch;
use traxel::models::Classifier;
use traxel::sharding::{Mesh, shard_map};
use traxel::{DType, Tensor, device_put, eval_shape, jit, random, tree, weights};

use super::meter::Witness;
use super::synthetic::Synthetic;
use super::{Bench, SEED};
use crate::bad_flags;
use crate::networks::{Initializer, Job, with_memory_advice};

pub fn run(bench: &Bench) -> Result<()> {
    let batch = bench.batch;
    let count = bench.devices.len();
    if !batch.is_multiple_of(count) {
        let title = format!("a batch of {batch} does not divide evenly over {count} devices");
        return Err(bad_flags(title, format!("use a multiple of {count}")));
    }
    bench.network.run(
        bench.outline(batch),
        bench.flags.images.layout,
        Infer(bench),
    )
}

struct Infer<'a>(&'a Bench<'a>);

impl Job for Infer<'_> {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()> {
        let Self(
            bench @ Bench {
                flags,
                devices,
                batch,
                ..
            },
        ) = self;
        let images = Synthetic::new(&flags.images, DType::F32, *batch)?;
        let key = random::key(SEED);
        let mesh = Mesh::new([("batch", devices.len())])?.on(devices.clone())?;
        let whole = mesh.sharding(());
        let rows = mesh.sharding("batch");
        let forward = |(model, images): (M, Tensor)| model.forward(&images.cast(flags.dtype));
        let forward = jit(shard_map(
            forward,
            (whole.clone(), rows.clone()),
            rows.clone(),
        ))
        .name("infer");
        let shapes = device_put(&eval_shape(init.clone(), key.clone())?, &whole);
        let batch_like = device_put(&Tensor::placeholder(images.shape, DType::F32), &rows);
        forward
            .compile(&(shapes.clone(), batch_like))
            .map_err(with_memory_advice)?;

        let start = Instant::now();
        let model = match &flags.init {
            Some(path) => weights::load(&shapes, path)?,
            None => jit(init).name("init").call(device_put(&key, &whole))?,
        };
        tree::wait(&model)?;
        bench.announce(&model, *batch, start.elapsed().as_secs_f64())?;

        let source = bench.source(images, move |batch: &Batch| {
            device_put(&batch.images, &rows)
        })?;
        let norm = |logits: Tensor| {
            Ok(Witness::LogitNorm(
                logits
                    .to_vec::<f64>()?
                    .iter()
                    .map(|x| x * x)
                    .sum::<f64>()
                    .sqrt(),
            ))
        };
        let result = bench.measure(
            source,
            *batch,
            |images| forward.call((model.clone(), images)),
            norm,
        )?;
        bench.context.save(&model, flags.save.as_deref(), None)?;
        bench.context.output.emit(&result)
    }
}
