//! Stands in for MPI in a build without it. No job starts, so there is only ever one process.

use traxel_tracer::{Error, Result};

use crate::Receivers;

pub fn start(size: usize) -> Result<(usize, usize)> {
    Err(Error::unsupported(format!(
        "this job has {size} processes, but this build has no MPI"
    ))
    .help("install Open MPI and libclang, and build with `--features mpi`"))
}

pub fn place() -> Option<(usize, usize)> {
    None
}

pub fn finish() {}

pub fn broadcast(bytes: Vec<u8>) -> Vec<u8> {
    bytes
}

pub fn sum(numbers: Vec<f32>, _: Receivers) -> Vec<f32> {
    numbers
}
