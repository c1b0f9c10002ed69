//! Array shapes, as far as the runtime needs them to check sizes.

use std::fmt;

use crate::DType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub element_type: DType,
    pub dims: Vec<usize>,
    pub bytes: usize,
}

impl Shape {
    /// `None` if XLA's signed 64-bit sizes would overflow, which can happen on the way to zero too.
    pub fn new(element_type: DType, dims: Vec<usize>) -> Option<Self> {
        let size = element_type.size();
        let extent = dims
            .iter()
            .try_fold(size, |bytes, &dim| bytes.checked_mul(dim.max(1)))?;
        isize::try_from(extent).ok()?;
        let bytes = if dims.contains(&0) { 0 } else { extent };
        Some(Self {
            element_type,
            dims,
            bytes,
        })
    }

    pub fn is_scalar(&self, element_type: DType) -> bool {
        self.element_type == element_type && self.dims.is_empty()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.element_type, dims.join(","))
    }
}
