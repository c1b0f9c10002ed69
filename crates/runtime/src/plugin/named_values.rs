//! The options that a plugin takes when it makes a client or a topology.

use super::ffi::*;

pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f32),
    List(Vec<i64>),
    Text(String),
}

/// The result points into `options`.
pub fn encode(options: &[(&'static str, Value)]) -> Vec<PJRT_NamedValue> {
    let encode = |(name, value): &(&str, Value)| {
        // The value is a union, whose narrower members are the low bytes on every system with a
        // plugin.
        let (r#type, int64_value, value_size) = match value {
            Value::Bool(switch) => (NAMED_VALUE_BOOL, i64::from(*switch), 1),
            Value::Int(number) => (NAMED_VALUE_INT64, *number, 1),
            Value::Float(number) => (NAMED_VALUE_FLOAT, number.to_bits().into(), 1),
            Value::List(list) => (NAMED_VALUE_INT64_LIST, list.as_ptr() as i64, list.len()),
            Value::Text(text) => (NAMED_VALUE_STRING, text.as_ptr() as i64, text.len()),
        };
        let (name, name_size) = (name.as_ptr(), name.len());
        PJRT_NamedValue {
            name,
            name_size,
            r#type,
            int64_value,
            value_size,
            ..Default::default()
        }
    };
    options.iter().map(encode).collect()
}
