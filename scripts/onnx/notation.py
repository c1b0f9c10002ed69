"""A short way to write a small model: ONNX's text for its nodes, and arrays for the rest.

Every value whose name starts with `y` is an output. An operand such as `$[1, 2]` or `$0.5` is a
constant.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.parser
from command import Arrays
from numpy.typing import NDArray

GENERATOR = np.random.default_rng(0)


def real(*shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    """Multiples of 1/64, which compress well."""
    return (GENERATOR.integers(-128, 128, shape) / 64 * scale).astype(np.float32)


def whole(limit: int, *shape: int, dtype: Any = np.int64) -> NDArray[Any]:
    return GENERATOR.integers(0, limit, shape).astype(dtype)


@dataclass
class Case:
    """`symbolic` gives the first axis of every input a name in place of its size."""

    nodes: str
    inputs: Arrays
    weights: dict[str, Any] = field(default_factory=dict)
    opset: int = 21
    functions: str = ""
    symbolic: bool = False

    def model(self) -> onnx.ModelProto:
        weights = dict(self.weights)

        def constant(match: re.Match[str]) -> str:
            array = np.asarray(json.loads(match[1]))
            name = f"constant{len(weights)}"
            weights[name] = array.astype(np.float32) if array.dtype == np.float64 else array
            return name

        nodes = re.sub(r"\$(\[[^\]]*\]|[-\w.]+)", constant, self.nodes)
        domains = f'["" : {self.opset}, "com.microsoft" : 1, "local" : 1]'
        model = onnx.parser.parse_model(
            f"<ir_version: 10, opset_import: {domains}> case () => () {{ {nodes} }}{self.functions}"
        )
        graph = model.graph
        for name, array in self.inputs.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = ["batch", *array.shape[1:]] if self.symbolic else array.shape
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
        for name, array in weights.items():
            is_proto = isinstance(array, onnx.TensorProto)
            graph.initializer.append(array if is_proto else onnx.numpy_helper.from_array(array))
            graph.initializer[-1].name = name
        for node in graph.node:
            outputs = [name for name in node.output if name.startswith("y")]
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model
