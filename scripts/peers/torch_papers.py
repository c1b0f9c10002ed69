"""PyTorch's side of the workloads in benches/workloads/papers.rs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def graph(x: Tensor, *weights: Tensor) -> Tensor:
    edges = torch.arange(10 * len(x), device=x.device)
    senders, receivers = edges * 7919 % len(x), edges // 10
    for w in weights:
        messages = (x @ w).index_select(0, senders)
        x = (torch.zeros_like(x).index_add(0, receivers, messages) * 0.1).relu()
    return x


def radiance(points: Tensor, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    angles = torch.cat([points * frequency for frequency in (1, 2, 4, 8)], -1)
    waves = torch.cat([angles.sin(), angles.cos()], -1)
    field = (((waves @ first).relu() @ second).relu() @ third).sigmoid()
    density = field[..., 3:] * 0.1
    shares = (density - density.cumsum(1)).exp() * (1 - (-density).exp())
    return (shares * field[..., :3]).sum(1)


def contrastive(*both: Tensor) -> Tensor:
    images, texts = (functional.normalize(x) for x in both)
    logits = images @ texts.T * 10
    return logits.logsumexp(0) + logits.logsumexp(1) - (images * texts).sum(-1) * 20


def mixer(x: Tensor, *w: Tensor) -> Tensor:
    def mlp(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return functional.gelu(x @ up, approximate="tanh") @ down

    x = x + mlp(functional.layer_norm(x, x.shape[-1:]).mT, *w[:2]).mT
    return x + mlp(functional.layer_norm(x, x.shape[-1:]), *w[2:])


def phase_field(u: Tensor) -> Tensor:
    for _ in range(50):
        neighbours = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)
        u = u + (neighbours - u * 3 - u * u * u) * 0.1
    return u


def transport(gains: Tensor) -> Tensor:
    rows = torch.zeros_like(gains[0])
    for _ in range(10):
        rows = -(gains - (gains + rows[:, None]).logsumexp(0)).logsumexp(1)
    return rows + gains[0]


def recommender(batch: int, table: Tensor, w: Tensor) -> Tensor:
    ids = torch.arange(batch * 26, device=table.device).view(batch, 26) * 7919 % len(table)
    features = functional.embedding(ids, table)
    return ((features @ features.mT).flatten(1) @ w).relu()


def excitation(x: Tensor, widen: Tensor, kernel: Tensor, gate: Tensor, narrow: Tensor) -> Tensor:
    wide = functional.silu(x @ widen).movedim(-1, 1)
    wide = functional.conv2d(wide, kernel.permute(3, 2, 0, 1), padding=2, groups=len(gate))
    wide = functional.silu(wide).movedim(1, -1)
    return x + (wide * (wide.mean((1, 2), keepdim=True) @ gate).sigmoid()) @ narrow


def wavenet(x: Tensor, *kernels: Tensor) -> Tensor:
    for layer, w in enumerate(kernels):
        signal, gate = functional.conv1d(x, w, padding=2**layer, dilation=2**layer).chunk(2, 1)
        x = x + signal.tanh() * gate.sigmoid()
    return x


def clipped(xs: Tensor, weights: Tensor) -> Tensor:
    def own(x: Tensor) -> Tensor:
        gradient = torch.func.grad(lambda w: (x @ w).tanh().square().sum())(weights)
        return gradient * (gradient.square().sum() + 1).rsqrt()

    with torch.inference_mode(False):
        return torch.vmap(own)(xs).mean(0)


def gaussians(x: Tensor, means: Tensor, logs: Tensor) -> Tensor:
    distances = ((x[:, None] - means).square() * logs.exp()).sum(-1)
    shares = ((logs.sum(-1) - distances) * 0.5).softmax(-1)
    return shares.T @ x / shares.sum(0)[:, None]


FORWARD: dict[str, Callable[..., Tensor]] = {
    "phase_field": phase_field,
    "clipped": clipped,
    "gaussians": gaussians,
}
BACKWARD: dict[str, Callable[..., Tensor]] = {
    "graph": graph,
    "radiance": radiance,
    "contrastive": contrastive,
    "mixer": mixer,
    "transport": transport,
    "biased_attention": functional.scaled_dot_product_attention,
    "excitation": excitation,
    "wavenet": wavenet,
}
