//! Makes a block of an array from its blocks on any devices, without the host: each is cut where it is, and the pieces
//! are copied and joined.

use super::array::{Held, upload};
use super::{Place, eager};
use crate::Result;
use std::ops::Range;
use traxel_ir::{Call, CallKind, DType, Dims, Literal, Op, Program, Type};
use traxel_runtime::Buffer;

/// A new buffer at `wanted`. `blocks` make up an array of type `ty`, in row-major order.
pub(super) fn block(ty: &Type, blocks: &[(&Place, &Buffer)], wanted: &Place) -> Result<Buffer> {
    let (own, device) = (wanted.ty(ty), wanted.device);
    if own.count() == 0 {
        return upload(&own, &Default::default(), &Place::whole(device));
    }
    let (mut pieces, mut boxes) = (Vec::new(), Vec::new());
    for &(place, buffer) in blocks {
        let (has, wants) = (place.ranges(ty), wanted.ranges(ty));
        let shared = has.iter().zip(&wants).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        let shared = Vec::from_iter(shared);
        if shared.iter().any(Range::is_empty) {
            continue;
        }
        let mut piece = Held::Result(buffer);
        if shared != has {
            let starts = shared.iter().zip(&has).map(|(a, b)| (a.start - b.start) as i32);
            let starts = Literal::from_slice(&Vec::from_iter(starts), &[ty.rank()]);
            let (axes, sizes) = shared.iter().map(Range::len).enumerate().unzip();
            let types = vec![place.ty(ty), Type::new(DType::I32, &[ty.rank()])];
            let starts = upload(starts.ty(), starts.shared_bytes(), &Place::whole(place.device))?;
            piece = Held::Copy(
                eager::on_buffers(Op::Gather { axes, sizes }, types, &[buffer, &starts])?.into(),
            );
        }
        if place.device != device {
            piece = Held::Copy(piece.copy_to(device)?.into());
        }
        pieces.push(piece);
        boxes.push(shared);
    }
    if let [Held::Copy(_)] = &pieces[..]
        && let Some(Held::Copy(only)) = pieces.pop()
    {
        return Ok(std::sync::Arc::into_inner(only).expect("it was just made"));
    }
    let types = Vec::from_iter(
        boxes.iter().map(|it| ty.with_shape(&it.iter().map(Range::len).collect::<Dims>())),
    );
    let body = Program::build(types.clone(), |b, params| {
        let mut parts = Vec::from_iter(boxes.iter().zip(params.iter().copied()));
        for axis in (0..ty.rank()).rev() {
            let rows = parts.chunk_by(|a, b| a.0[..axis] == b.0[..axis]);
            parts = rows
                .map(|row| (row[0].0, b.concat(&Vec::from_iter(row.iter().map(|it| it.1)), axis)))
                .collect();
        }
        Ok(vec![parts[0].1])
    })?;
    let join = Op::Call(Call { name: "copy", kind: CallKind::Plain, body: body.into() });
    eager::on_buffers(join, types, &Vec::from_iter(pieces.iter().map(|piece| &**piece)))
}
