"""Activations, softmax, convolutions and pools."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from inputs import (
    BYTES,
    DOUBLE,
    EMPTY,
    GRID,
    HALF,
    HOLES,
    INTS,
    SCALAR,
    SPECIAL,
    TIES,
    M,
    T,
    V,
    cast,
    f32,
    i32,
    inf,
    real,
    wide,
)
from jax import lax, nn
from recording import Function, op

KINKS = f32([-4, -3, -1, 0, 1, 3, 6, 7])
FLOATS = (V, KINKS, SPECIAL, SCALAR, HALF, DOUBLE)
LOGITS = (M, TIES, HOLES, f32([1000, 999, -inf]), EMPTY, real(2, 0), HALF, DOUBLE)
LINE, IMAGE = real(2, 7, 2), real(1, 5, 4, 2)
SMALL = (real(1, 3, 2, 2), real(3, 2, 2, 3))
LINES = (LINE, real(3, 2, 3))
IMAGES = (IMAGE, real(3, 2, 2, 2))
FIRST = ("NCHW", "OIHW", "NCHW")


def soft_sign(x: Any) -> Any:
    """Its slope at an infinity is the limit, 0. JAX's own is NaN."""
    return jnp.where(jnp.isinf(x), jnp.nan, nn.soft_sign(jnp.where(jnp.isinf(x), 0, x)))


def channels_last(rank: int) -> tuple[str, str, str]:
    spatial = "HWD"[: rank - 2]
    return f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"


def conv(stride: Any = None, padding: Any = "VALID", **options: Any) -> Function:
    def f(x: Any, kernel: Any) -> Any:
        layout: Any = {"dimension_numbers": channels_last(x.ndim)}
        strides = stride or (1,) * (x.ndim - 2)
        return lax.conv_general_dilated(x, kernel, strides, padding, **(layout | options))

    return f


def transposed(stride: Any, padding: Any, **options: Any) -> Function:
    return partial(
        lax.conv_transpose, strides=stride, padding=padding, use_consistent_padding=True, **options
    )


def undo_grouped(y: Any, kernel: Any) -> Any:
    """JAX's `conv_transpose` has no groups, so this is the gradient that it stands for."""
    forward = conv((2,), "SAME", feature_group_count=2)
    x = jnp.zeros((y.shape[0], 2 * y.shape[1], 2 * kernel.shape[1]))
    return jax.vjp(lambda x: forward(x, kernel), x)[1](y)


def max_pool(window: Any, stride: Any, padding: Any = "VALID", dilation: Any = None) -> Function:
    def f(x: Any) -> Any:
        least = -inf if jnp.issubdtype(x.dtype, jnp.floating) else np.iinfo(x.dtype).min
        return lax.reduce_window(
            x, cast(least, x.dtype.name), lax.max, window, stride, padding, None, dilation
        )

    return f


def avg_pool(
    window: Any,
    stride: Any,
    padding: Any = "VALID",
    dilation: Any = None,
    count_padding: bool = True,
) -> Function:
    def total(x: Any) -> Any:
        return lax.reduce_window(x, 0.0, lax.add, window, stride, padding, None, dilation)

    return lambda x: (
        total(x * 1.0) / (int(np.prod(window)) if count_padding else total(jnp.ones_like(x)))
    )


TWO = (1, 2, 2, 1)
FLAT = f32([[1, 1, 0, 2], [1, 1, 2, 2], [-inf, -inf, 0, inf], [-inf, -inf, 1, 0]])[None, :, :, None]


def attention(queries: Any, keys: Any, values: Any, is_causal: bool = False) -> Any:
    """Of one head. JAX has the heads' axis after the positions'."""
    heads = [x[:, None] for x in (queries, keys, values)]
    return nn.dot_product_attention(heads[0], heads[1], heads[2], is_causal=is_causal)[:, 0]


def capped_attention(queries: Any, keys: Any, values: Any, bias: Any) -> Any:
    return nn.softmax(1.5 * jnp.tanh(queries @ keys.T * 0.8 / 1.5) + bias) @ values


def resized(shape: tuple[int, ...], method: str, antialias: bool) -> Any:
    return partial(jax.image.resize, shape=shape, method=method, antialias=antialias)


def resized_by_corners(x: jnp.ndarray) -> Any:
    return jnp.interp(jnp.linspace(0, 4, 4, dtype=x.dtype), jnp.arange(5, dtype=x.dtype), x)


