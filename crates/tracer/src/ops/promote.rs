//! Element types: JAX's promotion lattice, weakly typed Rust scalars, and conversions.

use super::{emit, op, refuse};
use crate::{DType, Element, Result, Tensor, trace};
use traxel_ir::{Complex, Domain, Literal, Op, Scalar};

/// An element type, and whether it is weak.
pub(super) type Kind = (DType, bool);

/// The type in which arrays of types `a` and `b` are combined, as by `jnp.promote_types`.
///
/// Any float wins over any integer. `u64` with a signed integer gives `f32`, as no integer
/// holds both.
///
/// ```
/// use traxel::ops::promote_types;
/// use traxel::DType;
///
/// assert_eq!(promote_types(DType::I64, DType::Bf16), DType::Bf16);
/// assert_eq!(promote_types(DType::U8, DType::I8), DType::I16);
/// ```
pub fn promote_types(a: DType, b: DType) -> DType {
    join((a, false), (b, false)).0
}

/// The least upper bound in the lattice `bool < weak int < integers < weak float < floats`. Complex
/// numbers go by their parts.
fn join(a: Kind, b: Kind) -> Kind {
    if a.0.is_complex() || b.0.is_complex() {
        let (parts, weak) = join((a.0.real(), a.1), (b.0.real(), b.1));
        return (parts.complex(), weak);
    }
    let level = |(dtype, weak): Kind| match dtype {
        DType::Bool => 0,
        _ => 2 + 2 * u8::from(dtype.is_float()) - u8::from(weak),
    };
    if level(a) != level(b) {
        return if level(a) > level(b) { a } else { b };
    }
    let (a, weak) = a;
    let (b, _) = b;
    let wider = if a.size() > b.size() { a } else { b };
    if a.is_signed() == b.is_signed() {
        return (
            if a != b && a.size() == b.size() {
                DType::F32
            } else {
                wider
            },
            weak,
        );
    }
    let (signed, unsigned) = if a.is_signed() { (a, b) } else { (b, a) };
    match unsigned {
        _ if signed.size() > unsigned.size() => (signed, weak),
        DType::U8 => (DType::I16, weak),
        DType::U16 => (DType::I32, weak),
        DType::U32 => (DType::I64, weak),
        _ if weak => (DType::U64, true),
        _ => (DType::F32, true),
    }
}

/// The type in which these tensors are combined.
pub(crate) fn common(tensors: &[&Tensor]) -> Kind {
    tensors
        .iter()
        .map(|x| kind(x))
        .fold((DType::Bool, false), join)
}

pub(super) fn kind(x: &Tensor) -> Kind {
    (x.dtype(), x.is_weak())
}

/// The float type in which a function such as `exp` computes on this type.
pub(super) fn inexact((dtype, weak): Kind) -> Kind {
    match dtype {
        DType::I64 | DType::U64 if !weak => (DType::F64, false),
        _ => (
            if dtype.is_inexact() {
                dtype
            } else {
                DType::F32
            },
            weak,
        ),
    }
}

/// The type in which such a function of all these computes.
pub(crate) fn inexact_type(tensors: &[&Tensor]) -> DType {
    inexact(common(tensors)).0
}

/// A real float type of at least 32 bits that tells apart the elements of all these, such as time
/// stamps.
pub(super) fn exact_type(tensors: &[&Tensor]) -> DType {
    let is_long = |x: &&Tensor| x.dtype().is_integer() && x.dtype().size() >= 4;
    if tensors.iter().any(is_long) {
        DType::F64
    } else {
        inexact_type(tensors).real().widened()
    }
}

/// The same type, but `i32` for `bool`.
pub(super) fn numeric(kind: Kind) -> Kind {
    if kind.0 == DType::Bool {
        (DType::I32, false)
    } else {
        kind
    }
}

/// `x` as another type. A scalar on the host is converted there, from its unrounded value.
pub(super) fn convert(x: &Tensor, (dtype, weak): Kind) -> Result<Tensor> {
    match x.exact() {
        _ if x.dtype() == dtype => Ok(x.with_weak(weak)),
        Some(value) if weak => Ok(Tensor::weak_scalar(value, dtype)),
        Some(value) => Ok(constant(value, dtype)),
        None if dtype.is_complex() && !x.dtype().is_complex() => {
            let real = convert(x, (dtype.real(), weak))?;
            emit(Op::Complex, &[&real, &real.zeros_like()])
        }
        None if x.dtype().is_complex() && dtype == DType::Bool => Ok(x.not_equal(0)),
        None if x.dtype().is_complex() && !dtype.is_complex() => {
            convert(&emit(Op::Real, &[x])?, (dtype, weak))
        }
        None => {
            let gains_digits = dtype.real() == DType::F64 && x.is_rust_float();
            let wide = if gains_digits {
                trace::with_all_digits(x)?
            } else {
                None
            };
            Ok(wide
                .map_or_else(|| trace::apply(Op::Convert(dtype), &[x]), Ok)?
                .into_weak(weak))
        }
    }
}

/// Refuses a Rust integer that needs 64 bits, if it would wrap on its way to this type.
pub(super) fn holds((dtype, _): Kind, operands: [&Tensor; 2]) -> Result<()> {
    let wide = operands
        .into_iter()
        .filter(|x| x.is_weak() && x.dtype().size() == 8);
    match wide
        .filter_map(Tensor::exact)
        .find(|value| value.cast(dtype) != *value)
    {
        Some(Scalar::Int(value)) if dtype.is_integer() => refuse(
            format!("{value} does not fit in {dtype}"),
            "`cast` the tensor to a wider type",
        ),
        _ => Ok(()),
    }
}

