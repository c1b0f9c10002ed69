//! Labelled image sets, pictures and NumPy's files as bytes on the host, so that reading and
//! downloading them needs no tensors and no device.
//!
//! ```
//! use traxel_data::Source;
//!
//! let source: Source = "digits".parse()?;
//! let digits = source.load("cache".as_ref())?.limit(100);
//! assert_eq!(digits.train().images().len(), 100 * 8 * 8);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod catalog;
mod cifar;
mod dataset;
mod detect;
mod digits;
#[cfg(feature = "download")]
mod download;
mod error;
#[cfg(feature = "hub")]
pub mod hub;
mod idx;
#[cfg(feature = "images")]
mod image_folder;
mod input;
mod keras;
mod memory;
#[doc(hidden)]
pub mod npy;
#[cfg(feature = "images")]
mod picture;
mod pinned;
mod source;
mod split;
mod survey;

use traxel_base::Result;

pub use dataset::{Dataset, Outline};
#[doc(hidden)]
pub use error::lfs_pointer;
#[doc(hidden)]
pub use memory::check_room;
#[cfg(feature = "images")]
pub use picture::{Filter, Picture};
pub use source::Source;
pub use split::{ImageShape, Split};
pub use survey::{Skipped, Survey};
#[doc(no_inline)]
pub use traxel_base::Error;
#[doc(inline)]
pub use traxel_base::{home, printable};
