"""Where traxel differs from PyTorch on purpose. Each reason says which elements it explains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import torch
from counterparts import Tensor
from exact import log_gamma_density

FLOATS = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
# The relative and the absolute error that are allowed. PyTorch's own tests allow about as much.
TOLERANCES = {
    "f64": (1e-11, 1e-13),
    "f32": (1e-5, 1e-6),
    "bf16": (1.6e-2, 1e-5),
    "f16": (2e-3, 1e-5),
}


@dataclass
class Difference:
    op: str
    settings: list[Any]
    dtype: str
    # `value`, `gradient N`, `shape` or `error`.
    what: str
    inputs: list[Tensor]
    # PyTorch's result, if the op is elementwise.
    value: Tensor | None
    ours: Tensor
    theirs: Tensor
    # The elements that differ and have no reason yet.
    where: Tensor
    text: str

    def explain(self, elements: Any) -> int:
        """Takes these off the list, and counts them."""
        explained = self.where & elements
        self.where = self.where & ~explained
        return int(explained.sum())

    def show(self) -> str:
        shapes, settings = [list(x.shape) for x in self.inputs], self.settings
        if self.text:
            return f"{self.what} for {shapes} {settings}: {self.text.splitlines()[0]}"
        places = self.where.reshape(-1).nonzero()[:, 0]
        lines = [f"{self.what} for {shapes} {settings}: {len(places)} differ"]
        for at in places[:: -(-len(places) // 4)]:
            given = [f"{x.reshape(-1)[at]:.6g}" for x in self.inputs if x.shape == self.ours.shape]
            ours, theirs = (x.reshape(-1)[at] for x in (self.ours, self.theirs))
            lines.append(f"({', '.join(given)}): {ours:.8g}, not {theirs:.8g}")
        return "; ".join(lines)


def is_slope(it: Difference) -> bool:
    return it.value is not None and it.what.startswith("gradient")


def no_finite_value(it: Difference) -> Any:
    """An operand is NaN, or the value is not finite. There is no slope, and each library gives
    what its formula does.
    """
    if it.value is None or not is_slope(it):
        return False
    return ~it.value.to(FLOATS[it.dtype]).isfinite() | torch.stack(it.inputs).isnan().any(0)


def no_finite_slope(it: Difference) -> Any:
    """At a pole, or where a slope has only a limit, PyTorch's is NaN or infinite. Ours is the
    limit, or is not finite either.
    """
    if not is_slope(it):
        return False
    is_special = [(x == 0) | (x.abs() == 1) | x.isinf() for x in it.inputs]
    return ~it.theirs.isfinite() & torch.stack(is_special).any(0)


def pole(it: Difference) -> Any:
    """`digamma` is NaN at its poles, where the two sides have opposite signs. PyTorch takes one
    side of 0, and has finite slopes at the others.
    """
    return it.op == "digamma" and (it.inputs[0] <= 0) & (it.inputs[0] == it.inputs[0].round())


def kink(it: Difference) -> Any:
    """At a kink either side's slope is right. `abs` and `hard_tanh` take JAX's, and tied maxima
    share a gradient.
    """
    if it.op in ("abs", "hard_tanh") and is_slope(it):
        return (it.inputs[0].abs() == int(it.op == "hard_tanh")) & (it.ours == 1)
    if it.op in ("cummax", "cummin") and it.what.startswith("gradient"):
        values, places, counts = it.inputs[0].unique(return_inverse=True, return_counts=True)
        # The shares of equal elements must add up to the same.
        excess = torch.zeros_like(values).index_add(
            0, places.flatten(), (it.ours - it.theirs).flatten()
        )
        return (counts[places] > 1) & (excess[places] == 0)
    return False


def as_numpy(it: Difference) -> Any:
    """As in NumPy, `sign` keeps a NaN, the `angle` of -0.0 is π, and `nan_to_num` gives the
    largest number of its own type.
    """
    if it.what != "value" or it.value is None:
        return False
    x = it.inputs[0]
    if it.op == "nan_to_num":
        return x.isinf() & (it.ours.abs() == torch.finfo(FLOATS[it.dtype]).max)
    if it.op == "angle":
        return (x == 0) & x.signbit()
    return it.op in ("sign", "gammainc", "gammaincc") and torch.stack(it.inputs).isnan().any(0)


def slope_from_result(it: Difference) -> Any:
    """The slopes of `tanh`, `sigmoid`, `silu` and `erfinv` come from rounded results, as
    PyTorch's do in that type. They are within the effect of that rounding.
    """
    if not is_slope(it):
        return False
    size, error = it.inputs[0].abs(), (it.ours - it.theirs).abs()
    effects = {"tanh": 1, "sigmoid": 1, "silu": 1 + size, "erfinv": it.theirs / (1 - size)}
    return it.op in effects and error <= torch.finfo(FLOATS[it.dtype]).eps * effects[it.op]


def unread(it: Difference) -> Any:
    """PyTorch gives a gradient to elements that cannot change the result: an update that a
    later one replaces, and the upper triangle of a lower factor.
    """
    if (it.op, it.what) == ("cho_solve", "gradient 0"):
        return torch.ones_like(it.where).triu(1) & (it.ours == 0)
    if (it.op, it.what) == ("at.set", "gradient 1"):
        places = it.inputs[1].tolist()
        is_replaced = torch.tensor([at in places[n + 1 :] for n, at in enumerate(places)])
        later_axes = it.ours.ndim - 1 - it.settings[0]
        return is_replaced.reshape(-1, *[1] * later_axes) & (it.ours == 0)
    return False


def rounded_terms(it: Difference) -> Any:
    """In 16 bits, a gradient of `kron` or of singular vectors is a sum of rounded terms that
    cancel. It is within their rounding.
    """
    if it.dtype not in ("bf16", "f16") or not it.what.startswith("gradient"):
        return False
    error = (it.ours - it.theirs).abs() / torch.finfo(FLOATS[it.dtype]).eps
    if it.op == "kron":
        return error <= it.inputs[1 - int(it.what[-1])].norm()
    return it.op == "svd" and error <= 8 * it.theirs.abs().max()


def normal_slope(x: Any) -> Any:
    return -x - 1 / x if x < -1e6 else mp.npdf(x) / mp.ncdf(x)


EXACT: dict[tuple[str, str], Callable[..., Any]] = {
    ("digamma", "gradient 0"): lambda x: (
        mp.psi(1, x) if x > 0 else (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x)
    ),
    ("log_ndtr", "gradient 0"): normal_slope,
    ("celu", "gradient 0"): lambda x, alpha: mp.exp(min(x, 0) / alpha),
    ("hard_sigmoid", "gradient 0"): lambda x: mp.mpf(abs(x) < 3) / 6,
    ("fmod", "gradient 1"): lambda x, y: -int(x / y),
    ("rem", "gradient 1"): lambda x, y: -mp.floor(x / y),
    ("gammainc", "gradient 1"): lambda a, x: mp.exp(log_gamma_density(x, a)),
    ("gammaincc", "gradient 1"): lambda a, x: -mp.exp(log_gamma_density(x, a)),
    ("gammainc", "value"): lambda a, x: mp.gammainc(a, 0, x, regularized=True),
    ("gammaincc", "value"): lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True),
}


def mpmath_agrees(it: Difference) -> Any:
    """PyTorch loses digits even in f64, and mpmath agrees with us: `gammainc` and its slope,
    and the slopes of `digamma`, `log_ndtr`, `celu`, `hard_sigmoid` and remainders.
    """
    exact = EXACT.get((it.op, it.what))
    agrees = torch.zeros_like(it.where)
    if exact is None:
        return agrees
    with mp.workdps(60):
        for at in it.where.nonzero()[:, 0].tolist():
            wanted = exact(*(mp.mpf(float(x[at])) for x in it.inputs), *it.settings)
            agrees[at] = abs(float(it.ours[at]) - wanted) <= TOLERANCES[it.dtype][0] * abs(wanted)
    return agrees


REASONS: list[Callable[[Difference], Any]] = [
    no_finite_value,
    no_finite_slope,
    pole,
    kink,
    as_numpy,
    slope_from_result,
    unread,
    rounded_terms,
    mpmath_agrees,
]
