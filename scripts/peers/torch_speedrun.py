"""PyTorch's side of `traxel train --preset speedrun`, on the inputs that speedrun.py writes.

The recipe is that of Keller Jordan's airbench. It prints traxel's events, and keeps the same clock.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch_device import DEVICE, wait

WHITENING_IMAGES = 5000
WHITENING_EPOCHS = 3
FILTER_RATE, BIAS_RATE, HEAD_RATE = 0.24, 0.053, 0.67
DECAY_PER_EXAMPLE = 2e-6
# The shift, the flip and the weight of each view in a test.
PLAIN = [(0, False, 1.0)]
AUGMENTED = [(s, flip, 0.125 if s else 0.25) for s in (0, -1, 1) for flip in (False, True)]
IS_HALF = DEVICE == "cuda"


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs, eps=1e-12, momentum=0.4)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs, eps=1e-12, momentum=0.4)
        self.norm1.weight.requires_grad = self.norm2.weight.requires_grad = False

    def forward(self, x: Tensor) -> Tensor:
        x = functional.gelu(self.norm1(functional.max_pool2d(self.conv1(x), 2)))
        return functional.gelu(self.norm2(self.conv2(x)))


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, weights: dict[str, Tensor]) -> None:
        """It has the sizes of `weights`, which are in traxel's layout."""
        super().__init__()
        self.whiten = nn.Conv2d(*weights["whiten.weight"].shape[2:], 2)
        self.whiten.weight.requires_grad = False
        sizes = (weights[f"blocks.{index}.conv1.weight"].shape[2:] for index in range(3))
        self.blocks = nn.Sequential(*(Block(*size) for size in sizes))
        self.head = nn.Linear(*weights["head.weight"].shape, bias=False)

    def reset(self, weights: dict[str, Tensor]) -> None:
        turned = {
            name: w.permute(3, 2, 0, 1) if w.ndim == 4 else w.t() for name, w in weights.items()
        }
        self.load_state_dict(turned)

    def fit_whitening(self, images: Tensor) -> None:
        channels = images.shape[1]
        patches = images.unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 4, 5, 1).flatten(3)
        patches = patches.flatten(0, 2)
        variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
        ramp = torch.arange(1, len(components) + 1).to(components).square()
        signs = torch.where(ramp @ components < 0, -1, 1)
        filters = components * signs * (variances + 5e-4).rsqrt()
        filters = torch.cat([filters, -filters], 1).reshape(2, 2, channels, -1)
        self.whiten.weight.copy_(filters.permute(3, 2, 0, 1))

    def forward(self, images: Tensor, trains_whitening: bool = False) -> Tensor:
        bias = self.whiten.bias if trains_whitening else self.whiten.bias.detach()
        with torch.autocast(DEVICE, torch.float16, enabled=IS_HALF):
            x = self.blocks(functional.gelu(functional.conv2d(images, self.whiten.weight, bias)))
            features = functional.max_pool2d(x, x.shape[2:]).flatten(1)
            logits = self.head(features) / features.shape[1]
        return logits.to(images.dtype)


def show(images: Tensor, scale: Tensor, rows: Tensor, shifts: Tensor, flips: Tensor) -> Tensor:
    """Some of the NHWC `images`, shifted, mirrored and normalised, as channels-last NCHW."""

    def reflected(positions: Tensor, size: int) -> Tensor:
        return size - 1 - (size - 1 - positions.abs()).abs()

    _, height, width, _ = images.shape
    down, across = (torch.arange(size, device=images.device) for size in (height, width))
    y = reflected(down + shifts[:, :1], height)
    x = reflected(torch.where(flips[:, None], across.flip(0), across) + shifts[:, 1:], width)
    pixels = images[rows[:, None, None], y[:, :, None], x[:, None, :]]
    mean, deviation = scale
    return ((pixels.to(mean.dtype) / 255 - mean) / deviation).permute(0, 3, 1, 2)


def muon(
    filters: list[Tensor], gradients: list[Tensor], speeds: list[Tensor], rate: Tensor
) -> None:
    for weight, gradient, speed in zip(filters, gradients, speeds, strict=True):
        speed.copy_(0.6 * speed + gradient)
        x = (gradient + 0.6 * speed).reshape(len(weight), -1)
        x = x / (x.norm() + 1e-8)
        x = x.bfloat16() if IS_HALF else x
        is_tall = x.shape[0] > x.shape[1]
        x = x.T if is_tall else x
        for _ in range(3):
            square = x @ x.T
            x = 3.4445 * x + (-4.775 * square + 2.0315 * square @ square) @ x
        x = x.T * (x.shape[1] / x.shape[0]) ** 0.5 if is_tall else x
        rescaled = weight * (len(weight) ** 0.5 / weight.norm())
        weight.copy_(rescaled - rate * x.reshape(weight.shape))


