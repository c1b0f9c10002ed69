"""Writes functions as `jax.export` does into a folder, with inputs and JAX's results for them."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax, nn
from safetensors.numpy import save_file

FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
BATCH = 5


def normal(*shape: int) -> Array:
    return jnp.asarray(RANDOM.normal(size=shape) / np.sqrt(shape[0]), jnp.float32)


def dense(inputs: int, outputs: int) -> dict[str, Array]:
    return {"kernel": normal(inputs, outputs), "bias": normal(outputs)}


def apply(layer: dict[str, Array], x: Array) -> Array:
    return x @ layer["kernel"] + layer["bias"]


def mlp(params: dict[str, Any], x: Array) -> dict[str, Array]:
    logits = apply(params["Dense_1"], nn.gelu(apply(params["Dense_0"], x), approximate=False))
    return {"classes": logits.argmax(-1), "logits": nn.log_softmax(logits)}


KERNEL, HEAD = normal(3, 3, 2, 4), dense(4, 3)


def convnet(images: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(images, KERNEL, (1, 1), "SAME", dimension_numbers=layout)
    x = lax.reduce_window(nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return apply(HEAD, x.mean((1, 2)))


TABLE, LAYERS = normal(11, 8), normal(2, 3, 8, 8)


def transformer(tokens: Array, *, temperature: Array) -> tuple[Array, Array, Array]:
    def block(x: Array, weights: Array) -> tuple[Array, None]:
        q, k, v = ((nn.standardize(x) @ w).reshape(*x.shape[:2], 2, 4) for w in weights)
        return x + nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape), None

    logits = lax.scan(block, TABLE[tokens], LAYERS)[0][:, -1] @ TABLE.T / temperature
    sample = jax.random.categorical(jax.random.key(0), logits)
    return logits, lax.top_k(logits, 3)[1], sample


def save(name: str, arrays: dict[str, Any]) -> None:
    save_file({key: np.array(x) for key, x in arrays.items()}, FOLDER / f"{name}.safetensors")


def named(tree: Any) -> dict[str, Array]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def write(name: str, f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    (FOLDER / f"{name}.jax").write_bytes(export.export(jax.jit(f))(*args, **kwargs).serialize())


def any_batch(x: Array) -> Any:
    return export.symbolic_args_specs(x, "batch, ...")


params = {"Dense_0": dense(6, 16), "Dense_1": dense(16, 4), "unused": normal(2)}
x = normal(BATCH, 6)
write("mlp", mlp, params, x)
save("mlp.weights", named({"params": params}))
save("mlp.inputs", {"x": x})
save("mlp.outputs", mlp(params, x))

images = normal(BATCH, 8, 8, 2)
write("convnet", convnet, any_batch(images))
save("convnet.inputs", {"images": images})
save("convnet.outputs", {"": convnet(images)})

tokens = jnp.asarray(RANDOM.integers(11, size=(BATCH, 7)), jnp.int32)
temperature = jnp.float32(0.5)
write("transformer", transformer, any_batch(tokens), temperature=temperature)
save("transformer.inputs", {"tokens": tokens, "temperature": temperature})
save("transformer.outputs", named(transformer(tokens, temperature=temperature)))

write("lapack", jnp.linalg.cholesky, jnp.eye(3))
