//! A module as the `HloModuleProto` that PJRT compiles.

use super::names::Numbered;
use super::{Alias, Attribute, Blocks, Callee, Id, Module, Origin, Shape, Tiles};
use super::{direction, fft_type, unspecified};
use crate::sliding::Slide;
use traxel_hlo::*;
use traxel_ir::{Complex, DType, Literal, Padding, Range};

const MAY_ALIAS: i32 = 1;
const ORIGINAL: i32 = 1;
const STATUS_RETURNING: i32 = 2;
const TYPED_FFI: i32 = 4;

pub(super) fn module(module: &Module) -> HloModuleProto {
    let entry = module.numbered().last().expect("a module has an entry");
    let alias = |alias: &Alias| AliasEntryProto {
        output_shape_index: ints(&[alias.result]),
        parameter_number: alias.parameter as i64,
        kind: MAY_ALIAS,
    };
    let entries = module.aliases.iter().map(alias).collect();
    HloModuleProto {
        name: module.name.clone(),
        entry_computation_name: module.name_of(entry.callee),
        computations: module.numbered().map(|scope| computation(&scope)).collect(),
        host_program_shape: Some(signature(&entry)),
        entry_computation_id: entry.callee.number() as i64,
        input_output_alias: Some(HloInputOutputAliasProto { entries }),
        ..Default::default()
    }
}

fn computation(scope: &Numbered) -> HloComputationProto {
    let ids = (0..scope.computation.instructions.len()).map(Id);
    HloComputationProto {
        name: scope.module.name_of(scope.callee),
        instructions: ids.map(|id| instruction(scope, id)).collect(),
        program_shape: Some(signature(scope)),
        id: scope.callee.number() as i64,
        root_id: scope.number(scope.computation.root) as i64,
    }
}

fn signature(scope: &Numbered) -> ProgramShapeProto {
    let instructions = &scope.computation.instructions;
    let params = instructions
        .iter()
        .enumerate()
        .filter(|(_, x)| x.opcode == "parameter");
    let (parameters, parameter_names) = params
        .map(|(index, param)| (shape(&param.shape), scope.name(Id(index))))
        .unzip();
    let result = Some(shape(&instructions[scope.computation.root.0].shape));
    ProgramShapeProto {
        parameters,
        result,
        parameter_names,
    }
}

fn instruction(scope: &Numbered, id: Id) -> HloInstructionProto {
    let instruction = &scope.computation.instructions[id.0];
    let mut proto = HloInstructionProto {
        name: scope.name(id),
        opcode: instruction.opcode.into(),
        shape: Some(shape(&instruction.shape)),
        metadata: instruction.origin.as_ref().map(metadata),
        id: scope.number(id) as i64,
        operand_ids: instruction
            .operands
            .iter()
            .map(|&x| scope.number(x) as i64)
            .collect(),
        ..Default::default()
    };
    for attribute in instruction.attributes.iter() {
        set(&mut proto, scope, attribute);
    }
    proto
}

