//! The places where a concrete tensor's numbers are, and how they get to where they are needed.

use super::backend::client;
use super::{Place, reshard};
use crate::{Error, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::ops::Deref;
use std::sync::Arc;
use traxel_ir::{Dims, Literal, Type};
use traxel_runtime::Buffer;

/// An array's copies. Each is whole on the host, whole on a device, or in equal blocks on several.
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

/// How a block that no device has is made of those that some have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// This compiles nothing and launches nothing.
    ThroughHost,
    OnDevices,
}

/// A buffer, for the length of a launch.
pub(super) enum BufferRef<'a> {
    Result(&'a Buffer),
    Copy(Arc<Buffer>),
}

impl Deref for BufferRef<'_> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        match self {
            BufferRef::Result(buffer) => buffer,
            BufferRef::Copy(buffer) => buffer,
        }
    }
}

impl Array {
    /// Moves it to the first device, as its first use there would.
    pub fn upload(&self, ty: &Type) -> Result<()> {
        self.buffers(ty, &[Place::whole(0)], Route::ThroughHost, drop)
    }

    pub fn on_host(literal: Literal) -> Array {
        let copies = Copies {
            host: Some(literal),
            buffers: Vec::new(),
        };
        Array {
            results: SmallVec::new(),
            copies: Mutex::new(copies),
        }
    }

    pub(super) fn on_devices(results: impl Iterator<Item = (Place, Buffer)>) -> Array {
        Array {
            results: results.collect(),
            copies: Mutex::default(),
        }
    }

    fn all<'a>(&'a self, copies: &'a Copies) -> impl Iterator<Item = (&'a Place, &'a Buffer)> {
        let results = self.results.iter().map(|(place, buffer)| (place, buffer));
        results.chain(
            copies
                .buffers
                .iter()
                .map(|(place, buffer)| (place, &**buffer)),
        )
    }

    pub fn devices(&self) -> Vec<usize> {
        let mut devices = Vec::new();
        for (place, _) in self.all(&self.copies.lock()) {
            if !devices.contains(&place.device) {
                devices.push(place.device);
            }
        }
        devices
    }

    /// Copies are made from numbers that are already there, so only results can be waited for.
    pub fn wait(&self) -> Result<()> {
        self.results
            .iter()
            .try_for_each(|(_, buffer)| buffer.wait())
    }

    pub fn read(&self, ty: &Type) -> Result<Literal> {
        self.read_from(&self.copies.lock(), ty)
    }

    pub(super) fn is_at(&self, place: &Place) -> bool {
        self.all(&self.copies.lock()).any(|(held, _)| held == place)
    }

    /// Gives `take` the buffer at each place, copied there if need be.
    pub(super) fn buffers<'a>(
        &'a self,
        ty: &Type,
        places: &[Place],
        route: Route,
        mut take: impl FnMut(BufferRef<'a>),
    ) -> Result<()> {
        let mut locked = None;
        for place in places {
            if let Some((_, buffer)) = self.results.iter().find(|(held, _)| held == place) {
                take(BufferRef::Result(buffer));
                continue;
            }
            let copies = locked.get_or_insert_with(|| self.copies.lock());
            if let Some((_, buffer)) = copies.buffers.iter().find(|(held, _)| held == place) {
                take(BufferRef::Copy(buffer.clone()));
                continue;
            }
            let buffer = Arc::new(self.copy(copies, ty, place, route)?);
            copies.buffers.push((place.clone(), buffer.clone()));
            take(BufferRef::Copy(buffer));
        }
        // The devices have all of it now, and a data set should not be in memory twice.
        if let Some(mut copies) = locked {
            copies.host = None;
        }
        Ok(())
    }

    /// A new buffer at each place, which this array does not keep.
    pub(super) fn copied(&self, ty: &Type, places: &[Place], route: Route) -> Result<Vec<Buffer>> {
        let mut copies = self.copies.lock();
        let host = copies.host.clone();
        let buffers = places
            .iter()
            .map(|place| self.copy(&mut copies, ty, place, route))
            .collect();
        copies.host = host;
        buffers
    }

    fn copy(&self, copies: &mut Copies, ty: &Type, place: &Place, route: Route) -> Result<Buffer> {
        let is_there = self.all(copies).any(|(held, _)| held == place);
        // Only the host adds padding.
        let is_direct = route == Route::OnDevices && copies.host.is_none() && !place.is_padded(ty);
        if is_there || is_direct {
            return reshard::block(ty, &self.blocks(copies, ty, Some(place)), place);
        }
        let literal = self.read_from(copies, ty)?;
        upload(ty, copies.host.insert(literal).shared_bytes(), place)
    }

    fn read_from(&self, copies: &Copies, ty: &Type) -> Result<Literal> {
        match &copies.host {
            Some(literal) => Ok(literal.clone()),
            None => {
                let blocks = self.blocks_to_read(copies, ty)?;
                Literal::filled(ty.clone(), |bytes| download(ty, &blocks, 0, bytes))
            }
        }
    }

    /// Gives `take` its bytes in order. The host holds little of them at once, or else the blocks
    /// that share some rows.
    pub fn read_in_parts(&self, ty: &Type, mut take: impl FnMut(&[u8])) -> Result<()> {
        let copies = self.copies.lock();
        if let Some(literal) = &copies.host {
            take(literal.bytes());
            return Ok(());
        }
        let blocks = self.blocks_to_read(&copies, ty)?;
        let rows = |place: &Place| place.ranges(ty).first().cloned();
        blocks
            .chunk_by(|a, b| rows(a.0) == rows(b.0))
            .try_for_each(|band| {
                if let [(place, only)] = band
                    && !place.is_padded(ty)
                {
                    return only.read_in_parts(&mut take);
                }
                let elements: usize = band.iter().map(|(place, _)| place.count(ty)).sum();
                let mut bytes = vec![0; elements * ty.dtype.size()];
                let start = band[0].0.runs(ty).first().map_or(0, |run| run.start);
                download(ty, band, start, &mut bytes).map(|()| take(&bytes))
            })
    }

    /// Blocks that make up the whole array, unless other hosts have some of them.
    fn blocks_to_read<'a>(
        &'a self,
        copies: &'a Copies,
        ty: &Type,
    ) -> Result<Vec<(&'a Place, &'a Buffer)>> {
        let blocks = self.blocks(copies, ty, None);
        let elements: usize = blocks.iter().map(|(place, _)| place.count(ty)).sum();
        if elements < ty.count() {
            Err(on_other_hosts(ty))
        } else {
            Ok(blocks)
        }
    }

    /// This host's distinct blocks, all of one shape and in row-major order. Where there is a
    /// choice, they are those that best serve `wanted`.
    fn blocks<'a>(
        &'a self,
        copies: &'a Copies,
        ty: &Type,
        wanted: Option<&Place>,
    ) -> Vec<(&'a Place, &'a Buffer)> {
        let cost = |place: &Place| {
            let is_elsewhere = wanted.is_some_and(|wanted| wanted.device != place.device);
            (wanted != Some(place), !place.is_whole(), is_elsewhere)
        };
        let mut blocks = Vec::from_iter(self.all(copies));
        blocks.sort_by_key(|(place, _)| cost(place));
        let best = blocks.first().map(|(place, _)| place.ty(ty));
        blocks.retain(|(place, _)| Some(place.ty(ty)) == best);
        blocks.sort_by_cached_key(|(place, _)| {
            Dims::from_iter(place.ranges(ty).iter().map(|it| it.start))
        });
        blocks.dedup_by(|a, b| a.0.has_block_of(b.0));
        blocks
    }
}

