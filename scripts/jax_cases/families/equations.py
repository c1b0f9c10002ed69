"""Implicit derivatives, against JAX's of the same solution found directly; and Jacobians of trees."""

from typing import Any

import jax
import jax.numpy as jnp
from inputs import POSITIVE, WAVES, M, V, W, real, wide
from recording import op


def repeated(f: Any, x: Any) -> Any:
    return jax.lax.fori_loop(0, 200, lambda _, x: f(x), x)


def bounded(x: Any, w: Any) -> Any:
    for _ in range(6):
        x = jnp.where((x * x).sum() < 50, x * 2 + jnp.sin(x * w), x)
    return x


def pair(x: Any, y: Any) -> Any:
    return jnp.sin(x) * y.sum(), x[0] * y**2


def steep(x: Any, w: Any) -> Any:
    """By `x` the slope is `3 w`, and by `w` it is the function's own."""
    return jnp.sin(jax.lax.stop_gradient(x) * w) + 3 * jax.lax.stop_gradient(w) * (
        x - jax.lax.stop_gradient(x)
    )


def one_step_of_cg(a: Any, b: Any) -> Any:
    """The residual after a step of steepest descent, which has no derivative."""
    matrix = a @ a.T + jnp.eye(3)
    x = b * (b @ b) / (b @ matrix @ b)
    return jax.lax.stop_gradient(jnp.linalg.norm(matrix @ x - b))


def one_step_of_newton(c: Any) -> Any:
    """The same for the square root of `c`, from 1."""
    return jax.lax.stop_gradient(jnp.linalg.norm(((c + 1) / 2) ** 2 - c))


def one_step_of_halving(b: Any) -> Any:
    """The same for `x = x / 2 + b`, from 0."""
    return jax.lax.stop_gradient(jnp.linalg.norm(b / 2))


PAIR = (real(2), real(3))


OPS = [
    op(
        "linalg::cg",
        lambda a, b: jnp.linalg.solve(a @ a.T.conj() + jnp.eye(3), b),
        (wide(M), wide(real(3))),
    ),
    op(
        "linalg::cg/complex",
        lambda a, b: jnp.linalg.solve(a @ a.T.conj() + jnp.eye(3), b),
        (wide(WAVES), wide(WAVES[:, 0])),
    ),
    op("linalg::cg_with_residual", one_step_of_cg, (wide(M), wide(real(3)))),
    op("root", lambda c: (jnp.sqrt(c), jnp.log(c.sum())), wide(POSITIVE)),
    op("root_with_residual", one_step_of_newton, wide(POSITIVE)),
    op("custom_root", jnp.sqrt, POSITIVE),
    op(
        "fixed_point",
        lambda a, b: repeated(lambda x: jnp.tanh(a @ x / 6 + b), b * 0),
        (wide(real(3, 3)), wide(real(3))),
    ),
    op("fixed_point_with_residual", one_step_of_halving, wide(V)),
    op("bounded_while_loop", bounded, (V, W), (V * 9, W), (V / 999, W)),
    op("jacfwd_tree", jax.jacfwd(pair, (0, 1)), PAIR),
    op("jacrev_tree", jax.jacrev(pair, (0, 1)), PAIR),
    op("hessian_tree", jax.hessian(lambda x, y: pair(x, y)[0].prod(), (0, 1)), PAIR),
    op("pure_callback", lambda x: jnp.sort(x), V.astype("int32")),
    op("CustomOp", jnp.cbrt, wide(POSITIVE)),
    op("custom_root/rules that capture", lambda x, w: (steep(x, w), steep(x, w)), (V, W)),
]
