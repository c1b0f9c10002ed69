//! A straight run of vector instructions, whose registers are not chosen yet.

use std::array::from_fn;

use crate::Vectors;

/// The most vectors that are worked on side by side, so that one's waits are filled by the others.
pub const MOST_COPIES: usize = 4;

/// What an instruction computes, on 32-bit lanes unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Op {
    Add, Sub, Mul, Div, Sqrt,
    /// Each gives its second operand if either is a NaN.
    Max, Min,
    /// `x * y + z`, rounded once.
    MulAdd,
    Floor, Ceil, Round,
    /// These give flags. All but `Ne` and `IsUnordered` are false for a NaN.
    Eq, Ne, Lt, Le, IsUnordered, IntEq, IntGt,
    And, Or, Xor,
    /// `!x & y`.
    AndNot,
    /// The bits of `y` where `x` has ones, and of `z` elsewhere.
    Select,
    IntAdd, IntSub, IntMul, IntMax, IntMin, FromInt,
    Shl(u8), Shr(u8), SignedShr(u8),
    /// Exchanges lanes that are this far apart.
    Swap(usize),
    /// The first lane, in every lane.
    Spread,
    /// From the first lanes as `f64`s, and back; and the sum of two such vectors.
    ToDouble, FromDouble, DoubleAdd,
    /// Between lanes and a vector's first bytes: `u8`s, `u16`s and `f16`s.
    FromBytes, ToBytes, FromShorts, ToShorts, FromHalves, ToHalves,
}

/// A vector in memory that is the loop's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Constant(usize),
    /// In the thread's frame.
    Frame(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// That of the instruction at this position.
    Result(usize),
    Slot(Slot),
}

/// An address behind one of the table's pointers.
#[derive(Clone, Copy)]
pub struct Address {
    pub pointer: usize,
    /// The bytes for each column that the loop has passed. With 0, columns do not count.
    pub scale: usize,
    pub offset: usize,
}

pub enum Instruction {
    Compute(Op, Vec<Operand>),
    /// These move a vector's first so many bytes.
    Load(Address, usize),
    Store(Address, usize, Operand),
    /// One word, in every lane.
    LoadSpread(Address),
    /// Writes a slot of the frame.
    Keep(usize, Operand),
    Prefetch(Address),
}

impl Instruction {
    pub fn operands(&self) -> &[Operand] {
        match self {
            Instruction::Compute(_, operands) => operands,
            Instruction::Store(.., x) | Instruction::Keep(_, x) => std::slice::from_ref(x),
            Instruction::Load(..) | Instruction::LoadSpread(_) | Instruction::Prefetch(_) => &[],
        }
    }
}

/// A vector for each copy.
#[derive(Clone, Copy)]
pub struct Value(pub [Operand; MOST_COPIES]);

impl From<Operand> for Value {
    fn from(operand: Operand) -> Value {
        Value([operand; MOST_COPIES])
    }
}

/// One vector's lanes, with room for the widest.
pub type Lanes = [u32; 16];

pub struct Block<'a> {
    pub vectors: Vectors,
    /// How many vectors a value has.
    pub copies: usize,
    pub instructions: Vec<Instruction>,
    pub constants: &'a mut Vec<Lanes>,
}

impl Block<'_> {
    pub fn push(&mut self, instruction: Instruction) -> Operand {
        self.instructions.push(instruction);
        Operand::Result(self.instructions.len() - 1)
    }

    /// The value whose vector for each copy `make` gives.
    pub fn each(&mut self, mut make: impl FnMut(&mut Self, usize) -> Operand) -> Value {
        let made = Vec::from_iter((0..self.copies).map(|copy| make(self, copy)));
        Value(from_fn(|copy| made[copy % made.len()]))
    }

    /// Copies whose operands are all the same share one instruction.
    pub fn apply<const N: usize>(&mut self, op: Op, values: [Value; N]) -> Value {
        let compute = |block: &mut Self, copy: usize| {
            let operands = values.iter().map(|value| value.0[copy]);
            block.push(Instruction::Compute(op, operands.collect()))
        };
        if values.iter().all(|it| it.0 == [it.0[0]; MOST_COPIES]) {
            return compute(self, 0).into();
        }
        self.each(compute)
    }

    pub fn lanes(&mut self, lanes: Lanes) -> Value {
        // A long program's constants are mostly new, and the usual ones come back soon.
        let recent = self.constants.len().saturating_sub(64)..self.constants.len();
        let found = recent.rev().find(|&index| self.constants[index] == lanes);
        let index = found.unwrap_or_else(|| {
            self.constants.push(lanes);
            self.constants.len() - 1
        });
        Operand::Slot(Slot::Constant(index)).into()
    }

    pub fn bits(&mut self, bits: u32) -> Value {
        self.lanes([bits; 16])
    }

    pub fn float(&mut self, value: f32) -> Value {
        self.bits(value.to_bits())
    }

    /// `x op value`.
    pub fn with_float(&mut self, op: Op, x: Value, value: f32) -> Value {
        self.with_bits(op, x, value.to_bits())
    }

    /// `x op bits`.
    pub fn with_bits(&mut self, op: Op, x: Value, bits: u32) -> Value {
        let y = self.bits(bits);
        self.apply(op, [x, y])
    }

    pub fn select(&mut self, flag: Value, x: Value, y: Value) -> Value {
        if self.vectors == Vectors::Avx512 {
            return self.apply(Op::Select, [flag, x, y]);
        }
        let difference = self.apply(Op::Xor, [x, y]);
        let change = self.apply(Op::And, [flag, difference]);
        self.apply(Op::Xor, [change, y])
    }
}
