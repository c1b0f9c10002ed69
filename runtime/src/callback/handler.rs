//! What XLA calls for a host callback: it copies the arrays to the launch's inbox.

#![allow(unsafe_code)]

use std::ffi::CStr;

use super::{HostCall, inbox};
use crate::ElementType;
use crate::custom_call::{Array, Outcome, Target, XLA_FFI_CallFrame, slice};
use crate::nvidia::{Driver, Stream};

const MALFORMED: &CStr = c"a host callback takes (u64[], u64[], arrays...) and gives u64[]";
const UNCOPIED: &CStr = c"a host callback could not copy its arrays from the GPU";

pub(crate) struct Callback;

impl Target for Callback {
    unsafe fn call(_: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome {
        let [ticket, result] = tickets(args, results)?;
        // SAFETY: each buffer has its shape's size, and nothing else writes to it during the call.
        deliver(unsafe {
            result.copy_from(ticket, size_of::<u64>());
            args.iter().map(|(shape, data)| slice(*data, shape.bytes).to_vec()).collect()
        })
    }
}

pub(crate) struct CudaCallback;

impl Target for CudaCallback {
    unsafe fn call(frame: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome {
        // SAFETY: the caller's promise. XLA has made the GPU's context current on this thread.
        unsafe {
            let (driver, stream) = Driver::get().zip(frame.stream()).ok_or(UNCOPIED)?;
            from_gpu(driver, stream, args, results)
        }
    }
}

/// The arrays may not have been computed yet, so the copies join their stream.
///
/// # Safety
/// The arrays must be on the stream's GPU.
unsafe fn from_gpu(driver: &Driver, stream: Stream, args: &[Array], results: &[Array]) -> Outcome {
    let [ticket, result] = tickets(args, results)?;
    let mut copies: Vec<_> = args.iter().map(|(shape, _)| vec![0; shape.bytes]).collect();
    // SAFETY: each copy has its array's size, and lives until the stream has been waited for.
    let status = unsafe {
        let mut status = (driver.copy_on_device)(result, ticket, size_of::<u64>(), stream);
        for (copy, (_, data)) in copies.iter_mut().zip(args).filter(|(copy, _)| !copy.is_empty()) {
            status |= (driver.copy_to_host)(copy.as_mut_ptr(), *data, copy.len(), stream);
        }
        status | (driver.synchronize)(stream)
    };
    if status == 0 { deliver(copies) } else { Err(UNCOPIED) }
}

/// Where the ticket comes in and where it goes out.
fn tickets(args: &[Array], results: &[Array]) -> Result<[*mut u8; 2], &'static CStr> {
    let ([ticket, number, ..], [result]) = (args, results) else { return Err(MALFORMED) };
    let is_word = |(shape, _): &Array| shape.is_scalar(ElementType::U64);
    [ticket, number, result]
        .into_iter()
        .all(is_word)
        .then_some([ticket.1, result.1])
        .ok_or(MALFORMED)
}

fn deliver(mut args: Vec<Vec<u8>>) -> Outcome {
    let arrays = args.split_off(2);
    let word = |index: usize| args[index][..].try_into().map(u64::from_ne_bytes).or(Err(MALFORMED));
    let inbox =
        inbox::find(word(0)?).ok_or(c"a host callback was not given its launch's ticket")?;
    let call = HostCall { number: word(1)? as usize, arrays };
    if inbox.put(call) { Ok(()) } else { Err(c"an earlier host callback failed") }
}

#[cfg(test)]
#[path = "handler_tests.rs"]
mod tests;
