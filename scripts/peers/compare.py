#!/usr/bin/env python3
"""Runs traxel and its peers in turns, checks that they agree, and prints the ratios.

Run it with a Python that has scripts/peers/requirements.txt. Every side may use all the cores that
this process may, so pin it with `taskset` to use fewer.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import language
import science
import sides
from job import MOMENTUM, RATE, Job
from results import Results, beside_the_faster, chart, table
from sides import HERE
from speedrun import Outcome, Speedrun
from workloads import HELD_OUT, WORKLOADS

JOBS = {
    "resnet9-64x64": Job("resnet9", width=64, batch=64, steps=4, epochs=3),
    "resnet9-16x512": Job("resnet9", width=16, batch=512, steps=4, epochs=3),
    "mlp": Job("mlp", width=0, batch=128, steps=468, epochs=4),
    "start": Job("resnet9", width=16, batch=64, steps=1, epochs=2),
}
# The model, the batch and the timed steps of each `traxel bench`.
BENCHES = {"resnet50-infer": ("resnet50-v2", 8, 6), "resnet50-train": ("resnet50-v1", 8, 3)}
# Four steps an epoch. The second epoch trains the whitening's bias, and is the one that is timed.
SPEEDRUN = Speedrun(epochs=2, train_examples=8000, test_examples=100)
EXAMPLES = [*language.WORKS, *science.WORKS]
WORKS = [*JOBS, "speedrun", *BENCHES, "calls", "staging", "workloads", *EXAMPLES]
PEERS = ["jax", "torch", "candle", "llama.cpp"]
# How far a side's loss in the second epoch may be from the first side's.
TOLERANCE = {"f16": 1e-2, "bf16": 3e-2}
TOLERANCE_F32 = 1e-3
# The same for the logits' norm, and for the loss after one update at a rate that multiplies it.
TOLERANCE_RESNET = {"infer": 1e-4, "train": 1e-2}


def python(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / f"{name}.py"), *map(str, arguments)]


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.results: Results = defaultdict(lambda: defaultdict(list))
        self.programs: dict[str, str] = {}
        # The examples and the benchmarks have no --driver.
        os.environ["TRAXEL_DRIVER"] = options.drivers[0]
        # A build for each driver, because linking xla-rs slows the start and takes memory.
        for driver in options.drivers:
            arguments = [
                "--bins",
                *(f"--bench={x}" for x in ("calls", "staging", "workloads") if x in options.works),
            ]
            examples = {x.split("-")[0] for x in options.works if x in EXAMPLES}
            examples -= language.GENERATED.keys()
            arguments += [f"--example={x}" for x in examples]
            arguments += ["--features=xla-rs"] * (driver == "xla-rs")
            for name, path in sides.cargo_build(*arguments).items():
                self.programs[f"{driver} {name}"] = shutil.copy(path, f"{path}-{driver}")
        if "candle" in options.peers and JOBS.keys() & options.works:
            manifest = f"--manifest-path={HERE}/candle/Cargo.toml"
            self.programs |= sides.cargo_build(manifest, flags="-C target-cpu=native")

    def commands(self, work: str, folder: Path) -> dict[str, list[str]]:
        """Each side of a training job, by a name that starts with its driver or peer."""
        job = JOBS[work]
        ours = ["train", "--json", f"--model={job.model}"]
        ours += [f"--data={folder}", f"--init={folder}/init.safetensors", f"--batch={job.batch}"]
        ours += [f"--epochs={job.epochs}", f"--lr={RATE}", f"--momentum={MOMENTUM}"]
        ours += [f"--width={job.width}"] * (job.width > 0)
        commands = {}
        for driver in self.options.drivers:
            commands[driver] = [self.programs[f"{driver} traxel"], *ours, f"--driver={driver}"]
            if work != "start":
                commands[f"{driver} jit"] = [*commands[driver], "--mode=jit"]
        commands["jax loop"] = python("jax_train", folder, "loop")
        if work != "start":
            first = self.options.drivers[0]
            for dtype in TOLERANCE if job.model == "resnet9" else []:
                commands[f"{first} {dtype}"] = [*commands[first], f"--dtype={dtype}"]
            commands["jax scan"] = python("jax_train", folder, "scan")
            commands["torch"] = [
                self.options.torch,
                *python("torch_train", folder, "contiguous")[1:],
            ]
            commands["torch channels-last"] = [*commands["torch"][:-1], "last"]
            commands["candle"] = [
                self.programs.get("candle-peer", ""),
                *map(str, (folder, RATE, MOMENTUM)),
            ]
        chosen = self.options.drivers + self.options.peers
        return {name: command for name, command in commands.items() if name.split()[0] in chosen}

    def train(self, work: str, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(JOBS[work])))
        subprocess.run(python("jax_train", folder, "prepare"), check=True)
        commands, losses = self.commands(work, folder), []
        cache = folder / "cache" if work == "start" else None
        # The round before the first fills the compile caches.
        for turn in range(-1 if work == "start" else 0, self.options.rounds):
            for name, command in list(commands.items()):
                if (run := sides.train(command, self.options.patience, cache)) is None:
                    print(f"{work}: {name} did not finish an epoch in {self.options.patience} s")
                    del commands[name]
                    continue
                losses.append(run.second_loss)
                tolerance = TOLERANCE.get(name.split()[-1], TOLERANCE_F32)
                if not math.isclose(run.second_loss, losses[0], rel_tol=tolerance):
                    sys.exit(f"{work}: the loss of {name} is {run.second_loss}, not {losses[0]}")
                if work != "start":
                    self.results[work][name].append(run.epoch_seconds / JOBS[work].steps)
                    self.results[f"{work} memory"][name].append(run.peak_bytes)
                elif turn >= 0:
                    self.results[work][name].append(run.seconds_to_first_epoch)

    def speedrun(self, folder: Path) -> None:
        driver = self.options.drivers[0]
        program = self.programs[f"{driver} traxel"]
        SPEEDRUN.prepare(folder, program)
        commands = {driver: SPEEDRUN.command(folder, program)}
        for form in ("eager", "compiled") if "torch" in self.options.peers else ():
            commands[f"torch {form}"] = [
                self.options.torch,
                *python("torch_speedrun", folder, form)[1:],
            ]
        steps, losses = SPEEDRUN.train_examples // SPEEDRUN.batch, []
        for _ in range(self.options.rounds):
            for name, command in commands.items():
                outcome = Outcome.of(subprocess.check_output(command, text=True))
                losses.append(outcome.first_loss)
                if not math.isclose(losses[-1], losses[0], rel_tol=TOLERANCE_F32):
                    sys.exit(f"speedrun: the loss of {name} is {losses[-1]}, not {losses[0]}")
                self.results["speedrun"][name].append(outcome.epoch_seconds / steps)

    def resnet(self, work: str, folder: Path) -> None:
        (model, batch, steps), kind, file = BENCHES[work], work.split("-")[1], folder / "weights"
        programs = {x: [self.programs[f"{x} traxel"], "bench"] for x in self.options.drivers}
        tiny = ["infer", f"--model={model}", "--batch=1", "--steps=1", "--image-size=32"]
        subprocess.check_output([*programs[self.options.drivers[0]], *tiny, f"--save={file}"])
        ours = [kind, "--json", f"--init={file}", f"--batch={batch}", f"--steps={steps}"]
        commands = {x: [*program, *ours, f"--driver={x}"] for x, program in programs.items()}
        for peer, forms in (("jax", ("NHWC", "NCHW")), ("torch", ("contiguous", "last"))):
            for form in forms if peer in self.options.peers else ():
                command = python(f"{peer}_resnet", kind, file, batch, steps, form)
                command[0] = self.options.torch if peer == "torch" else command[0]
                commands[f"{peer} {form}"] = command
        figures = []
        for _ in range(self.options.rounds):
            for name, command in commands.items():
                seconds, figure, peak_bytes = sides.bench(command)
                figures.append(figure)
                if not math.isclose(figure, figures[0], rel_tol=TOLERANCE_RESNET[kind]):
                    sys.exit(f"{work}: the figure of {name} is {figure}, not {figures[0]}")
                self.results[work][name].append(seconds)
                self.results[f"{work} memory"][name].append(peak_bytes)

    def example(self, work: str, folder: Path) -> None:
        driver = self.options.drivers[0]
        name = "traxel" if work in language.GENERATED else work.split("-")[0]
        program = self.programs[f"{driver} {name}"]
        if work in science.WORKS:
            science.measure(work, program, folder, self.options, self.results)
        else:
            language.Language(self.options, driver, program, folder, self.results).measure(work)

    def workloads(self) -> None:
        """Each side gives the sum of its results' sizes, and those must agree."""
        driver, names = self.options.drivers[0], self.options.workloads
        commands = {driver: [self.programs[f"{driver} workloads"], *names]}
        commands["jax"] = python("jax_workloads", *names)
        commands["torch"] = [self.options.torch, *python("torch_workloads", *names)[1:]]
        if self.options.compile:
            commands["torch compiled"] = [*commands["torch"], "--compile"]
        figures: dict[str, float] = {}
        for _ in range(self.options.rounds):
            for side in (it for it in commands if it.split()[0] in [driver, *self.options.peers]):
                for line in map(json.loads, subprocess.check_output(commands[side]).splitlines()):
                    name, figure = line["name"], line["figure"]
                    tolerance = TOLERANCE["bf16"] if "bf16" in name else TOLERANCE_F32
                    if not math.isclose(
                        figure, figures.setdefault(name, figure), rel_tol=tolerance
                    ):
                        sys.exit(f"{name}: the figure of {side} is {figure}, not {figures[name]}")
                    self.results[name][side].append(line["seconds"])

    def bench(self, work: str) -> None:
        """Each side checks its own results, against the same expected values."""
        arguments: list[list[int]] = [[], [2], [8]] if work == "calls" else [[]]
        peers = arguments if "jax" in self.options.peers else []
        drivers = self.options.drivers if work == "calls" else self.options.drivers[:1]
        for _ in range(self.options.rounds):
            turns = [(x, sides.criterion(self.programs[f"{x} {work}"], x)) for x in drivers]
            turns += [("jax", sides.script(python(f"jax_{work}", *x))) for x in peers]
            for side, times in turns:
                for name, seconds in sorted(times.items()):
                    self.results[name][side].append(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--works", nargs="+", choices=WORKS, default=WORKS, help="what to measure")
    add("--workloads", nargs="+", default=WORKLOADS + HELD_OUT, help="kinds and sizes")
    add("--compile", action="store_true", help="time workloads under torch.compile as well")
    add("--drivers", nargs="+", choices=["plugin", "xla-rs"], default=["plugin"], help="of traxel")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="who else runs")
    add("--rounds", type=int, default=3, help="turns that each side gets")
    add("--patience", type=float, default=40, help="seconds that a first epoch may take")
    add("--torch", default=sys.executable, help="a Python that has PyTorch")
    add("--llama-bench", default="llama-bench", help="llama.cpp's program of that name")
    add("--lora-dtypes", nargs="+", default=["bf16", "f32"], help="of PyTorch's base, for `lora`")
    add("--chart", type=Path, help="an SVG file to draw the ratios in")
    options = parser.parse_args()

    comparison = Comparison(options)
    for work in options.works:
        print(f"measuring {work}", file=sys.stderr)
        if work in JOBS or work in BENCHES:
            with tempfile.TemporaryDirectory() as folder:
                (comparison.train if work in JOBS else comparison.resnet)(work, Path(folder))
        elif work == "speedrun":
            with tempfile.TemporaryDirectory() as folder:
                comparison.speedrun(Path(folder))
        elif work in EXAMPLES:
            with tempfile.TemporaryDirectory() as folder:
                comparison.example(work, Path(folder))
        elif work == "workloads":
            comparison.workloads()
        else:
            comparison.bench(work)
    print(table(comparison.results, options.drivers[0]))
    if "workloads" in options.works and {"jax", "torch"} <= set(options.peers):
        for is_held_out in sorted({x in HELD_OUT for x in options.workloads}):
            names = [x for x in options.workloads if (x in HELD_OUT) == is_held_out]
            print(beside_the_faster({x: comparison.results[x] for x in names}))
    if options.chart:
        options.chart.write_text(chart(comparison.results, options.drivers[0]))


if __name__ == "__main__":
    main()
