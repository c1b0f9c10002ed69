//! The kinds of TIFF that the `image` crate refuses: with a palette, grey with alpha or with 2 or 4
//! bits, and YCbCr.

use std::io::Cursor;

use image::{DynamicImage, RgbaImage, metadata::Orientation};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffResult};

use super::MAX_PIXELS;

const GREY: u16 = 1;
const PALETTE: u16 = 3;

/// The first frame. `None` if it is of another kind, or too large.
pub(super) fn decode(bytes: &[u8]) -> TiffResult<Option<DynamicImage>> {
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    let (width, height) = decoder.dimensions()?;
    let tags = [Tag::PhotometricInterpretation, Tag::Orientation];
    let [kind, orientation] = tags.map(|tag| decoder.get_tag_unsigned::<u16>(tag).ok());
    let is_plain = |tag, decoder: &mut Decoder<_>| {
        decoder
            .get_tag_u16_vec(tag)
            .map_or(true, |values| values.iter().all(|&value| value == 1))
    };
    let suits = (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height)))
        && is_plain(Tag::SampleFormat, &mut decoder)
        && is_plain(Tag::PlanarConfiguration, &mut decoder);
    if !suits {
        return Ok(None);
    }
    let palette = (kind == Some(PALETTE))
        .then(|| decoder.get_tag_u16_vec(Tag::ColorMap))
        .transpose()?;
    // The decoder reads no palette, but it reads the same numbers as shades of grey.
    let relabelled = palette.as_ref().and_then(|_| labelled_grey(bytes));
    let decoder = Decoder::new(Cursor::new(relabelled.as_deref().unwrap_or(bytes)))?;
    let mut limits = Limits::default();
    limits.decoding_buffer_size = 4 * MAX_PIXELS as usize;
    let mut decoder = decoder.with_limits(limits);
    let (bits, channels) = match decoder.colortype()? {
        ColorType::Gray(bits @ (1 | 2 | 4 | 8 | 16)) => (bits, 1),
        ColorType::Multiband {
            bit_depth: bits @ (8 | 16),
            num_samples: 2,
        } => (bits, 2),
        ColorType::YCbCr(8) => (8, 3),
        _ => return Ok(None),
    };
    let Some(samples) = samples(decoder.read_image()?, bits, width as usize * channels) else {
        return Ok(None);
    };
    let byte = |sample: u16| (u32::from(sample) * 255 / ((1 << bits) - 1)) as u8;
    let pixels = samples
        .chunks_exact(channels)
        .flat_map(|pixel| match (&palette, pixel) {
            (Some(palette), &[index, ref alpha @ ..]) => {
                let ink = |channel| palette.get(channel * palette.len() / 3 + usize::from(index));
                let [red, green, blue] =
                    [0, 1, 2].map(|at| ink(at).map_or(0, |ink| (ink >> 8) as u8));
                [
                    red,
                    green,
                    blue,
                    alpha.first().map_or(u8::MAX, |&alpha| byte(alpha)),
                ]
            }
            (_, &[luma, blue, red]) => from_luma([luma, blue, red].map(f32::from)),
            _ => {
                let grey = byte(pixel[0]);
                [
                    grey,
                    grey,
                    grey,
                    pixel.get(1).map_or(u8::MAX, |&alpha| byte(alpha)),
                ]
            }
        });
    let Some(image) = RgbaImage::from_raw(width, height, pixels.collect()) else {
        return Ok(None);
    };
    let mut image = DynamicImage::from(image);
    if let Some(orientation) = orientation.and_then(|it| Orientation::from_exif(it as u8)) {
        image.apply_orientation(orientation);
    }
    Ok(Some(image))
}

/// Each sample by itself. With fewer than 8 bits they are packed, and a row of `count` starts at a
/// whole byte.
fn samples(decoded: DecodingResult, bits: u8, count: usize) -> Option<Vec<u16>> {
    let bits = usize::from(bits);
    match decoded {
        DecodingResult::U16(samples) => Some(samples),
        DecodingResult::U8(bytes) => {
            let sample = |row: &[u8], index: usize| {
                let shift = 8 - bits - index * bits % 8;
                u16::from(row[index * bits / 8] >> shift) & ((1 << bits) - 1)
            };
            let rows = bytes.chunks_exact((count * bits).div_ceil(8));
            Some(
                rows.flat_map(|row| (0..count).map(move |index| sample(row, index)))
                    .collect(),
            )
        }
        _ => None,
    }
}

/// By ITU-R 601, over the whole range of a byte.
fn from_luma([luma, blue, red]: [f32; 3]) -> [u8; 4] {
    let blue = blue - 128.0;
    let red = red - 128.0;
    let green = luma - 0.344136 * blue - 0.714136 * red;
    [luma + 1.402 * red, green, luma + 1.772 * blue, 255.0].map(|ink| ink.round() as u8)
}

/// The file with its first frame's tag for a palette changed to say grey.
fn labelled_grey(bytes: &[u8]) -> Option<Vec<u8>> {
    let is_little = bytes.starts_with(b"II");
    let number = |at: usize, size: usize| {
        let digits = bytes.get(at..at.checked_add(size)?)?.iter();
        let append = |number: usize, &digit: &u8| number << 8 | usize::from(digit);
        Some(if is_little {
            digits.rev().fold(0, append)
        } else {
            digits.fold(0, append)
        })
    };
    // BigTIFF has 8 bytes for an offset, and for a count of tags.
    let (offset, count) = if number(2, 2)? == 43 { (8, 8) } else { (4, 2) };
    let directory = number(offset, offset)?;
    let entries =
        (0..number(directory, count)?).map(|index| directory + count + index * (4 + 2 * offset));
    let mut entries = entries.take_while(|&entry| entry < bytes.len());
    let wanted = usize::from(Tag::PhotometricInterpretation.to_u16());
    let value = entries.find(|&entry| number(entry, 2) == Some(wanted))? + 4 + offset;
    let mut bytes = bytes.to_vec();
    let grey = if is_little {
        GREY.to_le_bytes()
    } else {
        GREY.to_be_bytes()
    };
    bytes.get_mut(value..value + 2)?.copy_from_slice(&grey);
    Some(bytes)
}
