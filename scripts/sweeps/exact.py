"""Special functions and densities by their definitions, in mpmath's arithmetic."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import mpmath as mp

Number = Any


class Outside(Exception):
    """The function has no finite value there."""


def betaln(a: Number, b: Number) -> Number:
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def upper_tail(x: Number) -> Number:
    """Of the normal distribution. Far out, mpmath's `erfc` gives up, and one term of its series is exact."""
    return mp.erfc(x / mp.sqrt(2)) / 2 if abs(x) < 1e12 else (x < 0) + mp.npdf(x) / x


def ndtri(p: Number) -> Number:
    if p > 0.5:
        return -ndtri(1 - p)
    x = -mp.sqrt(-2 * mp.log(2 * p))
    for _ in range(12):
        x -= mp.log(mp.ncdf(x) / p) * mp.ncdf(x) / mp.npdf(x)
    return x


def bessel(order: int, x: Number) -> Number:
    return mp.besseli(order, x) * mp.exp(-abs(x))


def log_gamma_density(x: Number, a: Number, scale: Number = 1) -> Number:
    return (a - 1) * mp.log(x / scale) - x / scale - mp.loggamma(a) - mp.log(scale)


def log_beta_density(x: Number, a: Number, b: Number) -> Number:
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - betaln(a, b)


def t_density(x: Number, n: Number, centre: Number, scale: Number) -> Number:
    constant = betaln(n / 2, 0.5) + mp.log(n) / 2 + mp.log(scale)
    return -(n + 1) / 2 * mp.log1p(((x - centre) / scale) ** 2 / n) - constant


def binomial(k: Number, n: Number, p: Number) -> Number:
    return k * mp.log(p) + (n - k) * mp.log1p(-p) - betaln(k + 1, n - k + 1) - mp.log(n + 1)


def dirichlet(x: Number, *orders: Number) -> Number:
    shares = zip([x, (1 - x) / 2, (1 - x) / 2], orders, strict=True)
    return mp.loggamma(sum(orders)) + sum((a - 1) * mp.log(x) - mp.loggamma(a) for x, a in shares)


def two_normals(x: Number, y: Number, r: Number) -> Number:
    distance = (x * x - 2 * r * x * y + y * y) / (1 - r * r)
    return -(distance + mp.log(1 - r * r)) / 2 - mp.log(2 * mp.pi)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    "erf": lambda x: mp.erf(x) if abs(x) < 99 else mp.sign(x),
    "erfc": lambda x: 2 * upper_tail(x * mp.sqrt(2)),
    "erfinv": mp.erfinv,
    "ndtr": lambda x: upper_tail(-x),
    "log_ndtr": lambda x: mp.log1p(-upper_tail(x)) if x > 0 else mp.log(upper_tail(-x)),
    "ndtri": ndtri,
    "lgamma": lambda x: mp.loggamma(x).real,
    "digamma": mp.digamma,
    "i0e": lambda x: bessel(0, x),
    "i1e": lambda x: bessel(1, x),
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "betaln": betaln,
    "norm::logpdf": lambda x, m, s: -(((x - m) / s) ** 2) / 2 - mp.log(s * mp.sqrt(2 * mp.pi)),
    "gamma::logpdf": log_gamma_density,
    "beta::logpdf": log_beta_density,
    "t::logpdf": t_density,
    "poisson::logpmf": lambda k, rate: k * mp.log(rate) - rate - mp.loggamma(k + 1),
    "binom::logpmf": binomial,
    "dirichlet::logpdf": dirichlet,
    "multivariate_normal::logpdf": two_normals,
}


def lower_share(
    log: Callable[[Number], Number], mode: Number, end: Number
) -> tuple[Number, Number]:
    """The integrals of `exp(log)` below and above `end`, for a concave `log` whose whole integral is 1."""
    side = -1 if end < mode else 1
    top = log(end)
    if top < -800:
        return (0, 1) if side < 0 else (1, 0)
    step = mp.mpf(1)
    while top - log(end + side * step) > 1:
        step /= 4
    cuts = [mp.mpf(0), step]
    while top - log(end + side * cuts[-1]) < 60:
        cuts.append(4 * cuts[-1])
    pieces = [
        mp.quad(
            lambda t, a=a, b=b: mp.exp(log(end + side * (a + t * (b - a))) - top),
            [0, 1],
            method="gauss-legendre",
            maxdegree=4,
        )
        * (b - a)
        for a, b in pairwise(cuts)
    ]
    tail = mp.exp(top) * sum(pieces)
    return (tail, 1 - tail) if side < 0 else (1 - tail, tail)


def incomplete(name: str, point: Sequence[Number]) -> tuple[Number, Number]:
    """The value, and its derivative by the logarithm of the last argument.

    For large orders mpmath's series do not converge, so the density is integrated.
    """
    *orders, x = point
    if name == "betainc":
        a, b = orders
        slope = x * mp.exp(log_beta_density(x, a, b))
        if a < 100 and (b < 100 or b * x < 100):
            return mp.betainc(a, b, 0, x, regularized=True), slope
        whole = betaln(a, b)

        def of_logit(u: Number) -> Number:
            return -a * mp.log1p(mp.exp(-u)) - b * mp.log1p(mp.exp(u)) - whole

        return lower_share(of_logit, mp.log(a / b), mp.log(x / (1 - x)))[0], slope
    [a], is_upper = orders, name == "gammaincc"
    slope = x * mp.exp(log_gamma_density(x, a))
    if a < 100 and x < 1e4:
        return mp.gammainc(a, *([x, mp.inf] if is_upper else [0, x]), regularized=True), slope
    whole = mp.loggamma(a)
    return lower_share(lambda t: a * t - mp.exp(t) - whole, mp.log(a), mp.log(x))[is_upper], slope


def value_and_spread(name: str, point: Sequence[float]) -> tuple[Number, Number]:
    """The exact value, and the sum of the sizes of its derivatives by the logarithm of each argument."""
    # Terms as large as the arguments may cancel.
    largest = max(abs(x) for x in point) if name == "betaln" or "logp" in name else 1
    with mp.workdps(50 + int(mp.log10(1 + largest))):
        exact = [mp.mpf(x) for x in point]
        if name not in FUNCTIONS:
            if name == "betainc" and not 0 < exact[-1] < 1:
                raise Outside
            return incomplete(name, exact)
        try:
            value = FUNCTIONS[name](*exact)
        except (ValueError, ZeroDivisionError) as error:
            raise Outside from error
        if not isinstance(value, mp.mpf) or not mp.isfinite(value):
            raise Outside
        step, spread = mp.mpf(10) ** -25, 0
        for index, x in enumerate(exact):
            moved = [*exact[:index], x * (1 - step), *exact[index + 1 :]]
            spread += abs(FUNCTIONS[name](*moved) - value) / step
        return value, spread
