"""Tests traxel on a device, times it beside JAX and PyTorch, and writes one report.

It runs from the folder that scripts/gpu-bundle builds. A step that fails does not stop the others.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import sides
from job import MOMENTUM, RATE, Job
from results import show
from sides import HERE

# In seconds: from the start to the end of the tests and of all, and for one side of one work.
TESTS_END, END, LONGEST = 120, 465, 80
# The op cases and the transforms. The other tests read the source, or are about the CPU itself.
TESTS = {
    "ops": r"families::|.*of_one_device",
    "api": r"(accuracy|callbacks|control|custom|derivatives|eager|jit|numpy|pmap|precision|scalars|stacks|trees|vmap)::"
    r"|reported::(?!arithmetic|special_values)",
}
FEW_TESTS = {"ops": "families::ordering", "api": "vmap::"}
TOO_FEW_DEVICES = re.compile(r"devices, but there are|there is no device \d")
# How far a peer's loss or sum of gradients may be from ours. Each rounds to 8 or 11 bits.
TOLERANCE = 5e-2

# The seconds for a unit of work, and a figure that all sides must agree on.
Timing = tuple[float, float]


class Bundle:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.start = options, folder, time.monotonic()
        subprocess.run(["tar", "-xzf", HERE.parent / "bin.tar.gz", "-C", folder], check=True)
        self.bin = folder / "bin"
        self.lines: list[str] = []
        self.causes: list[str] = []
        self.has_failed = False

    def say(self, line: str, is_failure: bool = False) -> None:
        """The report is whole at every moment, in case the machine is taken away."""
        print(line, flush=True)
        self.lines.append(line)
        self.has_failed |= is_failure
        self.options.report.write_text("\n".join(self.lines) + "\n")

    def limited(self, *command: object, end: float = END, most: float = LONGEST) -> list[str]:
        left = self.start + end - time.monotonic()
        return [
            "timeout",
            "--verbose",
            "-k2",
            f"{max(min(left, most), 0.001):.3f}",
            *map(str, command),
        ]

    def peer(self, name: str, *arguments: object) -> list[str]:
        python = self.options.torch if name.startswith("torch") else sys.executable
        return [python, "-B", str(HERE / f"{name}.py"), *map(str, arguments)]

    def attempt(self, *command: object) -> tuple[bool, str]:
        """Whether it succeeded before the tests' time was up, and what it printed."""
        command_line = self.limited(*command, end=TESTS_END, most=TESTS_END)
        done = subprocess.run(
            command_line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        return done.returncode == 0, done.stdout.decode(errors="replace").strip()

    def test(self, others: dict[str, list[str]]) -> None:
        """Each test has a process of its own, so that a crash loses no other."""
        commands = dict(others)
        for program, chosen in (FEW_TESTS if self.options.tiny else TESTS).items():
            listed = re.findall(r"(\S+): test", self.attempt(self.bin / program, "--list")[1])
            names = [name for name in listed if re.match(chosen, name)]
            if not names:
                self.say(f"**{program}** cannot list its tests", is_failure=True)
            commands |= {
                x: [str(self.bin / program), x, "--exact", "--include-ignored"] for x in names
            }
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            outcomes = dict(zip(commands, pool.map(lambda x: self.attempt(*x), commands.values())))
        failed = {name: text for name, (has_passed, text) in outcomes.items() if not has_passed}
        left_out = [name for name, text in failed.items() if TOO_FEW_DEVICES.search(text)]
        tests = outcomes.keys() - others.keys()
        self.say(f"\n## Tests\n\n{len(tests - failed.keys())} of {len(tests)} passed.")
        if left_out:
            self.say(f"\nThese {len(left_out)} need more devices: {', '.join(left_out)}.")
        for name in sorted(failed.keys() - left_out):
            self.say(f"\n**{name}** failed:\n```\n{failed[name][:3000]}\n```", is_failure=True)

    def compare(
        self, work: str, measure: Callable[[list[str]], Timing], commands: dict[str, list[str]]
    ) -> None:
        """A row for each side. The first is traxel."""
        ours = None
        for side, command in commands.items():
            if side.split()[0] not in ("traxel", *self.options.peers):
                continue
            # The sides' helpers leave stderr alone, so a shell keeps it for the report.
            log = self.folder / "stderr"
            logged = ["sh", "-c", '"$@" 2>"$0" || { echo "status $?" >>"$0"; exit 1; }', str(log)]
            try:
                seconds, figure = measure([*logged, *self.limited(*command)])
            except (RuntimeError, subprocess.SubprocessError, ValueError, LookupError) as error:
                self.say(f"| {work} | {side} | **failed** | | |", is_failure=True)
                cause = log.read_text(errors="replace")[-3000:].strip() or repr(error)
                self.causes.append(f"\n**{work}, {side}** failed:\n```\n{cause}\n```")
                continue
            ours = (seconds, figure) if side == "traxel" else ours
            differs = not math.isclose(figure, ours[1] if ours else figure, rel_tol=TOLERANCE)
            cells = [show(work, seconds), f"{seconds / ours[0]:.2f}" if ours else ""]
            cells.append(f"{figure:.5g}" + " **differs**" * differs)
            self.say(f"| {work} | {side} | {' | '.join(cells)} |", is_failure=differs)

    def run(self) -> None:
        folder, traxel, tiny = self.folder, str(self.bin / "traxel"), self.options.tiny
        is_there, devices = self.attempt(traxel, "devices")
        self.say(f"# traxel on {self.options.platform}\n\n```\n{devices}\n```", not is_there)

        job = Job("resnet9", *((4, 8, 2, 2) if tiny else (64, 512, 48, 4)), is_half=True)
        (folder / "job.json").write_text(json.dumps(asdict(job)))
        weights, (batch, steps) = folder / "weights", (8, 1) if tiny else (64, 30)
        infer = [
            "bench",
            "infer",
            "--model=resnet50-v1",
            "--batch=1",
            "--steps=1",
            "--image-size=32",
        ]
        self.test(
            {
                "ResNet-9's inputs": [
                    "env",
                    "JAX_PLATFORMS=cpu",
                    *self.peer("jax_train", folder, "prepare"),
                ],
                "ResNet-50's weights": [traxel, *infer, f"--save={weights}"],
            }
        )

        self.say(
            "\n## Times\n\n| work | side | time | over traxel | figure |\n| --- | --- | ---: | ---: | ---: |"
        )
        flags = {"data": folder, "init": folder / "init.safetensors", "dtype": "f16", "lr": RATE}
        flags |= {
            "momentum": MOMENTUM,
            "width": job.width,
            "batch": job.batch,
            "epochs": job.epochs,
        }
        commands = {
            "traxel": [traxel, "train", "--json", *(f"--{k}={v}" for k, v in flags.items())],
            "jax": self.peer("jax_train", folder, "scan"),
            "torch": self.peer("torch_train", folder, "last"),
        }
        self.compare(f"ResNet-9 in f16, an epoch of {job.steps} steps", epoch, commands)

        name = "transformer_bf16-" + ("1-1-32-64" if tiny else "6-8-1024-768")
        commands = {
            "traxel": [str(self.bin / "workloads"), name],
            "jax": self.peer("jax_workloads", name),
            "torch": self.peer("torch_workloads", name),
            "traxel with cuDNN's attention": [
                str(self.bin / "workloads"),
                name,
                "--cudnn-attention",
            ],
        }
        if self.options.platform == "cuda":
            with_cudnn = ["env", "ATTENTION=cudnn", *commands["jax"]]
            commands["jax with cuDNN's attention"] = with_cudnn
        self.compare("a transformer in bf16, a gradient", workload, commands)

        sizes = [f"--batch={batch}", f"--steps={steps}", "--epochs=1", "--precision=tf32"]
        commands = {
            "traxel": [traxel, "bench", "train", "--json", f"--init={weights}", *sizes],
            "jax": self.peer("jax_resnet", "train", weights, batch, steps, "NHWC"),
            "torch": self.peer("torch_resnet", "train", weights, batch, steps, "last"),
        }
        self.compare("ResNet-50 in TF32, an image", lambda x: sides.bench(x)[:2], commands)
        for cause in self.causes:
            self.say(cause)
        self.say(f"\nIt took {time.monotonic() - self.start:.0f} s.")


def epoch(command: list[str]) -> Timing:
    if (run := sides.train(command, END, None)) is None:
        raise RuntimeError("it did not finish two epochs")
    return run.epoch_seconds, run.second_loss


def workload(command: list[str]) -> Timing:
    result = json.loads(subprocess.check_output(command))
    return result["seconds"], result["figure"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--platform", choices=["cuda", "cpu"], default="cuda", help="where every side runs")
    add("--tiny", action="store_true", help="a few tests and tiny sizes, to try the bundle itself")
    add(
        "--peers",
        nargs="*",
        choices=["jax", "torch"],
        default=["jax", "torch"],
        help="who else runs",
    )
    add("--torch", default=sys.executable, help="a Python that has PyTorch")
    add("--report", type=Path, default=Path("report.md"), help="the file to write")
    options = parser.parse_args()
    # traxel asks `python3` where JAX's plugin is.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    os.environ |= {"TRAXEL_PLATFORM": options.platform, "JAX_PLATFORMS": options.platform}
    os.environ |= {"PATH": path, "TF_CPP_MIN_LOG_LEVEL": "1", "RUST_BACKTRACE": "0"}
    with tempfile.TemporaryDirectory() as folder:
        bundle = Bundle(options, Path(folder))
        bundle.run()
    sys.exit(bundle.has_failed)


if __name__ == "__main__":
    main()
