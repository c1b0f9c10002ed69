//! Tells splits from classes. Splits are sibling folders with the same sub-folders, whatever they
//! are called. Names only say which split is for what, and where they do not, nothing is guessed.

use std::collections::BTreeSet;
use std::ptr;

use super::tree::Folder;
use crate::error::bad_file;
use crate::{Result, Skipped};

/// For each split, the folder whose sub-folders are its classes.
pub(super) struct Layout<'a> {
    pub train: &'a Folder,
    pub validation: Option<&'a Folder>,
    pub test: Option<&'a Folder>,
}

/// The words for each use of a split.
type Role = &'static [&'static str];
const TRAIN: Role = &["train", "training"];
const VALIDATION: Role = &["val", "valid", "validation"];
const TEST: Role = &["test", "testing"];

pub(super) fn find<'a>(root: &'a Folder, skipped: &mut Vec<Skipped>) -> Result<Layout<'a>> {
    let top = root.innermost();
    let (layout, splits) = match training_split(top) {
        Some(train) => with_siblings(top, train, skipped)?,
        None => {
            // One that is called `train` has already been named as a split.
            let is_named = root
                .wrapped()
                .skip(1)
                .any(|folder| is_called(folder, TRAIN));
            check_classes(top, is_named)?;
            (
                Layout {
                    train: top,
                    validation: None,
                    test: None,
                },
                Vec::new(),
            )
        }
    };
    // What lies beside the class folders, or above them, has no class.
    let inner = [Some(layout.train), layout.validation, layout.test];
    let mut above: Vec<_> = root.wrapped().collect();
    for split in splits {
        let depth = split
            .wrapped()
            .position(|it| inner.iter().flatten().any(|&x| ptr::eq(x, it)));
        above.extend(split.wrapped().take(depth.unwrap_or(0) + 1));
    }
    let loose = above.into_iter().flat_map(|folder| &folder.pictures);
    skipped.extend(loose.map(|path| Skipped {
        path: path.clone(),
        reason: "in no class's folder",
    }));
    Ok(layout)
}

/// The sub-folder to train on, if the sub-folders are splits.
fn training_split(top: &Folder) -> Option<&Folder> {
    let sorted: Vec<_> = top
        .folders
        .iter()
        .filter(|folder| folder.is_sorted())
        .collect();
    let (held, rest): (Vec<&Folder>, Vec<_>) = sorted.iter().partition(|it| is_held(it));
    named(&sorted, TRAIN).or(match rest[..] {
        [only]
            if held
                .iter()
                .any(|it| matching(it, only.innermost()).is_some()) =>
        {
            Some(only)
        }
        _ => None,
    })
}

/// The layout, and the sub-folders of `top` that it uses.
fn with_siblings<'a>(
    top: &'a Folder,
    train: &'a Folder,
    skipped: &mut Vec<Skipped>,
) -> Result<(Layout<'a>, Vec<&'a Folder>)> {
    let classes = train.innermost();
    let siblings = || top.folders.iter().filter(|&folder| !ptr::eq(folder, train));
    // A competition's `test` has no classes, and is no split. One with other classes is a mistake.
    let (splits, others): (Vec<_>, Vec<_>) =
        siblings().partition(|it| matching(it, classes).is_some() || is_held(it) && it.is_sorted());
    let strangers: Vec<_> = others.iter().copied().filter(|it| !is_held(it)).collect();
    if splits.is_empty() && (strangers.len() > 1 || strangers.iter().any(|it| it.is_sorted())) {
        let problem = format!(
            "is ambiguous: `{}` could be a split, or a class like {}",
            train.name(),
            listed(&strangers)
        );
        return Err(bad_file(&top.path, problem, pass_or_flatten(train)));
    }

    let test = named(&splits, TEST);
    let is_free = |taken: Option<&Folder>, it| !taken.is_some_and(|taken| ptr::eq(taken, it));
    let mut rest: Vec<_> = splits
        .iter()
        .copied()
        .filter(|&it| is_free(test, it))
        .collect();
    let validation = named(&rest, VALIDATION);
    rest.retain(|&it| is_free(validation, it));
    let (test, validation) = match (test, validation, &rest[..]) {
        (Some(_), None, &[only]) if !has_word(only, TRAIN) => (test, Some(only)),
        (Some(_), ..) => (test, validation),
        (None, _, []) => (validation, None),
        (None, _, &[only]) if !has_word(only, TRAIN) => (Some(only), validation),
        _ => {
            let problem = format!(
                "is ambiguous: it is unclear what {} are for",
                listed(&splits)
            );
            return Err(bad_file(&top.path, problem, NAME_THEM));
        }
    };
    for folder in siblings().filter(|&it| is_free(test, it) && is_free(validation, it)) {
        let is_split = splits.iter().any(|&it| ptr::eq(it, folder));
        let reason = if is_split {
            "a further split"
        } else {
            "not sorted into the classes"
        };
        skipped.push(Skipped {
            path: folder.path.clone(),
            reason,
        });
    }
    let inner = |split: &'a Folder| matching(split, classes).unwrap_or(split.innermost());
    let layout = Layout {
        train: classes,
        validation: validation.map(inner),
        test: test.map(inner),
    };
    Ok((
        layout,
        [Some(train), validation, test]
            .into_iter()
            .flatten()
            .collect(),
    ))
}

