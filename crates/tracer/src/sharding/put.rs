//! Places arrays on a device or on a mesh.

use super::{Rules, Sharding, shard_map};
use crate::run::{can_partition, joined_across_hosts, laid_out};
use crate::tensor::Value;
use crate::transforms::leaves::check;
use crate::{Error, Result, Tensor, Tree, all_gather, trace, tree};
use traxel_ir::{HOSTS, Type};

/// Places each leaf on a device, or on a mesh by a [`Sharding`] or by [`Rules`].
///
/// The result is committed: `jit` and eager ops that take it run on those devices. The copy starts
/// at once, so another thread can place the next batch while a step runs. What is already on
/// devices moves between them directly.
///
/// - A placeholder only takes the sharding, for planning or for a loader to fill.
/// - Inside a trace, this is a constraint on a value and on its derivative.
/// - On a mesh that crosses hosts, each host passes the same whole array and keeps its own blocks.
///   To pass only this host's part, use [`from_local`]. An array that is sharded over hosts is
///   gathered first, and then every host must make the call.
///
/// ```
/// use traxel::sharding::{Mesh, device_put};
/// use traxel::{Config, Tensor};
///
/// traxel::configure(Config::new().cpu_devices(2))?;
/// let on_second = device_put(&Tensor::arange(4), 1);
/// assert_eq!((&on_second * 2).devices(), [1]);
///
/// let halves = Mesh::new([("data", 2)])?.sharding("data");
/// assert_eq!(device_put(&on_second, &halves).sharding(), Some(&halves));
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn device_put<T: Tree>(tree: &T, placement: impl Into<Rules>) -> T {
    each_leaf(tree, &placement.into(), |_, ty| ty.clone(), put)
}

/// Makes arrays that are sharded over hosts, from this host's part of each.
///
/// Use it for a batch of which each host has loaded only its own rows. An axis that `"hosts"`
/// shards is longer in the result, by the number of hosts. Nothing is sent to other hosts. On one
/// host this is [`device_put`].
///
/// ```
/// use traxel::sharding::{Mesh, from_local};
/// use traxel::{DType, Tensor};
///
/// // In a job, this mesh would come from `Hosts::mesh`.
/// let mesh = Mesh::new([("hosts", 1), ("data", 1)])?;
/// let batch = from_local(&Tensor::ones([8, 3], DType::F32), mesh.sharding(["hosts", "data"]));
/// assert_eq!(batch.dims(), [8 * mesh.hosts(), 3]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn from_local<T: Tree>(share: &T, placement: impl Into<Rules>) -> T {
    each_leaf(share, &placement.into(), across_hosts, |x, sharding| {
        if !sharding.spans_hosts() {
            return put(x, sharding);
        }
        if trace::is_tracing() {
            return Err(Error::unsupported("`from_local` cannot be traced")
                .help("call it outside the function, and pass its result as an argument"));
        }
        if let Some((axis, size)) = sharding.uneven_axis() {
            let title = format!("the devices do not divide axis {axis}, of size {size}, evenly");
            return Err(Error::unsupported(title)
                .note("`from_local` needs the same share from each host")
                .help("give every host the whole array, and place it with `device_put`"));
        }
        let whole = across_hosts(sharding, x.ty());
        let joined = match x.value() {
            Value::Placeholder => x.stand_in(|_| whole).known_as(Some(sharding)),
            _ => joined_across_hosts(x, whole, sharding)?,
        };
        Ok(joined.into_weak(x.is_weak()))
    })
}

/// The type of the array of which each host has a part of the type `share`.
fn across_hosts(sharding: &Sharding, share: &Type) -> Type {
    let mut shape = share.shape.clone();
    for (axis, size) in shape.iter_mut().enumerate() {
        if sharding.names(axis).iter().any(|name| **name == *HOSTS) {
            *size = size.saturating_mul(sharding.mesh().hosts());
        }
    }
    share.with_shape(&shape)
}

/// `place` of each leaf and its sharding, which is checked against the type that `whole` gives.
#[track_caller]
fn each_leaf<T: Tree>(
    tree: &T,
    rules: &Rules,
    whole: impl Fn(&Sharding, &Type) -> Type,
    place: impl Fn(&Tensor, &Sharding) -> Result<Tensor>,
) -> T {
    let source = trace::here();
    let shardings = match check(tree).and_then(|()| rules.of("", tree, whole)) {
        Ok(shardings) => shardings,
        Err(error) => return tree::failed(tree, error.at(&source)),
    };
    let placed = |(leaf, sharding)| {
        trace::at(source.clone(), || {
            trace::attempt(&[], || place(leaf, &sharding))
        })
    };
    tree::rebuild(
        tree,
        tree::leaves(tree).into_iter().zip(shardings).map(placed),
    )
}

/// `x` with this sharding, which has been checked against its type.
pub(crate) fn put(x: &Tensor, sharding: &Sharding) -> Result<Tensor> {
    let constrained = || trace::apply(traxel_transforms::constraint(x.ty(), sharding), &[x]);
    let xla_can_move = |own: &Sharding| {
        let are_even = own.uneven_axis().is_none() && sharding.uneven_axis().is_none();
        are_even && own.mesh() == sharding.mesh() && !sharding.spans_hosts()
    };
    let placed = match (x.value(), x.sharding()) {
        _ if trace::is_tracing() => constrained()?.known_as(Some(sharding)),
        (Value::Placeholder, _) => x.stand_in(Clone::clone).known_as(Some(sharding)),
        (_, Some(own)) if own == sharding => x.clone(),
        (_, Some(own)) if own.spans_hosts() => put(&gathered(x, own)?, sharding)?,
        // One launch of collectives does it.
        (_, Some(own)) if xla_can_move(own) && can_partition()? => constrained()?,
        _ => laid_out(x, sharding)?,
    };
    Ok(placed.into_weak(x.is_weak()))
}

/// `x`, whole on every device of its mesh.
fn gathered(x: &Tensor, sharding: &Sharding) -> Result<Tensor> {
    let gather = |mut block: Tensor| {
        for axis in 0..block.rank() {
            for name in sharding.names(axis).iter().rev() {
                block = join_along(&all_gather(&block, name), axis);
            }
        }
        match sharding.uneven_axis() {
            Some((axis, size)) => block.slice(axis as isize, ..size),
            None => block,
        }
    };
    let whole = shard_map(gather, sharding, sharding.mesh().sharding(()))(x.clone());
    whole.check().map(|()| whole)
}

/// Concatenates the rows of `stacked` along their own axis `axis`.
fn join_along(stacked: &Tensor, axis: usize) -> Tensor {
    if stacked.check().is_err() {
        return stacked.clone();
    }
    let mut shape = stacked.shape()[1..].to_vec();
    shape[axis] *= stacked.dim(0);
    stacked.move_axis(0, axis as isize).reshape(shape)
}
