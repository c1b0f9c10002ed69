//! What XLA calls for a host callback: it copies the arrays to the launch's inbox.

#![allow(unsafe_code)]

use std::ffi::CStr;

use super::{HostCall, inbox};
use crate::ElementType;
use crate::custom_call::{Array, Target, slice};

pub(crate) struct Callback;

impl Target for Callback {
    unsafe fn call(args: &[Array], results: &[Array]) -> Result<(), &'static CStr> {
        const MALFORMED: &CStr = c"a host callback takes (u64[], u64[], arrays...) and gives u64[]";
        let ([ticket, number, arrays @ ..], [result]) = (args, results) else {
            return Err(MALFORMED);
        };
        let is_word = |(shape, _): &Array| shape.is_scalar(ElementType::U64);
        if ![ticket, number, result].into_iter().all(is_word) {
            return Err(MALFORMED);
        }
        // SAFETY: each buffer has its shape's size, and nothing else writes to it during the call.
        let (id, call) = unsafe {
            let [id, number] =
                [ticket, number].map(|(_, data)| data.cast::<u64>().read_unaligned());
            result.1.cast::<u64>().write_unaligned(id);
            let arrays = arrays.iter().map(|(shape, data)| slice(*data, shape.bytes).to_vec());
            (id, HostCall { number: number as usize, arrays: arrays.collect() })
        };
        let inbox = inbox::find(id).ok_or(c"a host callback was not given its launch's ticket")?;
        if inbox.put(call) { Ok(()) } else { Err(c"an earlier host callback failed") }
    }
}
