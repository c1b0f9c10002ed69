//! The UCI optical digits, embedded so that a first run needs no data from the network.
//! Their credit and licence are in `assets/README.md`.

use flate2::read::GzDecoder;

use crate::{Dataset, ImageShape, Outline, Result, Split};

const CSV: &[u8] = include_bytes!("../assets/digits.csv.gz");

pub(crate) const OUTLINE: Outline = Outline::new(
    ImageShape {
        height: 8,
        width: 8,
        channels: 1,
    },
    10,
    [1438, 359],
);

pub(crate) fn load() -> Result<Dataset> {
    let text = std::io::read_to_string(GzDecoder::new(CSV)).expect("the asset is gzipped text");
    let byte = |field: &str| field.parse::<u8>().expect("the asset's fields are bytes");
    let split = |test: bool| {
        let mut images = Vec::new();
        let mut labels = Vec::new();
        for (_, line) in text
            .lines()
            .enumerate()
            .filter(|(index, _)| (index % 5 == 4) == test)
        {
            let mut fields = line.split(',').map(byte);
            labels.extend(fields.next_back().map(i32::from));
            images.extend(fields);
        }
        Split::new(OUTLINE.shape, images, labels)
    };
    Dataset::new(split(false)?, split(true)?, OUTLINE.classes)
}
