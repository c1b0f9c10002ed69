//! Has a C++ compiler check the declarations for custom calls against the headers of xla-rs's XLA.
//! The plugin comes without these headers.

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use super::*;
use crate::plugin::ffi_extension::*;
use crate::plugin::partitioner::*;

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
        XLA_FFI_Api { allocate = "XLA_FFI_DeviceMemory_Allocate", free = "XLA_FFI_DeviceMemory_Free" }
        XLA_FFI_Stream_Get_Args { ctx, stream }
        XLA_FFI_DeviceMemory_Allocate_Args { ctx, size, alignment, data }
        XLA_FFI_DeviceMemory_Free_Args { ctx, size, data }
        JAX_CustomCallPartitioner_string { data, size }
        JAX_CustomCallPartitioner_aval { shape, has_sharding, sharding }
        JAX_CustomCallPartitioner_version_and_error { data, cleanup_fn, has_error, code, error_msg }
        JAX_CustomCallPartitioner_Partition_Args {
            num_args, op_args, op_result, backend_config, mlir_module, args_sharding, result_sharding
        }
        JAX_CustomCallPartitioner_InferShardingFromOperands_Args {
            num_args, op_args, result_shape, backend_config, has_result_sharding, result_sharding
        }
        JAX_CustomCallPartitioner_Callbacks {
            dtor, partition, infer_sharding, propagate_user_sharding,
            can_side_effecting_have_replicated_sharding
        }
        PJRT_Register_Custom_Partitioner_Args { name, name_size, callbacks }
        PJRT_Custom_Partitioner_Extension { register_custom_partitioner }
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
        ("offsetof(XLA_FFI_Rets, size)", offset_of!(XLA_FFI_Args, size)),
        ("offsetof(XLA_FFI_Rets, rets)", offset_of!(XLA_FFI_Args, args)),
        ("XLA_FFI_Extension_Metadata", METADATA_EXTENSION as usize),
        ("XLA_FFI_Error_Code_ABORTED", ABORTED as usize),
        ("PJRT_Extension_Type_FFI", FFI_EXTENSION as usize),
        ("PJRT_Extension_Type_Custom_Partitioner", PARTITIONER_EXTENSION as usize),
    ];
    assumptions.extend(others.map(|(expression, value)| (expression.to_owned(), value)));

    let mut program = String::from(
        "#include \"xla/ffi/api/c_api.h\"\n#include \"xla/pjrt/c/pjrt_c_api_ffi_extension.h\"\n",
    );
    program += "#include \"xla/pjrt/c/pjrt_c_api_custom_partitioner_extension.h\"\n";
    for (expression, value) in assumptions {
        program += &format!("static_assert({expression} == {value}, \"Rust has {value}\");\n");
    }
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("layouts.cc");
    std::fs::write(&source, program).unwrap();

    let include = Path::new(env!("XLA_EXTENSION_DIR")).join("include");
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-w", "-fsyntax-only", "-I"]).arg(include).arg(source);
    let output = compiler.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
