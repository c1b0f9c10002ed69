//! Working memory that is kept between calls. Fresh memory costs a page fault for every 4 KiB.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::thread::available_parallelism;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::simd::Block;

/// The most blocks that are kept: 64 MiB, and 4 MiB for each core.
static KEPT: LazyLock<usize> =
    LazyLock::new(|| (1 << 20) + (1 << 16) * available_parallelism().map_or(1, usize::from));

static FREE: Mutex<Vec<Vec<Block>>> = Mutex::new(Vec::new());

/// An array that is aligned as blocks are. It starts with whatever its last user left.
pub struct Scratch<T> {
    memory: Vec<Block>,
    length: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// Of this many elements.
    pub fn new(length: usize) -> Self {
        let blocks = (length * size_of::<T>()).div_ceil(size_of::<Block>());
        let kept = {
            let mut free = FREE.lock();
            let fitting = (0..free.len()).filter(|&i| free[i].len() >= blocks);
            fitting
                .min_by_key(|&i| free[i].len())
                .map(|i| free.remove(i))
        };
        let memory = kept.unwrap_or_else(|| vec![Block::default(); blocks]);
        Scratch {
            memory,
            length,
            element: PhantomData,
        }
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(
            &bytemuck::cast_slice::<_, u8>(&self.memory)[..self.length * size_of::<T>()],
        )
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.memory);
        bytemuck::cast_slice_mut(&mut bytes[..self.length * size_of::<T>()])
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        let mut free = FREE.lock();
        free.push(std::mem::take(&mut self.memory));
        while free.iter().map(Vec::len).sum::<usize>() > *KEPT {
            free.remove(0);
        }
    }
}
