//! A module as the text that XLA's parser reads.

use super::names::Numbered;
use super::{Alias, Attribute, Blocks, Id, Labels, Module, Origin, Shape, Tiles};
use super::{direction, fft_type, unspecified};
use crate::sliding::Slide;
use std::fmt::{self, Display, Formatter};
use traxel_hlo::type_name;
use traxel_ir::{DType, Literal, Padding, Range, Solve, show_dims};

pub(super) struct Text<'a> {
    pub module: &'a Module,
    pub sources: bool,
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Module {
            name,
            replicas,
            partitions,
            aliases,
            ..
        } = self.module;
        write!(f, "HloModule {name}")?;
        if !aliases.is_empty() {
            let show = |a: &Alias| format!("{{{}}}: ({}, {{}}, may-alias)", a.result, a.parameter);
            write!(
                f,
                ", input_output_alias={{ {} }}",
                join(aliases.iter().map(show), ", ")
            )?;
        }
        if *replicas > 1 {
            write!(f, ", replica_count={replicas}")?;
        }
        if *partitions > 1 {
            write!(f, ", num_partitions={partitions}")?;
        }
        writeln!(f)?;
        for scope in self.module.numbered() {
            let entry = if scope.is_entry() { "ENTRY " } else { "" };
            writeln!(f, "\n{entry}{} {{", self.module.name_of(scope.callee))?;
            for index in 0..scope.computation.instructions.len() {
                self.instruction(f, &scope, Id(index))?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}

impl Text<'_> {
    fn instruction(&self, f: &mut Formatter<'_>, scope: &Numbered, id: Id) -> fmt::Result {
        let instruction = &scope.computation.instructions[id.0];
        let root = if id.0 == scope.computation.root.0 {
            "ROOT "
        } else {
            ""
        };
        write!(
            f,
            "  {root}{} = {} {}(",
            scope.name(id),
            instruction.shape,
            instruction.opcode
        )?;
        let (inside, attributes) = match &instruction.attributes[..] {
            [
                first @ (Attribute::ParameterNumber(_) | Attribute::Literal(_)),
                rest @ ..,
            ] => (self.attribute(scope, first), rest),
            all => (
                join(instruction.operands.iter().map(|&x| scope.name(x)), ", "),
                all,
            ),
        };
        write!(f, "{inside})")?;
        attributes
            .iter()
            .try_for_each(|a| write!(f, ", {}", self.attribute(scope, a)))?;
        if let Some(origin) = instruction.origin.as_ref().filter(|_| self.sources) {
            write!(f, ", metadata={{{}}}", metadata(origin))?;
        }
        writeln!(f)
    }

    fn attribute(&self, scope: &Numbered, attribute: &Attribute) -> String {
        let name = |callee: &_| self.module.name_of(*callee);
        match attribute {
            Attribute::ParameterNumber(number) => number.to_string(),
            Attribute::Literal(literal) => elements(literal, &literal.ty().shape, 0),
            Attribute::TupleIndex(index) => format!("index={index}"),
            Attribute::IotaDimension(axis) => format!("iota_dimension={axis}"),
            Attribute::Dimensions(axes) => format!("dimensions={}", list(axes)),
            Attribute::Direction(op) => format!("direction={}", direction(*op)),
            Attribute::TotalOrder => "type=TOTALORDER".into(),
            Attribute::Largest(count) => format!("k={count}, largest=true"),
            Attribute::Precision(level) => {
                let name = if *level == 1 { "high" } else { "highest" };
                format!("operand_precision={}", list([name; 2]))
            }
            Attribute::Slice(ranges) => format!("slice={}", list(ranges.iter().map(range))),
            Attribute::DynamicSliceSizes(sizes) => format!("dynamic_slice_sizes={}", list(sizes)),
            Attribute::Padding(padding) => {
                let show = |p: &Padding| format!("{}_{}_{}", p.low, p.high, p.interior);
                format!("padding={}", join(padding.iter().map(show), "x"))
            }
            Attribute::Gather(
                Blocks {
                    window,
                    indexed,
                    row,
                },
                sizes,
            ) => format!(
                "offset_dims={}, collapsed_slice_dims={{}}, start_index_map={}, \
                 index_vector_dim={row}, slice_sizes={}",
                list(window),
                list(indexed),
                list(sizes)
            ),
            Attribute::Scatter(Blocks {
                window,
                indexed,
                row,
            }) => format!(
                "update_window_dims={}, inserted_window_dims={{}}, \
                 scatter_dims_to_operand_dims={}, index_vector_dim={row}",
                list(window),
                list(indexed)
            ),
            Attribute::Stable => "is_stable=true".into(),
            Attribute::Window(slides) => format!("window={{{}}}", window(slides)),
            Attribute::Dot(dot) => {
                let batch = (!dot.batch[0].is_empty()).then_some(("batch", &dot.batch));
                let show = |(kind, [lhs, rhs]): (_, &[_; 2])| {
                    format!(
                        "lhs_{kind}_dims={}, rhs_{kind}_dims={}",
                        list(lhs),
                        list(rhs)
                    )
                };
                join(
                    batch
                        .into_iter()
                        .chain([("contracting", &dot.contract)])
                        .map(show),
                    ", ",
                )
            }
            Attribute::Fft(fft) => {
                format!(
                    "fft_type={}, fft_length={}",
                    fft_type(fft.kind).0,
                    list(&fft.lengths)
                )
            }
            Attribute::Lower => "lower=true".into(),
            &Attribute::Solve(Solve {
                lower,
                unit,
                transposed,
                right,
            }) => format!(
                "left_side={}, lower={lower}, unit_diagonal={unit}, transpose_a={}TRANSPOSE",
                !right,
                if transposed { "" } else { "NO_" }
            ),
            Attribute::DimLabels(labels) => {
                let show = |i: usize, letters| dim_labels(&labels[i], letters);
                let array = ['b', 'f'];
                let window = ['i', 'o'];
                format!(
                    "dim_labels={}_{}->{}",
                    show(0, array),
                    show(1, window),
                    show(2, array)
                )
            }
            Attribute::FeatureGroups(count) => format!("feature_group_count={count}"),
            Attribute::BatchGroups(count) => format!("batch_group_count={count}"),
            Attribute::ToApply(callee) => format!("to_apply={}", name(callee)),
            Attribute::Loop { condition, body } => {
                format!("condition={}, body={}", name(condition), name(body))
            }
            Attribute::Branches(branches) => {
                format!("branch_computations={}", list(branches.iter().map(name)))
            }
            Attribute::ReplicaGroups(groups) => {
                format!("replica_groups={}", list(groups.iter().map(list)))
            }
            Attribute::SourceTargetPairs(pairs) => {
                format!(
                    "source_target_pairs={}",
                    list(pairs.iter().map(|&(a, b)| list([a, b])))
                )
            }
            Attribute::Channel { number, is_global } => {
                let global = if *is_global {
                    ", use_global_device_ids=true"
                } else {
                    ""
                };
                format!("channel_id={number}{global}")
            }
            Attribute::Sharding(tiles) => format!("sharding={}", sharding(tiles)),
            Attribute::Mark { target, free } => {
                let config = unspecified(free).map(|it| format!(", backend_config={}", quote(&it)));
                format!(
                    "custom_call_target={}{}",
                    quote(target),
                    config.unwrap_or_default()
                )
            }
            Attribute::Hints(hints) => {
                let show = |(name, value): &(&str, &str)| format!("{name}={}", quote(value));
                format!("frontend_attributes={}", list(hints.iter().map(show)))
            }
            Attribute::After(earlier) => {
                let names = earlier.iter().map(|&x| scope.name(x));
                format!("control-predecessors={}", list(names))
            }
            Attribute::Overwrites(pairs) => {
                let show = |&(operand, result): &(usize, Option<usize>)| {
                    format!("{}: ({operand}, {{}})", list(result))
                };
                format!(
                    "output_to_operand_aliasing={}",
                    list(pairs.iter().map(show))
                )
            }
            Attribute::Call {
                target,
                operands,
                has_effect,
                config,
            } => format!(
                "custom_call_target={}, operand_layout_constraints={}, \
                 custom_call_has_side_effect={has_effect}, api_version=API_VERSION_{}",
                quote(target),
                list(operands),
                api_version(config.as_deref())
            ),
        }
    }
}

