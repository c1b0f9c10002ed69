//! Matrices in 4 to 8 bits, with a scale for each small group of weights.

mod product;
mod rounding;
mod words;

use crate::ops::{op, refuse};
use crate::transforms::fuse;
use crate::tree::{self, Visitor};
use crate::{DType, Error, ErrorKind, Keep, Result, Tensor, Tree};

/// The outputs that lie side by side, as a vector's lanes do.
const TILE: usize = 16;
/// The inputs are padded to a multiple of this, which is also the usual group.
const GROUP: usize = 32;

/// How many bits a [`Quantized`] matrix has for each weight. Its scales add half a bit.
///
/// ```
/// use traxel::layers::Quantization;
///
/// assert_eq!(Quantization::Int4.bits(), 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantization {
    /// 8 bits, which lose next to nothing.
    Int8,
    /// 6 bits.
    Int6,
    /// 5 bits.
    Int5,
    /// 4 bits.
    Int4,
}

impl Quantization {
    /// The bits of a code.
    pub fn bits(self) -> usize {
        match self {
            Quantization::Int8 => 8,
            Quantization::Int6 => 6,
            Quantization::Int5 => 5,
            Quantization::Int4 => 4,
        }
    }

    /// The code that stands for 0.
    fn zero(self) -> i32 {
        1 << (self.bits() - 1)
    }
}

/// A matrix `[inputs, outputs]` in 4 to 8 bits. Its leaves are frozen.
///
/// Each output's weights are in groups of 32 inputs, and a weight is its group's scale times a whole
/// number. The CPU multiplies by it as it is stored, in a gradient too.
///
/// ```
/// use traxel::layers::{Quantization, Quantized};
/// use traxel::{DType, random};
///
/// let weight = random::normal(&random::key(0), [64, 48], DType::F32);
/// let small = Quantized::new(&weight, Quantization::Int8);
/// let error = (small.dequantize() - &weight).abs().max(..);
/// assert!(error.item::<f32>()? < 0.02);
///
/// let x = random::normal(&random::key(1), [5, 64], DType::F32);
/// assert_eq!(small.matmul(&x).shape(), [5, 48]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantized {
    codes: Tensor,
    scales: Tensor,
    offsets: Option<Tensor>,
    quantization: Quantization,
    shape: [usize; 2],
    dtype: DType,
}

impl Tree for Quantized {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.frozen("codes", &self.codes);
        visitor.frozen("scales", &self.scales);
        visitor.frozen("offsets", &self.offsets);
        visitor.fixed("quantization", &self.quantization);
        visitor.fixed("shape", &self.shape);
        visitor.fixed("dtype", &self.dtype);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self {
            codes: map(&self.codes),
            scales: map(&self.scales),
            offsets: self.offsets.map_leaves(map),
            ..*self
        }
    }
}

impl Quantized {
    /// How many outputs a tile of [its stored arrays](Self::from_parts) has.
    pub const TILE: usize = TILE;

    /// Rounds a matrix of floats `[inputs, outputs]`. Each group gets the scale with the least
    /// squared error among several.
    #[track_caller]
    pub fn new(weight: &Tensor, quantization: Quantization) -> Self {
        Self::rounded(weight, 0, quantization)
    }

    /// As [`new`](Self::new), from `[outputs, inputs]`, as an embedding's table is.
    #[track_caller]
    pub fn of_transposed(weight: &Tensor, quantization: Quantization) -> Self {
        Self::rounded(weight, 1, quantization)
    }

    /// A matrix of this `shape` from its stored arrays. A weight is
    /// `scale * (code - 2^(bits - 1)) + offset`.
    ///
    /// The outputs are padded to `tiles` of 16, and the inputs to a multiple of 32. `scales` and
    /// `offsets` are floats `[tiles, groups, 16]`, for groups of 32, or except in 5 bits of 16.
    /// `codes` is `u32[tiles, words, 16]`, where a word has the codes of consecutive inputs from its
    /// lowest bits up.
    ///
    /// In 5 and 6 bits, a group has such words of its codes' lowest 4 bits, and then words of the
    /// rest. There, fours of inputs go to a word's lower and upper half in turn.
    ///
    /// # Errors
    /// If the arrays have other types.
    pub fn from_parts(
        codes: Tensor,
        scales: Tensor,
        offsets: Option<Tensor>,
        quantization: Quantization,
        shape: [usize; 2],
    ) -> Result<Self> {
        let matrix = Self {
            codes,
            scales,
            offsets,
            quantization,
            shape,
            dtype: DType::F32,
        };
        matrix.check().map(|()| matrix)
    }