fn set(proto: &mut HloInstructionProto, scope: &Numbered, attribute: &Attribute) {
    let callees = |callees: &[Callee]| callees.iter().map(|c| c.number() as i64).collect();
    match attribute {
        Attribute::ParameterNumber(number) => proto.parameter_number = *number as i64,
        Attribute::Literal(value) => proto.literal = Some(literal(value)),
        Attribute::TupleIndex(index) => proto.tuple_index = *index as i64,
        Attribute::IotaDimension(axis) => proto.dimensions = ints(&[*axis]),
        Attribute::Dimensions(axes) => proto.dimensions = ints(axes),
        Attribute::Direction(op) => proto.comparison_direction = direction(*op),
        Attribute::TotalOrder => proto.comparison_type = "TOTALORDER".into(),
        // Newer versions may break ties in any order unless told, and their text is stable by
        // default.
        Attribute::Largest(count) => {
            proto.k = *count as i64;
            proto.largest = true;
            proto.is_stable = true;
        }
        Attribute::Precision(level) => {
            proto.precision_config = Some(PrecisionConfig {
                operand_precision: vec![*level; 2],
            });
        }
        Attribute::Slice(ranges) => proto.slice_dimensions = ranges.iter().map(range).collect(),
        Attribute::DynamicSliceSizes(sizes) => proto.dynamic_slice_sizes = ints(sizes),
        Attribute::Padding(axes) => {
            let dimensions = axes.iter().map(padding).collect();
            proto.padding_config = Some(PaddingConfig { dimensions });
        }
        Attribute::Gather(numbers, sizes) => {
            proto.gather_dimension_numbers = Some(blocks(numbers));
            proto.gather_slice_sizes = ints(sizes);
        }
        Attribute::Scatter(numbers) => proto.scatter_dimension_numbers = Some(blocks(numbers)),
        Attribute::Stable => proto.is_stable = true,
        Attribute::Window(slides) => {
            proto.window = Some(Window {
                dimensions: slides.iter().map(slide).collect(),
            });
        }
        Attribute::Dot(dot) => {
            proto.dot_dimension_numbers = Some(DotDimensionNumbers {
                lhs_contracting_dimensions: ints(&dot.contract[0]),
                rhs_contracting_dimensions: ints(&dot.contract[1]),
                lhs_batch_dimensions: ints(&dot.batch[0]),
                rhs_batch_dimensions: ints(&dot.batch[1]),
            });
        }
        Attribute::Fft(fft) => {
            proto.fft_type = fft_type(fft.kind).1;
            proto.fft_length = ints(&fft.lengths);
        }
        Attribute::Lower => proto.cholesky_options = Some(CholeskyOptions { lower: true }),
        Attribute::Solve(solve) => {
            proto.triangular_solve_options = Some(TriangularSolveOptions {
                left_side: !solve.right,
                lower: solve.lower,
                unit_diagonal: solve.unit,
                transpose_a: 1 + i32::from(solve.transposed),
            });
        }
        Attribute::DimLabels(labels) => {
            let [input, kernel, output] = &**labels;
            proto.convolution_dimension_numbers = Some(ConvolutionDimensionNumbers {
                input_batch_dimension: input.named[0] as i64,
                input_feature_dimension: input.named[1] as i64,
                input_spatial_dimensions: ints(&input.spatial),
                kernel_input_feature_dimension: kernel.named[0] as i64,
                kernel_output_feature_dimension: kernel.named[1] as i64,
                kernel_spatial_dimensions: ints(&kernel.spatial),
                output_batch_dimension: output.named[0] as i64,
                output_feature_dimension: output.named[1] as i64,
                output_spatial_dimensions: ints(&output.spatial),
            });
        }
        Attribute::FeatureGroups(count) => proto.feature_group_count = *count as i64,
        Attribute::BatchGroups(count) => proto.batch_group_count = *count as i64,
        Attribute::ToApply(callee) => proto.called_computation_ids = callees(&[*callee]),
        Attribute::Loop { condition, body } => {
            proto.called_computation_ids = callees(&[*body, *condition]);
        }
        Attribute::Branches(branches) => proto.called_computation_ids = callees(branches),
        Attribute::ReplicaGroups(groups) => {
            let group = |ids: &Vec<usize>| ReplicaGroup {
                replica_ids: ints(ids),
            };
            proto.replica_groups = groups.iter().map(group).collect();
        }
        Attribute::SourceTargetPairs(pairs) => {
            let pair = |&(from, to)| SourceTarget {
                source: from as i64,
                target: to as i64,
            };
            proto.source_target_pairs = pairs.iter().map(pair).collect();
        }
        Attribute::Channel { number, is_global } => {
            proto.channel_id = *number as i64;
            proto.use_global_device_ids = *is_global;
        }
        Attribute::Sharding(tiles) => proto.sharding = Some(sharding(tiles)),
        Attribute::Mark { target, free } => {
            proto.custom_call_target = (*target).into();
            proto.custom_call_api_version = ORIGINAL;
            proto.backend_config = unspecified(free).unwrap_or_default().into_bytes();
        }
        Attribute::Hints(hints) => {
            let map = hints
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect();
            proto.frontend_attributes = Some(FrontendAttributes { map });
        }
        Attribute::After(earlier) => {
            let numbers = earlier.iter().map(|&x| scope.number(x) as i64);
            proto.control_predecessor_ids = numbers.collect();
        }
        Attribute::Overwrites(pairs) => {
            let alias = |&(operand, result): &(usize, Option<usize>)| OutputOperandAliasing {
                output_shape_index: ints(result.as_slice()),
                operand_index: operand as i64,
            };
            proto.output_operand_aliasing = pairs.iter().map(alias).collect();
        }
        Attribute::Call {
            target,
            operands,
            has_effect,
            config,
        } => {
            proto.custom_call_target = (*target).into();
            proto.constrain_layout = true;
            proto.operand_shapes_with_layout = operands.iter().map(shape).collect();
            proto.custom_call_has_side_effect = *has_effect;
            proto.custom_call_api_version = if config.is_some() {
                STATUS_RETURNING
            } else {
                TYPED_FFI
            };
            proto.backend_config = config.clone().unwrap_or_default().into_bytes();
        }
    }
}

