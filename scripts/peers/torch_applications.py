"""PyTorch's side of the workloads in benches/workloads/applications.rs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch_device import wait


def energy(x: Tensor) -> Tensor:
    return ((x[:, None] - x[None]).square().sum(-1) + 0.01).rsqrt().sum()


def wide_mlp(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return functional.gelu(x @ up, approximate="tanh") @ down


def hidden_markov(emissions: Tensor, transitions: Tensor) -> Tensor:
    alpha = torch.zeros_like(emissions[0])
    for emitted in emissions.unbind():
        alpha = (alpha[..., None] + transitions).logsumexp(1) + emitted
    return alpha.logsumexp(-1)


def state_space(xs: Tensor, writes: Tensor, reads: Tensor, logs: Tensor) -> Tensor:
    rates, state, ys = -logs.exp(), xs.new_zeros(xs.shape[1], *logs.shape), []
    for x, write, read in zip(xs.unbind(), writes.unbind(), reads.unbind()):
        interval = x.sigmoid()[..., None]
        state = (interval * rates).exp() * state + interval * x[..., None] * write[:, None]
        ys.append((state * read[:, None]).sum(-1))
    return torch.stack(ys)


def log_mel(x: Tensor, window: Tensor, bank: Tensor) -> Tensor:
    spectra = torch.stft(x, len(window), 160, window=window, center=False, return_complex=True)
    return (spectra.mT.abs().square() @ bank.abs() + 1e-6).log()


def experts(x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    count, width = len(up), x.shape[1]
    capacity = 2 * len(x) // count
    share, chosen = (x @ router).softmax(-1).max(-1)
    is_chosen = functional.one_hot(chosen, count)
    place = (is_chosen.cumsum(0) * is_chosen).sum(-1) - 1
    fits = (place < capacity)[:, None]
    slot = chosen * capacity + place.clamp(max=capacity - 1)
    sent = x.new_zeros(count * capacity, width).index_add(0, slot, x * fits)
    returned = (sent.view(count, capacity, width) @ up).relu() @ down
    return returned.view(-1, width).index_select(0, slot) * (share[:, None] * fits)


def routed(x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    shares, chosen = (x @ router).softmax(-1).topk(2)
    order = chosen.flatten().argsort(stable=True)
    sizes = torch.bincount(chosen.flatten(), minlength=len(up)).tolist()
    sent = x.index_select(0, order // 2).split(sizes)
    # The gradient of each index would be as large as all the experts.
    ups, downs = (w.unbind() if w.requires_grad else w for w in (up, down))
    each = [(sent[i] @ ups[i]).relu() @ downs[i] for i, size in enumerate(sizes) if size]
    returned = torch.cat(each).index_select(0, order.argsort())
    return (returned.view(len(x), 2, -1) * shares[..., None]).sum(1)


def encoder(x: Tensor, *w: Tensor) -> Tensor:
    def dense(x: Tensor, i: int) -> Tensor:
        return functional.linear(x, w[i].T, w[i + 1])

    batch, length, width = x.shape
    lengths = torch.arange(batch, device=x.device) * 7919 % (length // 2) + length // 2
    is_word = torch.arange(length, device=x.device) < lengths.view(batch, 1, 1, 1)
    for i in range(0, len(w), 8):
        heads = dense(x, i).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_word)
        x = functional.layer_norm(x + dense(mixed.transpose(1, 2).flatten(2), i + 2), [width])
        x = functional.layer_norm(x + dense(functional.gelu(dense(x, i + 4)), i + 6), [width])
    return x


def adamw(arrays: list[Tensor]) -> Callable[[], list[Tensor]]:
    """An update in place, of the first half of `arrays` by the second. It gives the weights."""
    weights, gradients = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    for weight, gradient in zip(weights, gradients):
        weight.grad = gradient
    optimizer = torch.optim.AdamW(weights, 0.1, weight_decay=0.01, fused=True)

    def update() -> list[Tensor]:
        optimizer.step()
        wait()
        return weights

    return update


FORWARD: dict[str, Callable[..., Tensor]] = {
    "log_mel": log_mel,
    "encoder": encoder,
    "routed_decode": routed,
}
BACKWARD: dict[str, Callable[..., Tensor]] = {
    "wide_mlp": wide_mlp,
    "wide_mlp_bf16": wide_mlp,
    "hidden_markov": hidden_markov,
    "state_space": state_space,
    "experts": experts,
    "routed": routed,
    "patches": lambda x, w: functional.conv2d(x, w, stride=w.shape[2:]),
}
