//! Tells the user what a run found in its data, before it trains on the wrong thing.

use std::collections::BTreeMap;
use std::path::Path;

use traxel::data::{Dataset, printable};

use crate::card::{Card, class_names};
use crate::output::notice;

const LISTED_CLASSES: usize = 100;
/// For each reason.
const LISTED_FILES: usize = 10;

pub fn report(data: &Dataset) {
    let survey = data.survey();
    let outline = data.outline();
    let mut lines = vec![format!(
        "{} classes: {}",
        data.classes(),
        listed(&class_names(data), LISTED_CLASSES)
    )];
    let validation = data
        .validation()
        .map(|it| format!(", {} validation", it.len()));
    lines.push(format!(
        "{} training{} and {} test examples of {}",
        outline.train_examples,
        validation.unwrap_or_default(),
        outline.test_examples,
        outline.shape
    ));
    lines.extend(survey.notes.iter().cloned());
    let mut skipped = BTreeMap::<_, Vec<_>>::new();
    for it in &survey.skipped {
        skipped
            .entry(it.reason)
            .or_default()
            .push(format!("`{}`", it.path.display()));
    }
    for (reason, paths) in skipped {
        lines.push(format!(
            "skipped {} ({reason}): {}",
            paths.len(),
            listed(&paths, LISTED_FILES)
        ));
    }
    lines.iter().for_each(|line| notice(printable(line)));
}

/// As many classes may fit the weights, and still mean something else.
pub fn compare(init: &Path, now: &Card) {
    if let Ok(Some(then)) = Card::read(init)
        && then.classes != now.classes
    {
        let path = init.display();
        let classes = listed(&then.classes, LISTED_CLASSES);
        notice(printable(format!(
            "warning: `{path}` was trained on other classes: {classes}"
        )));
    }
}

fn listed(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
