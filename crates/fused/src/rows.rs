//! Writes the function that takes a run of rows through all the stages.

use std::array::from_fn;
use std::collections::HashMap;

use crate::stages::Stages;
use crate::vectors::{Address, Block, Instruction, Lanes, MOST_COPIES, Op, Operand, Slot, Value};
use crate::x86::Assembly;
use crate::{Code, Combine, Element, Fused, Layout, Tasks, Vectors};

/// A longer row is summed in `f64`.
const LONGEST_IN_F32: usize = 1 << 10;
/// The widths at which a row is asked for while the one before it is worked on.
const PREFETCHED: std::ops::RangeInclusive<usize> = 128..=1 << 16;
/// The bytes of a line of the cache, and of a slot.
const LINE: usize = size_of::<Lanes>();

/// A fused loop as machine code.
///
/// A function is `extern "sysv64" fn(table, frame, constants, rows)`. It does one of the tasks'
/// [`Sweep`](crate::Sweep)s, and changes the table. The frame and the constants must
/// be aligned to 64 bytes.
pub struct Compiled {
    /// The work, perhaps in another shape than it was given in.
    pub fused: Fused,
    /// How the work is divided.
    pub tasks: Tasks,
    /// The functions.
    pub code: Vec<u8>,
    /// Where they start: that for a task's usual columns, and that for the last ones.
    pub entries: [usize; 2],
    /// What the code reads besides the arrays.
    pub constants: Vec<Lanes>,
    /// The bytes of each thread's frame.
    pub frame: usize,
    /// What each word of the table points to.
    pub pointers: Vec<Pointer>,
}

/// What a word of the table points to.
#[derive(Clone, Copy, Debug)]
pub enum Pointer {
    /// The first element of the run, in the access at this position.
    Array(usize),
    /// The same in the task's own totals, for the nth of [`Fused::totals`]. Sums are `f64`s there,
    /// and each row is padded to a multiple of 16 elements.
    Partial(usize),
    /// This many bytes into the frame.
    Frame(usize),
    /// Not a pointer, but the number of runs. It is the last word.
    Runs,
    /// One that the function sets for itself.
    Own,
}

impl Compiled {
    /// Panics if the steps are malformed.
    pub fn new(fused: Fused, vectors: Vectors) -> Compiled {
        let fused = fused.flattened();
        let mut writer = Writer::new(&fused, vectors);
        let costs = writer.costs();
        let vectors_in = [1, fused.width.div_ceil(vectors.lanes())];
        let in_stages = (0..costs.len()).map(|stage| costs[stage] * vectors_in[stage % 2]);
        let tasks = Tasks::new(&fused, in_stages.sum());
        let last = tasks.columns(tasks.across() - 1).len();
        let usual = tasks.columns(0).len();
        let mut entries = [writer.function(usual, tasks.run, &costs); 2];
        if last != usual {
            entries[1] = writer.function(last, tasks.run, &costs);
        }

        let mut frame = writer.assembly.slots * LINE;
        let mut pointers = writer.pointers;
        for pointer in &mut pointers {
            if let Pointer::Frame(offset) = pointer {
                *offset = frame;
                frame += (usual * size_of::<f32>()).next_multiple_of(LINE) + LINE;
            }
        }
        Compiled {
            code: writer.assembly.finish(),
            constants: writer.constants,
            fused,
            tasks,
            entries,
            frame,
            pointers,
        }
    }
}

struct Writer<'a> {
    fused: &'a Fused,
    stages: Stages,
    vectors: Vectors,
    assembly: Assembly,
    constants: Vec<Lanes>,
    pointers: Vec<Pointer>,
    /// For each access, the pointer to the row that is being done.
    rows: Vec<usize>,
    /// For a step that is kept: its pointer if it varies along the row, and else its slot.
    homes: Vec<usize>,
    /// For a row's total: the first of the two slots that have it so far.
    sums: Vec<usize>,
}

