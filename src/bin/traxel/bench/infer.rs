//! `traxel bench infer`: the network under `pmap`, with its running statistics.

use std::time::Instant;

use anyhow::Result;
use traxel::input::Batch;
use traxel::models::Classifier;
use traxel::{DType, Tensor, eval_shape, pmap, random, shard, tree, weights};

use super::meter::Witness;
use super::synthetic::Synthetic;
use super::{Bench, SEED};
use crate::bad_flags;
use crate::networks::{Initializer, Job, with_memory_advice};

pub fn run(bench: &Bench) -> Result<()> {
    let (batch, count) = (bench.batch, bench.devices.len());
    if !batch.is_multiple_of(count) {
        let title = format!("a batch of {batch} does not divide evenly over {count} devices");
        return Err(bad_flags(title, format!("use a multiple of {count}")));
    }
    bench.network.run(bench.outline(batch), bench.flags.images.layout, Infer(bench))
}

struct Infer<'a>(&'a Bench<'a>);

impl Job for Infer<'_> {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()> {
        let Self(bench @ Bench { flags, devices, batch, .. }) = self;
        let (images, key) = (Synthetic::new(&flags.images, DType::F32, *batch)?, random::key(SEED));
        let forward = |(model, images): (M, Tensor)| model.forward(&images.cast(flags.dtype));
        let forward = pmap(forward).in_axes((None, 0)).devices(devices.clone()).name("infer");
        let shapes = eval_shape(init.clone(), key.clone())?;
        let shares = [&[devices.len(), batch / devices.len()], &images.shape[1..]].concat();
        let shares = Tensor::placeholder(shares, DType::F32);
        forward.compile(&(shapes.clone(), shares)).map_err(with_memory_advice)?;

        let start = Instant::now();
        let model = match &flags.init {
            Some(path) => weights::load(&shapes, path)?,
            None => {
                let init = pmap(init).in_axes(None).out_axes(None).axis_size(devices.len());
                init.devices(devices.clone()).name("init").call(key)?
            }
        };
        tree::wait(&model)?;
        bench.announce(&model, *batch, start.elapsed().as_secs_f64())?;

        let devices = devices.clone();
        let source = bench.source(images, move |batch: &Batch| shard(&batch.images, &devices))?;
        let norm = |logits: Tensor| {
            Ok(Witness::LogitNorm(
                logits.to_vec::<f64>()?.iter().map(|x| x * x).sum::<f64>().sqrt(),
            ))
        };
        let result =
            bench.measure(source, *batch, |images| forward.call((model.clone(), images)), norm)?;
        bench.context.save(&model, flags.save.as_deref(), None)?;
        bench.context.output.emit(&result)
    }
}
