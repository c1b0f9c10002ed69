"""The everyday workloads, their inputs, and how a peer times them. benches/workloads has ours."""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

WORKLOADS = [
    "decode_f32-30-576-1536",
    "decode_bf16-30-576-1536",
    "decode_bf16-4-2048-5632",
    "matmul-64-256-64",
    "matmul-8-2048-2048",
    "matmul-301-777-513",
    "matmul-1024-1024-1024",
    "batched-4096-8",
    "batched-512-33",
    "mlp-256-512",
    "depthwise-16-56-64",
    "depthwise-8-14-384",
    "grouped-8-28-128-8",
    "transposed-16-16-128",
    "transposed-4-63-32",
    "conv1d-16-1024-64",
    "conv3d-2-24-16",
    "attention-4-2048-64",
    "attention-16-333-48",
    "transformer-2-8-128-256",
    "transformer-1-2-512-512",
    "lstm-100-32-256",
    "lstm-200-4-64",
    "oscillators-2000-24",
    "softmax-4096-1000",
    "softmax-32-50257",
    "layer_norm-4096-768",
    "group_norm-8-32-128",
    "max_pool-16-56-64",
    "cross_entropy-512-10000",
    "argmax-512-10000",
    "gather-16384-50000-128",
    "scatter-65536-1000-64",
    "scatter-4096-30000-256",
    "cumsum-256-16384",
    "cumsum-1-1000003",
    "sort-1-1000003",
    "sort-1000-1000",
    "top_k-8-50257-50",
    "gru-50-16-192",
    "swiglu-500-384",
    "dilated-4-40-48",
    "batch_norm-32-27-48",
    "strided-8-57-24",
    "kmeans-20000-32-50",
    "logistic-20000-200",
    "attention-8-700-80",
    "adamw-24-512-1024",
    "forces-1500-3",
    "wide_mlp-1024-1024-4096",
    "wide_mlp_bf16-1024-1024-4096",
    "transformer_bf16-2-4-256-512",
    "hidden_markov-100-32-64",
    "state_space-128-4-256-16",
    "log_mel-16-48000",
    "experts-2048-256-8",
    "routed-2048-256-8",
    "routed_decode-1-512-32",
    "encoder-4-8-128-256",
    "patches-8-224-16-384",
]
# Nothing was tuned on these.
HELD_OUT = [
    "graph-20000-64",
    "radiance-1024-64-64",
    "contrastive-2048-128",
    "mixer-8-196-256",
    "phase_field-512-512",
    "transport-700-700",
    "recommender-2048-100000-32",
    "biased_attention-8-8-256",
    "excitation-16-28-40",
    "wavenet-4-4096-32",
    "clipped-128-256",
    "gaussians-20000-32-16",
]


def made_up(*shape: int) -> Array:
    i = np.arange(math.prod(shape), dtype=np.int64)
    whole = (i * i + i * 7919) % 1_000_003 * 7919 % 1_000_003
    return np.reshape(whole.astype(np.float32) / 500_001 - 1, shape)


def weight(*shape: int) -> Array:
    return made_up(*shape) * math.sqrt(3 / math.prod(shape[:-1]))


def definite(count: int, n: int) -> Array:
    x = made_up(count, n, n)
    return np.asarray(x + x.mT + np.eye(n, dtype=np.float32) * 2 * n)


def labels(count: int, classes: int) -> Array:
    return np.arange(count) * 7919 % classes


