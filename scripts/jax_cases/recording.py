"""Runs a case in JAX, and writes down its inputs, results and derivatives.

tests/ops/recorded.rs reads the format. A case is a block of lines, each a role and an array.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = Array | tuple[Array, ...]
Function = Callable[..., Any]

NAMES = {"bool": "bool", "bfloat16": "bf16", "complex64": "c64", "complex128": "c128"} | {
    f"{kind}{bits}": f"{kind[0]}{bits}"
    for kind in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
}
# The elements of tangents and cotangents. Every float type holds them exactly.
WEIGHTS = (1.0, -0.5, 2.0, 0.75, -1.5, 0.25, 1.25)


@dataclass
class Op:
    """A function and its sets of inputs. The test in Rust has a function of the same name."""

    name: str
    f: Function
    inputs: Sequence[Inputs]
    exact: bool
    wide: bool
    derivatives: bool


def op(
    name: str,
    f: Function,
    *inputs: Inputs,
    exact: bool = False,
    wide: bool = False,
    derivatives: bool = True,
) -> Op:
    """A name without a slash is a row of docs/coverage.md, which its first inputs fill.

    `exact` allows no rounding. `wide` turns on 64-bit types, as a 64-bit input does.
    Without `derivatives`, only values and types are recorded.
    """
    return Op(name, f, inputs or [()], exact, wide, derivatives)


def is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def weights(like: Any, position: int) -> Any:
    indices = (np.arange(like.size) + 2 * position) % len(WEIGHTS)
    values = np.take(WEIGHTS, indices)
    if np.iscomplexobj(like):
        values = values + 1j * np.take(WEIGHTS, indices + 3, mode="wrap")
    return jnp.asarray(values.reshape(like.shape), like.dtype)


def twin(x: Array) -> Array:
    """Another input of the same type, for the second row of a batch."""
    if x.ndim > 0:
        return np.flip(x)
    return np.asarray(~x if x.dtype == bool else x + 1, x.dtype)


def show(role: str, arrays: Sequence[Any]) -> Iterator[str]:
    for x in map(np.asarray, arrays):
        narrow = x.astype(np.float32) if is_float(x) and x.itemsize < 4 else x
        numbers = narrow.astype(int) if x.dtype == bool else narrow
        if np.iscomplexobj(x):
            numbers = np.stack([x.real, x.imag], -1)
        elements = (str(element).removesuffix(".0") for element in numbers.flat)
        yield " ".join([role, f"{NAMES[x.dtype.name]}[{','.join(map(str, x.shape))}]", *elements])


def derivatives(f: Function, inputs: Sequence[Any], forward: bool) -> Iterator[str]:
    """The gradient of the weighted sum of the float results, and if asked their tangents."""
    floats = [x for x in inputs if is_float(x)]

    def of_floats(*primals: Any) -> list[Any]:
        rest = iter(primals)
        return [y for y in f(*(next(rest) if is_float(x) else x for x in inputs)) if is_float(y)]

    def gradients() -> Any:
        results, pull = jax.vjp(of_floats, *floats)
        return pull([weights(y, i) for i, y in enumerate(results)])

    def tangents() -> Any:
        return jax.jvp(of_floats, floats, [weights(x, i) for i, x in enumerate(floats)])[1]

    for role, compute in [("grad", gradients), ("jvp", tangents)][: 1 + forward]:
        try:
            yield from show(role, compute())
        except (NotImplementedError, TypeError, ValueError):
            if not forward:
                raise
            yield f"refused {role}"


def record(op: Op) -> Iterator[str]:
    def f(*inputs: Any) -> list[Any]:
        return jax.tree.leaves(op.f(*inputs))

    for index, given in enumerate(op.inputs):
        inputs = given if isinstance(given, tuple) else (given,)
        is_row = index == 0 and "/" not in op.name
        yield f"\ncase {op.name}"
        yield from ["exact"] * op.exact + ["values"] * (not op.derivatives)
        yield from show("in", inputs)
        with jax.enable_x64(op.wide or any(x.real.itemsize == 8 for x in inputs)):
            arrays = [jnp.asarray(x) for x in inputs]
            yield from show("out", jax.jit(f)(*arrays))
            if op.derivatives:
                yield from derivatives(f, arrays, forward=is_row)
            if is_row:
                twins = [twin(x) for x in inputs]
                yield from show("in2", twins)
                yield from show("out2", jax.jit(f)(*twins))
