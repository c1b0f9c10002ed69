"""PyTorch's side of a training comparison, with contiguous or channels-last images.

With RANK and WORLD_SIZE set, it is one rank of DistributedDataParallel, whose buckets have as many
MiB as a third argument says.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from job import LOSS_SCALE, MOMENTUM, RATE, Job, report
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch_device import DEVICE, wait

Weights = dict[str, Tensor]


def dense(weights: Weights, name: str, x: Tensor) -> Tensor:
    return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def mlp(weights: Weights, x: Tensor) -> Tensor:
    x = dense(weights, "dense0", x.flatten(1)).relu_()
    return dense(weights, "dense2", dense(weights, "dense1", x).relu_())


def resnet9(weights: Weights, x: Tensor) -> Tensor:
    def conv(index: int, x: Tensor) -> Tensor:
        kernel, bias = weights[f"conv{index}.weight"], weights[f"conv{index}.bias"]
        return functional.conv2d(x, kernel, bias, padding=1).relu_()

    pool = functional.max_pool2d
    x = pool(conv(1, conv(0, x)), 2)
    x = x + conv(3, conv(2, x))
    x = pool(conv(5, pool(conv(4, x), 2)), 2)
    x = x + conv(7, conv(6, x))
    return dense(weights, "dense", pool(x, 4).flatten(1))


class Network(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[[Weights, Tensor], Tensor], weights: Weights) -> None:
        super().__init__()
        # In the order of their use, which decides the first buckets.
        self.names = sorted(weights)
        self.weights = torch.nn.ParameterList(weights[name] for name in self.names)
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(dict(zip(self.names, self.weights, strict=True)), x)


def main() -> None:
    folder = Path(sys.argv[1])
    layout = {"contiguous": torch.contiguous_format, "last": torch.channels_last}[sys.argv[2]]
    job = Job(**json.loads((folder / "job.json").read_text()))
    data, weights = (load_file(folder / f"{name}.safetensors", DEVICE) for name in ("data", "init"))
    for name, w in weights.items():
        w = w.permute(3, 2, 0, 1).clone(memory_format=layout) if w.ndim == 4 else w.t().contiguous()
        weights[name] = torch.nn.Parameter(w)
    function = mlp if job.model == "mlp" else resnet9
    model: Callable[[Tensor], Tensor] = partial(function, weights)
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        model = DistributedDataParallel(
            Network(function, weights),
            bucket_cap_mb=int(sys.argv[3]),
            gradient_as_bucket_view=True,
        )
    optimizer = torch.optim.SGD(weights.values(), RATE, MOMENTUM, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, LOSS_SCALE, enabled=job.is_half)
    for order in data["orders"]:
        start, losses, right = time.perf_counter(), [], []
        for rows in order.unflatten(1, (ranks, -1))[:, rank]:
            images = (data["images"][rows] / 255 - data["mean"]) / data["deviation"]
            with torch.autocast(DEVICE, torch.float16, enabled=job.is_half):
                logits = model(images.permute(0, 3, 1, 2).contiguous(memory_format=layout))
            labels = data["labels"][rows]
            loss = functional.cross_entropy(logits.float(), labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
            right.append((logits.argmax(-1) == labels).sum())
        wait()
        seconds, mean = time.perf_counter() - start, torch.stack(losses).mean() / ranks
        if ranks > 1:
            torch.distributed.all_reduce(mean)
        report(seconds, mean.item())
    if ranks > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
