//! Loops, and calls that tell transforms how to treat their bodies.

use crate::{Literal, Program, Result, Type};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

/// A loop over the leading axis of `xs`, which stacks `ys` along a new leading axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// `(constants..., carries..., x...) -> (carries..., y...)`.
    pub body: Arc<Program>,
    /// How many operands are the same at every step.
    pub constants: usize,
    /// How many operands pass from step to step.
    pub carries: usize,
    /// The number of steps.
    pub length: usize,
    /// Whether it runs from the last index to the first. `y[i]` still comes from `x[i]`.
    pub reverse: bool,
    /// How many steps to lower into each turn of the loop: at least 1.
    pub unroll: usize,
}

/// A loop that runs while a condition holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct While {
    /// `(constants..., carries...) -> bool[]`.
    pub cond: Arc<Program>,
    /// `(constants..., carries...) -> (carries...)`.
    pub body: Arc<Program>,
    /// How many operands are the same at every step.
    pub constants: usize,
}

/// A call whose intermediate values reverse mode computes again instead of keeping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Checkpoint {
    /// What it computes.
    pub body: Arc<Program>,
    /// Whether this is the second computation, which must not be merged with the first.
    pub recomputed: bool,
}

/// A call with a derivative of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    /// What it computes.
    pub primal: Arc<Program>,
    /// `(operands..., tangents...) -> (results..., tangents...)`, linear in the tangents. There
    /// is a tangent for each float operand and result, and none for the others.
    pub jvp: Rule,
    /// How many operands, at the start, the rule holds constant. By those, `primal` is
    /// differentiated.
    pub captures: usize,
}

/// A linear map with a transpose of its own, such as the tangent of a function with a custom VJP.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomLinear {
    /// `(residuals..., a cotangent for each result) -> (a cotangent for each tangent operand)`.
    pub transpose: Rule,
    /// How many operands it is not linear in.
    pub residuals: usize,
    /// The results' types.
    pub results: Vec<Type>,
    /// What it computes. Without this it cannot run, so only reverse mode removes it.
    pub forward: Option<Arc<Program>>,
}

type Make = Box<dyn FnOnce() -> Result<Arc<Program>> + Send>;

/// A program that is made on first use, because a derivative usually calls its own function.
/// Equality is identity.
#[derive(Clone)]
pub struct Rule(Arc<LazyLock<Result<Arc<Program>>, Make>>);

impl Rule {
    /// A rule that `make` builds, at most once.
    pub fn new(make: impl FnOnce() -> Result<Program> + Send + 'static) -> Rule {
        Rule(Arc::new(LazyLock::new(Box::new(|| make().map(Arc::new)))))
    }

    /// The program.
    pub fn get(&self) -> Result<Arc<Program>> {
        Result::clone(&self.0)
    }
}

type HostFn = dyn Fn(&[Literal]) -> Result<()> + Send + Sync;

/// A function on the host that a program calls with its operands' values. Equality is identity.
#[derive(Clone)]
pub struct Callback(Arc<HostFn>);

impl Callback {
    /// Wraps `function`.
    pub fn new(function: impl Fn(&[Literal]) -> Result<()> + Send + Sync + 'static) -> Callback {
        Callback(Arc::new(function))
    }

    /// Calls it.
    pub fn call(&self, operands: &[Literal]) -> Result<()> {
        (self.0)(operands)
    }
}

macro_rules! compared_by_identity {
    ($($type:ident),*) => {$(
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                Arc::ptr_eq(&self.0, &other.0)
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                Arc::as_ptr(&self.0).cast::<()>().hash(state);
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($type))
            }
        }
    )*};
}

compared_by_identity!(Rule, Callback);
