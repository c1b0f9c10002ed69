"""The bundle's steps, in the order in which they tell the most."""

import argparse
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sides import HERE
from speedrun import Speedrun
from workloads import WORKLOADS

# GPT-2's smallest size, and that of Llama 3.2 with a billion weights.
GPT2, LLAMA = "gpt2-12-8-1024-768-50257", "llama-16-2048-8192-8-128256-256"
TINY_GPT2, TINY_LLAMA = "gpt2-1-2-32-64-101", "llama-1-128-96-1-101-12"
TINY_SPEEDRUN = Speedrun(width=8, batch=16, epochs=2, train_examples=32, test_examples=16)
ROUTINES = ["cholesky", "lu", "qr", "eigh", "svd"]
# How many matrices, and their size.
BATCHES, TINY_BATCHES = ["1-1024", "16-128", "1024-16"], ["2-12"]

# The op cases and the transforms. The other tests read the source, or are about the CPU itself.
TESTS = {
    "ops": r"families::|.*of_one_device",
    "api": r"(accuracy|callbacks|control|custom|derivatives|eager|jit|numpy|pmap|precision|scalars|stacks|trees|vmap)::"
    r"|reported::(?!arithmetic|special_values)",
}
FEW_TESTS = {"ops": "families::ordering", "api": "vmap::"}

GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE"
LEVERS = {
    "loops-in-graphs": GRAPHS,
    "unrolled-graphs": f"{GRAPHS} --xla_gpu_command_buffer_unroll_loops=true",
    "small-graphs": "--xla_gpu_graph_min_graph_size=1",
}


@dataclass
class Step:
    # Its work, a slash, and its side.
    name: str
    # What the command prints: anything, a line for each workload, or the events of a training run.
    # With `tests` it is a program of tests, and the pattern of those to run.
    kind: Literal["plain", "workloads", "speedrun", "tests"]
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)


def speedrun_for(options: argparse.Namespace) -> Speedrun:
    return TINY_SPEEDRUN if options.tiny else Speedrun()


def steps(options: argparse.Namespace, folder: Path) -> list[Step]:
    traxel, workloads = str(folder / "bin/traxel"), str(folder / "bin/workloads")
    tiny = options.tiny

    def peer(script: str, *arguments: object) -> list[str]:
        python = options.torch if script.startswith("torch") else sys.executable
        return [python, "-B", str(HERE / f"{script}.py"), *map(str, arguments)]

    def beside_peers(work: str, script: str, *names: str) -> list[Step]:
        commands = {"traxel": [workloads, *names]}
        commands |= {side: peer(f"{side}_{script}", *names) for side in options.peers}
        return [Step(f"{work}/{side}", "workloads", it) for side, it in commands.items()]

    every = [
        Step("smoke/devices", "plain", [traxel, "devices"]),
        Step("smoke/train", "plain", [traxel, "train", "--epochs=1", "--limit=512", "--width=8"]),
        Step("smoke/attention", "tests", [str(folder / "bin/api"), "precision::attention"]),
    ]

    speedrun = speedrun_for(options).command(folder, traxel)
    every.append(Step("speedrun/traxel", "speedrun", speedrun))
    for form in ("compiled", "eager") if "torch" in options.peers else ():
        every.append(
            Step(f"speedrun/torch-{form}", "speedrun", peer("torch_speedrun", folder, form))
        )

    gpt2, llama = (TINY_GPT2, TINY_LLAMA) if tiny else (GPT2, LLAMA)
    every += beside_peers("gpt2", "language", gpt2)
    every += beside_peers("llama", "language", llama)

    for program, pattern in (FEW_TESTS if tiny else TESTS).items():
        every.append(Step(f"tests/{program}", "tests", [str(folder / "bin" / program), pattern]))

    # With all of these off, a work is as its first step ran it.
    for lever, flags in LEVERS.items():
        variables = {"XLA_FLAGS": flags}
        every.append(Step(f"levers/speedrun-{lever}", "speedrun", speedrun, variables))
        every.append(Step(f"levers/llama-{lever}", "workloads", [workloads, llama], variables))
    unrolled = [*speedrun, f"--unroll={2 if tiny else 5}"]
    every.append(Step("levers/speedrun-unrolled-scan", "speedrun", unrolled))
    every.append(Step("levers/gpt2-without-cudnn", "workloads", [workloads, gpt2, "--plain"]))

    sizes = TINY_BATCHES if tiny else BATCHES
    factorisations = [f"{routine}-{size}" for size in sizes for routine in ROUTINES]
    every += beside_peers("factorisations", "workloads", *factorisations)
    # The loops take too long on the largest.
    without = [workloads, *factorisations[-2 * len(ROUTINES) :], "--plain"]
    every.append(Step("factorisations/without-cusolver", "workloads", without))

    on_cpu = {"TRAXEL_PLATFORM": "cpu", "JAX_PLATFORMS": "cpu"}
    on_cpu["TRAXEL_PLUGIN"] = str(folder / "cpu_plugin.so")
    thirds = [WORKLOADS[3:4]] if tiny else [WORKLOADS[start::3] for start in range(3)]
    for number, names in enumerate(thirds, 1):
        for step in beside_peers(f"cpu-{number}", "workloads", *names):
            every.append(Step(step.name, step.kind, step.command, on_cpu))
    return every
