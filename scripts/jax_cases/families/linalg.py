"""Linear algebra. Where a sign or a phase is free, what does not depend on it is compared."""

from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg as scipy
import numpy as np
from inputs import INTS, M, V, W, cast, f32, real, wide
from jax.numpy import linalg
from recording import Array, op


def made_up(*shape: int, seed: int = 0) -> Array:
    """Well conditioned, with rows that need exchanging."""
    noise = np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).round(2)
    return f32(noise + np.roll(np.eye(shape[-2], shape[-1]), 1, 0) * (1 + min(shape[-2:]) ** 0.5))


def waves(*shape: int) -> Array:
    return wide(made_up(*shape)) + 1j * wide(made_up(*shape, seed=1) - made_up(*shape, seed=2))


def definite(a: Array) -> Array:
    """It is not quite symmetric."""
    return cast((a @ a.conj().swapaxes(-1, -2) + 0.1 * a) / 4, a.dtype.name)


def large(shift: Any, rows: int, columns: int) -> Any:
    noise = jnp.sin(jnp.arange(rows * columns, dtype=float) ** 2).reshape(rows, columns)
    return noise / 20 + jnp.eye(rows, columns) * shift[0] + noise**2 * shift[1] / 200


def corner(x: Any) -> Any:
    return x[-2:, :2], x[:2, -2:], linalg.norm(x)


def qr(a: Any, mode: str = "reduced") -> Any:
    q, r = linalg.qr(a, mode)
    size = min(a.shape[-2:])
    sign = jnp.sign(jnp.diagonal(r, 0, -2, -1).real)
    return q[..., :size] * sign[..., None, :], r[..., :size, :] * sign[..., None]


def outside(u: Any) -> Any:
    """The projection on what its columns do not span."""
    return jnp.eye(u.shape[-2]) - u @ u.mT.conj()


def eigh(a: Any) -> Any:
    w, v = linalg.eigh(a)
    return w, (v * jnp.sin(w)[..., None, :]) @ v.mT.conj()


def svd(a: Any) -> Any:
    u, s, vh = linalg.svd(a, full_matrices=False)
    return s, (u * jnp.sin(s)[..., None, :]) @ vh


def lstsq(a: Any, b: Any) -> Any:
    x, residuals, rank, values = linalg.lstsq(a, b)
    return x, residuals, rank.astype("int32"), values


def fit_with_cutoff(a: Any, b: Any) -> Any:
    return linalg.pinv(a, rtol=1e-3) @ b


def triangles(a: Any, b: Any) -> Any:
    forms: list[dict[str, Any]] = [{"lower": True}, {"trans": "C"}, {"unit_diagonal": True}]
    return [scipy.solve_triangular(a, b, **form) for form in forms]


def large_ones(shift: Any) -> Any:
    a, tall = large(shift, 170, 170), large(shift, 260, 130)
    parts = [linalg.cholesky(a), linalg.solve(a, tall[:170]), scipy.lu(tall)[1], *qr(tall)]
    parts += [eigh(a)[1], svd(tall)[1], scipy.expm(a), linalg.pinv(tall.T)]
    return [corner(x) for x in parts], linalg.slogdet(a)


SMALL, MIDDLE, BATCH = made_up(3, 3), made_up(10, 10), wide(made_up(2, 9, 9))
TALL, FLAT, WAVY = made_up(4, 3), wide(made_up(9, 11)), waves(9, 9)
NOTHING, NONE = f32(np.zeros((0, 0))), f32(np.zeros((0, 9, 9)))
SINGULAR = wide(np.array([[0, 1, 2, 3], [0, 2, 1, 5], [0, 4, 3, 1], [0, 1, 1, 1]]))
LOW_RANK = wide(np.outer([1, 2, 0, 1, 3], [2, 1, 1]) + np.outer([1, 0, 1, 0, 2], [0, 1, 3]))
NEARLY_LOW = LOW_RANK + 1e-4 * np.eye(5, 3)
REPEATED = np.tile(wide(np.arange(10)), (10, 1))
NORMS: list[Any] = ["fro", "nuc", 1, 2, np.inf]


