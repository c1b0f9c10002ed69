//! TIFFs of the kinds that scanners, ImageJ and Pillow write, built here tag by tag.
#![cfg(feature = "images")]

use traxel_data::Picture;

const PHOTOMETRIC: u16 = 262;
const BITS: u16 = 258;
const SAMPLES: u16 = 277;

/// A file with one strip of these bytes, and tags of 16-bit numbers.
fn tiff(
    is_little: bool,
    [width, height]: [u16; 2],
    pixels: &[u8],
    own: &[(u16, &[u16])],
) -> Vec<u8> {
    let short = |x: u16| {
        if is_little {
            x.to_le_bytes()
        } else {
            x.to_be_bytes()
        }
    };
    let long = |x: usize| {
        if is_little {
            (x as u32).to_le_bytes()
        } else {
            (x as u32).to_be_bytes()
        }
    };
    let usual = [
        (256, width),
        (257, height),
        (259, 1),
        (273, 8),
        (278, height),
        (279, pixels.len() as u16),
    ];
    let mut tags = Vec::from_iter(usual.map(|(tag, value)| (tag, vec![value])));
    tags.extend(own.iter().map(|&(tag, values)| (tag, values.to_vec())));
    tags.sort();
    let mut file = [
        if is_little { b"II" } else { b"MM" },
        &short(42)[..],
        &[0; 4],
        pixels,
    ]
    .concat();
    let mut directory = short(tags.len() as u16).to_vec();
    for (tag, values) in tags {
        directory.extend([&short(tag)[..], &short(3), &long(values.len())].concat());
        let mut bytes = Vec::from_iter(values.into_iter().flat_map(short));
        if bytes.len() > 4 {
            let place = long(file.len());
            file.extend(std::mem::replace(&mut bytes, place.into()));
        }
        bytes.resize(4, 0);
        directory.extend(bytes);
    }
    let place = long(file.len());
    file[4..8].copy_from_slice(&place);
    [file, directory, vec![0; 4]].concat()
}

fn read(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Picture::read(&file)
        .map(|it| it.pixels().into())
        .map_err(|error| error.to_string())
}

/// Index `i` has red `i`, green 7 and blue `255 - i`.
fn palette(count: u16) -> Vec<u16> {
    let inks = [|i| i, |_| 7, |i| 255 - i]
        .map(|ink: fn(u16) -> u16| (0..count).map(move |i| ink(i) * 257));
    inks.into_iter().flatten().collect()
}

#[test]
fn palettes_grey_with_alpha_and_luma_are_read() {
    for is_little in [true, false] {
        let pixels = |size, bytes: &[u8], tags: &[(u16, &[u16])]| {
            read(&tiff(is_little, size, bytes, tags)).unwrap()
        };
        let indexed = pixels(
            [2, 1],
            &[3, 200],
            &[(BITS, &[8]), (PHOTOMETRIC, &[3]), (320, &palette(256))],
        );
        assert_eq!(indexed, [3, 7, 252, 200, 7, 55]);
        // Each row starts at a whole byte.
        let packed = pixels(
            [1, 2],
            &[0x20, 0xf0],
            &[(BITS, &[4]), (PHOTOMETRIC, &[3]), (320, &palette(16))],
        );
        assert_eq!(packed, [2, 7, 253, 15, 7, 240]);
        assert_eq!(
            pixels([2, 1], &[0x1f], &[(BITS, &[4]), (PHOTOMETRIC, &[1])]),
            [17, 17, 17, 255, 255, 255]
        );
        let alpha = [
            (BITS, &[8, 8][..]),
            (PHOTOMETRIC, &[1]),
            (SAMPLES, &[2]),
            (338, &[2]),
        ];
        assert_eq!(
            pixels([2, 1], &[40, 255, 40, 0], &alpha),
            [40, 40, 40, 255, 255, 255]
        );
        let luma = [
            (BITS, &[8, 8, 8][..]),
            (PHOTOMETRIC, &[6]),
            (SAMPLES, &[3]),
            (530, &[1, 1]),
        ];
        assert_eq!(
            pixels([2, 1], &[90, 128, 128, 76, 85, 255], &luma),
            [90, 90, 90, 254, 0, 0]
        );
    }
}

#[test]
fn only_a_damaged_one_is_called_damaged() {
    let lab = tiff(
        true,
        [1, 1],
        &[0; 4],
        &[(BITS, &[8, 8, 8]), (PHOTOMETRIC, &[8]), (SAMPLES, &[3])],
    );
    let problem = read(&lab).unwrap_err();
    assert!(
        problem.contains("convert it") && !problem.contains("damaged"),
        "{problem}"
    );
    let mut cut = tiff(
        true,
        [60, 60],
        &[0; 2],
        &[(BITS, &[8]), (PHOTOMETRIC, &[3]), (320, &palette(256))],
    );
    assert!(read(&cut).unwrap_err().contains("damaged"));
    for length in (8..cut.len()).rev().step_by(7) {
        cut.truncate(length);
        assert!(read(&cut).is_err());
    }
}
