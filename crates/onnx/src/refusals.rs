//! All that is unsupported in a model, gathered so that one error can list it.

use std::collections::BTreeMap;
use traxel_base::{Error, ErrorKind, Result};

/// How many places are named for each reason.
const MOST_PLACES: usize = 3;

/// More reasons than any real model has.
const MOST_REASONS: usize = 200;

/// For each reason, its first places and how many it has in all.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, (Vec<String>, usize)>);

impl Refusals {
    /// `place` is a node's or a tensor's name.
    pub fn add(&mut self, reason: String, place: &str) {
        if self.0.len() == MOST_REASONS && !self.0.contains_key(&reason) {
            return;
        }
        let (places, count) = self.0.entry(reason).or_default();
        *count += 1;
        if places.len() < MOST_PLACES {
            places.push(format!("`{place}`"));
        }
    }

    pub fn verdict(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut error = Error::new(ErrorKind::Input, "the model uses what traxel cannot run");
        for (reason, (places, count)) in self.0 {
            let mut line = format!("{reason}: at {}", places.join(", "));
            if count > places.len() {
                line += &format!(" and {} more", count - places.len());
            }
            error = error.note(line);
        }
        Err(error.help(
            "export the model without these parts, and do them in Rust around it; \
             docs/onnx-ops.md lists the ops that run",
        ))
    }
}
