//! Tensors as text, laid out as NumPy lays out its arrays.

use crate::tensor::Value;
use crate::{DType, Tensor};
use std::fmt;
use traxel_ir::{Literal, Scalar};

/// Of an array with more elements than this, only the ends of each axis are shown.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// As NumPy's `print`. A precision, as in `{:.3}`, is the most digits after the point.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.printable() {
            Ok(literal) if self.rank() == 0 && f.precision().is_none() => scalar(&literal),
            Ok(literal) => array(&literal, f.precision(), " ", 0, LINE_WIDTH),
            Err(instead) => instead,
        };
        f.write_str(&text)
    }
}

/// As NumPy's `repr`, always with the type.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const START: &str = "Tensor(";
        match self.printable() {
            Ok(literal) => {
                let body = array(&literal, f.precision(), ", ", START.len(), LINE_WIDTH - 1);
                write!(f, "{START}{body}, {})", self.ty())
            }
            Err(instead) => f.write_str(&instead),
        }
    }
}

impl Tensor {
    /// Its value, or what to say in its place.
    fn printable(&self) -> Result<Literal, String> {
        match self.value() {
            Value::Traced(_) => Err(format!("traced {}", self.ty())),
            Value::Placeholder => Err(format!("placeholder {}", self.ty())),
            _ => self.read().map_err(|error| format!("error: {error}")),
        }
    }
}

fn scalar(literal: &Literal) -> String {
    let dtype = literal.ty().dtype;
    match literal.get(0) {
        Scalar::Complex(re, im) => {
            let [real, imag] = [re, im].map(|x| scalar(&Literal::scalar(dtype.real(), x)));
            let [real, imag] = [&real, &imag].map(|text| text.trim_end_matches(".0"));
            if real == "0" {
                format!("{imag}j")
            } else {
                format!("({real}{}j)", signed(imag))
            }
        }
        Scalar::Float(x) if x.is_finite() => {
            let x = shortest(x, dtype);
            let high = if dtype == DType::F64 {
                1e16
            } else {
                cutoff(dtype)
            };
            if x == 0.0 || (1e-4..high).contains(&x.abs()) {
                return format!("{x}{}", if x.fract() == 0.0 { ".0" } else { "" });
            }
            let (digits, exponent) = split_exponent(&format!("{x:e}"));
            format!("{digits}e{exponent:+03}")
        }
        _ => words(literal, &[0], PRECISION).remove(0).trim().to_owned(),
    }
}

fn array(
    literal: &Literal,
    precision: Option<usize>,
    separator: &str,
    indent: usize,
    width: usize,
) -> String {
    let ty = literal.ty();
    if ty.count() == 0 {
        return "[]".into();
    }
    // `None` stands for the gap.
    let shown = |&size: &usize| -> Vec<Option<usize>> {
        match ty.count() > THRESHOLD && size > 2 * EDGE {
            true => (0..EDGE)
                .map(Some)
                .chain([None])
                .chain((size - EDGE..size).map(Some))
                .collect(),
            false => (0..size).map(Some).collect(),
        }
    };
    let axes: Vec<_> = ty.shape.iter().map(shown).collect();
    let indices = axes
        .iter()
        .zip(&ty.shape)
        .fold(vec![0], |outer, (axis, size)| {
            outer
                .iter()
                .flat_map(|start| axis.iter().flatten().map(move |i| start * size + i))
                .collect()
        });
    let mut words = words(literal, &indices, precision.unwrap_or(PRECISION)).into_iter();
    nest(&axes, &mut words, separator, indent + 1, width)
}

fn nest(
    axes: &[Vec<Option<usize>>],
    words: &mut impl Iterator<Item = String>,
    separator: &str,
    indent: usize,
    width: usize,
) -> String {
    let Some((axis, inner)) = axes.split_first() else {
        return words.next().unwrap_or_default();
    };
    let mut text = String::from("[");
    let mut column = indent;
    for (place, index) in axis.iter().enumerate() {
        let item = index.map_or("...".into(), |_| {
            nest(inner, words, separator, indent + 1, width.saturating_sub(1))
        });
        if place > 0 {
            text += separator;
            column += separator.len();
            if !inner.is_empty() || column + item.len() >= width {
                text.truncate(text.trim_end().len());
                text += &("\n".repeat(inner.len().max(1)) + &" ".repeat(indent));
                column = indent;
            }
        }
        column += item.len();
        text += &item;
    }
    text + "]"
}