/// Most layouts are left out: the parser's default is row-major.
impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Tuple(shapes) => write!(f, "({})", join(shapes, ", ")),
            Shape::LaidOut(ty, order) => write!(f, "{}{}", Shape::Array(ty.clone()), list(order)),
            Shape::Array(ty) => write!(f, "{}{}", type_name(ty.dtype), show_dims(&ty.shape)),
        }
    }
}

fn join(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    format!("{{{}}}", join(items, ","))
}

/// The end of a custom call's version, and its configuration if it has one.
fn api_version(config: Option<&str>) -> String {
    let Some(config) = config else {
        return "TYPED_FFI".into();
    };
    let config = if config.starts_with('{') {
        config.into()
    } else {
        quote(config)
    };
    format!("STATUS_RETURNING, backend_config={config}")
}

fn sharding(tiles: &Tiles) -> String {
    match tiles {
        Tiles::Replicated => list(["replicated"]),
        Tiles::Manual => list(["manual"]),
        Tiles::Tuple(all) => list(all.iter().map(sharding)),
        Tiles::Grid {
            counts,
            devices,
            has_copies,
        } => {
            let last = if *has_copies {
                " last_tile_dim_replicate"
            } else {
                ""
            };
            format!(
                "{{devices={}{}{last}}}",
                show_dims(counts),
                join(devices, ",")
            )
        }
    }
}

