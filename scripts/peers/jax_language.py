"""JAX's side of the workloads `gpt2` and `llama`."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import language_weights as made_up
from jax import Array, lax, nn
from language_weights import DECAY, HEAD, PER_GPT2_BLOCK, PER_LLAMA_BLOCK, PROMPT, RATE
from workloads import asked, labels, median_seconds, show

Arrays = list[Array]
# The weights, Adam's two moments, and the steps so far.
State = tuple[Arrays, Arrays, Arrays, Array]
Caches = list[tuple[Array, Array]]
ATTENTION: Literal["cudnn"] | None = "cudnn" if jax.default_backend() == "gpu" else None


def gpt2_loss(weights: Arrays, tokens: Array) -> Array:
    def norm(w: Arrays, x: Array) -> Array:
        return nn.standardize(x.astype(jnp.float32), epsilon=1e-5).astype(x.dtype) * w[0] + w[1]

    def dense(w: Arrays, x: Array) -> Array:
        return x @ w[0] + w[1]

    weights = [w.astype(jnp.bfloat16) for w in weights]
    x = weights[0][tokens[:, :-1]] + weights[1]
    for start in range(4, len(weights), PER_GPT2_BLOCK):
        w = weights[start:]
        q, k, v = (
            y.reshape(*x.shape[:2], -1, HEAD) for y in jnp.split(dense(w[2:], norm(w, x)), 3, -1)
        )
        seen = nn.dot_product_attention(q, k, v, is_causal=True, implementation=ATTENTION)
        x += dense(w[4:], seen.reshape(x.shape))
        x += dense(w[10:], nn.gelu(dense(w[8:], norm(w[6:], x))))
    logits = (norm(weights[2:], x) @ weights[0].T).astype(jnp.float32)
    return -jnp.take_along_axis(nn.log_softmax(logits), tokens[:, 1:, None], -1).mean()


@partial(jax.jit, donate_argnums=0)
def gpt2_step(state: State, tokens: Array) -> tuple[State, Array]:
    weights, means, squares, count = state
    loss, gradients = jax.value_and_grad(gpt2_loss)(weights, tokens)
    count += 1
    means = [0.9 * mean + 0.1 * it for mean, it in zip(means, gradients, strict=True)]
    squares = [0.999 * old + 0.001 * it * it for old, it in zip(squares, gradients, strict=True)]

    def moved(w: Array, mean: Array, square: Array) -> Array:
        size = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
        return w - RATE * (mean / (1 - 0.9**count) / size + DECAY * w)

    return (list(map(moved, weights, means, squares)), means, squares, count), loss


def gpt2(layers: int, batch: int, length: int, width: int, words: int) -> tuple[float, float]:
    tokens = jnp.array(labels(batch * (length + 1), words).reshape(batch, -1))
    weights = [jnp.array(w) for w in made_up.gpt2_weights(layers, length, width, words)]
    means, squares = ([jnp.zeros_like(w) for w in weights] for _ in range(2))
    state: State = (weights, means, squares, jnp.zeros(()))

    def step() -> float:
        nonlocal state
        state, loss = gpt2_step(state, tokens)
        return float(loss)

    losses = [step() for _ in range(3)]
    return median_seconds(step), losses[0] - losses[2]


def rms_norm(x: Array) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.square(wide).mean() + 1e-5)).astype(x.dtype)


def turned(x: Array, angles: Array) -> Array:
    first, second = jnp.split(x, 2, -1)
    across = jnp.concatenate([-second, first], -1)
    return (x * jnp.cos(angles) + across * jnp.sin(angles)).astype(x.dtype)


def llama_logits(
    weights: Arrays, token: Array, position: Array, angles: Array, caches: Caches
) -> tuple[Array, Caches]:
    x, filled = weights[0][token], []
    for number, (keys, values) in enumerate(caches):
        query, key, value, output, gate, up, down = weights[1 + number * PER_LLAMA_BLOCK :][:7]
        y = rms_norm(x)
        q = turned((y @ query).reshape(len(keys), -1, HEAD), angles)
        keys = keys.at[:, position].set(turned((y @ key).reshape(-1, HEAD), angles))
        values = values.at[:, position].set((y @ value).reshape(-1, HEAD))
        scores = jnp.einsum("hgd,htd->hgt", q, keys, preferred_element_type=jnp.float32)
        scores = jnp.where(jnp.arange(keys.shape[1]) <= position, scores / HEAD**0.5, -1e30)
        x += (nn.softmax(scores).astype(x.dtype) @ values).flatten() @ output
        y = rms_norm(x)
        x += (nn.silu(y @ gate) * (y @ up)) @ down
        filled.append((keys, values))
    return weights[0] @ rms_norm(x), filled


def llama(
    layers: int, width: int, hidden: int, key_heads: int, words: int, tokens: int
) -> tuple[float, float]:
    arrays = made_up.llama_weights(layers, width, hidden, key_heads, words)
    weights = [jnp.array(w).astype(jnp.bfloat16) for w in arrays]
    prompt, angles = jnp.array(labels(tokens, words)), jnp.array(made_up.turns(tokens))

    @jax.jit
    def write(weights: Arrays, prompt: Array) -> Array:
        def step(state: tuple[Array, Caches], at: Array) -> tuple[tuple[Array, Caches], Array]:
            token = jnp.where(at < PROMPT, prompt[at], state[0])
            logits, caches = llama_logits(weights, token, at, angles[at], state[1])
            return (logits.argmax(), caches), logits[1]

        empty = jnp.zeros((key_heads, tokens, HEAD), jnp.bfloat16)
        return lax.scan(step, (prompt[0], [(empty, empty)] * layers), jnp.arange(tokens))[1]

    figure = float(jnp.abs(write(weights, prompt)[:PROMPT].astype(jnp.float32)).sum())
    return median_seconds(lambda: write(weights, prompt).block_until_ready()) / tokens, figure


def main() -> None:
    for name, kind, sizes in asked():
        show(name, *(gpt2(*sizes) if kind == "gpt2" else llama(*sizes)))


if __name__ == "__main__":
    main()