/// These elements, all equally wide, with their points in line.
fn words(literal: &Literal, indices: &[usize], precision: usize) -> Vec<String> {
    let dtype = literal.ty().dtype;
    let values = indices.iter().map(|&index| literal.get(index));
    let words: Vec<_> = match dtype {
        DType::Bool => values
            .map(|x| if x.to_f64() == 0.0 { "False" } else { " True" }.into())
            .collect(),
        _ if dtype.is_complex() => {
            let parts = values
                .map(|z| (z.to_complex().re, z.to_complex().im))
                .unzip::<_, _, Vec<_>, Vec<_>>();
            let [real, imag] = [parts.0, parts.1].map(|it| floats(&it, dtype.real(), precision));
            let imag = aligned(Vec::from_iter(imag.iter().map(|text| signed(text))));
            let word = |(real, imag): (&String, String)| {
                let (number, spaces) = imag.split_at(imag.trim_end().len());
                format!("{real}{number}j{spaces}")
            };
            aligned(real).iter().zip(imag).map(word).collect()
        }
        _ if dtype.is_float() => floats(
            &values.map(Scalar::to_f64).collect::<Vec<_>>(),
            dtype,
            precision,
        ),
        _ => indices.iter().map(|&index| literal.show(index)).collect(),
    };
    aligned(words)
}

fn signed(number: &str) -> String {
    format!("{}{number}", if number.starts_with('-') { "" } else { "+" })
}

fn aligned(words: Vec<String>) -> Vec<String> {
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

fn floats(values: &[f64], dtype: DType, precision: usize) -> Vec<String> {
    let sizes = values
        .iter()
        .filter(|x| x.is_finite() && **x != 0.0)
        .map(|x| x.abs());
    let (low, high) = sizes.fold((f64::INFINITY, 0f64), |(low, high), x| {
        (low.min(x), high.max(x))
    });
    let is_scientific = high >= cutoff(dtype) || shortest(low, dtype) < 1e-4 || high / low > 1e3;
    let write = |x: f64, digits: Option<usize>| match (is_scientific, digits) {
        (true, Some(digits)) => format!("{x:.digits$e}"),
        (true, None) => format!("{x:e}"),
        (false, Some(digits)) => format!("{x:.digits$}"),
        (false, None) => format!("{x}"),
    };
    let fraction = |text: &str| {
        split_exponent(text)
            .0
            .split_once('.')
            .map_or(0, |(_, it)| it.trim_end_matches('0').len())
    };
    let texts = values
        .iter()
        .map(|&x| match write(shortest(x, dtype), None) {
            text if fraction(&text) > precision => write(x, Some(precision)),
            text => text,
        });
    let texts: Vec<_> = texts.collect();
    let digits = texts.iter().map(|text| fraction(text)).max().unwrap_or(0);
    let places = texts
        .iter()
        .map(|text| {
            if split_exponent(text).1.abs() > 99 {
                4
            } else {
                3
            }
        })
        .max()
        .unwrap_or(3);
    let align = |(&x, text): (&f64, &String)| {
        if !x.is_finite() {
            return text.to_lowercase();
        }
        // NumPy fills with zeros before an exponent, from the exact value, and otherwise with
        // spaces.
        let (number, exponent) = split_exponent(&if is_scientific {
            write(x, Some(digits))
        } else {
            text.clone()
        });
        let (whole, rest) = number.split_once('.').unwrap_or((&number, ""));
        match is_scientific {
            true => format!("{whole}.{rest}e{exponent:+0places$}"),
            false => format!("{whole}.{:digits$}", rest.trim_end_matches('0')),
        }
    };
    values.iter().zip(&texts).map(align).collect()
}

/// Where a type's whole numbers start to have digits that mean nothing.
fn cutoff(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e8,
        DType::F32 => 1e6,
        _ => 1e3,
    }
}

/// The number with the fewest digits that is `x` once rounded to `dtype`.
fn shortest(x: f64, dtype: DType) -> f64 {
    let mut candidates = (0..17).filter_map(|digits| format!("{x:.digits$e}").parse::<f64>().ok());
    candidates
        .find(|&short| Literal::scalar(dtype, short).get(0).to_f64() == x)
        .unwrap_or(x)
}

fn split_exponent(text: &str) -> (String, i32) {
    let (digits, exponent) = text.split_once('e').unwrap_or((text, ""));
    (digits.into(), exponent.parse().unwrap_or(0))
}
