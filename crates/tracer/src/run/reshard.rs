//! Makes a block of an array from its blocks on any devices, without the host. Each block is sliced
//! where it is, and the pieces are copied and joined.

use super::array::{BufferRef, on_other_hosts, upload};
use super::{Place, eager};
use crate::Result;
use std::ops::Range;
use traxel_ir::{Call, CallKind, DType, Dims, Literal, Op, Program, Type};
use traxel_runtime::Buffer;

/// The elements of an array that lie in these ranges.
type Region = Vec<Range<usize>>;

/// A new buffer at `wanted`. `blocks` are this host's, of an array of type `ty`, in row-major
/// order.
pub(super) fn block(ty: &Type, blocks: &[(&Place, &Buffer)], wanted: &Place) -> Result<Buffer> {
    let wanted_type = wanted.ty(ty);
    if wanted_type.count() == 0 {
        return upload(
            &wanted_type,
            &Default::default(),
            &Place::whole(wanted.device),
        );
    }
    let mut pieces = Vec::new();
    let mut regions = Vec::new();
    for &(place, buffer) in blocks {
        let shared = overlap(&place.ranges(ty), &wanted.ranges(ty));
        if shared.iter().any(Range::is_empty) {
            continue;
        }
        let mut piece = BufferRef::Result(buffer);
        if shared != place.ranges(ty) {
            piece = BufferRef::Copy(slice(ty, place, buffer, &shared)?.into());
        }
        if place.device != wanted.device {
            piece = BufferRef::Copy(piece.copy_to(wanted.device)?.into());
        }
        pieces.push(piece);
        regions.push(shared);
    }
    let found: usize = regions
        .iter()
        .map(|region| type_of(ty, region).count())
        .sum();
    if found < wanted_type.count() {
        return Err(on_other_hosts(ty));
    }
    if let [BufferRef::Copy(_)] = &pieces[..]
        && let Some(BufferRef::Copy(only)) = pieces.pop()
    {
        return Ok(std::sync::Arc::into_inner(only).expect("it was just made"));
    }
    let pieces: Vec<_> = pieces.iter().map(|piece| &**piece).collect();
    join(ty, &regions, &pieces)
}

fn overlap(first: &Region, second: &Region) -> Region {
    first
        .iter()
        .zip(second)
        .map(|(a, b)| a.start.max(b.start)..a.end.min(b.end))
        .collect()
}

fn type_of(whole: &Type, region: &Region) -> Type {
    whole.with_shape(&region.iter().map(Range::len).collect::<Dims>())
}

/// The part of a block that lies in `region`. The starts are an operand, so that one program serves
/// every position.
fn slice(ty: &Type, place: &Place, buffer: &Buffer, region: &Region) -> Result<Buffer> {
    let offset = |(part, block): (&Range<usize>, Range<usize>)| (part.start - block.start) as i32;
    let starts: Vec<_> = region.iter().zip(place.ranges(ty)).map(offset).collect();
    let starts = Literal::from_slice(&starts, &[ty.rank()]);
    let starts = upload(
        starts.ty(),
        starts.shared_bytes(),
        &Place::whole(place.device),
    )?;
    let (axes, sizes) = region.iter().map(Range::len).enumerate().unzip();
    let types = vec![place.ty(ty), Type::new(DType::I32, &[ty.rank()])];
    eager::on_buffers(Op::Gather { axes, sizes }, types, &[buffer, &starts])
}

/// A new buffer that is made of `pieces`, which lie on one device.
fn join(ty: &Type, regions: &[Region], pieces: &[&Buffer]) -> Result<Buffer> {
    let types: Vec<_> = regions.iter().map(|region| type_of(ty, region)).collect();
    let body = Program::build(types.clone(), |b, params| {
        let mut parts: Vec<_> = regions.iter().zip(params.iter().copied()).collect();
        for axis in (0..ty.rank()).rev() {
            let mut joined = Vec::new();
            for row in parts.chunk_by(|a, b| a.0[..axis] == b.0[..axis]) {
                let values: Vec<_> = row.iter().map(|(_, value)| *value).collect();
                joined.push((row[0].0, b.concat(&values, axis)));
            }
            parts = joined;
        }
        Ok(vec![parts[0].1])
    })?;
    let call = Call {
        name: "copy",
        kind: CallKind::Plain,
        body: body.into(),
    };
    eager::on_buffers(Op::Call(call), types, pieces)
}
