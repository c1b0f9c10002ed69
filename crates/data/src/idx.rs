//! Reads IDX, the format of MNIST and its relatives: two zero bytes, a type, a rank, that many
//! big-endian 32-bit sizes, and then the elements.

use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::dataset::stray_label;
use crate::error::{GET_AGAIN, bad_file, read_failed};
use crate::input::{Input, MOST_DEFLATE_EXPANDS, read_up_to};
use crate::{Dataset, Error, ImageShape, Result, Split, check_room};

/// The files of a set, in the order that [`load`] takes them.
pub(crate) const FILES: [&str; 4] = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
];

const UNSIGNED_BYTE: u8 = 0x08;

/// A small sample of MNIST may lack the last digits in its training part.
const ALWAYS_VALID_LABELS: usize = 10;

pub(crate) fn load(paths: &[PathBuf; 4]) -> Result<Dataset> {
    // All four headers are checked before any pixel is read, so that most mistakes fail at once.
    let train = Pair::open(&paths[0], &paths[1])?;
    let test = Pair::open(&paths[2], &paths[3])?;
    if train.shape != test.shape {
        let other = paths[0].display();
        let ours = test.shape;
        let theirs = train.shape;
        let problem = format!("holds images of {ours}, but `{other}` holds images of {theirs}");
        return Err(bad_file(&paths[2], problem, SAME_SET));
    }
    let mut needs = 0u64;
    let arrays = [&train.images, &test.images, &train.labels, &test.labels];
    for array in arrays {
        needs = needs.saturating_add(array.elements.try_into().unwrap_or(u64::MAX));
        check_room(array.path, needs)?;
    }
    let train = train.read()?;
    let test = test.read()?;

    // The format doesn't record the number of classes.
    let classes = |split: &Split| {
        split
            .labels()
            .iter()
            .max()
            .map_or(0, |&top| top as usize + 1)
    };
    if let Some(problem) = stray_label(test.labels(), classes(&train).max(ALWAYS_VALID_LABELS)) {
        return Err(bad_file(&paths[3], problem, SAME_SET));
    }
    let classes = classes(&train).max(classes(&test));
    Dataset::new(train, test, classes)
}

const SAME_SET: &str = "take all four files from the same data set";

/// The two files of one split, with headers that agree.
struct Pair<'a> {
    images: Array<'a>,
    labels: Array<'a>,
    shape: ImageShape,
}

impl<'a> Pair<'a> {
    fn open(images: &'a Path, labels: &'a Path) -> Result<Self> {
        let images = Array::open(images, 3..=4, "images have rank 3, or 4 with channels")?;
        let labels = Array::open(labels, 1..=1, "labels have rank 1")?;
        if images.sizes[0] != labels.sizes[0] {
            let problem = format!(
                "holds {} images, but `{}` holds {} labels",
                images.sizes[0],
                labels.path.display(),
                labels.sizes[0]
            );
            return Err(bad_file(images.path, problem, SAME_SET));
        }
        let size = |axis: usize| images.sizes.get(axis).map_or(1, |&size| size as usize);
        let shape = ImageShape {
            height: size(1),
            width: size(2),
            channels: size(3),
        };
        Ok(Self {
            images,
            labels,
            shape,
        })
    }

    fn read(self) -> Result<Split> {
        let labels = self.labels.read()?.into_iter().map(i32::from).collect();
        Split::new(self.shape, self.images.read()?, labels)
    }
}

/// A file that has been read up to the end of its header.
struct Array<'a> {
    path: &'a Path,
    input: Input,
    sizes: Vec<u32>,
    /// The length that the header promises, itself left out. Four sizes cannot overflow a u128.
    elements: u128,
}

impl<'a> Array<'a> {
    fn open(path: &'a Path, ranks: RangeInclusive<u8>, rank_rule: &str) -> Result<Self> {
        let mut input = Input::open(path)?;
        let sizes = read_header(&mut input, path, ranks, rank_rule)?;
        let elements = sizes.iter().map(|&size| u128::from(size)).product();
        let array = Self {
            path,
            input,
            sizes,
            elements,
        };

        let on_disk = array.input.bytes_on_disk;
        if elements == 0 {
            let problem = format!("is empty: its header gives the sizes {:?}", array.sizes);
            return Err(bad_file(
                path,
                problem,
                "each split needs at least one example",
            ));
        }
        if array.input.gzipped {
            if elements > u128::from(on_disk.saturating_mul(MOST_DEFLATE_EXPANDS)) {
                return Err(array.wrong_length(&format!("only {on_disk} bytes of gzip")));
            }
        } else if array.header_bytes() + elements != u128::from(on_disk) {
            return Err(array.wrong_length(&on_disk.to_string()));
        }
        Ok(array)
    }

    fn read(mut self) -> Result<Vec<u8>> {
        let limit = u64::try_from(self.elements).unwrap_or(u64::MAX);
        let bytes = read_up_to(&mut self.input.reader, limit, self.path)?;
        if (bytes.len() as u128) < self.elements {
            return Err(self.wrong_length(&(self.header_bytes() + bytes.len() as u128).to_string()));
        }
        // Reading to the very end is also what makes gzip compare its checksum.
        match self.input.reader.read(&mut [0]) {
            Ok(0) => Ok(bytes),
            Ok(_) => Err(self.wrong_length("more")),
            Err(cause) => Err(read_failed(self.path, cause)),
        }
    }

    fn header_bytes(&self) -> u128 {
        4 + 4 * self.sizes.len() as u128
    }

    fn wrong_length(&self, found: &str) -> Error {
        let problem = format!(
            "does not match its header: the sizes {:?} need {} bytes{}, found {found}",
            self.sizes,
            self.header_bytes() + self.elements,
            if self.input.gzipped {
                " once unpacked"
            } else {
                ""
            },
        );
        bad_file(self.path, problem, GET_AGAIN)
    }
}

fn read_header(
    input: &mut Input,
    path: &Path,
    ranks: RangeInclusive<u8>,
    rank_rule: &str,
) -> Result<Vec<u32>> {
    let cut_short = |found: usize, rank: u8| {
        let needed = 4 + 4 * usize::from(rank);
        let problem = format!("ends inside its header: expected {needed} bytes, found {found}");
        bad_file(path, problem, GET_AGAIN)
    };
    let magic = read_up_to(&mut input.reader, 4, path)?;
    let rank = match magic[..] {
        [0, 0, UNSIGNED_BYTE, rank] if ranks.contains(&rank) => rank,
        [0, 0, UNSIGNED_BYTE, rank] => {
            let problem = format!("holds an array of rank {rank}, but {rank_rule}");
            return Err(bad_file(
                path,
                problem,
                "are the images and labels swapped?",
            ));
        }
        [0, 0, kind @ 0x09..=0x0e, _] => {
            let problem = format!("holds elements of IDX type {kind:#04x}");
            return Err(bad_file(
                path,
                problem,
                "convert them to unsigned bytes (0x08)",
            ));
        }
        [_, _, _, _] => {
            let problem = format!("is not an IDX file: it starts with the bytes {magic:02x?}");
            let help = "a failed download can leave a web page in its place; get it again";
            return Err(bad_file(path, problem, help));
        }
        _ => return Err(cut_short(magic.len(), *ranks.start())),
    };
    let sizes = read_up_to(&mut input.reader, 4 * u64::from(rank), path)?;
    if sizes.len() < 4 * usize::from(rank) {
        return Err(cut_short(4 + sizes.len(), rank));
    }
    Ok(sizes
        .as_chunks()
        .0
        .iter()
        .map(|&size| u32::from_be_bytes(size))
        .collect())
}
