"""Operators, and elementwise functions of several tensors."""

from typing import Any

import jax
import jax.numpy as jnp
from inputs import (
    BOOLS,
    BRAIN,
    BYTES,
    DOUBLE,
    EMPTY,
    HALF,
    HOLES,
    INTS,
    MASK,
    SCALAR,
    SPECIAL,
    TIES,
    M,
    V,
    W,
    cast,
    f32,
    i32,
    inf,
    nan,
    real,
)
from recording import Function, op

EDGES = f32([nan, inf, -inf, 0, 2, -2])
SHAPES = [(V, W), (real(2, 1, 3), real(2, 1)), (SCALAR, V), (EMPTY, real(3))]
FLOATS = [*SHAPES, (EDGES[:, None], EDGES), (HALF, cast(W, "float16")), (DOUBLE, W), (INTS, V)]
# Every pair of signs, division by zero, and the one quotient that overflows.
DIVISIONS = (i32([[7], [-7], [0], [6], [-(2**31)]]), i32([2, -2, 0, -1]))
INTEGERS = [DIVISIONS, (BYTES, cast([100, 0, 0, 2, 7], "uint8")), (BYTES, INTS)]
TRUTHS = (cast([0, 0, 1, 1], "bool"), cast([0, 1, 0, 1], "bool"))
COMPARED = [(TIES, TIES[0]), FLOATS[4], (EMPTY, SCALAR), (INTS, V), *INTEGERS, TRUTHS]
COUNTS = i32([[0], [1], [7], [31], [32], [40], [-1]])
SHIFTS = [(INTS, i32([1, 2, 3, 0, 4])), (INTS, COUNTS), (BYTES, cast(COUNTS, "uint8")), TRUTHS]


def counted(remainder: Function) -> Function:
    """With the true slope by the divisor. JAX takes it from `x / y`, which may round up to a whole number."""
    of_floats = jax.custom_jvp(remainder)

    @of_floats.defjvp
    def rule(operands: Any, tangents: Any) -> Any:
        (x, y), z = operands, remainder(*operands)
        slope = jax.jvp(lambda y: remainder(x, y), [y], [jnp.ones_like(y)])[1]
        times = jnp.round((x - z) / y)
        slope = jnp.where(jnp.isfinite(times), -times, slope)
        return z, tangents[0] + slope * tangents[1]

    def function(x: Any, y: Any) -> Any:
        z = remainder(x, y)
        return (
            of_floats(*(jnp.asarray(it, z.dtype) for it in (x, y))) if z.dtype == "float32" else z
        )

    return function


OPS = [
    op("add", jnp.add, *FLOATS, *INTEGERS, TRUTHS),
    op("add/scalars", lambda x: (x + 2, 0.5 + x), V, INTS, BYTES, BOOLS, HALF),
    op("sub", jnp.subtract, *FLOATS, *INTEGERS),
    op("sub/scalars", lambda x: (x - 0.1, 1 - x), V, BYTES, DOUBLE),
    op("mul", jnp.multiply, *FLOATS, *INTEGERS, TRUTHS),
    op("mul/scalars", lambda x: (x * 0, 1.0 * x), SPECIAL, INTS),
    op("div", jnp.divide, *FLOATS, *INTEGERS, TRUTHS),
    op("div/scalars", lambda x: (x / 3, 2 / x, x / 0), V, INTS, BRAIN),
    op("rem", counted(jnp.remainder), *FLOATS, *INTEGERS),
    op("rem/scalars", lambda x: (x % -3, x % 0, counted(jnp.remainder)(5, x)), INTS, V),
    op("floor_divide", jnp.floor_divide, *FLOATS, *INTEGERS),
    op("fmod", counted(jnp.fmod), *FLOATS, *INTEGERS),
    op("floor_divide/by zero", lambda x: x // 0, INTS, BYTES),
    op("maximum", jnp.maximum, *FLOATS, (TIES, TIES[0]), *INTEGERS, TRUTHS),
    op("minimum", jnp.minimum, *FLOATS, (TIES, TIES[0]), *INTEGERS, TRUTHS),
    op("atan2", jnp.atan2, *FLOATS, DIVISIONS),
    op("equal", jnp.equal, *COMPARED),
    op("not_equal", jnp.not_equal, *COMPARED),
    op("less", jnp.less, *COMPARED),
    op("less_equal", jnp.less_equal, *COMPARED),
    op("greater", jnp.greater, *COMPARED),
    op("greater_equal", jnp.greater_equal, *COMPARED),
    op("and", jnp.bitwise_and, *INTEGERS, TRUTHS, (BOOLS, INTS)),
    op("or", jnp.bitwise_or, *INTEGERS, TRUTHS, (BOOLS, INTS)),
    op("xor", jnp.bitwise_xor, *INTEGERS, TRUTHS, (BOOLS, INTS)),
    op("shl", jnp.left_shift, *SHIFTS),
    op("shr", jnp.right_shift, *SHIFTS),
    op("logical_and", jnp.logical_and, TRUTHS, FLOATS[4], (INTS, BOOLS)),
    op("logical_or", jnp.logical_or, TRUTHS, FLOATS[4], (INTS, BOOLS)),
    op("logical_xor", jnp.logical_xor, TRUTHS, FLOATS[4], (INTS, BOOLS)),
    op(
        "select",
        jnp.where,
        (BOOLS, V, W),
        (MASK, real(4), SCALAR),
        (INTS, HALF, INTS),
        (MASK, HOLES, M),
        (V, BOOLS, BYTES),
        (EMPTY > 0, SCALAR, EMPTY),
    ),
    op(
        "select/scalars",
        lambda c, x: (jnp.where(c, x, 0.5), jnp.where(c, 1, 0) * x),
        (BOOLS, HALF),
        (BOOLS, BYTES),
    ),
    op(
        "clip",
        jnp.clip,
        (M, real(4, high=0), SCALAR),
        (TIES, f32(0), f32(3)),
        (SPECIAL, f32(-1), f32(inf)),
        (V, f32(1), f32(-1)),
        (INTS, i32(-2), SCALAR),
    ),
    op("clip/scalars", lambda x: x.clip(0, 3), TIES, BYTES),
    op("add/assign", lambda x, y: ((x + y) * 2 - y) / y, (V, W)),
]
