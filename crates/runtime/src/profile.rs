//! The ops that a device ran, from the `XSpace` message that XLA's profilers write.

use std::time::Duration;

use traxel_hlo::{Message, XSpace};

use crate::Result;
use crate::error::xla_failed;

/// One stretch of work that a plugin's profiler saw.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceOp {
    /// The device, and its stream or kind of work.
    pub track: String,
    /// The kernel, copy or HLO instruction.
    pub name: String,
    /// When it started, counted from the start of the recording.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

/// A recording by a plugin's own profiler, which runs until this is finished or dropped.
pub struct Profiler(pub(crate) Box<dyn FnOnce() -> Result<Vec<DeviceOp>>>);

impl Profiler {
    /// Ends the recording.
    pub fn finish(self) -> Result<Vec<DeviceOp>> {
        (self.0)()
    }
}

/// The events of a recording that started at `began` after 1970.
pub(crate) fn device_ops(bytes: &[u8], began: Duration) -> Result<Vec<DeviceOp>> {
    // Plugins hand over one byte more than the message has.
    let trimmed = |_| XSpace::decode(&bytes[..bytes.len().saturating_sub(1)]);
    let space = XSpace::decode(bytes).or_else(trimmed);
    let space = space.map_err(|cause| xla_failed("profile", cause))?;
    let picoseconds = |count: u64| Duration::from_nanos(count / 1000);
    let mut ops = Vec::new();
    for plane in &space.planes {
        for line in &plane.lines {
            // Some profilers count from 1970, and others from their start.
            let origin = Duration::from_nanos(line.timestamp_ns);
            let origin = if origin > began / 2 {
                origin.saturating_sub(began)
            } else {
                origin
            };
            ops.extend(line.events.iter().map(|event| {
                DeviceOp {
                    track: format!("{} {}", plane.name, line.name),
                    name: plane
                        .event_metadata
                        .get(&event.metadata_id)
                        .map(|x| x.name.clone())
                        .unwrap_or_default(),
                    start: origin + picoseconds(event.offset_ps),
                    duration: picoseconds(event.duration_ps),
                }
            }));
        }
    }
    Ok(ops)
}
