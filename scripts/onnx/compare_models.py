#!/usr/bin/env python3
"""Compares `traxel run` with ONNX Runtime on the folders that export_models.py wrote.

Each side runs in its own processes, in turn. The columns are the largest difference over the
largest output, the median time of a call, the peak memory, and the time from a second process's
start to its first answer. It fails if a model is refused or differs by more than 1e-4.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from command import ROOT, RefusedError, run

TOLERANCE = 1e-4
PEER = Path(__file__).with_name("run_onnxruntime.py")


@dataclass
class Process:
    """What one process took."""

    seconds: float
    peak_bytes: int
    call_seconds: float


def measure(command: list[str], folder: Path, repeat: int) -> Process:
    flags = ["model.onnx", "--input", "inputs.npz"]
    flags += ["--repeat", str(repeat)] if repeat else []
    start = time.perf_counter()
    child = subprocess.Popen([*command, *flags], cwd=folder, stdout=subprocess.PIPE, text=True)
    assert child.stdout is not None
    lines = child.stdout.read().splitlines()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        raise RuntimeError(f"{command} failed in {folder}")
    call_seconds = json.loads(lines[-1])["seconds"] if repeat else 0.0
    return Process(seconds, usage.ru_maxrss * 1024, call_seconds)


def difference(traxel: Path, folder: Path) -> float:
    peer = [sys.executable, str(PEER), "model.onnx", "--input", "inputs.npz"]
    subprocess.run([*peer, "--output", "expected.npz"], cwd=folder, check=True, capture_output=True)
    found = run(traxel, folder)
    errors = []
    with np.load(folder / "expected.npz") as expected:
        for name, wanted in expected.items():
            np.testing.assert_equal(found[name].shape, wanted.shape)
            gap = np.abs(found[name].astype(np.float64) - wanted).max()
            errors.append(gap / np.abs(wanted).max())
    return float(np.max(errors))


def costs(traxel: Path, folder: Path, rounds: int, repeat: int) -> list[str]:
    """For time, memory and the first answer: traxel's, ONNX Runtime's, and their ratio."""
    sides = [[str(traxel.resolve()), "--json", "run"], [sys.executable, str(PEER)]]
    runs = [[measure(side, folder, repeat) for side in sides] for _ in range(rounds)]
    ours, theirs = (statistics.median(it[side].call_seconds for it in runs) for side in (0, 1))
    our_peak, their_peak = (it.peak_bytes / 2**20 for it in runs[-1])
    our_start, their_start = (measure(side, folder, 0).seconds for side in sides)
    return [
        f"{1000 * ours:.1f} / {1000 * theirs:.1f}",
        f"{theirs / ours:.2f}",
        f"{our_peak:.0f} / {their_peak:.0f}",
        f"{our_start:.2f} / {their_start:.2f}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--traxel", type=Path, default=ROOT / "target/release/traxel")
    parser.add_argument("--rounds", type=int, default=3, help="0 compares only the answers")
    parser.add_argument("--repeat", type=int, default=10)
    args = parser.parse_args()

    print("| model | difference | ms, ours / its | speed | peak MiB | first answer, s |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    status = 0
    for folder in args.folders:
        try:
            # A child's peak starts from this process's, so the arrays are read in another.
            with ProcessPoolExecutor(1) as pool:
                error = pool.submit(difference, args.traxel, folder).result()
        except RefusedError as refusal:
            print(f"| {folder.name} | {refusal} |", flush=True)
            status = 1
            continue
        except subprocess.CalledProcessError:
            print(f"| {folder.name} | ONNX Runtime cannot run it |", flush=True)
            continue
        if not error <= TOLERANCE:
            status = 1
        cells = costs(args.traxel, folder, args.rounds, args.repeat) if args.rounds else []
        print("|", " | ".join([folder.name, f"{error:.0e}", *cells]), "|", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