OPS = [
    op("linalg::cholesky", linalg.cholesky, *map(definite, (SMALL, MIDDLE, BATCH, NOTHING, NONE))),
    op("linalg::cholesky/complex", linalg.cholesky, definite(WAVY), definite(waves(2, 2))),
    op(
        "linalg::cholesky/not definite",
        linalg.cholesky,
        SMALL,
        MIDDLE,
        SMALL * 0,
        derivatives=False,
    ),
    op("linalg::cholesky/in the hundreds, with the others", large_ones, np.array([2.0, 0.5])),
    op(
        "linalg::solve_triangular",
        triangles,
        (definite(SMALL), M),
        (definite(MIDDLE) / 4, real(10)),
        (definite(BATCH) / 4, wide(real(2, 9, 2))),
    ),
    op("linalg::solve_triangular/complex", triangles, (definite(WAVY) / 4, waves(9, 2))),
    op("linalg::cho_solve", lambda a, b: scipy.cho_solve((a, True), b), (definite(SMALL), M)),
    op("linalg::lu", scipy.lu, SMALL, MIDDLE, TALL, FLAT),
    op(
        "linalg::lu/singular",
        scipy.lu,
        SINGULAR,
        REPEATED,
        f32(np.zeros((0, 2))),
        derivatives=False,
    ),
    op(
        "linalg::solve",
        linalg.solve,
        (SMALL, M),
        (MIDDLE, real(10)),
        (BATCH, wide(real(9, 2))),
        (SMALL, real(2, 3, 2)),
        (NOTHING, f32([])),
    ),
    op("linalg::solve/complex", linalg.solve, (WAVY, waves(9, 2))),
    op(
        "linalg::inv",
        linalg.inv,
        SMALL,
        BATCH,
        cast(WAVY, "complex64"),
        cast([[2, 1], [1, 3]], "int32"),
    ),
    op("linalg::det", linalg.det, made_up(4, 4), SMALL, made_up(2, 2, 2), BATCH),
    op(
        "linalg::det/singular",
        lambda a: (linalg.det(a), linalg.slogdet(a)),
        SINGULAR,
        REPEATED,
        NOTHING,
        derivatives=False,
    ),
    op("linalg::slogdet", linalg.slogdet, SMALL, MIDDLE, BATCH),
    op(
        "linalg::slogdet/complex",
        lambda a: (linalg.det(a) / abs(linalg.det(a)), linalg.slogdet(a)[1]),
        waves(4, 4),
    ),
    op("linalg::qr", qr, TALL, BATCH, wide(made_up(12, 9))),
    op("linalg::qr/complex", qr, waves(10, 3), waves(3, 2)),
    op(
        "linalg::qr/signs and shapes",
        linalg.qr,
        TALL,
        FLAT,
        f32(np.zeros((3, 0))),
        derivatives=False,
    ),
    op("linalg::qr_complete", lambda a: outside(qr(a)[0]), TALL),
    op("linalg::eigh", eigh, SMALL, BATCH, f32([[2]])),
    op("linalg::eigh/complex", eigh, waves(4, 4)),
    op("linalg::eigvalsh", linalg.eigvalsh, SMALL, WAVY, NOTHING),
    op("linalg::svd", svd, TALL, FLAT, BATCH),
    op("linalg::svd/complex", svd, waves(3, 4)),
    op("linalg::svd_full", lambda a: outside(linalg.svd(a, full_matrices=False)[0]), TALL),
    op("linalg::svdvals", linalg.svdvals, TALL, FLAT, f32(np.zeros((2, 0)))),
    op(
        "linalg::pinv",
        linalg.pinv,
        TALL,
        FLAT,
        LOW_RANK,
        f32(np.eye(3)),
        waves(3, 2),
        f32(np.zeros((2, 0))),
    ),
    op("linalg::pinv_with", lambda a: linalg.pinv(a, rtol=1e-3), wide(TALL), NEARLY_LOW),
    op("linalg::lstsq_with", fit_with_cutoff, (wide(TALL), wide(real(4))), (NEARLY_LOW, wide(V))),
    op("linalg::lstsq", lstsq, (TALL, real(4, 2)), (wide(made_up(12, 9)), wide(real(12)))),
    op(
        "linalg::lstsq/low rank",
        lstsq,
        (LOW_RANK, wide(V)),
        (LOW_RANK.T, wide(real(3))),
        derivatives=False,
    ),
    op("linalg::expm", scipy.expm, SMALL / 2, wide(SMALL) * 3, waves(2, 2)),
    op("linalg::matrix_norm", lambda a: [linalg.matrix_norm(a, ord=x) for x in NORMS], TALL, BATCH),
    op("linalg::kron", jnp.kron, (TALL, real(2, 2)), (W, INTS)),
    op("linalg::cross", jnp.cross, (TALL, real(3))),
]
