"""For each op of PyTorch's `op_db` that traxel has, how a sample becomes a call of traxel's.

An adapter takes the arguments of PyTorch's op. It raises `Unlike`, or does not accept the arguments,
if the sample asks for a form that traxel has no counterpart of.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

Tensor = Any
F = "nn.functional."


class Unlike(Exception):
    """The sample has no counterpart."""


@dataclass
class Call:
    op: str
    # A tensor that is not the sample's own is a constant, whose gradient is not compared.
    inputs: list[Tensor]
    settings: list[Any] = field(default_factory=list)
    # From PyTorch's result to the list of those that traxel's op gives.
    finish: Callable[[Any], list[Tensor]] = lambda y: [y] if torch.is_tensor(y) else list(y)


def need(condition: object) -> None:
    if not condition:
        raise Unlike


def same(names: str, prefix: str = "") -> dict[str, str]:
    return {prefix + name: name for name in names.split()}


# PyTorch's name, and traxel's. These are compared element by element.
ELEMENTWISE = {
    **same("abs sign floor ceil round trunc square reciprocal sqrt rsqrt neg angle real conj"),
    **same("log log1p log2 log10 exp exp2 expm1 sin cos tan asin acos atan"),
    **same("sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma nan_to_num"),
    **same("add sub mul floor_divide fmod maximum minimum atan2 pow logaddexp hypot xlogy"),
    **same("logical_not logical_and logical_or logical_xor"),
    **same("ndtr log_ndtr ndtri i0e i1e xlog1py", "special."),
    **same("relu relu6 selu silu mish softplus elu celu leaky_relu gelu", F),
    F + "hardtanh": "hard_tanh",
    F + "hardsigmoid": "hard_sigmoid",
    F + "hardswish": "hard_silu",
    F + "logsigmoid": "log_sigmoid",
    F + "softsign": "soft_sign",
    "sigmoid": "sigmoid",
    "isfinite": "is_finite",
    "isinf": "is_infinite",
    "isnan": "is_nan",
    "isclose": "is_close",
    "true_divide": "div",
    "remainder": "rem",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "clamp": "clip",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}

# The settings of those that have any, with PyTorch's defaults.
SETTINGS: dict[str, dict[str, float]] = {
    "elu": {"alpha": 1.0},
    "celu": {"alpha": 1.0},
    "leaky_relu": {"negative_slope": 0.01},
    "is_close": {"rtol": 1e-5, "atol": 1e-8},
}

Adapter = Callable[..., Call]
ADAPTERS: dict[str, Adapter] = {}


def adapts(*names: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        ADAPTERS.update(dict.fromkeys(names, adapter))
        return adapter

    return register


def for_each(names: dict[str, str]) -> Callable[[Adapter], Adapter]:
    """Registers an adapter that first takes traxel's name."""

    def register(adapter: Adapter) -> Adapter:
        ADAPTERS.update({theirs: partial(adapter, ours) for theirs, ours in names.items()})
        return adapter

    return register


def listed(value: Any, count: int = 1) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * count if len(values) == 1 else values


def axis(x: Tensor, dim: int) -> int:
    """PyTorch lets a scalar have an axis."""
    need(x.ndim > 0)
    return dim % int(x.ndim)


def axes(x: Tensor, dim: Any) -> list[int]:
    is_all = dim is None or listed(dim) == [] or x.ndim == 0
    return list(range(x.ndim)) if is_all else [axis(x, it) for it in listed(dim)]


def first(y: Any) -> list[Tensor]:
    return [y if torch.is_tensor(y) else y[0]]


REDUCTIONS = same("sum prod mean any all argmax argmin logsumexp nansum nanmean")


@for_each(REDUCTIONS | {"amax": "max", "amin": "min"})
def reduction(op: str, x: Tensor, dim: Any = None, keepdim: bool = False) -> Call:
    need(op not in ("any", "all") or dim != ())
    return Call(op, [x], [axes(x, dim), keepdim])


@for_each(same("var std"))
def spread(
    op: str, x: Tensor, dim: Any = None, *, correction: Any = 1, keepdim: bool = False
) -> Call:
    correction = 1 if correction is None else correction
    need(not isinstance(dim, bool) and correction in ((0, 1, 2) if op == "var" else (0,)))
    return Call(op, [x], [axes(x, dim), keepdim, int(correction)])


