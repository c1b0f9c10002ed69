//! Facts about a compiled module that each version of XLA stores in a way of its own.

use crate::{
    HloInstructionProto, HloModuleProto, MeshAxesReplicaGroupListProto, ReplicaGroup, ShapeProto,
    TUPLE,
};
use serde::Deserialize;

/// The backend configuration of a `while`, which is JSON.
#[derive(Deserialize)]
struct WhileLoopBackendConfig {
    known_trip_count: KnownTripCount,
}

#[derive(Deserialize)]
struct KnownTripCount {
    /// Protobuf's JSON writes a 64-bit integer as a string, and leaves a zero out.
    n: Option<String>,
}

impl HloModuleProto {
    /// How many turns one of this module's `while` instructions takes, if XLA has counted them.
    pub fn trip_count(&self, instruction: &HloInstructionProto) -> Option<u64> {
        let json = self.backend_config(instruction)?;
        let config: WhileLoopBackendConfig = serde_json::from_slice(json).ok()?;
        config
            .known_trip_count
            .n
            .as_deref()
            .unwrap_or("0")
            .parse()
            .ok()
    }

    fn backend_config<'a>(&'a self, instruction: &'a HloInstructionProto) -> Option<&'a [u8]> {
        let Some(payload) = &instruction.backend_config_payload else {
            return Some(&instruction.backend_config);
        };
        match payload.id {
            Some(id) => Some(self.payloads.get(usize::try_from(id).ok()?)?),
            None => payload.value.as_deref(),
        }
    }
}

impl HloInstructionProto {
    /// How many devices take part in each group of this collective. `None` if it names no groups,
    /// and so spans all devices.
    pub fn group_size(&self) -> Option<usize> {
        let first_size = |groups: &[ReplicaGroup]| Some(groups.first()?.replica_ids.len());
        if let Some(mesh_axes) = &self.mesh_axes_replica_group_list {
            return mesh_axes.group_size();
        }
        let list = self.collective_device_list.as_ref();
        let iota_in_list = list.and_then(|list| list.iota_replica_group_list.as_ref());
        if let Some(iota) = self.iota_collective_device_list.as_ref().or(iota_in_list) {
            return usize::try_from(iota.num_devices_per_group).ok();
        }
        match list {
            Some(list) => first_size(&list.replica_groups),
            None => first_size(&self.replica_groups),
        }
    }

    /// This instruction's number within its computation.
    pub fn local_id(&self) -> u32 {
        local(self.id)
    }

    /// The [`local_id`](Self::local_id) of each operand.
    pub fn local_operand_ids(&self) -> impl Iterator<Item = u32> {
        self.operand_ids.iter().copied().map(local)
    }
}

/// Newer versions of XLA keep the computation's number in the upper half of an id.
fn local(id: i64) -> u32 {
    id as u32
}

impl MeshAxesReplicaGroupListProto {
    fn group_size(&self) -> Option<usize> {
        let mut devices: usize = 1;
        for axis in &self.axes {
            let whole = self
                .mesh
                .as_ref()?
                .axes
                .get(usize::try_from(axis.mesh_axis_index).ok()?)?;
            let size = axis
                .sub_axis_info
                .as_ref()
                .map_or(whole.size, |part| part.size);
            devices = devices.checked_mul(usize::try_from(size).ok()?)?;
        }
        Some(devices)
    }
}

impl ShapeProto {
    /// The arrays in this shape, at any depth of tuples, in order.
    pub fn arrays(&self) -> Vec<&ShapeProto> {
        if self.element_type == TUPLE {
            self.tuple_shapes
                .iter()
                .flat_map(ShapeProto::arrays)
                .collect()
        } else {
            vec![self]
        }
    }

    /// The number of elements in an array of this shape. Saturates.
    pub fn count(&self) -> u64 {
        self.dimensions
            .iter()
            .map(|&size| size.max(0) as u64)
            .fold(1, u64::saturating_mul)
    }
}
