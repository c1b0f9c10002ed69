"""Runs an exported function's first signature with JAX's XLA, on arguments that are all ones.

It prints each result as a line of JSON, with its type and its elements.
"""

import json
import os
import sys

import jax
import jax.numpy as jnp
from jax.extend.backend import get_backend, get_compile_options
from jaxlib import _jax
from safetensors import safe_open

KINDS = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint", "bool": "bool"}


def dtype(name: str) -> str:
    """JAX's name for one of traxel's types."""
    kind = name.rstrip("0123456789")
    return KINDS[kind] + name.removeprefix(kind)


def main(path: str, target: str = "cpu") -> None:
    with safe_open(path, "np") as file:
        signature = json.loads(file.metadata()["signature"])
        proto = file.get_tensor("hlo" if target == "cpu" else f"hlo.{target}").tobytes()
        count = sum(name.startswith("weights.") for name in list(file.keys()))
        taken = signature.get("weights", range(count))
        weights = [file.get_tensor(f"weights.{index}") for index in taken]
    flags = signature.get("xla_flags", {}).get(target, [])
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    jax.config.update("jax_enable_x64", True)

    device = jax.devices(target)[0]
    ones = [jnp.ones(it["shape"], dtype(it["dtype"])) for it in signature["inputs"]]
    module = _jax.mlir.hlo_to_stablehlo(proto)
    program = get_backend(target).compile_and_load(module, [device], get_compile_options(1, 1))
    results = program.execute([jax.device_put(x, device) for x in weights + ones])
    outputs = len(signature["outputs"])
    if signature.get("checks") and (code := int(results[outputs])):
        sys.exit(signature["checks"][code - 1]["message"])
    for result in results[:outputs]:
        elements = result.astype(float).ravel().tolist()
        print(json.dumps({"dtype": str(result.dtype), "elements": elements}))


if __name__ == "__main__":
    main(*sys.argv[1:])
