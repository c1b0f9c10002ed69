//! The transforms, over trees of tensors. Each traces a function, rewrites its program and
//! applies the result: into the enclosing trace if there is one, else on the device.
//!
//! Only a function can say what structure its result has, so a transform runs it even after a
//! failure, and gives back a poisoned tree of that structure.

mod axes;
mod bound;
mod branches;
mod calls;
mod carry;
mod check;
mod collectives;
mod custom;
pub mod debug;
mod derivatives;
mod host;
mod implicit;
mod jacobians;
mod jit;
pub(crate) mod leaves;
mod loops;
mod ntk;
mod pmap;
mod signature;
mod staged;
mod vmap;

pub use axes::Axes;
pub use bound::Bound;
pub use branches::{cond, switch};
pub(crate) use calls::{call, fuse};
pub use calls::{checkpoint, eval_shape};
pub use check::check;
pub use collectives::{
    AxisNames, all_gather, all_to_all, axis_index, axis_size, pmax, pmean, pmin, ppermute, psum,
    psum_scatter,
};
pub use custom::{custom_jvp, custom_vjp};
pub(crate) use custom::{self_transposed, with_rule};
pub use derivatives::{Objective, grad, grad_mut, jvp, value_and_grad, vjp};
pub use host::{CustomOp, Input, Output, pure_callback};
pub(crate) use implicit::{Solver, by_solver, distance};
pub use implicit::{
    SolverOptions, custom_root, fixed_point, fixed_point_with_residual, root, root_with_residual,
};
pub use jacobians::{hessian, hessian_tree, jacfwd, jacfwd_tree, jacrev, jacrev_tree};
pub use jit::{Jit, jit};
pub use loops::{Scan, bounded_while_loop, fori_loop, map, scan, while_loop};
pub use ntk::{Kernel, parallel, serial};
pub use pmap::{Pmap, pmap};
pub use staged::Compilation;
pub use vmap::{Vmap, vmap};
