//! An explanation as text for people.

use super::{CollectiveCost, Explanation, ShardedArray};
use crate::run::show_bytes;
use std::fmt;

/// How many lines get a row of their own.
const ROWS: usize = 12;

fn show_flops(flops: u64) -> String {
    let power = flops.max(1).ilog(1000);
    let unit = ["", "k", "M", "G", "T", "P", "E"][power as usize];
    format!("{:.2} {unit}FLOP", flops as f64 / 1000f64.powi(power as i32))
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, reading and writing {}", show_flops(self.flops), show_bytes(self.bytes))?;
        let mut row = |flops: u64, bytes: u64, label: fmt::Arguments| {
            let share = 100.0 * flops as f64 / self.flops.max(1) as f64;
            writeln!(
                f,
                "  {share:5.1}% {:>13} {:>11}  {label}",
                show_flops(flops),
                show_bytes(bytes)
            )
        };
        let (shown, rest) = self.lines.split_at(self.lines.len().min(ROWS));
        for line in shown {
            let scope =
                if line.scope.is_empty() { "".into() } else { format!(" ({})", line.scope) };
            row(line.flops, line.bytes, format_args!("{}{scope}", line.location))?;
        }
        if !rest.is_empty() {
            let flops = rest.iter().map(|line| line.flops).fold(0, u64::saturating_add);
            let bytes = rest.iter().map(|line| line.bytes).fold(0, u64::saturating_add);
            row(flops, bytes, format_args!("{} other lines", rest.len()))?;
        }

        let source = if self.peak_is_estimate { "estimated" } else { "as XLA plans it" };
        let mesh = self.arrays.first().map(|it| it.sharding.mesh());
        let place = mesh.map(|mesh| format!(" on each device of ({mesh})")).unwrap_or_default();
        let whole = if mesh.is_some() { ", here before they are cut" } else { "" };
        write!(
            f,
            "\npeak memory {}{place} ({source}), with these arrays{whole}",
            show_bytes(self.peak_bytes)
        )?;
        for buffer in &self.buffers {
            write!(f, "\n  {:>11}  {:<22} {}", show_bytes(buffer.bytes), buffer.ty, buffer.origin)?;
        }
        if let Some((gpu, fits)) = self.gpu.zip(self.fits()) {
            let verb = if fits { "fits" } else { "does not fit" };
            write!(
                f,
                "\nthat {verb} in the {} that each {gpu} offers",
                show_bytes(gpu.usable_bytes())
            )?;
        }
        if mesh.is_some() {
            write!(f, "\n\nshardings, with each device's share")?;
        }
        // Those of a model's like layers get one row.
        let key = |it: &ShardedArray| {
            (
                it.path.split('.').filter(|it| it.parse::<usize>().is_err()).collect::<String>(),
                it.ty.clone(),
                it.sharding.clone(),
            )
        };
        let keys = Vec::from_iter(self.arrays.iter().map(key));
        for (at, it) in
            self.arrays.iter().enumerate().filter(|(at, _)| !keys[..*at].contains(&keys[*at]))
        {
            let others = keys[at + 1..].iter().filter(|key| **key == keys[at]).count();
            let others = if others > 0 { format!(", and {others} like it") } else { String::new() };
            write!(
                f,
                "\n  {:>11}  {:<22} {:<16} {}{others}",
                show_bytes(it.bytes),
                it.ty,
                it.sharding.to_string(),
                it.path
            )?;
        }
        if !self.collectives.is_empty() {
            write!(f, "\n\ncollectives")?;
        }
        for CollectiveCost { kind, location, devices, bytes, times } in &self.collectives {
            write!(
                f,
                "\n  {:>11} x {times:<5} {kind:<18} among {devices:<3} {location}",
                show_bytes(*bytes)
            )?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\n\nwarning: {warning}"))
    }
}