/// The error for a use of elements that this host lacks.
pub(super) fn on_other_hosts(ty: &Type) -> Error {
    Error::unsupported(format!(
        "other hosts hold parts of this {ty}, which is sharded over them"
    ))
    .help("on every host, gather it first with `device_put(&x, mesh.sharding(()))`")
}

/// Copies blocks into `bytes`, which are the array's from `start` on.
fn download(ty: &Type, blocks: &[(&Place, &Buffer)], start: usize, bytes: &mut [u8]) -> Result<()> {
    for (place, buffer) in blocks {
        let runs = place
            .runs(ty)
            .into_iter()
            .map(|run| run.start - start..run.end - start);
        let runs: Vec<_> = runs.collect();
        if let [only] = &runs[..]
            && !place.is_padded(ty)
        {
            buffer.read_into(&mut bytes[only.clone()])?;
            continue;
        }
        let mut block = vec![0; place.ty(ty).addressable_bytes()?];
        buffer.read_into(&mut block)?;
        let stride = block.len() / runs.len().max(1);
        for (number, run) in runs.into_iter().enumerate() {
            bytes[run.clone()].copy_from_slice(&block[number * stride..][..run.len()]);
        }
    }
    Ok(())
}

/// Copies the part of a whole array that belongs at a place.
pub(super) fn upload(ty: &Type, bytes: &Arc<[u8]>, place: &Place) -> Result<Buffer> {
    let send = |shape: &[usize], whole: &Arc<[u8]>, part| {
        client()?.upload_shared(ty.dtype, shape, (whole, part), place.device)
    };
    if place.is_whole() {
        return send(&ty.shape, bytes, 0..bytes.len());
    }
    let block = place.ty(ty);
    let runs = place.runs(ty);
    if let [only] = &runs[..]
        && !place.is_padded(ty)
    {
        return send(&block.shape, bytes, only.clone());
    }
    let joined = Literal::filled(block.clone(), |joined| {
        let stride = joined.len() / runs.len().max(1);
        for (number, run) in runs.into_iter().enumerate() {
            joined[number * stride..][..run.len()].copy_from_slice(&bytes[run]);
        }
        Ok::<_, Error>(())
    })?;
    send(&block.shape, joined.shared_bytes(), 0..joined.bytes().len())
}
