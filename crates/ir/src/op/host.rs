//! An op that is a user's function on the host.

use crate::{Literal, Program, Result, Type};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Writes the results' bytes, which start as zeros, given the operands'.
pub type Compute = dyn Fn(&[(&Type, &[u8])], &mut [(&Type, &mut [u8])]) -> Result<()> + Send + Sync;

/// The program for a batch of this size, whose operands and results all have it as their first
/// axis.
pub type Batching = dyn Fn(usize) -> Result<Program> + Send + Sync;

/// A pure function with no program to stand for it, and so no derivative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// What printed programs and errors call it.
    pub name: &'static str,
    /// What it computes.
    pub function: HostFunction,
    /// The results' types.
    pub results: Vec<Type>,
    /// Whether it takes its turn among the callbacks, which is how a running program finds it.
    /// Lowering sets this, once nothing more is merged or removed.
    pub is_ordered: bool,
}

/// Equality is the identity of `compute`.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct HostFunction {
    pub compute: Arc<Compute>,
    /// Without one, `vmap` makes a loop.
    pub batching: Option<Arc<Batching>>,
}

impl Host {
    /// Its results for these operands.
    pub fn call(&self, operands: &[Literal]) -> Result<Vec<Literal>> {
        let zeros = |ty: &Type| Ok(vec![0; ty.addressable_bytes()?]);
        let mut bytes = self.results.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let operands = Vec::from_iter(operands.iter().map(|x| (x.ty(), x.bytes())));
        let results = self
            .results
            .iter()
            .zip(bytes.iter_mut().map(Vec::as_mut_slice));
        (self.function.compute)(&operands, &mut Vec::from_iter(results))?;
        let typed = self.results.iter().zip(bytes);
        Ok(typed
            .map(|(ty, bytes)| Literal::from_bytes(ty.clone(), bytes))
            .collect())
    }
}

impl PartialEq for HostFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.compute, &other.compute)
    }
}

impl Eq for HostFunction {}

impl Hash for HostFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.compute).cast::<()>().hash(state);
    }
}

impl fmt::Debug for HostFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostFunction")
    }
}
