//! Cuts a batch of results into rectangles, one for each task.

use std::ops::Range;

use crate::matrix::parts;

/// The same rectangle of one or more results in a row.
pub struct Task<'a> {
    pub item: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Each has one or more whole rows of it.
    pieces: Vec<&'a mut [f32]>,
}

impl<'a> Task<'a> {
    /// Its rows. They can be many, so the task's own thread lists them.
    pub fn take_result(&mut self) -> Vec<&'a mut [f32]> {
        let width = self.columns.len();
        let length: usize = self.pieces.iter().map(|it| it.len()).sum();
        let mut rows = Vec::with_capacity(length / width);
        for piece in self.pieces.drain(..) {
            rows.extend(piece.chunks_mut(width));
        }
        rows
    }
}

/// Cuts results of this shape into tiles. Where a tile is a whole one, a task has several
/// `together`.
pub fn tasks(
    result: &mut [f32],
    [rows, columns]: [usize; 2],
    [height, width]: [usize; 2],
    together: usize,
) -> Vec<Task<'_>> {
    let together = if height >= rows && width >= columns {
        together.max(1)
    } else {
        1
    };
    let count = if width < columns { height.min(rows) } else { 1 };
    let mut tasks = Vec::new();
    let groups = result.chunks_mut(together * rows * columns);
    for (item, mut group) in (0..).step_by(together).zip(groups) {
        for own in parts(rows, height) {
            let length = group.len().min(together * own.len() * columns);
            let band = group.split_off_mut(..length).expect("it is that long");
            let first = tasks.len();
            tasks.extend(parts(columns, width).map(|columns| Task {
                item,
                rows: own.clone(),
                columns,
                pieces: Vec::with_capacity(count),
            }));
            if let [only] = &mut tasks[first..] {
                only.pieces.push(band);
                continue;
            }
            for row in band.chunks_mut(columns) {
                for (task, piece) in tasks[first..].iter_mut().zip(row.chunks_mut(width)) {
                    task.pieces.push(piece);
                }
            }
        }
    }
    tasks
}
