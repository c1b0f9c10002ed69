"""Where PyTorch's side runs: on the platform that TRAXEL_PLATFORM names for traxel's."""

import os

import torch

DEVICE = os.environ.get("TRAXEL_PLATFORM") or "cpu"

# As JAX does by default, and traxel with `--precision tf32`. XLA also tunes its convolutions.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
torch.backends.cudnn.benchmark = True


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
