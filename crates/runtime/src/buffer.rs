//! An array on a device, and the rule that a donated one is never used again.

use std::fmt;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::backend::{HostBytes, PART, RawBuffer};
use crate::error::{bad_request, donated, donated_while_in_use};
use crate::session::Session;
use crate::shape::Shape;
use crate::{DType, Platform, Result};

/// Empty once donated.
type Slot = Option<Box<dyn RawBuffer>>;

/// An array on a device. Its contents may still be being computed.
pub struct Buffer {
    slot: RwLock<Slot>,
    pub(crate) shape: Arc<Shape>,
    device: usize,
    pub(crate) session: Arc<Session>,
}

impl Buffer {
    pub(crate) fn new(
        raw: Box<dyn RawBuffer>,
        shape: Arc<Shape>,
        device: usize,
        session: Arc<Session>,
    ) -> Self {
        Self {
            slot: RwLock::new(Some(raw)),
            shape,
            device,
            session,
        }
    }

    /// Copies a row-major array to a device.
    pub(crate) fn upload(
        session: &Arc<Session>,
        element_type: DType,
        dims: &[usize],
        from: HostBytes,
        device: usize,
    ) -> Result<Self> {
        session.check_device(device)?;
        let shape = Shape::new(element_type, dims.to_vec())
            .ok_or_else(|| bad_request(format!("an array of shape {dims:?} is too large")))?;
        check_size(&shape, from.bytes.len())?;
        let _span = transfer("to device", device, from.bytes.len());
        let raw = session.backend.upload(&shape, from, device)?;
        Ok(Self::new(raw, Arc::new(shape), device, session.clone()))
    }

    /// Waits for the array, and copies it in row-major order to `out`, which must be just its size.
    pub fn read_into(&self, out: &mut [u8]) -> Result<()> {
        check_size(&self.shape, out.len())?;
        let slot = self.slot.read();
        let raw = slot.as_ref().ok_or_else(donated)?;
        let _span = transfer("to host", self.device, out.len());
        if out.is_empty() {
            raw.wait(&self.shape)
        } else {
            raw.read_into(&self.shape, out)
        }
    }

    /// Waits for the array, and gives `take` its bytes in row-major order, in parts of whole
    /// elements, so that the host needs little memory.
    pub fn read_in_parts(&self, mut take: impl FnMut(&[u8])) -> Result<()> {
        // Only on the CPU is a device's own layout known to be row-major.
        if self.shape.bytes > PART && self.session.backend.platform() == Platform::Cpu {
            let slot = self.slot.read();
            let raw = slot.as_ref().ok_or_else(donated)?;
            let _span = transfer("to host", self.device, self.shape.bytes);
            if let Some(outcome) = raw.read_in_parts(&self.shape, &mut take) {
                return outcome;
            }
        }
        let mut whole = vec![0; self.shape.bytes];
        self.read_into(&mut whole)?;
        take(&whole);
        Ok(())
    }

    /// Waits until the array has been computed, and reports the failure if it could not be.
    pub fn wait(&self) -> Result<()> {
        let slot = self.slot.read();
        slot.as_ref().ok_or_else(donated)?.wait(&self.shape)
    }

    /// Starts a copy to another device than its own, which does not pass through the host.
    pub fn copy_to(&self, device: usize) -> Result<Buffer> {
        let slot = self.slot.read();
        let _span = transfer("between devices", device, self.shape.bytes);
        let source = slot.as_deref().ok_or_else(donated)?;
        self.session.check_device(device)?;
        let raw = self.session.backend.copy(source, &self.shape, device)?;
        Ok(Buffer::new(
            raw,
            self.shape.clone(),
            device,
            self.session.clone(),
        ))
    }

    /// The index of its device in [`Client::devices`](crate::Client::devices).
    pub fn device(&self) -> usize {
        self.device
    }

    /// Claims the buffer for one launch. It never blocks: two launches that each donate what the
    /// other reads would deadlock, and so would one launch that is given a donated buffer twice.
    pub(crate) fn hold(&self, donate: bool) -> Result<Hold<'_>> {
        let hold = if donate {
            self.slot.try_write().map(Hold::Donated)
        } else {
            self.slot.try_read().map(Hold::Shared)
        };
        hold.ok_or_else(donated_while_in_use)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} on device {})", self.shape, self.device)
    }
}

pub(crate) enum Hold<'a> {
    Shared(RwLockReadGuard<'a, Slot>),
    Donated(RwLockWriteGuard<'a, Slot>),
}

impl Hold<'_> {
    pub fn raw(&self) -> Result<&dyn RawBuffer> {
        match self {
            Self::Shared(slot) => slot.as_deref(),
            Self::Donated(slot) => slot.as_deref(),
        }
        .ok_or_else(donated)
    }

    /// Records that the launch went ahead. A hold that is just dropped leaves its buffer usable.
    pub fn commit(self) {
        if let Self::Donated(mut slot) = self {
            *slot = None;
        }
    }
}

fn transfer(name: &str, device: usize, bytes: usize) -> tracing::span::EnteredSpan {
    tracing::debug_span!(target: "traxel", "transfer", name, devices = ?[device], bytes).entered()
}

fn check_size(shape: &Shape, bytes: usize) -> Result<()> {
    if bytes == shape.bytes {
        return Ok(());
    }
    Err(bad_request(format!(
        "{shape} takes {} bytes, not {bytes}",
        shape.bytes
    )))
}
