//! A compiled function together with arguments for it, under one type.

use super::Compilation;
use crate::{Explanation, Jit, Pmap, Result, Tree};
use std::fmt;

/// A [`Jit`] or a [`Pmap`] with arguments, which may be placeholders. [`Jit::bind`] makes one.
///
/// Its type does not name the argument's, so a list can hold all the programs of a training run,
/// to compile or to inspect them before any data is read.
///
/// ```
/// use traxel::{DType, Tensor, jit};
///
/// let square = jit(|x: Tensor| x.matmul(&x)).name("square");
/// let bound = square.bind(Tensor::placeholder([4, 4], DType::F32));
/// assert_eq!((bound.name(), bound.flops()?), ("square", 128));
/// # Ok::<(), traxel::Error>(())
/// ```
pub struct Bound {
    name: String,
    program: Box<dyn Inspect>,
}

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident -> $result:ty;)*) => {
        trait Inspect {
            $(
                #[track_caller]
                fn $method(&self) -> Result<$result>;
            )*
        }

        impl<A: Tree, O: Tree, F: Fn(A) -> O> Inspect for (Jit<A, O, F>, A) {
            $(fn $method(&self) -> Result<$result> {
                self.0.$method(&self.1)
            })*
        }

        impl<A: Tree, O: Tree, F: Fn(A) -> O> Inspect for (Pmap<A, O, F>, A) {
            $(fn $method(&self) -> Result<$result> {
                self.0.$method(&self.1)
            })*
        }

        impl Bound {
            $(
                $(#[$doc])*
                #[track_caller]
                pub fn $method(&self) -> Result<$result> {
                    self.program.$method()
                }
            )*
        }
    };
}

methods! {
    /// Compiles the function for later calls, and checks that a launch would fit in memory.
    compile -> Compilation;
    /// The program in traxel's IR, for people to read. This needs no driver.
    ir -> String;
    /// The HLO that XLA is given. This needs no driver.
    hlo -> String;
    /// The HLO after XLA's own passes.
    optimized_hlo -> String;
    /// The floating-point operations of a call, as written. This needs no driver.
    flops -> u64;
    /// Where a call's work and memory go, and the traps that it has. This runs nothing.
    explain -> Explanation;
}

impl Bound {
    /// The function's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bound")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl<A: Tree + 'static, O: Tree + 'static, F: Fn(A) -> O + Send + Sync + 'static> Jit<A, O, F> {
    /// This function with these arguments. What that compiles, this function keeps too.
    pub fn bind(&self, args: A) -> Bound {
        Bound {
            name: self.settings.name.to_string(),
            program: Box::new((self.clone(), args)),
        }
    }
}

impl<A: Tree + 'static, O: Tree + 'static, F: Fn(A) -> O + Send + Sync + 'static> Pmap<A, O, F> {
    /// This function with these arguments. What that compiles, this function keeps too.
    pub fn bind(&self, args: A) -> Bound {
        Bound {
            name: self.settings.name.to_string(),
            program: Box::new((self.clone(), args)),
        }
    }
}
