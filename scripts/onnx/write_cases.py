#!/usr/bin/env python3
"""Records what ONNX Runtime gives for the small models of cases.py, so the tests need no Python."""

import numpy as np
import onnxruntime
from cases import CASES, REFUSED, USED_BY_TESTS, Case
from command import ROOT, Arrays


def stored(name: str, case: Case) -> Arrays:
    arrays = {f"{name}:model": np.frombuffer(case.model().SerializeToString(), np.uint8)}
    return arrays | {f"{name}:in:{key}": value for key, value in case.inputs.items()}


def answers(name: str, case: Case) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(case.model().SerializeToString(), options)
    outputs = zip(session.get_outputs(), session.run(None, case.inputs), strict=True)
    return {f"{name}:out:{output.name}": value for output, value in outputs}


def main() -> None:
    arrays: Arrays = {}
    for name, case in (CASES | USED_BY_TESTS | REFUSED).items():
        try:
            arrays |= stored(name, case)
            if name in CASES:
                arrays |= answers(name, case)
        except Exception as error:
            error.add_note(f"in the case `{name}`")
            raise
    np.savez_compressed(ROOT / "tests/train/fixtures/onnx.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
