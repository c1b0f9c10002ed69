#!/usr/bin/env python3
"""Measures every special function and density against mpmath, over its whole domain, in f32 and f64.

An error is counted in units of what rounding alone can cause: ε times the size of the result, plus
the change that ε of each argument makes in it. For a logarithm of a density, 1 is added to the size.
It prints the table of docs/accuracy.md, and fails if an error is above the limit.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import exact
import mpmath as mp
import numpy as np
from runner import Array, Case, run

Point = tuple[float, ...]
TYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
# In units of rounding. An error above it has cost two digits.
LIMIT = 100


class Domain:
    """Points of one float type. Their spacing avoids round numbers, and those that matter are added."""

    def __init__(self, dtype: str) -> None:
        self.limits = np.finfo(TYPES[dtype])
        self.decades = float(np.log10(self.limits.max)) - 0.7
        self.digits = -float(np.log10(self.limits.eps))

    def sizes(self, count: int, most: float | None = None) -> list[float]:
        """Positive numbers: some from the whole range, and more from the usual one."""
        whole = np.logspace(-self.decades, self.decades, count // 3)
        found = np.concatenate([whole, np.logspace(-3.1, 3.2, count), [0.5, 1, 2]])
        return [float(x) for x in found if most is None or x <= most]

    def reals(self) -> list[Point]:
        sizes = [*self.sizes(900), *np.linspace(0.013, 40, 900)]
        return [(sign * x,) for x in sizes for sign in (-1, 1)]

    def shares(self, count: int) -> list[float]:
        """Between 0 and 1, and as near to each as the type goes."""
        near_one = 1 - np.logspace(-self.digits, -0.4, count // 2)
        return [*self.sizes(count, 0.999), *near_one, *np.linspace(0.01, 0.99, count // 2)]

    def near_poles(self) -> list[Point]:
        gaps = np.logspace(-self.digits + 2.5, -0.5, 20)
        return [(n + s * gap,) for n in (-30, -3, -1, 1, 2) for gap in gaps for s in (-1, 1)]

    def orders(self, most: float) -> list[float]:
        usual = [
            1e-25,
            1e-9,
            3e-4,
            0.09,
            0.11,
            0.5,
            1,
            2.5,
            3.9,
            4.1,
            7.9,
            8.1,
            33,
            1e3,
            2e5,
            3e7,
            9e9,
        ]
        return [x for x in [*usual, 7e14, 10 ** (self.decades - 3)] if x <= most]


def around(mean: float, deviation: float) -> Iterator[float]:
    yield from (mean + z * deviation for z in (-30, -6, -1.1, 0, 0.3, 1.2, 7, 33))
    yield from (mean * factor for factor in (1e-9, 0.3, 0.74, 1.27, 4))


def gamma_points(d: Domain, most: float) -> list[Point]:
    return [(a, x) for a in d.orders(most) for x in [*around(a, a**0.5), *d.sizes(9)] if x > 0]


def beta_points(d: Domain, orders: Sequence[float]) -> list[Point]:
    points: list[Point] = []
    for a, b in itertools.product(orders, repeat=2):
        mean = a / (a + b)
        deviation = (mean * (b / (a + b)) / (a + b + 1)) ** 0.5
        places = [*around(mean, deviation), 1e-20, 0.4, 0.93, 1 - 1e-6]
        points += [(a, b, x) for x in places if 0 < x < 1]
    return points


def binomial_points(d: Domain) -> list[Point]:
    points: list[Point] = []
    for n, p in itertools.product(
        [1, 5, 9, 17, 1e3, 2e6, 2e8, 1e15], [1e-12, 1e-4, 0.3, 0.5, 0.999]
    ):
        counts = {0, 1, 3, 8, n - 1, n, *np.floor([*around(n * p, (n * p * (1 - p)) ** 0.5)])}
        points += [(k, n, p) for k in counts if 0 <= k <= n]
    return points


def pairs(first: Sequence[float], second: Sequence[float]) -> list[Point]:
    return list(itertools.product(first, second))


def signed(sizes: Sequence[float]) -> list[float]:
    return [sign * x for x in sizes for sign in (-1, 1)]


INCOMPLETE = (1e-9, 0.05, 0.5, 3.9, 8.1, 60, 2e5, 9e9)
DOMAINS: dict[str, Callable[[Domain], list[Point]]] = {
    "erf": Domain.reals,
    "erfc": Domain.reals,
    "erfinv": lambda d: [(x,) for x in signed(d.shares(600))],
    "ndtr": Domain.reals,
    "log_ndtr": Domain.reals,
    "ndtri": lambda d: [(x,) for x in d.shares(600)],
    "lgamma": lambda d: d.reals() + d.near_poles(),
    "digamma": lambda d: d.reals() + d.near_poles(),
    "i0e": Domain.reals,
    "i1e": Domain.reals,
    "xlogy": lambda d: pairs(signed(d.sizes(15)), d.sizes(45)),
    "xlog1py": lambda d: pairs(signed(d.sizes(15)), d.sizes(45) + [-x for x in d.shares(20)]),
    "betaln": lambda d: pairs(d.sizes(45), d.sizes(45)),
    "gammainc": lambda d: gamma_points(d, 1e15),
    "gammaincc": lambda d: gamma_points(d, 1e15),
    "betainc": lambda d: beta_points(d, INCOMPLETE),
    "norm::logpdf": lambda d: [(x, 0.7, s) for x, s in pairs(signed(d.sizes(24)), d.sizes(24))],
    "gamma::logpdf": lambda d: [
        (x * s, a, s) for a, x in gamma_points(d, np.inf) for s in (1, 3e-5, 7e11)
    ],
    "beta::logpdf": lambda d: [(x, a, b) for a, b, x in beta_points(d, d.orders(np.inf))],
    "t::logpdf": lambda d: [
        (x, n, 0.3, 2) for x, n in pairs(signed(d.sizes(30)), d.orders(np.inf))
    ],
    "poisson::logpmf": lambda d: [(float(np.floor(k)), a) for a, k in gamma_points(d, np.inf)],
    "binom::logpmf": binomial_points,
    # With larger orders, it matters that the shares are rounded and do not add up to 1.
    "dirichlet::logpdf": lambda d: [
        (x, a, b / 2, b / 2) for a, b, x in beta_points(d, d.orders(10 ** (1.5 * d.digits))[1:])
    ],
    "multivariate_normal::logpdf": lambda d: [
        (*pair, r) for pair in pairs(signed(d.sizes(9)), d.sizes(9)) for r in (-0.9999, 0, 0.4)
    ],
}


def errors(name: str, dtype: str) -> list[tuple[float, Point, float, float]]:
    """For each point: the error, the point, traxel's value and the exact one."""
    limits = np.finfo(TYPES[dtype])
    with np.errstate(all="ignore"):
        columns = np.array(DOMAINS[name](Domain(dtype)), TYPES[dtype]).T
    # A CPU takes a subnormal number as 0.
    is_normal = np.isfinite(columns) & ((columns == 0) | (abs(columns) >= limits.tiny))
    columns = columns[:, is_normal.all(0)]
    [outcome] = run([Case(name, [Array(dtype, it.shape, it.tobytes()) for it in columns])])
    if outcome.error:
        raise SystemExit(outcome.error)
    found = []
    values = np.frombuffer(outcome.results[0].data, TYPES[dtype]).tolist()
    for point, value in zip(map(tuple, columns.T.tolist()), values, strict=True):
        try:
            wanted, spread = exact.value_and_spread(name, point)
        except exact.Outside:
            continue
        size = abs(wanted) + ("logp" in name)
        unit = float(limits.eps) * (size + spread) + float(limits.tiny)
        is_beyond = abs(wanted) > float(limits.max) and value == mp.sign(wanted) * mp.inf
        error = 0.0 if is_beyond else float(abs(value - wanted) / unit)
        found.append((np.inf if np.isnan(error) else error, point, value, float(wanted)))
    return sorted(found, reverse=True)


def measure(name: str) -> list[Any]:
    return [errors(name, dtype) for dtype in TYPES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="by default, all")
    names = parser.parse_args().functions or list(DOMAINS)
    faults = []
    print("| function | points | `f32` | `f64` |\n| --- | ---: | ---: | ---: |")
    with ProcessPoolExecutor(2) as pool:
        for name, both in zip(names, pool.map(measure, names), strict=True):
            worst = " | ".join(f"{found[0][0]:.1f}" for found in both)
            print(f"| `{name}` | {sum(map(len, both)):,} | {worst} |", flush=True)
            for dtype, found in zip(TYPES, both, strict=True):
                wrong = [it for it in found if it[0] > LIMIT]
                for error, point, value, wanted in wrong[:: len(wrong) // 4 + 1]:
                    place = ", ".join(f"{x:.9g}" for x in point)
                    faults.append(
                        f"{name}({place}) in {dtype} is {value:.9g}, not {wanted:.9g}: "
                        f"{error:.3g} units, among {len(wrong)}"
                    )
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
