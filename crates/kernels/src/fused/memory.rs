//! The steps that read an operand and write a result.

use std::ops::Range;

use bytemuck::cast_slice;

use super::steps::Worker;
use super::{Element, Source, Step, Tile};
use crate::formats::{Bf16, F16, Stored};
use crate::simd::{Block, LANES, Math, fetch};

impl Worker<'_> {
    /// Asks ahead for these elements of every whole matrix that is read or written.
    #[inline(always)]
    pub fn fetch(&self, elements: Range<usize>) {
        let width = self.fused.width;
        let ask = |bytes: &[u8], size: usize, first: usize| {
            let all = (elements.start - first) * size..(elements.end - first) * size;
            all.step_by(size_of::<Block>())
                .for_each(|at| fetch(bytes, at));
        };
        for &(bytes, size) in self.matrices {
            ask(bytes, size, 0);
        }
        for bytes in &self.results {
            if bytes.len() == size_of::<f32>() * self.rows.len() * width {
                ask(bytes, size_of::<f32>(), self.rows.start * width);
            }
        }
    }

    #[inline(always)]
    pub fn load<M: Math>(&self, math: M, step: &Step, tile: &Tile) {
        let index = step.from[0];
        let source = &self.sources[index];
        let bytes = self.operands[index];
        match source.element {
            Element::Word => self.read::<M, f32>(math, cast_slice(bytes), source, step.to, tile),
            Element::Bf16 => self.read::<M, Bf16>(math, cast_slice(bytes), source, step.to, tile),
            Element::F16 => self.read::<M, F16>(math, cast_slice(bytes), source, step.to, tile),
            Element::Flag => self.read::<M, u8>(math, bytes, source, step.to, tile),
        }
    }

    #[inline(always)]
    fn read<M: Math, T: Stored>(
        &self,
        math: M,
        elements: &[T],
        source: &Source,
        place: usize,
        tile: &Tile,
    ) {
        let to = self.register(place, tile);
        let width = tile.columns.len();
        let is_one_run = source.rows.stride() == Some(width)
            && (!tile.is_matrix || source.step == 1 && width.is_multiple_of(LANES));
        let (runs, length) = if is_one_run {
            (1, tile.rows.len() * width)
        } else {
            (tile.rows.len(), width)
        };
        for run in 0..runs {
            let start = source.rows.offset(tile.rows.start + run);
            if !is_one_run && !tile.is_matrix {
                self.element(place, run).set(elements[start].widen());
            } else if !is_one_run && source.step == 0 {
                self.fill(place, tile, run, elements[start].widen());
            } else {
                let (whole, rest) =
                    elements[start + tile.columns.start..][..length].as_chunks::<LANES>();
                for (index, values) in whole.iter().enumerate() {
                    to.set(run * tile.across + index, math.store(T::read(math, values)));
                }
                if !rest.is_empty() {
                    to.set(
                        run * tile.across + whole.len(),
                        math.store(T::read(math, rest)),
                    );
                }
            }
        }
    }

    #[inline(always)]
    pub fn store(&mut self, step: &Step, tile: &Tile) {
        let elements = self.rows.len() * if tile.is_matrix { self.fused.width } else { 1 };
        match self.results[step.to].len() / elements {
            1 => self.write(step, tile, |x| (x.to_bits() >> 29) as u8),
            2 => self.write(step, tile, |x| (x.to_bits() >> 16) as u16),
            _ => self.write(step, tile, |x| x),
        }
    }

    #[inline(always)]
    fn write<T: bytemuck::Pod>(&mut self, step: &Step, tile: &Tile, narrow: impl Fn(f32) -> T) {
        let from = self.register(step.from[0], tile);
        let width = tile.columns.len();
        let start =
            (tile.rows.start - self.rows.start) * if tile.is_matrix { self.fused.width } else { 1 };
        let all = &mut bytemuck::cast_slice_mut::<_, T>(self.results[step.to])
            [start + tile.columns.start..][..tile.rows.len() * width];
        let length = if tile.is_matrix && !width.is_multiple_of(LANES) {
            width
        } else {
            all.len()
        };
        for (run, values) in all.chunks_mut(length).enumerate() {
            let (whole, rest) = values.as_chunks_mut::<LANES>();
            for (index, values) in whole.iter_mut().enumerate() {
                let Block(lanes) = from.get(run * tile.across + index);
                for lane in 0..LANES {
                    values[lane] = narrow(lanes[lane]);
                }
            }
            for (value, x) in rest
                .iter_mut()
                .zip(from.get(run * tile.across + whole.len()).0)
            {
                *value = narrow(x);
            }
        }
    }
}
