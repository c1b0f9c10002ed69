//! The functions of cuSOLVER and cuBLAS that the handlers call.
//!
//! They are declared here so that building needs no CUDA. `api_tests` has a C compiler compare each
//! with NVIDIA's headers.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_schar};

use libloading::Library;

use crate::DType;

/// How C spells a type. `T` is the matrices' element, and `R` its real counterpart.
#[cfg(test)]
pub trait Spelled {
    fn in_c() -> String;
}

macro_rules! types {
    ($($(#[$doc:meta])* $name:ident($inner:ty) = $in_c:literal,)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Default)]
        pub struct $name(pub $inner);

        #[cfg(test)]
        impl Spelled for $name {
            fn in_c() -> String {
                $in_c.to_owned()
            }
        }
    )*};
}

types! {
    /// Only ever pointed to, like the next.
    Element(u8) = "T",
    Real(u8) = "R",
    /// This and the next four are pointers that only the libraries look into.
    Solver(usize) = "cusolverDnHandle_t",
    Blas(usize) = "cublasHandle_t",
    Stream(usize) = "cudaStream_t",
    EighSettings(usize) = "syevjInfo_t",
    SvdSettings(usize) = "gesvdjInfo_t",
    Triangle(c_int) = "cublasFillMode_t",
    Wanted(c_int) = "cusolverEigMode_t",
    /// Zero is success.
    Status(c_int) = "cusolverStatus_t",
    BlasStatus(c_int) = "cublasStatus_t",
}

pub const LOWER: Triangle = Triangle(0);
pub const VALUES: Wanted = Wanted(0);
pub const VECTORS: Wanted = Wanted(1);

/// The element types, and the letter that each has in a function's name.
pub const LETTERS: [(DType, &str); 4] = [
    (DType::F32, "S"),
    (DType::F64, "D"),
    (DType::C64, "C"),
    (DType::C128, "Z"),
];

/// A function's name. In `pattern`, `?` is the letter, and `{a,b}` is `a` for real elements and `b`
/// for complex ones.
pub fn name(pattern: &str, letter: &str) -> String {
    let pattern = pattern.replace('?', letter);
    match pattern.split(['{', ',', '}']).collect::<Vec<_>>()[..] {
        [start, real, complex, end] => [
            start,
            if matches!(letter, "S" | "D") {
                real
            } else {
                complex
            },
            end,
        ]
        .concat(),
        _ => pattern,
    }
}

macro_rules! functions {
    ($($field:ident = $pattern:literal ($($type:ty),*) -> $status:ty;)*) => {
        /// Those for one type of element.
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($type),*) -> $status,)*
        }

        impl Functions {
            /// # Safety
            /// The libraries must be cuSOLVER and cuBLAS.
            pub unsafe fn find(
                libraries: [&'static Library; 2],
                letter: &str
            ) -> Result<Self, String> {
                Ok(Self {$(
                    $field: {
                        let name = name($pattern, letter);
                        // SAFETY: the caller's promise. The headers give the function this
                        // signature.
                        let get = |library: &&'static Library| unsafe { library.get(&*name) }.ok();
                        *libraries.iter().find_map(get).ok_or(format!("it lacks {name}"))?
                    },
                )*})
            }
        }

        /// Each function's pattern, result and parameters.
        #[cfg(test)]
        pub fn declarations() -> Vec<(&'static str, String, Vec<String>)> {
            vec![$(($pattern, <$status>::in_c(), vec![$(<$type>::in_c()),*])),*]
        }
    };
}

type Read = *const Element;
type Write = *mut Element;
type Int = c_int;

