#!/usr/bin/env python3
"""PyTorch's side of compare_models.py: a model as export_models.py made it, in `eval` mode."""

import argparse
import json
import statistics
import time

import torch
from models import HELD_OUT, MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*MODELS, *HELD_OUT])
    parser.add_argument("--repeat", type=int, default=10)
    parser.add_argument("--train", action="store_true", help="time a step of AdamW")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    args = parser.parse_args()

    torch.manual_seed(0)
    case = (MODELS | HELD_OUT)[args.name]()
    module = torch.compile(case.module.eval()) if args.compile else case.module.eval()
    optimizer = torch.optim.AdamW(module.parameters(), 1e-6, weight_decay=0.01, fused=True)

    def infer() -> float:
        with torch.no_grad():
            module(*case.inputs.values())
        return 0.0

    def train() -> float:
        optimizer.zero_grad()
        outputs = module(*case.inputs.values())
        loss = (outputs[0] if isinstance(outputs, tuple) else outputs).square().mean()
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    call = train if args.train else infer
    loss, times = call(), []
    for _ in range(args.repeat):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(json.dumps({"seconds": statistics.median(times), "loss": loss}))


if __name__ == "__main__":
    main()
