//! Reads what `scripts/jax_cases/write_expected.py` recorded, and compares tensors with it.

use traxel::{DType, Tensor};

/// One set of inputs to a function, and JAX's answers.
#[derive(Default)]
pub struct Recorded {
    pub name: &'static str,
    /// Whether floats must match to the bit.
    pub exact: bool,
    /// Whether no derivatives were recorded.
    pub values_only: bool,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// One for each float input.
    pub gradients: Vec<Tensor>,
    /// One for each float output. This and the rest are there only for a row of the table.
    pub tangents: Vec<Tensor>,
    pub second_inputs: Vec<Tensor>,
    pub second_outputs: Vec<Tensor>,
    /// The transforms, `jvp` or `grad`, for which JAX raised an error.
    pub refused: Vec<&'static str>,
}

pub fn parse(text: &'static str) -> Vec<Recorded> {
    text.split("\n\n").skip(1).map(parse_case).collect()
}

fn parse_case(block: &'static str) -> Recorded {
    let mut case = Recorded::default();
    for line in block.lines() {
        let (role, rest) = line.split_once(' ').unwrap_or((line, ""));
        match role {
            "case" => case.name = rest,
            "exact" => case.exact = true,
            "values" => case.values_only = true,
            "refused" => case.refused.push(rest),
            "in" => case.inputs.push(parse_array(rest)),
            "out" => case.outputs.push(parse_array(rest)),
            "grad" => case.gradients.push(parse_array(rest)),
            "jvp" => case.tangents.push(parse_array(rest)),
            "in2" => case.second_inputs.push(parse_array(rest)),
            "out2" => case.second_outputs.push(parse_array(rest)),
            _ => panic!("unknown line `{line}`"),
        }
    }
    case
}

/// From text such as `f32[2,1] 0.5 nan`.
fn parse_array(text: &str) -> Tensor {
    let (name, rest) = text.split_once('[').unwrap();
    let (sizes, elements) = rest.split_once(']').unwrap();
    let dtype = *DType::ALL
        .iter()
        .find(|dtype| dtype.to_string() == name)
        .unwrap();
    let shape: Vec<usize> = sizes
        .split_terminator(',')
        .map(|size| size.parse().unwrap())
        .collect();
    let elements = elements.split_whitespace();
    let bytes: Vec<u8> = match dtype {
        _ if dtype.is_inexact() => elements
            .flat_map(|x| float_bytes(x.parse().unwrap(), dtype.real()))
            .collect(),
        _ => {
            let bytes = |x: &str| x.parse::<i128>().unwrap().to_le_bytes();
            elements
                .flat_map(|x| bytes(x).into_iter().take(dtype.size()))
                .collect()
        }
    };
    Tensor::from_bytes(bytes, shape, dtype)
}

/// A scalar is cast on the host, so this compiles nothing.
pub fn float_bytes(value: f64, dtype: DType) -> Vec<u8> {
    Tensor::scalar(value).cast(dtype).to_bytes().unwrap()
}

/// The relative error that rounding explains. A GPU gets no more: docs/gpu.md says why.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 4e-3,
        _ => 3e-2,
    }
}

/// Each element, or both parts of each complex one.
pub fn parts(x: &Tensor) -> traxel::Result<Vec<f64>> {
    Tensor::from_bytes(
        x.to_bytes()?,
        [x.size() * x.dtype().size() / x.dtype().real().size()],
        x.dtype().real(),
    )
    .to_vec()
}

fn agree(actual: &Tensor, expected: &Tensor, exact: bool) -> traxel::Result<bool> {
    actual.wait()?;
    if actual.dtype() != expected.dtype() || actual.shape() != expected.shape() {
        return Ok(false);
    }
    if exact || !expected.dtype().is_inexact() {
        return Ok(actual.to_bytes()? == expected.to_bytes()?);
    }
    let tolerance = tolerance(expected.dtype().real());
    let actual = parts(actual)?;
    let expected = parts(expected)?;
    // A small element may be the difference of ordinary ones, and carries their rounding.
    let largest = expected
        .iter()
        .filter(|x| x.is_finite())
        .fold(0f64, |most, x| most.max(x.abs()));
    let floor = 0.2 * largest.min(1.0);
    Ok(actual
        .iter()
        .zip(&expected)
        .all(|(a, e)| match e.is_finite() {
            true => (a - e).abs() <= tolerance * (e.abs() + floor),
            false => a == e || (a.is_nan() && e.is_nan()),
        }))
}

impl Recorded {
    /// A report if the tensors, which are its `what`, differ from JAX's in type or value.
    pub fn compare(&self, what: &str, actual: &[Tensor], expected: &[Tensor]) -> Option<String> {
        let differs = |(a, e): &(&Tensor, &Tensor)| !agree(a, e, self.exact).unwrap_or(false);
        let (actual, expected) = match actual.iter().zip(expected).find(differs) {
            _ if actual.len() != expected.len() => (format!("{actual:?}"), format!("{expected:?}")),
            Some((actual, expected)) => (actual.to_string(), expected.to_string()),
            None => return None,
        };
        let Recorded { name, inputs, .. } = self;
        Some(format!(
            "`{name}`, {what}\n  inputs {inputs:?}\n  traxel {actual}\n  JAX    {expected}"
        ))
    }
}

#[test]
fn the_comparison_sees_types_shapes_values_and_nans() {
    let expected = parse_array("f32[2] 1 nan");
    let agrees = |text, exact| agree(&parse_array(text), &expected, exact).unwrap();
    assert!(agrees("f32[2] 1.000001 nan", false));
    assert!(!agrees("f32[2] 1.000001 nan", true));
    for wrong in [
        "f64[2] 1 nan",
        "f32[1,2] 1 nan",
        "f32[2] 1.0001 nan",
        "f32[2] 1 inf",
        "f32[2] nan nan",
    ] {
        assert!(!agrees(wrong, false), "{wrong}");
    }
}
