//! What XLA's compiler for CUDA makes of traxel's programs, with no GPU there. It is a download of
//! 230 MB, so these run only with `-- --ignored gpu`. `machine` needs none.

mod common;
mod forms;
mod machine;
mod meshes;
mod steps;
