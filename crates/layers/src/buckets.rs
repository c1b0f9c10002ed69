//! Padding sequences to a few lengths, since each new shape is compiled.

use traxel_tracer::{Element, Error, ErrorKind, Result, Tensor};

/// A few lengths to pad sequences to, so that a jitted function is compiled for only those.
///
/// ```
/// use traxel::layers::Buckets;
///
/// let buckets = Buckets::doubling(4, 16);
/// assert_eq!(buckets.lengths(), [4, 8, 16]);
///
/// let (padded, lengths) = buckets.pad(&[vec![1, 2, 3], vec![4]], 0)?;
/// assert_eq!(padded.to_vec::<i32>()?, [1, 2, 3, 0, 4, 0, 0, 0]);
/// assert_eq!(lengths.to_vec::<i32>()?, [3, 1]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buckets(Vec<usize>);

impl Buckets {
    /// Buckets of these lengths, given in any order.
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut lengths = Vec::from_iter(lengths);
        lengths.sort_unstable();
        lengths.dedup();
        Self(lengths)
    }

    /// Buckets of the lengths `least`, twice that and so on, and lastly `most`.
    pub fn doubling(least: usize, most: usize) -> Self {
        let lengths = std::iter::successors(Some(least.max(1)), |length| length.checked_mul(2));
        Self::new(lengths.take_while(|&length| length < most).chain([most]))
    }

    /// The lengths, from the least up: to compile or export a function for each.
    pub fn lengths(&self) -> &[usize] {
        &self.0
    }

    /// The length of the smallest bucket that holds a sequence of `length`.
    ///
    /// # Errors
    /// If no bucket is that long.
    pub fn fit(&self, length: usize) -> Result<usize> {
        self.0
            .iter()
            .copied()
            .find(|&bucket| bucket >= length)
            .ok_or_else(|| {
                let most = self.0.last().unwrap_or(&0);
                let title =
                    format!("a length of {length} is over that of the largest bucket, {most}");
                Error::new(ErrorKind::Input, title)
                    .help("shorten the sequence, or add a larger bucket")
            })
    }

    /// The rows as `[rows, bucket]`, with `fill` after each, and their own lengths as i32 `[rows]`.
    /// It works on the host, and so compiles nothing.
    ///
    /// # Errors
    /// If a row fits no bucket.
    pub fn pad<T: Element>(&self, rows: &[impl AsRef<[T]>], fill: T) -> Result<(Tensor, Tensor)> {
        let rows: Vec<_> = rows.iter().map(AsRef::as_ref).collect();
        let bucket = self.fit(rows.iter().map(|row| row.len()).max().unwrap_or(0))?;
        let mut padded = Vec::new();
        let mut lengths = Vec::new();
        for row in &rows {
            padded.extend_from_slice(row);
            padded.extend(std::iter::repeat_n(fill, bucket - row.len()));
            lengths.push(row.len() as i32);
        }
        Ok((Tensor::new(&padded, [rows.len(), bucket]), lengths.into()))
    }
}
