"""JAX's side of the workloads in benches/workloads/applications.rs."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from workloads import labels

Leaves = list[Array]


def energy(x: Array) -> Array:
    return lax.rsqrt(jnp.square(x[:, None] - x[None]).sum(-1) + 0.01).sum()


def wide_mlp(x: Array, up: Array, down: Array) -> Array:
    return nn.gelu(x @ up) @ down


def hidden_markov(emissions: Array, transitions: Array) -> Array:
    def step(alpha: Array, emitted: Array) -> tuple[Array, None]:
        return nn.logsumexp(alpha[..., None] + transitions, 1) + emitted, None

    return nn.logsumexp(lax.scan(step, jnp.zeros_like(emissions[0]), emissions)[0], -1)


def state_space(xs: Array, writes: Array, reads: Array, logs: Array) -> Array:
    rates = -jnp.exp(logs)

    def step(state: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        x, write, read = row
        interval = nn.sigmoid(x)[..., None]
        state = jnp.exp(interval * rates) * state + interval * x[..., None] * write[:, None]
        return state, (state * read[:, None]).sum(-1)

    return lax.scan(step, jnp.zeros((xs.shape[1], *logs.shape)), (xs, writes, reads))[1]


def log_mel(x: Array, window: Array, bank: Array) -> Array:
    starts = np.arange(0, x.shape[1] - len(window) + 1, 160)
    frames = x[:, starts[:, None] + np.arange(len(window))]
    return jnp.log(jnp.square(jnp.abs(jnp.fft.rfft(frames * window))) @ jnp.abs(bank) + 1e-6)


def experts(x: Array, router: Array, up: Array, down: Array) -> Array:
    count, width = len(up), x.shape[1]
    capacity = 2 * len(x) // count
    shares = nn.softmax(x @ router)
    chosen = shares.argmax(-1)
    is_chosen = nn.one_hot(chosen, count, dtype=jnp.int32)
    place = (is_chosen.cumsum(0) * is_chosen).sum(-1) - 1
    fits = (place < capacity)[:, None]
    slot = chosen * capacity + jnp.minimum(place, capacity - 1)
    sent = jnp.zeros((count * capacity, width)).at[slot].add(x * fits)
    returned = nn.relu(sent.reshape(count, capacity, width) @ up) @ down
    return returned.reshape(-1, width)[slot] * (shares.max(-1, keepdims=True) * fits)


def routed(x: Array, router: Array, up: Array, down: Array) -> Array:
    shares, chosen = lax.top_k(nn.softmax(x @ router), 2)
    order = chosen.ravel().argsort()
    sizes = jnp.bincount(chosen.ravel(), length=len(up))
    hidden = nn.relu(lax.ragged_dot(x[order // 2], up, sizes))
    returned = lax.ragged_dot(hidden, down, sizes)[order.argsort()]
    return (returned.reshape(len(x), 2, -1) * shares[..., None]).sum(1)


def encoder(x: Array, *w: Array) -> Array:
    batch, length, _ = x.shape
    lengths = labels(batch, length // 2) + length // 2
    is_word = np.arange(length) < lengths.reshape(batch, 1, 1, 1)
    for i in range(0, len(w), 8):
        q, k, v = (y.reshape(batch, length, -1, 64) for y in jnp.split(x @ w[i] + w[i + 1], 3, -1))
        mixed = nn.dot_product_attention(q, k, v, mask=jnp.asarray(is_word)).reshape(x.shape)
        x = nn.standardize(x + mixed @ w[i + 2] + w[i + 3], epsilon=1e-5)
        hidden = nn.gelu(x @ w[i + 4] + w[i + 5], approximate=False)
        x = nn.standardize(x + hidden @ w[i + 6] + w[i + 7], epsilon=1e-5)
    return x


def patches(x: Array, w: Array) -> Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, w.shape[:2], "VALID", dimension_numbers=layouts)


@partial(jax.jit, donate_argnums=0)
def adamw_step(state: tuple[list[Leaves], Array], gradients: Leaves) -> tuple[list[Leaves], Array]:
    leaves, count = state[0], state[1] + 1
    updated = []
    for (w, mean, square), g in zip(leaves, gradients):
        mean, square = mean * 0.9 + g * 0.1, square * 0.999 + g * g * 0.001
        step = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        updated.append([w - 0.1 * (step + 0.01 * w), mean, square])
    return updated, count


def adamw(arrays: Leaves) -> Callable[[], Leaves]:
    """An update in place, of the first half of `arrays` by the second. It gives the weights."""
    weights, gradients = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    state = [[w, jnp.zeros_like(w), jnp.zeros_like(w)] for w in weights], jnp.zeros(())

    def update() -> Leaves:
        nonlocal state
        state = jax.block_until_ready(adamw_step(state, gradients))
        return [leaf[0] for leaf in state[0]]

    return update


FORWARD: dict[str, Callable[..., Array]] = {
    "forces": jax.grad(energy),
    "log_mel": log_mel,
    "encoder": encoder,
    "routed_decode": routed,
}
BACKWARD: dict[str, Callable[..., Array]] = {
    "wide_mlp": wide_mlp,
    "wide_mlp_bf16": wide_mlp,
    "hidden_markov": hidden_markov,
    "state_space": state_space,
    "experts": experts,
    "routed": routed,
    "patches": patches,
}
