//! Programs with arguments that between them use every op on every element type.
//!
//! The snapshots here show what they lower to, and the root package's `backend` tests run them.

pub mod callbacks;
pub mod collectives;
pub mod control;
pub mod elementwise;
pub mod images;
pub mod movement;
pub mod products;

use traxel_ir::{Builder, DType, Literal, Op, Program, Scalar, Type, Var};

/// Adds instructions on one element type to a sheet.
pub type Family = fn(&mut Sheet, DType);

/// Every family that runs on one replica.
pub const FAMILIES: &[(&str, Family)] = &[
    ("unary", elementwise::unary),
    ("binary", elementwise::binary),
    ("compare", elementwise::compare),
    ("convert", elementwise::convert),
    ("constants", elementwise::constants),
    ("shapes", movement::shapes),
    ("gather", movement::gather),
    ("scatter", movement::scatter),
    ("sort", movement::sort),
    ("empty_arrays", movement::empty),
    ("reduce", products::reduce),
    ("dot", products::dot),
    ("conv", products::conv),
    ("scan", control::scan),
    ("unrolled_scan", control::unrolled_scan),
    ("while", control::while_loop),
    ("cond", control::cond),
    ("calls", control::calls),
];

/// A program and arguments for it.
pub struct Case {
    pub program: Program,
    pub args: Vec<Literal>,
}

impl Case {
    /// The case that returns the results of all that `fill` puts on a sheet.
    pub fn new(seed: u64, fill: impl FnOnce(&mut Sheet)) -> Case {
        let mut sheet = Sheet {
            state: seed,
            ..Sheet::default()
        };
        fill(&mut sheet);
        Case {
            program: sheet.b.finish(sheet.results),
            args: sheet.args,
        }
    }

    pub fn of(family: Family, dtype: DType) -> Case {
        Case::new(0, |sheet| family(sheet, dtype))
    }
}

/// A case under construction.
#[derive(Default)]
pub struct Sheet {
    pub b: Builder,
    args: Vec<Literal>,
    results: Vec<Var>,
    state: u64,
}

impl Sheet {
    /// A pseudo-random number below `bound`, from Knuth's linear congruential generator.
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    pub fn input(&mut self, value: Literal) -> Var {
        let param = self.b.param(value.ty().clone());
        self.args.push(value);
        param
    }

    /// An input of whole numbers from -2 to 2, whose short sums are exact in any type and order.
    pub fn small(&mut self, dtype: DType, shape: &[usize]) -> Var {
        let ty = Type::new(dtype, shape);
        let choices = if dtype == DType::Bool { 2 } else { 5 };
        let draw = |_| Scalar::Int((self.below(choices) as i128 + 2) % 5 - 2);
        let values: Vec<_> = (0..ty.count()).map(draw).collect();
        self.input(Literal::from_scalars(ty, values))
    }

    pub fn indices(&mut self, values: &[i32], shape: &[usize]) -> Var {
        self.input(Literal::from_slice(values, shape))
    }

    /// Adds an instruction, and returns its results from the program.
    pub fn show(&mut self, op: Op, args: &[Var]) {
        let results = self.b.apply(op, args);
        self.results.extend(results);
    }
}

/// The values at which ops are most likely to go wrong. XLA flushes subnormals, so none is here.
pub fn edges(dtype: DType) -> Literal {
    let values: Vec<Scalar> = if dtype.is_float() {
        let sizes = [
            0.0,
            1e-3,
            0.5,
            1.0,
            1.5,
            2.0,
            2.5,
            3.0,
            20.0,
            300.0,
            6e4,
            1e10,
            f64::INFINITY,
        ];
        sizes
            .into_iter()
            .chain([f64::NAN])
            .flat_map(|x| [x, -x])
            .map(Scalar::Float)
            .collect()
    } else {
        let width = 8 * dtype.size() as i128;
        let ordinary = [
            0,
            1,
            -1,
            2,
            -2,
            3,
            7,
            -7,
            100,
            70_000,
            width - 1,
            width,
            width + 1,
        ];
        let ends = [Scalar::lowest(dtype), Scalar::highest(dtype)];
        ordinary.map(Scalar::Int).into_iter().chain(ends).collect()
    };
    Literal::from_scalars(Type::new(dtype, &[values.len()]), values)
}
