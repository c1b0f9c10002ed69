"""Special functions, and the logarithms of densities. Those in `f32` are compared with JAX in `f64`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from inputs import DOUBLE, HALF, POSITIVE, SPECIAL, UNIT, M, V, W, f32, i32, inf, nan, real, wide
from jax.scipy import special, stats
from recording import Function, Inputs, Op, op


def exact(name: str, f: Function, *inputs: Inputs) -> Op:
    def rounded(*given: Any) -> Any:
        return f(*(x.astype(float) for x in given)).astype(jnp.result_type(*given, "float16"))

    return op(name, rounded, *inputs, wide=True)


def by_scipy(name: str, *inputs: Inputs) -> Op:
    """SciPy's values, as signs and logarithms, so that tiny ones count too."""

    def f(*given: Any) -> Any:
        like = jax.ShapeDtypeStruct(jnp.broadcast_shapes(*(x.shape for x in given)), float)
        function = getattr(scipy.special, {"lgamma": "gammaln"}.get(name, name))
        y = jax.pure_callback(lambda *x: function(*map(wide, x)), like, *given)
        return jnp.sign(y).astype(given[0].dtype), jnp.log(abs(y)).astype(given[0].dtype)

    return op(f"{name}/SciPy", f, *inputs, wide=True, derivatives=False)


def dirichlet(x: Any, alpha: Any) -> Any:
    return stats.dirichlet.logpdf(jax.nn.softmax(x).T, alpha)


def multivariate(x: Any, mean: Any, a: Any) -> Any:
    return stats.multivariate_normal.logpdf(x, mean, a @ a.T + jnp.eye(4, dtype=a.dtype))


SHARES, ORDERS = (UNIT + 1) / 2, f32([0.3, 1, 2, 7.5, 12])
BROAD = np.array([-170.5, -20.25, -3.7, -0.5, 1e-200, 1e-5, 0.3, 3.9, 4.1, 7.9, 8.1, 25, 1e4, 1e15])
TAILS = np.array([1e-300, 1e-30, 1e-8, 0.01, 0.09, 0.11, 0.4999, 0.7, 0.95, 1 - 1e-12])
GRID = np.array([0.01, 0.7, 3, 20, 400])[:, None], np.array([0, 0.02, 1.5, 4.5, 19, 22, 410, inf])
COUNTS = i32([0, 1, 4, 9, 30])


OPS = [
    exact("lgamma", special.gammaln, V * 3, DOUBLE * 7, HALF, f32([1, 2, 5])),
    # Further below 0, JAX's derivative is wrong.
    exact("digamma", special.digamma, V * 3, wide(ORDERS), DOUBLE),
    exact("erfc", special.erfc, V * 2, DOUBLE),
    exact("erfinv", special.erfinv, UNIT, wide(UNIT)),
    exact("ndtr", special.ndtr, V * 2, DOUBLE),
    exact("log_ndtr", special.log_ndtr, V * 4, DOUBLE),
    exact("ndtri", special.ndtri, SHARES, wide(SHARES) ** 4),
    exact("i0e", special.i0e, V * 5, DOUBLE * 9),
    exact("i1e", special.i1e, V * 5, DOUBLE * 9, f32([0, 1e-9])),
    exact("xlogy", special.xlogy, (V, POSITIVE), (V * 0, POSITIVE)),
    exact("xlog1py", special.xlog1py, (V, UNIT)),
    exact(
        "betaln",
        lambda a, b: special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b),
        (ORDERS, POSITIVE),
    ),
    exact("gammainc", special.gammainc, (ORDERS, POSITIVE * 4), (wide(ORDERS), wide(POSITIVE) * 3)),
    exact("gammaincc", special.gammaincc, (ORDERS, POSITIVE * 4)),
    exact("betainc", lambda x: special.betainc(2.5, wide(ORDERS), x), SHARES, wide(SHARES)),
    exact("stats::norm::logpdf", stats.norm.logpdf, (V, W, POSITIVE)),
    exact(
        "stats::gamma::logpdf",
        lambda x, a, scale: stats.gamma.logpdf(x, a, 0, scale),
        (POSITIVE, ORDERS, SHARES),
        (wide(POSITIVE), ORDERS, SHARES),
    ),
    exact(
        "stats::beta::logpdf",
        lambda x, a, b: (
            special.xlogy(a - 1, x)
            + special.xlog1py(b - 1, -x)
            + special.gammaln(a + b)
            - special.gammaln(a)
            - special.gammaln(b)
        ),
        (SHARES, ORDERS, POSITIVE),
    ),
    exact("stats::t::logpdf", stats.t.logpdf, (V, ORDERS, W, POSITIVE)),
    exact("stats::poisson::logpmf", stats.poisson.logpmf, (COUNTS, POSITIVE)),
    exact("stats::binom::logpmf", lambda k, p: stats.binom.logpmf(k, 30, p), (COUNTS, SHARES)),
    exact("stats::dirichlet::logpdf", dirichlet, (M, ORDERS[:4])),
    exact("stats::multivariate_normal::logpdf", multivariate, (M, real(4), real(4, 4))),
    op(
        "stats::gamma::logpdf/out of range",
        lambda x: (
            stats.gamma.logpdf(x, 2.0),
            stats.beta.logpdf(x, 2.0, 1.0),
            stats.poisson.logpmf(x, 2.0),
            stats.binom.logpmf(jnp.floor(x), 2, 0.5),
        ),
        f32([-1, 0, 0.5, 1, 3]),
        derivatives=False,
    ),
    by_scipy("lgamma", BROAD, f32([nan, inf, 0, -1, 1, 2, 1e30, 1e-30])),
    by_scipy("digamma", BROAD, f32([nan, inf, -1])),
    by_scipy("erfc", BROAD, f32([nan, inf, -inf, 0, 5, 9])),
    by_scipy("erfinv", TAILS[:-1], f32([nan, 1, -1, 2, 0])),
    by_scipy("log_ndtr", BROAD, f32([nan, inf, -inf, 0, 9, -1e6])),
    by_scipy("ndtri", TAILS, f32([nan, 0, 1, 2, -1, 0.5, 1e-30])),
    by_scipy("i0e", BROAD, SPECIAL),
    by_scipy("i1e", BROAD, SPECIAL),
    by_scipy("xlogy", (f32([0, 2])[:, None], SPECIAL)),
    by_scipy("betaln", (np.array([0.5, 3, 30])[:, None], np.array([1e-3, 9, 100, 1e9]))),
    by_scipy(
        "gammainc",
        (GRID[0][:-1], GRID[1]),
        (f32([1e4, 1e4, 0, -1, 1]), f32([9900, 10100, 1, 1, -1])),
    ),
    by_scipy("gammaincc", GRID),
    by_scipy("betainc", (GRID[0][:-1, None], GRID[0][:-1], np.array([0, 1e-3, 0.4, 0.97, 1]))),
]
