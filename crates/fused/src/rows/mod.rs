//! Writes the function that takes a run of rows through all the stages.

mod part;

use crate::stages::Stages;
use crate::vectors::{Block, Instruction, Lanes, MOST_COPIES};
use crate::x86::Assembly;
use crate::{Code, Fused, Tasks, Vectors};
use part::Part;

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
        let block = Block {
            vectors: self.vectors,
            copies: columns.div_ceil(self.vectors.lanes()),
            instructions: Vec::new(),
            constants: &mut constants,
        };
        let instructions = Part::new(self, block, columns).stage(stage, ahead);
        self.constants = constants;
        instructions
    }
}
