//! Rows of floats as whole numbers of 16 bits, with a step for each group.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::QuantizedProduct;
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
    /// In each, two elements whose codes lie half a word apart. A group of 16 has only 8.
    pub pairs: [u32; 16],
    /// What takes the codes' zero out of a sum of products.
    pub start: i32,
    /// It is NaN if an element is not finite.
    pub step: f32,
    /// The sum of the rounded elements.
    pub total: f32,
}

/// Rows that are multiplied together. Their groups take turns in memory.
pub type Band = Range<usize>;

/// Each band's groups, one band after another.
pub fn round(
    machine: Machine,
    settings: &QuantizedProduct,
    x: &[f32],
    bands: &[Band],
) -> Scratch<Group> {
    let &QuantizedProduct { inputs, group, .. } = settings;
    let mut rounded = Scratch::new(x.len() / group);
    let mut rest = &mut rounded[..];
    let together = task_rows(inputs * bands[0].len());
    let tasks = bands.chunks(together).map(|bands| {
        let rows: usize = bands.iter().map(Band::len).sum();
        let own = rest.split_off_mut(..rows * inputs / group);
        (bands, own.expect("the bands make up the rows"))
    });
    machine.each(tasks, |(bands, mut groups)| {
        for band in bands {
            let x = &x[band.start * inputs..band.end * inputs];
            let own = groups.split_off_mut(..x.len() / group);
            let own = own.expect("the task has its bands' groups");
            machine.isa.loops(
                #[inline(always)]
                || match (settings.bits, group) {
                    (4, 16) => round_band::<4, 16>(x, inputs, own),
                    (4, _) => round_band::<4, 32>(x, inputs, own),
                    (_, 16) => round_band::<8, 16>(x, inputs, own),
                    (_, _) => round_band::<8, 32>(x, inputs, own),
                },
            );
        }
    });
    rounded
}

#[inline(always)]
fn round_band<const BITS: usize, const SIZE: usize>(
    x: &[f32],
    inputs: usize,
    groups: &mut [Group],
) {
    let height = x.len() / inputs;
    for (row, values) in x.chunks(inputs).enumerate() {
        for (index, values) in values.as_chunks::<SIZE>().0.iter().enumerate() {
            round_group::<BITS, SIZE>(values, &mut groups[index * height + row]);
        }
    }
}

#[inline(always)]
fn round_group<const BITS: usize, const SIZE: usize>(values: &[f32; SIZE], group: &mut Group) {
    // By their bits, a NaN is the largest.
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    let largest = f32::from_bits(largest).clamp(f32::MIN_POSITIVE, f32::INFINITY);
    let mut steps = [0; SIZE];
    let mut sum = 0;
    for index in 0..SIZE {
        steps[index] = (values[index] / largest * REACH + SHIFT).to_bits() as u16;
        sum += i32::from(steps[index] as i16);
    }
    let half = 16 / BITS;
    for pair in 0..SIZE / 2 {
        let first = pair / half * 2 * half + pair % half;
        group.pairs[pair] = u32::from(steps[first]) | u32::from(steps[first + half]) << 16;
    }
    group.start = -sum << (BITS - 1);
    group.step = match largest.is_finite() {
        true => largest / REACH,
        false => f32::NAN,
    };
    group.total = sum as f32 * group.step;
}
