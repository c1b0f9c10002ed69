//! The numbers that a loop has logged, as a table with a row for each step that has any.

use traxel_tracer::Tensor;

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub step: usize,
    /// By column. It may end before the last.
    values: Vec<Option<f64>>,
}

impl Row {
    pub fn get(&self, column: usize) -> Option<f64> {
        *self.values.get(column)?
    }
}

impl Log {
    /// Undoes [`Log::tensor`].
    pub fn of(columns: Vec<String>, entries: &[f64]) -> Self {
        let mut log = Self {
            columns: columns.clone(),
            rows: Vec::new(),
        };
        for &[step, column, value] in entries.as_chunks().0 {
            if let Some(name) = columns.get(column as usize) {
                log.set(step as usize, name, value);
            }
        }
        log
    }

    /// The step, the column and the value of each number.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.rows.iter().flat_map(|row| {
            (0..row.values.len()).filter_map(|column| Some((row.step, column, row.get(column)?)))
        })
    }

    /// The entries, as `f64[entries, 3]`.
    pub fn tensor(&self) -> Tensor {
        let row = |(step, column, value)| [step as f64, column as f64, value];
        let rows: Vec<_> = self.entries().map(row).collect();
        Tensor::new(rows.as_flattened(), [rows.len(), 3])
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Sets a number in the last row, or in a new row if the last is for another step.
    pub fn set(&mut self, step: usize, name: &str, value: f64) {
        let column = self.column(name).unwrap_or_else(|| {
            self.columns.push(name.into());
            self.columns.len() - 1
        });
        let last = self.rows.pop_if(|row| row.step == step);
        let mut row = last.unwrap_or(Row {
            step,
            values: Vec::new(),
        });
        row.values.resize(self.columns.len(), None);
        row.values[column] = Some(value);
        self.rows.push(row);
    }
}
