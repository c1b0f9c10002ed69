"""JAX's side of the workloads in benches/workloads/papers.rs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from workloads import labels


def graph(x: Array, *weights: Array) -> Array:
    nodes = len(x)
    senders, receivers = labels(10 * nodes, nodes), np.arange(10 * nodes) // 10
    for w in weights:
        x = nn.relu(jax.ops.segment_sum((x @ w)[senders], receivers, nodes) * 0.1)
    return x


def radiance(points: Array, first: Array, second: Array, third: Array) -> Array:
    angles = jnp.concatenate([points * frequency for frequency in (1, 2, 4, 8)], -1)
    waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
    field = nn.sigmoid(nn.relu(nn.relu(waves @ first) @ second) @ third)
    density = field[..., 3:] * 0.1
    shares = jnp.exp(density - density.cumsum(1)) * (1 - jnp.exp(-density))
    return (shares * field[..., :3]).sum(1)


def contrastive(*both: Array) -> Array:
    images, texts = (x * lax.rsqrt(jnp.square(x).sum(-1, keepdims=True)) for x in both)
    logits = images @ texts.T * 10
    return nn.logsumexp(logits, 0) + nn.logsumexp(logits, 1) - (images * texts).sum(-1) * 20


def mixer(x: Array, *w: Array) -> Array:
    x = x + (nn.gelu(nn.standardize(x, epsilon=1e-5).mT @ w[0]) @ w[1]).mT
    return x + nn.gelu(nn.standardize(x, epsilon=1e-5) @ w[2]) @ w[3]


def phase_field(start: Array) -> Array:
    def step(_: Array, u: Array) -> Array:
        neighbours = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1)
        return u + (neighbours - u * 3 - u * u * u) * 0.1

    end: Array = lax.fori_loop(0, 50, step, start)
    return end


def transport(gains: Array) -> Array:
    def step(_: Array, rows: Array) -> Array:
        return -nn.logsumexp(gains - nn.logsumexp(gains + rows[:, None], 0), 1)

    rows: Array = lax.fori_loop(0, 10, step, jnp.zeros_like(gains[0]))
    return rows + gains[0]


def recommender(batch: int, table: Array, w: Array) -> Array:
    features = table[labels(batch * 26, len(table)).reshape(batch, 26)]
    return nn.relu((features @ features.mT).reshape(batch, -1) @ w)


def biased_attention(q: Array, k: Array, v: Array, bias: Array) -> Array:
    return nn.softmax(q @ k.mT * 0.125 + bias) @ v


def excitation(x: Array, widen: Array, kernel: Array, gate: Array, narrow: Array) -> Array:
    wide, layouts = nn.silu(x @ widen), ("NHWC", "HWIO", "NHWC")
    wide = lax.conv_general_dilated(wide, kernel, (1, 1), "SAME", None, None, layouts, len(gate))
    wide = nn.silu(wide)
    return x + (wide * nn.sigmoid(wide.mean((1, 2), keepdims=True) @ gate)) @ narrow


def wavenet(x: Array, *kernels: Array) -> Array:
    for layer, w in enumerate(kernels):
        y = lax.conv_general_dilated(x, w, [1], "SAME", None, [2**layer], ("NWC", "WIO", "NWC"))
        x = x + jnp.tanh(y[..., : x.shape[-1]]) * nn.sigmoid(y[..., x.shape[-1] :])
    return x


def clipped(xs: Array, weights: Array) -> Array:
    def own(x: Array) -> Array:
        gradient: Array = jax.grad(lambda w: jnp.square(jnp.tanh(x @ w)).sum())(weights)
        return gradient * lax.rsqrt(jnp.square(gradient).sum() + 1)

    return jax.vmap(own)(xs).mean(0)


def gaussians(x: Array, means: Array, logs: Array) -> Array:
    distances = (jnp.square(x[:, None] - means) * jnp.exp(logs)).sum(-1)
    shares = nn.softmax((logs.sum(-1) - distances) * 0.5)
    return shares.T @ x / shares.sum(0)[:, None]


FORWARD: dict[str, Callable[..., Array]] = {
    "phase_field": phase_field,
    "clipped": clipped,
    "gaussians": gaussians,
}
BACKWARD: dict[str, Callable[..., Array]] = {
    "graph": graph,
    "radiance": radiance,
    "contrastive": contrastive,
    "mixer": mixer,
    "transport": transport,
    "biased_attention": biased_attention,
    "excitation": excitation,
    "wavenet": wavenet,
}
