//! Ops on each element: arithmetic, comparisons, activations and casts.

use super::{Op, binary, op, unary, values};
use crate::call::{Call, if_known, required, widely};
use traxel_base::{DType, Result};
use traxel_tracer::{Tensor, nn};

/// A whole power up to this is multiplied out, which is exact and has a derivative at 0.
const MOST_MULTIPLIED: f64 = 16.0;

pub fn ops() -> Vec<Op> {
    let families = [functions(), operators(), activations()];
    families.into_iter().flatten().collect()
}

fn functions() -> Vec<Op> {
    vec![
        unary("Abs(x)", Tensor::abs),
        unary("Acos(x)", Tensor::acos),
        unary("Acosh(x)", Tensor::acosh),
        unary("Asin(x)", Tensor::asin),
        unary("Asinh(x)", Tensor::asinh),
        unary("Atan(x)", Tensor::atan),
        unary("Atanh(x)", Tensor::atanh),
        unary("BitwiseNot(x)", |x| !x),
        unary("Ceil(x)", Tensor::ceil),
        unary("Cos(x)", Tensor::cos),
        unary("Cosh(x)", Tensor::cosh),
        unary("Erf(x)", |x| x.erf().cast(x.dtype())),
        unary("Exp(x)", Tensor::exp),
        unary("Expm1(x)", Tensor::expm1),
        unary("Floor(x)", Tensor::floor),
        unary("IsNaN(x)", Tensor::is_nan),
        unary("Log(x)", Tensor::log),
        unary("Log1p(x)", Tensor::log1p),
        unary("Neg(x)", |x| -x),
        unary("Not(x)", Tensor::logical_not),
        unary("Reciprocal(x)", Tensor::reciprocal),
        unary("Round(x)", Tensor::round),
        unary("Sign(x)", Tensor::sign),
        unary("Sin(x)", Tensor::sin),
        unary("Sinh(x)", Tensor::sinh),
        unary("Sqrt(x)", Tensor::sqrt),
        unary("Tan(x)", Tensor::tan),
        unary("Tanh(x)", Tensor::tanh),
        op("IsInf(x; detect_negative, detect_positive)", is_infinite),
        op("Cast(x; to, saturate, round_mode)", |n| {
            Ok(cast(n.input(0)?, required(n.dtype("to")?, "to")?))
        }),
        op("BitCast(x; to)", bit_cast),
        binary("CastLike(x, ~like; saturate, round_mode)", |x, like| {
            cast(x, like.dtype())
        }),
        values("Identity(x)", |n| Ok(vec![n.value(0).clone()])),
    ]
}

fn operators() -> Vec<Op> {
    vec![
        binary("Add(a, b)", |a, b| a + b),
        binary("Sub(a, b)", |a, b| a - b),
        binary("Mul(a, b)", |a, b| a * b),
        binary("Div(a, b)", divide),
        binary("Pow(x, y)", power),
        binary("And(a, b)", |a, b| a.logical_and(b)),
        binary("Or(a, b)", |a, b| a.logical_or(b)),
        binary("Xor(a, b)", |a, b| a.logical_xor(b)),
        binary("BitwiseAnd(a, b)", |a, b| a & b),
        binary("BitwiseOr(a, b)", |a, b| a | b),
        binary("BitwiseXor(a, b)", |a, b| a ^ b),
        binary("Equal(a, b)", |a, b| a.equal(b)),
        binary("Greater(a, b)", |a, b| a.greater(b)),
        binary("GreaterOrEqual(a, b)", |a, b| a.greater_equal(b)),
        binary("Less(a, b)", |a, b| a.less(b)),
        binary("LessOrEqual(a, b)", |a, b| a.less_equal(b)),
        op("BitShift(x, y; direction)", shift),
        op("Mod(a, b; fmod)", remainder),
        op("Clip(x, min, max; min, max)", clip),
        op("Max(x...)", |n| fold(n, |a, b| a.maximum(b))),
        op("Min(x...)", |n| fold(n, |a, b| a.minimum(b))),
        op("Sum(x...)", |n| fold(n, |a, b| a + b)),
        op(
            "Mean(x...)",
            |n| Ok(fold(n, |a, b| a + b)? / n.inputs.len()),
        ),
        op("Where(condition, x, y)", |n| {
            Ok(n.input(0)?.select(n.input(1)?, n.input(2)?))
        }),
    ]
}

