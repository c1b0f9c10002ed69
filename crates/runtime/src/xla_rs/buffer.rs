//! Reading and waiting for the `xla` crate's buffers, whatever their element type.

use xla::{ArrayElement, PjRtBuffer, PjRtClient};

use super::failed;
use crate::backend::RawBuffer;
use crate::shape::Shape;
use crate::{DType, Result};

/// The crate has a Rust type for every element type but these.
macro_rules! elements {
    ($($name:ident $bytes:literal),*) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl ArrayElement for $name {
            const TY: xla::ElementType = xla::ElementType::$name;
            const ELEMENT_SIZE_IN_BYTES: usize = $bytes;
            const ZERO: Self = Self;
        }
    )*};
}

elements!(Pred 1, C64 8, C128 16);

type Wait = fn(&PjRtBuffer) -> xla::Result<()>;

/// The crate's name for a type, and how to wait for a buffer of it. The crate has no call that
/// only waits, but a copy of no elements does just that.
fn describe(element_type: DType) -> (xla::ElementType, Wait) {
    fn of<T: ArrayElement>() -> (xla::ElementType, Wait) {
        (T::TY, |buffer| {
            buffer.copy_raw_to_host_sync::<T>(&mut [], 0)
        })
    }
    match element_type {
        DType::Bool => of::<Pred>(),
        DType::I8 => of::<i8>(),
        DType::I16 => of::<i16>(),
        DType::I32 => of::<i32>(),
        DType::I64 => of::<i64>(),
        DType::U8 => of::<u8>(),
        DType::U16 => of::<u16>(),
        DType::U32 => of::<u32>(),
        DType::U64 => of::<u64>(),
        DType::F16 => of::<xla::F16>(),
        DType::Bf16 => of::<xla::Bf16>(),
        DType::F32 => of::<f32>(),
        DType::F64 => of::<f64>(),
        DType::C64 => of::<C64>(),
        DType::C128 => of::<C128>(),
        other => unreachable!("the `xla` crate has no {other}"),
    }
}

pub fn element_type(element_type: DType) -> xla::ElementType {
    describe(element_type).0
}

pub fn wait(buffer: &PjRtBuffer, element_type: DType) -> Result<()> {
    describe(element_type).1(buffer).map_err(failed("run the program"))
}

/// It waits, because a launch with an unfinished argument would run later, outside the lock on the
/// flags.
pub fn copy(
    client: &PjRtClient,
    buffer: &PjRtBuffer,
    element_type: DType,
    device: usize,
) -> Result<PjRtBuffer> {
    let device = client.addressable_devices().swap_remove(device);
    let copy = buffer
        .copy_to_device(device)
        .map_err(failed("copy between devices"))?;
    wait(&copy, element_type).map(|()| copy)
}

impl RawBuffer for PjRtBuffer {
    fn read_into(&self, shape: &Shape, out: &mut [u8]) -> Result<()> {
        let mut literal = self.to_literal_sync().map_err(failed("run the program"))?;
        // It has the device's order of axes, which on a TPU is any. Reshaping makes it row-major.
        if shape.dims.len() > 1 {
            let dims: Vec<_> = shape.dims.iter().map(|&size| size as i64).collect();
            literal = literal.reshape(&dims).map_err(failed("read an array"))?;
        }
        literal
            .copy_untyped_to(out)
            .map_err(failed("read an array"))
    }

    fn wait(&self, shape: &Shape) -> Result<()> {
        wait(self, shape.element_type)
    }
}
