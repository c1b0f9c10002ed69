//! Encodes [`CompileOptions`] as the `CompileOptionsProto` that a plugin reads.

use traxel_hlo::{
    CompileOptionsProto, ComputationDevice, DeviceAssignmentProto, ExecutableBuildOptionsProto,
    Message, OptionOverrideProto,
};

use crate::{CompileOptions, OptionValue};

/// `ids` are PJRT's numbers for the devices, host by host.
pub fn encode(options: &CompileOptions, ids: impl Iterator<Item = usize>) -> Vec<u8> {
    let ids = Vec::from_iter(ids.map(|id| id as i64));
    let partitions = if options.free_results.is_some() {
        options.devices.len()
    } else {
        1
    };
    let of_partition = |first| ComputationDevice {
        replica_device_ids: ids
            .iter()
            .copied()
            .skip(first)
            .step_by(partitions)
            .collect(),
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