fn activations() -> Vec<Op> {
    vec![
        unary("HardSwish(x)", nn::hard_silu),
        unary("Mish(x)", nn::mish),
        unary("Relu(x)", nn::relu),
        unary("Sigmoid(x)", nn::sigmoid),
        unary("Softplus(x)", nn::softplus),
        unary("Softsign(x)", nn::soft_sign),
        binary("PRelu(x, slope)", |x, slope| x.less(0).select(x * slope, x)),
        op("Celu(x; alpha)", |n| {
            Ok(nn::celu(n.input(0)?, n.float_or("alpha", 1.0)?))
        }),
        op("Elu(x; alpha)", own_activation),
        op("HardSigmoid(x; alpha, beta)", own_activation),
        op("LeakyRelu(x; alpha)", own_activation),
        op("ThresholdedRelu(x; alpha)", own_activation),
        op("Gelu(x; approximate)", |n| Ok(gelu(n)?(n.input(0)?))),
        op("GeGLU(a, b; approximate)", |n| gated(n, gelu(n)?)),
        op("Selu(x; alpha, gamma)", selu),
        op("Shrink(x; bias, lambd)", shrink),
        op("Swish(x; alpha)", |n| {
            Ok(swish(n.input(0)?, n.float_or("alpha", 1.0)?))
        }),
        op("SwiGLU(a, b; alpha)", |n| {
            let alpha = n.float_or("alpha", 1.0)?;
            gated(n, |gate| swish(gate, alpha))
        }),
    ]
}

/// An activation that another op names, such as a recurrent or a fused one.
pub fn activation(name: &str, x: &Tensor, alpha: Option<f64>, beta: Option<f64>) -> Result<Tensor> {
    Ok(match &*name.to_lowercase() {
        "affine" => x * alpha.unwrap_or(1.0) + beta.unwrap_or(0.0),
        "clip" => clipped(x, alpha.map(Tensor::from), beta.map(Tensor::from)),
        "elu" => nn::elu(x, alpha.unwrap_or(1.0)),
        "hardsigmoid" => {
            let line = x * alpha.unwrap_or(0.2) + beta.unwrap_or(0.5);
            clipped(&line, Some(0.into()), Some(1.into()))
        }
        "leakyrelu" => nn::leaky_relu(x, alpha.unwrap_or(0.01)),
        "relu" => nn::relu(x),
        "scaledtanh" => (x * beta.unwrap_or(1.0)).tanh() * alpha.unwrap_or(1.0),
        "sigmoid" => nn::sigmoid(x),
        "softplus" => nn::softplus(x),
        "softsign" => nn::soft_sign(x),
        "tanh" => x.tanh(),
        "thresholdedrelu" => x.greater(alpha.unwrap_or(1.0)).select(x, 0),
        _ => {
            let name = crate::file::shown(name);
            return crate::call::refuse(format!("there is no activation `{name}`"));
        }
    })
}

fn own_activation(n: &Call) -> Result<Tensor> {
    let name = n.node.op.name;
    activation(name, n.input(0)?, n.float("alpha")?, n.float("beta")?)
}

fn fold(n: &Call, combine: fn(&Tensor, &Tensor) -> Tensor) -> Result<Tensor> {
    let first = n.input(0)?.clone();
    Ok(n.tensors()?[1..].iter().fold(first, |a, b| combine(&a, b)))
}

fn is_infinite(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let negative = x.equal(f64::NEG_INFINITY) & (n.int_or("detect_negative", 1)? != 0);
    let positive = x.equal(f64::INFINITY) & (n.int_or("detect_positive", 1)? != 0);
    Ok(negative | positive)
}

