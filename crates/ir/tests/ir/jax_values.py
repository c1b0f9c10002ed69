"""Write jax_values.txt: what JAX gives for the cases that against_jax.rs interprets.

Each line is `name | operand | ... -> result | ...`, and an array is its type and its elements.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)

Function = Callable[..., Any]
Case = tuple[str, Function, list[Any]]

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = INTEGERS + FLOATS
BITS = ["bool", *INTEGERS]
ANY = ["bool", *NUMBERS]
RNG = np.random.default_rng(0)


def edges(dtype: str) -> Any:
    """The values at which an op is most likely to be wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        values = [np.nan, -np.inf, -2.5, -0.0, 0.0, 0.5, 1.5, 300.0, np.inf]
        return np.array(values).astype(jnp.dtype(dtype))
    info = np.iinfo(dtype)
    return np.array([*sorted({info.min, max(info.min, -1), 0, 3, info.bits, info.max})], dtype)


def draw(*shape: int, dtype: str = "float64") -> Any:
    """Whole numbers, so that the order of a sum does not matter."""
    return RNG.integers(-9, 10, shape).astype(jnp.dtype(dtype))


def shift_right(x: Any, y: Any) -> Any:
    signed = jnp.issubdtype(x.dtype, jnp.signedinteger)
    return (lax.shift_right_arithmetic if signed else lax.shift_right_logical)(x, y)


def elementwise() -> Iterator[Case]:
    floats = "floor ceil exp expm1 log log1p sqrt rsqrt sin cos tan tanh logistic erf"
    unary: list[tuple[str, Function, list[str]]] = [
        ("neg", jnp.negative, NUMBERS),
        ("abs", jnp.abs, NUMBERS),
        ("sign", lax.sign, NUMBERS),
        ("not", lax.bitwise_not, BITS),
        ("round", jnp.round, FLOATS),
        *[(name, getattr(lax, name), FLOATS) for name in floats.split()],
    ]
    for name, function, dtypes in unary:
        for dtype in dtypes:
            yield name, function, [edges(dtype)]

    def named(names: str, dtypes: list[str]) -> list[tuple[str, Function, list[str]]]:
        return [(name, getattr(lax, name), dtypes) for name in names.split()]

    binary = [
        *named("add sub mul div rem", NUMBERS),
        *named("pow atan2", FLOATS),
        *named("max min", ANY),
        *named("eq ne lt le gt ge", ["bool", "int64", "uint64", "float32"]),
        ("and", operator.and_, BITS),
        ("or", operator.or_, BITS),
        ("xor", operator.xor, BITS),
        ("shl", lax.shift_left, INTEGERS),
        ("shr", shift_right, INTEGERS),
    ]
    for name, function, dtypes in binary:
        for dtype in dtypes:
            x = edges(dtype)
            yield name, function, [np.repeat(x, len(x)), np.tile(x, len(x))]

    for source, target in itertools.product(ANY, ANY):
        yield (
            "convert",
            partial(lax.convert_element_type, new_dtype=target),
            [edges(source)],
        )
    for source, target in [
        ("float32", "uint32"),
        ("int8", "uint8"),
        ("bfloat16", "int16"),
    ]:
        yield (
            "bitcast",
            partial(lax.bitcast_convert_type, new_dtype=target),
            [edges(source)[1:]],
        )


def movement() -> Iterator[Case]:
    x = draw(2, 3, 4, dtype="int16")
    yield "iota", lambda: lax.broadcasted_iota("float32", (2, 3, 2), 1), []
    yield "select", lax.select, [x > 0, x, -x]
    yield "broadcast", lambda x: lax.broadcast_in_dim(x, (3, 2, 4), (0, 2)), [x[0]]
    yield "reshape", lambda x: x.reshape(6, 4), [x]
    yield "transpose", lambda x: x.transpose(1, 2, 0), [x]
    yield "reverse", lambda x: x[::-1, :, ::-1], [x]
    yield "slice", lambda x: x[1:2, 0:3:2, 1:4:2], [x]
    for operand in (x[0], x[0, :0]):
        yield (
            "pad",
            lambda x, v: lax.pad(x, v, [(1, 0, 2), (0, 2, 1)]),
            [operand, np.int16(77)],
        )
    yield "concat", lambda *xs: jnp.concatenate(xs, 1), [x, x[:, :0], -x[:, :1]]
    keys = np.array([[1, np.nan, 0.0, -0.0, 1, -np.nan, -np.inf, 0.0], range(8, 0, -1)]).T
    yield "sort", lambda *xs: lax.sort(xs, 0), [keys, draw(8, 2, dtype="int8")]

    starts = np.array([[[1, 0], [9, 1]], [[-5, 7], [2, 0]]], "int32")
    blocks = lax.GatherDimensionNumbers((2, 3, 4), (), (2, 0))
    yield (
        "gather",
        lambda x, i: lax.gather(x, i, blocks, (1, 2, 2), mode="clip"),
        [x, starts],
    )
    into = lax.ScatterDimensionNumbers((2, 3, 4), (), (2, 0))
    updates = draw(2, 2, 1, 2, 2, dtype="int16")
    for name in ("scatter_add", "scatter_max", "scatter_min", "scatter"):
        rows = slice(1 if name == "scatter" else None)
        function = partial(getattr(lax, name), dimension_numbers=into, mode="clip")
        yield name, function, [x, starts[rows], updates[rows]]


