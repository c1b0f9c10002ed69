//! Which of AVX2's or AVX-512's instructions do each op, and how part of a vector is moved.

use super::encoding::{CONSTANTS, FRAME, Fields, Opcode, Place, SPARE, opcode};
use super::{Assembly, SLOT, STAGING, Vectors};
use crate::vectors::{Lanes, Op};

pub const LOAD: Opcode = opcode(0, 1, 0x10);
pub const STORE: Opcode = opcode(0, 1, 0x11);
pub const SPREAD: Opcode = opcode(1, 2, 0x18);

/// The mask registers for a comparison's flags, and for the bytes of a move.
const FLAGS: u8 = 1;
const BYTES: u8 = 2;
/// With this, a load under a mask clears the other bytes.
const ZEROING: u8 = 0x80;

impl Assembly {
    /// An instruction on whole vectors.
    pub(super) fn vector(&mut self, opcode: Opcode, fields: Fields) {
        self.sized(opcode, self.vectors.bytes(), fields);
    }

    fn sized(&mut self, opcode: Opcode, bytes: usize, fields: Fields) {
        match self.vectors {
            Vectors::Avx2 => self.bytes.vex(opcode, bytes, fields),
            Vectors::Avx512 => self.bytes.evex(opcode, bytes, 0, fields),
        }
    }

    /// `to = x op y`, or `op y`. An op of three operands has its first in `to` already. If there is
    /// one operand, it is in a register.
    pub(super) fn compute(&mut self, op: Op, to: u8, x: u8, y: Place) {
        let is_avx512 = self.vectors == Vectors::Avx512;
        let only = if let Place::Register(it) = y { it } else { 0 };
        let opcode = match op {
            Op::Add => opcode(0, 1, 0x58),
            Op::Mul => opcode(0, 1, 0x59),
            Op::Sub => opcode(0, 1, 0x5c),
            Op::Min => opcode(0, 1, 0x5d),
            Op::Div => opcode(0, 1, 0x5e),
            Op::Max => opcode(0, 1, 0x5f),
            Op::Sqrt => opcode(0, 1, 0x51),
            Op::MulAdd => opcode(1, 2, 0xa8),
            Op::Round => opcode(1, 3, 0x08).with(8),
            Op::Floor => opcode(1, 3, 0x08).with(9),
            Op::Ceil => opcode(1, 3, 0x08).with(10),
            Op::And => opcode(0, 1, 0x54),
            Op::AndNot => opcode(0, 1, 0x55),
            Op::Or => opcode(0, 1, 0x56),
            Op::Xor => opcode(0, 1, 0x57),
            Op::Select => opcode(1, 3, 0x25).with(0xca),
            Op::IntAdd => opcode(1, 1, 0xfe),
            Op::IntSub => opcode(1, 1, 0xfa),
            Op::IntMul => opcode(1, 2, 0x40),
            Op::IntMax => opcode(1, 2, 0x3d),
            Op::IntMin => opcode(1, 2, 0x39),
            Op::FromInt => opcode(0, 1, 0x5b),
            Op::Spread => SPREAD,
            Op::ToDouble => opcode(0, 1, 0x5a),
            Op::FromDouble => opcode(1, 1, 0x5a).wide(),
            Op::DoubleAdd => opcode(1, 1, 0x58).wide(),
            Op::FromBytes => opcode(1, 2, 0x31),
            Op::FromShorts => opcode(1, 2, 0x33),
            Op::FromHalves => opcode(1, 2, 0x13),
            Op::Swap(1) => opcode(1, 3, 0x04).with(0xb1),
            Op::Swap(2) => opcode(1, 3, 0x04).with(0x4e),
            Op::Swap(distance) => {
                let opcode = match (is_avx512, distance) {
                    (true, 4) => opcode(1, 3, 0x23).with(0xb1),
                    (true, _) => opcode(1, 3, 0x23).with(0x4e),
                    (false, _) => opcode(1, 3, 0x06).with(1),
                };
                return self.vector(opcode, (to, only, y));
            }
            Op::Eq => return self.compare(opcode(0, 1, 0xc2).with(0), (to, x, y)),
            Op::Lt => return self.compare(opcode(0, 1, 0xc2).with(1), (to, x, y)),
            Op::Le => return self.compare(opcode(0, 1, 0xc2).with(2), (to, x, y)),
            Op::IsUnordered => return self.compare(opcode(0, 1, 0xc2).with(3), (to, x, y)),
            Op::Ne => return self.compare(opcode(0, 1, 0xc2).with(4), (to, x, y)),
            Op::IntEq => return self.compare(opcode(1, 1, 0x76), (to, x, y)),
            Op::IntGt => return self.compare(opcode(1, 1, 0x66), (to, x, y)),
            // A shift's kind is in the field of a register.
            Op::Shr(count) => return self.vector(opcode(1, 1, 0x72).with(count), (2, to, y)),
            Op::SignedShr(count) => return self.vector(opcode(1, 1, 0x72).with(count), (4, to, y)),
            Op::Shl(count) => return self.vector(opcode(1, 1, 0x72).with(count), (6, to, y)),
            Op::ToHalves => return self.narrow(opcode(1, 3, 0x1d).with(0), to, only),
            Op::ToShorts if is_avx512 => return self.narrow(opcode(2, 2, 0x33), to, only),
            Op::ToBytes if is_avx512 => return self.narrow(opcode(2, 2, 0x31), to, only),
            Op::ToShorts | Op::ToBytes => {
                // A pack works within each half of the vector, so the halves are joined after it.
                let packed = Place::Register(to);
                self.vector(opcode(1, 2, 0x2b), (to, only, y));
                self.vector(opcode(1, 3, 0x00).wide().with(8), (to, 0, packed));
                if op == Op::ToBytes {
                    self.vector(opcode(1, 1, 0x67), (to, to, packed));
                }
                return;
            }
        };
        self.vector(opcode, (to, x, y));
    }

