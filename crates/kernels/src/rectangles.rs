//! Cuts a batch of results into rectangles, one for each task.

use std::ops::Range;

use crate::matrix::parts;

/// The same rectangle of one or more results in a row.
pub struct Task<'a> {
    pub item: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub result: Vec<&'a mut [f32]>,
}

/// Cuts results of this shape into tiles. Where a tile is a whole one, a task has several
/// `together`.
pub fn tasks(
    result: &mut [f32],
    [rows, columns]: [usize; 2],
    [height, width]: [usize; 2],
    together: usize,
) -> Box<dyn Iterator<Item = Task<'_>> + Send + '_> {
    if height >= rows && width >= columns {
        let groups = result
            .chunks_mut(together.max(1) * rows * columns)
            .enumerate();
        return Box::new(groups.map(move |(index, group)| {
            let result = group.chunks_mut(columns).collect();
            Task {
                item: index * together.max(1),
                rows: 0..rows,
                columns: 0..columns,
                result,
            }
        }));
    }
    let bands = result
        .chunks_mut(rows * columns)
        .enumerate()
        .flat_map(move |(item, result)| {
            parts(rows, height)
                .zip(result.chunks_mut(height * columns))
                .map(move |band| (item, band))
        });
    Box::new(bands.flat_map(move |(item, (rows, band))| {
        let mut pieces: Vec<_> = band
            .chunks_mut(columns)
            .map(|row| row.chunks_mut(width))
            .collect();
        parts(columns, width).map(move |columns| {
            let result = pieces.iter_mut().filter_map(Iterator::next).collect();
            Task {
                item,
                rows: rows.clone(),
                columns,
                result,
            }
        })
    }))
}
