//! Padding sequences to a few lengths, since each new shape is compiled.

use traxel_tracer::{Element, Error, ErrorKind, Result, Tensor};

/// The lengths that sequences are padded to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buckets(Vec<usize>);

impl Buckets {
    /// These lengths, in any order.
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut lengths = Vec::from_iter(lengths);
        lengths.sort_unstable();
        lengths.dedup();
        Self(lengths)
    }

    /// `least`, twice that and so on, and lastly `most`.
    pub fn doubling(least: usize, most: usize) -> Self {
        let lengths = std::iter::successors(Some(least.max(1)), |length| length.checked_mul(2));
        Self::new(lengths.take_while(|&length| length < most).chain([most]))
    }

    /// The lengths, from the least up: to compile or export a function for each.
    pub fn lengths(&self) -> &[usize] {
        &self.0
    }

    /// The least that holds `length`.
    ///
    /// # Errors
    /// If none does.
    pub fn fit(&self, length: usize) -> Result<usize> {
        self.0.iter().copied().find(|&bucket| bucket >= length).ok_or_else(|| {
            let most = self.0.last().unwrap_or(&0);
            let title = format!("a length of {length} is over that of the largest bucket, {most}");
            Error::new(ErrorKind::Input, title).help("shorten the sequence, or add a larger bucket")
        })
    }

    /// The rows as `[rows, bucket]`, with `fill` after each, and their own lengths as i32 `[rows]`. It
    /// works on the host, and so compiles nothing.
    ///
    /// # Errors
    /// If a row fits no bucket.
    pub fn pad<T: Element>(&self, rows: &[impl AsRef<[T]>], fill: T) -> Result<(Tensor, Tensor)> {
        let rows: Vec<_> = rows.iter().map(AsRef::as_ref).collect();
        let bucket = self.fit(rows.iter().map(|row| row.len()).max().unwrap_or(0))?;
        let padded =
            rows.iter().flat_map(|row| (0..bucket).map(|at| *row.get(at).unwrap_or(&fill)));
        let lengths = Vec::from_iter(rows.iter().map(|row| row.len() as i32));
        Ok((Tensor::new(&Vec::from_iter(padded), [rows.len(), bucket]), lengths.into()))
    }
}
