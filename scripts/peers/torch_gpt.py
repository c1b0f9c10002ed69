"""examples/gpt in PyTorch: `WEIGHTS`, beside which jax_gpt.py has written the batches."""

import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

HEADS, WARM_UP = 4, 10


def loss(weights: dict[str, Tensor], rows: Tensor) -> Tensor:
    def dense(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Tensor) -> Tensor:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(x, scale.shape, scale, shift)

    x = functional.embedding(rows[:, :-1], weights["bytes.weight"]) + weights["places.weight"]
    for index in range(sum(name.endswith("qkv.bias") for name in weights)):
        at = f"blocks.{index}"
        qkv = dense(f"{at}.attention.qkv", norm(f"{at}.norms.0", x))
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in qkv.chunk(3, -1))
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(f"{at}.attention.output", seen.transpose(1, 2).flatten(2))
        wide = dense(f"{at}.widen", norm(f"{at}.norms.1", x))
        x = x + dense(f"{at}.narrow", functional.gelu(wide, approximate="tanh"))
    logits = functional.linear(norm("norm", x), weights["bytes.weight"])
    return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def main(file: str) -> None:
    batches = torch.from_numpy(np.load(Path(file).with_name("batches.npy"))).long()
    weights = {
        name: (leaf.t() if name.startswith("blocks") else leaf).contiguous().requires_grad_()
        for name, leaf in load_file(file).items()
    }
    groups = [
        {"params": [leaf for leaf in weights.values() if leaf.ndim == rank], "weight_decay": decay}
        for rank, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer, end = torch.optim.AdamW(groups, 3e-3, fused=True), len(batches) * len(batches[0])

    def share(step: int) -> float:
        fall = max(step - WARM_UP, 0) / (end - WARM_UP)
        return min(step / WARM_UP, 1) * (1 + math.cos(math.pi * fall)) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
    for epoch, all_rows in enumerate(batches):
        began, total = time.perf_counter(), 0.0
        for rows in all_rows:
            value = loss(weights, rows)
            value.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            total += value.item() / len(all_rows)
        print(
            f"epoch {epoch + 1}: loss {total:.5f}, {time.perf_counter() - began:.3f} s", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
