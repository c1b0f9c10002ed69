"""Compiled PyTorch's side of the workloads `gpt2` and `llama`. On a GPU, decoding uses CUDA graphs.

Matrices are put in PyTorch's order before any timing.
"""

import language_weights as made_up
import torch
from language_weights import DECAY, HEAD, PER_GPT2_BLOCK, PER_LLAMA_BLOCK, PROMPT, RATE
from torch import Tensor
from torch.nn import functional
from torch_device import DEVICE, wait
from workloads import asked, labels, median_seconds, show

Arrays = list[Tensor]


# One block is compiled for all the layers, which takes a twelfth of the time.
@torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
def gpt2_block(x: Tensor, weights: Arrays) -> Tensor:
    w = [it.bfloat16() for it in weights]
    qkv = functional.linear(functional.layer_norm(x, x.shape[-1:], w[0], w[1]), w[2], w[3])
    heads = qkv.unflatten(-1, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
    seen = functional.scaled_dot_product_attention(*heads, is_causal=True)
    x = x + functional.linear(seen.transpose(1, 2).flatten(2), w[4], w[5])
    wide = functional.linear(functional.layer_norm(x, x.shape[-1:], w[6], w[7]), w[8], w[9])
    return x + functional.linear(functional.gelu(wide, approximate="tanh"), w[10], w[11])


@torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
def gpt2_head(x: Tensor, weights: Arrays, targets: Tensor) -> Tensor:
    words, _, scale, shift = (it.bfloat16() for it in weights)
    logits = functional.linear(functional.layer_norm(x, x.shape[-1:], scale, shift), words)
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def gpt2(layers: int, batch: int, length: int, width: int, words: int) -> tuple[float, float]:
    tokens = torch.tensor(labels(batch * (length + 1), words), device=DEVICE).reshape(batch, -1)
    arrays = made_up.gpt2_weights(layers, length, width, words)
    arranged = [*arrays[:4], *(w.T for w in arrays[4:])]
    weights = [torch.tensor(w.copy(), device=DEVICE, requires_grad=True) for w in arranged]
    optimizer = torch.optim.AdamW(weights, RATE, weight_decay=DECAY, fused=True)

    def step() -> float:
        x = (functional.embedding(tokens[:, :-1], weights[0]) + weights[1]).bfloat16()
        for start in range(4, len(weights), PER_GPT2_BLOCK):
            x = gpt2_block(x, weights[start : start + PER_GPT2_BLOCK])
        loss = gpt2_head(x, weights[:4], tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    losses = [step() for _ in range(3)]
    return median_seconds(step), losses[0] - losses[2]


def rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), x.shape[-1:], eps=1e-5).to(x.dtype)


def turned(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return (x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()).to(x.dtype)


@torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
def llama_block(x: Tensor, w: Arrays, cache: Arrays, position: Tensor, angles: Tensor) -> Tensor:
    (query, key, value, output, gate, up, down), (keys, values) = w, cache
    y = rms_norm(x)
    q = turned(functional.linear(y, query).view(len(keys), -1, HEAD), angles)
    keys[:, position] = turned(functional.linear(y, key).view(-1, 1, HEAD), angles)
    values[:, position] = functional.linear(y, value).view(-1, 1, HEAD)
    is_seen = torch.arange(keys.shape[1], device=x.device) <= position
    scores = torch.where(is_seen, (q @ keys.mT).float() / HEAD**0.5, -1e30)
    x = x + functional.linear((scores.softmax(-1).to(x.dtype) @ values).view(1, -1), output)
    y = rms_norm(x)
    hidden = functional.silu(functional.linear(y, gate)) * functional.linear(y, up)
    return x + functional.linear(hidden, down)


@torch.no_grad()  # type: ignore[untyped-decorator]
def llama(
    layers: int, width: int, hidden: int, key_heads: int, words: int, tokens: int
) -> tuple[float, float]:
    table, *matrices = made_up.llama_weights(layers, width, hidden, key_heads, words)
    embedding = torch.tensor(table, device=DEVICE).bfloat16()
    weights = [torch.tensor(w, device=DEVICE).T.contiguous().bfloat16() for w in matrices]
    prompt = torch.tensor(labels(tokens, words), device=DEVICE)
    turns = torch.tensor(made_up.turns(tokens), device=DEVICE)
    caches = [[embedding.new_zeros(key_heads, tokens, HEAD) for _ in "kv"] for _ in range(layers)]
    position, chosen = prompt.new_zeros(1), prompt.new_zeros(1)
    found = turns.new_zeros(tokens)

    def step() -> None:
        x = embedding[torch.where(position < PROMPT, prompt[position], chosen)]
        angles = turns[position]
        for number, cache in enumerate(caches):
            own = weights[number * PER_LLAMA_BLOCK :][:PER_LLAMA_BLOCK]
            x = llama_block(x, own, cache, position, angles)
        logits = functional.linear(rms_norm(x), embedding)
        chosen.copy_(logits.argmax(-1))
        found[position] = logits[:, 1].float()
        position.add_(1)

    step()
    launch = step
    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        launch = graph.replay

    def write() -> None:
        position.zero_()
        for _ in range(tokens):
            launch()
        wait()

    return median_seconds(write) / tokens, float(found[:PROMPT].abs().sum())


def main() -> None:
    for name, kind, sizes in asked():
        show(name, *(gpt2(*sizes) if kind == "gpt2" else llama(*sizes)))


if __name__ == "__main__":
    main()
