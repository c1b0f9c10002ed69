//! `log.csv`: keeps the file in step with a run's log, by appending where it can.

use traxel_tracer::Result;

use super::folder::Folder;
use crate::checkpoint::Log;

/// The column that has the number of steps taken.
const STEP: &str = "step";

/// A column that was declared before anything was logged.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    /// The text of every row, if the column is not logged.
    pub constant: Option<String>,
}

pub(super) struct Csv {
    declared: Vec<Column>,
    /// What the file holds, unless it has to be written afresh.
    written: Option<Extent>,
}

#[derive(Clone, Copy)]
struct Extent {
    rows: usize,
    logged_columns: usize,
}

/// Where a column's cells come from.
enum Source<'a> {
    Step,
    Constant(&'a str),
    /// The log's column, if anything has been logged under that name.
    Logged(Option<usize>),
}

impl Csv {
    pub fn new(declared: &[Column]) -> Self {
        Self {
            declared: declared.into(),
            written: None,
        }
    }

    /// Notes that the log's last row has changed.
    pub fn touch_last_row(&mut self, log: &Log) {
        self.written = self.written.filter(|written| written.rows < log.rows.len());
    }

    /// Brings the file up to date. A run that resumes writes it afresh from its checkpoint's log,
    /// so no row is missing or repeated.
    pub fn write(&mut self, log: &Log, folder: &Folder) -> Result<()> {
        let written = self
            .written
            .filter(|it| it.logged_columns == log.columns.len());
        match written {
            Some(written) if written.rows == log.rows.len() => return Ok(()),
            Some(written) => folder.append_log(&self.rows(log, written.rows))?,
            None => folder.write_log(&(self.header(log) + &self.rows(log, 0)))?,
        }
        self.written = Some(Extent {
            rows: log.rows.len(),
            logged_columns: log.columns.len(),
        });
        Ok(())
    }

    /// The step, unless it was declared; the declared columns; and then the log's others.
    fn columns<'a>(&'a self, log: &'a Log) -> Vec<(&'a str, Source<'a>)> {
        let is_declared = |name: &str| self.declared.iter().any(|column| column.name == name);
        let mut columns = Vec::new();
        if !is_declared(STEP) {
            columns.push((STEP, Source::Step));
        }
        for Column { name, constant } in &self.declared {
            let source = match constant {
                Some(text) => Source::Constant(text),
                None if name == STEP => Source::Step,
                None => Source::Logged(log.column(name)),
            };
            columns.push((name, source));
        }
        for (index, name) in log.columns.iter().enumerate() {
            if !is_declared(name) {
                columns.push((name, Source::Logged(Some(index))));
            }
        }
        columns
    }

    fn header(&self, log: &Log) -> String {
        let names: Vec<_> = self
            .columns(log)
            .iter()
            .map(|(name, _)| as_text(name))
            .collect();
        names.join(",") + "\n"
    }

    fn rows(&self, log: &Log, first: usize) -> String {
        let columns = self.columns(log);
        let mut text = String::new();
        for row in &log.rows[first..] {
            let cell = |(_, source): &(&str, Source)| match *source {
                Source::Step => row.step.to_string(),
                Source::Constant(text) => as_text(text),
                Source::Logged(column) => column
                    .and_then(|column| row.get(column))
                    .map(digits)
                    .unwrap_or_default(),
            };
            text += &columns.iter().map(cell).collect::<Vec<_>>().join(",");
            text += "\n";
        }
        text
    }
}

/// The fewest digits that read back as the same number, which is most often an f32.
fn digits(value: f64) -> String {
    if f64::from(value as f32) == value {
        format!("{:?}", value as f32)
    } else {
        format!("{value:?}")
    }
}

/// A cell that is no formula to a spreadsheet, and no more than one cell.
fn as_text(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    let guard = if is_formula && text.parse::<f64>().is_err() {
        "'"
    } else {
        ""
    };
    match text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}
