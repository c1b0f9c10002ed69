//! Custom calls that hand factorisations to cuSOLVER, which the plugin itself does not.
//!
//! Each takes a batch of column-major matrices, and is named after the library's function. Lowering
//! chooses among them, and makes their raw results into the routine's. The library is loaded only
//! when a program first needs it.

#![allow(unsafe_code)]

mod api;
mod routines;
mod session;

use std::ffi::c_void;
use std::sync::OnceLock;

use libloading::Library;

use self::api::{Functions, LETTERS};
use self::session::{Matrices, Session};
use crate::custom_call::{Array, Outcome, Target, XLA_FFI_CallFrame, handle};

/// For each of [`LETTERS`].
static FUNCTIONS: OnceLock<Vec<Functions>> = OnceLock::new();

/// Makes the calls able to run.
///
/// # Safety
/// The libraries must be cuSOLVER and cuBLAS.
pub(crate) unsafe fn provide(libraries: [&'static Library; 2]) -> Result<(), String> {
    // SAFETY: the caller's promise.
    let find = |(_, letter): &(_, &str)| unsafe { Functions::find(libraries, letter) };
    let functions = LETTERS.iter().map(find).collect::<Result<_, _>>()?;
    FUNCTIONS.get_or_init(|| functions);
    Ok(())
}

/// Takes the operand and the results. Its caller must pass those of the session's call.
type Routine = unsafe fn(&Session, Matrices, &[Matrices]) -> Outcome;

macro_rules! targets {
    ($($routine:ident)*) => {
        /// Each target's name and handler. None has the trait that would let it into a CUDA graph.
        pub(crate) fn handlers() -> Vec<(&'static str, *mut c_void)> {
            vec![$({
                struct Call;

                impl Target for Call {
                    unsafe fn call(
                        frame: &XLA_FFI_CallFrame,
                        args: &[Array],
                        results: &[Array]
                    ) -> Outcome {
                        // SAFETY: the caller's promise.
                        unsafe { run(routines::$routine, frame, args, results) }
                    }
                }

                (concat!("traxel_cusolver_", stringify!($routine)), handle::<Call> as *mut c_void)
            }),*]
        }
    };
}

targets!(
    potrf potrf_batched getrf getrf_batched geqrf syevd syevj_batched gesvd gesvdj gesvdj_batched
);

/// # Safety
/// The frame and the arrays must be those of a running custom call on a GPU.
unsafe fn run(
    routine: Routine,
    frame: &XLA_FFI_CallFrame,
    args: &[Array],
    results: &[Array],
) -> Outcome {
    let [operand] = args else {
        return Err(session::MALFORMED);
    };
    let all = FUNCTIONS.get().ok_or(c"cuSOLVER has not been loaded")?;
    let letter = LETTERS
        .iter()
        .position(|letter| letter.0 == operand.0.element_type);
    let functions = &all[letter.ok_or(session::MALFORMED)?];
    let results = results
        .iter()
        .map(Matrices::of)
        .collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the caller's promise. XLA has made the GPU's context current on this thread.
    unsafe {
        routine(
            &Session::new(frame, functions)?,
            Matrices::of(operand)?,
            &results,
        )
    }
}