/// A float that is too large for a narrow integer wraps, as in ONNX Runtime and PyTorch.
fn cast(x: &Tensor, to: DType) -> Tensor {
    match x.dtype().is_float() && to.is_integer() && to.size() < 4 {
        true => x.cast(DType::I32).cast(to),
        false => x.cast(to),
    }
}

fn bit_cast(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    Ok(match (x.dtype(), required(n.dtype("to")?, "to")?) {
        (DType::Bool, to) => x.cast(DType::U8).bitcast(to),
        (_, DType::Bool) => x.bitcast(DType::U8).cast(DType::Bool),
        (_, to) => x.bitcast(to),
    })
}

/// A quotient of integers is truncated.
fn divide(a: &Tensor, b: &Tensor) -> Tensor {
    match a.dtype().is_inexact() {
        true => a / b,
        false => (a - a.fmod(b)).floor_divide(b),
    }
}

/// The result has the base's type, whatever the exponent's is.
fn power(x: &Tensor, y: &Tensor) -> Tensor {
    if !x.dtype().is_inexact() {
        let exact = if y.dtype().is_inexact() {
            DType::F64
        } else {
            DType::I64
        };
        return x.cast(exact).pow(y.cast(exact)).cast(x.dtype());
    }
    if y.rank() <= x.rank()
        && let Some(&[exponent]) = if_known::<f64>(y).as_deref()
        && exponent.fract() == 0.0
        && exponent.abs() <= MOST_MULTIPLIED
    {
        return x.pow(exponent as i32);
    }
    x.pow(y).cast(x.dtype())
}

fn shift(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let count = n.input(1)?;
    Ok(match n.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => x << count,
        _ => x >> count,
    })
}

fn remainder(n: &Call) -> Result<Tensor> {
    let a = n.input(0)?;
    let b = n.input(1)?;
    if n.flag("fmod")? {
        return Ok(a.fmod(b));
    }
    let rest = a % b;
    if !rest.dtype().is_float() {
        return Ok(rest);
    }
    // A zero has the divisor's sign too.
    let zero = b.less(0).select(-0.0, 0.0);
    Ok(rest.equal(0).select(zero, rest))
}

fn clip(n: &Call) -> Result<Tensor> {
    let limit = |position, name| -> Result<_> {
        let attribute = n.float(name)?.map(Tensor::from);
        let input = n.optional(position)?.map(|it| it.reshape([0usize; 0]));
        Ok(input.or(attribute))
    };
    Ok(clipped(n.input(0)?, limit(1, "min")?, limit(2, "max")?))
}

/// At a limit the derivative is 1, as in PyTorch.
fn clipped(x: &Tensor, low: Option<Tensor>, high: Option<Tensor>) -> Tensor {
    let mut y = x.clone();
    if let Some(low) = low {
        y = y.less(&low).select(low, &y);
    }
    if let Some(high) = high {
        y = y.greater(&high).select(high, &y);
    }
    y
}

fn gelu(n: &Call) -> Result<fn(&Tensor) -> Tensor> {
    Ok(match n.choice("approximate", &["none", "tanh"])? {
        "none" => nn::gelu_exact,
        _ => nn::gelu,
    })
}

fn gated(n: &Call, activation: impl Fn(&Tensor) -> Tensor) -> Result<Tensor> {
    let linear = n.input(1)?;
    Ok(widely(n.input(0)?, |gate| activation(gate) * linear))
}

pub fn swish(x: &Tensor, alpha: f64) -> Tensor {
    widely(x, |x| x * nn::sigmoid(&(x * alpha)))
}

fn selu(n: &Call) -> Result<Tensor> {
    let alpha = n.float_or("alpha", 1.673_263_192_176_818_8)?;
    let gamma = n.float_or("gamma", 1.050_701_022_148_132_3)?;
    Ok(nn::elu(n.input(0)?, alpha) * gamma)
}

fn shrink(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let bias = n.float_or("bias", 0.0)?;
    let limit = n.float_or("lambd", 0.5)?;
    let above = x.greater(limit).select(x - bias, 0);
    Ok(x.less(-limit).select(x + bias, above).cast(x.dtype()))
}
