//! Turns one stage's steps into vector instructions, for a few columns of a row.

use std::array::from_fn;
use std::collections::HashMap;

use super::{LINE, Writer};
use crate::vectors::{Address, Block, Instruction, MOST_COPIES, Op, Operand, Slot, Value};
use crate::{Code, Combine, Element, Layout};

/// A longer row is summed in `f64`.
const LONGEST_IN_F32: usize = 1 << 10;

fn in_frame(slot: usize) -> Value {
    Operand::Slot(Slot::Frame(slot)).into()
}

/// One stage's work on a few columns.
pub struct Part<'a> {
    writer: &'a Writer<'a>,
    block: Block<'a>,
    columns: usize,
    values: HashMap<usize, Value>,
}

impl<'a> Part<'a> {
    pub(super) fn new(writer: &'a Writer<'a>, block: Block<'a>, columns: usize) -> Self {
        Part {
            writer,
            block,
            columns,
            values: HashMap::new(),
        }
    }

    /// The stage's instructions, which also ask for the next row of the accesses in `ahead`.
    pub fn stage(mut self, stage: usize, ahead: &[usize]) -> Vec<Instruction> {
        for &access in ahead {
            self.prefetch(access);
        }
        if stage.is_multiple_of(2) {
            self.between_loops(stage);
        }
        // A write in place waits until all has been read.
        let writer = self.writer;
        let steps = &writer.fused.steps;
        let waits =
            |it: &usize| writer.fused.is_in_place && matches!(steps[*it].code, Code::Store(_));
        let (stores, others): (Vec<&usize>, Vec<&usize>) =
            writer.stages.steps[stage].iter().partition(|it| waits(it));
        for &index in others {
            self.step(index);
        }
        for &&index in &stores {
            self.value(steps[index].inputs[0]);
        }
        for &index in stores {
            self.step(index);
        }
        self.block.instructions
    }

    fn layout(&self, access: usize) -> &Layout {
        &self.writer.fused.accesses[access].layout
    }

    fn lanes(&self) -> usize {
        self.block.vectors.lanes()
    }

    /// How many of a copy's lanes are columns of the row.
    fn used(&self, copy: usize) -> usize {
        (self.columns - copy * self.lanes()).min(self.lanes())
    }

    fn address(&self, pointer: usize, scale: usize, copy: usize) -> Address {
        Address {
            pointer,
            scale,
            offset: copy * self.lanes() * scale,
        }
    }

    fn value(&mut self, index: usize) -> Value {
        if let Some(&value) = self.values.get(&index) {
            return value;
        }
        let writer = self.writer;
        let home = writer.homes[index];
        let value = match writer.fused.steps[index].code {
            Code::Constant(bits) => self.block.bits(bits),
            Code::RowTotal(_) => in_frame(home),
            _ if writer.stages.of[index].is_multiple_of(2) => in_frame(home),
            Code::Load(access) => self.load(access),
            _ => self.load_own(home, size_of::<f32>(), 0),
        };
        self.values.insert(index, value);
        value
    }

    fn step(&mut self, index: usize) {
        let writer = self.writer;
        let step = &writer.fused.steps[index];
        let is_in_loop = !writer.stages.of[index].is_multiple_of(2);
        let inputs = Vec::from_iter(step.inputs.iter().map(|&input| self.value(input)));
        let value = match step.code {
            Code::Constant(_) => return,
            // It is read when it is first used.
            Code::Load(_) if is_in_loop => return,
            Code::Load(access) => self.load_one(access),
            Code::Store(access) => return self.store(access, inputs[0]),
            Code::Total(combine, access) => return self.total(combine, access, inputs[0]),
            Code::RowTotal(combine) => return self.row_total(combine, index, inputs[0]),
            code => self.block.elementwise(code, &inputs),
        };
        self.define(index, value, is_in_loop);
    }

    fn define(&mut self, index: usize, value: Value, varies: bool) {
        self.values.insert(index, value);
        let home = self.writer.homes[index];
        match (self.writer.stages.is_kept[index], varies) {
            (false, _) => {}
            (true, false) => self.keep(home, value),
            (true, true) => self.store_own(home, size_of::<f32>(), 0, value),
        }
    }

    fn keep(&mut self, slot: usize, value: Value) {
        self.block.push(Instruction::Keep(slot, value.0[0]));
    }

    fn prefetch(&mut self, access: usize) {
        let scale = self.layout(access).element.size();
        let next_row = self.layout(access).stride() * scale;
        if next_row < 1 << 30 {
            for within in (0..self.columns * scale).step_by(LINE) {
                self.block.push(Instruction::Prefetch(Address {
                    pointer: access,
                    scale,
                    offset: next_row + within,
                }));
            }
        }
    }

    fn load(&mut self, access: usize) -> Value {
        let element = self.layout(access).element;
        let size = element.size();
        let loads = Vec::from_iter((0..self.block.copies).map(|copy| {
            let address = self.address(self.writer.rows[access], size, copy);
            (address, self.used(copy) * size)
        }));
        let load = |block: &mut Block, copy: usize| {
            let (address, bytes) = loads[copy];
            block.push(Instruction::Load(address, bytes))
        };
        let stored = self.block.each(load);
        self.block.widen(element, stored)
    }

    /// The one element that an operand has for the row.
    fn load_one(&mut self, access: usize) -> Value {
        let element = self.layout(access).element;
        let address = self.address(self.writer.rows[access], 0, 0);
        if element == Element::Word {
            return self.block.push(Instruction::LoadSpread(address)).into();
        }
        let stored = self.block.push(Instruction::Load(address, element.size()));
        let first = self.block.widen(element, stored.into());
        self.block.apply(Op::Spread, [first])
    }

