//! Picture files, as a viewer shows them.

mod tiffs;

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use image::imageops::{self, FilterType};
use image::{
    ColorType, DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage,
};

use crate::error::{GET_AGAIN, bad_file, read_failed};
use crate::input::read_up_to;
use crate::{ImageShape, Result};

/// How pixels are interpolated. All but `Nearest` also smooth an image that shrinks, as Pillow's
/// do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Filter {
    Nearest,
    Bilinear,
    Bicubic,
    Lanczos,
}

/// An image in 8-bit RGB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture(RgbImage);

/// The most pixels in a file, which is about where Pillow refuses one too.
const MAX_PIXELS: u64 = 1 << 27;
/// More than those pixels take, with four channels of 16 bits and no compression.
const MAX_BYTES: u64 = 2 << 30;

pub(crate) const FORMATS: &str = "PNG, JPEG, WebP, GIF, BMP, TIFF or PNM";

impl Picture {
    /// Reads a PNG, JPEG, WebP, GIF, BMP, TIFF or PNM file, whatever its name is. It is turned as
    /// its EXIF data says, grey and 16-bit pixels are converted, and transparent ones are laid over
    /// white. Of several frames, it is the first.
    ///
    /// # Errors
    /// If the file is missing, cut short, of another format, or of more than 2^27 pixels or 2 GiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let metadata = path.metadata().map_err(|cause| read_failed(path, cause))?;
        if !metadata.is_file() {
            return Err(bad_file(
                path,
                "is not a file",
                format!("name a {FORMATS} file"),
            ));
        }
        let Some(format) = format(path)? else {
            let problem = format!("is not a {FORMATS} image");
            return Err(bad_file(path, problem, "convert it to one"));
        };
        if metadata.len() > MAX_BYTES {
            let problem = format!(
                "is too large for a picture: it has {} bytes",
                metadata.len()
            );
            return Err(bad_file(path, problem, "save one frame, of at most 2 GiB"));
        }
        let bytes = std::fs::read(path).map_err(|cause| read_failed(path, cause))?;
        let reader = ImageReader::with_format(Cursor::new(&bytes), format);
        let refused = |cause| {
            let help = match cause {
                ImageError::Unsupported(_) | ImageError::Limits(_) => "convert it to PNG or JPEG",
                _ => GET_AGAIN,
            };
            bad_file(path, format!("cannot be decoded: {cause}"), help)
        };
        let mut decoder = match reader.into_decoder() {
            Err(cause @ ImageError::Unsupported(_)) if format == ImageFormat::Tiff => {
                return match tiffs::decode(&bytes) {
                    Ok(Some(image)) => Ok(Self(over_white(image))),
                    Ok(None) | Err(tiff::TiffError::UnsupportedError(_)) => Err(refused(cause)),
                    Err(cause) => Err(bad_file(
                        path,
                        format!("cannot be decoded: {cause}"),
                        GET_AGAIN,
                    )),
                };
            }
            decoder => decoder.map_err(refused)?,
        };
        let (width, height) = decoder.dimensions();
        if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
            let problem = format!("has {width}x{height} pixels");
            return Err(bad_file(path, problem, "scale it to at most 2^27 pixels"));
        }
        if matches!(decoder.color_type(), ColorType::Rgb32F | ColorType::Rgba32F) {
            let help = "save it with 8 or 16 bits, or train on a `.npz`, which keeps floats";
            return Err(bad_file(
                path,
                "has pixels that are floats, of no known range",
                help,
            ));
        }
        if is_cut_jpeg(&bytes) {
            return Err(bad_file(
                path,
                "ends in the middle of its pixels",
                GET_AGAIN,
            ));
        }
        let orientation = decoder.orientation();
        let mut image = DynamicImage::from_decoder(decoder).map_err(refused)?;
        orientation
            .into_iter()
            .for_each(|orientation| image.apply_orientation(orientation));
        Ok(Self(if image.has_alpha() {
            over_white(image)
        } else {
            image.into_rgb8()
        }))
    }

    /// Its size, with 3 channels.
    pub fn shape(&self) -> ImageShape {
        ImageShape {
            height: self.0.height() as usize,
            width: self.0.width() as usize,
            channels: 3,
        }
    }

    /// Its pixels, row by row.
    pub fn pixels(&self) -> &[u8] {
        &self.0
    }

    /// The brightness of each pixel, row by row.
    pub fn grey_pixels(&self) -> Vec<u8> {
        grey(&self.0)
    }

    /// Scales it until it just covers `cover`, and cuts `[height, width]` from the middle of that.
    #[must_use]
    pub fn fit(&self, cover: [u32; 2], [height, width]: [u32; 2], filter: Filter) -> Self {
        let cover = [cover[0].max(height), cover[1].max(width)].map(|side| u64::from(side.max(1)));
        // The ends of a very long strip would fill the memory, only to be cut off.
        let sides = [self.0.height(), self.0.width()].map(u64::from);
        let kept =
            [0, 1].map(|i| sides[i].min(8 * (sides[1 - i] * cover[i]).div_ceil(cover[1 - i])));
        let [top, left] = [0, 1].map(|i| ((sides[i] - kept[i]) / 2) as u32);
        let strip = imageops::crop_imm(&self.0, left, top, kept[1] as u32, kept[0] as u32);

        let [rows, columns] =
            [0, 1].map(|i| cover[i].max(kept[i] * cover[1 - i] / kept[1 - i]) as u32);
        let filter = match filter {
            Filter::Nearest => FilterType::Nearest,
            Filter::Bilinear => FilterType::Triangle,
            Filter::Bicubic => FilterType::CatmullRom,
            Filter::Lanczos => FilterType::Lanczos3,
        };
        let scaled = DynamicImage::from(strip.to_image()).resize_exact(columns, rows, filter);
        let margin = |excess: u32| (f64::from(excess) / 2.0).round_ties_even() as u32;
        Self(
            scaled
                .crop_imm(
                    margin(columns - width),
                    margin(rows - height),
                    width,
                    height,
                )
                .into_rgb8(),
        )
    }
}

