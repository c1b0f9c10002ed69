//! A call of one of NVIDIA's libraries, and the forms that such calls come in.

use crate::{DType, Dims, Program, Routine};
use std::fmt;

/// How a [`Call`](crate::Call) is made of a library's function, which has the call's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Library {
    /// What it has in common with the calls that use the library in the same way.
    pub form: Form,
    /// For a function that XLA itself calls. `$0` and `$1` stand for the sizes of the first
    /// operand's first two axes, which a mesh may cut.
    pub config: Option<String>,
    /// For each operand, its axes in memory from the innermost out.
    pub operands: Vec<Dims>,
    /// For each of the function's own results, its axes in memory from the innermost out.
    pub results: Vec<Dims>,
    /// From the function's own results to the call's.
    pub finish: Program,
}

/// One way to use a library, at any size. Each is proved on a device before it is trusted there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Form {
    /// By cuDNN, for heads of this size. Keys are `grouped` if several heads of queries share each.
    Attention {
        dtype: DType,
        head: usize,
        mask: MaskKind,
        grouped: bool,
        gradient: bool,
    },
    /// By this function of cuSOLVER.
    Factorisation {
        dtype: DType,
        routine: Routine,
        function: &'static str,
    },
}

/// How cuDNN is told which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum MaskKind {
    None,
    Causal,
    /// Causal, and only so far back.
    Window,
    /// Each sequence has a length.
    Padding {
        causal: bool,
    },
    /// Any other, as numbers to add to the scores.
    Bias {
        causal: bool,
    },
}

impl MaskKind {
    /// Whether no query sees a later key, whatever the operands say.
    pub fn is_causal(self) -> bool {
        match self {
            MaskKind::None => false,
            MaskKind::Causal | MaskKind::Window => true,
            MaskKind::Padding { causal } | MaskKind::Bias { causal } => causal,
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Form::Attention {
                dtype,
                head,
                mask,
                grouped,
                gradient,
            } => {
                let traits = [
                    (mask.is_causal(), ", causal"),
                    (mask == MaskKind::Window, ", in a window"),
                    (matches!(mask, MaskKind::Padding { .. }), ", padded"),
                    (matches!(mask, MaskKind::Bias { .. }), ", masked"),
                    (grouped, ", grouped keys"),
                ];
                let traits: String = traits
                    .into_iter()
                    .filter_map(|(holds, text)| holds.then_some(text))
                    .collect();
                let part = if gradient {
                    "gradient of attention"
                } else {
                    "attention"
                };
                write!(f, "cuDNN's {part} ({dtype}, heads of {head}{traits})")
            }
            Form::Factorisation {
                dtype,
                routine,
                function,
            } => {
                let part = match routine {
                    Routine::Eigh { vectors: false } | Routine::Svd { vectors: false } => {
                        ", values alone"
                    }
                    _ => "",
                };
                write!(f, "cuSOLVER's {function} ({dtype}{part})")
            }
        }
    }
}
