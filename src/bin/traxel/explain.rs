//! `traxel explain`: the cost of a program of the trainer.

use std::fmt;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use traxel::explain::{CollectiveCost, Explanation, LineCost, LiveBuffer};

use crate::output::{Event, Output};
use crate::program::ProgramFlags;

pub fn run(flags: ProgramFlags, output: Output) -> Result<()> {
    flags.inspect(|program| output.emit(&Event::Explain(Explained(&program.explain()?))))
}

pub struct Explained<'a>(&'a Explanation);

impl Serialize for Explained<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Explanation {
            flops,
            bytes,
            peak_bytes,
            peak_is_estimate,
            gpu,
            lines,
            buffers,
            collectives,
            warnings,
            ..
        } = self.0;
        json!({
            "flops": flops,
            "bytes": bytes,
            "peak_bytes": peak_bytes,
            "peak_is_estimate": peak_is_estimate,
            "gpu": gpu.map(|gpu| gpu.to_string()),
            "device_bytes": gpu.map(|gpu| gpu.usable_bytes()),
            "fits": self.0.fits(),
            "lines": lines.iter().map(line).collect::<Vec<_>>(),
            "buffers": buffers.iter().map(buffer).collect::<Vec<_>>(),
            "collectives": collectives.iter().map(collective).collect::<Vec<_>>(),
            "warnings": warnings,
        })
        .serialize(serializer)
    }
}

fn line(cost: &LineCost) -> Value {
    let LineCost {
        location,
        scope,
        flops,
        bytes,
        ..
    } = cost;
    json!({ "location": location, "scope": scope, "flops": flops, "bytes": bytes })
}

fn buffer(buffer: &LiveBuffer) -> Value {
    json!({ "origin": buffer.origin, "type": buffer.ty, "bytes": buffer.bytes })
}

fn collective(cost: &CollectiveCost) -> Value {
    json!({
        "kind": cost.kind,
        "location": cost.location,
        "devices": cost.devices,
        "bytes": cost.bytes,
        "times": cost.times,
    })
}

impl fmt::Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
