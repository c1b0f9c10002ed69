//! `traxel bench train`: the trainer's own step, on streamed batches.

use std::time::Instant;

use anyhow::Result;
use traxel::input::Batch;
use traxel::models::Classifier;
use traxel::sharding::from_local;
use traxel::trainer::{Learner, Method, TrainOptions};
use traxel::{DType, eval_shape, jit, random, tree, weights};

use super::meter::Witness;
use super::synthetic::Synthetic;
use super::{Bench, SEED, TrainFlags};
use crate::networks::{Initializer, Job, with_memory_advice};
use crate::parsers::{LAYOUTS, UPDATES, name_in};

/// The mean and the deviation of uniform pixels, from 0 to 1.
const PIXELS: [&[f32]; 2] = [&[0.5; 3], &[0.29; 3]];

pub fn run(bench: &Bench, flags: &TrainFlags) -> Result<()> {
    let hosts = bench.context.hosts;
    let total = bench.batch * bench.devices.len() * hosts.count();
    let options = TrainOptions::new()
        .batch(total)
        .epochs(bench.epochs)
        .method(Method::Sgd)
        .learning_rate(0.1)
        .l2(Some(1e-4 / 2.0))
        .shared_statistics(flags.shared_statistics)
        .dtype(bench.flags.dtype)
        .mode(flags.mode)
        .devices(&bench.devices)
        .hosts(hosts)
        .variable_update(flags.variable_update);
    let mut settings = options.settings();
    settings.extend(bench.network.settings());
    let more = [
        ("steps", bench.steps.to_string()),
        ("epochs", bench.epochs.to_string()),
        ("image-size", bench.flags.images.image_size.to_string()),
        ("layout", name_in(LAYOUTS, bench.flags.images.layout)),
        ("devices", bench.devices.len().to_string()),
        ("variable-update", name_in(UPDATES, flags.variable_update)),
    ];
    settings.extend(more.map(|(name, value)| (name.to_owned(), value)));
    bench.context.agree(&settings)?;
    bench.network.run(
        bench.outline(total),
        bench.flags.images.layout,
        Train {
            bench,
            total,
            options,
        },
    )
}

struct Train<'a> {
    bench: &'a Bench<'a>,
    /// The batch of all devices and hosts together.
    total: usize,
    options: TrainOptions,
}

impl Job for Train<'_> {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()> {
        let Self {
            bench: bench @ Bench { flags, context, .. },
            total,
            options,
        } = self;
        let key = random::key(SEED);
        let images = Synthetic::new(&flags.images, DType::U8, total / context.hosts.count())?;
        let start = Instant::now();
        let model = match flags.init.as_ref().filter(|_| context.hosts.rank() == 0) {
            Some(path) => weights::load(&eval_shape(init, key)?, path)?,
            None => jit(init)
                .name("init")
                .call(key)
                .map_err(with_memory_advice)?,
        };
        tree::wait(&model)?;
        bench.announce(&model, total, start.elapsed().as_secs_f64())?;

        let learner = Learner::new(model, bench.outline(total), PIXELS, &options);
        let mut learner = learner.map_err(with_memory_advice)?;
        let rows = learner.batch_sharding();
        let place = move |batch: &Batch| from_local(batch, &rows);
        let source = bench.source(images.shared(context.hosts), place)?;
        let result = bench.measure(
            source,
            total,
            |batch| learner.learn(batch),
            |loss| Ok(Witness::Loss(loss.value()?)),
        )?;
        context.save(&learner.model()?, flags.save.as_deref(), None)?;
        context.output.emit(&result)
    }
}