const NAME_THEM: &str = "call the splits' folders `train`, `val` and `test`, or pass one of them";

fn pass_or_flatten(split: &Folder) -> String {
    let path = split.path.display();
    format!("if it is a split, pass `{path}`; if it is a class, move its pictures up into it")
}

/// Refuses sub-folders that may be something other than classes.
fn check_classes(top: &Folder, is_a_split: bool) -> Result<()> {
    let refuse = |problem: String, help: &str| Err(bad_file(&top.path, problem, help));
    let sorted: Vec<_> = top
        .folders
        .iter()
        .filter(|it| !is_a_split && it.is_sorted())
        .collect();
    if let Some(&widest) = sorted.iter().max_by_key(|it| it.innermost().folders.len()) {
        let names = names(widest.innermost());
        // One name in common may be chance.
        let is_alike = |other: &&Folder| {
            let theirs = self::names(other.innermost());
            let shared = theirs.intersection(&names).count();
            shared > 1 || shared == 1 && theirs.len() == 1 && other.pictures.is_empty()
        };
        let alike: Vec<_> = top.folders.iter().filter(is_alike).collect();
        if alike.len() > 1 {
            let problem = format!(
                "is ambiguous: {} have the same sub-folders, and could be splits or classes",
                listed(&alike)
            );
            let help = format!(
                "if they are splits, {NAME_THEM}; if they are classes, put them in a folder \
                 `train`, and pass the one above it"
            );
            return refuse(problem, &help);
        }
        if sorted.len() == 1 && top.folders.len() <= 3 {
            let name = widest.name();
            let problem = format!("is ambiguous: `{name}` could be a class, or hold the classes");
            return refuse(problem, &pass_or_flatten(widest));
        }
    }
    let count = top.folders.len();
    let roles = [TRAIN, VALIDATION, TEST].concat();
    let splits = top.folders.iter().filter(|it| has_word(it, &roles)).count();
    let has_train = top.folders.iter().any(|it| is_called(it, TRAIN));
    if count == 1 || 2 * splits > count || count == 2 && has_train {
        let help = "give each class a sub-folder, and pass the folder above those";
        return refuse("has images that are not sorted into classes".into(), help);
    }
    Ok(())
}

/// The folder in `split`, or itself, that has some of the sub-folders of `classes`.
fn matching<'a>(split: &'a Folder, classes: &Folder) -> Option<&'a Folder> {
    let known = names(classes);
    split
        .wrapped()
        .find(|folder| !names(folder).is_disjoint(&known))
}

fn names(folder: &Folder) -> BTreeSet<String> {
    folder
        .folders
        .iter()
        .map(|it| it.name().to_lowercase())
        .collect()
}

/// The one that is called by a word for the role, or else the one with such a word in its name.
fn named<'a>(folders: &[&'a Folder], role: Role) -> Option<&'a Folder> {
    [is_called, has_word].into_iter().find_map(|fits| {
        let mut found = folders.iter().copied().filter(|folder| fits(folder, role));
        found.next().filter(|_| found.next().is_none())
    })
}

fn is_held(folder: &Folder) -> bool {
    has_word(folder, TEST) || has_word(folder, VALIDATION)
}

fn is_called(folder: &Folder, words: &[&str]) -> bool {
    is_one_of(&folder.name().replace(['_', '-', ' '], ""), words)
}

fn has_word(folder: &Folder, words: &[&str]) -> bool {
    folder
        .name()
        .split(|c: char| !c.is_alphabetic())
        .any(|word| is_one_of(word, words))
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.contains(
        &word
            .to_lowercase()
            .trim_end_matches("set")
            .trim_end_matches("data"),
    )
}

fn listed(folders: &[&Folder]) -> String {
    let names: Vec<_> = folders
        .iter()
        .take(4)
        .map(|it| format!("`{}`", it.name()))
        .collect();
    names.join(", ")
        + if folders.len() > names.len() {
            " and more"
        } else {
            ""
        }
}
