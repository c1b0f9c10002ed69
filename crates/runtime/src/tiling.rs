//! Which block of an array each device has, as XLA writes it.

use prost::Message;

const REPLICATED: i32 = 0;
const TUPLE: i32 = 2;
const TILED: i32 = 3;

#[derive(Clone, Message)]
pub(crate) struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    /// The blocks along each axis. Any more axes are those of copies.
    #[prost(uint64, repeated, tag = "3")]
    counts: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    devices: Vec<u64>,
    #[prost(message, repeated, tag = "5")]
    pub tuple_shardings: Vec<OpSharding>,
    #[prost(bool, tag = "6")]
    has_copies: bool,
    /// In place of `devices`: all of them in order, in this shape, and then with their axes in this order.
    #[prost(uint64, repeated, tag = "9")]
    iota_shape: Vec<u64>,
    #[prost(uint32, repeated, tag = "10")]
    iota_order: Vec<u32>,
}

/// The indices of the element at this place in row-major order.
fn indices(mut place: u64, shape: &[u64]) -> Vec<u64> {
    let mut indices = vec![0; shape.len()];
    for (index, &size) in indices.iter_mut().zip(shape).rev() {
        (*index, place) = (place % size.max(1), place / size.max(1));
    }
    indices
}

impl OpSharding {
    /// So many blocks along each axis. `devices` have them in row-major order, each block's copies together.
    pub fn tiled(counts: &[usize], devices: &[usize]) -> Self {
        let blocks: usize = counts.iter().product();
        if blocks == 1 {
            return Self::default();
        }
        let copies = Some(devices.len() / blocks).filter(|&copies| copies > 1);
        Self {
            kind: TILED,
            counts: counts.iter().chain(&copies).map(|&count| count as u64).collect(),
            devices: devices.iter().map(|&device| device as u64).collect(),
            has_copies: copies.is_some(),
            ..Self::default()
        }
    }

    pub fn tuple(tuple_shardings: Vec<Self>) -> Self {
        Self { kind: TUPLE, tuple_shardings, ..Self::default() }
    }

    /// Empty unless the array is cut.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// For each of `count` devices, its block's index along each of `rank` axes.
    pub fn blocks(&self, rank: usize, count: usize) -> Option<Vec<Vec<usize>>> {
        let mut blocks = vec![vec![0; rank]; count];
        for place in (0..count as u64).filter(|_| self.kind == TILED) {
            let block =
                indices(place, &self.counts).get(..rank)?.iter().map(|&it| it as usize).collect();
            *blocks.get_mut(self.device(place)? as usize)? = block;
        }
        matches!(self.kind, REPLICATED | TILED).then_some(blocks)
    }

    fn device(&self, place: u64) -> Option<u64> {
        if self.iota_shape.is_empty() {
            return self.devices.get(place as usize).copied();
        }
        let order = || self.iota_order.iter().map(|&axis| axis as usize);
        let shape =
            order().map(|axis| self.iota_shape.get(axis).copied()).collect::<Option<Vec<_>>>()?;
        let stride = |axis: usize| self.iota_shape[axis + 1..].iter().product::<u64>();
        Some(
            indices(place, &shape)
                .into_iter()
                .zip(order())
                .map(|(index, axis)| index * stride(axis))
                .sum(),
        )
    }
}
