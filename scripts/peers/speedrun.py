"""The inputs of a comparison of `traxel train --preset speedrun`, and each side's command."""

import json
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]

CLASSES = 10
FARTHEST_SHIFT = 2


@dataclass(frozen=True)
class Speedrun:
    """The sizes of a run. The defaults are the published ones."""

    width: int = 64
    batch: int = 2000
    epochs: int = 8
    train_examples: int = 50_000
    test_examples: int = 10_000
    seed: int = 0

    def prepare(self, folder: Path, traxel: str, cifar10: Path | None = None) -> None:
        """Writes the data, each epoch's batches and the first weights, which both sides read."""
        data = read_cifar10(cifar10) if cifar10 else self.made_up((32, 32, 3))
        self.write(folder, traxel, data)

    def write(self, folder: Path, traxel: str, data: Arrays) -> None:
        counts = {"train": self.train_examples, "test": self.test_examples}
        kept = {name: array[: counts[name.split("_")[1]]] for name, array in data.items()}
        np.savez(folder / "data.npz", allow_pickle=False, **kept)
        np.savez(folder / "views.npz", allow_pickle=False, **self.views())
        start = ["--epochs=0", f"--save={folder / 'init.safetensors'}"]
        # The peer fits the whitening by itself, so a few examples are enough.
        few = ["--limit=2", "--batch=2"]
        subprocess.run(
            [*self.command(folder, traxel), *start, *few], check=True, capture_output=True
        )

    def command(self, folder: Path, traxel: str) -> list[str]:
        """traxel's side."""
        flags = {"width": self.width, "batch": self.batch, "epochs": self.epochs, "seed": self.seed}
        preset = ["train", "--json", "--preset=speedrun", f"--data={folder / 'data.npz'}"]
        return [traxel, *preset, *(f"--{name}={value}" for name, value in flags.items())]

    def made_up(self, image: tuple[int, int, int]) -> Arrays:
        """Noise over a faint pattern for each class."""
        random = np.random.default_rng(0)
        patterns = random.integers(0, 64, (CLASSES, *image), np.uint8)
        data: Arrays = {}
        for split, count in (("train", self.train_examples), ("test", self.test_examples)):
            labels = random.permutation(count) % CLASSES
            noise = random.integers(0, 192, (count, *image), np.uint8)
            data[f"x_{split}"] = patterns[labels] + noise
            data[f"y_{split}"] = labels.astype(np.uint8)
        return data

    def views(self) -> Arrays:
        """The rows, shifts and flips of every step, from the random numbers that traxel draws."""
        # This process must not take a GPU's memory from the sides.
        jax.config.update("jax_platforms", "cpu")
        count = self.train_examples
        steps = count // self.batch
        rows, shifts, flips = [], [], []
        key = jax.random.key(self.seed)
        starts_mirrored = jax.random.bernoulli(jax.random.fold_in(key, 2**32 - 2), 0.5, [count])
        for epoch in range(self.epochs):
            own = jax.random.fold_in(key, epoch)
            order = jax.random.permutation(own, count)[: steps * self.batch]
            rows.append(order.reshape(steps, self.batch))
            shift_key = jax.random.fold_in(own, 2**32 - 1)
            shape = (steps, self.batch, 2)
            shifts.append(jax.random.randint(shift_key, shape, -FARTHEST_SHIFT, FARTHEST_SHIFT + 1))
            flips.append(starts_mirrored[rows[-1]] ^ (epoch % 2 == 1))
        return {
            "rows": np.array(rows, np.int64),
            "shifts": np.array(shifts, np.int64),
            "flips": np.array(flips),
        }


@dataclass
class Outcome:
    """What one side reported."""

    # The mean over every epoch but the first, which may include compiling.
    epoch_seconds: float
    first_loss: float
    # The recipe's own clock, and the accuracy of its last test.
    seconds: float
    accuracy: float

    @staticmethod
    def of(output: str) -> "Outcome":
        events = [json.loads(line) for line in output.splitlines()]
        epochs = [event for event in events if event["event"] == "epoch"]
        return Outcome(
            statistics.mean(epoch["train_seconds"] for epoch in epochs[1:]),
            epochs[0]["train_loss"],
            events[-1]["seconds"],
            events[-1]["test_accuracy"],
        )


def read_cifar10(folder: Path) -> Arrays:
    """From its binary version, in which a record is a label and three planes."""
    data: Arrays = {}
    files = {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]}
    for split, names in files.items():
        parts = [np.fromfile(folder / f"{name}.bin", np.uint8) for name in names]
        records = np.concatenate(parts).reshape(-1, 1 + 3 * 32 * 32)
        images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        data[f"x_{split}"] = np.ascontiguousarray(images)
        data[f"y_{split}"] = records[:, 0].copy()
    return data
