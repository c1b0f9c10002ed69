"""Keys and distributions. A key comes in as its two words."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from inputs import (
    EMPTY,
    INTS,
    POSITIVE,
    M,
    T,
    cast,
    f32,
    i32,
    inf,
    wide,
)
from jax import random
from recording import op
from scipy import stats

KEY, OTHER = cast([0, 42], "uint32"), cast([0xDEADBEEF, 0xFFFFFFFF], "uint32")
FLOATS = ("float16", "bfloat16", "float64")
SEEDS = (0, 123, 2**32 + 5, 2**63 - 1)
ODDS = f32([0.1, 0, 2, 0.5, 0.4])


def extremes(x: Any) -> Any:
    return x.min(), x.max(), x.std()


def in_each_type(draw: Any, key: Any) -> Any:
    """JAX's own draws in 16 bits have no tails, so those of traxel are its `f32` ones, rounded."""
    return [draw(key, (5,), jnp.promote_types(name, "float32")).astype(name) for name in FLOATS]


def uniform_in_each_type(key: Any) -> Any:
    """Uniform numbers are rounded down, so that they stay below 1."""
    drawn = random.uniform(key, (5,), "float32")
    nearest = [drawn.astype(name) for name in FLOATS[:2]]
    below = [jnp.where(it > drawn, jnp.nextafter(it, it * 0), it) for it in nearest]
    return [*below, random.uniform(key, (5,), "float64")]


def truncated_by_scipy(key: Any, low: Any, high: Any) -> Any:
    """SciPy's quantiles of JAX's uniform numbers. In a tail, JAX's own land on a bound."""

    def quantile(u: Any, low: Any, high: Any) -> Any:
        return stats.truncnorm.ppf(*(np.asarray(x, float) for x in (u, low, high))).astype(u.dtype)

    u = random.uniform(key, (4,), low.dtype)
    return jnp.where(low < high, jax.pure_callback(quantile, u, u, low, high), high)


