//! Seeded random numbers that never change with a dependency, so a failing seed stays failing.

use crate::{DType, Dims, Literal, Scalar, Type};

/// The SplitMix64 generator.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// The generator for `seed`.
    pub fn new(seed: u64) -> Rng {
        Rng(seed)
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number from 0 to below `end`, which is not 0.
    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    /// True once in `n` times.
    pub fn one_in(&mut self, n: usize) -> bool {
        self.below(n) == 0
    }

    /// One of `items`, of which there is at least one.
    pub fn choose<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// An array of floats between -2 and 2, or of integers that are mostly small.
    pub fn literal(&mut self, ty: &Type) -> Literal {
        Literal::from_scalars(ty.clone(), (0..ty.count()).map(|_| self.element(ty.dtype)))
    }

    /// A random array in which some floats are rounded to halves, so that they tie.
    pub(super) fn literal_with_ties(&mut self, ty: &Type) -> Literal {
        let element = |_| match self.element(ty.dtype) {
            Scalar::Float(x) if self.one_in(4) => Scalar::Float((x * 2.0).round() / 2.0),
            other => other,
        };
        Literal::from_scalars(ty.clone(), (0..ty.count()).map(element))
    }

    fn element(&mut self, dtype: DType) -> Scalar {
        match dtype {
            DType::Bool => self.below(2).into(),
            _ if dtype.is_float() => Scalar::Float(self.bits() as f64 / 2f64.powi(62) - 2.0),
            _ if self.one_in(8) => Scalar::Int(self.bits().into()),
            _ => Scalar::Int(self.below(9) as i128 - 3),
        }
    }

    /// The size of an axis: now and then 0.
    pub(super) fn size(&mut self) -> usize {
        if self.one_in(24) {
            0
        } else {
            self.choose(&[1, 2, 2, 3, 3, 4])
        }
    }

    pub(super) fn permutation(&mut self, rank: usize) -> Dims {
        let mut axes = Dims::new();
        for axis in 0..rank {
            axes.insert(self.below(axis + 1), axis);
        }
        axes
    }

    /// Some of the axes below `rank`, in ascending order.
    pub(super) fn axes(&mut self, rank: usize) -> Dims {
        (0..rank).filter(|_| !self.one_in(3)).collect()
    }
}
