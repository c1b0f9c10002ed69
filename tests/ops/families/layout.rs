//! Ops that rearrange, cut and join.

use crate::case::{Op, op};
use traxel::{Step, concatenate, stack};

pub fn ops() -> Vec<Op> {
    vec![
        op("reshape", |[x]| x.reshape([-1, 3])),
        op("reshape/scalar", |[x]| {
            (x.reshape([1, 1]), x.reshape([0; 0]))
        }),
        op("reshape/tuple", |[x]| x.reshape((x.dim(-1), -1))),
        op("flatten", |[x]| x.flatten(0)),
        op("flatten/last two", |[x]| x.flatten(-2)),
        op("transpose", |[x]| x.transpose([1, -1, 0])),
        op("t", |[x]| x.t()),
        op("swap_axes", |[x]| x.swap_axes(0, -1)),
        op("move_axis", |[x]| (x.move_axis(0, -1), x.move_axis(-1, 1))),
        op("expand_dims", |[x]| {
            (x.expand_dims(-1), x.expand_dims([-1, 0]))
        }),
        op("squeeze", |[x]| (x.squeeze(-2), x.squeeze([2, 0]))),
        op("squeeze/all", |[x]| x.squeeze(..)),
        op("broadcast_to", |[x]| x.broadcast_to([2, 3, 4])),
        op("broadcast_to/empty", |[x]| x.broadcast_to([0, 3])),
        op("flip", |[x]| (x.flip(-1), x.flip([0, 1]))),
        op("flip/all", |[x]| x.flip(..)),
        op("slice", |[x]| {
            (x.slice(-1, 1..3), x.slice(0, -2..), x.slice(0, ..=-2))
        }),
        op("slice/beyond", |[x]| {
            (x.slice(0, -9..9), x.slice(0, 7..), x.slice(0, ..-9))
        }),
        op("slice/steps", |[x]| {
            [2, -1, -2, 9].map(|step| x.slice(0, Step(.., step)))
        }),
        op("slice/backwards", |[x]| {
            (
                x.slice(0, Step(-2..0, -2)),
                x.slice(0, Step(9.., -3)),
                x.slice(0, Step(..-9, -1)),
            )
        }),
        op("concatenate", |[x, y]| concatenate([x, y, x], -1)),
        op("stack", |[x, y]| (stack([x, y], 0), stack([y, x, x], -1))),
    ]
}
