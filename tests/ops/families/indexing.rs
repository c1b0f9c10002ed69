//! Reading and updating by index.

use crate::case::{Op, op};
use traxel::ops::OutOfRange;
use traxel::{Ellipsis, NewAxis, Step};

pub fn ops() -> Vec<Op> {
    vec![
        op("index", |[x, i]| x.index(i)),
        op("index/integers", |[x]| {
            (x.index(-1), x.index((0, 2)), x.index((Ellipsis, -2)))
        }),
        op("index/spans", |[x]| {
            x.index((NewAxis, 1.., Step(.., -1), NewAxis, 1))
        }),
        op("index/pairs", |[x, i, j]| x.index((i, j))),
        op("index/adjacent", |[x, i, j]| x.index((.., i, j))),
        op("index/apart", |[x, i, j]| x.index((i, 1.., j))),
        op("index/integer apart", |[x, j]| {
            (x.index((1, .., j)), x.index((.., 0, NewAxis, j)))
        }),
        op("index/stepped", |[x, j]| x.index((Step(.., -2), j))),
        op("at.get", |[x, i]| {
            x.at(i).out_of_range(OutOfRange::Drop).get()
        }),
        op("at.get/clip", |[x, i]| {
            x.at(i).out_of_range(OutOfRange::Clip).get()
        }),
        op("at.get/fill", |[x, i, j]| x.at((i, j)).fill(-1).get()),
        op("take", |[x, i]| x.take(i, 0)),
        op("take/last", |[x, i]| x.take(i, -1)),
        op("take_along_axis", |[x, i]| x.take_along_axis(i, -1)),
        op("take_along_axis/first", |[x, i]| x.take_along_axis(i, 0)),
        op("at.set", |[x, i, y]| x.at(i).set(y)),
        op("at.set/block", |[x, y]| x.at((1.., Step(.., -2))).set(y)),
        op("at.add", |[x, i, y]| x.at(i).add(y)),
        op("at.add/block", |[x, y]| x.at((1.., Step(.., -2))).add(y)),
        op("at.min", |[x, i, y]| x.at(i).min(y)),
        op("at.min/block", |[x, y]| x.at((1.., Step(.., -2))).min(y)),
        op("at.max", |[x, i, y]| x.at(i).max(y)),
        op("at.max/block", |[x, y]| x.at((1.., Step(.., -2))).max(y)),
        op("at.set/pairs", |[x, i, j, y]| x.at((i, .., j)).set(y)),
        op("at.set/integers", |[x]| x.at((1, -1)).set(1)),
        op("at.add/repeated", |[x, i, y]| x.at(i).add(y)),
        op("at.add/clip", |[x, i, y]| {
            x.at(i).out_of_range(OutOfRange::Clip).add(y)
        }),
        op("at.max/ties", |[x, i, y]| x.at(i).max(y)),
        op("at.max/nan", |[x, i, y]| x.at(i).max(y)),
        op("at.mul", |[x, i, y]| x.at(i).mul(y)),
        op("at.mul/repeated", |[x, i, y]| x.at(i).mul(y)),
        op("dynamic_slice", |[x, i, j]| x.dynamic_slice([i, j], [2, 2])),
        op("dynamic_slice_in_dim", |[x, i]| {
            (
                x.dynamic_slice_in_dim(i, 2, -1),
                x.dynamic_slice_in_dim(i, 0, 0),
            )
        }),
        op("dynamic_update_slice", |[x, y, i, j]| {
            x.dynamic_update_slice(y, [i, j])
        }),
        op("dynamic_update_slice_in_dim", |[x, y, i]| {
            x.dynamic_update_slice_in_dim(y, i, -1)
        }),
    ]
}
