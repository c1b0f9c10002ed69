//! `--input`: where a benchmark's batches come from.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use traxel::input::zmq::Consumer;
use traxel::input::{Batch, Pipeline};
use traxel::{DType, Error, ErrorKind};

use super::Bench;
use super::synthetic::{CLASSES, Example, Synthetic, to_floats};
use crate::parsers::{LAYOUTS, name_in};

/// The examples that `dataset` goes round, as many as ImageNet has.
const EXAMPLES: usize = 1_281_167;
/// A queue is shortened to hold no more than this.
const MAX_QUEUE_BYTES: usize = 1 << 31;

#[derive(Clone)]
pub enum Input {
    Device,
    Host,
    Queue,
    Dataset,
    Zmq(String),
}

const NAMED: [Input; 4] = [Input::Device, Input::Host, Input::Queue, Input::Dataset];

impl FromStr for Input {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let zmq = text
            .strip_prefix("zmq:")
            .map(|address| Self::Zmq(address.into()));
        (NAMED
            .into_iter()
            .find(|input| input.to_string() == text)
            .or(zmq))
        .ok_or("expected device, host, queue, dataset or zmq:ADDRESS")
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device => f.write_str("device"),
            Self::Host => f.write_str("host"),
            Self::Queue => f.write_str("queue"),
            Self::Dataset => f.write_str("dataset"),
            Self::Zmq(address) => write!(f, "zmq:{address}"),
        }
    }
}

/// Batches on their devices, without end.
pub struct Source<T> {
    /// Dropped first, so that the pipeline's threads are not left waiting for a producer.
    _stop: Option<Stop>,
    pub batches: Box<dyn Iterator<Item = traxel::Result<T>>>,
}

struct Stop(Box<dyn Fn()>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0();
    }
}

impl Bench<'_> {
    /// `place` copies a batch to the devices. A pipeline does that while the step before runs.
    pub(super) fn source<T: Clone + Send + 'static>(
        &self,
        images: Synthetic,
        place: impl Fn(&Batch) -> T + Send + 'static,
    ) -> Result<Source<T>> {
        let depth = self.flags.prefetch.min(MAX_QUEUE_BYTES / images.bytes());
        let made = (0..).map(move |step| images.batch(step));
        let mut stop = None;
        let waiting = match &self.input {
            Input::Device => {
                let batches = Box::new(std::iter::repeat(Ok(place(&images.batch(0)))));
                return Ok(Source {
                    _stop: None,
                    batches,
                });
            }
            Input::Host => {
                return Ok(Source {
                    _stop: None,
                    batches: Box::new(made.map(move |batch| Ok(place(&batch)))),
                });
            }
            Input::Queue => made.map(Ok).prefetch(depth),
            Input::Dataset => {
                let numbers = (0..).flat_map(move |step| images.numbers(step));
                let examples = numbers.map(move |number| images.example(number % EXAMPLES));
                examples
                    .batch(images.shape[0])
                    .map(move |group| Ok(images.stack(group)))
                    .prefetch(depth)
            }
            Input::Zmq(address) => {
                let consumer =
                    Consumer::connect(address, Duration::from_secs(self.flags.patience as u64))?;
                stop = Some(Stop(Box::new(consumer.stopper())));
                regroup(consumer, images).prefetch(depth)
            }
        };
        // A GPU's copy waits for the steps that were launched before it, so it starts two ahead.
        let batches = waiting
            .map(move |batch| batch.map(|batch| place(&batch)))
            .prefetch(2);
        Ok(Source {
            _stop: stop,
            batches: Box::new(batches),
        })
    }
}

/// Batches of the benchmark's size, from messages of any.
fn regroup(
    mut messages: Consumer,
    wanted: Synthetic,
) -> impl Iterator<Item = traxel::Result<Batch>> {
    let mut pending = Vec::new();
    std::iter::from_fn(move || {
        while pending.len() < wanted.shape[0] {
            let message = match messages
                .next()?
                .and_then(|message| checked(message, wanted))
            {
                Ok(message) => message,
                failure => return Some(failure),
            };
            let shape = message.images.shape();
            let dtype = message.images.dtype();
            if pending.is_empty() && shape == wanted.shape && dtype == wanted.dtype {
                return Some(Ok(message));
            }
            match examples(&message, wanted) {
                Ok(more) => pending.extend(more),
                Err(error) => return Some(Err(error)),
            }
        }
        Some(Ok(wanted.stack(pending.drain(..wanted.shape[0]).collect())))
    })
}

/// Inference takes bytes too.
fn checked(message: Batch, wanted: Synthetic) -> traxel::Result<Batch> {
    let images = &message.images;
    let wrong = |title: String| Error::new(ErrorKind::Input, title);
    let shape = &images.shape()[..];
    let dtype = images.dtype();
    if images.size() == 0
        || shape[1..] != wanted.shape[1..]
        || ![wanted.dtype, DType::U8].contains(&dtype)
    {
        let [_, a, b, c] = wanted.shape;
        let layout = name_in(LAYOUTS, wanted.layout);
        return Err(wrong(format!("a message has images of {dtype}{shape:?}"))
            .note(format!(
                "with --layout {layout} they must be u8[N, {a}, {b}, {c}]"
            ))
            .help("give both sides the same --image-size and --layout"));
    }
    match message
        .labels
        .to_vec::<i32>()?
        .into_iter()
        .find(|label| !(0..CLASSES as i32).contains(label))
    {
        Some(label) => {
            Err(wrong(format!("a message has the label {label}")).help("send labels from 0 to 999"))
        }
        None => Ok(message),
    }
}

fn examples(message: &Batch, wanted: Synthetic) -> traxel::Result<Vec<Example>> {
    let mut pixels = message.images.to_bytes()?;
    let labels = message.labels.to_vec()?;
    if message.images.dtype() != wanted.dtype {
        pixels = to_floats(&pixels);
    }
    Ok(pixels
        .chunks(pixels.len() / labels.len())
        .map(<[u8]>::to_vec)
        .zip(labels)
        .collect())
}
