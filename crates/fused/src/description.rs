//! What a fused loop computes, as lowering writes it and as the program carries it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Steps that are done for each element of a matrix.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fused {
    /// The matrix's rows.
    pub rows: usize,
    /// The elements of a row, which lie along a vector's lanes.
    pub width: usize,
    /// Each comes after its inputs.
    pub steps: Vec<Step>,
    /// What the steps that read or write refer to.
    pub accesses: Vec<Access>,
    /// Whether a result may lie where an operand does, which has the same layout.
    pub is_in_place: bool,
}

/// One value, or one write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// What it does.
    pub code: Code,
    /// The positions of the steps whose values it takes.
    pub inputs: Vec<usize>,
}

/// What a step does. Every lane has 32 bits: a 16-bit float is widened, and a flag has all its bits
/// set or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Code {
    /// These bits in every lane.
    Constant(u32),
    /// These take the position of an access.
    Load(usize), Store(usize),
    /// Combines all the rows that the access puts in one place, as `f32`.
    Total(Combine, usize),
    /// Combines a row's elements.
    RowTotal(Combine),
    Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Rsqrt, Exp, Log, Tanh, Logistic, Erf,
    Add, Sub, Mul, Div, Max, Min, Eq, Ne, Lt, Le,
    IntAdd, IntSub, IntMul, IntMax, IntMin, IntEq, IntNe, IntLt, IntLe,
    Not, And, Or, Xor, Select,
    /// These round to the type, and give an `f32`.
    ToBf16, ToF16,
    FromInt, FlagToFloat, FlagToInt,
}

/// How a total is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Combine {
    Sum,
    Max,
    Min,
    IntSum,
    IntMax,
    IntMin,
    /// Of flags.
    Any,
    All,
}

/// How an element is stored. A word is an `f32` or an `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Element {
    Word,
    Bf16,
    F16,
    Flag,
}

/// A part of one of the call's arrays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    /// The array's position among the operands and then the results.
    pub array: usize,
    /// Which of its elements.
    pub layout: Layout,
    /// For a gather, what each row's start is moved by.
    pub lookups: Vec<Lookup>,
}

/// An index that moves a row's start.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lookup {
    /// The position of the access that has an `i32` for each row.
    pub access: usize,
    /// The index is clamped from 0 to this.
    pub last: usize,
    /// The elements that one step of the index moves by.
    pub stride: usize,
}

/// Where a matrix's elements are in an array. All distances are in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// How they are stored.
    pub element: Element,
    /// Where the first row starts.
    pub start: usize,
    /// The size and the stride of each axis that the rows lie along, from the innermost out.
    pub rows: Vec<(usize, usize)>,
    /// The distance between a row's elements: 1, or 0 if it has only one.
    pub step: usize,
}

impl Fused {
    /// The words that a program carries.
    pub fn encode(&self) -> Vec<u64> {
        let mut bytes = postcard::to_stdvec(self).expect("its sequences have lengths");
        bytes.resize(bytes.len().next_multiple_of(size_of::<u64>()), 0);
        bytemuck::pod_collect_to_vec(&bytes)
    }

    /// From the bytes of those words.
    pub fn decode(bytes: &[u8]) -> Option<Fused> {
        postcard::from_bytes(bytes).ok()
    }

    /// Each total over rows: how it is taken, and the position of its access.
    pub fn totals(&self) -> impl Iterator<Item = (Combine, usize)> {
        self.steps.iter().filter_map(|step| match step.code {
            Code::Total(combine, access) => Some((combine, access)),
            _ => None,
        })
    }

    /// Whether each column can be computed without the others.
    pub(crate) fn has_free_columns(&self) -> bool {
        self.steps.iter().all(|step| match step.code {
            Code::RowTotal(_) => false,
            Code::Store(access) => self.accesses[access].layout.step == 1,
            _ => true,
        })
    }

    /// The same work as one row, if nothing in it tells the rows apart. Then no vector is idle.
    pub(crate) fn flattened(mut self) -> Fused {
        let is_flat = |access: &Access| {
            let Layout { rows, step, .. } = &access.layout;
            let is_linear = matches!(rows[..], [(_, stride)] if stride == step * self.width);
            is_linear && access.lookups.is_empty()
        };
        if self.has_free_columns()
            && self.totals().next().is_none()
            && self.accesses.iter().all(is_flat)
        {
            self.width *= self.rows;
            self.rows = 1;
            for access in &mut self.accesses {
                access.layout.rows.clear();
            }
        }
        self
    }
}