    /// `[inputs, outputs]`, after the leading axes of [stacked](crate::tree::stack) matrices.
    pub fn shape(&self) -> Vec<usize> {
        let stacked = self.codes.rank().saturating_sub(3);
        [&self.codes.shape()[..stacked], &self.shape].concat()
    }

    /// The type of the weights that it was made of, or else f32.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The bits of its codes.
    pub fn quantization(&self) -> Quantization {
        self.quantization
    }

    /// The weights that it stands for, with its [`shape`](Self::shape).
    #[track_caller]
    pub fn dequantize(&self) -> Tensor {
        if self.codes.rank() > 3 {
            return crate::vmap(|one: Self| one.dequantize())(self.clone());
        }
        op("dequantize", &[&self.codes, &self.scales], || {
            self.check()?;
            Ok(fuse(self.clone(), |matrix| {
                let [inputs, outputs] = matrix.shape;
                let padded = matrix.tiles().swap_axes(0, 1).flatten(1);
                padded.index((..inputs, ..outputs)).cast(matrix.dtype)
            }))
        })
    }

    /// The weights of these outputs, as `[..., inputs]`: an embedding's rows. One that the
    /// matrix does not have gives NaN.
    #[track_caller]
    pub fn columns(&self, outputs: &Tensor) -> Tensor {
        op("columns", &[&self.codes, &self.scales, outputs], || {
            self.check()?;
            if !outputs.dtype().is_integer() {
                return refuse("the indices are not integers", "`cast` them to i32");
            }
            let args = (self.clone(), outputs.clone());
            Ok(fuse(args, |(matrix, outputs)| matrix.gathered(&outputs)))
        })
    }

    fn gathered(&self, outputs: &Tensor) -> Tensor {
        let [inputs, count] = self.shape;
        // This takes an index by the rules of `take`, and gives a negative number for a bad one.
        let numbers = Tensor::arange(count).take(&outputs.flatten(0), 0);
        let tiles = numbers.maximum(0).floor_divide(TILE);
        let is_own = Tensor::arange(TILE).equal((&numbers % TILE).expand_dims([1, 2]));
        let own = tree::map(self, |leaf| {
            let tiles = leaf.take(&tiles, 0);
            let tiles = tiles.cast(tiles.dtype().widened());
            is_own.select(tiles, 0).sum(Keep(-1))
        });
        let rows = own.tiles().index((.., ..inputs, 0));
        let rows = numbers.expand_dims(1).less(0).select(f64::NAN, rows);
        let rows = rows.cast(self.dtype);
        rows.reshape([&outputs.shape()[..], &[inputs]].concat())
    }

    /// The weights in f32, as `[tiles, padded inputs, lanes]`.
    fn tiles(&self) -> Tensor {
        let quantization = self.quantization;
        let [tiles, words, lanes] = self.codes.dims();
        let groups = self.scales.dim(1);
        let codes = self
            .codes
            .reshape([tiles, groups, words / groups.max(1), lanes]);
        let codes = quantization.unpacked(&codes);
        let inputs = groups * codes.dim(2);
        let steps = (codes.cast(DType::I32) - quantization.zero()).cast(DType::F32);
        let mut weights = steps * self.scales.cast(DType::F32).expand_dims(2);
        if let Some(offsets) = &self.offsets {
            weights += offsets.cast(DType::F32).expand_dims(2);
        }
        weights.reshape([tiles, inputs, lanes])
    }

    fn padded_shape(&self) -> [usize; 2] {
        let [inputs, outputs] = self.shape;
        let padded = |size: usize, step| size.checked_next_multiple_of(step).unwrap_or(size);
        [padded(inputs, GROUP), padded(outputs, TILE)]
    }

    /// A tree's leaves can be replaced, so each use checks them.
    fn check(&self) -> Result<()> {
        let [inputs, outputs] = self.padded_shape();
        let tiles = outputs / TILE;
        let words = self.quantization.words(inputs);
        let has_codes =
            self.codes.dtype() == DType::U32 && self.codes.shape() == [tiles, words, TILE];
        let is_grouped = |group| self.scales.shape() == [tiles, inputs / group, TILE];
        let has_halves = self.quantization != Quantization::Int5 && is_grouped(GROUP / 2);
        let has_scales = self.scales.dtype().is_float() && (is_grouped(GROUP) || has_halves);
        let has_offsets = self
            .offsets
            .as_ref()
            .is_none_or(|it| it.ty() == self.scales.ty());
        if has_codes && has_scales && has_offsets {
            return Ok(());
        }
        let title = format!(
            "codes of {} and scales of {} are not one quantised matrix of {:?}",
            self.codes.ty(),
            self.scales.ty(),
            self.shape,
        );
        let help = "keep the leaves' shapes and the codes' type; take stacked ones apart by `scan`";
        Err(Error::new(ErrorKind::Type, title).help(help))
    }
}
