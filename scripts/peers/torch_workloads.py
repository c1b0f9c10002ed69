"""PyTorch's side of the everyday workloads that are named on the command line, with its fused ops.

Images are channels-last, and kernels are put in PyTorch's order before any timing.
`--compile` puts each function through `torch.compile`.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch_applications
import torch_papers
from torch import Tensor
from torch.nn import functional
from torch_device import DEVICE, wait
from workloads import asked, inputs, labels, report

Work = Callable[..., Tensor]


def decode(x: Tensor, *w: Tensor) -> Tensor:
    for up, down in zip(w[::2], w[1::2]):
        x = functional.linear(functional.linear(x, up).tanh(), down) * 0.1 + x
    return x


def transformer(x: Tensor, *w: Tensor) -> Tensor:
    for i in range(0, len(w), 4):
        heads = (functional.layer_norm(x, x.shape[-1:]) @ w[i]).unflatten(-1, (3, -1, 64))
        y = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + y.transpose(1, 2).flatten(2) @ w[i + 1]
        hidden = functional.layer_norm(x, x.shape[-1:]) @ w[i + 2]
        x = x + functional.gelu(hidden, approximate="tanh") @ w[i + 3]
    return x


def lstm(xs: Tensor, *w: Tensor) -> Tensor:
    zeros = [torch.zeros_like(xs[:1])] * 2
    return torch.lstm(xs, zeros, w, False, 1, 0.0, True, False, False)[0]


def gru(xs: Tensor, *w: Tensor) -> Tensor:
    return torch.gru(xs, torch.zeros_like(xs[:1]), w, False, 1, 0.0, True, False, False)[0]


def swiglu(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    gate, value = (functional.rms_norm(x, x.shape[-1:], eps=1e-5) @ up).chunk(2, -1)
    return (functional.silu(gate) * value) @ down


def oscillators(xs: Tensor, s: Tensor) -> Tensor:
    for x in xs:
        s = s * 0.99 + (s.roll(-1) * x).sin() * 0.01
    return s


def arranged(kind: str, arrays: list[Tensor]) -> list[Tensor]:
    x, *w = arrays
    if kind.startswith("decode") or kind in ("lstm", "gru"):
        return [x, *(it.T.contiguous() for it in w)]
    if kind == "transposed":
        return [x.movedim(-1, 1), w[0].flip(0, 1).permute(2, 0, 1, 3).contiguous().movedim(-1, 1)]
    if kind in ("conv1d", "wavenet"):
        return [x.mT.contiguous(), *(it.permute(2, 1, 0).contiguous() for it in w)]
    if kind in ("group_norm", "batch_norm", "max_pool"):
        return [x.movedim(-1, 1), *w]
    if kind in ("depthwise", "grouped", "conv3d", "dilated", "strided", "patches"):
        kernels = [it if it.ndim > 2 else it[None, None] for it in w]
        return [it.movedim(-1, 1) for it in [x, *(k.movedim(-1, 0).contiguous() for k in kernels)]]
    return arrays


def work(kind: str, sizes: list[int]) -> tuple[Work, bool]:
    """The function, and whether its gradient is wanted."""
    conv2d = partial(functional.conv2d, padding=1)
    forward: dict[str, Work] = {
        "decode_f32": decode,
        "decode_bf16": decode,
        "matmul": torch.matmul,
        "batched": torch.bmm,
        "softmax": lambda x: x.softmax(-1).square().sum(-1),
        "argmax": lambda x: x.argmax(-1),
        "gather": lambda x, i: x.index_select(0, i),
        "scatter": lambda x, i: torch.zeros(sizes[1:]).index_add_(0, i, x),
        "cumsum": lambda x: x.cumsum(-1),
        "sort": lambda x: x.sort(-1).values,
        "top_k": lambda x: x.topk(sizes[2]).values,
        "kmeans": lambda x, c: torch.addmm(c.square().sum(-1), x, c.T, alpha=-2).argmin(-1),
        "logistic": lambda x, w: torch.mv(x.T, torch.mv(x, w[:, 0]).sigmoid()),
        "cholesky": lambda x: torch.linalg.cholesky_ex(x).L,
        "lu": lambda x: torch.linalg.lu_factor_ex(x).LU.triu(),
        "qr": lambda x: torch.linalg.qr(x).Q,
        "eigh": lambda x: torch.linalg.eigh(x).eigenvectors,
        "svd": lambda x: torch.linalg.svd(x, full_matrices=False).U,
    }
    backward: dict[str, Work] = {
        "mlp": lambda x, v, w: (x @ v).tanh() @ w,
        "depthwise": lambda x, v, w: functional.conv2d(conv2d(x, v, groups=sizes[2]).relu(), w),
        "grouped": lambda x, w: conv2d(x, w, groups=sizes[3]),
        "transposed": partial(functional.conv_transpose2d, stride=2, padding=1),
        "conv1d": partial(functional.conv1d, padding=2),
        "conv3d": partial(functional.conv3d, padding=1),
        "attention": partial(functional.scaled_dot_product_attention, is_causal=True),
        "transformer": transformer,
        "transformer_bf16": transformer,
        "lstm": lstm,
        "gru": gru,
        "swiglu": swiglu,
        "dilated": partial(functional.conv2d, padding=2, dilation=2),
        "group_norm": lambda x, w: functional.silu(functional.group_norm(x, 8, w)),
        "batch_norm": lambda x, w: functional.batch_norm(x, None, None, w, training=True).relu(),
        "strided": partial(functional.conv2d, stride=2),
        "max_pool": lambda x: functional.max_pool2d(x, 3, 2),
        "oscillators": oscillators,
        "recommender": partial(torch_papers.recommender, sizes[0]),
        "layer_norm": lambda x, w: functional.layer_norm(x, w.shape, w),
        "cross_entropy": partial(
            functional.cross_entropy, target=torch.from_numpy(labels(*sizes[:2]))
        ),
    }
    forward |= torch_applications.FORWARD | torch_papers.FORWARD
    backward |= torch_applications.BACKWARD | torch_papers.BACKWARD
    return (forward[kind], False) if kind in forward else (backward[kind], True)


def run(f: Work, differentiates: bool, arrays: list[Tensor]) -> object:
    if differentiates:
        results = list(torch.autograd.grad(f(*arrays).square().mean(), arrays))
    else:
        with torch.inference_mode():
            results = [f(*arrays)]
    wait()
    return results


def slopes(f: Work, x: Tensor) -> object:
    results = torch.autograd.grad(f(x.requires_grad_()), [x])
    wait()
    return results


def main() -> None:
    compiles = "--compile" in sys.argv
    for name, kind, sizes in asked():
        dtype = torch.bfloat16 if kind.endswith("bf16") else None
        arrays = arranged(kind, [torch.tensor(x.copy(), dtype=dtype) for x in inputs(kind, sizes)])
        arrays = [x.to(DEVICE) for x in arrays]
        call: Callable[[], object]
        if kind == "adamw":
            call = torch_applications.adamw(arrays)
        elif kind == "forces":
            energy = torch_applications.energy
            call = partial(slopes, torch.compile(energy) if compiles else energy, arrays[0])
        else:
            f, differentiates = work(kind, sizes)
            arrays = [x.requires_grad_(differentiates) for x in arrays]
            call = partial(run, torch.compile(f) if compiles else f, differentiates, arrays)
        report(name, call, lambda y: y.detach().double().cpu().numpy())


if __name__ == "__main__":
    main()
