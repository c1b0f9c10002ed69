//! GPUs that XLA can compile for with none present, and the figures that it needs of each.

use std::fmt;
use std::str::FromStr;

use crate::error::bad_input;
use crate::{Error, Result};

/// A model of NVIDIA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gpu {
    /// `a100`: the SXM module with 80 GB.
    A100,
    /// `a100-40gb`: the SXM module with 40 GB.
    A100With40Gb,
    /// `h100`: the SXM module with 80 GB.
    H100,
    /// `h200`, with 141 GB.
    H200,
    /// `rtx4090`, with 24 GB.
    Rtx4090,
}

struct Model {
    gpu: Gpu,
    /// What flags and variables call it.
    name: &'static str,
    /// What NVIDIA's driver calls it.
    product_name: &'static str,
    bytes: u64,
    bytes_per_second: u64,
    chip: Chip,
}

/// In the order of the variants.
const MODELS: [Model; 5] = [
    Model {
        gpu: Gpu::A100,
        name: "a100",
        product_name: "A100-SXM4-80GB",
        bytes: 85_100_068_864,
        bytes_per_second: 2_039_040_000_000,
        chip: AMPERE,
    },
    Model {
        gpu: Gpu::A100With40Gb,
        name: "a100-40gb",
        product_name: "A100-SXM4-40GB",
        bytes: 42_298_834_944,
        bytes_per_second: 1_555_200_000_000,
        chip: AMPERE,
    },
    Model {
        gpu: Gpu::H100,
        name: "h100",
        product_name: "H100 80GB HBM3",
        bytes: 84_942_979_072,
        bytes_per_second: 3_352_320_000_000,
        chip: HOPPER,
    },
    Model {
        gpu: Gpu::H200,
        name: "h200",
        product_name: "H200",
        bytes: 150_109_880_320,
        bytes_per_second: 4_800_000_000_000,
        chip: HOPPER,
    },
    Model {
        gpu: Gpu::Rtx4090,
        name: "rtx4090",
        product_name: "GeForce RTX 4090",
        bytes: 25_393_692_672,
        bytes_per_second: 1_008_096_000_000,
        chip: ADA,
    },
];

/// Fields of XLA's `GpuDeviceInfoProto`, as text.
type Chip = &'static str;

const AMPERE: Chip = "cuda_compute_capability { major: 8 } core_count: 108 fpus_per_core: 64 \
                      clock_rate_ghz: 1.41 threads_per_core_limit: 2048 l2_cache_size: 41943040 \
                      shared_memory_per_core: 167936 shared_memory_per_block_optin: 166912";
const ADA: Chip = "cuda_compute_capability { major: 8 minor: 9 } core_count: 128 fpus_per_core: \
                   128 clock_rate_ghz: 2.52 threads_per_core_limit: 1536 l2_cache_size: 75497472 \
                   shared_memory_per_core: 102400 shared_memory_per_block_optin: 101376";
const HOPPER: Chip = "cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES \
                      } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 \
                      threads_per_core_limit: 2048 l2_cache_size: 52428800 \
                      shared_memory_per_core: 233472 shared_memory_per_block_optin: 232448";
/// What all three have, and the software that is assumed.
const COMMON: Chip = r#"threads_per_warp: 32 threads_per_block_limit: 1024
    thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    shared_memory_per_block: 49152 registers_per_core_limit: 65536 registers_per_block_limit: 65536
    driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
    dnn_version: "9.19.0" cub_version: "3.1.2""#;

impl Gpu {
    /// The bytes of all its memory.
    pub(crate) fn total_bytes(self) -> u64 {
        MODELS[self as usize].bytes
    }

    /// Its compute capability, such as `[9, 0]`.
    pub fn compute_capability(self) -> [i32; 2] {
        match self {
            Gpu::A100 | Gpu::A100With40Gb => [8, 0],
            Gpu::Rtx4090 => [8, 9],
            Gpu::H100 | Gpu::H200 => [9, 0],
        }
    }

    /// Its `GpuTargetConfigProto`, as text.
    pub(crate) fn target_config(self) -> String {
        let Model {
            product_name: name,
            bytes,
            bytes_per_second: bandwidth,
            chip,
            ..
        } = MODELS[self as usize];
        format!(
            "gpu_device_info {{ name: \"NVIDIA {name}\" device_memory_size: {bytes} \
             memory_bandwidth: {bandwidth} {chip} {COMMON} }} platform_name: \"CUDA\" \
             dnn_version_info {{ major: 9 minor: 19 }} device_description_str: \"NVIDIA {name}\""
        )
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(MODELS[*self as usize].name)
    }
}

impl FromStr for Gpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let model = MODELS
            .iter()
            .find(|model| model.name.eq_ignore_ascii_case(name));
        model.map(|model| model.gpu).ok_or_else(|| {
            bad_input(
                format!("there is no description of a GPU named `{name}`"),
                format!("use one of {}", MODELS.map(|model| model.name).join(", ")),
            )
        })
    }
}

#[test]
fn jax_is_given_the_same_description() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let file = std::fs::read_to_string("../../tests/gpu/h100.txtpb").unwrap();
    assert_eq!(words(&file), words(&Gpu::H100.target_config()));
    assert!(
        (0..)
            .zip(MODELS)
            .all(|(at, model)| model.gpu as usize == at)
    );
}
