//! The numbers and names of element types in XLA's `PrimitiveType`.

use traxel_base::DType;

/// The `element_type` of a shape that is a tuple.
pub const TUPLE: i32 = 13;

/// Each element type, with its number and its name in HLO's text.
const TYPES: [(DType, i32, &str); 15] = [
    (DType::Bool, 1, "pred"),
    (DType::I8, 2, "s8"),
    (DType::I16, 3, "s16"),
    (DType::I32, 4, "s32"),
    (DType::I64, 5, "s64"),
    (DType::U8, 6, "u8"),
    (DType::U16, 7, "u16"),
    (DType::U32, 8, "u32"),
    (DType::U64, 9, "u64"),
    (DType::F16, 10, "f16"),
    (DType::F32, 11, "f32"),
    (DType::F64, 12, "f64"),
    (DType::C64, 15, "c64"),
    (DType::Bf16, 16, "bf16"),
    (DType::C128, 18, "c128"),
];

fn row(dtype: DType) -> (i32, &'static str) {
    let row = TYPES.into_iter().find(|&(known, ..)| known == dtype);
    let (_, number, name) = row.expect("the table has every element type");
    (number, name)
}

/// XLA's number for an element type.
pub fn primitive_type(dtype: DType) -> i32 {
    row(dtype).0
}

/// The name of an element type in HLO's text, such as `s32`.
pub fn type_name(dtype: DType) -> &'static str {
    row(dtype).1
}

/// The element type that XLA gives this number, if traxel has it.
pub fn dtype_of(primitive_type: i32) -> Option<DType> {
    let (dtype, ..) = TYPES
        .into_iter()
        .find(|&(_, number, _)| number == primitive_type)?;
    Some(dtype)
}
