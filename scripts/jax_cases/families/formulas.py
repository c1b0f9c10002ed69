"""Elementwise functions that traxel builds from others."""

import jax.numpy as jnp
from inputs import (
    DOUBLE,
    EMPTY,
    HALF,
    INTS,
    POSITIVE,
    SCALAR,
    SPECIAL,
    TINY,
    UNIT,
    V,
    W,
    f32,
    i32,
    inf,
    nan,
)
from recording import op

ANY = (V, TINY, EMPTY, SCALAR, INTS, HALF, DOUBLE)
LARGE = f32([1e20, -1e20, 3e9])
PAIRS = [(V, W), (SCALAR, V), (V, V), (INTS, HALF), (DOUBLE, W), (EMPTY, SCALAR)]
EDGES = (f32([nan, inf, -inf, 0, 2])[:, None], f32([nan, inf, -inf, 0, -3]))
UNARY = ["exp2", "log2", "log10", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]

OPS = [
    op("exp2", jnp.exp2, *ANY),
    op("log2", jnp.log2, POSITIVE, EMPTY),
    op("log10", jnp.log10, POSITIVE, SCALAR),
    op("asin", jnp.asin, UNIT, TINY),
    op("acos", jnp.acos, UNIT, TINY),
    op("atan", jnp.atan, *ANY),
    op("sinh", jnp.sinh, *ANY),
    op("cosh", jnp.cosh, *ANY),
    op("asinh", jnp.asinh, *ANY),
    op("asinh/large", jnp.asinh, LARGE, derivatives=False),
    op("acosh", jnp.acosh, POSITIVE + 1),
    op("atanh", jnp.atanh, UNIT, TINY),
    op("nan_to_num", jnp.nan_to_num, V, SPECIAL, SPECIAL.astype("float16"), INTS),
    op(
        "nan_to_num/the others at the edges",
        lambda x: [getattr(jnp, name)(x) for name in UNARY],
        SPECIAL,
        derivatives=False,
    ),
    op("logaddexp", jnp.logaddexp, *PAIRS, (V * 100, W * 100)),
    op("logaddexp/edges", jnp.logaddexp, EDGES, derivatives=False),
    op("hypot", jnp.hypot, *PAIRS),
    # In f32 JAX's gradient overflows on the way, and is off by a quarter.
    op(
        "hypot/large",
        lambda x, y: jnp.hypot(x.astype(float), y.astype(float)).astype(x.dtype),
        (LARGE, LARGE * 2),
        wide=True,
    ),
    op("hypot/edges", jnp.hypot, EDGES, derivatives=False),
    op("is_close", lambda x, y: jnp.isclose(x, y, 0.5, 0.1), *PAIRS, EDGES),
    op(
        "pow",
        jnp.power,
        (POSITIVE, W),
        (V, INTS),
        (INTS, i32([2, 3, 0, 1, 5])),
        (f32([0, 0, 2]), f32([2, 1, 0])),
        (EMPTY, SCALAR),
    ),
    op("pow/edges", jnp.power, EDGES, derivatives=False),
    op("pow/whole", lambda x: [x**n for n in (0, 1, 2, 5)], V, INTS, HALF, f32([0, -1])),
    op("pow/negative", lambda x: (x**-2, x**0.5), POSITIVE),
]
