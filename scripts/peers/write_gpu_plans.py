#!/usr/bin/env python3
"""Records what XLA makes of JAX's training steps for an H100, which tests/gpu holds ours against.

No GPU is needed. Put the folder of traxel's CUDA compiler on PYTHONPATH, so that JAX uses the same
plugin: `PYTHONPATH=~/.cache/traxel/plugins/cuda13-compiler-0.10.2`.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jax_models
import jax_resnet
import resnet_job
from jax import Array, lax, nn
from jax.experimental import topologies
from jax_models import Weights

ROOT = Path(__file__).resolve().parents[2]
Shapes = dict[str, tuple[int, ...]]
# From the weights, the statistics, which it updates, and the inputs.
Logits = Callable[[Weights, Weights, Array], Array]
FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


def resnet9() -> tuple[Shapes, Logits]:
    model = jax_models.resnet9((32, 32, 3), 64)
    shapes = {name: x.shape for name, x in jax.eval_shape(lambda: model.init(0)).items()}
    return shapes, lambda w, _, x: model.logits(jax.tree.map(lambda v: v.astype(x.dtype), w), x)


def resnet50() -> tuple[Shapes, Logits]:
    shapes: Shapes = {"dense.weight": (2048, 1000), "dense.bias": (1000,)}

    def unit(name: str, window: int, inputs: int, outputs: int) -> None:
        shapes[f"{name}.conv.weight"] = (window, window, inputs, outputs)
        for leaf in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{name}.norm.{leaf}"] = (outputs,)

    unit("stem", 7, 3, width := 64)
    for name, _, is_first in resnet_job.blocks():
        inner = 64 << int(name.split(".")[1])
        for index, sizes in enumerate(
            [(1, width, inner), (3, inner, inner), (1, inner, 4 * inner)]
        ):
            unit(f"{name}.units.{index}", *sizes)
        if is_first:
            unit(f"{name}.shortcut", 1, width, 4 * inner)
        width = 4 * inner
    return shapes, lambda w, statistics, x: jax_resnet.layers(w, statistics, "NHWC", True).v1(x)


def transformer(layers: int = 4, width: int = 768) -> tuple[Shapes, Logits]:
    shapes: Shapes = {"tokens": (32000, width)}
    for i in range(layers):
        for name, m, n in (("qkv", 1, 3), ("output", 1, 1), ("up", 1, 4), ("down", 4, 1)):
            shapes |= {
                f"{i}.{name}.weight": (m * width, n * width),
                f"{i}.{name}.bias": (n * width,),
            }
        shapes |= {f"{i}.norm{j}.{leaf}": (width,) for j in (0, 1) for leaf in ("weight", "bias")}

    def logits(w: Weights, _: Weights, tokens: Array) -> Array:
        def dense(name: str, x: Array) -> Array:
            return x @ w[f"{name}.weight"].astype(x.dtype) + w[f"{name}.bias"].astype(x.dtype)

        def norm(name: str, x: Array) -> Array:
            centred = x.astype("f4") - x.astype("f4").mean(-1, keepdims=True)
            scale = lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
            return (centred * scale * w[f"{name}.weight"] + w[f"{name}.bias"]).astype(x.dtype)

        x = jnp.take(w["tokens"], tokens, 0).astype(jnp.bfloat16)
        for i in range(layers):
            parts = jnp.split(dense(f"{i}.qkv", norm(f"{i}.norm0", x)), 3, -1)
            q, k, v = (y.reshape(*tokens.shape, -1, 64) for y in parts)
            x += dense(
                f"{i}.output", nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
            )
            x += dense(f"{i}.down", nn.gelu(dense(f"{i}.up", norm(f"{i}.norm1", x))))
        return x @ w["tokens"].astype(x.dtype).T

    return shapes, logits


def plan(device: Any, model: tuple[Shapes, Logits], shape: tuple[int, ...], dtype: str) -> object:
    def array(shape: tuple[int, ...], dtype: str) -> object:
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=jax.sharding.SingleDeviceSharding(device)
        )

    def loss(weights: Weights, old: Weights, x: Array, labels: Array) -> tuple[Array, Weights]:
        logs = nn.log_softmax(logits(weights, new := dict(old), x).astype("f4"))
        return -jnp.take_along_axis(logs, labels[..., None], -1).mean(), new

    def step(weights: Weights, old: Weights, *data: Array) -> tuple[Weights, Weights, Array]:
        (value, new), gradients = jax.value_and_grad(loss, has_aux=True)(weights, old, *data)
        return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), new, value

    shapes, logits = model
    weights = {name: array(shape, "f4") for name, shape in shapes.items()}
    statistics = {name: weights.pop(name) for name in shapes if ".running_" in name}
    data = array(shape, dtype), array(shape if dtype == "i4" else shape[:1], "i4")
    compiled = jax.jit(step, donate_argnums=(0, 1)).lower(weights, statistics, *data).compile()
    text, memory = str(compiled.as_text()), compiled.memory_analysis()
    assert memory
    entry = text[text.index("\nENTRY ") :].splitlines()[2:]
    opcodes = [found[1] for line in entry if (found := re.search(r" ([a-z-]+)\(", line))]
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "parameters": sum(jax.eval_shape(jnp.ravel, w).size for w in weights.values()),
        "peak_bytes": held + memory.temp_size_in_bytes,
        "kernels": sum(opcode not in FREE for opcode in opcodes),
    }


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.devices()
    description = {
        "target_config": (ROOT / "tests/gpu/h100.txtpb").read_text(),
        "topology": "1x1x1",
    }
    [device] = topologies.get_topology_desc("gpu", "cuda", **description).devices
    plans = {
        "jax": jax.__version__,
        "resnet9": plan(device, resnet9(), (512, 32, 32, 3), "f2"),
        "resnet50": plan(device, resnet50(), (64, 224, 224, 3), "f4"),
        "transformer": plan(device, transformer(), (8, 1024), "i4"),
    }
    (ROOT / "tests/gpu/jax.json").write_text(json.dumps(plans, indent=2) + "\n")


if __name__ == "__main__":
    main()
