#!/usr/bin/env python3
"""Compares `traxel run` with ONNX Runtime on the folders that export_models.py wrote.

Each side runs in its own processes, in turn. The columns are the largest difference over the
largest output, the median time of a call, the peak memory, and the time from a second process's
start to its first answer. It fails if a model is refused or differs by more than 1e-4.

`--torch` adds PyTorch's time over traxel's. `--train` compares a step of AdamW with PyTorch's, and
fails if the first losses differ by more than 0.1%.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from command import ROOT, RefusedError, run

TOLERANCE = 1e-4
LOSS_TOLERANCE = 1e-3
FILES = ["model.onnx", "--input", "inputs.npz"]
PEER = Path(__file__).with_name("run_onnxruntime.py")


@dataclass
class Process:
    """What one process took."""

    seconds: float
    peak_bytes: int
    # Its last line, if it timed calls.
    report: dict[str, float]


def measure(command: list[str], folder: Path) -> Process:
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    assert child.stdout is not None
    lines = child.stdout.read().splitlines()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        raise RuntimeError(f"{command} failed in {folder}")
    return Process(seconds, usage.ru_maxrss * 1024, json.loads(lines[-1]) if lines else {})


def in_turns(commands: list[list[str]], folder: Path, rounds: int) -> list[Process]:
    """Each command's median process, by the time of a call."""
    runs = [[measure(command, folder) for command in commands] for _ in range(rounds)]
    return [sorted(own, key=lambda it: it.report["seconds"])[rounds // 2] for own in zip(*runs)]


def compared(ours: Process, theirs: Process) -> list[str]:
    """Both times of a call, their ratio, and both peaks of memory."""
    our_time, their_time = ours.report["seconds"], theirs.report["seconds"]
    return [
        f"{1000 * our_time:.1f} / {1000 * their_time:.1f}",
        f"{their_time / our_time:.2f}",
        f"{ours.peak_bytes / 2**20:.0f} / {theirs.peak_bytes / 2**20:.0f}",
    ]


def torch_side(args: argparse.Namespace, folder: Path) -> list[str]:
    name = folder.name.rsplit("-", 1)[0]
    flags = [f"--{flag}" for flag in ("train", "compile") if getattr(args, flag)]
    script = str(PEER.with_name("run_torch.py"))
    return [args.torch, script, name, f"--repeat={args.repeat}", *flags]


def difference(traxel: Path, folder: Path) -> float:
    peer = [sys.executable, str(PEER), *FILES]
    subprocess.run([*peer, "--output", "expected.npz"], cwd=folder, check=True, capture_output=True)
    found = run(traxel, folder)
    errors = []
    with np.load(folder / "expected.npz") as expected:
        for name, wanted in expected.items():
            np.testing.assert_equal(found[name].shape, wanted.shape)
            gap = np.abs(found[name].astype(np.float64) - wanted).max()
            errors.append(gap / np.abs(wanted).max())
    return float(np.max(errors))


def costs(args: argparse.Namespace, folder: Path) -> list[str]:
    """Time and memory beside ONNX Runtime's, both first answers, and PyTorch's time over ours."""
    sides = [[str(args.traxel.resolve()), "--json", "run"], [sys.executable, str(PEER)]]
    timed = [[*side, *FILES, f"--repeat={args.repeat}"] for side in sides]
    # A file from the Hub has no model in PyTorch.
    if args.torch and not folder.name.endswith("-hub"):
        timed.append(torch_side(args, folder))
    ours, theirs, *torch = in_turns(timed, folder, args.rounds)
    our_start, their_start = (measure([*side, *FILES], folder).seconds for side in sides)
    speeds = [compared(ours, it)[1] for it in torch]
    return [*compared(ours, theirs), f"{our_start:.2f} / {their_start:.2f}", *speeds]


def compare_training(args: argparse.Namespace) -> int:
    print("| model | ms, ours / PyTorch's | speed | peak MiB |")
    print("| --- | ---: | ---: | ---: |")
    status = 0
    for folder in args.folders:
        sides = [[str(args.train.resolve()), str(args.repeat)], torch_side(args, folder)]
        ours, theirs = in_turns(sides, folder, args.rounds)
        cells = compared(ours, theirs)
        our_loss, their_loss = ours.report["loss"], theirs.report["loss"]
        if not math.isclose(our_loss, their_loss, rel_tol=LOSS_TOLERANCE):
            cells, status = [f"the losses are {our_loss} and {their_loss}"], 1
        print("|", " | ".join([folder.name, *cells]), "|", flush=True)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--traxel", type=Path, default=ROOT / "target/release/traxel")
    parser.add_argument("--rounds", type=int, default=3, help="0 compares only the answers")
    parser.add_argument("--repeat", type=int, default=10)
    parser.add_argument("--torch", help="a Python that has PyTorch")
    parser.add_argument("--compile", action="store_true", help="PyTorch uses torch.compile")
    parser.add_argument("--train", type=Path, metavar="BENCH", help="the onnx_training program")
    args = parser.parse_args()
    if args.train:
        args.torch = args.torch or sys.executable
        return compare_training(args)

    print("| model | difference | ms, ours / its | speed | peak MiB | first answer, s | PyTorch |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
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
        cells = costs(args, folder) if args.rounds else []
        print("|", " | ".join([folder.name, f"{error:.0e}", *cells]), "|", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
