//! Lets a kernel read and write rows of a larger array where they lie, as if they were the array.
//!
//! Such a call's operands are `(the kernel's own..., each array that a result's rows go into...,
//! the first row of each array that has some..., counts)`. The counts are `u32`s, which the kernel's
//! last operand never is: the number of its own operands, and then for each of those and each
//! result how many rows are meant, or 0 for all.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::DType;
use crate::custom_call::{Array, Outcome, Target, XLA_FFI_CallFrame, slice};
use crate::shape::Shape;

const MALFORMED: &CStr = c"a kernel's rows do not suit its arrays";

pub(crate) struct OnRows<T>(PhantomData<T>);

impl<T: Target> Target for OnRows<T> {
    unsafe fn call(frame: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome {
        let last = args.split_last();
        let Some(((shape, data), args)) = last.filter(|it| it.0.0.element_type == DType::U32)
        else {
            // SAFETY: the caller's promise.
            return unsafe { T::call(frame, args, results) };
        };
        // SAFETY: an array has its shape's size, and is aligned for its elements.
        let counts = unsafe { slice(data.cast::<u32>(), shape.bytes / size_of::<u32>()) };
        let (&own, counts) = counts.split_first().ok_or(MALFORMED)?;
        let (own, others) = args.split_at_checked(own as usize).ok_or(MALFORMED)?;
        let parts = counts.iter().filter(|&&count| count > 0).count();
        let mut firsts = others.iter().skip(others.len().saturating_sub(parts));
        if counts.len() != own.len() + results.len() {
            return Err(MALFORMED);
        }

        let mut arrays = SmallVec::<[Array; 16]>::new();
        for ((whole, data), &count) in own.iter().chain(results).zip(counts) {
            let mut shape = whole.clone();
            let mut skipped = 0;
            if count > 0 {
                let first = firsts.next().filter(|it| it.0.is_scalar(DType::I32));
                // SAFETY: it is one `i32`.
                let first = unsafe { first.ok_or(MALFORMED)?.1.cast::<i32>().read() };
                (shape, skipped) = part(whole, first, count as usize).ok_or(MALFORMED)?;
            }
            arrays.push((shape, data.wrapping_add(skipped)));
        }
        let (args, results) = arrays.split_at(own.len());
        // SAFETY: the caller's promise, since each is a part of one of the call's arrays.
        unsafe { T::call(frame, args, results) }
    }
}

/// The shape of so many rows, and the bytes before them. As in a dynamic slice, they move as far as
/// they must to fit.
fn part(whole: &Shape, first: i32, count: usize) -> Option<(Shape, usize)> {
    let rows = *whole.dims.first()?;
    let first = rows.checked_sub(count)?.min(first.max(0) as usize);
    let mut part = whole.clone();
    part.dims[0] = count;
    part.bytes = whole.bytes / rows * count;
    Some((part, whole.bytes / rows * first))
}
