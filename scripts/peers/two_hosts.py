#!/usr/bin/env python3
"""Times a step of traxel and of PyTorch's DistributedDataParallel between two network namespaces.

Each rank has one core, and the link's rate is set so that the exchange takes half as long as
traxel's computing. Run it as root, with Open MPI, iproute2 and scripts/peers/requirements.txt.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import sides
from job import MOMENTUM, RATE, Job
from sides import HERE

# The batch is that of both ranks together.
JOBS = {
    "resnet9": Job("resnet9", width=64, batch=64, steps=3, epochs=7),
    "mlp": Job("mlp", width=0, batch=512, steps=50, epochs=9),
}
ADDRESSES = ["10.213.0.1", "10.213.0.2"]
SPACES = [f"traxel-{os.getpid()}-{host}" for host in range(2)]
# PyTorch's default, and traxel's size.
BUCKETS = [25, 1]
# The bytes of an Ethernet frame, over those that TCP carries in it.
FRAMING = 1514 / 1448
CORES = sorted(os.sched_getaffinity(0))[:2]


def run(line: str) -> None:
    subprocess.run(line.split(), check=True)


@contextmanager
def two_hosts() -> Iterator[None]:
    try:
        for space in SPACES:
            run(f"ip netns add {space}")
        run(f"ip link add wire netns {SPACES[0]} type veth peer name wire netns {SPACES[1]}")
        for space, address in zip(SPACES, ADDRESSES, strict=True):
            run(f"ip -n {space} address add {address}/30 dev wire")
            run(f"ip -n {space} link set wire up")
            run(f"ip -n {space} link set lo up")
            # Linux's default. BBR paces packets by timers, which take time from the one core.
            run(f"ip -n {space} route replace 10.213.0.0/30 dev wire congctl cubic")
        yield
    finally:
        for space in SPACES:
            subprocess.run(["ip", "netns", "del", space], check=False)


def limit(bits_a_second: float) -> None:
    bucket = f"rate {bits_a_second:.0f}bit burst 128kb latency 50ms"
    for space in SPACES:
        run(f"tc -n {space} qdisc replace dev wire root tbf {bucket}")


def pinned(host: int, command: list[str]) -> list[str]:
    return ["taskset", "-c", str(CORES[host]), *command]


def together(commands: list[list[str]]) -> tuple[float, float]:
    """The slowest command's median epoch after its first, and the loss in the second."""
    started = [subprocess.Popen(it, stdout=subprocess.PIPE, text=True) for it in commands]
    outputs = [process.communicate()[0] for process in started]
    if any(process.returncode for process in started):
        sys.exit(f"{' '.join(commands[0])} failed")
    events = [map(json.loads, output.splitlines()) for output in outputs]
    epochs = [[it for it in own if it["event"] == "epoch"][1:] for own in events]
    seconds = max(statistics.median(it["train_seconds"] for it in own) for own in epochs)
    return seconds, epochs[0][0]["train_loss"]


def prepare(job: Job, folder: Path) -> Path:
    folder.mkdir()
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    subprocess.run([sys.executable, HERE / "jax_train.py", folder, "prepare"], check=True)
    return folder


def ours(program: str, job: Job, folder: Path, update: str = "replicated") -> list[str]:
    flags = f"train --json --model={job.model} --batch={job.batch} --epochs={job.epochs}"
    flags += f" --lr={RATE} --momentum={MOMENTUM} --variable-update={update}"
    flags += f" --width={job.width}" * (job.width > 0)
    return [program, *flags.split(), f"--data={folder}", f"--init={folder}/init.safetensors"]


