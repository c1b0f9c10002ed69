//! Compares two sets of named settings, for an error that says what has changed.

use std::collections::{BTreeMap, BTreeSet};

/// Texts by their names. A setting that is off is left out.
pub type Settings = BTreeMap<String, String>;

/// A line for each setting that differs, such as `lr is 0.2 now, and 0.1 in that run`.
///
/// `here` and `there` say where each side is.
pub fn differences(ours: &Settings, here: &str, theirs: &Settings, there: &str) -> Vec<String> {
    let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let mut lines = Vec::new();
    for name in names {
        if ours.get(name) == theirs.get(name) {
            continue;
        }
        let shown = |side: &Settings| {
            side.get(name)
                .map_or("off", |it| it)
                .escape_debug()
                .to_string()
        };
        let name = name.escape_debug();
        lines.push(format!(
            "{name} is {} {here}, and {} {there}",
            shown(ours),
            shown(theirs)
        ));
    }
    lines
}
