//! Made-up examples. Each depends on its number alone, so any devices and hosts see the same ones.

use anyhow::Result;
use traxel::input::Batch;
use traxel::models::Layout;
use traxel::parallel::Hosts;
use traxel::{DType, Tensor};

use super::ImageFlags;
use crate::bad_flags;

pub const CLASSES: usize = 1000;
/// A batch is made on the host, where nothing else checks that it fits.
const MAX_BATCH_BYTES: usize = 1 << 32;

/// An image's bytes, and its label.
pub type Example = (Vec<u8>, i32);

#[derive(Clone, Copy)]
pub struct Synthetic {
    /// That of this host's share of a batch.
    pub shape: [usize; 4],
    /// u8, or f32 from 0 to 1.
    pub dtype: DType,
    pub layout: Layout,
    hosts: Hosts,
}

impl Synthetic {
    pub fn new(flags: &ImageFlags, dtype: DType, rows: usize) -> Result<Self> {
        let shape = flags
            .layout
            .shape([rows, flags.image_size, flags.image_size, 3]);
        let this = Self {
            shape,
            dtype,
            layout: flags.layout,
            hosts: Hosts::alone(),
        };
        if this.bytes() > MAX_BATCH_BYTES {
            return Err(bad_flags(
                format!("a batch of {shape:?} is over 4 GiB"),
                "lower --batch or --image-size",
            ));
        }
        Ok(this)
    }

    /// Makes each batch this host's share of a larger one.
    pub fn shared(self, hosts: Hosts) -> Self {
        Self { hosts, ..self }
    }

    pub fn bytes(&self) -> usize {
        self.shape
            .into_iter()
            .fold(self.dtype.size(), usize::saturating_mul)
    }

    /// The numbers of this host's examples in a step.
    pub fn numbers(&self, step: usize) -> std::ops::Range<usize> {
        let first = (step * self.hosts.count() + self.hosts.rank()) * self.shape[0];
        first..first + self.shape[0]
    }

    pub fn batch(&self, step: usize) -> Batch {
        self.stack(
            self.numbers(step)
                .map(|number| self.example(number))
                .collect(),
        )
    }

    /// Word `j` of example `i` is SplitMix64's mix of `i * 2^32 + j`. Word 0 gives the label.
    pub fn example(&self, number: usize) -> Example {
        let word = |index: u64| {
            let z = ((number as u64) << 32 | index)
                .wrapping_add(1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            z ^ z >> 31
        };
        let size: usize = self.shape[1..].iter().product();
        let words: Vec<_> = (1..=size.div_ceil(8) as u64)
            .map(|index| word(index).to_le_bytes())
            .collect();
        let mut pixels = words.into_flattened();
        pixels.truncate(size);
        if self.dtype == DType::F32 {
            pixels = to_floats(&pixels);
        }
        (pixels, (word(0) % CLASSES as u64) as i32)
    }

    pub fn stack(&self, examples: Vec<Example>) -> Batch {
        let (images, labels): (Vec<_>, Vec<_>) = examples.into_iter().unzip();
        let images = Tensor::from_bytes(images.concat(), self.shape, self.dtype);
        Batch::new(images, Tensor::new(&labels, [labels.len()]))
    }
}

/// Each pixel over 255, as the bytes of an f32.
pub fn to_floats(pixels: &[u8]) -> Vec<u8> {
    let floats = pixels
        .iter()
        .map(|&pixel| (f32::from(pixel) / 255.0).to_ne_bytes());
    floats.collect::<Vec<_>>().into_flattened()
}