impl Combine {
    /// The step that combines two values.
    pub(crate) fn code(self) -> Code {
        match self {
            Combine::Sum => Code::Add,
            Combine::Max => Code::Max,
            Combine::Min => Code::Min,
            Combine::IntSum => Code::IntAdd,
            Combine::IntMax => Code::IntMax,
            Combine::IntMin => Code::IntMin,
            Combine::Any => Code::Or,
            Combine::All => Code::And,
        }
    }

    /// The bytes of an element of a task's own totals.
    #[inline]
    pub fn partial_size(self) -> usize {
        match self {
            Combine::Sum => size_of::<f64>(),
            _ => size_of::<f32>(),
        }
    }

    /// The bits of the total of nothing.
    pub fn identity(self) -> u32 {
        match self {
            Combine::Sum => (-0.0f32).to_bits(),
            Combine::Max => f32::NEG_INFINITY.to_bits(),
            Combine::Min => f32::INFINITY.to_bits(),
            Combine::IntSum | Combine::Any => 0,
            Combine::All => u32::MAX,
            Combine::IntMax => i32::MIN as u32,
            Combine::IntMin => i32::MAX as u32,
        }
    }
}

impl Element {
    /// Its size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Element::Word => 4,
            Element::Bf16 | Element::F16 => 2,
            Element::Flag => 1,
        }
    }
}

impl Access {
    /// The bytes that its array must have, for a matrix of this shape.
    pub fn extent(&self, [rows, width]: [usize; 2]) -> usize {
        let layout = &self.layout;
        let [_, last_row] = layout.bounds(0..rows);
        let moved: usize = self.lookups.iter().map(|it| it.last * it.stride).sum();
        (last_row + moved + (width - 1) * layout.step + 1) * layout.element.size()
    }
}

impl Layout {
    /// Where a row starts.
    #[inline]
    pub fn offset(&self, mut row: usize) -> usize {
        let Some((&(_, outermost), inner)) = self.rows.split_last() else {
            return self.start;
        };
        let mut offset = self.start;
        for &(size, stride) in inner {
            offset += row % size * stride;
            row /= size;
        }
        offset + row * outermost
    }

    /// The distance from a row to the next, along the innermost axis.
    pub(crate) fn stride(&self) -> usize {
        self.rows.first().map_or(0, |axis| axis.1)
    }

    /// For runs of so many rows: how many of them lie a stride apart, or 0 for all, and that stride.
    pub(crate) fn of_runs(&self, run: usize) -> (usize, usize) {
        match self.rows[..] {
            [(size, stride), ..] if size > run => (size / run, run * stride),
            [_, next, ..] => next,
            _ => (0, 0),
        }
    }

    /// None of these rows starts before the first bound, or after the second.
    pub fn bounds(&self, rows: Range<usize>) -> [usize; 2] {
        let mut bounds = [self.start; 2];
        let mut ends = [rows.start, rows.end - 1];
        for &(size, stride) in &self.rows {
            let wraps = ends[0] / size != ends[1] / size;
            let indices = match wraps {
                true => [0, size - 1],
                false => ends.map(|row| row % size),
            };
            bounds = [0, 1].map(|end| bounds[end] + indices[end] * stride);
            ends = ends.map(|row| row / size);
        }
        bounds
    }
}

#[test]
fn the_bounds_hold_every_row_of_every_range() {
    let layout = Layout {
        element: Element::Word,
        start: 7,
        rows: vec![(3, 10), (4, 0), (5, 30)],
        step: 1,
    };
    for first in 0..60 {
        for end in first + 1..=60 {
            let [low, high] = layout.bounds(first..end);
            assert!((first..end).all(|row| (low..=high).contains(&layout.offset(row))));
        }
    }
    assert_eq!(layout.bounds(12..24), [37, 57]);
    assert_eq!(layout.offset(59), 7 + 20 + 120);
}
