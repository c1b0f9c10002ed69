//! The custom call that runs a fused loop. Its last argument is the loop's description, which is
//! compiled the first time that it is seen.

#![allow(unsafe_code)]

mod code;
mod totals;

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use smallvec::SmallVec;
use traxel_fused::{Code, Compiled, Pointer, Vectors};
use traxel_kernels::{Machine, Scratch};

use crate::custom_call::{Array, Outcome, Target, XLA_FFI_CallFrame, slice};
use crate::kernel_call;
use code::Loaded;
use totals::Partials;

const MALFORMED: &CStr = c"a fused loop's arrays do not suit its description";
const UNSUPPORTED: &CStr = c"a fused loop needs AVX2, and memory that can hold code";

static VECTORS: LazyLock<Vectors> =
    LazyLock::new(
        || match Vectors::Avx512.are_present() && !kernel_call::is_kept_narrow() {
            true => Vectors::Avx512,
            false => Vectors::Avx2,
        },
    );

/// An array's address and its size in bytes.
type Span = (usize, usize);

pub(crate) struct FusedCall;

impl Target for FusedCall {
    unsafe fn call(_: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome {
        let ((shape, description), args) = args.split_last().ok_or(MALFORMED)?;
        let span = |(shape, data): &Array| (data.expose_provenance(), shape.bytes);
        let spans: SmallVec<[_; 16]> = args.iter().chain(results).map(span).collect();
        // SAFETY: each array has its shape's size. A result overlaps an operand only where lowering
        // has asked for that.
        let call = || unsafe {
            let description = slice(*description, shape.bytes);
            run(
                description,
                *VECTORS,
                kernel_call::machine(),
                &spans,
                args.len(),
            )
        };
        catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(MALFORMED))
    }
}

/// Runs a fused loop that lowering has described, as a program would. It is for tests.
#[doc(hidden)]
pub fn run_fused(
    description: &[u8],
    vectors: Vectors,
    machine: Machine,
    args: &[&[u8]],
    results: &mut [&mut [u8]],
) -> Result<(), &'static CStr> {
    let read = args
        .iter()
        .map(|x| (x.as_ptr().expose_provenance(), x.len()));
    let written = results.iter_mut();
    let written = written.map(|y| (y.as_mut_ptr().expose_provenance(), y.len()));
    let spans = Vec::from_iter(read.chain(written));
    // SAFETY: the arrays are borrowed for the call.
    unsafe { run(description, vectors, machine, &spans, args.len()) }
}

/// # Safety
/// The first `operands` of the arrays must be readable, and the others writable and apart.
unsafe fn run(
    description: &[u8],
    vectors: Vectors,
    machine: Machine,
    arrays: &[Span],
    operands: usize,
) -> Outcome {
    let loaded = Loaded::get(description, vectors).ok_or(UNSUPPORTED)?;
    let compiled = &loaded.compiled;
    if !fits(&loaded, arrays, operands) {
        return Err(MALFORMED);
    }
    let Compiled {
        fused,
        tasks,
        pointers,
        ..
    } = compiled;
    let partials = Vec::from_iter(fused.totals().map(|it| Partials::new(compiled, it)));
    let across = tasks.across();
    let start = || Scratch::<u8>::new(compiled.frame + size_of_val(&pointers[..]));
    machine.each_index(tasks.down() * across, start, |memory, task| {
        let (frame, table) = memory.split_at_mut(compiled.frame);
        let table: &mut [usize] = bytemuck::cast_slice_mut(table);
        let frame = frame.as_mut_ptr();
        let band = task / across;
        let columns = tasks.columns(task % across);
        for partial in &partials {
            // SAFETY: no other task has this band's columns.
            unsafe { partial.clear(band, columns.clone()) };
        }
        for sweep in tasks.sweeps(band) {
            for (word, &pointer) in table.iter_mut().zip(pointers) {
                *word = match pointer {
                    Pointer::Array(access) => {
                        let access = &fused.accesses[access];
                        let layout = &access.layout;
                        let first = layout.offset(sweep.first) + columns.start * layout.step;
                        arrays[access.array].0 + first * layout.element.size()
                    }
                    Pointer::Partial(total) => {
                        partials[total].address(band, sweep.first, columns.start)
                    }
                    Pointer::Frame(offset) => frame.expose_provenance() + offset,
                    Pointer::Runs => sweep.runs,
                    Pointer::Own => 0,
                };
            }
            let is_last = columns.end == fused.width;
            // SAFETY: the table is as `Compiled` asks, and every access fits its array.
            unsafe { loaded.call(is_last, table, frame, sweep.rows) };
        }
    });
    for partial in partials {
        let (address, bytes) = arrays[partial.array()];
        let start = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: it is a result, which no task is writing any more.
        let result = unsafe { std::slice::from_raw_parts_mut(start, bytes) };
        partial.finish(machine, bytemuck::cast_slice_mut::<u8, _>(result));
    }
    Ok(())
}

/// Whether every access stays within its array, and only results are written.
fn fits(loaded: &Loaded, arrays: &[Span], operands: usize) -> bool {
    let fused = &loaded.compiled.fused;
    let mut accesses = fused.accesses.iter().zip(&loaded.extents);
    let is_result = |access: usize| fused.accesses[access].array >= operands;
    accesses.all(|(access, &bytes)| arrays.get(access.array).is_some_and(|it| bytes <= it.1))
        && fused.steps.iter().all(|step| match step.code {
            Code::Store(access) | Code::Total(_, access) => is_result(access),
            _ => true,
        })
}
