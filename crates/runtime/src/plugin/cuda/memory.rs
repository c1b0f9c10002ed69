//! How a client takes a GPU's memory: as JAX's does, and by the same variables.

use traxel_base::foreign_variable;

use crate::error::bad_input;
use crate::plugin::library::Api;
use crate::plugin::named_values::Value;
use crate::{Gpu, Result};

/// The share that is taken at once. CUDA, NCCL and the other libraries need some of the rest.
const DEFAULT_SHARE: f32 = 0.75;

/// The first minor version of PJRT's API whose pool can grow past what it took at once.
const GROWS_FROM: i32 = 116;

const SHARE: [&str; 2] = ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"];
const PREALLOCATE: &str = "XLA_PYTHON_CLIENT_PREALLOCATE";
const ALLOCATOR: &str = "XLA_PYTHON_CLIENT_ALLOCATOR";
const FOR_COLLECTIVES: &str = "XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB";
const ALLOCATORS: [&str; 6] = ["default", "platform", "bfc", "cuda_async", "vmm", "address"];

impl Gpu {
    /// The bytes that programs can use, which are 75% of its memory unless
    /// `XLA_CLIENT_MEM_FRACTION` gives another share.
    pub fn usable_bytes(self) -> u64 {
        let share = named_share().ok().flatten().unwrap_or(DEFAULT_SHARE);
        (self.total_bytes() as f64 * f64::from(share)) as u64
    }
}

/// A pool that grows does so in separate regions, and then a plan that fits can fail. So only a
/// process that may have to share its GPU takes memory as it needs it.
pub fn options(api: Api, may_be_shared: bool) -> Result<Vec<(&'static str, Value)>> {
    let switch = |text: &str| match text.to_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    };
    let preallocate = setting(PREALLOCATE, "`true` or `false`", switch)?.unwrap_or(!may_be_shared);
    let mut options = vec![("preallocate", Value::Bool(preallocate))];

    options.push(match named_share()? {
        None if preallocate && api.minor_version() >= GROWS_FROM => (
            "memory_fraction_policy",
            Value::Text(format!("{DEFAULT_SHARE}+")),
        ),
        share => (
            "memory_fraction",
            Value::Float(share.unwrap_or(DEFAULT_SHARE)),
        ),
    });

    let known = |text: &str| {
        ALLOCATORS
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(text))
    };
    if let Some(name) = setting(
        ALLOCATOR,
        &format!("one of {}", ALLOCATORS.join(", ")),
        known,
    )? {
        options.push(("allocator", Value::Text(name.to_owned())));
    }
    let megabytes = |text: &str| text.parse::<u32>().ok();
    if let Some(size) = setting(FOR_COLLECTIVES, "a whole number", megabytes)? {
        options.push(("collective_memory_size", Value::Int(i64::from(size) << 20)));
    }
    Ok(options)
}

fn named_share() -> Result<Option<f32>> {
    let share = |text: &str| {
        text.parse::<f32>()
            .ok()
            .filter(|it| it.is_finite() && *it > 0.0)
    };
    let [newer, older] = SHARE.map(|name| setting(name, "a share, such as 0.9", share));
    Ok(newer?.or(older?))
}

fn setting<T>(name: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(text) = foreign_variable(name) else {
        return Ok(None);
    };
    parse(text.to_string_lossy().trim())
        .map(Some)
        .ok_or_else(|| {
            bad_input(
                format!("{name} is `{}`", text.display()),
                format!("set it to {wanted}, or unset it"),
            )
        })
}
