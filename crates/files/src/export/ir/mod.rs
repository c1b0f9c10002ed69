//! Programs in the form that a file holds, which docs/files.md describes.
//!
//! The names of these types' variants and fields are the format, and so are those of the types
//! that they take from `traxel_ir`. Every later release must read them.

mod calls;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(super) use read::read;
pub(super) use write::write;

use calls::StoredCall;
use serde::{Deserialize, Serialize};
use traxel_ir::{
    BinaryOp, CompareOp, Conv, DType, FftKind, Message, Padding, Precision, Range, ReduceOp,
    ScatterOp, Type, UnaryOp, Window,
};

/// The version that is written. A new op or a new field needs a new one.
pub(super) const VERSION: u32 = 1;

/// The position of a program in a function's list. A program refers only to earlier ones.
type ProgramIndex = usize;

/// Values are numbered in order: the parameters, and then each instruction's results.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct StoredProgram {
    params: Vec<StoredType>,
    /// Each op, with its operands.
    instructions: Vec<(StoredOp, Vec<usize>)>,
    results: Vec<usize>,
}

/// Each variant is the `Op` of the same name, unless it says otherwise.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredOp {
    /// `hex` has the elements' bytes, little-endian.
    Constant {
        ty: StoredType,
        hex: String,
    },
    /// A scalar constant that is a whole number, and so may grow with the batch.
    Whole(StoredDType, i64),
    Iota {
        ty: StoredType,
        axis: usize,
    },
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    Select,
    Convert(StoredDType),
    Complex,
    Real,
    Imag,
    Bitcast(StoredDType),
    StopGradient,
    Broadcast {
        shape: Vec<usize>,
        axes: Vec<usize>,
    },
    Reshape(Vec<usize>),
    Transpose(Vec<usize>),
    Reverse(Vec<usize>),
    Slice(Vec<Range>),
    Pad(Vec<Padding>),
    Concat(usize),
    Gather {
        axes: Vec<usize>,
        sizes: Vec<usize>,
    },
    Scatter {
        op: ScatterOp,
        axes: Vec<usize>,
    },
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
    Pool {
        op: ReduceOp,
        windows: Vec<Window>,
    },
    Sort(usize),
    Dot {
        batch: [Vec<usize>; 2],
        contract: [Vec<usize>; 2],
        precision: Precision,
    },
    Conv(Conv),
    Fft {
        kind: FftKind,
        lengths: Vec<usize>,
    },
    Scan {
        body: ProgramIndex,
        constants: usize,
        carries: usize,
        length: usize,
        reverse: bool,
        unroll: usize,
    },
    While {
        cond: ProgramIndex,
        body: ProgramIndex,
        constants: usize,
    },
    Cond(Vec<ProgramIndex>),
    Call {
        kind: StoredCall,
        body: ProgramIndex,
    },
    Checkpoint {
        body: ProgramIndex,
        recomputed: bool,
    },
    Custom {
        primal: ProgramIndex,
        jvp: StoredRule,
        captures: usize,
    },
    CustomLinear {
        transpose: StoredRule,
        residuals: usize,
        results: Vec<StoredType>,
        forward: Option<ProgramIndex>,
    },
    Check(Vec<StoredMessage>),
}

/// A custom derivative.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredRule {
    Program(ProgramIndex),
    /// Why the file lacks it. A transform that needs the rule fails with this.
    Missing(String),
}

/// An element type, by the name that it prints with.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct StoredDType(pub DType);

impl From<StoredDType> for String {
    fn from(dtype: StoredDType) -> String {
        dtype.0.to_string()
    }
}

impl TryFrom<String> for StoredDType {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match DType::ALL.iter().find(|dtype| dtype.to_string() == name) {
            Some(&dtype) => Ok(Self(dtype)),
            None => Err(format!("{name:?} is no element type")),
        }
    }
}

/// An element type and a shape.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct StoredType(StoredDType, Vec<usize>);

impl StoredType {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self(StoredDType(dtype), shape.to_vec())
    }

    fn of(ty: &Type) -> Self {
        Self::new(ty.dtype, &ty.shape)
    }

    fn read(&self) -> traxel_ir::Result<Type> {
        let ty = Type::new(self.0.0, &self.1);
        ty.addressable_bytes()?;
        Ok(ty)
    }
}

/// An error that a check can raise.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct StoredMessage {
    message: String,
    /// The element type of each value that the message shows.
    values: Vec<StoredDType>,
}

impl StoredMessage {
    pub fn of(message: &Message) -> Self {
        Self {
            message: message.text.to_string(),
            values: message.values.iter().copied().map(StoredDType).collect(),
        }
    }

    pub fn read(&self) -> Message {
        Message {
            text: self.message.as_str().into(),
            values: self.values.iter().map(|dtype| dtype.0).collect(),
            source: Default::default(),
        }
    }
}