def grid_sample(order: int, mode: str, images: jnp.ndarray, grids: jnp.ndarray) -> Any:
    def plane(image: jnp.ndarray, grid: jnp.ndarray) -> Any:
        sizes = jnp.array(image.shape, grid.dtype)
        positions = ((grid[..., ::-1] + 1) * sizes - 1) / 2
        return jax.scipy.ndimage.map_coordinates(image, list(positions.T), order, mode)

    return jax.vmap(jax.vmap(plane, (-1, None), -1))(images, grids)


SAMPLED = real(2, 3, 4, 2), real(2, 5, 2, low=-1.6, high=1.6) + np.float32(0.003)

OPS = [
    op("nn::relu", nn.relu, *FLOATS, EMPTY, INTS),
    op("nn::relu6", nn.relu6, *FLOATS, EMPTY, INTS),
    op("nn::hard_tanh", nn.hard_tanh, *FLOATS, EMPTY, INTS),
    op("nn::sigmoid", nn.sigmoid, *FLOATS),
    op("nn::log_sigmoid", nn.log_sigmoid, *FLOATS, INTS),
    op("nn::softplus", nn.softplus, *FLOATS, INTS),
    op("nn::soft_sign", soft_sign, *FLOATS, INTS),
    op("nn::selu", nn.selu, *FLOATS, INTS),
    op("nn::hard_sigmoid", nn.hard_sigmoid, *FLOATS, INTS),
    op("nn::silu", nn.silu, *FLOATS),
    op("nn::mish", nn.mish, *FLOATS),
    op("nn::gelu", nn.gelu, *FLOATS),
    op("nn::hard_silu", nn.hard_silu, *FLOATS),
    op("nn::gelu_exact", partial(nn.gelu, approximate=False), *FLOATS, INTS),
    op("nn::leaky_relu", partial(nn.leaky_relu, negative_slope=0.2), *FLOATS, INTS),
    op("nn::elu", partial(nn.elu, alpha=0.7), *FLOATS, f32([200, -200])),
    op("nn::celu", partial(nn.celu, alpha=0.7), *FLOATS),
    op("nn::glu", nn.glu, M, real(2, 0)),
    op("nn::softmax", nn.softmax, *LOGITS),
    op("nn::softmax/axes", partial(nn.softmax, axis=(0, -1)), T),
    op("nn::log_softmax", nn.log_softmax, *LOGITS),
    op("nn::log_softmax/all", partial(nn.log_softmax, axis=None), M, SCALAR),
    op("nn::one_hot", partial(nn.one_hot, num_classes=4), INTS, GRID, i32(2), i32([]), BYTES),
    op("nn::one_hot/many", lambda x: nn.one_hot(x.astype(int), 300, dtype=bool).sum(-1), BYTES),
    op(
        "nn::conv",
        conv(padding="SAME"),
        IMAGES,
        LINES,
        (real(1, 2, 3, 2, 1), real(2, 2, 1, 1, 2)),
        (real(0, 4, 2), LINES[1]),
        (real(1, 4, 0), real(3, 0, 2)),
        (real(1, 2, 1), real(5, 1, 1)),
        *[(cast(LINE / 2, name), cast(LINES[1], name)) for name in ("float16", "float64")],
    ),
    op("nn::conv/valid", conv(), IMAGES, LINES, (real(1, 2, 2), LINES[1])),
    op("nn::conv/3x3", conv(padding="SAME"), (real(2, 4, 4, 2), real(3, 3, 2, 2))),
    op("nn::conv, strided", conv((2, 3), "SAME"), IMAGES, (IMAGE, real(1, 1, 2, 2))),
    op("nn::conv, strided/padded", conv((3,), [(4, 1)]), LINES),
    op("nn::conv, dilated", conv(padding="SAME", rhs_dilation=(2, 2)), IMAGES),
    op(
        "nn::conv, dilated/input", conv((2,), [(1, 2)], lhs_dilation=(3,), rhs_dilation=(2,)), LINES
    ),
    op(
        "nn::conv, grouped",
        conv(feature_group_count=2),
        (real(2, 5, 4), real(2, 2, 6)),
        (IMAGE, real(2, 2, 1, 2)),
        (IMAGE, real(3, 3, 1, 4)),
    ),
    op(
        "nn::conv, NCHW",
        conv((2, 1), dimension_numbers=FIRST),
        (real(2, 2, 5, 4), real(3, 2, 2, 3)),
    ),
    op(
        "nn::conv, NCHW/scrambled",
        conv((2, 1), dimension_numbers=("HCNW", "WOIH", "CWHN")),
        (real(4, 2, 1, 5), real(2, 3, 2, 3)),
    ),
    op("nn::conv_transpose", transposed((2, 2), "SAME"), SMALL, (SMALL[0], real(1, 4, 2, 1))),
    op("nn::conv_transpose/valid", transposed((1, 3), "VALID"), SMALL),
    op("nn::conv_transpose/dilated", transposed((2,), "SAME", rhs_dilation=(2,)), LINES),
    op("nn::conv_transpose/cut", transposed((2,), [(1, 4)]), LINES),
    op(
        "nn::conv_transpose/as PyTorch",
        transposed((2, 2), "VALID", dimension_numbers=FIRST, transpose_kernel=True),
        (real(1, 3, 2, 2), real(3, 2, 3, 2)),
    ),
    op("nn::conv_transpose/grouped", undo_grouped, (real(1, 3, 6), real(3, 2, 6))),
    op(
        "nn::max_pool",
        max_pool(TWO, TWO),
        IMAGE,
        FLAT,
        real(0, 2, 2, 1),
        real(1, 1, 2, 1),
        cast(IMAGE, "float16"),
        GRID[None, :, :, None],
    ),
    op("nn::max_pool/nan", max_pool((1, 2, 1), (1, 2, 1)), HOLES[..., None], derivatives=False),
    op("nn::max_pool/overlapping", max_pool((1, 3, 3, 1), TWO, "SAME"), IMAGE, FLAT),
    op(
        "nn::max_pool/dilated",
        max_pool((1, 2, 1), (1, 1, 1), dilation=(1, 3, 1)),
        LINE,
        derivatives=False,
    ),
    op("nn::max_pool/NCHW", max_pool((1, 1, 2, 1), (1, 1, 2, 1)), IMAGE),
    op("nn::max_pool/no batch", max_pool((2, 1), (2, 1), [(1, 0), (0, 0)]), M),
    op(
        "nn::avg_pool",
        avg_pool(TWO, TWO),
        IMAGE,
        FLAT,
        cast(IMAGE, "float16"),
        GRID[None, :, :, None],
    ),
    op("nn::avg_pool/padded", avg_pool((1, 3, 1), (1, 2, 1), "SAME"), LINE),
    op(
        "nn::avg_pool/inside",
        avg_pool((1, 3, 2, 1), (1, 1, 1, 1), "SAME", count_padding=False),
        IMAGE,
    ),
    op("nn::avg_pool/dilated", avg_pool((1, 2, 1), (1, 2, 1), dilation=(1, 3, 1)), LINE),
    op("nn::attention", attention, (real(3, 4), real(5, 4) / 2, real(5, 4) + 1)),
    op(
        "nn::attention/causal",
        partial(attention, is_causal=True),
        (real(8, 2), real(8, 2)[::-1] / 2, real(8, 2) + 1),
    ),
    op(
        "nn::attention_with",
        capped_attention,
        (real(16, 2), real(16, 2, seed=1) / 2, real(16, 2) + 1, real(16)),
    ),
    op(
        "nn::ragged_matmul",
        lax.ragged_dot,
        (real(7, 3), real(4, 3, 2), i32([2, 0, 1, 3])),
        (real(3, 2), real(2, 2, 2), i32([2, 5])),
    ),
    op("nn::resize", resized((1, 5, 3), "linear", antialias=False), real(1, 3, 4), wide(T[:1])),
    op("nn::resize/nearest", resized((6, 3), "nearest", antialias=False), M, GRID),
    op("nn::resize/antialiased", resized((2, 7), "linear", antialias=True), real(5, 3)),
    op("nn::resize/cubic", resized((2, 7), "cubic", antialias=True), real(5, 3)),
    op("nn::resize/corners", resized_by_corners, V),
    op("nn::grid_sample", partial(grid_sample, 1, "constant"), SAMPLED),
    op("nn::grid_sample/border", partial(grid_sample, 1, "nearest"), SAMPLED),
    op("nn::grid_sample/reflection", partial(grid_sample, 1, "reflect"), SAMPLED),
    op("nn::grid_sample/nearest", partial(grid_sample, 0, "constant"), SAMPLED),
]