    fn compare(&mut self, comparison: Opcode, (to, x, y): Fields) {
        if self.vectors == Vectors::Avx2 {
            return self.vector(comparison, (to, x, y));
        }
        self.vector(comparison, (FLAGS, x, y));
        self.vector(opcode(2, 2, 0x38), (to, 0, Place::Register(FLAGS)));
    }

    /// These have their result where other instructions have their last operand.
    fn narrow(&mut self, opcode: Opcode, to: u8, from: u8) {
        self.vector(opcode, (from, 0, Place::Register(to)));
    }

    /// Reads exactly so many bytes. The rest of the register is anything.
    pub(super) fn load(&mut self, to: u8, from: Place, bytes: usize, constants: &mut Vec<Lanes>) {
        let fields = (to, 0, from);
        match (bytes, self.vectors) {
            (16 | 32 | 64, _) => self.sized(LOAD, bytes, fields),
            (4, _) => self.sized(opcode(2, 1, 0x10), 16, fields),
            (8, _) => self.sized(opcode(2, 1, 0x7e).wide(), 16, fields),
            (_, Vectors::Avx512) => self.masked(opcode(3, 1, 0x6f), bytes, ZEROING, fields),
            _ if bytes.is_multiple_of(4) => {
                let flag = |lane| if lane < bytes / 4 { u32::MAX } else { 0 };
                let mask = Place::at(CONSTANTS, constants.len() * SLOT);
                constants.push(std::array::from_fn(flag));
                self.vector(LOAD, (to, 0, mask));
                self.vector(opcode(1, 2, 0x2c), (to, to, from));
            }
            _ => {
                let staging = Place::at(FRAME, STAGING * SLOT);
                self.copy(staging, from, bytes);
                self.vector(LOAD, (to, 0, staging));
            }
        }
    }

    /// Writes exactly so many bytes.
    pub(super) fn store(&mut self, to: Place, from: u8, bytes: usize) {
        let fields = (from, 0, to);
        match (bytes, self.vectors) {
            (16 | 32 | 64, _) => self.sized(STORE, bytes, fields),
            (4, _) => self.sized(opcode(2, 1, 0x11), 16, fields),
            (8, _) => self.sized(opcode(1, 1, 0xd6).wide(), 16, fields),
            (_, Vectors::Avx512) => self.masked(opcode(3, 1, 0x7f), bytes, 0, fields),
            (_, Vectors::Avx2) => {
                let staging = Place::at(FRAME, STAGING * SLOT);
                self.vector(STORE, (from, 0, staging));
                self.copy(to, staging, bytes);
            }
        }
    }

    /// A move of a vector's first `bytes`.
    fn masked(&mut self, movement: Opcode, bytes: usize, zeroing: u8, fields: Fields) {
        self.bytes.spare((1 << bytes) - 1);
        let from_spare = (BYTES, 0, Place::Register(SPARE));
        self.bytes.vex(opcode(3, 1, 0x92).wide(), 16, from_spare);
        let length = bytes.next_power_of_two().max(16);
        self.bytes.evex(movement, length, zeroing | BYTES, fields);
    }

    /// Copies a few bytes by way of a general register.
    fn copy(&mut self, to: Place, from: Place, bytes: usize) {
        let mut done = 0;
        while done < bytes {
            let size = (1 << (bytes - done).ilog2()).min(8);
            let [read, write] = [0x8a, 0x88].map(|it| [it | u8::from(size > 1)]);
            self.bytes.general(size, &read, SPARE, from.plus(done));
            self.bytes.general(size, &write, SPARE, to.plus(done));
            done += size;
        }
    }
}
