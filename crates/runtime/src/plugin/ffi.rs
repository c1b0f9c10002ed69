//! The part of PJRT's C API (version 0.81) that the driver calls, under the header's names.
//!
//! It is declared here so that building needs no header and no bindgen. `layout_tests` compares
//! every offset, size and constant with the header that comes with the plugin.

#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::{c_int, c_void};

use crate::DType;

/// A pointer to something that only the plugin looks into.
pub type Handle = *mut c_void;

/// Room for the fields that later versions have added to a struct, whose defaults are zeros. A
/// plugin refuses a struct that is smaller than its own, and accepts a larger one.
pub type Later = [usize; 16];

pub const API_MAJOR: c_int = 0;
pub const NAMED_VALUE_STRING: c_int = 0;
pub const NAMED_VALUE_INT64: c_int = 1;
pub const NAMED_VALUE_INT64_LIST: c_int = 2;
pub const NAMED_VALUE_FLOAT: c_int = 3;
pub const NAMED_VALUE_BOOL: c_int = 4;
pub const IMMUTABLE_ONLY_DURING_CALL: c_int = 0;
pub const IMMUTABLE_UNTIL_TRANSFER_COMPLETES: c_int = 1;
pub const LAYOUT_TILED: c_int = 0;
pub const DEADLINE_EXCEEDED: c_int = 4;
pub const NOT_FOUND: c_int = 5;

/// How a callback makes the `PJRT_Error` that it returns: from a code and a message.
pub type CallbackError = unsafe extern "C" fn(c_int, *const u8, usize) -> Handle;

/// `PJRT_Buffer_Type`, which is not numbered like the types in a module.
pub fn buffer_type(element_type: DType) -> c_int {
    match element_type {
        DType::Bool => 1,
        DType::I8 => 2,
        DType::I16 => 3,
        DType::I32 => 4,
        DType::I64 => 5,
        DType::U8 => 6,
        DType::U16 => 7,
        DType::U32 => 8,
        DType::U64 => 9,
        DType::F16 => 10,
        DType::F32 => 11,
        DType::F64 => 12,
        DType::Bf16 => 13,
        DType::C64 => 14,
        DType::C128 => 15,
        other => unreachable!("PJRT has no {other}"),
    }
}

/// A serialised `HloModuleProto`, into which the result points.
pub fn program(module: &[u8]) -> PJRT_Program {
    let format = "hlo";
    PJRT_Program {
        code: module.as_ptr(),
        code_size: module.len(),
        format: format.as_ptr(),
        format_size: format.len(),
        ..Default::default()
    }
}

/// The start of the plugin's table. The function pointers follow it.
#[repr(C)]
pub struct PJRT_Api {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub pjrt_api_version: PJRT_Api_Version,
}

/// The arguments of one function, which every function takes as a pointer to one struct.
pub trait Call {
    /// The function's place among the table's pointers.
    const SLOT: usize;
}

/// What the compiler made of one declaration.
#[cfg(test)]
pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    /// Each field's name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
    pub slot: Option<usize>,
}

/// Declares structs that start with PJRT's two common fields. `= n` marks a function's arguments.
macro_rules! declare {
    ($($name:ident $(= $slot:literal)? { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                pub struct_size: usize,
                pub extension_start: Handle,
                $(pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, a bool, a nullable pointer or a struct of
                    // those.
                    let zeroed = unsafe { std::mem::zeroed() };
                    Self { struct_size: size_of::<Self>(), ..zeroed }
                }
            }

            $(impl Call for $name {
                const SLOT: usize = $slot;
            })?
        )*

        /// How many functions a plugin's table needs, to hold all that are declared here.
        pub const SLOTS: usize = {
            let mut count = 0;
            $($(if $slot >= count { count = $slot + 1; })?)*
            count
        };

        #[cfg(test)]
        pub fn layouts() -> Vec<Layout> {
            use std::mem::offset_of;
            vec![$(Layout {
                name: stringify!($name),
                size: size_of::<$name>(),
                fields: const {
                    &[$(
                        (stringify!($field), offset_of!($name, $field), size_of::<$type>())
                    ),*]
                },
                slot: None$(.or(Some($slot)))?,
            }),*]
        }
    };
}

