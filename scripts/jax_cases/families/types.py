"""Promotion, casts, and tensors made from a shape."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from inputs import (
    BOOLS,
    BYTES,
    EMPTY,
    HALF,
    INTS,
    SCALAR,
    SPECIAL,
    M,
    V,
    cast,
    f32,
    i32,
    inf,
    nan,
)
from jax import lax
from recording import op

ALL = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
NARROW = [name for name in ALL if "64" not in name and "128" not in name]
EXTREME = f32([nan, inf, -inf, 3e9, -3e9, 300.7, -1.7, 0.4, 70000])


def each_type(x: Any, names: list[str]) -> list[Any]:
    return [x.astype(name) for name in names]


def promoted() -> list[Any]:
    """An empty array for each pair of types. No integer holds both u64 and a signed one."""

    def result(a: str, b: str) -> Any:
        weak = jnp.promote_types(a, b) == np.float64 and "float64" not in (a, b)
        return np.float32 if weak else jnp.promote_types(a, b)

    return [jnp.zeros(0, result(a, b)) for a in ALL for b in ALL]


def weak(value: Any) -> Any:
    return jnp.asarray(value)


OPS = [
    op("cast", partial(each_type, names=["float16", "int32", "bool"]), V, SCALAR, EMPTY),
    op(
        "cast/all",
        partial(each_type, names=ALL),
        EXTREME,
        i32([300, -1, 0, 2**31 - 1]),
        BYTES,
        BOOLS,
        wide=True,
        derivatives=False,
    ),
    op("cast/promote_types", promoted, wide=True),
    op("cast/promotion", promoted, wide=True),
    op(
        "cast/weak scalars",
        lambda x: (x + 1, x * 0.1, x + True),
        *each_type(i32([3, 0]), [*NARROW, "float64", "complex64"]),
    ),
    op("cast/weak int64", lambda x: x + 2**40, *each_type(BYTES, ["int64", "uint64"])),
    op(
        "cast/stays weak",
        lambda x: (jnp.exp(2.0) * x, (weak(2) + 1) * x, jnp.broadcast_to(3, 5) + x),
        HALF,
        BYTES,
    ),
    op(
        "cast/no longer weak",
        lambda x: (weak(2.0).astype("float32") * x, np.int32(2) * x),
        HALF,
        BYTES,
    ),
    op("cast/64 bits to floats", lambda x: (jnp.sqrt(x), x / 2, x.mean()), cast(BYTES, "int64")),
    op("bitcast", lambda x: lax.bitcast_convert_type(x, "uint32"), V, INTS, SPECIAL, SCALAR, EMPTY),
    op(
        "bitcast/16 bits",
        lambda x: lax.bitcast_convert_type(x, "bfloat16"),
        HALF,
        cast([16256, -16384], "int16"),
    ),
    op("stop_gradient", lambda x: x * lax.stop_gradient(x), V, INTS),
    op("zeros", lambda: (jnp.zeros((2, 3)), jnp.zeros((), bool))),
    op("ones", lambda: (jnp.ones(2, "uint8"), jnp.ones((0, 2), "float16"))),
    op("full", lambda x: jnp.full((2, 5), x, "float32"), V, SCALAR, INTS),
    op("full/scalar", lambda: jnp.full(2, 2.7, "int8")),
    op("zeros_like", jnp.zeros_like, V, BOOLS, EMPTY, SPECIAL),
    op("zeros_as", lambda x: jnp.zeros_like(x, "float16"), V, BOOLS, EMPTY),
    op("ones_like", jnp.ones_like, V, BYTES, SCALAR),
    op("full_like", jnp.full_like, (M, SCALAR), (INTS, f32(2.5))),
    op("arange", lambda: [jnp.arange(n) for n in (4, 1, 0)]),
    op("iota", lambda: lax.broadcasted_iota("float16", (2, 3, 2), 1)),
]
