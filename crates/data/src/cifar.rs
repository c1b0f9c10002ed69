//! Reads CIFAR-10's binary version, loose or in its archive. A batch is a run of records, each a
//! label byte and then a red, a green and a blue plane.

use std::io;
use std::path::{Path, PathBuf};

use crate::dataset::stray_label;
use crate::error::{GET_AGAIN, bad_file, read_failed};
use crate::input::{Input, MOST_DEFLATE_EXPANDS, read_up_to};
use crate::{Dataset, Error, ImageShape, Result, Split, check_room};

/// The files of a set, in the order that [`load`] takes them.
pub(crate) const FILES: [&str; 6] = [
    "data_batch_1.bin",
    "data_batch_2.bin",
    "data_batch_3.bin",
    "data_batch_4.bin",
    "data_batch_5.bin",
    "test_batch.bin",
];
pub(crate) const ARCHIVE: &str = "cifar-10-binary.tar.gz";
pub(crate) const SHAPE: ImageShape = ImageShape {
    height: 32,
    width: 32,
    channels: 3,
};
pub(crate) const CLASSES: usize = 10;

const PLANE: usize = SHAPE.height * SHAPE.width;
const RECORD: usize = 1 + 3 * PLANE;
/// The pixels are in memory twice while they are rearranged.
const COPIES: u64 = 2;

pub(crate) fn load(paths: &[PathBuf; 6]) -> Result<Dataset> {
    let mut lengths = Vec::new();
    for path in paths {
        let length = path
            .metadata()
            .map_err(|cause| read_failed(path, cause))?
            .len();
        check_length(length, path)?;
        lengths.push(length);
        check_room(path, lengths.iter().sum::<u64>().saturating_mul(COPIES))?;
    }
    let read = |(path, length): (&PathBuf, u64)| {
        let file = std::fs::File::open(path).map_err(|cause| read_failed(path, cause))?;
        Batch::read(file, length, path)
    };
    join(paths.iter().zip(lengths).map(read).collect::<Result<_>>()?)
}

/// Reads the batches straight from a tar file, gzipped or not; nothing is unpacked to disk.
pub(crate) fn load_archive(path: &Path) -> Result<Dataset> {
    let unreadable = |cause| read_failed(path, cause);
    let input = Input::open(path)?;
    let most = input.bytes_on_disk.saturating_mul(MOST_DEFLATE_EXPANDS);
    let mut archive = tar::Archive::new(input.reader);
    let mut batches: [Option<Batch>; FILES.len()] = Default::default();
    for entry in archive.entries().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let inner = entry.path().map_err(unreadable)?;
        let name = inner
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        if is_pickle(&name) {
            return Err(pickled(path));
        }
        if let Some(index) = FILES.iter().position(|&file| file == name) {
            let length = entry.size();
            let shown = path.join(name);
            check_length(length, &shown)?;
            check_room(&shown, length.min(most).saturating_mul(COPIES))?;
            batches[index] = Some(Batch::read(entry, length, &shown)?);
        }
    }
    // tar stops before the end of the stream, which is where gzip compares its checksum.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(unreadable)?;

    let present = batches.into_iter().zip(FILES).map(|(batch, name)| {
        let help = format!("pass CIFAR-10's `{ARCHIVE}`, or unpack any other archive first");
        batch.ok_or_else(|| bad_file(path, format!("has no `{name}` in it"), help))
    });
    join(present.collect::<Result<_>>()?)
}

/// Whether a lower-case file name belongs to the Python version, whose batches lack `.bin`.
pub(crate) fn is_pickle(name: &str) -> bool {
    name == "cifar-10-python.tar.gz" || FILES.iter().any(|f| f.strip_suffix(".bin") == Some(name))
}

pub(crate) fn pickled(path: &Path) -> Error {
    bad_file(
        path,
        "holds the Python version of CIFAR-10, which is pickled",
        format!("get the binary version, `{ARCHIVE}`, or pass `--data cifar10` to download it"),
    )
}

fn check_length(length: u64, path: &Path) -> Result<()> {
    if length > 0 && length.is_multiple_of(RECORD as u64) {
        return Ok(());
    }
    let problem = format!(
        "is not a CIFAR-10 batch: expected one or more records of {RECORD} bytes ({} bytes in a \
         full batch), found {length} bytes",
        10_000 * RECORD
    );
    Err(bad_file(path, problem, GET_AGAIN))
}

#[derive(Default)]
struct Batch {
    images: Vec<u8>,
    labels: Vec<i32>,
}

impl Batch {
    fn read(reader: impl io::Read, length: u64, path: &Path) -> Result<Self> {
        let bytes = read_up_to(reader, length, path)?;
        if (bytes.len() as u64) < length {
            let problem = format!("ends early: expected {length} bytes, found {}", bytes.len());
            return Err(bad_file(path, problem, GET_AGAIN));
        }
        let records = bytes.as_chunks::<RECORD>().0;
        let labels: Vec<i32> = records.iter().map(|record| record[0].into()).collect();
        if let Some(problem) = stray_label(&labels, CLASSES) {
            return Err(bad_file(path, problem, GET_AGAIN));
        }
        let mut images = vec![[[0; 3]; PLANE]; records.len()];
        for (image, record) in images.iter_mut().zip(records) {
            // An iterator would cost several calls a pixel in a debug build.
            let mut at = 0;
            while at < PLANE {
                image[at] = [
                    record[at + 1],
                    record[at + (1 + PLANE)],
                    record[at + (1 + 2 * PLANE)],
                ];
                at += 1;
            }
        }
        Ok(Self {
            images: images.into_flattened().into_flattened(),
            labels,
        })
    }
}

/// Takes the batches in the order of [`FILES`].
fn join(mut batches: Vec<Batch>) -> Result<Dataset> {
    let test = batches.pop().unwrap_or_default();
    let mut train = Batch::default();
    train
        .images
        .reserve_exact(batches.iter().map(|batch| batch.images.len()).sum());
    for mut batch in batches {
        train.images.append(&mut batch.images);
        train.labels.append(&mut batch.labels);
    }
    let split = |batch: Batch| Split::new(SHAPE, batch.images, batch.labels);
    Dataset::new(split(train)?, split(test)?, CLASSES)
}