def under_mpi(command: list[str], folder: Path) -> list[list[str]]:
    # In place of ssh. The second host needs a name of its own, or MPI would use shared memory.
    enter = folder / "enter"
    second = f'ip netns exec {SPACES[1]} unshare --uts sh -c "hostname second; $*"'
    enter.write_text(f"#!/bin/sh\nshift\nexec {second}\n")
    enter.chmod(0o700)
    line = f"ip netns exec {SPACES[0]} mpirun --allow-run-as-root --bind-to none --mca pml ob1"
    line += " --mca btl self,tcp --mca btl_tcp_if_include wire --mca plm_rsh_agent"
    ranks = [["-np", "1", "--host", ADDRESSES[host], *pinned(host, command)] for host in range(2)]
    return [[*line.split(), str(enter), *ranks[0], ":", *ranks[1]]]


def under_ddp(command: list[str]) -> list[list[str]]:
    line = f"env MASTER_ADDR={ADDRESSES[0]} MASTER_PORT=29500 GLOO_SOCKET_IFNAME=wire WORLD_SIZE=2"
    line += " TORCH_CPP_LOG_LEVEL=ERROR"
    inside = [f"ip netns exec {SPACES[host]} {line} RANK={host}".split() for host in range(2)]
    return [[*inside[host], *pinned(host, command)] for host in range(2)]


def measure(job: Job, program: str, options: argparse.Namespace, folder: Path) -> None:
    half = replace(job, batch=job.batch // 2)
    whole, share = prepare(job, folder / "whole"), prepare(half, folder / "share")
    gradients = (whole / "init.safetensors").stat().st_size

    def torch(folder: Path, bucket: int = 0) -> list[str]:
        script = [options.torch, str(HERE / "torch_train.py"), str(folder), "last", str(bucket)]
        return ["env", "OMP_NUM_THREADS=1", *script]

    # Both cores are busy when the computing is timed alone, as they are across the link.
    alone = {"traxel": ours(program, half, share), "torch": torch(share)}
    apart = {name: [pinned(host, it) for host in range(2)] for name, it in alone.items()}
    across = {
        f"traxel {update}": under_mpi(ours(program, job, whole, update), folder)
        for update in options.updates
    }
    across |= {f"torch {size} MiB": under_ddp(torch(whole, size)) for size in BUCKETS}
    expected = together([ours(program, job, whole)])[1]
    exchange = statistics.median(together(apart["traxel"])[0] for _ in range(3)) / job.steps / 2
    rate = 8 * gradients * FRAMING / exchange
    limit(rate)

    times = defaultdict(list)
    for _ in range(options.rounds):
        for name, commands in (apart | across).items():
            seconds, loss = together(commands)
            if name in across and not math.isclose(loss, expected, rel_tol=1e-3):
                sys.exit(f"the loss of {name} is {loss}, and one process's {expected}")
            times[name].append(seconds / job.steps)
    print(
        f"{gradients / 1e6:.1f} MB of gradients take {1e3 * exchange:.1f} ms at {rate / 1e6:.0f} Mbit/s"
    )
    for name, steps in times.items():
        row = f"{name:22} {1e3 * statistics.median(steps):7.1f} ms a step"
        if name in across:
            pairs = zip(steps, times[name.split()[0]], strict=True)
            hidden = sorted(1 - (both - computing) / exchange for both, computing in pairs)
            row += f", {statistics.median(hidden):.0%} hidden ({hidden[0]:.0%} to {hidden[-1]:.0%})"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--works", nargs="+", choices=JOBS, default=list(JOBS), help="what to train")
    add("--updates", nargs="+", default=["replicated"], help="traxel's --variable-update")
    add("--rounds", type=int, default=5, help="turns that each side gets")
    add("--torch", default=sys.executable, help="a Python that has PyTorch")
    add("--program", help="a traxel with MPI to use, in place of building one")
    options = parser.parse_args()
    program = options.program or sides.cargo_build("--bins", "--features=mpi")["traxel"]
    with two_hosts():
        for work in options.works:
            print(work)
            with tempfile.TemporaryDirectory() as folder:
                measure(JOBS[work], program, options, Path(folder))


if __name__ == "__main__":
    main()
