#!/usr/bin/env python3
"""ONNX Runtime's side of compare_models.py, with the flags of `traxel run` and its own defaults."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime
from command import save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--input", required=True)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--repeat", type=int, default=0)
    args = parser.parse_args()

    session = onnxruntime.InferenceSession(args.model, providers=["CPUExecutionProvider"])
    inputs = dict(np.load(args.input))
    outputs = session.run(None, inputs)
    if args.output:
        names = [output.name for output in session.get_outputs()]
        save(args.output, dict(zip(names, outputs, strict=True)))

    times = []
    for _ in range(args.repeat):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    if times:
        print(json.dumps({"seconds": statistics.median(times)}))


if __name__ == "__main__":
    main()
