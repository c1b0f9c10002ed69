//! Gives a block's values their registers as it is encoded. When none is free, the value that is
//! needed last goes to the frame.

use super::encoding::{CONSTANTS, FRAME, POINTER, Place};
use super::instructions::{LOAD, SPREAD, STORE};
use super::{Assembly, SLOT, word};
use crate::vectors::{Address, Instruction, Lanes, Op, Operand, Slot};

impl Assembly {
    /// Adds a block. No register keeps its value from one block to the next.
    pub fn block(&mut self, instructions: &[Instruction], constants: &mut Vec<Lanes>) {
        let mut uses = vec![Vec::new(); instructions.len()];
        for (position, instruction) in instructions.iter().enumerate().rev() {
            for operand in instruction.operands() {
                if let Operand::Result(value) = *operand {
                    uses[value].push(position);
                }
            }
        }
        let mut allocator = Allocator {
            holders: vec![None; self.vectors.registers()],
            spills: vec![None; instructions.len()],
            uses,
            busy: Vec::new(),
            pointer: None,
            assembly: self,
        };
        for (position, instruction) in instructions.iter().enumerate() {
            allocator.encode(position, instruction, constants);
            allocator.retire(position, instruction);
        }
    }
}

struct Allocator<'a> {
    assembly: &'a mut Assembly,
    /// What each register has. A slot's copy can be dropped at any time.
    holders: Vec<Option<Operand>>,
    /// For each value: the positions of its uses to come, with the next one last.
    uses: Vec<Vec<usize>>,
    /// For each value: its slot, if it has been put in the frame.
    spills: Vec<Option<usize>>,
    /// The registers that the current instruction needs.
    busy: Vec<u8>,
    /// Which of the table's pointers is in `POINTER`.
    pointer: Option<usize>,
}

fn place_of(slot: Slot) -> Place {
    match slot {
        Slot::Constant(index) => Place::at(CONSTANTS, index * SLOT),
        Slot::Frame(index) => Place::at(FRAME, index * SLOT),
    }
}

impl Allocator<'_> {
    fn encode(&mut self, position: usize, instruction: &Instruction, constants: &mut Vec<Lanes>) {
        match *instruction {
            Instruction::Compute(op, ref operands) => self.compute(position, op, operands),
            Instruction::Load(address, bytes) => {
                let to = self.result(position, &[]);
                let from = self.address(address);
                self.assembly.load(to, from, bytes, constants);
            }
            Instruction::LoadSpread(address) => {
                let to = self.result(position, &[]);
                let from = self.address(address);
                self.assembly.vector(SPREAD, (to, 0, from));
            }
            Instruction::Store(address, bytes, x) => {
                let from = self.register(x);
                let to = self.address(address);
                self.assembly.store(to, from, bytes);
            }
            Instruction::Keep(slot, x) => {
                let from = self.register(x);
                let slot = Slot::Frame(slot);
                self.assembly.vector(STORE, (from, 0, place_of(slot)));
                self.forget(Operand::Slot(slot));
            }
            Instruction::Prefetch(address) => {
                let line = self.address(address);
                self.assembly.bytes.general(4, &[0x0f, 0x18], 2, line);
            }
        }
    }

    fn compute(&mut self, position: usize, op: Op, operands: &[Operand]) {
        let (to, second, last) = match *operands {
            [x] => {
                let x = Place::Register(self.register(x));
                (self.result(position, operands), 0, x)
            }
            [x, y] => {
                let x = self.register(x);
                let y = self.place(y);
                (self.result(position, operands), x, y)
            }
            // The first operand's register is overwritten, so it is copied if it is needed again.
            [x, y, z] => {
                let y = self.register(y);
                let z = self.place(z);
                let from = self.place(x);
                let to = self.result(position, &[x]);
                if !matches!(from, Place::Register(same) if same == to) {
                    self.assembly.vector(LOAD, (to, 0, from));
                }
                (to, y, z)
            }
            _ => unreachable!("an op has one to three operands"),
        };
        self.assembly.compute(op, to, second, last);
    }

    /// Frees what the instruction has used for the last time.
    fn retire(&mut self, position: usize, instruction: &Instruction) {
        self.busy.clear();
        for &operand in instruction.operands() {
            let Operand::Result(value) = operand else {
                continue;
            };
            self.uses[value].pop();
            if self.uses[value].is_empty() {
                self.forget(operand);
                self.assembly.free_slots.extend(self.spills[value].take());
            }
        }
        if self.uses[position].is_empty() {
            self.forget(Operand::Result(position));
        }
    }

    fn forget(&mut self, operand: Operand) {
        if let Some(register) = self.holding(operand) {
            self.holders[usize::from(register)] = None;
        }
    }

    fn holding(&self, operand: Operand) -> Option<u8> {
        let found = self.holders.iter().position(|it| *it == Some(operand));
        found.map(|register| register as u8)
    }

    fn address(&mut self, address: Address) -> Place {
        if self.pointer.replace(address.pointer) != Some(address.pointer) {
            let word = word(address.pointer);
            self.assembly.bytes.general(8, &[0x8b], POINTER, word);
        }
        Place::Memory {
            base: POINTER,
            scale: address.scale,
            offset: address.offset,
        }
    }

    /// Where an operand is now.
    fn place(&mut self, operand: Operand) -> Place {
        if let Some(register) = self.holding(operand) {
            self.busy.push(register);
            return Place::Register(register);
        }
        place_of(match operand {
            Operand::Slot(slot) => slot,
            Operand::Result(value) => Slot::Frame(self.spills[value].expect("it was spilled")),
        })
    }

    fn register(&mut self, operand: Operand) -> u8 {
        let place = self.place(operand);
        if let Place::Register(register) = place {
            return register;
        }
        let register = self.vacate();
        self.assembly.vector(LOAD, (register, 0, place));
        self.holders[usize::from(register)] = Some(operand);
        register
    }

    /// A register for the result: that of one of `operands` that is not needed again, or another.
    fn result(&mut self, position: usize, operands: &[Operand]) -> u8 {
        let ends_here = |operand: &&Operand| match **operand {
            Operand::Result(value) => self.uses[value][0] == position,
            Operand::Slot(_) => false,
        };
        let mut ending = operands.iter().filter(ends_here);
        let reused = ending.find_map(|&operand| self.holding(operand));
        let register = reused.unwrap_or_else(|| self.vacate());
        self.holders[usize::from(register)] = Some(Operand::Result(position));
        register
    }

    fn vacate(&mut self) -> u8 {
        let next_use = |register: &u8| match self.holders[usize::from(*register)] {
            None => usize::MAX,
            Some(Operand::Slot(_)) => usize::MAX - 1,
            Some(Operand::Result(value)) => self.uses[value].last().copied().unwrap_or(0),
        };
        let idle = (0..self.holders.len() as u8).filter(|it| !self.busy.contains(it));
        let register = idle.max_by_key(next_use).expect("an op needs only four");
        if let Some(Operand::Result(value)) = self.holders[usize::from(register)]
            && self.spills[value].is_none()
        {
            let reused = self.assembly.free_slots.pop();
            let slot = reused.unwrap_or_else(|| self.assembly.reserve(1));
            self.spills[value] = Some(slot);
            let place = place_of(Slot::Frame(slot));
            self.assembly.vector(STORE, (register, 0, place));
        }
        self.busy.push(register);
        register
    }
}