declare! {
    PJRT_Api_Version {
        major_version: c_int,
        minor_version: c_int,
    }
    PJRT_NamedValue {
        name: *const u8,
        name_size: usize,
        r#type: c_int,
        int64_value: i64,
        value_size: usize,
    }
    PJRT_Program {
        code: *const u8,
        code_size: usize,
        format: *const u8,
        format_size: usize,
    }
    PJRT_Buffer_MemoryLayout_Tiled {
        minor_to_major: *const i64,
        minor_to_major_size: usize,
        tile_dims: *const i64,
        tile_dim_sizes: *const usize,
        num_tiles: usize,
    }
    PJRT_Buffer_MemoryLayout {
        tiled: PJRT_Buffer_MemoryLayout_Tiled,
        r#type: c_int,
    }
    PJRT_ExecuteOptions {
        send_callbacks: Handle,
        recv_callbacks: Handle,
        num_send_ops: usize,
        num_recv_ops: usize,
        launch_id: c_int,
        non_donatable_input_indices: *const i64,
        num_non_donatable_input_indices: usize,
        context: Handle,
        call_location: *const u8,
        num_tasks: usize,
        task_ids: *mut c_int,
        incarnation_ids: *mut i64,
        later: Later,
    }
    PJRT_KeyValueGetCallback_Args {
        key: *const u8,
        key_size: usize,
        timeout_in_ms: c_int,
        callback_error: *const CallbackError,
        user_arg: Handle,
        value: *const u8,
        value_size: usize,
        value_deleter_callback: Option<extern "C" fn(*const u8)>,
    }
    PJRT_KeyValueTryGetCallback_Args {
        key: *const u8,
        key_size: usize,
        callback_error: *const CallbackError,
        user_arg: Handle,
        value: *const u8,
        value_size: usize,
        value_deleter_callback: Option<extern "C" fn(*const u8)>,
    }
    PJRT_KeyValuePutCallback_Args {
        key: *const u8,
        key_size: usize,
        value: *const u8,
        value_size: usize,
        callback_error: *const CallbackError,
        user_arg: Handle,
    }

    PJRT_Error_Destroy_Args = 0 {
        error: Handle,
    }
    PJRT_Error_Message_Args = 1 {
        error: Handle,
        message: *const u8,
        message_size: usize,
    }
    PJRT_Plugin_Initialize_Args = 3 {}
    PJRT_Event_Destroy_Args = 5 {
        event: Handle,
    }
    PJRT_Event_IsReady_Args = 6 {
        event: Handle,
        is_ready: bool,
    }
    PJRT_Event_Await_Args = 8 {
        event: Handle,
    }
    PJRT_Event_OnReady_Args = 9 {
        event: Handle,
        callback: Option<unsafe extern "C" fn(Handle, Handle)>,
        user_arg: Handle,
    }
    PJRT_Client_Create_Args = 10 {
        create_options: *const PJRT_NamedValue,
        num_options: usize,
        kv_get_callback: Handle,
        kv_get_user_arg: Handle,
        kv_put_callback: Handle,
        kv_put_user_arg: Handle,
        client: Handle,
        kv_try_get_callback: Handle,
        kv_try_get_user_arg: Handle,
    }
    PJRT_Client_Destroy_Args = 11 {
        client: Handle,
    }
    PJRT_Client_PlatformName_Args = 12 {
        client: Handle,
        platform_name: *const u8,
        platform_name_size: usize,
    }
    PJRT_Client_PlatformVersion_Args = 14 {
        client: Handle,
        platform_version: *const u8,
        platform_version_size: usize,
    }
    PJRT_Client_Devices_Args = 15 {
        client: Handle,
        devices: *const Handle,
        num_devices: usize,
    }
    PJRT_Client_AddressableDevices_Args = 16 {
        client: Handle,
        addressable_devices: *const Handle,
        num_addressable_devices: usize,
    }
    PJRT_Client_Compile_Args = 20 {
        client: Handle,
        program: *const PJRT_Program,
        compile_options: *const u8,
        compile_options_size: usize,
        executable: Handle,
    }
    PJRT_Client_BufferFromHostBuffer_Args = 22 {
        client: Handle,
        data: *const u8,
        r#type: c_int,
        dims: *const i64,
        num_dims: usize,
        byte_strides: *const i64,
        num_byte_strides: usize,
        host_buffer_semantics: c_int,
        device: Handle,
        memory: Handle,
        device_layout: *const PJRT_Buffer_MemoryLayout,
        done_with_host_buffer: Handle,
        buffer: Handle,
    }
    PJRT_DeviceDescription_Id_Args = 23 {
        device_description: Handle,
        id: c_int,
    }
    PJRT_DeviceDescription_ProcessIndex_Args = 24 {
        device_description: Handle,
        process_index: c_int,
    }
    PJRT_DeviceDescription_Kind_Args = 26 {
        device_description: Handle,
        device_kind: *const u8,
        device_kind_size: usize,
    }
    PJRT_Device_GetDescription_Args = 29 {
        device: Handle,
        device_description: Handle,
    }
    PJRT_Device_MemoryStats_Args = 34 {
        device: Handle,
        bytes_in_use: i64,
        peak_bytes_in_use: i64,
        peak_bytes_in_use_is_set: bool,
        num_allocs: i64,
        num_allocs_is_set: bool,
        largest_alloc_size: i64,
        largest_alloc_size_is_set: bool,
        bytes_limit: i64,
        bytes_limit_is_set: bool,
        bytes_reserved: i64,
        bytes_reserved_is_set: bool,
        peak_bytes_reserved: i64,
        peak_bytes_reserved_is_set: bool,
        bytes_reservable_limit: i64,
        bytes_reservable_limit_is_set: bool,
        largest_free_block_bytes: i64,
        largest_free_block_bytes_is_set: bool,
        pool_bytes: i64,
        pool_bytes_is_set: bool,
        peak_pool_bytes: i64,
        peak_pool_bytes_is_set: bool,
        later: Later,
    }
    PJRT_Executable_Destroy_Args = 40 {
        executable: Handle,
    }
    PJRT_Executable_NumOutputs_Args = 44 {
        executable: Handle,
        num_outputs: usize,
    }
    PJRT_Executable_OptimizedProgram_Args = 48 {
        executable: Handle,
        program: *mut PJRT_Program,
    }
    PJRT_Executable_Serialize_Args = 49 {
        executable: Handle,
        serialized_bytes: *const u8,
        serialized_bytes_size: usize,
        serialized_executable: Handle,
        serialized_executable_deleter: Option<unsafe extern "C" fn(Handle)>,
    }
    PJRT_LoadedExecutable_Destroy_Args = 50 {
        executable: Handle,
    }
    PJRT_LoadedExecutable_GetExecutable_Args = 51 {
        loaded_executable: Handle,
        executable: Handle,
    }
    PJRT_LoadedExecutable_Execute_Args = 55 {
        executable: Handle,
        options: *mut PJRT_ExecuteOptions,
        argument_lists: *const *const Handle,
        num_devices: usize,
        num_args: usize,
        output_lists: *const *mut Handle,
        device_complete_events: *mut Handle,
        execute_device: Handle,
    }
    PJRT_Executable_DeserializeAndLoad_Args = 56 {
        client: Handle,
        serialized_executable: *const u8,
        serialized_executable_size: usize,
        loaded_executable: Handle,
        overridden_serialized_compile_options: *const u8,
        overridden_serialized_compile_options_size: usize,
        later: Later,
    }
    PJRT_Buffer_Destroy_Args = 58 {
        buffer: Handle,
    }
    PJRT_Buffer_CopyToDevice_Args = 69 {
        buffer: Handle,
        dst_device: Handle,
        dst_buffer: Handle,
    }
    PJRT_Buffer_ToHostBuffer_Args = 70 {
        src: Handle,
        host_layout: *mut PJRT_Buffer_MemoryLayout,
        dst: *mut u8,
        dst_size: usize,
        event: Handle,
    }
    PJRT_Buffer_ReadyEvent_Args = 72 {
        buffer: Handle,
        event: Handle,
    }
    PJRT_Buffer_CopyRawToHost_Args = 100 {
        buffer: Handle,
        dst: *mut u8,
        offset: i64,
        transfer_size: i64,
        event: Handle,
    }
    PJRT_TopologyDescription_Create_Args = 82 {
        topology_name: *const u8,
        topology_name_size: usize,
        create_options: *const PJRT_NamedValue,
        num_options: usize,
        topology: Handle,
    }
    PJRT_TopologyDescription_Destroy_Args = 83 {
        topology: Handle,
    }
    PJRT_Compile_Args = 89 {
        topology: Handle,
        program: *const PJRT_Program,
        compile_options: *const u8,
        compile_options_size: usize,
        client: Handle,
        executable: Handle,
    }
    PJRT_Executable_GetCompiledMemoryStats_Args = 96 {
        executable: Handle,
        generated_code_size_in_bytes: i64,
        argument_size_in_bytes: i64,
        output_size_in_bytes: i64,
        alias_size_in_bytes: i64,
        temp_size_in_bytes: i64,
        host_generated_code_size_in_bytes: i64,
        host_argument_size_in_bytes: i64,
        host_output_size_in_bytes: i64,
        host_alias_size_in_bytes: i64,
        host_temp_size_in_bytes: i64,
        peak_memory_in_bytes: i64,
        later: Later,
    }
}
