//! What convolutions and pools share: where a window goes, and which axes it slides along.

use crate::{Error, Result, Tensor};
use traxel_ir::{Dims, Window};

/// What goes around the spatial axes before a window slides along them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// No padding: the window stays inside the input.
    #[default]
    Valid,
    /// Enough for `ceil(size / stride)` positions. If it is odd, the extra element goes after.
    Same,
    /// This many elements before and after, for each spatial axis.
    Explicit(Vec<(usize, usize)>),
}

/// A size for each spatial axis, from an array, or from one `usize` that serves them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PerAxis(Sizes);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Sizes {
    All(usize),
    Each(Dims),
}

impl From<usize> for PerAxis {
    fn from(size: usize) -> Self {
        PerAxis(Sizes::All(size))
    }
}

impl From<&[usize]> for PerAxis {
    fn from(sizes: &[usize]) -> Self {
        PerAxis(Sizes::Each(sizes.into()))
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(sizes: [usize; N]) -> Self {
        sizes[..].into()
    }
}

impl PerAxis {
    /// The sizes as a list. One that serves all axes is there `spatial` times.
    ///
    /// ```
    /// assert_eq!(traxel::nn::PerAxis::from(2).into_vec(3), [2, 2, 2]);
    /// ```
    pub fn into_vec(self, spatial: usize) -> Vec<usize> {
        match self.0 {
            Sizes::All(size) => vec![size; spatial],
            Sizes::Each(sizes) => sizes.to_vec(),
        }
    }

    /// The sizes, which are what `op` calls its `name`, for this many spatial axes.
    pub(super) fn each(&self, op: &str, name: &str, spatial: usize) -> Result<Dims> {
        let sizes = match &self.0 {
            Sizes::All(size) => Dims::from_elem(*size, spatial),
            Sizes::Each(sizes) => sizes.clone(),
        };
        one_for_each(op, name, sizes.len(), spatial)?;
        match sizes.iter().find(|size| !(1..1 << 31).contains(*size)) {
            None => Ok(sizes),
            Some(size) => Err(
                Error::mismatch(format!("{op} cannot have a {name} of {size}"))
                    .help("give one of at least 1, and below 2^31"),
            ),
        }
    }
}

fn one_for_each(op: &str, name: &str, given: usize, spatial: usize) -> Result<()> {
    if given == spatial {
        return Ok(());
    }
    Err(Error::mismatch(format!(
        "{op} has {spatial} spatial axes, but a {name} for {given}"
    ))
    .help(format!(
        "give a {name} for each axis that the window slides along"
    )))
}

/// The options that move a window.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sliding {
    pub stride: PerAxis,
    pub dilation: PerAxis,
    pub padding: Padding,
}

impl Sliding {
    pub fn new(stride: PerAxis) -> Sliding {
        Sliding {
            stride,
            dilation: 1.into(),
            padding: Padding::Valid,
        }
    }

    /// The windows of these sizes, along axes of the sizes in `input`.
    pub(super) fn windows(
        &self,
        op: &str,
        sizes: &[usize],
        input: &[usize],
    ) -> Result<Vec<Window>> {
        let spatial = sizes.len();
        let sizes = PerAxis::from(sizes).each(op, "window size", spatial)?;
        let strides = self.stride.each(op, "stride", spatial)?;
        let dilations = self.dilation.each(op, "dilation", spatial)?;
        if let Padding::Explicit(pairs) = &self.padding {
            one_for_each(op, "padding", pairs.len(), spatial)?;
        }
        let window = |axis: usize| {
            let size = sizes[axis];
            let stride = strides[axis];
            let dilation = dilations[axis];
            let bare = Window {
                size,
                stride,
                dilation,
                ..Window::UNIT
            };
            let (low, high) = match &self.padding {
                Padding::Valid => (0, 0),
                Padding::Same => {
                    let last_start = input[axis].saturating_sub(1) / stride * stride;
                    let total = last_start
                        .saturating_add(bare.span())
                        .saturating_sub(input[axis]);
                    if input[axis] == 0 {
                        (0, 0)
                    } else {
                        (total / 2, total.div_ceil(2))
                    }
                }
                Padding::Explicit(pairs) => pairs[axis],
            };
            Window { low, high, ..bare }
        };
        Ok((0..spatial).map(window).collect())
    }
}

/// The letters of a layout such as `NCHW` that name spatial axes: all but the two in `others`.
pub(super) fn spatial_letters(layout: &str, others: &str) -> String {
    layout
        .chars()
        .filter(|&letter| !others.contains(letter))
        .collect()
}

/// Where each letter of `wanted` stands in `layout`, which must have those letters and no others.
pub(super) fn positions(op: &str, layout: &str, wanted: &str) -> Result<Dims> {
    let position = |letter| layout.chars().position(|other| other == letter);
    let found: Dims = wanted.chars().filter_map(position).collect();
    let rank = layout.chars().count();
    if found.len() == rank
        && wanted.chars().count() == rank
        && (0..rank).all(|i| found.contains(&i))
    {
        return Ok(found);
    }
    Err(
        Error::mismatch(format!("{op} cannot read the layout `{layout}`")).help(
            "name each axis once: `N` and `C` in an image, `I` and `O` in a kernel, and the same \
             other letters in all for the spatial axes",
        ),
    )
}

/// Checks that `op`'s input has an axis for each letter of `layout`.
pub(super) fn fits_layout(op: &str, x: &Tensor, layout: &str) -> Result<()> {
    if layout.chars().count() == x.rank() {
        return Ok(());
    }
    Err(Error::mismatch(format!(
        "{op}'s input is {}, but its layout is `{layout}`",
        x.ty()
    ))
    .help("give the layout one letter for each axis"))
}
