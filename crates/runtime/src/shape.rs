//! Element types and array shapes, as far as the runtime needs them to check sizes.

use std::fmt;

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named as Rust names them")]
pub enum ElementType {
    /// One byte, 0 or 1.
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    C64,
    C128,
}

impl ElementType {
    /// The size of one element.
    pub fn size_in_bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub element_type: ElementType,
    pub dims: Vec<usize>,
    pub bytes: usize,
}

impl Shape {
    /// `None` if XLA's signed 64-bit sizes would overflow, which can happen on the way to zero too.
    pub fn new(element_type: ElementType, dims: Vec<usize>) -> Option<Self> {
        let size = element_type.size_in_bytes();
        let extent = dims.iter().try_fold(size, |bytes, &dim| bytes.checked_mul(dim.max(1)))?;
        isize::try_from(extent).ok()?;
        let bytes = if dims.contains(&0) { 0 } else { extent };
        Some(Self { element_type, dims, bytes })
    }

    pub fn is_scalar(&self, element_type: ElementType) -> bool {
        self.element_type == element_type && self.dims.is_empty()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{:?}", self.element_type).to_lowercase();
        let dims: Vec<_> = self.dims.iter().map(usize::to_string).collect();
        write!(f, "{name}[{}]", dims.join(","))
    }
}
