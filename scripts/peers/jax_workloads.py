"""JAX's side of the everyday workloads that are named on the command line."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import jax_applications
import jax_papers
import numpy as np
from jax import Array, lax, nn
from workloads import asked, inputs, labels, report

Work = Callable[..., Array]


def conv(x: Array, w: Array, groups: int = 1, dilation: int = 1) -> Array:
    axes = "DHW"[5 - x.ndim :]
    layouts = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    strides, gaps = [1] * len(axes), [dilation] * len(axes)
    return lax.conv_general_dilated(x, w, strides, "SAME", None, gaps, layouts, groups)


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
        y = nn.dot_product_attention(q, k, v, is_causal=True)
        x += y.reshape(x.shape) @ w[i + 1]
        x += nn.gelu(normed(x) @ w[i + 2]) @ w[i + 3]
    return x


def lstm(xs: Array, by_input: Array, by_state: Array) -> Array:
    def step(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(x @ by_input + state[0] @ by_state, 4, -1)
        c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (jnp.zeros_like(xs[0]), jnp.zeros_like(xs[0])), xs)[1]


def gru(xs: Array, by_input: Array, by_state: Array) -> Array:
    def step(h: Array, x: Array) -> tuple[Array, Array]:
        (r, z, n), (hr, hz, hn) = (jnp.split(y, 3, -1) for y in (x @ by_input, h @ by_state))
        z, n = nn.sigmoid(z + hz), jnp.tanh(n + nn.sigmoid(r + hr) * hn)
        h = (1 - z) * n + z * h
        return h, h

    return lax.scan(step, jnp.zeros_like(xs[0]), xs)[1]


def swiglu(x: Array, up: Array, down: Array) -> Array:
    gate, value = jnp.split(x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) @ up, 2, -1)
    return (nn.silu(gate) * value) @ down


def group_norm(x: Array, w: Array) -> Array:
    groups = x.reshape(len(x), -1, 8, x.shape[-1] // 8)
    return nn.silu(nn.standardize(groups, (1, 3), epsilon=1e-5).reshape(x.shape) * w)


def max_pool(x: Array) -> Array:
    pooled: Array = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
    return pooled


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
        "kmeans": lambda x, c: (jnp.square(c).sum(-1) - x @ c.T * 2).argmin(-1),
        "logistic": lambda x, w: nn.sigmoid(x @ w[:, 0]) @ x,
        "cholesky": jnp.linalg.cholesky,
        "lu": lambda x: jnp.triu(lax.linalg.lu(x)[0]),
        "qr": lambda x: jnp.linalg.qr(x).Q,
        "eigh": lambda x: jnp.linalg.eigh(x).eigenvectors,
        "svd": lambda x: jnp.linalg.svd(x, full_matrices=False)[0],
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
        "transformer_bf16": transformer,
        "lstm": lstm,
        "gru": gru,
        "swiglu": swiglu,
        "dilated": partial(conv, dilation=2),
        "group_norm": group_norm,
        "batch_norm": lambda x, w: nn.relu(nn.standardize(x, (0, 1, 2), epsilon=1e-5) * w),
        "strided": lambda x, w: lax.conv_general_dilated(
            x, w, (2, 2), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        "max_pool": max_pool,
        "oscillators": oscillators,
        "layer_norm": lambda x, w: normed(x) * w,
        "cross_entropy": cross_entropy,
        "recommender": partial(jax_papers.recommender, sizes[0]),
    }
    forward |= jax_applications.FORWARD | jax_papers.FORWARD
    backward |= jax_applications.BACKWARD | jax_papers.BACKWARD
    if kind in forward:
        return lambda arrays: [forward[kind](*arrays)]
    return jax.grad(lambda arrays: jnp.square(backward[kind](*arrays)).mean())


def finished(f: Callable[[list[Array]], list[Array]], arrays: list[Array]) -> object:
    return jax.block_until_ready(f(arrays))


def main() -> None:
    for name, kind, sizes in asked():
        dtype = jnp.bfloat16 if kind.endswith("bf16") else None
        arrays = [jnp.array(x.copy(), dtype) for x in inputs(kind, sizes)]
        call: Callable[[], object]
        if kind == "adamw":
            call = jax_applications.adamw(arrays)
        else:
            call = partial(finished, jax.jit(work(kind, sizes)), arrays)
        report(name, call, lambda y: np.asarray(y, np.float64))


if __name__ == "__main__":
    main()