fn range(&Range { start, end, step }: &Range) -> String {
    if step == 1 {
        format!("[{start}:{end}]")
    } else {
        format!("[{start}:{end}:{step}]")
    }
}

fn window(slides: &[Slide]) -> String {
    let field = |name: &str, default: &str, show: fn(&Slide) -> String| {
        let values: Vec<_> = slides.iter().map(show).collect();
        values
            .iter()
            .any(|value| value != default)
            .then(|| format!("{name}={}", values.join("x")))
    };
    let fields = [
        field("size", "", |slide| slide.size.to_string()),
        field("stride", "1", |slide| slide.stride.to_string()),
        field("pad", "0_0", |slide| {
            format!("{}_{}", slide.low, slide.high)
        }),
        field("lhs_dilate", "1", |slide| slide.base_dilation.to_string()),
        field("rhs_dilate", "1", |slide| slide.window_dilation.to_string()),
    ];
    join(fields.into_iter().flatten(), " ")
}

fn dim_labels(Labels { named, spatial }: &Labels, letters: [char; 2]) -> String {
    let mut labels = vec!['?'; spatial.len() + 2];
    let axes = named.iter().zip(letters).chain(spatial.iter().zip('0'..));
    for (&axis, label) in axes {
        labels[axis] = label;
    }
    labels.into_iter().collect()
}

/// The `block`-th subarray of this shape, in nested braces.
fn elements(literal: &Literal, shape: &[usize], block: usize) -> String {
    match shape {
        [size, rest @ ..] => list((0..*size).map(|i| elements(literal, rest, block * size + i))),
        [] if literal.ty().dtype.is_complex() => literal.show(block).to_lowercase(),
        [] if literal.get(block).to_f64().is_nan() => nan(literal, block),
        [] => literal.show(block),
    }
}

/// A NaN with its sign and payload, which a bitcast can read.
fn nan(literal: &Literal, index: usize) -> String {
    let dtype = literal.ty().dtype;
    let bytes = literal.bytes()[index * dtype.size()..][..dtype.size()].iter();
    let bits = bytes
        .rev()
        .fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let mantissa = match dtype {
        DType::Bf16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    };
    let sign = if bits >> (8 * dtype.size() - 1) == 1 {
        "-"
    } else {
        ""
    };
    match bits & ((1 << mantissa) - 1) {
        quiet if quiet == 1 << (mantissa - 1) => format!("{sign}nan"),
        payload => format!("{sign}nan({payload:#x})"),
    }
}

fn metadata(origin: &Origin) -> String {
    let mut text = format!("op_name={}", quote(&origin.op_name()));
    if let Some(location) = origin.source.location {
        text += &format!(
            " source_file={} source_line={}",
            quote(location.file()),
            location.line()
        );
    }
    text
}

/// A string as in C. Escapes are octal, because a hexadecimal one swallows the digits after it.
fn quote(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", join(text.bytes().map(escape), ""))
}
