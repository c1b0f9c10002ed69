//! The steps that stand for each of the IR's ops, on each type.

use traxel_fused::{Code, Combine, Element};
use traxel_ir::DType::{Bf16, Bool, F16, F32, I32};
use traxel_ir::{BinaryOp, CompareOp, DType, Op, ReduceOp, UnaryOp};

pub(super) fn element(dtype: DType) -> Option<Element> {
    Some(match dtype {
        F32 | I32 => Element::Word,
        Bf16 => Element::Bf16,
        F16 => Element::F16,
        Bool => Element::Flag,
        _ => return None,
    })
}

/// A lane's bits for this number.
pub(super) fn bits(dtype: DType, value: f64) -> u32 {
    match dtype {
        I32 => value as i32 as u32,
        Bool if value != 0.0 => u32::MAX,
        _ => (value as f32).to_bits(),
    }
}

/// For an elementwise op whose last operand has the type `from`. The first step takes the operands,
/// and any other the result so far.
pub(super) fn elementwise(op: &Op, from: DType) -> Option<Vec<Code>> {
    if let Op::Unary(op) = op {
        unary(*op, from)
    } else if let Op::Binary(op) = op {
        binary(*op, from)
    } else if let Op::Compare(op) = op {
        Some(vec![comparison(*op, from)?])
    } else if let Op::Convert(to) = op {
        conversion(from, *to)
    } else {
        matches!(op, Op::Select).then(|| vec![Code::Select])
    }
}

fn unary(op: UnaryOp, dtype: DType) -> Option<Vec<Code>> {
    let exact = |code| dtype.is_float().then(|| vec![code]);
    match op {
        UnaryOp::Not => Some(vec![Code::Not]),
        UnaryOp::Neg => exact(Code::Neg),
        UnaryOp::Abs => exact(Code::Abs),
        UnaryOp::Sign => exact(Code::Sign),
        UnaryOp::Floor => exact(Code::Floor),
        UnaryOp::Ceil => exact(Code::Ceil),
        UnaryOp::Round => exact(Code::Round),
        UnaryOp::Exp => rounded(Code::Exp, dtype),
        UnaryOp::Log => rounded(Code::Log, dtype),
        UnaryOp::Sqrt => rounded(Code::Sqrt, dtype),
        UnaryOp::Rsqrt => rounded(Code::Rsqrt, dtype),
        UnaryOp::Tanh => rounded(Code::Tanh, dtype),
        UnaryOp::Logistic => rounded(Code::Logistic, dtype),
        UnaryOp::Erf => rounded(Code::Erf, dtype),
        UnaryOp::Expm1 | UnaryOp::Log1p | UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan => None,
    }
}

fn binary(op: BinaryOp, dtype: DType) -> Option<Vec<Code>> {
    let code = match (op, dtype) {
        (BinaryOp::And, _) | (BinaryOp::Min, Bool) => Code::And,
        (BinaryOp::Or, _) | (BinaryOp::Max, Bool) => Code::Or,
        (BinaryOp::Xor, _) => Code::Xor,
        (BinaryOp::Add, I32) => Code::IntAdd,
        (BinaryOp::Sub, I32) => Code::IntSub,
        (BinaryOp::Mul, I32) => Code::IntMul,
        (BinaryOp::Max, I32) => Code::IntMax,
        (BinaryOp::Min, I32) => Code::IntMin,
        (BinaryOp::Max, _) => Code::Max,
        (BinaryOp::Min, _) => Code::Min,
        (BinaryOp::Add, _) => return rounded(Code::Add, dtype),
        (BinaryOp::Sub, _) => return rounded(Code::Sub, dtype),
        (BinaryOp::Mul, _) => return rounded(Code::Mul, dtype),
        (BinaryOp::Div, _) => return rounded(Code::Div, dtype),
        _ => return None,
    };
    Some(vec![code])
}

/// Arithmetic on floats. A loop computes in `f32`, so a result in 16 bits is rounded after it.
fn rounded(code: Code, dtype: DType) -> Option<Vec<Code>> {
    Some([vec![code], rounding(dtype)?].concat())
}

fn rounding(dtype: DType) -> Option<Vec<Code>> {
    match dtype {
        F32 => Some(vec![]),
        Bf16 => Some(vec![Code::ToBf16]),
        F16 => Some(vec![Code::ToF16]),
        _ => None,
    }
}

/// `Gt` and `Ge` take their operands in reverse.
fn comparison(op: CompareOp, dtype: DType) -> Option<Code> {
    let [float, int] = match op {
        CompareOp::Eq => [Code::Eq, Code::IntEq],
        CompareOp::Ne => [Code::Ne, Code::IntNe],
        // As an integer, a true flag is -1.
        _ if dtype == Bool => return None,
        CompareOp::Lt | CompareOp::Gt => [Code::Lt, Code::IntLt],
        CompareOp::Le | CompareOp::Ge => [Code::Le, Code::IntLe],
    };
    Some(if dtype.is_float() { float } else { int })
}

fn conversion(from: DType, to: DType) -> Option<Vec<Code>> {
    match (from, to) {
        (Bool, I32) => Some(vec![Code::FlagToInt]),
        (Bool, F32 | Bf16 | F16) => Some(vec![Code::FlagToFloat]),
        (I32, F32) => Some(vec![Code::FromInt]),
        (F32 | Bf16 | F16, _) => rounding(to),
        _ => None,
    }
}

pub(super) fn combine(op: ReduceOp, dtype: DType) -> Option<Combine> {
    Some(match (op, dtype) {
        (ReduceOp::Sum, F32) => Combine::Sum,
        (ReduceOp::Sum, I32) => Combine::IntSum,
        (ReduceOp::Max, I32) => Combine::IntMax,
        (ReduceOp::Min, I32) => Combine::IntMin,
        (ReduceOp::Max, Bool) => Combine::Any,
        (ReduceOp::Min, Bool) => Combine::All,
        (ReduceOp::Max, _) => Combine::Max,
        (ReduceOp::Min, _) => Combine::Min,
        (ReduceOp::Sum | ReduceOp::Prod, _) => return None,
    })
}