OPS = [
    op("random::split", lambda k: list(random.split(k, 3)), KEY, OTHER),
    op(
        "random::split/seeds",
        lambda: [random.key_data(random.key(seed)) for seed in SEEDS],
        wide=True,
    ),
    op("random::split_n", lambda k: [random.split(k, count) for count in (4, 1, 0)], KEY),
    op(
        "random::fold_in",
        random.fold_in,
        (KEY, i32(7)),
        (OTHER, i32(-1)),
        (KEY, cast(200, "uint8")),
    ),
    op("random::fold_in/integer", lambda k: random.fold_in(k, np.uint32(4_000_000_000)), KEY),
    op("random::bits", lambda k: random.bits(k, (3, 3)), KEY, OTHER),
    op(
        "random::bits/types",
        lambda k: [random.bits(k, (3,), f"uint{bits}") for bits in (8, 16, 64)],
        KEY,
        wide=True,
    ),
    op("random::uniform", lambda k: random.uniform(k, (2, 3)), KEY, exact=True),
    op(
        "random::uniform/types",
        uniform_in_each_type,
        KEY,
        wide=True,
        exact=True,
    ),
    op(
        "random::uniform/shapes",
        lambda k: (random.uniform(k), random.uniform(k, (0, 2))),
        OTHER,
        exact=True,
    ),
    op(
        "random::uniform_between",
        lambda k, low, high: random.uniform(k, (2, 5), "float32", low, high),
        (KEY, f32(-1), POSITIVE),
        (KEY, i32(3), i32(1)),
    ),
    op("random::normal", lambda k: random.normal(k, (2, 3)), KEY),
    op(
        "random::normal/types",
        partial(in_each_type, random.normal),
        KEY,
        wide=True,
    ),
    op(
        "random::normal/tails",
        lambda k: [extremes(random.normal(k, (100_000,), name)) for name in ("float32", "float64")],
        KEY,
        wide=True,
    ),
    op(
        "random::truncated_normal",
        lambda k, low, high: random.truncated_normal(k, low, high, (2, 5)),
        (KEY, f32(-1), POSITIVE),
        (OTHER, i32(-2), i32(2)),
    ),
    op(
        "random::truncated_normal/edges",
        truncated_by_scipy,
        (KEY, f32(-inf), f32(inf)),
        (KEY, f32([7, -8, 0, 1]), f32([8, -7, inf, 1])),
        (KEY, np.array(-7.0), np.array([-6.9, -4, -3, 0])),
        derivatives=False,
    ),
    op("random::exponential", lambda k: random.exponential(k, (2, 3)), KEY),
    op(
        "random::exponential/types",
        partial(in_each_type, random.exponential),
        KEY,
        wide=True,
    ),
    op("random::gumbel", lambda k: random.gumbel(k, (2, 3)), KEY),
    op(
        "random::gumbel/types",
        partial(in_each_type, random.gumbel),
        KEY,
        wide=True,
    ),
    op("random::laplace", lambda k: random.laplace(k, (2, 3)), KEY),
    op(
        "random::laplace/types",
        partial(in_each_type, random.laplace),
        KEY,
        wide=True,
    ),
    op("random::logistic", lambda k: random.logistic(k, (2, 3)), KEY),
    op(
        "random::logistic/types",
        partial(in_each_type, random.logistic),
        KEY,
        wide=True,
    ),
    op(
        "random::gamma",
        lambda k, a: random.gamma(k, a, (2, 5), a.dtype),
        (KEY, POSITIVE),
        (OTHER, wide(POSITIVE) ** 3),
    ),
    op("random::loggamma", lambda k, a: random.loggamma(k, a, (5,)), (KEY, POSITIVE / 4)),
    op("random::beta", lambda k, a: random.beta(k, a, 2.0, (5,)), (KEY, POSITIVE)),
    op("random::dirichlet", lambda k, a: random.dirichlet(k, a, (2,)), (KEY, POSITIVE)),
    op("random::t", lambda k, a: random.t(k, a, (5,)), (KEY, POSITIVE + 1)),
    op(
        "random::poisson",
        lambda k, a: random.poisson(k, a, (6, 7)),
        (KEY, f32([0, 0.4, 3, 9.5, 10, 70, 900])),
    ),
    op(
        "random::binomial",
        lambda k, n: random.binomial(k, n[:, None], f32([0, 0.1, 0.5, 0.97, 1, 2]), (4, 6)),
        (KEY, i32([0, 7, 50, 900])),
    ),
    op(
        "random::multivariate_normal",
        lambda k, a: random.multivariate_normal(k, a[0], a.T @ a + np.eye(4), (2,)),
        (KEY, M),
    ),
    op("random::cauchy", lambda k: random.cauchy(k, (2, 3)), KEY),
    op(
        "random::bernoulli",
        lambda k, p: random.bernoulli(k, p.astype("float32"), (4, 5)),
        (KEY, ODDS),
        (KEY, cast(0.5, "float16")),
    ),
    op("random::bernoulli/scalar", lambda k: random.bernoulli(k, 0.3, (20,)), KEY),
    op(
        "random::randint",
        lambda k, low, high: random.randint(k, (2, 5), low, high),
        (KEY, i32(-3), INTS),
        (KEY, i32(0), i32(100_003)),
        (OTHER, i32(-(2**31)), i32(2**31 - 1)),
    ),
    op(
        "random::randint/types",
        lambda k: [
            random.randint(k, (6,), -200, 256, name)
            for name in ("uint8", "int8", "int16", "uint32", "int64", "uint64")
        ],
        KEY,
        wide=True,
    ),
    op(
        "random::randint/whole range",
        lambda k: random.randint(k, (4,), 0, 2**32, "uint32"),
        KEY,
        wide=True,
    ),
    op(
        "random::categorical",
        random.categorical,
        (KEY, T),
        (KEY, f32([[-inf, 0, -inf]] * 3)),
        (KEY, EMPTY),
    ),
    op("random::categorical/first", partial(random.categorical, axis=0), (KEY, M)),
    op("random::permutation", lambda k: random.permutation(k, 10), KEY),
    op(
        "random::permutation/sizes",
        lambda k: [random.permutation(k, count)[:8] for count in (0, 1, 1625, 1626, 50_000)],
        OTHER,
    ),
    op(
        "random::shuffle", partial(random.permutation, axis=-1), (KEY, M), (KEY, INTS), (KEY, EMPTY)
    ),
    op("random::choice", lambda k: random.choice(k, 7, (2, 3)), KEY),
    op("random::choice/distinct", lambda k: random.choice(k, 7, (2, 3), replace=False), KEY),
    op(
        "random::choice/weights",
        lambda k, p: random.choice(k, p.size, (30,), p=p),
        (KEY, ODDS),
        (KEY, i32([1, 0, 0, 3])),
        (KEY, f32([2])),
    ),
    op(
        "random::choice/both",
        lambda k, p: random.choice(k, 5, (4,), replace=False, p=p),
        (KEY, ODDS),
    ),
]