functions! {
    create = "cusolverDnCreate" (*mut Solver) -> Status;
    set_stream = "cusolverDnSetStream" (Solver, Stream) -> Status;
    create_eigh_settings = "cusolverDnCreateSyevjInfo" (*mut EighSettings) -> Status;
    create_svd_settings = "cusolverDnCreateGesvdjInfo" (*mut SvdSettings) -> Status;
    create_blas = "cublasCreate_v2" (*mut Blas) -> BlasStatus;
    set_blas_stream = "cublasSetStream_v2" (Blas, Stream) -> BlasStatus;

    potrf_size = "cusolverDn?potrf_bufferSize"
        (Solver, Triangle, Int, Write, Int, *mut Int) -> Status;
    potrf = "cusolverDn?potrf" (Solver, Triangle, Int, Write, Int, Write, Int, *mut Int) -> Status;
    potrf_batched = "cusolverDn?potrfBatched"
        (Solver, Triangle, Int, *mut Write, Int, *mut Int, Int) -> Status;

    getrf_size = "cusolverDn?getrf_bufferSize" (Solver, Int, Int, Write, Int, *mut Int) -> Status;
    getrf = "cusolverDn?getrf" (Solver, Int, Int, Write, Int, Write, *mut Int, *mut Int) -> Status;
    getrf_batched = "cublas?getrfBatched"
        (Blas, Int, *const Write, Int, *mut Int, *mut Int, Int) -> BlasStatus;

    geqrf_size = "cusolverDn?geqrf_bufferSize" (Solver, Int, Int, Write, Int, *mut Int) -> Status;
    geqrf = "cusolverDn?geqrf"
        (Solver, Int, Int, Write, Int, Write, Write, Int, *mut Int) -> Status;
    orgqr_size = "cusolverDn?{or,un}gqr_bufferSize"
        (Solver, Int, Int, Int, Read, Int, Read, *mut Int) -> Status;
    orgqr = "cusolverDn?{or,un}gqr"
        (Solver, Int, Int, Int, Write, Int, Read, Write, Int, *mut Int) -> Status;

    syevd_size = "cusolverDn?{sy,he}evd_bufferSize"
        (Solver, Wanted, Triangle, Int, Read, Int, *const Real, *mut Int) -> Status;
    syevd = "cusolverDn?{sy,he}evd"
        (Solver, Wanted, Triangle, Int, Write, Int, *mut Real, Write, Int, *mut Int) -> Status;
    syevj_batched_size = "cusolverDn?{sy,he}evjBatched_bufferSize"
        (Solver, Wanted, Triangle, Int, Read, Int, *const Real, *mut Int, EighSettings, Int)
            -> Status;
    syevj_batched = "cusolverDn?{sy,he}evjBatched"
        (Solver, Wanted, Triangle, Int, Write, Int, *mut Real, Write, Int, *mut Int,
            EighSettings, Int)
        -> Status;

    gesvd_size = "cusolverDn?gesvd_bufferSize" (Solver, Int, Int, *mut Int) -> Status;
    gesvd = "cusolverDn?gesvd"
        (Solver, c_schar, c_schar, Int, Int, Write, Int, *mut Real, Write, Int, Write,
            Int, Write, Int,
         *mut Real, *mut Int) -> Status;
    gesvdj_size = "cusolverDn?gesvdj_bufferSize"
        (Solver, Wanted, Int, Int, Int, Read, Int, *const Real, Read, Int, Read, Int, *mut Int,
         SvdSettings) -> Status;
    gesvdj = "cusolverDn?gesvdj"
        (Solver, Wanted, Int, Int, Int, Write, Int, *mut Real, Write, Int, Write, Int, Write, Int,
         *mut Int, SvdSettings) -> Status;
    gesvdj_batched_size = "cusolverDn?gesvdjBatched_bufferSize"
        (Solver, Wanted, Int, Int, Read, Int, *const Real, Read, Int, Read, Int,
            *mut Int, SvdSettings,
         Int) -> Status;
    gesvdj_batched = "cusolverDn?gesvdjBatched"
        (Solver, Wanted, Int, Int, Write, Int, *mut Real, Write, Int, Write, Int, Write,
            Int, *mut Int,
         SvdSettings, Int) -> Status;
}

#[cfg(test)]
#[path = "api_tests.rs"]
mod tests;