class Training:
    def __init__(self, folder: Path, form: str, dtype: torch.dtype = torch.float32) -> None:
        # What multiplies every learning rate.
        self.pace = 1.0
        data, views = (np.load(folder / f"{name}.npz") for name in ("data", "views"))
        self.data = {name: torch.from_numpy(data[name]).to(DEVICE) for name in data}
        self.views = [torch.from_numpy(views[x]).to(DEVICE) for x in ("rows", "shifts", "flips")]
        pixels = (self.data["x_train"].double() / 255).flatten(0, 2)
        self.scale = torch.stack([pixels.mean(0), pixels.std(0, correction=0)]).to(dtype)
        self.first_weights = load_file(folder / "init.safetensors", DEVICE)
        self.network = Network(self.first_weights).to(DEVICE, dtype)
        self.network.to(memory_format=torch.channels_last)
        self.show, self.muon = show, muon
        if form != "eager":
            self.network.compile(
                mode="max-autotune" if form == "autotuned" else None, dynamic=False
            )
            self.show = torch.compile(show, dynamic=False)
            self.muon = torch.compile(muon, dynamic=False)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def start(self) -> None:
        network, batch = self.network, self.views[0].shape[2]
        mean, deviation = self.scale
        images = (self.data["x_train"][:WHITENING_IMAGES].to(mean.dtype) / 255 - mean) / deviation
        network.fit_whitening(images.permute(0, 3, 1, 2))
        named = dict(network.blocks.named_parameters())
        self.filters = [weight for name, weight in named.items() if "conv" in name]
        self.speeds = [torch.zeros_like(weight) for weight in self.filters]
        biases = [weight for name, weight in named.items() if name.endswith("bias")]
        groups = zip(
            ([network.whiten.bias], biases, [network.head.weight]),
            (BIAS_RATE, BIAS_RATE, HEAD_RATE),
            strict=True,
        )
        decay = DECAY_PER_EXAMPLE * batch
        settings = [{"params": x, "lr": rate, "weight_decay": decay / rate} for x, rate in groups]
        self.sgd = torch.optim.SGD(settings, momentum=0.85, nesterov=True, fused=True)
        self.rate = torch.zeros((), dtype=mean.dtype, device=DEVICE)

    def epoch(self, number: int) -> tuple[Tensor, Tensor]:
        """Its mean loss and accuracy."""
        epochs, steps, batch = self.views[0].shape
        whitening_epochs = min(WHITENING_EPOCHS, epochs)
        losses, right = [], []
        self.network.train()
        for step, view in enumerate(zip(*(x[number] for x in self.views), strict=True)):
            images = self.show(self.data["x_train"], self.scale, *view)
            labels = self.data["y_train"][view[0]].long()
            logits = self.network(images, number < whitening_epochs)
            loss = functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum")
            loss.backward()
            done = number + step / steps
            left = 1 - done / epochs
            rates = (BIAS_RATE * (1 - done / whitening_epochs), BIAS_RATE * left, HEAD_RATE * left)
            for group, rate in zip(self.sgd.param_groups, rates, strict=True):
                group["lr"] = self.pace * rate
            self.rate.fill_(self.pace * FILTER_RATE * left)
            self.sgd.step()
            with torch.no_grad():
                gradients = [weight.grad for weight in self.filters]
                self.muon(self.filters, gradients, self.speeds, self.rate)
                losses.append(loss / batch)
                right.append((logits.argmax(1) == labels).sum() / batch)
            self.network.zero_grad()
        return torch.stack(losses).mean(), torch.stack(right).mean()

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def test(self, views: list[tuple[int, bool, float]]) -> dict[str, float]:
        images, labels = self.data["x_test"], self.data["y_test"].long()
        self.network.eval()
        parts = []
        for rows in torch.arange(len(labels), device=DEVICE).split(self.views[0].shape[2]):
            total = 0
            for shift, flip, weight in views:
                shifts = torch.full((len(rows), 2), shift, device=DEVICE)
                flips = torch.full((len(rows),), flip, device=DEVICE)
                total += weight * self.network(self.show(images, self.scale, rows, shifts, flips))
            parts.append(total)
        logits = torch.cat(parts)
        return {
            "test_loss": functional.cross_entropy(logits, labels).item(),
            "test_accuracy": (logits.argmax(1) == labels).double().mean().item(),
        }

    def warm_up(self) -> None:
        """Compiles and tunes all that a run calls."""
        self.network.reset(self.first_weights)
        self.start()
        for number in {0, len(self.views[0]) - 1}:
            self.epoch(number)
        self.test(AUGMENTED)

    def run(self) -> list[dict[str, object]]:
        """The clock covers the whitening, the training and the last test."""
        events: list[dict[str, object]] = []
        self.network.reset(self.first_weights)
        clock = Clock()
        self.start()
        clock.stop()
        for number in range(len(self.views[0])):
            clock.start()
            loss, accuracy = self.epoch(number)
            seconds = clock.stop()
            scores = {"train_loss": loss.item(), "train_accuracy": accuracy.item()}
            events.append(
                {"event": "epoch", "train_seconds": seconds, **scores, **self.test(PLAIN)}
            )
        clock.start()
        scores = self.test(AUGMENTED)
        clock.stop()
        return [*events, {"event": "result", "seconds": clock.total, **scores}]


class Clock:
    def __init__(self) -> None:
        self.total = 0.0
        self.start()

    def start(self) -> None:
        wait()
        self.started = time.perf_counter()

    def stop(self) -> float:
        wait()
        seconds = time.perf_counter() - self.started
        self.total += seconds
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("form", choices=["eager", "compiled", "autotuned"])
    options = parser.parse_args()
    training = Training(options.folder, options.form)
    if options.form != "eager" or DEVICE != "cpu":
        training.warm_up()
    for event in training.run():
        print(json.dumps(event))


if __name__ == "__main__":
    main()
