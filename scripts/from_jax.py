"""Converts what `jax.export.export(...).serialize()` wrote into a file that traxel runs.

It needs jax, flatbuffers and safetensors. docs/serving.md says what such a file cannot do.
"""

import argparse
import json
import re
import sys
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import export
from jax.extend.mlir import refine_polymorphic_shapes
from jax.interpreters.mlir import module_to_bytecode
from jaxlib import _jax
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

DTYPES = {"bool": "bool", "bfloat16": "bf16", "complex64": "c64", "complex128": "c128"}
DTYPES |= {
    f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
DTYPES |= {f"float{bits}": f"f{bits}" for bits in (16, 32, 64)}
VERSION = "5"


def fail(problem: str, fix: str) -> SystemExit:
    return SystemExit(f"error: {problem}\n  help: {fix}")


def dotted(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def paths(tree: Any) -> list[Any]:
    """The path of each leaf of a tree's structure."""
    filled = jax.tree.unflatten(tree, range(tree.num_leaves))
    return [path for path, _ in jax.tree.leaves_with_path(filled)]


def input_names(exported: export.Exported) -> list[str]:
    """Dotted paths, from each argument's name if the module has it, and else from its position."""
    headers = re.findall(r"func \w+ @(?:main|_wrapped_jax_export_main)\(.*", exported.mlir_module())
    found = re.findall(r'%arg\d+: [^%]*?loc\("([^"]*)"\)', headers[-1])
    leaves = paths(exported.in_tree)
    roots = {}
    if len(found) == len(exported.module_kept_var_idx):
        for index, name in zip(exported.module_kept_var_idx, found, strict=True):
            steps = re.findall(r"[^\[\]'.]+", name)
            roots[leaves[index][:2]] = steps[: len(steps) - len(leaves[index][2:])]
    return [dotted([*roots.get(path[:2], path[1:2]), *path[2:]]) for path in leaves]


def concrete(aval: Any, sizes: dict[str, int]) -> jax.ShapeDtypeStruct:
    for size in aval.shape:
        if export.is_symbolic_dim(size) and str(size) not in sizes:
            raise fail(f"the size `{size}` is symbolic", f"choose it, as in --size '{size}=8'")
    return jax.ShapeDtypeStruct([sizes.get(str(size), size) for size in aval.shape], aval.dtype)


def describe(name: str, like: Any) -> dict[str, Any]:
    if str(like.dtype) not in DTYPES:
        fix = "convert it inside the function; a random key can be its `jax.random.key_data`"
        raise fail(f"`{name}` is of type {like.dtype}, which traxel lacks", fix)
    return {"name": name, "dtype": DTYPES[str(like.dtype)], "shape": list(like.shape)}


def lower(exported: export.Exported, specs: list[jax.ShapeDtypeStruct], order: list[int]) -> Any:
    """The HLO module, whose parameters are the inputs in this order, and its results' types."""

    def flat(*operands: jax.Array) -> Any:
        leaves = [operands[order.index(index)] for index in range(len(order))]
        args, kwargs = jax.tree.unflatten(exported.in_tree, leaves)
        return jax.tree.leaves(exported.call(*args, **kwargs))

    lowered = jax.jit(flat, keep_unused=True).lower(*(specs[index] for index in order))
    module: Any = lowered.compiler_ir("stablehlo")
    code = refine_polymorphic_shapes(
        module_to_bytecode(module), enable_shape_assertions=True, validate_static_shapes=True
    )
    hlo = _jax.mlir.mlir_module_to_xla_computation(code, return_tuple=True)
    if calls := set(re.findall(r'custom_call_target="([^"]*)"', hlo.as_hlo_text())):
        fix = "export it without LAPACK, callbacks, Pallas and sharding, which need JAX's runtime"
        raise fail(f"the function has custom calls: {', '.join(sorted(calls))}", fix)
    return hlo, lowered.out_info


def write(path: Path, signature: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> None:
    """Writes the format that docs/files.md describes."""
    text = json.dumps(signature)
    checksum = zlib.crc32(f"{VERSION}{text}".encode())
    for name, tensor in sorted(tensors.items()):
        label = f"{name}{DTYPES[str(tensor.dtype)]}{list(tensor.shape)}"
        checksum = zlib.crc32(tensor.tobytes(), zlib.crc32(label.encode(), checksum))
    metadata = {"format": "traxel-function", "version": VERSION, "signature": text}
    save_file(tensors, path, metadata | {"crc32": f"{checksum:08x}"})


def convert(source: Path, target: Path, sizes: dict[str, int], weights_path: Path | None) -> None:
    serialized = bytearray(source.read_bytes())
    try:
        exported = export.deserialize(serialized)
    except Exception as error:
        fix = "give it the bytes of `jax.export.export(...).serialize()`"
        raise fail(f"JAX cannot read {source}: {error}", fix) from error
    if "cpu" not in exported.platforms or exported.nr_devices > 1:
        found = f"{exported.nr_devices} devices of {', '.join(exported.platforms)}"
        raise fail(f"it is for {found}", "export it for one device, with platforms=['cpu']")

    specs = [concrete(aval, sizes) for aval in exported.in_avals]
    inputs = [describe(name, spec) for name, spec in zip(input_names(exported), specs, strict=True)]
    weights = load_file(weights_path) if weights_path else {}
    for name, weight in weights.items():
        if describe(name, weight) not in inputs:
            fix = f"give each weight the name, type and shape of an input: {inputs}"
            raise fail(f"no input is like the weight {describe(name, weight)}", fix)
    bound = [index for index, it in enumerate(inputs) if it["name"] in weights]
    free = [index for index in range(len(inputs)) if index not in bound]
    hlo, results = lower(exported, specs, bound + free)

    names = [inputs[index]["name"] for index in bound]
    outputs = zip(paths(exported.out_tree), results, strict=True)
    signature = {
        "name": exported.fun_name,
        "inputs": [inputs[index] for index in free],
        "outputs": [describe(dotted(path), like) for path, like in outputs],
        "labels": [{"name": name, "frozen": False} for name in names],
    }
    tensors = {f"weights.{number}": weights[name] for number, name in enumerate(names)}
    tensors["hlo"] = np.frombuffer(hlo.as_serialized_hlo_module_proto(), np.uint8)
    tensors["hlo_text"] = np.frombuffer(hlo.as_hlo_text().encode(), np.uint8)
    write(target, signature, tensors)


def size(text: str) -> tuple[str, int]:
    name, number = text.split("=")
    return name, int(number)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the serialised export")
    parser.add_argument("target", type=Path, help="the safetensors file to write")
    parser.add_argument(
        "--size",
        type=size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the value of a symbolic size",
    )
    parser.add_argument("--weights", type=Path, help="safetensors of inputs to keep in the file")
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    try:
        convert(flags.source, flags.target, dict(flags.size), flags.weights)
    except (OSError, ValueError, SafetensorError, jax.errors.JaxRuntimeError) as error:
        sys.exit(f"error: {error}")
