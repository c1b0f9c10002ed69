//! What XLA calls for a host callback: it copies the arrays to the launch's inbox.

#![allow(unsafe_code)]

use std::ffi::CStr;

use super::{HostCall, inbox};
use crate::DType;
use crate::custom_call::{Array, Outcome, Target, XLA_FFI_CallFrame, slice};
use crate::nvidia::{Driver, Stream};

const MALFORMED: &CStr = c"a host callback takes (u64[], u64[], arrays...) and gives u64[] first";
const UNCOPIED: &CStr = c"a host callback could not copy its arrays from or to the GPU";

pub(crate) struct Callback;

impl Target for Callback {
    unsafe fn call(_: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome {
        let [ticket, result] = tickets(args, results)?;
        // SAFETY: each buffer has its shape's size, nothing else writes to it during the call, and
        // a result overlaps no other.
        let (args, mut results): (Vec<_>, Vec<_>) = unsafe {
            result.copy_from(ticket, size_of::<u64>());
            let cleared = |&(ref shape, data): &Array| match shape.bytes {
                0 => &mut [][..],
                bytes => {
                    data.write_bytes(0, bytes);
                    std::slice::from_raw_parts_mut(data, bytes)
                }
            };
            let args = args.iter().map(|(shape, data)| slice(*data, shape.bytes));
            (args.collect(), results[1..].iter().map(cleared).collect())
        };
        deliver(&args, &mut results)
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
        for (copy, (_, data)) in copies
            .iter_mut()
            .zip(args)
            .filter(|(copy, _)| !copy.is_empty())
        {
            status |= (driver.copy_to_host)(copy.as_mut_ptr(), *data, copy.len(), stream);
        }
        status | (driver.synchronize)(stream)
    };
    (status == 0).then_some(()).ok_or(UNCOPIED)?;
    let mut answers: Vec<_> = results[1..]
        .iter()
        .map(|(shape, _)| vec![0; shape.bytes])
        .collect();
    let copies = Vec::from_iter(copies.iter().map(Vec::as_slice));
    deliver(
        &copies,
        &mut Vec::from_iter(answers.iter_mut().map(Vec::as_mut_slice)),
    )?;
    let answers = answers
        .iter()
        .zip(&results[1..])
        .filter(|(answer, _)| !answer.is_empty());
    // SAFETY: so it is with the answers.
    let status = unsafe {
        let copy = |(from, to): (&Vec<u8>, &Array)| {
            (driver.copy_to_device)(to.1, from.as_ptr(), from.len(), stream)
        };
        answers.map(copy).fold(0, |all, status| all | status) | (driver.synchronize)(stream)
    };
    (status == 0).then_some(()).ok_or(UNCOPIED)
}

/// Where the ticket comes in and where it goes out.
fn tickets(args: &[Array], results: &[Array]) -> Result<[*mut u8; 2], &'static CStr> {
    let ([ticket, number, ..], [result, ..]) = (args, results) else {
        return Err(MALFORMED);
    };
    let is_word = |(shape, _): &Array| shape.is_scalar(DType::U64);
    [ticket, number, result]
        .into_iter()
        .all(is_word)
        .then_some([ticket.1, result.1])
        .ok_or(MALFORMED)
}

fn deliver(args: &[&[u8]], results: &mut [&mut [u8]]) -> Outcome {
    let word = |index: usize| {
        args[index]
            .try_into()
            .map(u64::from_ne_bytes)
            .or(Err(MALFORMED))
    };
    let inbox =
        inbox::find(word(0)?).ok_or(c"a host callback was not given its launch's ticket")?;
    let number = word(1)? as usize;
    let arrays = &args[2..];
    let goes_on = match results {
        [] => inbox.put(HostCall {
            number,
            arrays: arrays.iter().map(|it| it.to_vec()).collect(),
        }),
        _ => inbox.compute(number, arrays, results),
    };
    goes_on.then_some(()).ok_or(c"a call to the host failed")
}

#[cfg(test)]
#[path = "handler_tests.rs"]
mod tests;
