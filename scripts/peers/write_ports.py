"""Records the files that tests/train/ports reads: weights as PyTorch saves them, and the inputs and
results of PyTorch's layers and losses and of transformers' spectrograms."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file, save_model
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperFeatureExtractor, audio_utils

FOLDER = Path(__file__).resolve().parents[2] / "tests/train/fixtures/ports"
PYTORCH = {"format": "pt"}

Named = dict[str, Tensor]


def layers() -> Named:
    """Saves a model in which many weights would fit in the wrong layout too."""
    convs = [
        nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
        nn.Conv2d(3, 3, 3, padding=1),
        nn.Conv2d(4, 4, (3, 2), stride=(2, 1), dilation=(1, 2), groups=4),
        nn.Conv3d(2, 4, (2, 3, 1), padding="same", dilation=(3, 1, 1), groups=2),
    ]
    ups = [
        nn.ConvTranspose1d(4, 6, 3, stride=2, padding=1, output_padding=1, dilation=2, groups=2),
        nn.ConvTranspose2d(2, 2, 2, stride=2),
        nn.ConvTranspose3d(6, 3, (2, 3, 1), stride=(2, 1, 1), padding=(0, 1, 0), groups=3),
    ]
    model = nn.ModuleDict(
        {
            "embed": nn.Embedding(4, 4),
            "blocks": nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))),
            "norm": nn.LayerNorm(4, bias=False),
            "lstm": nn.LSTM(4, 1, num_layers=2),
            "gru": nn.GRUCell(4, 2),
            "batch_norm": nn.BatchNorm1d(4),
            "head": nn.Linear(4, 4, bias=False),
            "convs": nn.ModuleList(convs),
            "ups": nn.ModuleList(ups),
        }
    )
    nn.init.normal_(model.norm.weight)
    model.head.weight = model.embed.weight
    save_model(model, FOLDER / "layers.safetensors", dict(PYTORCH))

    features = model.norm(model.blocks(model.embed(torch.tensor([2, 0, 3]))))
    results = {
        "head": model.head(features),
        "lstm": model.lstm(features)[0][-1],
        "gru": model.gru(features),
    }
    for kind, group in (("convs", convs), ("ups", ups)):
        for index, layer in enumerate(group):
            x = torch.randn(1, layer.in_channels, *(5, 4, 2)[: len(layer.kernel_size)])
            results[f"{kind}.{index}.x"] = x.movedim(1, -1)
            results[f"{kind}.{index}"] = layer(x).movedim(1, -1)
    return results


def fp8() -> Named:
    """Saves weights with each kind of scale, and gives them widened and scaled."""
    stored: Named = {}
    widened: Named = {}

    def add(name: str, weight: Tensor, key: str, scale: Tensor, factors: Tensor) -> None:
        stored[f"{name}.weight"] = weight
        stored[f"{name}.{key}"] = scale
        widened[f"fp8.{name}"] = (weight.float() * factors).mT

    for name, dtype in (("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2)):
        every = torch.arange(256, dtype=torch.uint8).view(dtype)
        finite = every.view(torch.uint8)[every.float().isfinite()].view(dtype)
        scale = torch.tensor(0.3)
        add(name, finite.reshape(2, -1), "weight_scale", scale, scale)
    stored["e4m3.input_scale"] = torch.tensor(2.0)

    def weight(*shape: int) -> Tensor:
        return torch.randn(shape).to(torch.float8_e4m3fn)

    def spread(scale: Tensor, rows: int, columns: int) -> Tensor:
        blocks = scale.float().repeat_interleave(4, -2).repeat_interleave(4, -1)
        return blocks[..., :rows, :columns]

    scale = torch.rand(3, 1).bfloat16()
    add("column", weight(3, 3), "weight_scale", scale, scale.float())
    scale = torch.rand(3)
    add("vector", weight(3, 3), "weight_scale", scale, scale[:, None])
    scale = torch.rand(2, 3)
    add("ragged", weight(6, 11), "weight_scale_inv", scale, spread(scale, 6, 11))
    scale = (torch.rand(2, 2, 3) * 9).to(torch.float8_e8m0fnu)
    add("experts", weight(2, 8, 11), "weight_scale_inv", scale, spread(scale, 8, 11))
    stored["bare.weight"] = weight(2, 3)
    widened["fp8.bare"] = stored["bare.weight"].float().T
    save_file(stored, FOLDER / "fp8.safetensors", PYTORCH)
    return widened


def loss(name: str, x: Tensor, targets: Tensor, f: Callable[[Tensor, Tensor], Tensor]) -> Named:
    """The losses, and the gradient of their sum, computed in f64."""
    wide = x.double().requires_grad_()
    losses = f(wide, targets.double() if targets.is_floating_point() else targets)
    (gradient,) = torch.autograd.grad(losses.sum(), wide)
    return {f"{name}.x": x, f"{name}.targets": targets, name: losses, f"{name}.gradient": gradient}


def binary(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def huber(x: Tensor, targets: Tensor) -> Tensor:
    return functional.huber_loss(x, targets, reduction="none", delta=1.5)


def kl(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.kl_div(logits.log_softmax(-1), targets, reduction="none").sum(-1)


def losses() -> Named:
    logits = torch.tensor([0, 0, -2.5, 1.5, 200, -200, 200, -30])
    targets = torch.tensor([1, 0.3, 0, 0.8, 0, 1, 1, 0.5])
    results = loss("binary", logits, targets, binary)
    results |= loss("huber", torch.tensor([1, 2.5, -0.5, 0.2, 9, -1e3]), torch.ones(6), huber)
    targets = torch.tensor([[0.1, 0.2, 0.7], [0, 1, 0], [0.5, 0, 0.5]])
    results |= loss("kl", torch.randn(3, 3) * torch.tensor([[1], [3], [90]]), targets, kl)
    return results


def ctc() -> Named:
    """The rows have: repeats, padding, just enough frames, too few, no labels, and no frames."""
    logits = torch.randn(6, 7, 4) * 2
    labels = torch.tensor([[1, 1, 2], [2, 1, -100], [2, 2, 2], [1, 1, 2], [9, 9, 9], [1, 0, 0]])
    frames = torch.tensor([7, 4, 5, 3, 6, 0])
    counts = torch.tensor([3, 2, 3, 3, 0, 1])

    def f(x: Tensor, labels: Tensor, blank: int = 0, reduction: str = "none") -> Tensor:
        logs = x.log_softmax(-1).transpose(0, 1)
        return functional.ctc_loss(logs, labels, frames, counts, blank, reduction, True)

    results = loss("ctc", logits, labels, f)
    results["ctc.mean, last blank"] = f(logits.double(), labels, 3, "mean")
    return results | {"ctc.frames": frames, "ctc.counts": counts}


def spectrograms() -> Named:
    seconds = torch.arange(800) / 16_000
    chirp = torch.sin(2 * torch.pi * (300 + 60_000 * seconds) * seconds)
    signal = chirp * 0.5 + torch.randn(800) * 0.02
    samples = signal.numpy()
    whisper = WhisperFeatureExtractor()(samples, sampling_rate=16_000, max_length=1280)

    htk = audio_utils.mel_filter_bank(129, 12, 0, 8000, 16_000, None, "htk")
    spectrum = torch.stft(
        signal.double(), 256, 100, window=torch.hann_window(256).double(), return_complex=True
    )
    slaney = audio_utils.mel_filter_bank(65, 10, 200, 7000, 16_000, "slaney", "slaney")
    window = audio_utils.window_function(101, "hann", frame_length=128)
    magnitudes = audio_utils.spectrogram(
        samples, window, 128, 90, power=1.0, pad_mode="constant", mel_filters=slaney
    )
    return {
        "signal": signal,
        "whisper": torch.from_numpy(np.asarray(whisper.input_features[0])).T,
        "htk": spectrum.abs().square().T @ torch.from_numpy(htk),
        "slaney": torch.from_numpy(magnitudes).T,
    }


def main() -> None:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    results = layers() | fp8() | losses() | ctc() | spectrograms()
    narrowed = {
        name: (x.float() if x.is_floating_point() else x).detach().contiguous().clone()
        for name, x in results.items()
    }
    save_file(narrowed, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    main()
