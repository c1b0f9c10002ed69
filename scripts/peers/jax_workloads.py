"""JAX's side of the everyday workloads that are named on the command line."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from workloads import asked, inputs, labels, report

Work = Callable[..., Array]


def conv(x: Array, w: Array, groups: int = 1) -> Array:
    axes = "DHW"[5 - x.ndim :]
    layouts = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    return lax.conv_general_dilated(x, w, [1] * len(axes), "SAME", None, None, layouts, groups)


def decode(x: Array, *w: Array) -> Array:
    for up, down in zip(w[::2], w[1::2]):
        x = jnp.tanh(x @ up) @ down * 0.1 + x
    return x


def normed(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)


def causal(*arrays: Array) -> Array:
    q, k, v = (x.swapaxes(1, 2) for x in arrays)
    return nn.dot_product_attention(q, k, v, is_causal=True)


def transformer(x: Array, *w: Array) -> Array:
    for i in range(0, len(w), 4):
        q, k, v = (y.reshape(*x.shape[:2], -1, 64) for y in jnp.split(normed(x) @ w[i], 3, -1))
        x += nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w[i + 1]
        x += nn.gelu(normed(x) @ w[i + 2]) @ w[i + 3]
    return x


def lstm(xs: Array, by_input: Array, by_state: Array) -> Array:
    def step(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(x @ by_input + state[0] @ by_state, 4, -1)
        c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (jnp.zeros_like(xs[0]), jnp.zeros_like(xs[0])), xs)[1]


def oscillators(xs: Array, start: Array) -> Array:
    def step(s: list[Array], x: Array) -> tuple[list[Array], None]:
        return [a * 0.99 + jnp.sin(b * x) * 0.01 for a, b in zip(s, s[1:] + s[:1])], None

    return jnp.stack(lax.scan(step, list(start), xs)[0])


def cross_entropy(x: Array) -> Array:
    return -jnp.take_along_axis(nn.log_softmax(x), labels(*x.shape)[:, None], 1).mean()


def work(kind: str, sizes: list[int]) -> Callable[[list[Array]], list[Array]]:
    forward: dict[str, Work] = {
        "decode_f32": decode,
        "decode_bf16": decode,
        "matmul": jnp.matmul,
        "batched": jnp.matmul,
        "softmax": lambda x: jnp.square(nn.softmax(x)).sum(-1),
        "argmax": lambda x: x.argmax(-1),
        "gather": lambda x, i: x[i],
        "scatter": lambda x, i: jax.ops.segment_sum(x, i, sizes[1]),
        "cumsum": lambda x: x.cumsum(-1),
        "sort": jnp.sort,
        "top_k": lambda x: lax.top_k(x, sizes[2])[0],
    }
    backward: dict[str, Work] = {
        "mlp": lambda x, v, w: jnp.tanh(x @ v) @ w,
        "depthwise": lambda x, v, w: nn.relu(conv(x, v, sizes[2])) @ w,
        "grouped": lambda x, w: conv(x, w, sizes[3]),
        "transposed": lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"),
        "conv1d": conv,
        "conv3d": conv,
        "attention": causal,
        "transformer": transformer,
        "lstm": lstm,
        "oscillators": oscillators,
        "layer_norm": lambda x, w: normed(x) * w,
        "cross_entropy": cross_entropy,
    }
    if kind in forward:
        return lambda arrays: [forward[kind](*arrays)]
    return jax.grad(lambda arrays: jnp.square(backward[kind](*arrays)).mean())


def finished(f: Callable[[list[Array]], list[Array]], arrays: list[Array]) -> object:
    return jax.block_until_ready(f(arrays))


def main() -> None:
    for name, kind, sizes in asked():
        dtype = jnp.bfloat16 if kind.endswith("bf16") else None
        arrays = [jnp.array(x.copy(), dtype) for x in inputs(kind, sizes)]
        call = partial(finished, jax.jit(work(kind, sizes)), arrays)
        report(name, call, lambda y: np.asarray(y, np.float64))


if __name__ == "__main__":
    main()
