//! What every call of cuSOLVER needs: its stream's handles, its arrays, and memory to work in.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};

use parking_lot::Mutex;

use super::api::*;
use crate::DType;
use crate::custom_call::{Array, Outcome, Scratch, XLA_FFI_CallFrame};
use crate::nvidia::Driver;

pub const MALFORMED: &CStr = c"a call of cuSOLVER has arrays that do not suit it";
const UNCOPIED: &CStr = c"a call of cuSOLVER could not copy its arrays";
const NO_ROOM: &CStr = c"the GPU has too little memory left for cuSOLVER to work in";

impl Status {
    pub fn check(self) -> Outcome {
        match self.0 {
            0 => Ok(()),
            1 => Err(c"cuSOLVER could not start"),
            2 => Err(NO_ROOM),
            3 => Err(c"cuSOLVER refused an argument"),
            4 | 9 => Err(c"cuSOLVER does not support this GPU, or this size"),
            _ => Err(c"cuSOLVER failed"),
        }
    }
}

impl BlasStatus {
    pub fn check(self) -> Outcome {
        (self.0 == 0).then_some(()).ok_or(c"cuBLAS failed")
    }
}

/// A batch on the GPU, `[count, rows, columns]`. One of vectors or numbers lacks the last axes.
#[derive(Clone, Copy)]
pub struct Matrices {
    data: *mut u8,
    pub element_type: DType,
    pub count: c_int,
    pub rows: c_int,
    pub columns: c_int,
}

impl Matrices {
    pub fn of((shape, data): &Array) -> Result<Self, &'static CStr> {
        let size = |axis: usize| c_int::try_from(*shape.dims.get(axis).unwrap_or(&1));
        let (Ok(count), Ok(rows), Ok(columns), ..=3) =
            (size(0), size(1), size(2), shape.dims.len())
        else {
            return Err(MALFORMED);
        };
        Ok(Self {
            data: *data,
            element_type: shape.element_type,
            count,
            rows,
            columns,
        })
    }

    /// Where one of them starts.
    pub fn at<T>(&self, index: c_int) -> *mut T {
        self.data
            .wrapping_add(index as usize * self.bytes_each())
            .cast()
    }

    fn bytes_each(&self) -> usize {
        self.rows as usize * self.columns as usize * self.element_type.size()
    }

    fn bytes(&self) -> usize {
        self.count as usize * self.bytes_each()
    }

    /// The description of another batch of as many.
    pub fn with(self, element_type: DType, [rows, columns]: [c_int; 2]) -> Self {
        Self {
            data: std::ptr::null_mut(),
            element_type,
            rows,
            columns,
            ..self
        }
    }

    /// The library is told the sizes of the operand, so the results must have just those.
    pub fn check(&self, like: Self) -> Outcome {
        let describe = |it: &Self| (it.element_type, it.count, it.rows, it.columns);
        (describe(self) == describe(&like))
            .then_some(())
            .ok_or(MALFORMED)
    }
}

/// What the libraries keep for one stream. They are never destroyed, as streams never are.
#[derive(Clone, Copy, Default)]
pub struct Handles {
    pub solver: Solver,
    pub blas: Blas,
    pub eigh_settings: EighSettings,
    pub svd_settings: SvdSettings,
}

/// Those that no call is using, by their streams.
static IDLE: Mutex<BTreeMap<usize, Vec<Handles>>> = Mutex::new(BTreeMap::new());

/// One running call.
pub struct Session<'a> {
    frame: &'a XLA_FFI_CallFrame,
    driver: &'static Driver,
    stream: crate::nvidia::Stream,
    pub functions: &'a Functions,
    pub handles: Handles,
}

impl<'a> Session<'a> {
    /// # Safety
    /// The call must run for as long as the session lives, with its GPU's context current.
    pub unsafe fn new(
        frame: &'a XLA_FFI_CallFrame,
        functions: &'a Functions,
    ) -> Result<Self, &'static CStr> {
        // SAFETY: the caller's promise.
        let (driver, stream) = Driver::get()
            .zip(unsafe { frame.stream() })
            .ok_or(UNCOPIED)?;
        let idle = IDLE.lock().get_mut(&stream.addr()).and_then(Vec::pop);
        let mut handles = idle.unwrap_or_default();
        if idle.is_none() {
            let stream = Stream(stream.expose_provenance());
            // SAFETY: each writes one handle, or ties one to a stream of the current context.
            unsafe {
                (functions.create)(&mut handles.solver).check()?;
                (functions.set_stream)(handles.solver, stream).check()?;
                (functions.create_blas)(&mut handles.blas).check()?;
                (functions.set_blas_stream)(handles.blas, stream).check()?;
                (functions.create_eigh_settings)(&mut handles.eigh_settings).check()?;
                (functions.create_svd_settings)(&mut handles.svd_settings).check()?;
            }
        }
        Ok(Self {
            frame,
            driver,
            stream,
            functions,
            handles,
        })
    }

    /// Memory for a batch like `like`, which lasts as long as the second of these.
    pub fn spare(&self, like: Matrices) -> Result<(Matrices, Scratch<'a>), &'static CStr> {
        let scratch = self.scratch(like.bytes())?;
        Ok((
            Matrices {
                data: scratch.data,
                ..like
            },
            scratch,
        ))
    }

    /// The workspace for `a`'s type whose length `ask` writes, and that length.
    pub fn workspace(
        &self,
        a: Matrices,
        ask: impl FnOnce(*mut c_int) -> Status,
    ) -> Result<(Scratch<'a>, c_int), &'static CStr> {
        let mut length = 0;
        ask(&mut length).check()?;
        let elements = usize::try_from(length).or(Err(NO_ROOM))?;
        Ok((self.scratch(elements * a.element_type.size())?, length))
    }

    fn scratch(&self, bytes: usize) -> Result<Scratch<'a>, &'static CStr> {
        // SAFETY: the call runs as long as the session lives.
        unsafe { self.frame.scratch(bytes) }.ok_or(NO_ROOM)
    }

    /// # Safety
    /// Both must be on the call's GPU.
    pub unsafe fn copy(&self, from: Matrices, to: Matrices) -> Outcome {
        to.check(from)?;
        // SAFETY: the caller's promise, and they have one size.
        let status =
            unsafe { (self.driver.copy_on_device)(to.data, from.data, to.bytes(), self.stream) };
        (status == 0).then_some(()).ok_or(UNCOPIED)
    }

    /// Where each matrix starts, as an array on the GPU.
    pub fn addresses(&self, batch: Matrices) -> Result<Scratch<'a>, &'static CStr> {
        let list = Vec::from_iter((0..batch.count).map(|index| batch.at::<u8>(index)));
        let bytes = size_of_val(&list[..]);
        let scratch = self.scratch(bytes)?;
        // SAFETY: both have that size. The driver has read memory that is not pinned when it
        // returns.
        let status = unsafe {
            (self.driver.copy_to_device)(scratch.data, list.as_ptr().cast(), bytes, self.stream)
        };
        (status == 0).then_some(scratch).ok_or(UNCOPIED)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        IDLE.lock()
            .entry(self.stream.addr())
            .or_default()
            .push(self.handles);
    }
}
