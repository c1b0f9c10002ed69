"""Runs a model through `traxel run`, as a user does."""

import subprocess
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]

Arrays = dict[str, NDArray[Any]]


class RefusedError(Exception):
    """The command gave an error, with status 1 or 2."""


def save(path: Path, arrays: Arrays) -> None:
    """As `savez`, which cannot take an array that is named like one of its own arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, array)


def run(traxel: Path, folder: Path, *flags: str) -> Arrays:
    """The outputs of the folder's model.onnx on its inputs.npz. A crash raises another error."""
    files = ["model.onnx", "--input", "inputs.npz", "--output", "outputs.npz"]
    command = [str(traxel.resolve()), "run", *files, *flags]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=600, check=False
    )
    if done.returncode in (1, 2):
        raise RefusedError(done.stderr.strip())
    if done.returncode != 0:
        raise RuntimeError(f"status {done.returncode}: {done.stderr.strip()}")
    with np.load(folder / "outputs.npz") as outputs:
        return dict(outputs)
