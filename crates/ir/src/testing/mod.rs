//! Random programs and a comparison of results, for the property tests of every crate.
//!
//! The programs are well conditioned, so that two correct ways to run one agree to rounding. Every
//! float stays small and finite, and an op that jumps (a comparison, `floor`, a sort's key) is
//! given only values that involve no rounding.

mod arrays;
mod close;
mod complex;
mod control;
mod generator;
mod hazards;
mod rng;
mod sizes;

pub use close::{assert_close, assert_close_to_rounding, close, close_to_rounding};
pub use rng::Rng;

use crate::{Axis, DType, Literal, Program};

/// What kind of program [`random_program`] makes.
#[derive(Clone, Debug)]
pub struct Options {
    smooth: bool,
    dtypes: Vec<DType>,
    steps: usize,
    depth: usize,
    pmaps: bool,
    axis: Option<Axis>,
    large: Option<usize>,
    awkward: bool,
}

impl Options {
    /// Every element type, and every op that one device can run.
    pub fn all_dtypes() -> Options {
        Options {
            smooth: false,
            dtypes: DType::ALL
                .iter()
                .filter(|dtype| !dtype.is_complex())
                .copied()
                .collect(),
            steps: 10,
            depth: 2,
            pmaps: false,
            axis: None,
            large: None,
            awkward: false,
        }
    }

    /// From `f64` to `f64`, with a derivative that finite differences can check at the inputs
    /// given, and so no `stop_gradient`. There is no `while` either.
    pub fn smooth() -> Options {
        Options {
            smooth: true,
            dtypes: vec![DType::F64],
            ..Options::all_dtypes()
        }
    }

    /// How many ops to draw at the top level, 10 by default. Each takes a few instructions.
    pub fn steps(self, steps: usize) -> Options {
        Options { steps, ..self }
    }

    /// Draws only these element types.
    pub fn dtypes(self, dtypes: &[DType]) -> Options {
        Options {
            dtypes: dtypes.into(),
            ..self
        }
    }

    /// Draws arrays of up to about `elements`, with axes on both sides of the sizes at which a
    /// compiler changes its method, and favours the forms that compilers get wrong.
    pub fn large(self, elements: usize) -> Options {
        Options {
            large: Some(elements),
            ..self
        }
    }

    /// Whether to also draw what few tests think of: ops on large constants, parameters that
    /// nothing uses, empty axes beside long ones, and complex numbers. Off by default.
    pub fn awkward(self, awkward: bool) -> Options {
        Options { awkward, ..self }
    }

    /// Whether to draw `pmap`s, each of two instances, with collectives. Off by default.
    pub fn pmaps(self, pmaps: bool) -> Options {
        Options { pmaps, ..self }
    }

    /// Also draws collectives over `axis`, which the caller must bind.
    pub fn axis(self, axis: Axis) -> Options {
        Options {
            axis: Some(axis),
            ..self
        }
    }
}

/// A well-typed program with at least one parameter and one result, and arguments for it.
/// [`Rng::literal`] makes other arguments that suit it.
pub fn random_program(seed: u64, options: &Options) -> (Program, Vec<Literal>) {
    let mut rng = Rng::new(seed);
    let program = generator::top_level(&mut rng, options);
    let draw = |ty| {
        if options.smooth {
            rng.literal(ty)
        } else {
            rng.literal_with_ties(ty)
        }
    };
    let args = program.param_types().iter().map(draw).collect();
    (program, args)
}
