//! Which block of an array each device has, as XLA writes it.

use prost::Message;

const REPLICATED: i32 = 0;
const TUPLE: i32 = 2;
const TILED: i32 = 3;
const MANUAL: i32 = 4;

/// How an array lies among the devices. By default each has all of it.
#[derive(Clone, PartialEq, Message)]
pub struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    /// The blocks along each axis. Any more axes are those of copies.
    #[prost(uint64, repeated, tag = "3")]
    tile_assignment_dimensions: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    tile_assignment_devices: Vec<u64>,
    #[prost(message, repeated, tag = "5")]
    pub tuple_shardings: Vec<OpSharding>,
    #[prost(bool, tag = "6")]
    replicate_on_last_tile_dim: bool,
    /// In place of a list of devices: all of them in order, in this shape, and then transposed.
    #[prost(uint64, repeated, tag = "9")]
    iota_reshape_dims: Vec<u64>,
    #[prost(uint32, repeated, tag = "10")]
    iota_transpose_perm: Vec<u32>,
}

/// The indices of the element at this place in row-major order.
fn indices(mut place: u64, shape: &[u64]) -> Vec<u64> {
    let mut indices = vec![0; shape.len()];
    for (index, &size) in indices.iter_mut().zip(shape).rev() {
        *index = place % size.max(1);
        place /= size.max(1);
    }
    indices
}

impl OpSharding {
    /// Each device has an array of its own.
    pub fn manual() -> Self {
        Self {
            kind: MANUAL,
            ..Self::default()
        }
    }

    /// So many blocks along each axis. `devices` have them in row-major order, with each block's
    /// copies together.
    pub fn tiled(counts: &[usize], devices: &[usize]) -> Self {
        let blocks: usize = counts.iter().product();
        if blocks == 1 {
            return Self::default();
        }
        let copies = Some(devices.len() / blocks).filter(|&copies| copies > 1);
        let grid = Vec::from_iter(counts.iter().copied().chain(copies));
        Self::grid(&grid, devices, copies.is_some())
    }

    /// `devices` as an array of this shape. If it `has_copies`, they lie along its last axis.
    pub fn grid(shape: &[usize], devices: &[usize], has_copies: bool) -> Self {
        Self {
            kind: TILED,
            tile_assignment_dimensions: shape.iter().map(|&count| count as u64).collect(),
            tile_assignment_devices: devices.iter().map(|&device| device as u64).collect(),
            replicate_on_last_tile_dim: has_copies,
            ..Self::default()
        }
    }

    /// The sharding of a tuple, from those of its elements.
    pub fn tuple(tuple_shardings: Vec<Self>) -> Self {
        Self {
            kind: TUPLE,
            tuple_shardings,
            ..Self::default()
        }
    }

    /// The number of blocks along each axis. Empty unless the array is cut.
    pub fn counts(&self) -> &[u64] {
        &self.tile_assignment_dimensions
    }

    /// For each of `count` devices, its block's index along each of `rank` axes.
    pub fn blocks(&self, rank: usize, count: usize) -> Option<Vec<Vec<usize>>> {
        let mut blocks = vec![vec![0; rank]; count];
        if self.kind != TILED {
            return (self.kind == REPLICATED).then_some(blocks);
        }
        for place in 0..count as u64 {
            let indices = indices(place, self.counts());
            let block = indices
                .get(..rank)?
                .iter()
                .map(|&index| index as usize)
                .collect();
            *blocks.get_mut(self.device(place)? as usize)? = block;
        }
        Some(blocks)
    }

    /// The device at this place of the grid, in row-major order.
    fn device(&self, place: u64) -> Option<u64> {
        let iota = &self.iota_reshape_dims;
        if iota.is_empty() {
            return self.tile_assignment_devices.get(place as usize).copied();
        }
        let order = || self.iota_transpose_perm.iter().map(|&axis| axis as usize);
        let shape = order()
            .map(|axis| iota.get(axis).copied())
            .collect::<Option<Vec<_>>>()?;
        let mut device = 0;
        for (index, axis) in indices(place, &shape).into_iter().zip(order()) {
            let stride: u64 = iota[axis + 1..].iter().product();
            device += index * stride;
        }
        Some(device)
    }
}