@adapts("linalg.vector_norm")
def vector_norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Call:
    need(ord == 2)
    return Call("norm", [x], [axes(x, dim), keepdim])


@for_each(same("median nanmedian"))
def median(op: str, x: Tensor, dim: Any = None, keepdim: bool = False) -> Call:
    # Of an even number, PyTorch takes the lower.
    counts = (~x.isnan()).sum(axes(x, dim))
    need((counts % 2 == 1).all())
    return Call(op, [x], [axes(x, dim), keepdim], first)


@for_each(same("quantile nanquantile"))
def quantile(
    op: str,
    x: Tensor,
    q: Any,
    dim: Any = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Call:
    need(interpolation == "linear")
    return Call(op, [x, torch.as_tensor(q, dtype=x.dtype)], [axes(x, dim), keepdim])


@for_each(same("softmax log_softmax"))
def softmax(op: str, x: Tensor, dim: int) -> Call:
    return Call(op, [x], [axes(x, dim)])


@for_each(same("cumsum cumprod cummax cummin") | {F + "glu": "glu"})
def along(op: str, x: Tensor, dim: int = -1) -> Call:
    return Call(op, [x], [axis(x, dim)], first)


@for_each(same("sort argsort"))
def sort(op: str, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Call:
    need(op == "argsort" or not descending)
    # An unstable sort may order equal elements in any way.
    need(stable or x.unique().numel() == x.numel())
    return Call(op + "_descending" * descending, [x], [axis(x, dim)], first)


@adapts("topk")
def top_k(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Call:
    need(largest and sorted and x.unique().numel() == x.numel())
    return Call("top_k", [x], [k, axis(x, dim)], first)


PLAIN = {
    **same("matmul dot outer t zeros_like ones_like"),
    **same("inv det slogdet svdvals solve", "linalg."),
    **dict.fromkeys(["mm", "bmm", "mv"], "matmul"),
    "matrix_exp": "expm",
    "mH": "adjoint",
    "trace": "trace",
    F + "linear": "dense",
}


@for_each(PLAIN)
def plain(op: str, *inputs: Tensor) -> Call:
    need(all(map(torch.is_tensor, inputs)))
    need(op != "adjoint" or inputs[0].ndim >= 2)
    need(op != "dense" or inputs[1].ndim == 2)
    # PyTorch guesses whether a right-hand side is a batch of vectors.
    need(op != "solve" or inputs[1].ndim == 1 or inputs[1].shape != inputs[0].shape[:-1])
    return Call(op, list(inputs))


@adapts("kron")
def kron(a: Tensor, b: Tensor) -> Call:
    need(a.ndim == b.ndim <= 2)
    return Call("kron", [a, b])


@adapts("linalg.cross")
def cross(a: Tensor, b: Tensor, dim: int = -1) -> Call:
    need(axis(a, dim) == a.ndim - 1)
    return Call("cross", [a, b])


@adapts("diag")
def diag(x: Tensor, diagonal: int = 0) -> Call:
    need(x.ndim == 2 or diagonal == 0)
    return Call("diagonal", [x], [diagonal]) if x.ndim == 2 else Call("diag", [x])


@adapts("linalg.diagonal")
def diagonal(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Call:
    need([axis(x, dim1), axis(x, dim2)] == [x.ndim - 2, x.ndim - 1])
    return Call("diagonal", [x], [offset])


@for_each(same("tril triu"))
def triangle(op: str, x: Tensor, diagonal: int = 0) -> Call:
    return Call(op, [x], [diagonal])


@for_each({"transpose": "swap_axes", "movedim": "move_axis"})
def two_axes(op: str, x: Tensor, a: Any, b: Any) -> Call:
    need(isinstance(a, int) and x.ndim > 0)
    return Call(op, [x], [a, b])


@for_each({"permute": "transpose", "unsqueeze": "expand_dims", "flip": "flip"})
def of_axes(op: str, x: Tensor, dims: Any) -> Call:
    need(x.ndim > 0 or op == "expand_dims")
    return Call(op, [x], [listed(dims)])


@adapts("squeeze")
def squeeze(x: Tensor, dim: Any = None) -> Call:
    return Call("squeeze", [x], [[it for it in axes(x, dim) if x.shape[it] == 1]])


@for_each({"reshape": "reshape", "broadcast_to": "broadcast_to", "tile": "tile"})
def shaped(op: str, x: Tensor, shape: Any) -> Call:
    return Call(op, [x], [list(shape if op == "tile" else getattr(x, op)(shape).shape)])


@adapts("flatten")
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Call:
    need(axis(x, end_dim) == x.ndim - 1)
    return Call("flatten", [x], [start_dim])


@for_each({"cat": "concatenate", "stack": "stack"})
def join(op: str, parts: list[Tensor], dim: int = 0) -> Call:
    # PyTorch passes over an empty vector among arrays of any rank.
    need(len({part.ndim for part in parts}) == 1 and -parts[0].ndim - 1 <= dim <= parts[0].ndim)
    return Call(op, list(parts), [dim])


@adapts("narrow")
def narrow(x: Tensor, dim: int, start: Any, length: int) -> Call:
    start = int(start) + (x.shape[dim] if start < 0 else 0)
    return Call("slice", [x], [dim, start, start + length])


@adapts("split_with_sizes")
def split(x: Tensor, sizes: list[int], dim: int = 0) -> Call:
    return Call("split_sizes", [x], [list(sizes), dim])


@adapts("unbind")
def unbind(x: Tensor, dim: int = 0) -> Call:
    return Call("unstack", [x], [dim])


@adapts("roll")
def roll(x: Tensor, shifts: Any, dims: Any) -> Call:
    need(len(listed(dims)) == 1)
    return Call("roll", [x], [*listed(shifts), *listed(dims)])


@adapts("repeat_interleave")
def repeat(x: Tensor, repeats: Any, dim: int) -> Call:
    need(isinstance(repeats, int))
    return Call("repeat", [x], [repeats, dim])


@adapts("diff")
def diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Call:
    need(prepend is None and append is None)
    return Call("diff", [x], [n, dim])


@adapts(*(f"{F}pad:{mode}" for mode in ("constant", "reflect", "replicate", "circular")))
def pad(x: Tensor, widths: list[int], mode: str = "constant", value: float = 0) -> Call:
    need(min(widths, default=0) >= 0)
    pairs = [list(widths[at : at + 2]) for at in range(0, len(widths), 2)]
    pairs = [[0, 0]] * (x.ndim - len(pairs)) + pairs[::-1]
    return Call("pad" if mode == "constant" else f"pad_{mode}", [x], [pairs, value or 0])


@adapts("where")
def where(x: Tensor, condition: Tensor, y: Tensor) -> Call:
    need(torch.is_tensor(x) and torch.is_tensor(y) and x.dtype == y.dtype)
    return Call("select", [condition, x, y])


@adapts("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Call:
    return Call("take", [x, index.reshape(-1)], [axis(x, dim)])


@adapts("take_along_dim")
def take_along_dim(x: Tensor, index: Tensor, dim: int) -> Call:
    return Call("take_along_axis", [x, index], [axis(x, dim)])


@for_each({"index_copy": "at.set", "index_add": "at.add"})
def index_update(
    op: str, x: Tensor, dim: int, index: Tensor, values: Tensor, alpha: float = 1
) -> Call:
    need(index.ndim == 1)
    return Call(op, [x, index, values], [axis(x, dim), float(alpha)])


@for_each(
    {
        f"index_reduce:{a}": b
        for a, b in [("prod", "at.mul"), ("amin", "at.min"), ("amax", "at.max")]
    }
)
def index_reduce(op: str, *args: Any, include_self: bool = True) -> Call:
    need(include_self)
    return index_update(op, *args[:4])


@adapts("searchsorted")
def searchsorted(
    x: Tensor, values: Any, out_int32: bool = False, right: bool = False, side: str = ""
) -> Call:
    need(torch.is_tensor(values))
    return Call("searchsorted", [x, values], [right or side == "right"])


@adapts("histc")
def histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Call:
    need(min == max == 0)
    return Call("histogram", [x], [bins], lambda counts: [counts.detach().long()])


@adapts("einsum")
def einsum(operands: list[Tensor], equation: str) -> Call:
    return Call("einsum", list(operands), [equation])


@adapts("tensordot")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Call:
    pairs = [range(a.ndim - dims, a.ndim), range(dims)] if isinstance(dims, int) else dims
    # PyTorch broadcasts an axis of size 1 before it contracts it.
    need(all(a.shape[i] == b.shape[j] for i, j in zip(*pairs, strict=True)))
    return Call("tensordot", [a, b], [list(it) for it in pairs])


@for_each(same("fft ifft rfft", "fft."))
def fourier(op: str, x: Tensor, n: Any = None, dim: int = -1, norm: Any = None) -> Call:
    need(n in (None, x.shape[dim]) and norm in (None, "backward"))
    return Call(op, [x], [dim])


@for_each(same("fftn ifftn rfftn fftshift ifftshift", "fft."))
def fourier_of_axes(op: str, x: Tensor, dim: Any = None, s: Any = None, norm: Any = None) -> Call:
    need(s is None and norm in (None, "backward"))
    return Call(op, [x], [axes(x, dim)])


@for_each(same("irfft irfftn", "fft."))
def inverse_fourier(op: str, x: Tensor, dim: Any = None, n: Any = None, norm: Any = None) -> Call:
    need(norm in (None, "backward"))
    own = axes(x, -1 if dim is None and op == "irfft" else dim)
    return Call(op, [x], [own[0] if op == "irfft" else own, n or 2 * (x.shape[own[-1]] - 1)])


@adapts("linalg.cholesky")
def cholesky(a: Tensor, upper: bool = False) -> Call:
    return Call("cholesky", [a], [], lambda factor: [factor.mT if upper else factor])


@adapts("cholesky_solve")
def cholesky_solve(b: Tensor, lower: Tensor, upper: bool = False) -> Call:
    need(not upper)
    return Call("cho_solve", [lower, b])


@adapts("linalg.solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Call:
    need(left)
    return Call("solve_triangular", [a, b], [upper, unitriangular])


@adapts("linalg.pinv")
def pinv(a: Tensor, rtol: Any = None) -> Call:
    need(rtol is None)
    return Call("pinv", [a])


@adapts("linalg.lstsq")
def lstsq(a: Tensor, b: Tensor, driver: str = "") -> Call:
    return Call("lstsq", [a, b], [], first)


@adapts("linalg.lu")
def lu(a: Tensor, pivot: bool = True) -> Call:
    need(pivot)
    return Call("lu", [a])


@adapts("linalg.qr")
def qr(a: Tensor) -> Call:
    return Call("qr", [a], [], lambda parts: [part.square() for part in parts])


def symmetric(a: Tensor) -> Tensor:
    """Makes the sample so. Of any other, PyTorch reads one triangle, and traxel the mean of both."""
    return a.copy_((a + a.mT) / 2)


@adapts("linalg.eigh")
def eigh(a: Tensor, UPLO: str = "L") -> Call:
    return Call("eigh", [symmetric(a)], [], lambda parts: [parts[0], parts[1].square()])


@adapts("linalg.eigvalsh")
def eigvalsh(a: Tensor, UPLO: str = "L") -> Call:
    return Call("eigvalsh", [symmetric(a)])


@adapts("linalg.svd")
def svd(a: Tensor, full_matrices: bool = True) -> Call:
    need(not full_matrices)
    return Call("svd", [a], [], lambda parts: [parts[0].square(), parts[1], parts[2].square()])


@adapts("linalg.matrix_norm")
def matrix_norm(a: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False) -> Call:
    norms = ["fro", "nuc", 1, 2, float("inf")]
    need(ord in norms and axes(a, dim) == [a.ndim - 2, a.ndim - 1] and not keepdim)
    return Call("matrix_norm", [a], [norms.index(ord)])


def both_sides(padding: Any, count: int) -> list[list[int]]:
    return [[width, width] for width in listed(padding, count)]


@adapts(*(f"{F}conv{count}d" for count in (1, 2, 3)))
def conv(
    x: Tensor,
    kernel: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Call:
    need(x.ndim == kernel.ndim)
    count = x.ndim - 2
    dilation = listed(dilation, count)
    if padding == "same":
        spans = [gap * (size - 1) for gap, size in zip(dilation, kernel.shape[2:], strict=True)]
        widths = [[span // 2, span - span // 2] for span in spans]
    else:
        widths = both_sides(0 if padding == "valid" else padding, count)
    inputs = [x, kernel] + [bias] * (bias is not None)
    return Call("conv", inputs, [listed(stride, count), widths, dilation, groups])


@adapts(*(f"{F}conv_transpose{count}d" for count in (1, 2, 3)))
def conv_transpose(
    x: Tensor, kernel: Tensor, *rest: Any, output_padding: Any = 0, **named: Any
) -> Call:
    call = conv(x, kernel, *rest, **named)
    cuts = zip(call.settings[1], listed(output_padding, x.ndim - 2), strict=True)
    widths = [[low, high - more] for (low, high), more in cuts]
    need(min(map(min, widths)) >= 0)
    call.op, call.settings[1] = "conv_transpose", widths
    return call


def pool(op: str, count: int, x: Tensor, window: Any, stride: Any, padding: Any, last: Any) -> Call:
    need(x.ndim == count + 2)
    sizes = [listed(window, count), listed(stride or window, count)]
    return Call(op, [x], [*sizes, both_sides(padding, count), last], first)


@for_each({f"{F}max_pool{count}d": str(count) for count in (1, 2, 3)})
def max_pool(
    count: str,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Call:
    need(not ceil_mode and not return_indices)
    return pool(
        "max_pool", int(count), x, kernel_size, stride, padding, listed(dilation, int(count))
    )


@for_each({f"{F}avg_pool{count}d": str(count) for count in (1, 2, 3)})
def avg_pool(
    count: str,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Call:
    need(not ceil_mode and divisor_override is None)
    return pool("avg_pool", int(count), x, kernel_size, stride, padding, count_include_pad)


@adapts(F + "scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> Call:
    need(dropout_p == 0 and q.shape[:-2] == k.shape[:-2])
    mask = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril() if is_causal else attn_mask
    return Call("attention", [q, k, v] + [mask] * (mask is not None))


def filled(given: Any, like: Tensor, shape: Any, value: float) -> Tensor:
    return like.new_full(listed(shape), value) if given is None else given


@adapts(F + "layer_norm")
def layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Call:
    return Call("layer_norm", [x, filled(weight, x, shape, 1), filled(bias, x, shape, 0)], [eps])


@adapts(F + "rms_norm")
def rms_norm(x: Tensor, shape: Any, weight: Any = None, eps: Any = None) -> Call:
    return Call(
        "rms_norm", [x, filled(weight, x, shape, 1)], [eps or torch.finfo(torch.float64).eps]
    )


@adapts(F + "group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Call:
    weights = [filled(weight, x, x.shape[1], 1), filled(bias, x, x.shape[1], 0)]
    return Call("group_norm", [x, *weights], [groups, eps])


@adapts(F + "batch_norm")
def batch_norm(
    x: Tensor,
    mean: Any,
    variance: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Call:
    need(x.ndim >= 2)
    given = zip([weight, bias, mean, variance], [1, 0, 0, 1], strict=True)
    weight, bias, mean, variance = (filled(it, x, x.shape[1], value) for it, value in given)
    return Call("batch_norm", [x, weight, bias, mean.clone(), variance.clone()], [training, eps])


@adapts(F + "embedding")
def embedding(weight: Tensor, tokens: Tensor) -> Call:
    return Call("embedding", [weight, tokens])


@adapts(F + "cross_entropy")
def cross_entropy(
    x: Tensor, target: Tensor, weight: Any = None, ignore_index: int = -100, reduction: str = "mean"
) -> Call:
    need(x.ndim >= 2)
    if target.is_floating_point():
        need(weight is None and reduction == "none")
        return Call("soft_cross_entropy", [x, target])
    need(reduction != "sum")
    weights = [] if weight is None else [weight.clone()]
    return Call("cross_entropy", [x, target, *weights], [reduction == "mean", ignore_index])
