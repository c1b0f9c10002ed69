"""Products of vectors, matrices and their batches."""

from functools import partial

import jax.numpy as jnp
from inputs import (
    BOOLS,
    BRAIN,
    BYTES,
    DOUBLE,
    EMPTY,
    GRID,
    HALF,
    HOLES,
    INTS,
    MASK,
    SCALAR,
    TIES,
    M,
    T,
    V,
    W,
    i32,
    real,
)
from recording import op

OPS = [
    op(
        "matmul",
        jnp.matmul,
        (M, real(4, 2)),
        (V, W),
        (M, real(4)),
        (real(3), T),
        (T, real(4, 2)),
        (real(2, 1, 2, 3), real(3, 3, 2)),
        (real(2, 0), EMPTY),
        (EMPTY, M),
        (GRID, GRID.T),
        (MASK, MASK.T),
        (GRID, real(4)),
        (HOLES, TIES.T),
        (HALF, HALF),
        (BRAIN, BRAIN),
        (BYTES, BYTES),
        (DOUBLE, W),
    ),
    op(
        "matmul_with",
        lambda x, y: jnp.matmul(
            x, y, preferred_element_type="f4" if jnp.issubdtype(x.dtype, jnp.floating) else "i4"
        ),
        (M, real(4, 2)),
        (HALF, HALF),
        (BRAIN, BRAIN),
        (BYTES, BYTES),
    ),
    op(
        "dot",
        jnp.dot,
        (T, real(2, 4, 2)),
        (V, W),
        (SCALAR, M),
        (M, real(4)),
        (real(3), T),
        (INTS, i32(2)),
        (real(0), real(0)),
    ),
    op(
        "outer",
        jnp.outer,
        (V, real(3)),
        (real(2, 2), INTS),
        (SCALAR, V),
        (EMPTY, V),
        (BOOLS, BOOLS),
    ),
    op(
        "tensordot",
        partial(jnp.tensordot, axes=((-1, 1), (0, -1))),
        (T, real(4, 2, 3)),
        (GRID[None], real(4, 3)),
    ),
    op("tensordot/no axes", partial(jnp.tensordot, axes=0), (V, real(2, 2)), (SCALAR, SCALAR)),
    op(
        "einsum",
        partial(jnp.einsum, "bqd,bkd->bqk"),
        (T, real(2, 5, 4)),
        (T, real(1, 2, 4)),
        (real(2, 0, 4), T),
        (GRID[None], T[:1]),
    ),
    op("einsum/implicit", partial(jnp.einsum, "kj,ji"), (M, real(4, 2)), (GRID, GRID.T)),
    op("einsum/ellipsis", partial(jnp.einsum, "...ij,...j->...i"), (T, real(4)), (M, T)),
    op(
        "einsum/one",
        lambda x: [jnp.einsum(subscripts, x) for subscripts in ("ii", "ii->i", "ij->j", "ij->ji")],
        real(3, 3),
        GRID[:, :3],
    ),
    op("einsum/three", partial(jnp.einsum, "i, ij, kj -> k"), (real(3), M, real(2, 4))),
]