def convolve(x: Any, kernel: Any) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (2, 1), [(1, 2), (0, 1)], (1, 2), (2, 1), layout, 2)


def products() -> Iterator[Case]:
    x = draw(2, 3, 4, dtype="int8")
    for name in ("sum", "prod", "max", "min"):
        reduce = getattr(lax, f"reduce_{name}")
        for operand in [x, x[:0], draw(0, 2, 2), edges("float32")[1:].reshape(2, 4, 1)]:
            yield f"reduce_{name}", partial(reduce, axes=(0, 2)), [operand]
    yield "reduce_max", partial(lax.reduce_max, axes=(0, 2)), [x > 7]
    yield "reduce_min", partial(lax.reduce_min, axes=(0, 2)), [x > -8]

    window: dict[str, Any] = {
        "window_dimensions": (2, 2),
        "window_strides": (2, 1),
        "window_dilation": (1, 3),
    }
    pools = [("sum", lax.add, 0.0), ("max", lax.max, -np.inf), ("min", lax.min, np.inf)]
    for name, combine, identity in pools:
        pool: Function = partial(lax.reduce_window, padding=[(2, 1), (0, 1)], **window)
        yield (
            f"pool_{name}",
            partial(pool, init_value=identity, computation=combine),
            [draw(4, 5)],
        )

    dot = partial(lax.dot_general, dimension_numbers=(((3, 0), (0, 2)), ((1,), (3,))))
    for dtype, size in [("float64", 2), ("int8", 2), ("float32", 0)]:
        yield (
            "dot",
            dot,
            [draw(size, 2, 3, 4, dtype=dtype), draw(4, 2, size, 2, dtype=dtype)],
        )
    ones = np.ones((2, 1, 1, 150), jnp.bfloat16)
    yield "dot", dot, [ones, ones.reshape(150, 1, 2, 1)]

    image, kernel = draw(2, 5, 3, 4), draw(2, 3, 2, 6)
    output = draw(*convolve(image, kernel).shape)
    pull_back = jax.vjp(convolve, image, kernel)[1]
    yield "conv", convolve, [image, kernel]
    yield "conv_input_grad", lambda output, _: pull_back(output)[0], [output, kernel]
    yield "conv_kernel_grad", lambda _, output: pull_back(output)[1], [image, output]


def control() -> Iterator[Case]:
    def scan(k: Any, carry: Any, xs: Any, reverse: bool) -> Any:
        return lax.scan(lambda c, x: (c * k + x, c), carry, xs, reverse=reverse)

    for name, reverse in [("scan", False), ("scan_reverse", True)]:
        for length in (3, 0):
            yield (
                name,
                partial(scan, reverse=reverse),
                [draw(2), draw(2), draw(length, 2)],
            )

    def loop(limit: Any, x: Any) -> Any:
        return lax.while_loop(lambda x: x < limit, lambda x: x + x, x)

    def switch(index: Any, x: Any) -> Any:
        return lax.switch(index, [lax.neg, lax.sign, lax.abs], x)

    starts = np.array([1.0, 30.0, 500.0])
    yield "pmap_while", jax.vmap(loop, (None, 0)), [np.float64(100), starts]
    yield "pmap_cond", jax.vmap(switch), [np.array([-4, 1, 7], "int32"), -starts]

    def permute(x: Any, axis: str) -> Any:
        return lax.ppermute(x, axis, [(i, (i + 1) % len(x)) for i in range(len(x))])

    collectives: dict[str, Function] = {
        "axis_index": lambda _, axis: lax.axis_index(axis),
        "psum": lax.psum,
        "pmax": lax.pmax,
        "pmin": lax.pmin,
        "all_gather": lax.all_gather,
        "psum_scatter": lax.psum_scatter,
        "all_to_all": lambda x, axis: lax.all_to_all(x, axis, 0, 0),
        "ppermute": permute,
    }
    for (name, collective), (axis, size) in itertools.product(
        collectives.items(), [("outer", 2), ("inner", 3)]
    ):
        inner = jax.vmap(lambda x, f=collective, axis=axis: f(x, axis), axis_name="inner")
        yield (
            f"{axis}.{name}",
            jax.vmap(inner, axis_name="outer"),
            [draw(2, 3, size, 2)],
        )


def show(array: Any) -> str:
    array = np.asarray(array)
    dtype = array.dtype.name.replace("float", "f").replace("uint", "u").replace("int", "i")
    wide = array.astype("float64") if array.dtype.name in FLOATS else array
    elements = [str(int(x) if isinstance(x, bool) else x) for x in wide.ravel().tolist()]
    return " ".join([f"{dtype}[{','.join(map(str, array.shape))}]", *elements])


def main() -> None:
    lines = []
    for name, function, args in [*elementwise(), *movement(), *products(), *control()]:
        results = " | ".join(map(show, jax.tree.leaves(function(*map(jnp.asarray, args)))))
        lines.append(f"{' | '.join([name, *map(show, args)])} -> {results}\n")
    Path(__file__).with_suffix(".txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
