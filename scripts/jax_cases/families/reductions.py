"""Ops that combine or order the elements along axes."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from inputs import (
    BOOLS,
    BYTES,
    DOUBLE,
    EMPTY,
    GRID,
    HALF,
    HOLES,
    MASK,
    SCALAR,
    TIES,
    M,
    T,
    V,
    cast,
    f32,
    inf,
    real,
)
from jax import nn
from recording import op

ROWS = (M, TIES, HOLES, EMPTY, GRID, MASK, BYTES, HALF, DOUBLE)
# Summed in 16 bits, these would stop growing at 256.
MANY = cast([1], "bfloat16")


def root(x: Any) -> Any:
    """Its slope at 0 is 0, as PyTorch's `std` and `norm` have it. JAX's own give NaN there."""
    return jnp.where(x == 0, x, jnp.sqrt(jnp.where(x == 0, 1, x)))


def norm(x: Any) -> Any:
    is_zero = (x == 0).all(-1, keepdims=True)
    return jnp.where(is_zero[..., 0], 0, jnp.linalg.norm(jnp.where(is_zero, 1, x), axis=-1))


OPS = [
    op("sum", lambda x: jnp.sum(x, -1), *ROWS, real(2, 0)),
    op("sum/axes", lambda x: (jnp.sum(x, (-1, 0)), jnp.sum(x, 1, keepdims=True)), T),
    op("sum/all", jnp.sum, M, SCALAR, EMPTY),
    op("prod", lambda x: jnp.prod(x, -1), *ROWS, real(2, 0)),
    op("prod/axes", lambda x: (jnp.prod(x, (-1, 0)), jnp.prod(x, 1, keepdims=True)), T),
    op("prod/all", jnp.prod, M, SCALAR, EMPTY),
    op("max", lambda x: jnp.max(x, -1), *ROWS),
    op("max/axes", lambda x: (jnp.max(x, (-1, 0)), jnp.max(x, 1, keepdims=True)), T),
    op("max/all", jnp.max, M, SCALAR),
    op("min", lambda x: jnp.min(x, -1), *ROWS),
    op("min/axes", lambda x: (jnp.min(x, (-1, 0)), jnp.min(x, 1, keepdims=True)), T),
    op("min/all", jnp.min, M, SCALAR),
    op("mean", lambda x: jnp.mean(x, -1), *ROWS, real(2, 0)),
    op("mean/axes", lambda x: (jnp.mean(x, (-1, 0)), jnp.mean(x, 1, keepdims=True)), T),
    op("mean/all", jnp.mean, M, SCALAR, EMPTY),
    op("var", lambda x: jnp.var(x, -1), *ROWS, real(2, 0)),
    op("var/axes", lambda x: (jnp.var(x, (-1, 0)), jnp.var(x, 1, keepdims=True)), T),
    op("var/all", jnp.var, M, SCALAR, EMPTY),
    op("std", lambda x: root(jnp.var(x, -1)), *ROWS, real(2, 0)),
    op("std/axes", lambda x: (jnp.std(x, (-1, 0)), jnp.std(x, 1, keepdims=True)), T),
    op("std/all", lambda x: root(jnp.var(x)), M, SCALAR, EMPTY),
    op("any", lambda x: jnp.any(x, -1), *ROWS, real(2, 0)),
    op("any/axes", lambda x: (jnp.any(x, (-1, 0)), jnp.any(x, 1, keepdims=True)), T),
    op("any/all", jnp.any, M, SCALAR, EMPTY),
    op("all", lambda x: jnp.all(x, -1), *ROWS, real(2, 0)),
    op("all/axes", lambda x: (jnp.all(x, (-1, 0)), jnp.all(x, 1, keepdims=True)), T),
    op("all/all", jnp.all, M, SCALAR, EMPTY),
    # Positions are i32 in traxel, and in JAX unless a 64-bit input has turned on its wide types.
    op("argmax", lambda x: jnp.argmax(x, -1).astype("int32"), *ROWS),
    op("argmax/all", lambda x: (x.argmax(), x.argmax(keepdims=True)), T, TIES, SCALAR),
    op("argmin", lambda x: jnp.argmin(x, -1).astype("int32"), *ROWS),
    op("argmin/all", lambda x: (x.argmin(), x.argmin(keepdims=True)), T, TIES, SCALAR),
    op("sum/no axes", lambda x: x.sum(()), V, BOOLS),
    op("sum/many halves", lambda x: jnp.broadcast_to(x, 1024).sum(), MANY, derivatives=False),
    op("prod/zeros", lambda x: x.prod(1), f32([[2, 0, 3], [0, 4, 0]])),
    op("var_ddof", lambda x: x.var(-1, ddof=1), M, GRID, real(2, 1), HALF),
    op("norm", norm, M, TIES, HOLES, GRID, real(2, 0), HALF),
    op("norm/all", jnp.linalg.norm, T),
    op("logsumexp", partial(nn.logsumexp, axis=-1), *ROWS, f32([1000, 999, -inf]), real(2, 0)),
    op("logsumexp/keep", partial(nn.logsumexp, axis=(0, 2), keepdims=True), T),
]
