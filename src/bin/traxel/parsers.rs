//! Parsers for flags' values, whose messages say what is expected.

use std::str::FromStr;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use traxel::layers::Quantization;
use traxel::models::Layout;
use traxel::trainer::{Loss, Mode, RateSchedule, VariableUpdate};
use traxel::{DType, Precision};

type Parsed<T> = Result<T, &'static str>;

fn number<T: FromStr>(text: &str, is_valid: fn(&T) -> bool, expected: &'static str) -> Parsed<T> {
    text.parse().ok().filter(is_valid).ok_or(expected)
}

pub fn whole<T: FromStr>(text: &str) -> Parsed<T> {
    number(
        text,
        |_| true,
        "expected a whole number, from 0 to 2^64 - 1",
    )
}

pub fn positive(text: &str) -> Parsed<usize> {
    number(text, |&count| count > 0, "expected a whole number above 0")
}

/// A size of which already this much is more than any machine holds.
pub fn up_to<const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = positive(text)?;
    if count <= MOST {
        Ok(count)
    } else {
        Err(format!("expected at most {MOST}"))
    }
}

/// In f64, so that what is worked out from it is what the digits say.
pub fn rate(text: &str) -> Parsed<f64> {
    let is_valid = |&rate: &f64| rate as f32 > 0.0 && (rate as f32).is_finite();
    number(
        text,
        is_valid,
        "expected a finite number above 0, in the range of f32",
    )
}

pub fn at_least_0(text: &str) -> Parsed<f64> {
    number(
        text,
        |&x| x >= 0.0 && (x as f32).is_finite(),
        "expected a finite number that is at least 0",
    )
}

pub fn momentum(text: &str) -> Parsed<f32> {
    let expected = "expected a number that is at least 0 and below 1, as an f32";
    number(text, |momentum| (0.0..1.0).contains(momentum), expected)
}

pub fn fraction(text: &str) -> Parsed<f64> {
    number(
        text,
        |&share| share > 0.0 && share < 1.0,
        "expected a number between 0 and 1",
    )
}

pub fn share(text: &str) -> Parsed<f64> {
    let expected = "expected a number above 0 and at most 1";
    number(text, |&share| share > 0.0 && share <= 1.0, expected)
}

/// A parser for one of the library's enums, by the names of its values.
pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(|typed| {
        choices
            .iter()
            .find(|(name, _)| *name == typed)
            .map(|&(_, value)| value)
            .ok_or("not a choice")
    })
}

/// What the user types for one of the command's own enums.
pub fn name_of(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

/// The same for one of the library's enums.
pub fn name_in<T: PartialEq>(choices: &[(&str, T)], value: T) -> String {
    choices
        .iter()
        .find(|(_, choice)| *choice == value)
        .map_or("", |&(name, _)| name)
        .to_owned()
}

pub const DTYPES: &[(&str, DType)] = &[
    ("f32", DType::F32),
    ("f16", DType::F16),
    ("bf16", DType::Bf16),
];
pub const QUANTIZATIONS: &[(&str, Quantization)] = &[
    ("int8", Quantization::Int8),
    ("int6", Quantization::Int6),
    ("int5", Quantization::Int5),
    ("int4", Quantization::Int4),
];
pub const LAYOUTS: &[(&str, Layout)] = &[("nchw", Layout::Nchw), ("nhwc", Layout::Nhwc)];
pub const MODES: &[(&str, Mode)] = &[
    ("scan", Mode::Scan),
    ("jit", Mode::Jit),
    ("eager", Mode::Eager),
];
pub const LOSSES: &[(&str, Loss)] = &[
    ("xent", Loss::CrossEntropy),
    ("xent-per-class", Loss::CrossEntropyPerClass),
    ("mse", Loss::MeanSquare),
];
pub const SCHEDULES: &[(&str, RateSchedule)] = &[
    ("constant", RateSchedule::Constant),
    ("step", RateSchedule::Step),
    ("one-cycle", RateSchedule::OneCycle),
];
pub const UPDATES: &[(&str, VariableUpdate)] = &[
    ("replicated", VariableUpdate::Replicated),
    ("parameter-server", VariableUpdate::ParameterServer),
    ("sharded", VariableUpdate::Sharded),
    ("fully-sharded", VariableUpdate::FullySharded),
];
pub const PRECISIONS: &[(&str, Precision)] = &[
    ("f32", Precision::F32),
    ("tf32", Precision::Tf32),
    ("bf16", Precision::Bf16),
];
