"""The comparisons of `traxel generate`, `lora` and `gpt`. Their peers print what they print."""

import argparse
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from results import Results
from sides import HERE, ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = "The history of the printing press begins"
# Each word is one token.
LONG = " ".join(["One", "two", "three", "four"] * 128)
NEW_TOKENS = 64
# The accumulated batches, the batch and the length.
LORA = (4, 2, 128)
# The batch, the length, the width, the layers, and the steps in an epoch.
GPTS = {"gpt": (16, 128, 128, 4, 24), "gpt-wide": (8, 256, 384, 6, 6)}
# The model that `traxel generate` runs, and the type of its weights.
GENERATED = {"llama": (MODEL, "bf16"), "gpt2": ("distilbert/distilgpt2", "f32")}
WORKS = [*GENERATED, "lora", *GPTS]
EPOCHS = 3

WRITTEN = re.compile(r"\[(\d+) tokens read in ([\d.]+) s, then \d+ written at ([\d.]+) a")
TRAINED = re.compile(r"^\w+ \d+: loss ([\d.]+), ([\d.]+) s$", re.MULTILINE)


@dataclass
class Output:
    """What a process printed, the seconds until it first did, and its peak bytes."""

    text: str
    errors: str
    first: float
    peak: int


def run(command: list[str], lines: str = "") -> Output:
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as errors:
        given.write(lines)
        given.seek(0)
        began = time.perf_counter()
        with subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=errors) as side:
            assert side.stdout
            text, first = side.stdout.read(1), time.perf_counter() - began
            text += side.stdout.read()
            _, status, usage = os.wait4(side.pid, 0)
        errors.seek(0)
        if status != 0:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()}")
        return Output(text.decode(), errors.read(), first, usage.ru_maxrss * 1024)


