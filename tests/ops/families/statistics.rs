//! Reductions that skip NaN, quantiles, counts and grids.

use crate::case::{Op, op};
use traxel::ops::Side;
use traxel::{Keep, Tensor, associative_scan, meshgrid, meshgrid_ij};

pub fn ops() -> Vec<Op> {
    vec![
        op("associative_scan", |[a, b]| {
            associative_scan([a.clone(), b.clone()], 0, |[a, b], [c, d]| {
                [a * &c, b * c + d]
            })
        }),
        op("associative_scan/matrices", |[x]| {
            associative_scan(x.clone(), 0, |a, b| a.matmul(&b))
        }),
        op("searchsorted", |[a, v]| {
            [Side::Left, Side::Right].map(|side| a.sort(0).searchsorted(v, side))
        }),
        op("searchsorted/rows", |[a, v]| {
            a.sort(-1).searchsorted(v, Side::Left)
        }),
        op("interp", |[x, points, values]| {
            x.interp(&points.sort(0), values)
        }),
        op("diff", |[x]| (x.diff(1, -1), x.diff(2, 0))),
        op("meshgrid", |[x, y, z]| meshgrid([x, y, z])),
        op("meshgrid_ij", |[x, y]| meshgrid_ij([x, y])),
        op("segment_sum", |[x, ids]| x.segment_sum(ids, 3)),
        op("segment_max", |[x, ids]| x.segment_max(ids, 3)),
        op("segment_min", |[x, ids]| x.segment_min(ids, 2)),
        op("bincount", |[x]| x.bincount(6)),
        op("histogram", |[x]| x.histogram(3)),
        op("histogram/all alike", |[x]| x.histogram(3)),
        op("histogram_with_edges", |[x, edges]| {
            x.histogram_with_edges(&edges.sort(0))
        }),
        op("unique", |[x]| [2, 9].map(|size| x.unique(size))),
        op("unique/floats", |[x]| x.unique(7)),
        op("nonzero", |[x]| [2, 9].map(|size| x.nonzero(size))),
        op("quantile", |[x, q]| x.quantile(q, 1)),
        op("quantile/edges", |[x]| {
            x.quantile(Tensor::from(vec![0f32, 1.0]), Keep([0, 1]))
        }),
        op("median", |[x]| x.median(-1)),
        op("nanquantile", |[x]| x.nanquantile(0.3, 1)),
        op("nanmedian", |[x]| x.nanmedian(..)),
        op("nansum", |[x]| x.nansum(1)),
        op("nanprod", |[x]| x.nanprod(1)),
        op("nanmax", |[x]| x.nanmax(1)),
        op("nanmin", |[x]| x.nanmin(1)),
        op("nanargmax", |[x]| x.nanargmax(1)),
        op("nanargmin", |[x]| x.nanargmin(1)),
        op("nanmean", |[x]| x.nanmean(1)),
        op("nanvar", |[x]| x.nanvar(1)),
        op("nanstd", |[x]| x.nanstd(1)),
        op("nansum/nothing left", |[x]| {
            [
                x.nansum(1),
                x.nanmax(1),
                x.nanargmin(1),
                x.nanmean(1),
                x.nanvar(1),
                x.nanmedian(1),
            ]
        }),
    ]
}
