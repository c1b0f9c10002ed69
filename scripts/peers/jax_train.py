"""JAX's side of a training comparison. It also writes the inputs that every side reads."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax_models as peer
import numpy as np
from job import LOSS_SCALE, MOMENTUM, RATE, Job, report
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Epoch = Callable[[peer.State, int], tuple[peer.State, list[jax.Array]]]


def write_idx(path: Path, array: NDArray[np.generic]) -> None:
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(header + array.astype(np.uint8).tobytes())


def prepare(job: Job, training: peer.Training, folder: Path) -> None:
    data = peer.random_examples(job.batch * job.steps, job.image, seed=0)
    arrays = {name: np.asarray(array) for name, array in data._asdict().items()}
    for split, count in (("train", None), ("t10k", 10)):
        write_idx(folder / f"{split}-images-idx3-ubyte", arrays["images"][:count])
        write_idx(folder / f"{split}-labels-idx1-ubyte", arrays["labels"][:count])
    orders = np.stack([training.order(data, epoch) for epoch in range(job.epochs)])
    wide = {"labels": arrays["labels"].astype(np.int64), "orders": orders.astype(np.int64)}
    save_file(arrays | wide, folder / "data.safetensors")
    weights = training.model.init(training.seed)
    save_file({name: np.asarray(w) for name, w in weights.items()}, folder / "init.safetensors")


def as_scan(training: peer.Training, data: peer.Examples) -> Epoch:
    compiled = jax.jit(training.epoch, donate_argnums=1)

    def epoch(state: peer.State, index: int) -> tuple[peer.State, list[jax.Array]]:
        state, (losses, _) = compiled(data, state, index)
        return state, [losses]

    return epoch


def as_loop(training: peer.Training, data: peer.Examples) -> Epoch:
    shuffle, step = jax.jit(training.order), jax.jit(training.step, donate_argnums=1)

    def epoch(state: peer.State, index: int) -> tuple[peer.State, list[jax.Array]]:
        losses = []
        # Rows cut from a NumPy array cost no launch.
        for rows in np.asarray(shuffle(data, index)):
            state, (loss, _) = step(data, state, rows)
            losses.append(loss)
        return state, losses

    return epoch


def main() -> None:
    folder, form = Path(sys.argv[1]), sys.argv[2]
    job = Job(**json.loads((folder / "job.json").read_text()))
    model = peer.mlp(job.image) if job.model == "mlp" else peer.resnet9(job.image, job.width)
    model = model.in_half(LOSS_SCALE) if job.is_half else model
    training = peer.Training(model, job.batch, RATE, MOMENTUM, seed=0)
    if form == "prepare":
        return prepare(job, training, folder)
    arrays, weights = (load_file(folder / f"{name}.safetensors") for name in ("data", "init"))
    data = peer.Examples(*(jax.device_put(arrays.pop(name)) for name in peer.Examples._fields))
    state = jax.device_put((weights, {name: np.zeros_like(w) for name, w in weights.items()}))
    epoch = {"scan": as_scan, "loop": as_loop}[form](training, data)
    for index in range(job.epochs):
        start = time.perf_counter()
        state, losses = epoch(state, index)
        for leaf in jax.tree.leaves(state):
            leaf.block_until_ready()
        report(time.perf_counter() - start, float(np.mean(losses)))


if __name__ == "__main__":
    main()
