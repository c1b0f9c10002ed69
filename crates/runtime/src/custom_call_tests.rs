//! Has a C++ compiler check the declarations for custom calls against the headers of xla-rs's XLA.
//! The plugin comes without these headers.

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use super::*;
use crate::plugin::ffi_extension::*;

/// Pairs of a C expression and the value that the Rust side assumes for it.
macro_rules! offsets {
    ($($name:ident { $($field:ident $(= $in_c:literal)?),* })*) => {
        vec![$($({
            let field = [stringify!($field) $(, $in_c)?].last().unwrap().trim_start_matches("r#");
            (format!("offsetof({}, {field})", stringify!($name)), offset_of!($name, $field))
        }),*),*]
    };
}

#[test]
fn declarations_match_the_headers() {
    let mut assumptions = offsets! {
        XLA_FFI_Api_Version { major_version, minor_version }
        XLA_FFI_Metadata { api_version, traits }
        XLA_FFI_Metadata_Extension { r#type = "extension_base.type", metadata }
        XLA_FFI_Error_Create_Args { message, errc }
        XLA_FFI_Api { error_create = "XLA_FFI_Error_Create", stream_get = "XLA_FFI_Stream_Get" }
        XLA_FFI_Api {
            allocate = "XLA_FFI_DeviceMemory_Allocate",
            free = "XLA_FFI_DeviceMemory_Free"
        }
        XLA_FFI_Stream_Get_Args { ctx, stream }
        XLA_FFI_DeviceMemory_Allocate_Args { ctx, size, alignment, data }
        XLA_FFI_DeviceMemory_Free_Args { ctx, size, data }
        XLA_FFI_Buffer { dtype, data, rank, dims }
        XLA_FFI_Args { size, args }
        XLA_FFI_CallFrame { extension_start, api, ctx, args, rets }
        PJRT_Extension_Base { r#type, next }
        PJRT_FFI_Extension { register_handler }
        PJRT_FFI_Register_Handler_Args {
            target_name, target_name_size, handler, platform_name, platform_name_size, traits
        }
    };
    let others = [
        (
            "offsetof(XLA_FFI_Rets, size)",
            offset_of!(XLA_FFI_Args, size),
        ),
        (
            "offsetof(XLA_FFI_Rets, rets)",
            offset_of!(XLA_FFI_Args, args),
        ),
        ("XLA_FFI_Extension_Metadata", METADATA_EXTENSION as usize),
        ("XLA_FFI_Error_Code_ABORTED", ABORTED as usize),
        ("PJRT_Extension_Type_FFI", FFI_EXTENSION as usize),
    ];
    assumptions.extend(others.map(|(expression, value)| (expression.to_owned(), value)));

    let mut program = String::from(
        "#include \"xla/ffi/api/c_api.h\"\n#include \"xla/pjrt/c/pjrt_c_api_ffi_extension.h\"\n",
    );
    for (expression, value) in assumptions {
        program += &format!("static_assert({expression} == {value}, \"Rust has {value}\");\n");
    }
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("layouts.cc");
    std::fs::write(&source, program).unwrap();

    let include = Path::new(env!("XLA_EXTENSION_DIR")).join("include");
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "-w", "-fsyntax-only", "-I"])
        .arg(include)
        .arg(source);
    let output = compiler.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
