//! Copying tensors to devices ahead of the call that needs them.

use super::array::{Array, Route, upload};
use super::backend::check_devices;
use super::{Place, layout};
use crate::tensor::Value;
use crate::trace::{self, attempt};
use crate::{Error, Result, Tensor, Tree, tree};
use traxel_ir::{Sharding, Type};

/// A copy of each leaf on a device. A call copies what it lacks by itself; this lets another thread
/// do that while an earlier call runs. It does not move `jit` from device 0: `sharding::device_put` does.
#[track_caller]
pub fn device_put<T: Tree>(tree: &T, device: usize) -> T {
    each_leaf(tree, |x| copy(x, x.ty().clone(), vec![Place::whole(device)]))
}

/// Deals the rows of each leaf out in equal blocks: `[n * rows, ...]` becomes `[n, rows, ...]`, with
/// a block on each of the `n` devices, as a [`pmap`](crate::pmap) over them takes it.
#[track_caller]
pub fn shard<T: Tree>(tree: &T, devices: &[usize]) -> T {
    each_leaf(tree, |x| {
        let (rows, count) = (x.shape().first().copied().unwrap_or(0), devices.len());
        if rows == 0 || !rows.is_multiple_of(count) {
            return Err(Error::mismatch(format!("cannot shard {} over {count} devices", x.ty()))
                .help("make the first axis a multiple of the number of devices"));
        }
        let ty = x.ty().without_axis(0).with_axis(0, rows / count).with_axis(0, count);
        let places = Place::all(&layout::rows(count, count)?, &ty.shape).into_iter().zip(devices);
        copy(x, ty, places.map(|(place, &device)| place.on(device)).collect())
    })
}

#[track_caller]
fn each_leaf<T: Tree>(tree: &T, f: impl Fn(&Tensor) -> Result<Tensor>) -> T {
    trace::at(trace::here(), || tree::map(tree, |leaf| attempt(&[leaf], || f(leaf))))
}

fn copy(x: &Tensor, ty: Type, places: Vec<Place>) -> Result<Tensor> {
    let literal = x.read()?;
    let buffers = places
        .iter()
        .map(|place| upload(&ty, literal.shared_bytes(), place))
        .collect::<Result<Vec<_>>>()?;
    Ok(Tensor::of(ty, Value::Array(Array::on_devices(places.into_iter().zip(buffers)))))
}

/// A copy of `x` that is laid out so. What is on devices does not pass through the host.
pub(crate) fn laid_out(x: &Tensor, sharding: &Sharding) -> Result<Tensor> {
    check_devices(sharding.mesh())?;
    let places = Place::all(sharding, x.shape());
    let buffers = match x.value() {
        Value::Array(array) => array.copied(x.ty(), (&places, Route::OnDevices))?,
        _ => Array::on_host(x.read()?).copied(x.ty(), (&places, Route::OnDevices))?,
    };
    let array = Value::Array(Array::on_devices(places.into_iter().zip(buffers)));
    Ok(Tensor::sharded(x.ty().clone(), array, Some(sharding.clone())))
}
