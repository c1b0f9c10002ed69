"""The arrays that cases are run on."""

import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from recording import Array

inf, nan = np.inf, np.nan


def real(*shape: int, low: float = -2, high: float = 2, seed: int = 0) -> Array:
    """Distinct multiples of 0.01 that depend on the arguments alone."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    hundredths = np.arange(round(100 * low), round(100 * high))
    return f32(rng.choice(hundredths, shape, replace=False) / 100)


def f32(values: Any) -> Array:
    return np.asarray(values, np.float32)


def i32(values: Any) -> Array:
    return np.asarray(values, np.int32)


def cast(x: Any, dtype: str) -> Array:
    return np.asarray(x).astype(jnp.dtype(dtype))


V, W = real(5), real(5, seed=1)
M, N = real(3, 4), real(3, 4, seed=1)
T = real(2, 3, 4)
POSITIVE = real(5, low=0.1, high=3)
UNIT = real(5, low=-0.9, high=0.9)
SCALAR = f32(0.7)
EMPTY = real(0, 3)
TINY = f32([1e-6, -3e-7, 2e-8])
SPECIAL = f32([nan, inf, -inf, 0, -0.0, 1, -1, 50, -50])
TIES = f32([[1, 3, 3, -2], [0, 0, 0, 0], [-2, 5, -2, 5]])
HOLES = f32([[1, nan, 3, nan], [inf, 2, -inf, inf], [-inf, -inf, -inf, -inf]])
HALF, BRAIN, DOUBLE = cast(V, "float16"), cast(V, "bfloat16"), cast(V, "float64")

INTS = i32([7, -7, 0, 3, -2])
GRID = i32([[3, -1, 4, 1], [-5, 9, 2, 6], [5, 3, 5, -8]])
BYTES = cast([200, 100, 0, 255, 3], "uint8")
BOOLS = cast([1, 0, 0, 1, 0], "bool")
MASK = GRID > 2

Z, Y = cast(V + 1j * W, "complex64"), cast(real(5, seed=2) + 1j * UNIT, "complex64")
WAVES = cast(M + 1j * N, "complex64")


def wide(x: Array) -> Array:
    return cast(x, "complex128" if np.iscomplexobj(x) else "float64")
