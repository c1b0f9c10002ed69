//! An array on a device, and the rule that a donated one is never used again.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::backend::{PART, RawBuffer};
use crate::error::{bad_request, donated, donated_while_in_use};
use crate::shape::Shape;
use crate::{Client, Platform, Result};

/// Empty once donated.
type Slot = Option<Box<dyn RawBuffer>>;

/// An array on a device. Its contents may still be being computed.
pub struct Buffer {
    slot: RwLock<Slot>,
    pub(crate) shape: Arc<Shape>,
    device: usize,
    pub(crate) client: Client,
}

impl Buffer {
    pub(crate) fn new(
        raw: Box<dyn RawBuffer>,
        shape: Arc<Shape>,
        device: usize,
        client: Client,
    ) -> Self {
        Self { slot: RwLock::new(Some(raw)), shape, device, client }
    }

    /// Waits for the array, and copies it in row-major order to `out`, which must be just its size.
    pub fn read_into(&self, out: &mut [u8]) -> Result<()> {
        check_size(&self.shape, out.len())?;
        let slot = self.slot.read().unwrap_or_else(PoisonError::into_inner);
        let raw = slot.as_ref().ok_or_else(donated)?;
        let _span = transfer("to host", self.device, out.len());
        if out.is_empty() { raw.wait(&self.shape) } else { raw.read_into(&self.shape, out) }
    }

    /// As [`Buffer::read_into`], but it gives `take` the bytes in parts of whole elements, so that
    /// the host needs little memory.
    pub fn read_in_parts(&self, mut take: impl FnMut(&[u8])) -> Result<()> {
        // Only on the CPU is a device's own layout known to be row-major.
        if self.shape.bytes > PART && self.client.platform() == Platform::Cpu {
            let slot = self.slot.read().unwrap_or_else(PoisonError::into_inner);
            let raw = slot.as_ref().ok_or_else(donated)?;
            let _span = transfer("to host", self.device, self.shape.bytes);
            if let Some(outcome) = raw.read_in_parts(&self.shape, &mut take) {
                return outcome;
            }
        }
        let mut whole = vec![0; self.shape.bytes];
        self.read_into(&mut whole).map(|()| take(&whole))
    }

    /// Waits until the array has been computed, and reports the failure if it could not be.
    pub fn wait(&self) -> Result<()> {
        let slot = self.slot.read().unwrap_or_else(PoisonError::into_inner);
        slot.as_ref().ok_or_else(donated)?.wait(&self.shape)
    }

    /// Starts a copy to another device than its own, which does not pass through the host.
    pub fn copy_to(&self, device: usize) -> Result<Buffer> {
        let slot = self.slot.read().unwrap_or_else(PoisonError::into_inner);
        let _span = transfer("between devices", device, self.shape.bytes);
        let raw = self.client.copy(slot.as_deref().ok_or_else(donated)?, &self.shape, device)?;
        Ok(Buffer::new(raw, self.shape.clone(), device, self.client.clone()))
    }

    /// The index of its device in [`Client::devices`].
    pub fn device(&self) -> usize {
        self.device
    }

    /// Claims the buffer for one launch. It never blocks: two launches that each donate what the
    /// other reads would deadlock, and so would one launch that is given a donated buffer twice.
    pub(crate) fn hold(&self, donate: bool) -> Result<Hold<'_>> {
        let hold = if donate {
            self.slot.try_write().ok().map(Hold::Donated)
        } else {
            self.slot.try_read().ok().map(Hold::Shared)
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

pub(crate) fn transfer(name: &str, device: usize, bytes: usize) -> tracing::span::EnteredSpan {
    tracing::debug_span!(target: "traxel", "transfer", name, devices = ?[device], bytes).entered()
}

pub(crate) fn check_size(shape: &Shape, bytes: usize) -> Result<()> {
    if bytes == shape.bytes {
        return Ok(());
    }
    Err(bad_request(format!("{shape} takes {} bytes, not {bytes}", shape.bytes)))
}
