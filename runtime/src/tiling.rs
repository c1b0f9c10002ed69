//! Reads which block of a result XLA has given each device.

use prost::Message;

const REPLICATED: i32 = 0;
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
