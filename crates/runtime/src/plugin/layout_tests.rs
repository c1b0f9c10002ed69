//! Has a C compiler check the declarations in `ffi` against the plugin's own header.

use std::process::Command;

use super::ffi::{self, Handle, PJRT_Api};
use crate::{DType, Platform};

/// Pairs of a C expression and the value that the Rust side assumes for it.
fn assumptions() -> Vec<(String, usize)> {
    use DType::*;
    let constants = [
        ("PJRT_API_MAJOR", ffi::API_MAJOR),
        (
            "PJRT_Extension_Type_Gpu_Custom_Call",
            super::ffi_extension::GPU_EXTENSION,
        ),
        ("PJRT_NamedValue_kString", ffi::NAMED_VALUE_STRING),
        ("PJRT_NamedValue_kInt64List", ffi::NAMED_VALUE_INT64_LIST),
        ("PJRT_NamedValue_kInt64", ffi::NAMED_VALUE_INT64),
        ("PJRT_NamedValue_kFloat", ffi::NAMED_VALUE_FLOAT),
        ("PJRT_NamedValue_kBool", ffi::NAMED_VALUE_BOOL),
        (
            "PJRT_HostBufferSemantics_kImmutableOnlyDuringCall",
            ffi::IMMUTABLE_ONLY_DURING_CALL,
        ),
        (
            "PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes",
            ffi::IMMUTABLE_UNTIL_TRANSFER_COMPLETES,
        ),
        ("PJRT_Buffer_MemoryLayout_Type_Tiled", ffi::LAYOUT_TILED),
        ("PJRT_Error_Code_DEADLINE_EXCEEDED", ffi::DEADLINE_EXCEEDED),
        ("PJRT_Error_Code_NOT_FOUND", ffi::NOT_FOUND),
    ];
    let mut all = Vec::from(constants.map(|(name, value)| (name.to_owned(), value as usize)));
    let names = "PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 BF16 F32 F64 C64 C128".split(' ');
    for (name, ty) in names.zip([
        Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64, C64, C128,
    ]) {
        all.push((
            format!("PJRT_Buffer_Type_{name}"),
            ffi::buffer_type(ty) as usize,
        ));
    }
    let version = std::mem::offset_of!(PJRT_Api, pjrt_api_version);
    all.push(("offsetof(PJRT_Api, pjrt_api_version)".to_owned(), version));

    for ffi::Layout {
        name,
        size,
        fields,
        slot,
    } in ffi::layouts()
    {
        let (size, fields) = match fields {
            [known @ .., ("later", offset, _)] => (*offset, known),
            _ => (size, fields),
        };
        all.push((format!("sizeof({name})"), size));
        for &(field, offset, size) in fields {
            let field = field.trim_start_matches("r#");
            all.push((format!("offsetof({name}, {field})"), offset));
            all.push((format!("sizeof((({name}*)0)->{field})"), size));
        }
        if let Some(slot) = slot {
            let offset = size_of::<PJRT_Api>() + slot * size_of::<Handle>();
            all.push((
                format!("offsetof(PJRT_Api, {})", name.trim_end_matches("_Args")),
                offset,
            ));
        }
    }
    all
}

#[test]
fn declarations_match_the_header() {
    let plugin = crate::install_plugin(Platform::Cpu).unwrap();
    let mut program = String::from("#include \"pjrt_c_api.h\"\n");
    for (expression, value) in assumptions() {
        program += &format!("_Static_assert({expression} == {value}, \"Rust has {value}\");\n");
    }
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("layouts.c");
    std::fs::write(&source, program).unwrap();

    let mut compiler = Command::new("cc");
    compiler
        .args(["-std=c11", "-fsyntax-only", "-I"])
        .arg(plugin.parent().unwrap())
        .arg(source);
    let output = compiler.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
