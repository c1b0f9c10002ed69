//! The numbers that a user's loop has logged: as CSV, as curves, and as part of a checkpoint.

use traxel_tracer::{Result, Tensor};

use super::{Folder, Panel};

#[derive(Default)]
pub(super) struct Log {
    pub columns: Vec<String>,
    /// Each one's step and values. It may end before the last column.
    rows: Vec<(usize, Vec<Option<f64>>)>,
    /// How many rows the file has, if it has every column and those rows are as they were.
    written: Option<usize>,
}

impl Log {
    /// Undoes [`Log::tensor`].
    pub fn of(columns: &[String], entries: &[f64]) -> Self {
        let mut log = Self { columns: columns.into(), ..Self::default() };
        for &[step, column, value] in entries.as_chunks().0 {
            columns
                .get(column as usize)
                .into_iter()
                .for_each(|name| log.set(step as usize, name, value));
        }
        log
    }

    /// The step, the column and the value of each entry.
    pub fn tensor(&self) -> Tensor {
        let entries = self.rows.iter().flat_map(|(step, values)| {
            (0..)
                .zip(values)
                .filter_map(|(column, value)| Some([*step as f64, f64::from(column), (*value)?]))
        });
        let entries = Vec::from_iter(entries);
        Tensor::new(entries.as_flattened(), [entries.len(), 3])
    }

    pub fn set(&mut self, step: usize, name: &str, value: f64) {
        let column = self.columns.iter().position(|it| it == name).unwrap_or_else(|| {
            self.written = None;
            self.columns.push(name.into());
            self.columns.len() - 1
        });
        if self.rows.last().is_none_or(|row| row.0 != step) {
            self.rows.push((step, Vec::new()));
        }
        let last = self.rows.len() - 1;
        self.written = self.written.filter(|&written| written <= last);
        let values = &mut self.rows[last].1;
        values.resize(self.columns.len(), None);
        values[column] = Some(value);
    }

    /// Brings the file up to date.
    pub fn write(&mut self, folder: &Folder) -> Result<()> {
        let row = |(step, values): &(usize, Vec<Option<f64>>)| {
            let cell = |column: usize| {
                values
                    .get(column)
                    .copied()
                    .flatten()
                    .map_or(",".into(), |it| format!(",{}", digits(it)))
            };
            format!("{step}{}\n", String::from_iter((0..self.columns.len()).map(cell)))
        };
        let rows = String::from_iter(self.rows[self.written.unwrap_or(0)..].iter().map(row));
        match self.written {
            None => {
                let names =
                    String::from_iter(self.columns.iter().map(|it| format!(",{}", as_text(it))));
                folder.write_log(&format!("step{names}\n{rows}"))?;
            }
            Some(_) if rows.is_empty() => {}
            Some(_) => folder.append_log(&rows)?,
        }
        self.written = Some(self.rows.len());
        Ok(())
    }

    /// Columns that end in the same word, such as `train_loss` and `test_loss`, share one.
    pub fn panels(&self) -> Vec<Panel> {
        let mut panels: Vec<Panel> = Vec::new();
        for (column, name) in self.columns.iter().enumerate() {
            let point = |(step, values): &(usize, Vec<Option<f64>>)| {
                Some([*step as f64, (*values.get(column)?)?])
            };
            let line = (name.clone(), self.rows.iter().filter_map(point).collect());
            let word = |name: &str| name.rsplit(['_', '/', ' ']).next().unwrap_or(name).to_owned();
            match panels.iter_mut().find(|panel| word(&panel.title) == word(name)) {
                Some(panel) => {
                    panel.title = word(name);
                    panel.lines.push(line);
                }
                None => {
                    panels.push(Panel { title: name.clone(), logarithmic: true, lines: vec![line] })
                }
            }
        }
        panels
    }

    /// The last row, for a progress bar.
    pub fn latest(&self) -> String {
        let cells = self.columns.iter().zip(self.rows.last().into_iter().flat_map(|row| &row.1));
        let cells = cells.filter_map(|(name, value)| Some(format!("{name} {:.4}", (*value)?)));
        traxel_data::printable(Vec::from_iter(cells).join(", "))
    }
}

/// The fewest that read back as the same number, which is most often an f32.
fn digits(value: f64) -> String {
    if f64::from(value as f32) == value {
        format!("{:?}", value as f32)
    } else {
        format!("{value:?}")
    }
}

/// A cell that is no formula to a spreadsheet, and no more than one cell.
fn as_text(name: &str) -> String {
    let guard = if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    match name.contains([',', '"', '\n', '\r']) {
        true => format!("\"{guard}{}\"", name.replace('"', "\"\"")),
        false => format!("{guard}{name}"),
    }
}