/// `x` as exactly `dtype`.
pub(super) fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    convert(x, (dtype, false))
}

/// Computes `f` on `x` as floats of at least 32 bits, and gives `x`'s own float type.
/// Complex numbers stay so, unless `f` makes them real.
pub(crate) fn as_floats(x: &Tensor, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (dtype, weak) = inexact(kind(x));
    let y = f(&convert(x, (dtype.widened(), weak))?)?;
    let dtype = if y.dtype().is_complex() {
        dtype
    } else {
        dtype.real()
    };
    convert(&y, (dtype, weak))
}

/// A scalar of exactly `dtype`.
pub(super) fn constant(value: impl Into<Scalar>, dtype: DType) -> Tensor {
    Tensor::literal(Literal::scalar(dtype, value))
}

/// Fails unless `dtype` is one that the op takes.
pub(super) fn require(domain: Domain, dtype: DType) -> Result<()> {
    let (wanted, help) = match domain {
        _ if domain.contains(dtype) => return Ok(()),
        Domain::Ordered | Domain::Real | Domain::Float if dtype.is_complex() => {
            ("real numbers", "take `real`, `imag` or `abs` first")
        }
        Domain::Number | Domain::Real => (
            "numbers",
            "convert with `cast`, or use `!`, `&`, `|` and `^` on bool",
        ),
        Domain::Bits => (
            "integers or bool",
            "convert with `cast`, or `bitcast` to work on bits",
        ),
        Domain::Integer => ("integers", "convert with `cast`"),
        Domain::Float | Domain::Inexact | Domain::Ordered | Domain::Any => {
            ("floats", "convert with `cast`")
        }
    };
    refuse(format!("expected {wanted}, found {dtype}"), help)
}

impl Tensor {
    /// Whether it comes from Rust floats, and has only the digits of an `f32` so far.
    pub(crate) fn is_rust_float(&self) -> bool {
        self.is_weak() && self.dtype().real() == DType::F32
    }

    /// This with 64 bits if it [is a Rust float](Tensor::is_rust_float), and still weak.
    pub(crate) fn widened(&self) -> Tensor {
        if self.is_rust_float() {
            self.cast(self.dtype().double()).into_weak(true)
        } else {
            self.clone()
        }
    }

    /// Its elements as `dtype`. Integers wrap; a float that becomes an integer is truncated and
    /// saturates, and NaN becomes 0. A complex number that becomes real loses its imaginary part.
    ///
    /// ```
    /// use traxel::{DType, Tensor};
    ///
    /// let x = Tensor::from(vec![1.9f32, -1.9, 300.0]).cast(DType::I8);
    /// assert_eq!(x.to_vec::<i8>()?, [1, -1, 127]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Tensor {
        op("cast", &[self], || cast(self, dtype))
    }

    /// The same bits as another number type of the same width.
    #[track_caller]
    pub fn bitcast(&self, dtype: DType) -> Tensor {
        op("bitcast", &[self], || {
            let from = self.dtype();
            if from == dtype {
                return Ok(self.with_weak(false));
            }
            if from.size() != dtype.size()
                || [from, dtype].iter().any(|&it| !Domain::Real.contains(it))
            {
                let help = "bitcast between number types of one width, or convert with `cast`";
                return refuse(format!("cannot read the bits of {from} as {dtype}"), help);
            }
            trace::apply(Op::Bitcast(dtype), &[self])
        })
    }

    /// The same values, which derivatives treat as constants: PyTorch's `detach`.
    ///
    /// ```
    /// use traxel::{Tensor, grad};
    ///
    /// let slope = grad(|x: Tensor| x.stop_gradient() * &x)(Tensor::scalar(3f32));
    /// assert_eq!(slope.item::<f32>()?, 3.0);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn stop_gradient(&self) -> Tensor {
        op("stop_gradient", &[self], || match self.value() {
            crate::tensor::Value::Traced(_) => emit(Op::StopGradient, &[self]),
            _ => Ok(self.clone()),
        })
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Tensor {
        tensor.clone()
    }
}

impl From<bool> for Tensor {
    fn from(value: bool) -> Tensor {
        Tensor::scalar(value)
    }
}

/// A weak integer: `i32`, unless the value needs more.
pub(super) fn weak_integer(value: i128) -> Tensor {
    let fits = |dtype: &DType| Scalar::Int(value).cast(*dtype) == Scalar::Int(value);
    let dtype = [DType::I32, DType::I64]
        .into_iter()
        .find(fits)
        .unwrap_or(DType::U64);
    Tensor::weak_scalar(Scalar::Int(value), dtype)
}

macro_rules! weak_scalars {
    ($value:ident => $make:expr, $($type:ty),*) => {$(
        /// A weakly typed scalar, which takes the type of the tensor that it meets.
        impl From<$type> for Tensor {
            fn from($value: $type) -> Tensor {
                $make
            }
        }
    )*};
}

weak_scalars!(v => weak_integer(v as i128), i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
weak_scalars!(v => Tensor::weak_scalar(v.to_scalar(), DType::F32), f32, f64);
weak_scalars!(v => Tensor::weak_scalar(v.to_scalar(), DType::C64), Complex<f32>, Complex<f64>);
