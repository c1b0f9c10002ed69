//! A folder of images, with a sub-folder for each class.

mod layout;
mod tree;

use std::path::{Path, PathBuf};

use crate::error::bad_file;
use crate::picture::FORMATS;
use crate::{Dataset, Filter, ImageShape, Picture, Result, Split, Survey, check_room};
use tree::Folder;

/// Larger images are scaled down to this.
const MAX_SIDE: usize = 224;
/// The most that a set's pixels may take.
const MAX_BYTES: usize = 16 << 30;
/// How many images decide the set's size.
const SAMPLE: usize = 64;

/// Each class's files, by its label.
type Classes<'a> = Vec<Vec<&'a PathBuf>>;

/// The set in `path`, if it looks like one.
pub(crate) fn load(path: &Path) -> Result<Option<Dataset>> {
    let mut survey = Survey::default();
    let root = Folder::list(path, &[], &mut survey.skipped)?;
    if root.folders.is_empty() {
        return Ok(None);
    }
    let layout = layout::find(&root, &mut survey.skipped)?;
    survey.classes = layout.train.folders.iter().map(Folder::name).collect();
    let splits = [
        ("training", Some(layout.train)),
        ("validation", layout.validation),
        ("test", layout.test),
    ];
    survey
        .notes
        .extend(splits.into_iter().filter_map(|(name, split)| {
            Some(format!(
                "the {name} examples are from `{}`",
                split?.path.display()
            ))
        }));
    let mut train = classes(layout.train, layout.train)?;
    let validation = layout
        .validation
        .map_or(Ok(Vec::new()), |it| classes(it, layout.train))?;
    let test = match layout.test {
        Some(test) => classes(test, layout.train)?,
        None => {
            survey
                .notes
                .push("every fifth picture of each class is kept back to test on".into());
            train.iter_mut().map(every_fifth).collect()
        }
    };

    let examples = [train, test, validation].map(interleave);
    let size = common_size(&examples[0])?;
    let count: usize = examples.iter().map(Vec::len).sum();
    let bytes = count.saturating_mul(3 * size[0] * size[1]);
    if bytes > MAX_BYTES {
        let problem = format!(
            "has {count} images of {}x{}, which is over 16 GiB",
            size[0], size[1]
        );
        return Err(bad_file(path, problem, "use fewer images, or smaller ones"));
    }
    check_room(path, bytes as u64)?;
    let mut pixels = [
        read(&examples[0], size)?,
        read(&examples[1], size)?,
        read(&examples[2], size)?,
    ];
    let is_grey = pixels[..2]
        .iter()
        .all(|all| all.chunks(3).all(|p| p[0] == p[1] && p[1] == p[2]));
    if is_grey {
        pixels = pixels.map(|all| crate::picture::grey(&all));
    }
    let shape = ImageShape {
        height: size[0],
        width: size[1],
        channels: if is_grey { 1 } else { 3 },
    };
    let [train, test, validation] = [0, 1, 2].map(|index| {
        let labels = examples[index].iter().map(|&(label, _)| label).collect();
        Split::new(shape, std::mem::take(&mut pixels[index]), labels)
    });
    let set = Dataset::new(train?, test?, survey.classes.len())?;
    Ok(Some(set.with_validation(validation?).with_survey(survey)))
}

/// The pictures of a split, under the labels that their classes have in `train`. Another case is
/// the same class, unless either split uses case to tell two apart.
fn classes<'a>(split: &'a Folder, train: &Folder) -> Result<Classes<'a>> {
    let lower = |it: &Folder| {
        it.folders
            .iter()
            .map(|it| it.name().to_lowercase())
            .collect()
    };
    let [ours, theirs]: [Vec<_>; 2] = [split, train].map(lower);
    let mut classes = vec![Vec::new(); theirs.len()];
    for (class, name) in split.folders.iter().zip(&ours) {
        // The folders are in the order of these names.
        let alike = |all: &[String]| {
            all.partition_point(|it| it < name)..all.partition_point(|it| it <= name)
        };
        let is_alone = alike(&ours).len() == 1 && alike(&theirs).len() == 1;
        let is_same = |&at: &usize| train.folders[at].path.file_name() == class.path.file_name();
        let Some(label) = alike(&theirs).find(|at| is_alone || is_same(at)) else {
            let problem = format!(
                "has a class `{}` to test on, but not to train on",
                class.name()
            );
            return Err(bad_file(
                &split.path,
                problem,
                "give the splits the same sub-folders",
            ));
        };
        classes[label] = class.all_pictures();
        if classes[label].is_empty() {
            let problem = format!("has images, but no {FORMATS}");
            return Err(bad_file(
                &class.path,
                problem,
                "convert them, or move it away",
            ));
        }
    }
    Ok(classes)
}

/// Takes out the second file, the seventh and so on, so that a class of two has one on each side.
fn every_fifth<'a>(files: &mut Vec<&'a PathBuf>) -> Vec<&'a PathBuf> {
    let mut places = 0..;
    files
        .extract_if(.., |_| places.next().is_some_and(|place| place % 5 == 1))
        .collect()
}

/// The classes in turn, so that the first few examples have some of each.
fn interleave(split: Classes<'_>) -> Vec<(i32, &PathBuf)> {
    let placed = (0..)
        .zip(split)
        .flat_map(|(label, files)| (0..).zip(files).map(move |(i, file)| (i, label, file)));
    let mut all: Vec<(usize, _, _)> = placed.collect();
    all.sort();
    all.into_iter()
        .map(|(_, label, file)| (label, file))
        .collect()
}

/// The size that the first images share, if it is small enough. Else a square, whose side is the
/// median of their shorter sides.
fn common_size(examples: &[(i32, &PathBuf)]) -> Result<[usize; 2]> {
    let size = |(_, file): &(_, &PathBuf)| {
        Picture::read(file).map(|x| [x.shape().height, x.shape().width])
    };
    let mut sizes = examples
        .iter()
        .take(SAMPLE)
        .map(size)
        .collect::<Result<Vec<_>>>()?;
    sizes.sort_by_key(|[height, width]| *height.min(width));
    let [height, width] = sizes[sizes.len() / 2];
    let fits = height.max(width) <= MAX_SIDE && sizes.iter().all(|&size| size == [height, width]);
    Ok(if fits {
        [height, width]
    } else {
        [height.min(width).min(MAX_SIDE); 2]
    })
}

fn read(examples: &[(i32, &PathBuf)], size: [usize; 2]) -> Result<Vec<u8>> {
    let mut pixels = Vec::new();
    let size = size.map(|side| side as u32);
    for (_, file) in examples {
        pixels.extend(
            Picture::read(file)?
                .fit(size, size, Filter::Bilinear)
                .pixels(),
        );
    }
    Ok(pixels)
}
