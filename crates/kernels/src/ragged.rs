//! A product for each group of rows, as in a mixture of experts. A group with no rows is not read.

use std::ops::Range;

use crate::matrix::Matrix;
use crate::product::{TASK_WORK, multiply};
use crate::{Alone, Factor, Kernel, Machine, floats_mut};

/// Moving a group's matrix through memory takes about as long as multiplying so many rows by it.
const MEMORY_ROWS: usize = 8;

crate::settings! {
    /// `(ends, left, right) -> f32[rows, columns]`, where `right` has a matrix for each group of
    /// `left`'s rows. `ends` has the `i32` row after each group's last.
    pub struct RaggedProduct {
        pub left: Factor,
        pub right: Factor,
        /// 1 if the groups divide the sum instead. `right` is then one matrix, and the result is
        /// `f32[groups, rows, columns]`.
        pub divides_sum: usize,
    }
}

/// One group's product.
struct Group<'a> {
    factors: [Matrix<'a>; 2],
    result: &'a mut [f32],
}

impl Group<'_> {
    /// Its time, in multiplications.
    fn cost(&self, divides_sum: bool) -> usize {
        let [rows, depth] = self.factors[0].shape;
        let [ragged, fixed] = match divides_sum {
            true => [depth, rows],
            false => [rows, depth],
        };
        (ragged + MEMORY_ROWS) * fixed * self.factors[1].shape[1]
    }

    fn run(self, machine: Machine) {
        let Group { factors, result } = self;
        if factors[0].shape[1] == 0 {
            result.fill(0.0);
        } else {
            multiply(machine, &|_| factors, result);
        }
    }
}

/// Each group's rows. Whatever the `ends` are, these follow one another within `0..rows`.
fn ranges(ends: &[i32], rows: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    ends.iter().map(move |&end| {
        let own = start..usize::try_from(end).unwrap_or(0).clamp(start, rows);
        start = own.end;
        own
    })
}

impl RaggedProduct {
    /// The products that there are. It clears the rows of the result that are in no group.
    fn groups<'a>(&self, args: &[&'a [u8]], mut rest: &'a mut [f32]) -> Vec<Group<'a>> {
        let ends: &[i32] = bytemuck::cast_slice(args[0]);
        let left = self.left.first(args[1]);
        let right = self.right.first(args[2]);
        let mut groups = Vec::new();
        for (index, own) in ranges(ends, left.shape[self.divides_sum]).enumerate() {
            let factors = if self.divides_sum == 1 {
                [left.columns(own.clone()), right.rows(own)]
            } else if own.is_empty() {
                continue;
            } else {
                [left.rows(own), right.offset(self.right.batch.offset(index))]
            };
            let size = factors[0].shape[0] * right.shape[1];
            let result = rest.split_off_mut(..size).expect("the result has room");
            groups.push(Group { factors, result });
        }
        rest.fill(0.0);
        groups
    }
}

impl Kernel for RaggedProduct {
    const NAME: &str = "traxel_ragged_product";

    /// A group's sums have one order on any number of threads. So a large group is shared among
    /// the threads, and each small one is a task.
    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let groups = self.groups(args, floats_mut(results[0]));
        let cost = |group: &Group| group.cost(self.divides_sum == 1);
        let total: usize = groups.iter().map(cost).sum();
        let alone = Machine {
            threads: &Alone,
            ..machine
        };
        let machine = if total < TASK_WORK { alone } else { machine };
        let most = TASK_WORK.max(total / (2 * machine.threads.count()));
        let (large, small): (Vec<_>, Vec<_>) = groups.into_iter().partition(|it| cost(it) > most);
        for group in large {
            group.run(machine);
        }
        machine.each(small.into_iter(), |group| group.run(alone));
    }
}

#[test]
fn no_ends_give_rows_that_overlap_or_are_missing() {
    let found = Vec::from_iter(ranges(&[-1, 3, 2, i32::MIN, i32::MAX, 4], 5));
    assert_eq!(found, [0..0, 0..3, 3..3, 3..3, 3..5, 5..5]);
}