impl<'a> Writer<'a> {
    fn new(fused: &'a Fused, vectors: Vectors) -> Writer<'a> {
        let stages = Stages::new(fused);
        let mut assembly = Assembly::new(vectors);
        let mut pointers = Vec::from_iter((0..fused.accesses.len()).map(Pointer::Array));
        for (number, (_, access)) in fused.totals().enumerate() {
            pointers[access] = Pointer::Partial(number);
        }
        let mut rows = Vec::from_iter(0..pointers.len());
        for (row, access) in rows.iter_mut().zip(&fused.accesses) {
            if !access.lookups.is_empty() {
                *row = pointers.len();
                pointers.push(Pointer::Own);
            }
        }
        let mut homes = vec![0; fused.steps.len()];
        let mut sums = vec![0; fused.steps.len()];
        for (index, step) in fused.steps.iter().enumerate() {
            let is_total = matches!(step.code, Code::RowTotal(_));
            if is_total {
                sums[index] = assembly.reserve(2);
            }
            if is_total || stages.of[index].is_multiple_of(2) {
                homes[index] = assembly.reserve(1);
            } else if stages.is_kept[index] && !matches!(step.code, Code::Load(_)) {
                homes[index] = pointers.len();
                pointers.push(Pointer::Frame(0));
            }
        }
        pointers.push(Pointer::Runs);
        Writer {
            fused,
            rows,
            stages,
            vectors,
            assembly,
            constants: Vec::new(),
            pointers,
            homes,
            sums,
        }
    }

    /// Each stage's instructions for one vector.
    fn costs(&mut self) -> Vec<usize> {
        let columns = [1, self.vectors.lanes()];
        let stages = 0..self.stages.steps.len();
        let cost = |stage: usize| self.block(stage, columns[stage % 2], &[]).len();
        stages.map(cost).collect()
    }

    /// Adds the function for rows of this `width` in runs of this length, and gives its start.
    fn function(&mut self, width: usize, run: usize, costs: &[usize]) -> usize {
        let entry = self.assembly.position();
        for (pointer, access) in self.fused.accesses.iter().enumerate() {
            let mut from = pointer;
            for lookup in &access.lookups {
                let size = access.layout.element.size();
                self.assembly
                    .look_up([from, self.rows[pointer]], lookup, size);
                from = self.rows[pointer];
            }
        }
        let longest = (1..costs.len())
            .step_by(2)
            .max_by_key(|&stage| costs[stage]);
        for (stage, &cost) in costs.iter().enumerate().filter(|it| *it.1 > 0) {
            if stage.is_multiple_of(2) {
                let block = self.block(stage, 1, &[]);
                self.assembly.block(&block, &mut self.constants);
                continue;
            }
            // With more stages than one, memory would be idle in all but the first.
            let looks_ahead = costs.len() > 3 && PREFETCHED.contains(&width);
            let ahead = match looks_ahead && Some(stage) == longest {
                true => self.streams(),
                false => Vec::new(),
            };
            let span = self.copies(cost) * self.vectors.lanes();
            self.assembly.start_row();
            if width >= span {
                let start = self.assembly.position();
                let block = self.block(stage, span, &ahead);
                self.assembly.block(&block, &mut self.constants);
                self.assembly.next_columns(start, span, width / span);
            }
            if let rest @ 1.. = width % span {
                let block = self.block(stage, rest, &[]);
                self.assembly.block(&block, &mut self.constants);
            }
        }
        let accesses = &self.fused.accesses;
        for (pointer, access) in accesses.iter().enumerate() {
            let bytes = self.bytes(pointer, access.layout.stride());
            self.assembly.advance(pointer, bytes);
        }
        self.assembly.next_row(entry);
        for (pointer, access) in accesses.iter().enumerate() {
            let passed = self.bytes(pointer, run * access.layout.stride());
            let stride = self.bytes(pointer, access.layout.of_runs(run).1);
            self.assembly.advance(pointer, stride.wrapping_sub(passed));
        }
        self.assembly.next_run(entry, run, self.pointers.len() - 1);
        entry
    }

    /// How far an access's pointer moves for a distance between its rows.
    fn bytes(&self, access: usize, elements: usize) -> usize {
        let Pointer::Partial(number) = self.pointers[access] else {
            return elements * self.fused.accesses[access].layout.element.size();
        };
        let (combine, _) = self.fused.totals().nth(number).expect("it is a total");
        let width = self.fused.width;
        elements / width * width.next_multiple_of(16) * combine.partial_size()
    }

    /// A longer loop has enough to do with fewer, and would run out of registers.
    fn copies(&self, cost: usize) -> usize {
        match cost * 16 / self.vectors.lanes() {
            0..=64 => MOST_COPIES,
            65..=512 => 2,
            _ => 1,
        }
    }

    /// The pointers to operands whose next row is new.
    fn streams(&self) -> Vec<usize> {
        let stream = |code: Code| {
            let Code::Load(access) = code else {
                return None;
            };
            let layout = &self.fused.accesses[access].layout;
            (layout.step == 1 && layout.stride() > 0).then_some(access)
        };
        let steps = self.fused.steps.iter();
        steps.filter_map(|step| stream(step.code)).collect()
    }

    /// A stage's instructions for so many columns, which also ask for the next row of `ahead`.
    fn block(&mut self, stage: usize, columns: usize, ahead: &[usize]) -> Vec<Instruction> {
        let mut constants = std::mem::take(&mut self.constants);
        let mut part = Part {
            writer: self,
            block: Block {
                vectors: self.vectors,
                copies: columns.div_ceil(self.vectors.lanes()),
                instructions: Vec::new(),
                constants: &mut constants,
            },
            columns,
            values: HashMap::new(),
        };
        for &access in ahead {
            part.prefetch(access);
        }
        if stage.is_multiple_of(2) {
            part.between_loops(stage);
        }
        // A write in place waits until all has been read.
        let steps = &self.fused.steps;
        let waits =
            |it: &usize| self.fused.is_in_place && matches!(steps[*it].code, Code::Store(_));
        let (stores, others): (Vec<&usize>, Vec<&usize>) =
            self.stages.steps[stage].iter().partition(|it| waits(it));
        for &index in others {
            part.step(index);
        }
        for &&index in &stores {
            part.value(steps[index].inputs[0]);
        }
        for &index in stores {
            part.step(index);
        }
        let instructions = part.block.instructions;
        self.constants = constants;
        instructions
    }
}

fn in_frame(slot: usize) -> Value {
    Operand::Slot(Slot::Frame(slot)).into()
}

/// One stage's work on a few columns.
struct Part<'a> {
    writer: &'a Writer<'a>,
    block: Block<'a>,
    columns: usize,
    values: HashMap<usize, Value>,
}

impl Part<'_> {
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
