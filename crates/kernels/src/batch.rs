//! Where each item of a batch starts in an array.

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
