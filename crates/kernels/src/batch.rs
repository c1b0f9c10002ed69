//! Where each item of a batch starts in an array.

use std::ops::Range;

crate::settings! {
    /// Up to four batch axes, with an array's stride along each. Those not used come last, with
    /// size 1.
    #[derive(PartialEq)]
    pub struct Batch {
        pub sizes: [usize; 4],
        pub strides: [usize; 4],
    }
}

impl Batch {
    pub(crate) fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The distance from each item to the next, if there is only one axis.
    #[inline(always)]
    pub(crate) fn stride(&self) -> Option<usize> {
        (self.sizes[1] == 1).then_some(self.strides[0])
    }

    /// Where each of these items starts. It divides only once for each run of the last axis.
    pub(crate) fn offsets(self, items: Range<usize>) -> Vec<usize> {
        let mut axes = self.sizes.into_iter().zip(self.strides);
        let (size, stride) = axes.rfind(|axis| axis.0 > 1).unwrap_or((1, 0));
        let mut offsets = Vec::with_capacity(items.len());
        for run in items.start / size..items.end.div_ceil(size) {
            let first = run * size;
            let start = self.offset(first);
            let own = items.start.max(first)..items.end.min(first + size);
            offsets.extend(own.map(|item| start + (item - first) * stride));
        }
        offsets
    }

    /// Where the item with this row-major index starts.
    #[inline(always)]
    pub(crate) fn offset(&self, mut index: usize) -> usize {
        if let Some(stride) = self.stride() {
            return index * stride;
        }
        let mut offset = 0;
        for (&size, stride) in self
            .sizes
            .iter()
            .zip(self.strides)
            .rev()
            .filter(|it| *it.0 > 1)
        {
            offset += index % size * stride;
            index /= size;
        }
        offset
    }
}
