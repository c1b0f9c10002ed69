//! What traxel's compiled programs run on the CPU in place of XLA's own code.
//!
//! A kernel is a struct of settings, which lowering fills in and the program carries as bytes. A
//! new one is a file here and a line in [`KERNELS`], with a rule in `traxel_lowering` that chooses
//! it. Results do not depend on the number of threads, except in `linalg`. There is no `unsafe`
//! code here.

// Loops over lanes are written out, so that they are inlined and vectorised: see `simd`.
#![expect(clippy::needless_range_loop)]

mod attention;
mod batch;
mod conv;
mod formats;
mod fourier;
mod functions;
mod linalg;
mod machine;
mod matrix;
mod pool;
mod product;
mod quantized;
mod ragged;
mod rectangles;
mod running;
mod scatter;
mod scratch;
mod simd;
mod sort;
mod sums;
mod transpose;
mod unset;

pub use attention::{Attention, FEW_QUERIES};
pub use batch::Batch;
pub use conv::{Axis, Convolution, Role};
pub use formats::Format;
pub use fourier::Fourier;
pub use linalg::{DoubleProduct, Job, Linalg, Number};
pub use machine::{Alone, Machine, Threads};
#[cfg(target_arch = "x86_64")]
pub use matrix::avx512_pair_tiles;
pub use pool::PoolGradient;
pub use product::{Factor, Product};
pub use quantized::QuantizedProduct;
#[cfg(target_arch = "x86_64")]
pub use quantized::avx512_integer_tiles;
pub use ragged::RaggedProduct;
pub use running::{Combine, Running};
pub use scatter::AddRows;
pub use scratch::Scratch;
pub use simd::Isa;
pub use sort::{Key, Sort, TopK};
pub use sums::{Part, combine_parts};
pub use transpose::Transpose;
pub use unset::Unset;

use bytemuck::{CheckedBitPattern, NoUninit};

/// Whether this build is worth calling. Unoptimised, the kernels are far slower than XLA's.
pub const OPTIMIZED: bool = cfg!(optimized);

/// The settings of one call, in which no size is zero.
pub trait Kernel: NoUninit + CheckedBitPattern {
    /// The custom call's name.
    const NAME: &str;

    /// Panics if an array has another size or alignment than the settings give it.
    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]);

    /// The words whose bytes [`run`] takes.
    fn encode(&self) -> Vec<u64> {
        let number = KERNELS.iter().position(|(name, _)| *name == Self::NAME);
        let words: &[u64] = bytemuck::cast_slice(bytemuck::bytes_of(self));
        [&[number.expect("it is in `KERNELS`") as u64], words].concat()
    }
}

type Entry = (&'static str, fn(&[u8], Machine, &[&[u8]], &mut [&mut [u8]]));

const fn entry<K: Kernel>() -> Entry {
    (K::NAME, |settings, machine, args, results| {
        bytemuck::checked::pod_read_unaligned::<K>(settings).run(machine, args, results)
    })
}

/// Every kernel's name, and how to run it.
pub const KERNELS: &[Entry] = &[
    entry::<AddRows>(),
    entry::<Attention>(),
    entry::<Convolution>(),
    entry::<DoubleProduct>(),
    entry::<Fourier>(),
    entry::<Linalg>(),
    entry::<PoolGradient>(),
    entry::<Product>(),
    entry::<QuantizedProduct>(),
    entry::<RaggedProduct>(),
    entry::<Running>(),
    entry::<Sort>(),
    entry::<TopK>(),
    entry::<Transpose>(),
    entry::<Unset>(),
];

/// Runs the kernel whose [encoded](Kernel::encode) settings these are.
///
/// # Panics
/// If they are not a kernel's, or the arrays do not suit them.
pub fn run(settings: &[u8], machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let (number, settings) = settings.split_at(size_of::<u64>());
    KERNELS[bytemuck::pod_read_unaligned::<u64>(number) as usize].1(
        settings, machine, args, results,
    );
}

/// Declares a struct or an enum that can be part of a kernel's settings.
macro_rules! settings {
    ($(#[$doc:meta])* pub struct $($rest:tt)*) => {
        #[derive(Clone, Copy, Debug, bytemuck::NoUninit, bytemuck::CheckedBitPattern)]
        #[repr(C)]
        #[allow(missing_docs)]
        $(#[$doc])*
        pub struct $($rest)*
    };
    ($(#[$doc:meta])* pub enum $($rest:tt)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(bytemuck::NoUninit, bytemuck::CheckedBitPattern)]
        #[repr(u64)]
        #[allow(missing_docs)]
        $(#[$doc])*
        pub enum $($rest)*
    };
}

use settings;

fn floats(bytes: &[u8]) -> &[f32] {
    bytemuck::cast_slice(bytes)
}

fn floats_mut(bytes: &mut [u8]) -> &mut [f32] {
    bytemuck::cast_slice_mut(bytes)
}
