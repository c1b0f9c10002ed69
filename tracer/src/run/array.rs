//! The places where a concrete tensor's numbers are, and how they get to where they are needed.

use super::backend::{client, element_type, from_runtime};
use crate::{Error, Result};
use smallvec::SmallVec;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use traxel_ir::{Literal, Type};
use traxel_runtime::Buffer;

/// A part of an array on a device: one row of its leading axis, or with no row all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub row: Option<usize>,
    pub device: usize,
}

/// An array's copies. It is whole on the host, whole on a device, or has every row on a device.
pub(crate) struct Array {
    /// What a launch gave. These never change, so the usual call takes no lock.
    results: SmallVec<[(Place, Buffer); 1]>,
    copies: Mutex<Copies>,
}

/// A copy that was made for one call is kept for the next.
#[derive(Default)]
struct Copies {
    host: Option<Literal>,
    buffers: Vec<(Place, Arc<Buffer>)>,
}

/// A buffer, for the length of a launch.
pub(super) enum Held<'a> {
    Result(&'a Buffer),
    Copy(Arc<Buffer>),
}

impl Deref for Held<'_> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        match self {
            Held::Result(buffer) => buffer,
            Held::Copy(buffer) => buffer,
        }
    }
}

impl Array {
    pub fn on_host(literal: Literal) -> Array {
        let copies = Copies { host: Some(literal), buffers: Vec::new() };
        Array { results: SmallVec::new(), copies: Mutex::new(copies) }
    }

    pub(super) fn on_devices(results: impl Iterator<Item = (Place, Buffer)>) -> Array {
        Array { results: results.collect(), copies: Mutex::default() }
    }

    fn copies(&self) -> MutexGuard<'_, Copies> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn all<'a>(&'a self, copies: &'a Copies) -> impl Iterator<Item = (Place, &'a Buffer)> {
        let results = self.results.iter().map(|(place, buffer)| (*place, buffer));
        results.chain(copies.buffers.iter().map(|(place, buffer)| (*place, &**buffer)))
    }

    pub fn devices(&self) -> Vec<usize> {
        let mut devices = Vec::new();
        for (place, _) in self.all(&self.copies()) {
            if !devices.contains(&place.device) {
                devices.push(place.device);
            }
        }
        devices
    }

    /// Copies are made from numbers that are already there, so only results can be waited for.
    pub fn wait(&self) -> Result<()> {
        self.results.iter().try_for_each(|(_, buffer)| buffer.wait()).map_err(from_runtime)
    }

    pub fn read(&self, ty: &Type) -> Result<Literal> {
        self.read_from(&self.copies(), ty)
    }

    pub(super) fn is_at(&self, place: Place) -> bool {
        self.all(&self.copies()).any(|(held, _)| held == place)
    }

    /// Gives `take` the buffer at each place, copied there if need be.
    pub(super) fn buffers<'a>(
        &'a self,
        ty: &Type,
        places: impl Iterator<Item = Place>,
        mut take: impl FnMut(Held<'a>),
    ) -> Result<()> {
        let mut locked = None;
        for place in places {
            if let Some((_, buffer)) = self.results.iter().find(|(held, _)| *held == place) {
                take(Held::Result(buffer));
                continue;
            }
            let copies = locked.get_or_insert_with(|| self.copies());
            if let Some((_, buffer)) = copies.buffers.iter().find(|(held, _)| *held == place) {
                take(Held::Copy(buffer.clone()));
                continue;
            }
            let literal = self.read_from(copies, ty)?;
            let bytes = copies.host.insert(literal).bytes();
            let buffer = Arc::new(upload(ty, bytes, place)?);
            copies.buffers.push((place, buffer.clone()));
            take(Held::Copy(buffer));
        }
        // The devices have all of it now, and a data set should not be in memory twice.
        if let Some(mut copies) = locked {
            copies.host = None;
        }
        Ok(())
    }

    fn read_from(&self, copies: &Copies, ty: &Type) -> Result<Literal> {
        if let Some(literal) = &copies.host {
            return Ok(literal.clone());
        }
        let buffers = self.in_order(copies, ty)?;
        Literal::filled(ty.clone(), |bytes| {
            let size = bytes.len() / buffers.len();
            let mut parts = buffers.iter().enumerate();
            parts.try_for_each(|(index, it)| it.read_into(&mut bytes[index * size..][..size]))
        })
        .map_err(from_runtime)
    }

    /// Gives `take` its bytes in order, without a copy of them all.
    pub fn read_in_parts(&self, ty: &Type, mut take: impl FnMut(&[u8])) -> Result<()> {
        let copies = self.copies();
        if let Some(literal) = &copies.host {
            take(literal.bytes());
            return Ok(());
        }
        let mut buffers = self.in_order(&copies, ty)?.into_iter();
        buffers.try_for_each(|buffer| buffer.read_in_parts(&mut take)).map_err(from_runtime)
    }

    /// A buffer with all of it, or else one for each row.
    fn in_order<'a>(&'a self, copies: &'a Copies, ty: &Type) -> Result<Vec<&'a Buffer>> {
        let find = |row| self.all(copies).find(|(place, _)| place.row == row).map(|it| it.1);
        let rows = || (0..ty.shape[0]).map(|row| find(Some(row))).collect();
        let buffers = find(None).map(|whole| vec![whole]).or_else(rows);
        buffers.ok_or_else(|| Error::internal("an array lacks a row"))
    }
}

/// Copies the part of a whole array that belongs at a place.
pub(super) fn upload(ty: &Type, bytes: &[u8], Place { row, device }: Place) -> Result<Buffer> {
    let (shape, bytes) = match row {
        None => (&ty.shape[..], bytes),
        Some(row) => {
            let size = bytes.len() / ty.shape[0];
            (&ty.shape[1..], &bytes[row * size..][..size])
        }
    };
    client()?.upload(element_type(ty.dtype)?, shape, bytes, device).map_err(from_runtime)
}
