//! Input pipelines: iterators that make the next batches while a step runs.
//!
//! Rust's own iterators have `map`, and `cycle` to repeat. [`Pipeline`] adds the rest.
//!
//! ```
//! use traxel::input::Pipeline;
//! use traxel::{Tensor, device_put};
//!
//! let examples = (0..10).cycle().map(|index| index as f32);
//! let batches = examples.batch(4).map(Tensor::from).prefetch(150);
//! let on_the_devices = batches.map(|batch| device_put(&batch, 0)).prefetch(2);
//! assert_eq!(on_the_devices.take(3).count(), 3);
//! ```

#[cfg(feature = "zmq")]
pub mod zmq;

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use traxel_data::Split;
use traxel_tracer::{DType, Tensor, Tree};

/// Images with a label each.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[non_exhaustive]
pub struct Batch {
    /// A row for each example.
    pub images: Tensor,
    /// `[examples]` of i32.
    pub labels: Tensor,
}

impl Batch {
    /// Pairs images with their labels.
    pub fn new(images: Tensor, labels: Tensor) -> Self {
        Self { images, labels }
    }

    /// A split's examples in NHWC, as bytes or as f32 from 0 to 255.
    pub(crate) fn of(split: &Split, as_floats: bool) -> Self {
        let image = split.shape();
        let count = split.len();
        let shape = [count, image.height, image.width, image.channels];
        let images = match (as_floats, split.floats()) {
            (false, _) => Tensor::new(split.images(), shape),
            (true, Some(floats)) => Tensor::new(floats, shape),
            (true, None) => Tensor::new(split.images(), shape).cast(DType::F32),
        };
        Self::new(images, Tensor::new(split.labels(), [count]))
    }
}

/// All its examples, as NHWC bytes.
impl From<&Split> for Batch {
    fn from(split: &Split) -> Self {
        Self::of(split, false)
    }
}

/// The stages of a pipeline that iterators lack.
pub trait Pipeline: Iterator + Sized {
    /// Groups of `size` items, or of one if that is 0. A last group with fewer is dropped.
    fn batch(mut self, size: usize) -> impl Iterator<Item = Vec<Self::Item>> {
        std::iter::from_fn(move || {
            let group: Vec<_> = self.by_ref().take(size.max(1)).collect();
            (group.len() == size.max(1)).then_some(group)
        })
    }

    /// Runs everything before this on a thread of its own, up to `depth` items ahead, and at
    /// least one. A panic there comes back here.
    fn prefetch(mut self, depth: usize) -> Prefetch<Self::Item>
    where
        Self: Send + 'static,
        Self::Item: Send,
    {
        // The thread holds one more while it waits.
        let (sender, items) = sync_channel(depth.saturating_sub(1));
        let producer = thread::spawn(move || {
            let _ = self.try_for_each(|item| sender.send(item));
        });
        Prefetch {
            items: Some(items),
            producer: Some(producer),
        }
    }
}

impl<I: Iterator> Pipeline for I {}

/// The items of [`Pipeline::prefetch`]. Dropping it waits for the item that is being made.
#[derive(Debug)]
pub struct Prefetch<T> {
    items: Option<Receiver<T>>,
    producer: Option<JoinHandle<()>>,
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let item = self.items.as_ref()?.recv().ok();
        if item.is_none()
            && let Err(panic) = self.producer.take()?.join()
        {
            std::panic::resume_unwind(panic);
        }
        item
    }
}

/// A thread that still copied to a device when the process ended would meet a driver half gone.
impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        self.items = None;
        self.producer.take().map(JoinHandle::join);
    }
}
