"""Records what tests/train expects of layers, networks and training, from PyTorch and timm."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import resnet_job
import timm
import torch
from made_up import made_up
from torch import Tensor, nn
from torch.nn import functional

EXAMPLES, SIDE, CLASSES, STEPS = 40, 8, 10, 4


class Net:
    """Layers that make their own weights on first use."""

    def __init__(self) -> None:
        self.leaves: dict[str, Tensor] = {}
        self.learns = False

    def leaf(self, name: str, *shape: int) -> Tensor:
        if name not in self.leaves:
            self.leaves[name] = made_up(name, *shape).requires_grad_(".running_" not in name)
        return self.leaves[name]

    def conv(self, name: str, x: Tensor, size: int, outputs: int, stride: int = 1) -> Tensor:
        kernel = self.leaf(f"{name}.weight", size, size, x.shape[1], outputs)
        return functional.conv2d(x, kernel.permute(3, 2, 0, 1), None, stride, size // 2)

    def norm(self, name: str, x: Tensor) -> Tensor:
        leaves = ("running_mean", "running_var", "weight", "bias")
        mean, variance, weight, bias = (self.leaf(f"{name}.{it}", x.shape[1]) for it in leaves)
        return functional.batch_norm(x, mean, variance, weight, bias, self.learns)

    def dense(self, x: Tensor, classes: int) -> Tensor:
        return x @ self.leaf("dense.weight", x.shape[1], classes)

    def head(self, x: Tensor, classes: int) -> Tensor:
        return self.dense(x.mean((2, 3)), classes) + self.leaf("dense.bias", classes)

    def wrn(self, x: Tensor) -> Tensor:
        """With two blocks in a group, and no widening."""
        x = self.conv("stem.conv", x, 3, 16)
        for group, block in np.ndindex(3, 2):
            name, width = f"groups.{group}.{block}", 16 << group
            stride = 2 if group and not block else 1
            active = self.norm(f"{name}.units.0.norm", x).relu()
            y = self.conv(f"{name}.units.0.conv", active, 3, width, stride)
            y = self.conv(
                f"{name}.units.1.conv", self.norm(f"{name}.units.1.norm", y).relu(), 3, width
            )
            x = y + (self.conv(f"{name}.shortcut.conv", active, 1, width, 2) if stride > 1 else x)
        return self.head(self.norm("norm", x).relu(), CLASSES)

    def resnet9(self, x: Tensor) -> Tensor:
        """With batch norm, at width 2."""

        def unit(index: int, x: Tensor, width: int) -> Tensor:
            return self.norm(f"norms.{index}", self.conv(f"conv{index}", x, 3, width)).relu()

        x = functional.max_pool2d(unit(1, unit(0, x, 2), 4), 2)
        x = x + unit(3, unit(2, x, 4), 4)
        x = functional.max_pool2d(unit(5, functional.max_pool2d(unit(4, x, 8), 2), 16), 2)
        x = x + unit(7, unit(6, x, 16), 16)
        return self.dense(x.flatten(1), CLASSES) * 0.125

    def resnet50(self) -> resnet_job.Layers[Tensor]:
        def conv(name: str, x: Tensor, stride: int) -> Tensor:
            if name == "stem.conv":
                return self.conv(name, x, 7, 64, stride)
            width = 64 << int(name.split(".")[1])
            is_wide = "shortcut" in name or "units.2" in name
            return self.conv(
                name, x, 3 if "units.1" in name else 1, width * (4 if is_wide else 1), stride
            )

        def pool(x: Tensor) -> Tensor:
            return functional.max_pool2d(x, 3, 2, 1)

        return resnet_job.Layers(
            conv, self.norm, torch.relu, torch.add, pool, lambda x: self.head(x, CLASSES)
        )


def train(
    forward: Callable[[Net, Tensor], Tensor],
    loss: str,
    l2: float,
    optimizer: Callable[[list[Tensor]], torch.optim.Optimizer],
    rates: list[float],
) -> Tensor:
    """For each step on the whole set: its loss, then the bare loss in inference, and the squares."""
    pixels = (torch.arange(EXAMPLES * SIDE * SIDE) ** 2 % 251).reshape(-1, 1, SIDE, SIDE).double()
    images = (pixels - pixels.mean()) / pixels.std(correction=0)
    labels, net = torch.arange(EXAMPLES) % CLASSES, Net()

    def bare(learns: bool) -> Tensor:
        net.learns = learns
        logits = forward(net, images)
        if loss == "mse":
            return functional.mse_loss(logits, functional.one_hot(labels).double()) / 2
        return functional.cross_entropy(logits, labels) / (
            CLASSES if loss == "xent-per-class" else 1
        )

    bare(False)
    weights = [leaf for leaf in net.leaves.values() if leaf.requires_grad]
    descent, rows = optimizer(weights), []

    def squares() -> Tensor:
        return torch.stack([weight.square().sum() for weight in weights]).sum()

    for rate in rates:
        descent.param_groups[0]["lr"] = rate
        descent.zero_grad()
        value = bare(True) + l2 * squares()
        value.backward()
        descent.step()
        rows += [value, bare(False), squares()]
    return torch.stack(rows)


def batch_norm(x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """The result, two derivatives and the running variance.

    It is taken far from 0, where a variance from the mean of the squares would have no digits left.
    """
    far = (x + 1000).float().to(dtype).requires_grad_()
    mean, variance, weight, bias = (
        made_up(it, 3).to(dtype) for it in ("running_mean", "running_var", "weight", "bias")
    )
    normed = functional.batch_norm(far, mean, variance, weight, bias, training=True)
    [slope] = torch.autograd.grad(normed.sin().sum(), far, create_graph=True)
    [curvature] = torch.autograd.grad(slope.square().sum(), far)
    return [normed, slope, curvature, variance]


def layers() -> dict[str, Tensor]:
    x, state = made_up("x", 2, 3, 8) * 2, made_up("state", 2, 3, 4)
    attention = nn.MultiheadAttention(8, 2, batch_first=True).double()
    attention.in_proj_weight.data, attention.in_proj_bias.data = (
        made_up("qkv.weight", 8, 24).T,
        made_up("qkv.bias", 24),
    )
    attention.out_proj.weight.data = made_up("output.weight", 8, 8).T
    attention.out_proj.bias.data = made_up("output.bias", 8)
    gru = nn.GRUCell(8, 4).double()
    gru.weight_ih.data, gru.bias_ih.data = (
        made_up("input.weight", 8, 12).T,
        made_up("input.bias", 12),
    )
    gru.weight_hh.data, gru.bias_hh.data = (
        made_up("hidden.weight", 4, 12).T,
        made_up("hidden.bias", 12),
    )

    exact, rounded = (batch_norm(x, it) for it in (torch.float64, torch.float32))
    return {
        "attention": attention(x, x, x)[0],
        "causal": attention(x, x, x, attn_mask=torch.ones(3, 3).triu(1).bool())[0],
        "gru": gru(x.flatten(0, 1), state.flatten(0, 1)),
        "layer_norm": functional.layer_norm(x, [8], made_up("weight", 8), made_up("bias", 8)),
        "batch_norm": torch.cat([it.flatten() for it in exact]),
        "batch_norm's error in f32": torch.stack(
            [(a - b).abs().max() for a, b in zip(exact, rounded)]
        ),
    }


def rings(model: nn.Module) -> Tensor:
    """The two likeliest classes of a picture, each with its probability."""
    y, x = np.mgrid[:300, :400]
    waves = np.sin(np.hypot(x - 170, y - 140)[..., None] / [5, 7, 11])
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    # As floats, because Pillow's bytes are rounded between its two passes of resizing.
    pixels = torch.from_numpy((127.5 + 127 * waves).astype(np.uint8)).permute(2, 0, 1).float()
    resize, crop, *_, normalize = prepare.transforms
    picture = normalize(crop(resize(pixels)).clamp(0, 255).round() / 255)
    top = model(picture[None])[0].softmax(0).topk(2)
    return torch.stack([top.indices, top.values], 1)


def main() -> None:
    recorded, images = layers(), made_up("images", 1, 3, 64, 64) * 16
    recorded["resnet50-v1"], recorded["resnet50-v2"] = (
        Net().resnet50().v1(images),
        Net().resnet50().v2(images),
    )
    for name in ("resnet18.a1_in1k", "resnet50.a1_in1k"):
        model = timm.create_model(name, pretrained=True).eval()
        recorded[f"timm/{name}"] = model(images.float())[0, ::10]
        recorded.setdefault("rings", rings(model))

    # One cycle peaks at 5/24 of the run, and the step schedule has floor(0.3 * 4) epochs a stair.
    cycle = [
        0.2 * min(step / (STEPS * 5 / 24), (STEPS - step) / (STEPS * 19 / 24))
        for step in range(STEPS)
    ]
    stairs, sgd = [0.2 * 0.2**step for step in range(STEPS)], torch.optim.SGD
    recorded["wrn"] = train(
        Net.wrn, "xent-per-class", 5e-4, lambda it: sgd(it, momentum=0.9), [0.2] * STEPS
    )
    recorded["wrn-mse"] = train(Net.wrn, "mse", 1e-2, sgd, stairs)
    recorded["resnet9-bn"] = train(
        Net.resnet9,
        "xent",
        0,
        lambda it: sgd(it, momentum=0.9, nesterov=True, weight_decay=0.05),
        cycle,
    )
    recorded["resnet9-adamw"] = train(
        Net.resnet9, "xent", 0, lambda it: torch.optim.AdamW(it, weight_decay=0.5), [0.01] * STEPS
    )
    lines = [
        f"{json.dumps(name)}: [{', '.join(f'{x:.7g}' for x in values.flatten().tolist())}]"
        for name, values in recorded.items()
    ]
    path = Path(__file__).resolve().parents[2] / "tests/train/fixtures/torch.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