@dataclass
class Language:
    options: argparse.Namespace
    # traxel's name in the results, and its program.
    ours: str
    program: str
    folder: Path
    results: Results

    def peer(self, script: str, *arguments: object) -> list[str]:
        python = sys.executable if script.startswith("jax") else self.options.torch
        return [python, str(HERE / f"{script}.py"), *map(str, arguments)]

    def chosen(self, commands: dict[str, list[str]]) -> dict[str, list[str]]:
        names = [self.ours, *self.options.peers]
        return {name: command for name, command in commands.items() if name.split()[0] in names}

    def generate(self, work: str) -> None:
        """Each side writes twice after each prompt, and is timed the second time.

        The prompts take turns, so that neither is still in traxel's key-value cache.
        """
        model, dtype = GENERATED[work]
        ours = [self.program, "generate", f"--weights={model}", f"--tokens={NEW_TOKENS}"]
        commands = {
            self.ours: ours,
            "torch f32": self.peer("torch_generate", model, "f32", NEW_TOKENS),
        }
        if dtype != "f32":
            commands[f"{self.ours} f32"] = [*ours, "--dtype=f32"]
            commands["torch"] = self.peer("torch_generate", model, dtype, NEW_TOKENS)
        file, exact = self.folder / "model.gguf", set()
        has_llama_cpp = work == "llama" and "llama.cpp" in self.options.peers
        if has_llama_cpp:
            run(self.peer("write_gguf", model, file))
        # This fills the compile cache.
        run([*ours, SHORT])
        for _ in range(self.options.rounds):
            for name, command in self.chosen(commands).items():
                output = run(command, f"{SHORT}\n{LONG}\n" * 2)
                _, _, short, long = WRITTEN.findall(output.errors)
                exact |= {output.text} if dtype == "f32" or name.endswith("f32") else set()
                if long[0] != "512" or len(exact) > 1:
                    sys.exit(f"{work}: {name} read {long[0]} tokens, and in f32 there is {exact}")
                self.results[f"{work}, a token"][name].append(1 / float(short[2]))
                self.results[f"{work}, a token after 512"][name].append(1 / float(long[2]))
                self.results[f"{work}, reading 512"][name].append(float(long[1]))
                self.results[f"{work} memory"][name].append(output.peak)
            first = run([*ours, SHORT]).first
            self.results[f"{work}, to the first token"][self.ours].append(first)
            if has_llama_cpp:
                self.llama_cpp(file)

    def llama_cpp(self, file: Path) -> None:
        cores = len(os.sched_getaffinity(0))
        for work, prompt, tokens, depth in (
            ("a token", 0, NEW_TOKENS, 0),
            ("a token after 512", 0, NEW_TOKENS, 512),
            ("reading 512", 512, 0, 0),
        ):
            flags = f"-t {cores} -p {prompt} -n {tokens} -d {depth} -fa 0,1 -r 1 -o json".split()
            forms = json.loads(run([self.options.llama_bench, "-m", str(file), *flags]).text)
            seconds = min(form["avg_ns"] for form in forms) / 1e9 / max(tokens, 1)
            self.results[f"llama, {work}"]["llama.cpp"].append(seconds)

    def lora(self) -> None:
        text, start = self.text(20_000), self.folder / "start"
        sizes = [f"--{x}={n}" for x, n in zip(("accumulate", "batch", "length"), LORA, strict=True)]
        ours = [self.program, str(text), *sizes]
        run([*ours, "--steps=0", f"--out={start}"])
        commands = {self.ours: [*ours, f"--steps={EPOCHS}", f"--out={self.folder}/run"]}
        for dtype in self.options.lora_dtypes:
            given = (MODEL, dtype, text, start / "adapters.safetensors", EPOCHS, *LORA)
            commands[f"torch {dtype}"] = self.peer("torch_lora", *given)
        self.train("lora", commands, 1)

    def gpt(self, work: str) -> None:
        *sizes, steps = GPTS[work]
        text, start = self.text(steps * sizes[0] * (sizes[1] + 1)), self.folder / "start"
        names = ("batch", "length", "width", "layers")
        ours = [self.program, str(text), *(f"--{x}={n}" for x, n in zip(names, sizes, strict=True))]
        run([*ours, "--epochs=0", f"--out={start}"])
        given = (text, start / "model.safetensors", EPOCHS, sizes[0])
        run(self.peer("jax_gpt", "order", *given))
        commands = {
            self.ours: [*ours, f"--epochs={EPOCHS}", f"--out={self.folder}/run"],
            "jax scan": self.peer("jax_gpt", "scan", *given),
            "jax loop": self.peer("jax_gpt", "loop", *given),
            "torch": self.peer("torch_gpt", given[1]),
        }
        self.train(work, commands, steps)

    def text(self, size: int) -> Path:
        """So many bytes of the manual."""
        pages = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
        (path := self.folder / "text").write_bytes(pages.encode("ascii", "ignore")[:size])
        return path

    def train(self, work: str, commands: dict[str, list[str]], steps: int) -> None:
        """The first line includes compiling, and is not timed. Every loss must agree."""
        expected: list[float] = []
        for _ in range(self.options.rounds):
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            for name, command in self.chosen(commands).items():
                output = run(command)
                lines = TRAINED.findall(output.text)[:EPOCHS]
                losses, seconds = ([float(line[column]) for line in lines] for column in (0, 1))
                expected, tolerance = expected or losses, 3e-2 if "bf16" in name else 1e-3
                pairs = zip(losses, expected, strict=True)
                if not all(math.isclose(*pair, rel_tol=tolerance) for pair in pairs):
                    sys.exit(f"{work}: the losses of {name} are {losses}, not {expected}")
                self.results[work][name].append(statistics.median(seconds[1:]) / steps)
                self.results[f"{work} memory"][name].append(output.peak)

    def measure(self, work: str) -> None:
        if work in GPTS:
            self.gpt(work)
        elif work in GENERATED:
            self.generate(work)
        else:
            self.lora()
