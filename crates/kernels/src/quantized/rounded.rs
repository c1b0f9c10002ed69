//! Rows of floats as whole numbers of 16 bits, with a step for each group.
//!
//! A row may have a second digit: a further row, of what the rounding has left. The two then have
//! each element to 2^-32 of its group's largest, which is finer than a sum in `f32`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::QuantizedProduct;
use super::codes::run_length;
use crate::Machine;
use crate::machine::task_rows;
use crate::scratch::Scratch;

/// The steps from 0 to a group's largest element.
const REACH: f32 = i16::MAX as f32;
/// Added to this, a number is rounded to a whole one, which the lowest bits then hold.
const SHIFT: f32 = 12_582_912.0;

/// A row's elements for one group of weights.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    /// In each, the two elements for a `Run`'s pair of codes. A group of 16 has only 8.
    pub pairs: [u32; 16],
    /// What takes the codes' zero out of a sum of products.
    pub start: i32,
    /// It is NaN if an element is not finite.
    pub step: f32,
    /// The sum of the rounded elements.
    pub total: f32,
}

/// Rows of digits that are multiplied together. Their groups take turns in memory.
pub type Band = Range<usize>;

/// Each band's groups, one band after another.
pub fn round(
    machine: Machine,
    settings: &QuantizedProduct,
    x: &[f32],
    digits: usize,
    bands: &[Band],
) -> Scratch<Group> {
    let &QuantizedProduct {
        inputs,
        group,
        bits,
        ..
    } = settings;
    let mut rounded = Scratch::new(digits * x.len() / group);
    let mut rest = &mut rounded[..];
    let together = task_rows(inputs * bands[0].len());
    let tasks = bands.chunks(together).map(|bands| {
        let rows: usize = bands.iter().map(Band::len).sum();
        let own = rest.split_off_mut(..rows * inputs / group);
        (bands, own.expect("the bands make up the rows"))
    });
    machine.each(tasks, |(bands, mut groups)| {
        for band in bands {
            let x = &x[band.start / digits * inputs..band.end / digits * inputs];
            let own = groups.split_off_mut(..band.len() * inputs / group);
            let rounding = Rounding {
                bits,
                digits,
                inputs,
                groups: own.expect("the task has its bands' groups"),
            };
            machine.isa.loops(
                #[inline(always)]
                || match (run_length(bits), group) {
                    (4, 16) => rounding.write::<4, 16>(x),
                    (4, _) => rounding.write::<4, 32>(x),
                    (_, 16) => rounding.write::<8, 16>(x),
                    (_, _) => rounding.write::<8, 32>(x),
                },
            );
        }
    });
    rounded
}

/// That of one band.
struct Rounding<'a> {
    bits: usize,
    digits: usize,
    inputs: usize,
    groups: &'a mut [Group],
}

impl Rounding<'_> {
    #[inline(always)]
    fn write<const RUN: usize, const SIZE: usize>(self, x: &[f32]) {
        let rows = x.len() / self.inputs;
        for (row, values) in x.chunks(self.inputs).enumerate() {
            for (index, &values) in values.as_chunks::<SIZE>().0.iter().enumerate() {
                let mut rest = values;
                for group in &mut self.groups[(index * rows + row) * self.digits..][..self.digits] {
                    group.take::<RUN, SIZE>(&mut rest, self.bits);
                }
            }
        }
    }
}

impl Group {
    /// Becomes the rounded `values`, and leaves the rest of them there.
    #[inline(always)]
    fn take<const RUN: usize, const SIZE: usize>(&mut self, values: &mut [f32; SIZE], bits: usize) {
        // By their bits, a NaN is the largest.
        let mut largest = 0;
        for value in &*values {
            largest = largest.max(value.abs().to_bits());
        }
        let largest = f32::from_bits(largest).clamp(f32::MIN_POSITIVE, f32::INFINITY);
        let step = match largest.is_finite() {
            true => largest / REACH,
            false => f32::NAN,
        };
        let mut steps = [0; SIZE];
        let mut sum = 0;
        for index in 0..SIZE {
            let shifted = values[index] / largest * REACH + SHIFT;
            values[index] = (SHIFT - shifted).mul_add(step, values[index]);
            steps[index] = shifted.to_bits() as u16;
            sum += i32::from(steps[index] as i16);
        }
        let half = RUN / 2;
        for pair in 0..SIZE / 2 {
            let first = pair / half * RUN + pair % half;
            self.pairs[pair] = u32::from(steps[first]) | u32::from(steps[first + half]) << 16;
        }
        self.start = -sum << (bits - 1);
        self.step = step;
        self.total = sum as f32 * step;
    }
}
