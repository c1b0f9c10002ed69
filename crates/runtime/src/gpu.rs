//! GPUs that XLA can compile for with none present, and the figures that it needs of each.

use std::fmt;
use std::str::FromStr;

use crate::error::bad_input;
use crate::plugin::cuda::memory_share;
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

/// In the order of the variants: our name, the driver's, bytes, bytes a second, and the chip.
const MODELS: [(Gpu, &str, &str, u64, u64, Chip); 5] = [
    (Gpu::A100, "a100", "A100-SXM4-80GB", 85_100_068_864, 2_039_040_000_000, AMPERE),
    (Gpu::A100With40Gb, "a100-40gb", "A100-SXM4-40GB", 42_298_834_944, 1_555_200_000_000, AMPERE),
    (Gpu::H100, "h100", "H100 80GB HBM3", 84_942_979_072, 3_352_320_000_000, HOPPER),
    (Gpu::H200, "h200", "H200", 150_109_880_320, 4_800_000_000_000, HOPPER),
    (Gpu::Rtx4090, "rtx4090", "GeForce RTX 4090", 25_393_692_672, 1_008_096_000_000, ADA),
];

/// Fields of XLA's `GpuDeviceInfoProto`, as text.
type Chip = &'static str;

const AMPERE: Chip = "cuda_compute_capability { major: 8 } core_count: 108 fpus_per_core: 64 \
    clock_rate_ghz: 1.41 threads_per_core_limit: 2048 l2_cache_size: 41943040 \
    shared_memory_per_core: 167936 shared_memory_per_block_optin: 166912";
const ADA: Chip = "cuda_compute_capability { major: 8 minor: 9 } core_count: 128 \
    fpus_per_core: 128 clock_rate_ghz: 2.52 threads_per_core_limit: 1536 l2_cache_size: 75497472 \
    shared_memory_per_core: 102400 shared_memory_per_block_optin: 101376";
const HOPPER: Chip = "cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES } \
    core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_core_limit: 2048 \
    l2_cache_size: 52428800 shared_memory_per_core: 233472 shared_memory_per_block_optin: 232448";
/// What all three have, and the software that is assumed.
const COMMON: Chip = r#"threads_per_warp: 32 threads_per_block_limit: 1024
    thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    shared_memory_per_block: 49152 registers_per_core_limit: 65536 registers_per_block_limit: 65536
    driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
    dnn_version: "9.19.0" cub_version: "3.1.2""#;

impl Gpu {
    /// The bytes that programs can use, which are 75% of its memory unless
    /// `XLA_CLIENT_MEM_FRACTION` gives another share.
    pub fn usable_bytes(self) -> u64 {
        (MODELS[self as usize].3 as f64 * f64::from(memory_share())) as u64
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
        let (_, _, name, bytes, bandwidth, chip) = MODELS[self as usize];
        format!(
            "gpu_device_info {{ name: \"NVIDIA {name}\" device_memory_size: {bytes} \
             memory_bandwidth: {bandwidth} {chip} {COMMON} }} platform_name: \"CUDA\" \
             dnn_version_info {{ major: 9 minor: 19 }} device_description_str: \"NVIDIA {name}\""
        )
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(MODELS[*self as usize].1)
    }
}

impl FromStr for Gpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let model = MODELS.iter().find(|model| model.1.eq_ignore_ascii_case(name));
        model.map(|model| model.0).ok_or_else(|| {
            bad_input(
                format!("there is no description of a GPU named `{name}`"),
                format!("use one of {}", MODELS.map(|model| model.1).join(", ")),
            )
        })
    }
}

#[test]
fn jax_is_given_the_same_description() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let file = std::fs::read_to_string("../../tests/gpu/h100.txtpb").unwrap();
    assert_eq!(words(&file), words(&Gpu::H100.target_config()));
    assert!((0..).zip(MODELS).all(|(at, model)| model.0 as usize == at));
}