fn sharding(tiles: &Tiles) -> OpSharding {
    match tiles {
        Tiles::Replicated => OpSharding::default(),
        Tiles::Manual => OpSharding::manual(),
        Tiles::Tuple(all) => OpSharding::tuple(all.iter().map(sharding).collect()),
        Tiles::Grid {
            counts,
            devices,
            has_copies,
        } => OpSharding::grid(counts, devices, *has_copies),
    }
}

/// The verifier has checked that sizes fit.
fn ints(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

fn range(&Range { start, end, step }: &Range) -> SliceDimensions {
    SliceDimensions {
        start: start as i64,
        limit: end as i64,
        stride: step as i64,
    }
}

fn padding(padding: &Padding) -> PaddingConfigDimension {
    PaddingConfigDimension {
        edge_padding_low: padding.low as i64,
        edge_padding_high: padding.high as i64,
        interior_padding: padding.interior as i64,
    }
}

fn blocks(blocks: &Blocks) -> BlockDimensionNumbers {
    BlockDimensionNumbers {
        window_dims: ints(&blocks.window),
        index_map: ints(&blocks.indexed),
        index_vector_dim: blocks.row as i64,
    }
}

fn slide(slide: &Slide) -> WindowDimension {
    WindowDimension {
        size: slide.size as i64,
        stride: slide.stride as i64,
        padding_low: slide.low,
        padding_high: slide.high,
        window_dilation: slide.window_dilation as i64,
        base_dilation: slide.base_dilation as i64,
    }
}

fn metadata(origin: &Origin) -> OpMetadata {
    let place = origin
        .source
        .location
        .map(|place| (place.file().to_owned(), place.line()));
    let (source_file, source_line) = place.unwrap_or_default();
    OpMetadata {
        op_name: origin.op_name(),
        source_file,
        source_line,
    }
}

fn shape(of: &Shape) -> ShapeProto {
    match of {
        Shape::Tuple(shapes) => {
            let tuple_shapes = shapes.iter().map(shape).collect();
            ShapeProto {
                element_type: TUPLE,
                tuple_shapes,
                ..Default::default()
            }
        }
        Shape::Array(ty) => shape(&Shape::LaidOut(ty.clone(), (0..ty.rank()).rev().collect())),
        Shape::LaidOut(ty, order) => ShapeProto {
            element_type: primitive_type(ty.dtype),
            dimensions: ints(&ty.shape),
            tuple_shapes: Vec::new(),
            layout: Some(LayoutProto {
                minor_to_major: ints(order),
                tail_padding_alignment_in_elements: 1,
            }),
            is_dynamic_dimension: vec![false; ty.rank()],
        },
    }
}

fn parts<T>(numbers: Vec<Complex<T>>) -> Vec<T> {
    numbers.into_iter().flat_map(|z| [z.re, z.im]).collect()
}

fn literal(value: &Literal) -> LiteralProto {
    let shape = Some(shape(&value.ty().clone().into()));
    let mut proto = LiteralProto {
        shape,
        ..Default::default()
    };
    match value.ty().dtype {
        DType::Bool => proto.preds = value.to_vec(),
        DType::I8 => proto.s8s = value.bytes().into(),
        DType::I16 => proto.s16s = value.bytes().into(),
        DType::I32 => proto.s32s = value.to_vec(),
        DType::I64 => proto.s64s = value.to_vec(),
        DType::U8 => proto.u8s = value.bytes().into(),
        DType::U16 => proto.u16s = value.bytes().into(),
        DType::U32 => proto.u32s = value.to_vec(),
        DType::U64 => proto.u64s = value.to_vec(),
        DType::F16 => proto.f16s = value.bytes().into(),
        DType::Bf16 => proto.bf16s = value.bytes().into(),
        DType::F32 => proto.f32s = value.to_vec(),
        DType::F64 => proto.f64s = value.to_vec(),
        DType::C64 => proto.c64s = parts(value.to_vec()),
        DType::C128 => proto.c128s = parts(value.to_vec()),
        dtype => unreachable!("{dtype} has no HLO type"),
    }
    proto
}
