//! Launches through the `xla` crate, which always runs replica `r` on device `r`.
//!
//! A program for any other devices gets its arguments copied there, and its results copied back.

use xla::{PjRtBuffer, PjRtLoadedExecutable};

use super::buffer::{copy, wait};
use super::{failed, flags};
use crate::backend::{Launched, RawBuffer, RawExecutable, downcast};
use crate::signature::Signature;
use crate::{DType, MemoryStats, Result};

pub struct XlaExecutable {
    loaded: PjRtLoadedExecutable,
    parameters: Vec<DType>,
    results: Vec<DType>,
    devices: Vec<usize>,
    memory: Option<MemoryStats>,
}

impl XlaExecutable {
    pub fn new(
        loaded: PjRtLoadedExecutable,
        signature: &Signature,
        devices: &[usize],
        memory: Option<MemoryStats>,
    ) -> Self {
        let parameters = signature
            .parameters
            .iter()
            .map(|p| p.shape.element_type)
            .collect();
        let results = signature
            .results
            .iter()
            .map(|shape| shape.element_type)
            .collect();
        Self {
            loaded,
            parameters,
            results,
            devices: devices.to_vec(),
            memory,
        }
    }

    fn copy<'a>(
        &self,
        buffers: impl IntoIterator<Item = &'a PjRtBuffer>,
        types: &[DType],
        device: usize,
    ) -> Result<Vec<PjRtBuffer>> {
        let copy =
            |(buffer, &element_type)| copy(self.loaded.client(), buffer, element_type, device);
        buffers.into_iter().zip(types).map(copy).collect()
    }
}

impl RawExecutable for XlaExecutable {
    fn launch(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched> {
        let count = self.parameters.len();
        let given = |replica| {
            args[replica * count..][..count]
                .iter()
                .map(|&arg| downcast(arg))
        };
        let displaced = || {
            self.devices
                .iter()
                .copied()
                .enumerate()
                .filter(|(r, home)| r != home)
        };

        let mut copies = Vec::new();
        for (replica, _) in displaced() {
            copies.push((
                replica,
                self.copy(given(replica), &self.parameters, replica)?,
            ));
        }
        let mut lists: Vec<Vec<_>> = (0..self.devices.len())
            .map(|r| given(r).collect())
            .collect();
        for (replica, copies) in &copies {
            lists[*replica] = copies.iter().collect();
        }
        let mut results = flags::unchanged(|| self.loaded.execute_replicated_b(&lists))
            .map_err(failed("launch the program"))?;
        for (replica, home) in displaced() {
            results[replica] = self.copy(&results[replica], &self.results, home)?;
        }

        // The crate gives no event to keep for later, so the wait happens now.
        if with_fence {
            for (result, &element_type) in results
                .iter()
                .filter_map(|r| r.first().zip(self.results.first()))
            {
                let _ = wait(result, element_type);
            }
        }
        let results = results
            .into_iter()
            .flatten()
            .map(|result| Box::new(result) as _);
        Ok(Launched {
            results: results.collect(),
            fence: None,
        })
    }

    fn memory(&self) -> Option<MemoryStats> {
        self.memory
    }
}
