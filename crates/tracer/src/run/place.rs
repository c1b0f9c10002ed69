//! Copies a tensor's blocks to the devices that a sharding names.

use super::Place;
use super::array::{Array, Route};
use super::machine::check_mesh;
use crate::tensor::Value;
use crate::{Result, Tensor};
use traxel_ir::{Sharding, Type};
use traxel_runtime::Buffer;

/// A copy of `x` that is laid out so. What is on devices does not pass through the host.
pub(crate) fn laid_out(x: &Tensor, sharding: &Sharding) -> Result<Tensor> {
    Ok(assembled(x.ty().clone(), sharding, blocks(x, sharding)?))
}

/// The array of the type `whole`, of which `share` is this host's part.
pub(crate) fn joined_across_hosts(
    share: &Tensor,
    whole: Type,
    sharding: &Sharding,
) -> Result<Tensor> {
    let local = sharding.on(&sharding.mesh().local());
    Ok(assembled(whole, sharding, blocks(share, &local)?))
}

/// A new buffer for each of this host's devices.
fn blocks(x: &Tensor, sharding: &Sharding) -> Result<Vec<Buffer>> {
    check_mesh(sharding.mesh())?;
    let places = Place::all(sharding, x.shape());
    match x.value() {
        Value::Array(array) => array.copied(x.ty(), &places, Route::OnDevices),
        _ => Array::on_host(x.read()?).copied(x.ty(), &places, Route::OnDevices),
    }
}

fn assembled(ty: Type, sharding: &Sharding, blocks: Vec<Buffer>) -> Tensor {
    let places = Place::all(sharding, &ty.shape);
    let array = Array::on_devices(places.into_iter().zip(blocks));
    Tensor::sharded(ty, Value::Array(array), Some(sharding.clone()))
}
