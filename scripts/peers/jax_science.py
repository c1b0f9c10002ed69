"""JAX's side of the scientific examples: `jax_science.py WORK [SIZE]`. Their tests have smaller sizes."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.scipy.linalg import cho_solve
from jax.scipy.stats import gamma, multivariate_normal, norm
from science import report


def timed(name: str, f: Callable[[Any], Any], x: Any, figure: Callable[[Any], Any]) -> None:
    f = jax.jit(f)
    report(name, lambda: jax.block_until_ready(f(x)), float(figure(f(x))))


def gp(count: int = 2000) -> None:
    points = jnp.sin(jnp.arange(count * 4.0) ** 2).reshape(count, 4) * 2
    y = jnp.sin(points.sum(1)) + jnp.cos(points[:, 0] * 1000) * 0.1

    def likelihood(logs: Array) -> Any:
        scales = jnp.exp(logs)
        x = points / scales[:4]
        squares = (x * x).sum(1, keepdims=True)
        kernel = jnp.exp((squares + squares.T - 2 * x @ x.T) * -0.5) * scales[-2]
        return multivariate_normal.logpdf(y, y * 0, kernel + jnp.eye(count) * scales[-1])

    start = jnp.array([0.1, 0.2, 0.3, 0.4, 0, -3])
    timed("gp", jax.value_and_grad(likelihood), start, lambda both: jnp.linalg.norm(both[1]))


def hmc(draws: int = 2000) -> None:
    effects, errors = jnp.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    step = 0.15

    def log_density(q: Array) -> Array:
        mean, spread, places = q[0] * 5, jnp.exp(q[1]), q[2:]
        fit = norm.logpdf(effects, mean + spread * places, errors) + norm.logpdf(places)
        return fit.sum() + norm.logpdf(mean, 0, 5) + gamma.logpdf(spread, 2, 0, 2) + q[1]

    def energy(q: Array, p: Array) -> Array:
        return (p * p).sum() * 0.5 - log_density(q)

    def leap(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        q = state[0] + state[1] * (step / 2)
        p = state[1] + jax.grad(log_density)(q) * step
        return q + p * (step / 2), p

    def draw(q: Array, key: Array) -> tuple[Array, Array]:
        first, second = random.split(key)
        p = random.normal(first, (10,))
        there, then = lax.fori_loop(0, 16, leap, (q, p))
        q = jnp.where(
            jnp.log(random.uniform(second)) < energy(q, p) - energy(there, then), there, q
        )
        return q, q[0] * 5

    def chain(key: Array) -> Array:
        return lax.scan(draw, jnp.zeros(10), random.split(key, draws))[1]

    timed("hmc, one chain", chain, random.key(0), jnp.mean)
    timed("hmc, 64 chains", jax.vmap(chain), random.split(random.key(0), 64), jnp.mean)


def kalman(steps: int = 10_000) -> None:
    time = jnp.arange(2.0 * steps).reshape(steps, 2)
    seen = jnp.sin(time * jnp.array([0.01, 0.017])) * 5 + jnp.sin(time**2) * 0.3
    motion, view = jnp.eye(4) + jnp.eye(4, k=2) * 0.1, jnp.eye(2, 4)

    def step(drift: Array, noise: Array, state: Any, y: Array) -> Any:
        mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + drift
        expected, across = view @ mean, view @ covariance
        spread = across @ view.T + noise
        gain = cho_solve((jnp.linalg.cholesky(spread), True), across).T
        log = multivariate_normal.logpdf(y, expected, spread)
        return (mean + gain @ (y - expected), covariance - gain @ across), log

    def likelihood(logs: Array) -> Any:
        filtered = partial(step, jnp.diag(jnp.exp(logs[:4])), jnp.diag(jnp.exp(logs[4:])))
        return lax.scan(filtered, (jnp.zeros(4), jnp.eye(4)), seen)[1].sum()

    start = jnp.array([-4, -4.5, -2, -2.5, -3, -2])
    timed("kalman", jax.value_and_grad(likelihood), start, lambda both: jnp.linalg.norm(both[1]))


def flow(size: int = 256) -> None:
    line, step = jnp.arange(size) * (math.tau / size), 0.01
    x, y = jnp.meshgrid(line, line)
    lower, upper = (jnp.cosh((y - at * math.tau) * 5) ** -2 * 5 for at in (0.25, 0.75))
    start = lower - upper + jnp.cos(x * 2) * 0.1
    kx, ky = jnp.meshgrid(jnp.fft.rfftfreq(size, 1 / size), jnp.fft.fftfreq(size, 1 / size))
    squares = kx**2 + ky**2
    inverse = 1 / jnp.maximum(squares, 1)
    fields = jnp.stack([ky * inverse, -kx * inverse, kx, ky]) * 1j
    is_kept = jnp.maximum(abs(kx), abs(ky)) < size / 3

    def rate(spectrum: Array) -> Array:
        u, v, along_x, along_y = jnp.fft.irfft2(fields * spectrum, (size, size))
        carried = jnp.fft.rfft2(u * along_x + v * along_y)
        return -jnp.where(is_kept, carried, 0) - spectrum * (squares * 2e-4)

    def runge_kutta(_: int, now: Array) -> Array:
        k1 = rate(now)
        k2 = rate(now + k1 * (step / 2))
        k3 = rate(now + k2 * (step / 2))
        return now + (k1 + (k2 + k3) * 2 + rate(now + k3 * step)) * (step / 6)

    def advance(vorticity: Array) -> Array:
        return jnp.fft.irfft2(lax.fori_loop(0, 50, runge_kutta, jnp.fft.rfft2(vorticity)))

    timed("flow", advance, start, lambda last: jnp.linalg.norm(last - start))


if __name__ == "__main__":
    work, *sizes = sys.argv[1:]
    with jax.enable_x64(work != "flow"):
        {"gp": gp, "hmc": hmc, "kalman": kalman, "flow": flow}[work](*map(int, sizes))
