//! The families of elementwise ops and reductions, each a table of names and operand types.

use crate::{DType, Scalar};
use serde::{Deserialize, Serialize};

/// The element types that an op takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Domain {
    Any,
    /// All but `bool`.
    Number,
    /// All but complex numbers.
    Ordered,
    /// Integers and floats.
    Real,
    /// Floats and complex numbers.
    Inexact,
    Float,
    Integer,
    /// Integers and `bool`.
    Bits,
}

impl Domain {
    /// Whether `dtype` is one of them.
    pub fn contains(self, dtype: DType) -> bool {
        match self {
            Domain::Any => true,
            Domain::Number => dtype != DType::Bool,
            Domain::Ordered => !dtype.is_complex(),
            Domain::Real => dtype.is_integer() || dtype.is_float(),
            Domain::Inexact => dtype.is_inexact(),
            Domain::Float => dtype.is_float(),
            Domain::Integer => dtype.is_integer(),
            Domain::Bits => !dtype.is_inexact(),
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Domain::Any => "any type",
            Domain::Number | Domain::Real => "integers or floats",
            Domain::Ordered => "real numbers",
            Domain::Inexact => "floats or complex numbers",
            Domain::Float => "floats",
            Domain::Integer => "integers",
            Domain::Bits => "integers or bool",
        }
    }
}

macro_rules! family {
    (
        $(#[$doc:meta])*
        $family:ident { $($(#[$note:meta])* $op:ident $name:literal $domain:ident,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
        #[allow(missing_docs)]
        pub enum $family { $($(#[$note])* $op,)* }

        impl $family {
            /// Every op of the family.
            pub const ALL: &[$family] = &[$($family::$op,)*];

            /// The name in printed programs and in errors.
            pub fn name(self) -> &'static str {
                match self { $($family::$op => $name,)* }
            }

            /// The element types that it takes.
            pub fn domain(self) -> Domain {
                match self { $($family::$op => Domain::$domain,)* }
            }
        }
    };
}

family! {
    /// An elementwise function of one operand. Integers wrap.
    UnaryOp {
        Neg "neg" Number,
        Abs "abs" Real,
        /// -1, 0 or 1; a NaN or a zero is returned as it is.
        Sign "sign" Real,
        Not "not" Bits,
        Floor "floor" Float,
        Ceil "ceil" Float,
        /// Halves go to the even neighbour.
        Round "round" Float,
        Exp "exp" Inexact,
        Expm1 "expm1" Inexact,
        Log "log" Inexact,
        Log1p "log1p" Inexact,
        Sqrt "sqrt" Inexact,
        Rsqrt "rsqrt" Inexact,
        Sin "sin" Inexact,
        Cos "cos" Inexact,
        Tan "tan" Inexact,
        Tanh "tanh" Inexact,
        Logistic "logistic" Float,
        Erf "erf" Float,
    }
}

family! {
    /// An elementwise function of two operands. Integers wrap.
    BinaryOp {
        Add "add" Number,
        Sub "sub" Number,
        Mul "mul" Number,
        /// Integers truncate; `x / 0` has all bits set.
        Div "div" Number,
        /// Has the dividend's sign; the integer `x % 0` is `x`.
        Rem "rem" Real,
        Pow "pow" Inexact,
        Atan2 "atan2" Float,
        /// NaN if either is. At a tie, each operand gets half of the derivative.
        Max "max" Ordered,
        /// NaN if either is. At a tie, each operand gets half of the derivative.
        Min "min" Ordered,
        And "and" Bits,
        Or "or" Bits,
        Xor "xor" Bits,
        /// The count is read as unsigned; from the width up, every bit is shifted out.
        Shl "shl" Integer,
        /// Arithmetic for signed types, logical for unsigned ones. The count is read as unsigned.
        Shr "shr" Integer,
    }
}

family! {
    /// An elementwise comparison.
    CompareOp {
        Eq "eq" Any,
        Ne "ne" Any,
        Lt "lt" Ordered,
        Le "le" Ordered,
        Gt "gt" Ordered,
        Ge "ge" Ordered,
    }
}

family! {
    /// A way to combine many elements. On `bool`, `Max` is "any" and `Min` is "all".
    ReduceOp {
        Sum "sum" Number,
        Prod "prod" Number,
        /// Elements that tie share the derivative equally.
        Max "max" Ordered,
        /// Elements that tie share the derivative equally.
        Min "min" Ordered,
    }
}

impl ReduceOp {
    /// The op that combines two elements.
    pub fn binary(self) -> BinaryOp {
        match self {
            ReduceOp::Sum => BinaryOp::Add,
            ReduceOp::Prod => BinaryOp::Mul,
            ReduceOp::Max => BinaryOp::Max,
            ReduceOp::Min => BinaryOp::Min,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            ReduceOp::Sum => Scalar::Int(0).cast(dtype),
            ReduceOp::Prod => Scalar::Int(1).cast(dtype),
            ReduceOp::Max => Scalar::lowest(dtype),
            ReduceOp::Min => Scalar::highest(dtype),
        }
    }
}