    fn store(&mut self, access: usize, value: Value) {
        let Layout { element, step, .. } = *self.layout(access);
        let stored = self.block.narrow(element, value);
        for copy in 0..self.block.copies {
            let address = self.address(access, step * element.size(), copy);
            let bytes = self.used(copy) * element.size();
            let store = Instruction::Store(address, bytes, stored.0[copy]);
            self.block.push(store);
        }
    }

    /// The loop's own arrays are padded, so it moves whole vectors. Of `f64`s it moves one `half`.
    fn own(&self, pointer: usize, scale: usize, half: usize) -> ([Address; MOST_COPIES], usize) {
        let bytes = self.lanes() * size_of::<f32>();
        let address = |copy| {
            let first = self.address(pointer, scale, copy);
            Address {
                offset: first.offset + half * bytes,
                ..first
            }
        };
        (from_fn(address), bytes)
    }

    fn load_own(&mut self, pointer: usize, scale: usize, half: usize) -> Value {
        let (addresses, bytes) = self.own(pointer, scale, half);
        let load = |block: &mut Block, copy| block.push(Instruction::Load(addresses[copy], bytes));
        self.block.each(load)
    }

    fn store_own(&mut self, pointer: usize, scale: usize, half: usize, value: Value) {
        let (addresses, bytes) = self.own(pointer, scale, half);
        for (address, x) in addresses.into_iter().zip(value.0).take(self.block.copies) {
            self.block.push(Instruction::Store(address, bytes, x));
        }
    }

    /// The lower and the upper lanes as `f64`s.
    fn doubles(&mut self, x: Value) -> [Value; 2] {
        let upper = self.block.apply(Op::Swap(self.lanes() / 2), [x]);
        [x, upper].map(|half| self.block.apply(Op::ToDouble, [half]))
    }

    fn total(&mut self, combine: Combine, pointer: usize, x: Value) {
        let scale = combine.partial_size();
        if combine != Combine::Sum {
            let so_far = self.load_own(pointer, scale, 0);
            let total = self.block.elementwise(combine.code(), &[so_far, x]);
            return self.store_own(pointer, scale, 0, total);
        }
        for (half, terms) in self.doubles(x).into_iter().enumerate() {
            let so_far = self.load_own(pointer, scale, half);
            let total = self.block.apply(Op::DoubleAdd, [so_far, terms]);
            self.store_own(pointer, scale, half, total);
        }
    }

    fn is_in_doubles(&self, combine: Combine) -> bool {
        combine == Combine::Sum && self.writer.fused.width > LONGEST_IN_F32
    }

    /// Takes these columns into the row's total so far, which has a part in each lane.
    fn row_total(&mut self, combine: Combine, index: usize, x: Value) {
        let copies = &x.0[..self.block.copies];
        let mut terms = Vec::from_iter(copies.iter().map(|&it| Value::from(it)));
        let last = terms.len() - 1;
        let used = self.used(last);
        if used < self.lanes() {
            let flags = from_fn(|lane| if lane < used { u32::MAX } else { 0 });
            let is_used = self.block.lanes(flags);
            let nothing = self.block.bits(combine.identity());
            terms[last] = self.block.select(is_used, terms[last], nothing);
        }
        while terms.len() > 1 {
            let both = self.block.elementwise(combine.code(), &terms[..2]);
            terms.drain(..2);
            terms.push(both);
        }
        let slot = self.writer.sums[index];
        if !self.is_in_doubles(combine) {
            let so_far = in_frame(slot);
            let total = self.block.elementwise(combine.code(), &[so_far, terms[0]]);
            return self.keep(slot, total);
        }
        for (slot, terms) in (slot..).zip(self.doubles(terms[0])) {
            let total = self.block.apply(Op::DoubleAdd, [terms, in_frame(slot)]);
            self.keep(slot, total);
        }
    }

    /// Finishes the row's totals of the stage before this one, and starts those of the next.
    fn between_loops(&mut self, stage: usize) {
        let writer = self.writer;
        let totals = |stage: Option<usize>| {
            let steps = stage.and_then(|it| writer.stages.steps.get(it));
            let total = |&index: &usize| match writer.fused.steps[index].code {
                Code::RowTotal(combine) => Some((index, combine)),
                _ => None,
            };
            steps.into_iter().flatten().filter_map(total)
        };
        for (index, combine) in totals(stage.checked_sub(1)) {
            let total = self.finished(combine, writer.sums[index]);
            self.define(index, total, false);
        }
        for (index, combine) in totals(Some(stage + 1)) {
            let (bits, slots) = match self.is_in_doubles(combine) {
                true => (0, 2),
                false => (combine.identity(), 1),
            };
            let nothing = self.block.bits(bits);
            for slot in writer.sums[index]..writer.sums[index] + slots {
                self.keep(slot, nothing);
            }
        }
    }

    /// The total of all the lanes, in each of them.
    fn finished(&mut self, combine: Combine, slot: usize) -> Value {
        let mut total = in_frame(slot);
        if self.is_in_doubles(combine) {
            let both = self.block.apply(Op::DoubleAdd, [total, in_frame(slot + 1)]);
            total = self.block.apply(Op::FromDouble, [both]);
        }
        for distance in [8, 4, 2, 1] {
            if distance < self.lanes() {
                let other = self.block.apply(Op::Swap(distance), [total]);
                total = self.block.elementwise(combine.code(), &[total, other]);
            }
        }
        match combine {
            // Lanes could differ in the sign of a zero.
            Combine::Max | Combine::Min => self.block.apply(Op::Spread, [total]),
            _ => total,
        }
    }
}
