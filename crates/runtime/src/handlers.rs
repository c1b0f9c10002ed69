//! The custom calls that a driver registers with XLA, for each platform.

use std::ffi::c_void;

use crate::callback::{Callback, CudaCallback};
use crate::cusolver;
use crate::custom_call::handle;
use crate::fused::FusedCall;
use crate::kernel_call::KernelCall;
use crate::rows::OnRows;
use crate::signature::CALLBACK_TARGET;

/// An `XLA_FFI_Handler`.
type Handler = *mut c_void;

/// Each target's name on the CPU, and its handler: the kernels and host callbacks.
pub(crate) fn cpu_handlers() -> impl Iterator<Item = (&'static str, Handler)> {
    let names = traxel_kernels::KERNELS.iter().map(|(name, _)| *name);
    let kernels = names.map(|name| (name, handle::<OnRows<KernelCall>> as Handler));
    kernels.chain([
        (traxel_fused::NAME, handle::<OnRows<FusedCall>> as Handler),
        (CALLBACK_TARGET, handle::<Callback> as Handler),
    ])
}

/// Each target's name on CUDA, and its handler: cuSOLVER's routines and host callbacks.
pub(crate) fn cuda_handlers() -> impl Iterator<Item = (&'static str, Handler)> {
    let callback = (CALLBACK_TARGET, handle::<CudaCallback> as Handler);
    cusolver::handlers().into_iter().chain([callback])
}
