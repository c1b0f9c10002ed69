//! Machine code for x86-64, with AVX2 or AVX-512.

mod encoding;
mod instructions;
mod registers;

use crate::Lookup;
use crate::vectors::Lanes;
use encoding::{Bytes, COLUMN, Place, ROWS, SPARE, TABLE};

/// The bytes of a constant, and of a slot in the frame.
const SLOT: usize = size_of::<Lanes>();
/// The slot through which AVX2 moves a part of a vector.
const STAGING: usize = 0;

/// The vector instructions that the code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vectors {
    /// AVX2, with FMA and F16C.
    Avx2,
    /// AVX-512's F, BW, DQ and VL.
    Avx512,
}

impl Vectors {
    /// Whether this processor has them.
    pub fn are_present(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let is_wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq");
            match self {
                Vectors::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
                Vectors::Avx512 => is_wide && has!("avx512vl"),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    fn bytes(self) -> usize {
        match self {
            Vectors::Avx2 => 32,
            Vectors::Avx512 => 64,
        }
    }

    pub(crate) fn lanes(self) -> usize {
        self.bytes() / size_of::<f32>()
    }

    fn registers(self) -> usize {
        match self {
            Vectors::Avx2 => 16,
            Vectors::Avx512 => 32,
        }
    }
}

/// Functions, as far as they have been written.
pub struct Assembly {
    vectors: Vectors,
    bytes: Bytes,
    /// How many slots the frame has.
    pub slots: usize,
    /// Those that have held a spilled value, and are free again.
    free_slots: Vec<usize>,
}

impl Assembly {
    pub fn new(vectors: Vectors) -> Assembly {
        Assembly {
            vectors,
            bytes: Bytes::default(),
            slots: STAGING + 1,
            free_slots: Vec::new(),
        }
    }

    /// Adds slots to the frame, and gives the first.
    pub fn reserve(&mut self, count: usize) -> usize {
        self.slots += count;
        self.slots - count
    }

    pub fn position(&self) -> usize {
        self.bytes.0.len()
    }

    /// Goes to the row's first column.
    pub fn start_row(&mut self) {
        let column = Place::Register(COLUMN);
        self.bytes.general(4, &[0x31], COLUMN, column);
    }

    /// Goes on by `span` columns, and back to `start` until that has been done so many `times`.
    pub fn next_columns(&mut self, start: usize, span: usize, times: usize) {
        let column = Place::Register(COLUMN);
        self.bytes.general(8, &[0x81], 0, column);
        self.bytes.0.extend((span as u32).to_le_bytes());
        if times > 1 {
            self.bytes.spare((span * times) as u64);
            self.bytes.general(8, &[0x39], SPARE, column);
            self.bytes.repeat_from(start);
        }
    }

    /// Adds to one of the table's pointers.
    pub fn advance(&mut self, pointer: usize, bytes: usize) {
        if bytes > 0 {
            self.bytes.spare(bytes as u64);
            self.bytes.general(8, &[0x01], SPARE, word(pointer));
        }
    }

    /// Sets one of the table's pointers to another, moved by a lookup in elements of this `size`.
    pub fn look_up(&mut self, [from, to]: [usize; 2], lookup: &Lookup, size: usize) {
        const CMOVL: u8 = 0x4c;
        const CMOVG: u8 = 0x4f;
        let [index, spare] = [COLUMN, SPARE].map(Place::Register);
        self.bytes.general(8, &[0x8b], COLUMN, word(lookup.access));
        self.bytes.general(8, &[0x63], COLUMN, Place::at(COLUMN, 0));
        for (bound, condition) in [(0, CMOVL), (lookup.last, CMOVG)] {
            self.bytes.spare(bound as u64);
            self.bytes.general(8, &[0x39], SPARE, index);
            self.bytes.general(8, &[0x0f, condition], COLUMN, spare);
        }
        self.bytes.spare((lookup.stride * size) as u64);
        self.bytes.general(8, &[0x0f, 0xaf], COLUMN, spare);
        self.bytes.general(8, &[0x03], COLUMN, word(from));
        self.bytes.general(8, &[0x89], COLUMN, word(to));
    }

    /// Goes back to `start` while the run has rows left.
    pub fn next_row(&mut self, start: usize) {
        self.bytes.general(8, &[0xff], 1, Place::Register(ROWS));
        self.bytes.repeat_from(start);
    }

    /// Goes back to `start` with so many `rows` until a word of the table has counted down, and
    /// then returns.
    pub fn next_run(&mut self, start: usize, rows: usize, counter: usize) {
        const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];
        const RETURN: u8 = 0xc3;
        self.bytes.spare(rows as u64);
        self.bytes.general(8, &[0x8b], ROWS, Place::Register(SPARE));
        self.bytes.general(8, &[0xff], 1, word(counter));
        self.bytes.repeat_from(start);
        self.bytes.0.extend(VZEROUPPER);
        self.bytes.0.push(RETURN);
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes.0
    }
}

/// The table's word at this position.
fn word(position: usize) -> Place {
    Place::at(TABLE, position * size_of::<usize>())
}
