//! Encodes [`CompileOptions`] as the `CompileOptionsProto` that a plugin reads.

use std::collections::BTreeMap;

use prost::Message;

use crate::{CompileOptions, OptionValue};

/// `ids` are PJRT's numbers for the devices, host by host.
pub fn encode(options: &CompileOptions, ids: impl Iterator<Item = usize>) -> Vec<u8> {
    let ids = Vec::from_iter(ids.map(|id| id as i64));
    let partitions = if options.free_results.is_some() { options.devices.len() } else { 1 };
    let of_partition = |first| ComputationDevice {
        replica_device_ids: ids.iter().copied().skip(first).step_by(partitions).collect(),
    };
    let overrides = options.xla_options.iter().map(|(name, value)| {
        let mut field = OptionOverrideProto::default();
        match value {
            OptionValue::String(text) => field.string_field = Some(text.clone()),
            OptionValue::Bool(switch) => field.bool_field = Some(*switch),
            OptionValue::Int(number) => field.int_field = Some(*number),
        }
        (name.clone(), field)
    });
    let build = ExecutableBuildOptionsProto {
        // Not set: the assignment says where the program runs.
        device_ordinal: -1,
        num_replicas: (ids.len() / partitions) as i64,
        num_partitions: partitions as i64,
        use_spmd_partitioning: options.free_results.is_some(),
        allow_spmd_sharding_propagation_to_output: options.free_results.clone().unwrap_or_default(),
        device_assignment: Some(DeviceAssignmentProto {
            replica_count: (ids.len() / partitions) as i32,
            computation_count: partitions as i32,
            computation_devices: (0..partitions).map(of_partition).collect(),
        }),
    };
    CompileOptionsProto {
        executable_build_options: Some(build),
        env_option_overrides: overrides.collect(),
    }
    .encode_to_vec()
}

#[derive(Message)]
struct CompileOptionsProto {
    #[prost(message, optional, tag = "3")]
    executable_build_options: Option<ExecutableBuildOptionsProto>,
    #[prost(btree_map = "string, message", tag = "7")]
    env_option_overrides: BTreeMap<String, OptionOverrideProto>,
}

#[derive(Message)]
struct ExecutableBuildOptionsProto {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    num_replicas: i64,
    #[prost(int64, tag = "5")]
    num_partitions: i64,
    #[prost(bool, tag = "6")]
    use_spmd_partitioning: bool,
    #[prost(message, optional, tag = "9")]
    device_assignment: Option<DeviceAssignmentProto>,
    #[prost(bool, repeated, tag = "12")]
    allow_spmd_sharding_propagation_to_output: Vec<bool>,
}

#[derive(Message)]
struct DeviceAssignmentProto {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    computation_count: i32,
    #[prost(message, repeated, tag = "3")]
    computation_devices: Vec<ComputationDevice>,
}

#[derive(Message)]
struct ComputationDevice {
    #[prost(int64, repeated, tag = "1")]
    replica_device_ids: Vec<i64>,
}

/// A `oneof` in XLA, which has the same encoding as optional fields with one of them set.
#[derive(PartialEq, Message)]
struct OptionOverrideProto {
    #[prost(string, optional, tag = "1")]
    string_field: Option<String>,
    #[prost(bool, optional, tag = "2")]
    bool_field: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    int_field: Option<i64>,
}
