"""The comparisons of the examples `gp`, `hmc`, `kalman` and `flow`, and how a peer reports."""

import argparse
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path

from language import run
from results import Results
from sides import HERE
from workloads import median_seconds

WORKS = ["gp", "hmc", "kalman", "flow"]
REPORTED = re.compile(r"^(.+): (\S+), in ([\d.]+) s$", re.MULTILINE)


def report(name: str, call: Callable[[], object], figure: float) -> None:
    """As examples/timing does, after a first call."""
    print(f"{name}: {figure:.9e}, in {median_seconds(call, least=1):.6f} s")


def measure(
    work: str, program: str, folder: Path, options: argparse.Namespace, results: Results
) -> None:
    """Every side's figure must agree. The flow is in f32, and the others in f64."""
    commands = {options.drivers[0]: [program, str(folder / "flow.png")]}
    if "jax" in options.peers:
        commands["jax"] = [sys.executable, str(HERE / "jax_science.py"), work]
    if "torch" in options.peers and work == "gp":
        commands["torch"] = [options.torch, str(HERE / "torch_gp.py")]
    figures, tolerance = dict[str, float](), 1e-3 if work == "flow" else 1e-6
    for _ in range(options.rounds):
        for side, command in commands.items():
            output = run(command)
            for name, figure, seconds in REPORTED.findall(output.text):
                expected = figures.setdefault(name, float(figure))
                if not math.isclose(float(figure), expected, rel_tol=tolerance):
                    sys.exit(f"{name}: the figure of {side} is {figure}, not {expected}")
                results[name][side].append(float(seconds))
            results[f"{work} memory"][side].append(output.peak)
