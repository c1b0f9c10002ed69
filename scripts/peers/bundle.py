"""Tests traxel on a device, times it beside JAX and PyTorch, and writes one report.

It runs from the folder that scripts/gpu-bundle builds. Each step ends within two minutes, and one
that fails does not stop the others.
"""

import argparse
import json
import lzma
import os
import re
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bundle_report import Report, Result, Row
from bundle_steps import Step, speedrun_for, steps
from sides import HERE
from speedrun import Outcome

TOO_FEW_DEVICES = re.compile(r"devices, but there are|there is no device \d")
# What traxel says when a library has failed its check. The results are right then, but slow.
FELL_BACK = re.compile(r"^note: .*plain ops.*$", re.MULTILINE)
MOST_TEXT = 3000
MOST_AT_ONCE = 16


def attempt(
    command: list[str], variables: dict[str, str], deadline: float
) -> subprocess.CompletedProcess[str]:
    left = max(deadline - time.monotonic(), 0.001)
    return subprocess.run(
        ["timeout", "--verbose", "-k2", f"{left:.3f}", *command],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def run_tests(step: Step, deadline: float) -> Result:
    """Each test has a process of its own, so that a crash loses no other. They share the GPU."""
    program, pattern = step.command
    listed = re.findall(r"(\S+): test", attempt([program, "--list"], {}, deadline).stdout)
    names = [name for name in listed if re.match(pattern, name)]
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def run(name: str) -> tuple[bool, str]:
        flags = ["--exact", "--include-ignored", "--nocapture"]
        done = attempt([program, name, *flags], sharing, deadline)
        return done.returncode == 0, done.stderr.strip()

    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE)) as pool:
        outcomes = dict(zip(names, pool.map(run, names), strict=True))
    failed = {name: text for name, (has_passed, text) in outcomes.items() if not has_passed}
    left_out = [name for name, text in failed.items() if TOO_FEW_DEVICES.search(text)]
    notes = {note for _, text in outcomes.values() for note in FELL_BACK.findall(text)}

    lines = [f"{len(names) - len(failed)} of {len(names)} passed.", *sorted(notes)]
    if left_out:
        lines.append(f"These {len(left_out)} need more devices: {', '.join(left_out)}.")
    wrong = sorted(failed.keys() - left_out)
    lines += [f"\n{name} failed:\n{failed[name][:MOST_TEXT]}" for name in wrong]
    return Result(has_failed=bool(wrong or notes or not names), text="\n".join(lines))


def run_program(step: Step, deadline: float) -> Result:
    """A step that is cut short keeps the workloads that it finished."""
    done = attempt(step.command, step.variables, deadline)
    notes = FELL_BACK.findall(done.stderr)
    result = Result(has_failed=done.returncode != 0 or bool(notes), text="\n".join(notes))
    if step.kind == "plain" or done.returncode != 0:
        shown = done.stdout * (step.kind == "plain") + done.stderr
        result.text = shown[-MOST_TEXT:].strip() or f"It ended with status {done.returncode}."
    if step.kind == "workloads":
        for line in map(json.loads, re.findall(r"^{.*}$", done.stdout, re.MULTILINE)):
            result.rows.append(Row(line["name"], line["seconds"], line["figure"]))
    elif step.kind == "speedrun" and done.returncode == 0:
        outcome = Outcome.of(done.stdout)
        remark = f"{outcome.accuracy:.2%} right"
        result.rows.append(Row("speedrun", outcome.seconds, outcome.first_loss, remark))
    return result


def prepare(step: Step, options: argparse.Namespace, folder: Path) -> None:
    """Makes what a step needs, unless an earlier step has."""
    if step.kind == "speedrun" and not (folder / "init.safetensors").exists():
        speedrun_for(options).prepare(folder, str(folder / "bin/traxel"), options.cifar10)
    if (plugin := step.variables.get("TRAXEL_PLUGIN")) and not Path(plugin).exists():
        Path(plugin).write_bytes(lzma.decompress((HERE.parent / "cpu_plugin.so.xz").read_bytes()))


def run(step: Step, options: argparse.Namespace, folder: Path) -> Result:
    start = time.monotonic()
    try:
        prepare(step, options, folder)
        run_kind = run_tests if step.kind == "tests" else run_program
        result = run_kind(step, start + options.seconds)
    except subprocess.CalledProcessError as error:
        result = Result(has_failed=True, text=error.stderr.decode(errors="replace")[-MOST_TEXT:])
    except (OSError, ValueError, LookupError) as error:
        result = Result(has_failed=True, text=repr(error))
    result.seconds = time.monotonic() - start
    return result


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "steps", nargs="*", help="how the names of the steps to run begin, such as `smoke gpt2/jax`"
    )
    add("--list", action="store_true", help="print the steps' names, and run none")
    add("--platform", choices=["cuda", "cpu"], default="cuda", help="where every side runs")
    add("--tiny", action="store_true", help="a few tests and tiny sizes, to try the bundle itself")
    add("--cifar10", type=Path, help="its binary version, in place of made-up images")
    peers = ["jax", "torch"]
    add("--peers", nargs="*", choices=peers, default=peers, help="who else runs")
    add("--torch", default=sys.executable, help="a Python that has PyTorch")
    add("--seconds", type=float, default=115, help="when a step is stopped")
    add("--folder", type=Path, default=Path("traxel-bundle"), help="for inputs, and results so far")
    add("--report", type=Path, default=Path("report.md"), help="the file to write")
    return parser


def main() -> None:
    parser = arguments()
    options = parser.parse_args()
    folder = options.folder.resolve()
    every = steps(options, folder)
    for start in options.steps:
        if not any(step.name.startswith(start) for step in every):
            parser.error(f"no step's name begins with `{start}`; --list prints them")
    chosen = [step for step in every if step.name.startswith(tuple(options.steps or [""]))]
    if options.list:
        return print(*(step.name for step in chosen), sep="\n")

    # traxel asks `python3` where JAX's plugin is.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    os.environ |= {"TRAXEL_PLATFORM": options.platform, "JAX_PLATFORMS": options.platform}
    os.environ |= {"PATH": path, "TF_CPP_MIN_LOG_LEVEL": "1", "RUST_BACKTRACE": "0"}
    # Each time, since the folder may be that of an older bundle.
    with tarfile.open(HERE.parent / "bin.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    report = Report(options.report, folder)
    for step in chosen:
        report.add(step.name, run(step, options, folder))
        print(report.section(step.name), flush=True)
    sys.exit(any(report.has_failed(step.name) for step in chosen))


if __name__ == "__main__":
    main()