/// Whether a file is meant as a picture. Under a name that does not say so, only some formats'
/// first bytes are proof: text may start like a BMP, and a camera's raw file does like a TIFF.
pub(crate) fn is_picture(path: &Path) -> bool {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    ImageFormat::from_path(path).is_ok_and(|format| format.reading_enabled())
        || matches!(format(path), Ok(Some(Gif | Jpeg | Png | WebP)))
}

/// The format that the first bytes give, if it can be decoded.
fn format(path: &Path) -> Result<Option<ImageFormat>> {
    let file = File::open(path).map_err(|cause| read_failed(path, cause))?;
    Ok(image::guess_format(&read_up_to(file, 16, path)?)
        .ok()
        .filter(ImageFormat::reading_enabled))
}

/// By the weights of ITU-R 601, as Pillow does. A grey pixel keeps its value.
pub(crate) fn grey(rgb: &[u8]) -> Vec<u8> {
    let luma =
        |&[r, g, b]: &[u8; 3]| (299 * r as u32 + 587 * g as u32 + 114 * b as u32 + 500) / 1000;
    rgb.as_chunks()
        .0
        .iter()
        .map(|pixel| luma(pixel) as u8)
        .collect()
}

fn over_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        [red, green, blue]
            .map(|ink| (255 - ((255 - ink) * alpha + 127) / 255) as u8)
            .into()
    })
}

/// The decoder would fill the rest with grey. A thumbnail has an end of its own, so the segments
/// before the pixels are skipped by their lengths.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(&[0xff, 0xd8]) else {
        return false;
    };
    while let [0xff, marker @ 0xc0..=0xfe, high, low, ..] = *rest {
        if marker == 0xda {
            break;
        }
        rest = rest
            .get(2 + usize::from(u16::from_be_bytes([high, low]))..)
            .unwrap_or_default();
    }
    !rest.windows(2).rev().any(|pair| pair == [0xff, 0xd9])
}
