"""examples/gpt in JAX and optax: `FORM TEXT WEIGHTS EPOCHS BATCH`.

WEIGHTS is the file that the example writes with `--epochs 0`. FORM is `scan` or `loop`, or `order` to
write each epoch's batches beside that file, for PyTorch.
"""

import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from safetensors.numpy import load_file

HEADS = 4
Weights = dict[str, Array]
State = tuple[Weights, Any]


def loss(weights: Weights, rows: Array) -> Array:
    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
        return centred * scale * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["bytes.weight"][rows[:, :-1]] + weights["places.weight"]
    for index in range(sum(name.endswith("qkv.bias") for name in weights)):
        at = f"blocks.{index}"
        qkv = dense(f"{at}.attention.qkv", norm(f"{at}.norms.0", x))
        q, k, v = (part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(qkv, 3, -1))
        seen = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += dense(f"{at}.attention.output", seen.reshape(x.shape))
        x += dense(f"{at}.narrow", jax.nn.gelu(dense(f"{at}.widen", norm(f"{at}.norms.1", x))))
    logits = norm("norm", x) @ weights["bytes.weight"].T
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]))


def main(form: str, text: str, file: str, *sizes: str) -> None:
    (epochs, batch), weights = map(int, sizes), jax.tree.map(jnp.asarray, load_file(file))
    data, size = np.fromfile(text, np.uint8), len(weights["places.weight"]) + 1
    examples = data[: len(data) // size * size].reshape(-1, size).astype(np.int32)
    steps = len(examples) // batch
    keys = [jax.random.fold_in(jax.random.key(1), epoch) for epoch in range(epochs)]
    orders = np.stack([jax.random.permutation(key, len(examples)) for key in keys])
    batches = examples[orders[:, : steps * batch].reshape(epochs, steps, batch)]
    if form == "order":
        return np.save(Path(file).with_name("batches.npy"), batches)

    rate = optax.warmup_cosine_decay_schedule(0, 3e-3, 10, steps * epochs)
    decayed = {name: leaf.ndim == 2 for name, leaf in weights.items()}
    adamw = optax.adamw(rate, weight_decay=0.1, mask=decayed)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), adamw)

    def step(state: State, rows: Array) -> tuple[State, Array]:
        value, gradients = jax.value_and_grad(loss)(state[0], rows)
        updates, moments = optimizer.update(gradients, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), value

    one = jax.jit(step, donate_argnums=0)
    whole = jax.jit(lambda state, rows: jax.lax.scan(step, state, rows), donate_argnums=0)
    state = (weights, optimizer.init(weights))
    for epoch, all_rows in enumerate(batches):
        began, losses = time.perf_counter(), []
        for rows in [all_rows] if form == "scan" else all_rows:
            state, value = (whole if form == "scan" else one)(state, rows)
            losses.append(value)
        mean = np.mean(losses)
        print(
            f"epoch {epoch + 1}: loss {mean:.5f}, {time.perf_counter() - began:.3f} s", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
