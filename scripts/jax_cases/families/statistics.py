"""Reductions that skip NaN, quantiles, counts and grids."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from inputs import (
    BOOLS,
    DOUBLE,
    GRID,
    INTS,
    POSITIVE,
    TIES,
    WAVES,
    M,
    N,
    T,
    V,
    W,
    f32,
    i32,
    nan,
    real,
    wide,
)
from recording import op

GAPS, ALL_GAPS = f32([[1, nan, 3, 0.5], [nan, 2, -1, nan]]), f32([[nan, nan], [1, nan]])
IDS = i32([2, -1, 2])


def affine(earlier: Any, later: Any) -> Any:
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def histogram(x: Any, bins: Any) -> Any:
    counts, edges = jnp.histogram(x, bins)
    return counts.astype("int32"), edges


OPS = [
    op(
        "associative_scan",
        lambda a, b: jax.lax.associative_scan(affine, (a, b)),
        (V, W),
        (M, N),
        (V[:1], W[:1]),
    ),
    op(
        "associative_scan/matrices",
        lambda x: jax.lax.associative_scan(jnp.matmul, x),
        real(7, 2, 2) / 2,
    ),
    op(
        "searchsorted",
        lambda a, v: [jnp.searchsorted(jnp.sort(a), v, side) for side in ("left", "right")],
        (V, M),
        (TIES[0], TIES),
        (GAPS[0], GAPS),
        (V[:0], V),
        (INTS, V),
    ),
    op("searchsorted/rows", lambda a, v: jax.vmap(jnp.searchsorted)(jnp.sort(a), v), (M, N)),
    op(
        "interp",
        lambda x, xp, fp: jnp.interp(x, jnp.sort(xp), fp),
        (M, V, W),
        (wide(M), DOUBLE, wide(W)),
        (f32([0, 1, 2]), f32([0, 1, 1]), V[:3]),
        (V, V[:1], W[:1]),
    ),
    op("diff", lambda x: (jnp.diff(x), jnp.diff(x, 2, 0)), M, INTS, BOOLS),
    op("meshgrid", jnp.meshgrid, (V, real(2), i32([1, 2, 3]))),
    op("meshgrid_ij", partial(jnp.meshgrid, indexing="ij"), (V, real(2))),
    op(
        "segment_sum",
        partial(jax.ops.segment_sum, num_segments=3),
        (M, IDS),
        (INTS, i32([0, 3, 0, 1, 9])),
        (WAVES, IDS),
    ),
    op(
        "segment_max",
        partial(jax.ops.segment_max, num_segments=3),
        (M, i32([0, 1, 2])),
        (GRID, IDS),
    ),
    op(
        "segment_min",
        partial(jax.ops.segment_min, num_segments=2),
        (M, i32([0, 1, 0])),
        (GRID, IDS),
    ),
    op("bincount", jax.vmap(lambda x: jnp.bincount(jnp.where(x < 0, 6, x), length=6)), GRID),
    op("histogram", partial(histogram, bins=3), T, INTS),
    op("histogram/all alike", partial(histogram, bins=3), TIES[1], derivatives=False),
    op(
        "histogram_with_edges",
        lambda x, edges: histogram(x, jnp.sort(edges))[0],
        (T, V),
        (TIES, f32([0, 1, 3])),
        (GAPS, V),
    ),
    op("unique", lambda x: [jnp.unique(x, return_counts=True, size=n) for n in (2, 9)], GRID),
    op(
        "unique/floats",
        partial(jnp.unique, return_counts=True, size=7),
        TIES,
        GAPS,
        derivatives=False,
    ),
    op("nonzero", lambda x: [jnp.nonzero(x, size=n) for n in (2, 9)], TIES, BOOLS),
    op(
        "quantile",
        lambda x, q: jnp.quantile(x, q, 1),
        (M, f32([0.3, 0.8])),
        (T, POSITIVE / 3),
        (GRID, f32([0.1, 0.9])),
    ),
    op(
        "quantile/edges",
        lambda x: jnp.quantile(x, f32([0, 1]), (0, 1), keepdims=True),
        T,
        GAPS,
        derivatives=False,
    ),
    op("median", partial(jnp.median, axis=-1), M, DOUBLE),
    op("nanquantile", partial(jnp.nanquantile, q=0.3, axis=1), GAPS),
    op("nanmedian", jnp.nanmedian, GAPS),
    op("nansum", partial(jnp.nansum, axis=1), GAPS, GRID),
    op("nanprod", partial(jnp.nanprod, axis=1), GAPS, GRID),
    op("nanmax", partial(jnp.nanmax, axis=1), GAPS, GRID),
    op("nanmin", partial(jnp.nanmin, axis=1), GAPS, GRID),
    op("nanargmax", partial(jnp.nanargmax, axis=1), GAPS, GRID),
    op("nanargmin", partial(jnp.nanargmin, axis=1), GAPS, GRID),
    op("nanmean", partial(jnp.nanmean, axis=1), GAPS, GRID),
    op("nanvar", partial(jnp.nanvar, axis=1), GAPS, GRID),
    op("nanstd", partial(jnp.nanstd, axis=1), GAPS, GRID),
    op(
        "nansum/nothing left",
        lambda x: [
            f(x, axis=1)
            for f in (jnp.nansum, jnp.nanmax, jnp.nanargmin, jnp.nanmean, jnp.nanvar, jnp.nanmedian)
        ],
        ALL_GAPS,
        derivatives=False,
    ),
]
