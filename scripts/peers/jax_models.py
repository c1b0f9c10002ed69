"""traxel's models and training epoch written in JAX, as the reference for results and speed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

Weights = dict[str, Array]
State = tuple[Weights, Weights]
Metrics = tuple[Array, Array]

CLASSES = 10


class Examples(NamedTuple):
    """Images as bytes, with what normalises them."""

    images: Array
    labels: Array
    mean: Array
    deviation: Array


@dataclass(frozen=True)
class Model:
    """A network: the shape of each layer's weight, and its function from images to logits."""

    shapes: dict[str, tuple[int, ...]]
    logits: Callable[[Weights, Array], Array]

    def init(self, seed: int) -> Weights:
        """The weights that `traxel train --seed` starts from."""
        root = jax.random.fold_in(jax.random.key(seed), 2**32 - 1)
        keys = jax.random.split(root, len(self.shapes))
        weights = {}
        for key, (name, shape) in zip(keys, self.shapes.items(), strict=True):
            weights[f"{name}.weight"] = jax.nn.initializers.lecun_normal()(key, shape)
            weights[f"{name}.bias"] = jnp.zeros(shape[-1])
        return weights

    def in_half(self, loss_scale: float) -> "Model":
        """The same network in f16. Its gradients are scaled for as long as they have that type."""

        def scaled(x: Array, factor: float) -> Array:
            return lax.stop_gradient(x) + (x - lax.stop_gradient(x)) * factor

        def logits(weights: Weights, x: Array) -> Array:
            halves = {name: scaled(w, 1 / loss_scale).astype("f2") for name, w in weights.items()}
            return scaled(self.logits(halves, x.astype("f2")).astype("f4"), loss_scale)

        return Model(self.shapes, logits)


def dense(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def resnet9(image: tuple[int, ...], width: int, stride: int = 2) -> Model:
    def pool(x: Array, window: tuple[int, int] = (2, 2)) -> Array:
        strides = (1, stride, stride, 1)
        pooled: Array = lax.reduce_window(x, -np.inf, lax.max, (1, *window, 1), strides, "VALID")
        return pooled

    def features(weights: Weights, x: Array) -> Array:
        def conv(index: int, x: Array) -> Array:
            kernel, layout = weights[f"conv{index}.weight"], ("NHWC", "HWIO", "NHWC")
            y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
            return jnp.asarray(jax.nn.relu(y + weights[f"conv{index}.bias"]))

        x = pool(conv(1, conv(0, x)))
        x = x + conv(3, conv(2, x))
        x = pool(conv(5, pool(conv(4, x))))
        x = x + conv(7, conv(6, x))
        return pool(x, (image[0] // 8, image[1] // 8)).reshape(len(x), -1)

    channels = [image[2], *(width * factor for factor in (1, 2, 2, 2, 4, 8, 8, 8))]
    shapes: dict[str, tuple[int, ...]] = {
        f"conv{index}": (3, 3, channels[index], channels[index + 1]) for index in range(8)
    }
    convolutions = jax.eval_shape(lambda: Model(shapes, features).init(0))
    flat = jax.eval_shape(features, convolutions, jnp.zeros((1, *image)))
    return Model(
        {**shapes, "dense": (flat.shape[1], CLASSES)},
        lambda weights, x: dense(weights, "dense", features(weights, x)),
    )


def mlp(image: tuple[int, ...]) -> Model:
    def logits(weights: Weights, x: Array) -> Array:
        x = jax.nn.relu(dense(weights, "dense0", x.reshape(len(x), -1)))
        x = jax.nn.relu(dense(weights, "dense1", x))
        return dense(weights, "dense2", x)

    pixels = int(np.prod(image))
    return Model({"dense0": (pixels, 300), "dense1": (300, 100), "dense2": (100, CLASSES)}, logits)


def random_examples(count: int, image: tuple[int, ...], seed: int) -> Examples:
    """Noise whose brightness depends on the label, and whose range depends on the channel."""
    generator = np.random.default_rng(seed)
    labels = generator.permutation(count) % CLASSES
    noise = generator.integers(0, 160, (count, *image)) // np.arange(1, image[2] + 1)
    images: NDArray[np.uint8] = (noise + 10 * labels.reshape(-1, 1, 1, 1)).astype(np.uint8)
    mean, deviation = (images / 255).mean((0, 1, 2)), (images / 255).std((0, 1, 2))
    return Examples(*map(jnp.asarray, (images, labels, mean, deviation)))


def measure(model: Model, weights: Weights, data: Examples, rows: Array) -> Metrics:
    """The mean loss of these rows, and how many of them the model gets right."""
    images = jax.vmap(lambda image: (image / 255 - data.mean) / data.deviation)(data.images[rows])
    logits, labels = model.logits(weights, images), data.labels[rows]
    chosen = jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, CLASSES), axis=-1)
    return -chosen.mean(), jnp.sum(logits.argmax(-1) == labels)


@dataclass(frozen=True)
class Training:
    """The settings of a run. Its methods are pure functions, for `jax.jit`."""

    model: Model
    batch: int
    rate: float
    momentum: float
    seed: int

    def start(self) -> State:
        weights = self.model.init(self.seed)
        return weights, jax.tree.map(jnp.zeros_like, weights)

    def order(self, data: Examples, epoch: int) -> Array:
        count = len(data.labels)
        key = jax.random.fold_in(jax.random.key(self.seed), epoch)
        order = jax.random.permutation(key, count)
        return order[: count - count % self.batch].reshape(-1, self.batch)

    def step(self, data: Examples, state: State, rows: Array) -> tuple[State, Metrics]:
        weights, velocity = state
        loss = partial(measure, self.model, data=data, rows=rows)
        metrics, grads = jax.value_and_grad(loss, has_aux=True)(weights)
        velocity = jax.tree.map(lambda v, g: self.momentum * v + g, velocity, grads)
        weights = jax.tree.map(lambda p, v: p - self.rate * v, weights, velocity)
        return (weights, velocity), metrics

    def epoch(self, data: Examples, state: State, epoch: int) -> tuple[State, Metrics]:
        return lax.scan(partial(self.step, data), state, self.order(data, epoch))
