#!/usr/bin/env python3
"""Records a tiny speedrun by PyTorch in f64, which tests/train/speedrun.rs repeats.

usage: write_speedrun.py TRAXEL, with a Python that has JAX and PyTorch. TRAXEL gives the first weights.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from speedrun import Arrays, Speedrun
from torch_speedrun import FILTER_RATE, Training

FIXTURE = Path(__file__).parents[2] / "tests/train/fixtures/speedrun.safetensors"
# Unequal sides catch swapped axes. Each epoch leaves two examples out, and the last test batch is short.
IMAGE = (17, 18, 3)
RUN = Speedrun(width=8, batch=12, epochs=4, train_examples=26, test_examples=17)
# At the full rate, so small a network multiplies a rounding error by hundreds in four epochs.
RATE = 0.03
# Of a large tensor, only this many evenly spaced values are kept.
SAMPLE = 200
SCORES = ["train_loss", "train_accuracy", "test_loss", "test_accuracy"]


def record(folder: Path, dtype: torch.dtype, nudge: int = 0) -> Arrays:
    """A `nudge` other than 0 seeds a change to each first weight, as large as the whitening's error in f32."""
    training = Training(folder, "eager", dtype)
    training.pace = RATE / FILTER_RATE
    torch.manual_seed(nudge)
    for weight in training.first_weights.values() if nudge else []:
        weight *= 1 + 1e-5 * torch.randn_like(weight)
    *epochs, result = training.run()
    arrays: Arrays = {
        "epochs": np.array([[epoch[name] for name in SCORES] for epoch in epochs], np.float32),
        "result": np.array([result[name] for name in SCORES[2:]], np.float32),
    }
    for name in training.first_weights:
        weight = training.network.state_dict()[name]
        values = (weight.permute(2, 3, 1, 0) if weight.ndim == 4 else weight.t()).flatten()
        arrays[name] = values[:: -(-len(values) // SAMPLE)].float().numpy().copy()
    return arrays


def main() -> None:
    """It takes the first seed with which PyTorch agrees with itself in f32.

    With other seeds a pool has a near tie, which another CPU may break the other way.
    """
    data = RUN.made_up(IMAGE)
    # Neighbours are alike, as in a photo, so that the whitening has distinct components.
    for name in ("x_train", "x_test"):
        x = data[name].astype(float)
        x = x + 0.8 * np.roll(x, 1, 1) + 0.5 * np.roll(x, 1, 2)
        data[name] = ((x + 0.6 * np.roll(x, 1, 3) * [1, 0.5, 0.2]) / 3.7).astype(np.uint8)
    for seed in range(100):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            replace(RUN, seed=seed).write(folder, sys.argv[1], data)
            exact = record(folder, torch.float64)
            others = (record(folder, torch.float32, nudge) for nudge in range(16))
            if all(np.allclose(x[key], exact[key], 2e-4, 2e-4) for x in others for key in exact):
                break
    else:
        sys.exit("no seed gives a stable run")
    print(f"seed {seed}", exact["epochs"].tolist(), exact["result"].tolist())
    arrays = exact | data | {"seed": np.array([seed], np.uint8)}
    save_file(arrays, FIXTURE, metadata={"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
