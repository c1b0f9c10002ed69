//! An explanation as text for people.

use super::cost::total;
use super::{CollectiveCost, Explanation, LiveBuffer, ShardedArray};
use std::fmt;
use traxel_base::show_bytes;

/// How many lines get a row of their own.
const ROWS: usize = 12;

fn show_flops(flops: u64) -> String {
    let power = flops.max(1).ilog(1000);
    let unit = ["", "k", "M", "G", "T", "P", "E"][power as usize];
    format!(
        "{:.2} {unit}FLOP",
        flops as f64 / 1000f64.powi(power as i32)
    )
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_lines(f)?;
        self.write_memory(f)?;
        self.write_shardings(f)?;
        self.write_collectives(f)?;
        for warning in &self.warnings {
            write!(f, "\n\nwarning: {warning}")?;
        }
        Ok(())
    }
}

impl Explanation {
    fn write_lines(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}, reading and writing {}",
            show_flops(self.flops),
            show_bytes(self.bytes)
        )?;
        let mut row = |flops: u64, bytes: u64, label: String| {
            let share = 100.0 * flops as f64 / self.flops.max(1) as f64;
            let flops = show_flops(flops);
            let bytes = show_bytes(bytes);
            writeln!(f, "  {share:5.1}% {flops:>13} {bytes:>11}  {label}")
        };
        let (shown, rest) = self.lines.split_at(self.lines.len().min(ROWS));
        for line in shown {
            let mut label = line.location.clone();
            if !line.scope.is_empty() {
                label += &format!(" ({})", line.scope);
            }
            row(line.flops, line.bytes, label)?;
        }
        if !rest.is_empty() {
            let flops = total(rest.iter().map(|line| line.flops));
            let bytes = total(rest.iter().map(|line| line.bytes));
            row(flops, bytes, format!("{} other lines", rest.len()))?;
        }
        Ok(())
    }

    fn write_memory(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mesh = self.arrays.first().map(|array| array.sharding.mesh());
        write!(f, "\npeak memory {}", show_bytes(self.peak_bytes))?;
        if let Some(mesh) = mesh {
            write!(f, " on each device of ({mesh})")?;
        }
        let source = if self.peak_is_estimate {
            "estimated"
        } else {
            "as XLA plans it"
        };
        write!(f, " ({source}), with these arrays")?;
        if mesh.is_some() {
            write!(f, ", here before they are cut")?;
        }
        for LiveBuffer { origin, ty, bytes } in &self.buffers {
            write!(f, "\n  {:>11}  {ty:<22} {origin}", show_bytes(*bytes))?;
        }
        if let Some((gpu, fits)) = self.gpu.zip(self.fits()) {
            let verb = if fits { "fits" } else { "does not fit" };
            let usable = show_bytes(gpu.usable_bytes());
            write!(f, "\nthat {verb} in the {usable} that each {gpu} offers")?;
        }
        Ok(())
    }

    fn write_shardings(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.arrays.is_empty() {
            write!(f, "\n\nshardings, with each device's share")?;
        }
        // The arrays of a model's like layers get one row.
        let keys = Vec::from_iter(
            self.arrays
                .iter()
                .map(|array| (without_indices(&array.path), &array.ty, &array.sharding)),
        );
        for (
            index,
            ShardedArray {
                path,
                ty,
                sharding,
                bytes,
            },
        ) in self.arrays.iter().enumerate()
        {
            if keys[..index].contains(&keys[index]) {
                continue;
            }
            let bytes = show_bytes(*bytes);
            let sharding = sharding.to_string();
            write!(f, "\n  {bytes:>11}  {ty:<22} {sharding:<16} {path}")?;
            let others = keys[index + 1..]
                .iter()
                .filter(|key| **key == keys[index])
                .count();
            if others > 0 {
                write!(f, ", and {others} like it")?;
            }
        }
        Ok(())
    }

    fn write_collectives(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.collectives.is_empty() {
            write!(f, "\n\ncollectives")?;
        }
        for CollectiveCost {
            kind,
            location,
            devices,
            bytes,
            times,
        } in &self.collectives
        {
            let bytes = show_bytes(*bytes);
            write!(
                f,
                "\n  {bytes:>11} x {times:<5} {kind:<18} among {devices:<3} {location}"
            )?;
        }
        Ok(())
    }
}

/// The names in a leaf's path, without the numbers between them.
fn without_indices(path: &str) -> String {
    path.split('.')
        .filter(|step| step.parse::<usize>().is_err())
        .collect()
}