def inputs(kind: str, sizes: list[int]) -> list[Array]:
    """In traxel's layouts."""
    match kind, sizes:
        case "decode_f32" | "decode_bf16", [layers, w, hidden]:
            return [made_up(1, w), *[weight(w, hidden), weight(hidden, w)] * layers]
        case "matmul", [m, k, n]:
            return [made_up(m, k), weight(k, n)]
        case "batched", [count, n]:
            return [made_up(count, n, n)] * 2
        case "mlp", [batch, w]:
            return [made_up(batch, w), weight(w, w), weight(w, 10)]
        case "depthwise", [batch, side, c]:
            return [made_up(batch, side, side, c), weight(3, 3, 1, c), weight(c, c)]
        case "grouped", [batch, side, c, groups]:
            return [made_up(batch, side, side, c), weight(3, 3, c // groups, c)]
        case "transposed", [batch, side, c]:
            return [made_up(batch, side, side, c), weight(4, 4, c, c // 2)]
        case "conv1d", [batch, length, c]:
            return [made_up(batch, length, c), weight(5, c, c)]
        case "conv3d", [batch, side, c]:
            return [made_up(batch, side, side, side, c), weight(3, 3, 3, c, c)]
        case "attention", _:
            x = made_up(1, *sizes)
            return [x, np.flip(x, 2), np.flip(x, 3)]
        case "transformer" | "transformer_bf16", [layers, batch, length, w]:
            layer = [weight(w, 3 * w), weight(w, w), weight(w, 4 * w), weight(4 * w, w)]
            return [made_up(batch, length, w), *layer * layers]
        case "lstm", [steps, batch, w]:
            return [made_up(steps, batch, w), *[weight(w, 4 * w)] * 2]
        case "oscillators", [steps, count]:
            return [made_up(steps), made_up(count)]
        case "layer_norm", [rows, n]:
            return [made_up(rows, n), made_up(n)]
        case "gru", [steps, batch, w]:
            return [made_up(steps, batch, w), *[weight(w, 3 * w)] * 2]
        case "swiglu", [rows, w]:
            return [made_up(rows, w), weight(w, 6 * w), weight(3 * w, w)]
        case "dilated", [batch, side, c]:
            return [made_up(batch, side, side, c), weight(3, 3, c, c)]
        case "group_norm" | "batch_norm", [batch, side, c]:
            return [made_up(batch, side, side, c), made_up(c)]
        case "strided", [batch, side, c]:
            return [made_up(batch, side, side, c), weight(5, 5, c, 2 * c)]
        case "max_pool", [batch, side, c]:
            return [made_up(batch, side, side, c)]
        case "kmeans", [count, n, centres]:
            return [made_up(count, n), weight(centres, n)]
        case "logistic", [rows, n]:
            return [made_up(rows, n), weight(n, 1)]
        case "gather", [count, rows, n]:
            return [made_up(rows, n), labels(count, rows)]
        case "scatter", [count, rows, n]:
            return [made_up(count, n), labels(count, rows)]
        case "cholesky" | "eigh", [count, n]:
            return [definite(count, n)]
        case "lu", [count, n]:
            return [definite(count, n)[:, ::-1]]
        case "qr" | "svd", [count, n]:
            return [made_up(count, n, n)]
        case "adamw", [leaves, rows, columns]:
            return [weight(rows, columns)] * leaves + [made_up(rows, columns)] * leaves
        case "wide_mlp" | "wide_mlp_bf16", [rows, w, hidden]:
            return [made_up(rows, w), weight(w, hidden), weight(hidden, w)]
        case "hidden_markov", [steps, batch, states]:
            return [made_up(steps, batch, states), made_up(states, states)]
        case "state_space", [steps, batch, w, states]:
            write = made_up(steps, batch, states)
            return [made_up(steps, batch, w), write, np.flip(write, 0), made_up(w, states)]
        case "log_mel", [batch, samples]:
            return [made_up(batch, samples), made_up(400), weight(201, 80)]
        case "experts" | "routed" | "routed_decode", [tokens, w, count]:
            each = [weight(count, w, 2 * w), weight(count, 2 * w, w)]
            return [made_up(tokens, w), weight(w, count), *each]
        case "encoder", [layers, batch, length, w]:
            shapes = [(w, 3 * w), (w, w), (w, 4 * w), (4 * w, w)]
            layer = [x for shape in shapes for x in (weight(*shape), made_up(shape[1]))]
            return [made_up(batch, length, w), *layer * layers]
        case "patches", [batch, side, patch, w]:
            return [made_up(batch, side, side, 3), weight(patch, patch, 3, w)]
        case "graph", [nodes, w]:
            return [made_up(nodes, w), *[weight(w, w)] * 2]
        case "radiance", [rays, points, w]:
            return [made_up(rays, points, 3), weight(24, w), weight(w, w), weight(w, 4)]
        case "contrastive", _:
            return [made_up(*sizes), np.flip(made_up(*sizes), 0)]
        case "mixer", [_, tokens, w]:
            shapes = [(tokens, w), (w, tokens), (w, 4 * w), (4 * w, w)]
            return [made_up(*sizes), *(weight(*shape) for shape in shapes)]
        case "recommender", [_, ids, w]:
            return [made_up(ids, w), weight(26 * 26, 64)]
        case "biased_attention", [_, heads, length]:
            x = made_up(*sizes, 64)
            return [x, np.flip(x, 2), np.flip(x, 3), made_up(heads, length, length)]
        case "excitation", [batch, side, c]:
            wide = [weight(c, 6 * c), weight(5, 5, 1, 6 * c), weight(6 * c, 6 * c)]
            return [made_up(batch, side, side, c), *wide, weight(6 * c, c)]
        case "wavenet", [_, _, c]:
            return [made_up(*sizes), *[weight(3, c, 2 * c)] * 4]
        case "clipped", [batch, w]:
            return [made_up(batch, w), weight(w, w)]
        case "gaussians", [points, w, count]:
            return [made_up(points, w), *[weight(count, w)] * 2]
    return [made_up(*sizes[:2])]


def asked() -> Iterator[tuple[str, str, list[int]]]:
    """The name, the kind and the sizes of each workload on the command line."""
    for name in (arg for arg in sys.argv[1:] if not arg.startswith("-")):
        kind, *sizes = name.split("-")
        yield name, kind, [int(size) for size in sizes]


def report(name: str, call: Callable[[], Any], to_numpy: Callable[[Any], Array]) -> None:
    """Prints the median time of a call that gives arrays, and the sum of their sizes."""
    figure = sum(float(np.abs(to_numpy(y)).sum(dtype=np.float64)) for y in call())
    show(name, median_seconds(call), figure)


def median_seconds(call: Callable[[], object], least: float = 0.4) -> float:
    """Over three calls or more, which together take at least so many seconds."""
    start, times = time.perf_counter(), list[float]()
    while len(times) < 3 or time.perf_counter() - start < least:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def show(name: str, seconds: float, figure: float) -> None:
    print(json.dumps({"name": name, "seconds": seconds, "figure": figure}), flush=True)
