"""Weights and inputs by a formula that tests/train/common.rs has too, so that only results are kept."""

import math

import numpy as np
import torch
from torch import Tensor


def made_up(name: str, *shape: int) -> Tensor:
    """A leaf in traxel's layout. Kernels keep the variance, and scales stay near 1."""
    z = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(sum(name.encode()) << 32)
    for _ in range(2):
        z *= np.uint64(0x9E3779B97F4A7C15)
        z ^= z >> np.uint64(32)
    uniform = (z >> np.uint64(40)).astype(np.float64) / 2**23 - 1
    if len(shape) > 1:
        values = uniform * math.sqrt(3 / math.prod(shape[:-1]))
    else:
        values = uniform * 0.3 + name.endswith(("weight", "running_var"))
    return torch.from_numpy(values.astype(np.float32)).reshape(shape).double()
