//! How a mesh cuts up a library's call whose arrays have a batch in their first two axes.
//!
//! The call's configuration is the StableHLO that one device runs. In it `$0(n)` and `$1(n)` stand
//! for a device's part of `n` along the first axis and the second. An array of size 1 along either
//! is repeated along it.

use traxel_hlo::{Message, OpSharding, ShapeProto};

/// Lowering has the same name.
pub const TARGET: &str = "traxel_by_blocks";

/// Serialised, as XLA gives them.
pub struct Operand<'a> {
    pub shape: &'a [u8],
    pub sharding: Option<&'a [u8]>,
}

pub struct Call {
    operands: Vec<ShapeProto>,
    results: Vec<ShapeProto>,
    module: Vec<Piece>,
    cut: Cut,
}

enum Piece {
    Text(String),
    Size { axis: usize, whole: usize },
}

struct Cut {
    /// How many blocks there are along each of the two axes.
    counts: [usize; 2],
    /// Which of them each device has.
    blocks: Vec<[usize; 2]>,
}

const WHOLE: Cut = Cut {
    counts: [1, 1],
    blocks: Vec::new(),
};

impl Call {
    pub fn new(operands: &[Operand], result: &[u8], config: &[u8]) -> Option<Self> {
        let module = pieces(str::from_utf8(config).ok()?)?;
        let shapes = operands
            .iter()
            .map(|operand| ShapeProto::decode(operand.shape).ok());
        let shapes: Vec<_> = shapes.collect::<Option<_>>()?;
        let divides = |axis: usize, count: usize| {
            module.iter().all(|piece| match *piece {
                Piece::Size { axis: own, whole } if own == axis => whole.is_multiple_of(count),
                _ => true,
            })
        };
        // Of those that are cut the most, the first.
        let cuts = operands
            .iter()
            .zip(&shapes)
            .rev()
            .filter_map(|(operand, shape)| {
                let sharding = OpSharding::decode(operand.sharding?).ok()?;
                Cut::near(&sharding, shape.dimensions.len(), divides)
            });
        let cut = cuts
            .max_by_key(|cut| cut.counts[0] * cut.counts[1])
            .unwrap_or(WHOLE);
        let results = ShapeProto::decode(result).ok()?.tuple_shapes;
        Some(Self {
            operands: shapes,
            results,
            module,
            cut,
        })
    }

    pub fn is_cut(&self) -> bool {
        self.cut.counts != WHOLE.counts
    }

    pub fn local_module(&self) -> Vec<u8> {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Size { axis, whole } => (whole / self.cut.counts[*axis]).to_string(),
        };
        self.module
            .iter()
            .map(text)
            .collect::<String>()
            .into_bytes()
    }

    pub fn operand_shardings(&self) -> Vec<Vec<u8>> {
        self.operands
            .iter()
            .map(|shape| self.cut.of(shape).encode_to_vec())
            .collect()
    }

    pub fn result_sharding(&self) -> Vec<u8> {
        let shardings = self.results.iter().map(|shape| self.cut.of(shape));
        OpSharding::tuple(shardings.collect()).encode_to_vec()
    }
}

fn pieces(config: &str) -> Option<Vec<Piece>> {
    let mut parts = config.split('$');
    let mut pieces = vec![Piece::Text(parts.next()?.to_owned())];
    for part in parts {
        let (size, text) = part.split_once(')')?;
        let (axis, whole) = size.split_once('(')?;
        let axis = axis.parse().ok().filter(|&axis| axis < 2)?;
        pieces.push(Piece::Size {
            axis,
            whole: whole.parse().ok()?,
        });
        pieces.push(Piece::Text(text.to_owned()));
    }
    Some(pieces)
}

impl Cut {
    /// The cut nearest to an operand's that `divides` allows. Devices that have a part of a later
    /// axis, which the library needs whole, take a part of the second instead if they can.
    fn near(
        sharding: &OpSharding,
        rank: usize,
        divides: impl Fn(usize, usize) -> bool,
    ) -> Option<Self> {
        let counts = sharding.counts().get(..rank).filter(|_| rank >= 2)?;
        let blocks = sharding.blocks(rank, sharding.counts().iter().product::<u64>() as usize)?;
        let count =
            |axes: &std::ops::Range<usize>| counts[axes.clone()].iter().product::<u64>() as usize;
        let first = Some(0..1).filter(|axes| divides(0, count(axes)));
        let second = [1..rank, 1..2]
            .into_iter()
            .find(|axes| divides(1, count(axes)));
        let axes = [first, second].map(Option::unwrap_or_default);
        let index = |block: &[usize], axes: &std::ops::Range<usize>| {
            axes.clone()
                .fold(0, |index, axis| index * counts[axis] as usize + block[axis])
        };
        let blocks = blocks
            .iter()
            .map(|block| axes.each_ref().map(|axes| index(block, axes)));
        Some(Self {
            counts: axes.each_ref().map(count),
            blocks: blocks.collect(),
        })
    }

    fn of(&self, shape: &ShapeProto) -> OpSharding {
        let is_cut = |axis: usize| axis < 2 && shape.dimensions[axis] > 1;
        let axes = || 0..shape.dimensions.len();
        let counts = axes().map(|axis| if is_cut(axis) { self.counts[axis] } else { 1 });
        let mut devices = Vec::from_iter(0..self.blocks.len());
        devices.sort_by_cached_key(|&device| {
            Vec::from_iter(
                axes()
                    .filter(|&it| is_cut(it))
                    .map(|axis| self.blocks[device][axis]),
            )
        });
        OpSharding::tiled(&Vec::from_iter(counts), &devices)
    }
}
