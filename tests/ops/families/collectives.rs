//! Collectives, over the axis of a `pmap` and of a `vmap`.

use crate::case::{Op, op};
use traxel::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("psum, in pmap", |[x]| on_devices(x, |x| psum(&x, "i"))),
        op("pmean, in pmap", |[x]| on_devices(x, |x| pmean(&x, "i"))),
        op("pmax, in pmap", |[x]| on_devices(x, |x| pmax(&x, "i"))),
        op("pmax, in pmap/ties", |[x]| on_devices(x, |x| pmax(&x, "i"))),
        op("pmin, in pmap", |[x]| on_devices(x, |x| pmin(&x, "i"))),
        op("pmin, in pmap/ties", |[x]| on_devices(x, |x| pmin(&x, "i"))),
        op("all_gather, in pmap", |[x]| {
            on_devices(x, |x| all_gather(&x, "i"))
        }),
        op("psum_scatter, in pmap", |[x]| {
            on_devices(x, |x| psum_scatter(&x, "i"))
        }),
        op("all_to_all, in pmap", |[x]| {
            on_devices(x, |x| all_to_all(&x, "i", -1, 0))
        }),
        op("ppermute, in pmap", |[x]| {
            on_devices(x, |x| ppermute(&x, "i", &[(0, 1), (1, 0)]))
        }),
        op("axis_index, in pmap", |[x]| {
            on_devices(x, |x| x * axis_index("i"))
        }),
        op("psum, in vmap", |[x]| in_lanes(x, |x| psum(&x, "i"))),
        op("pmean, in vmap", |[x]| in_lanes(x, |x| pmean(&x, "i"))),
        op("pmax, in vmap", |[x]| in_lanes(x, |x| pmax(&x, "i"))),
        op("pmax, in vmap/ties", |[x]| in_lanes(x, |x| pmax(&x, "i"))),
        op("pmin, in vmap", |[x]| in_lanes(x, |x| pmin(&x, "i"))),
        op("pmin, in vmap/ties", |[x]| in_lanes(x, |x| pmin(&x, "i"))),
        op("all_gather, in vmap", |[x]| {
            in_lanes(x, |x| all_gather(&x, "i"))
        }),
        op("psum_scatter, in vmap", |[x]| {
            in_lanes(x, |x| psum_scatter(&x, "i"))
        }),
        op("all_to_all, in vmap", |[x]| {
            in_lanes(x, |x| all_to_all(&x, "i", -1, 0))
        }),
        op("ppermute, in vmap", |[x]| {
            in_lanes(x, |x| ppermute(&x, "i", &[(0, 1), (1, 0)]))
        }),
        op("axis_index, in vmap", |[x]| {
            in_lanes(x, |x| x * axis_index("i"))
        }),
    ]
}

fn on_devices(x: &Tensor, f: fn(Tensor) -> Tensor) -> Tensor {
    pmap(f).axis_name("i").apply(x.clone())
}

fn in_lanes(x: &Tensor, f: fn(Tensor) -> Tensor) -> Tensor {
    Vmap::new(f).axis_name("i").apply(x.clone())
}
