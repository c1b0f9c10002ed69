"""Fourier transforms."""

from functools import partial

import jax.numpy as jnp
from inputs import DOUBLE, INTS, WAVES, M, T, V, Z, real, wide
from jax.numpy import fft
from recording import op

FOUR = real(2, 3, 2, 3)


def long(x: jnp.ndarray) -> jnp.ndarray:
    """A length that is a prime."""
    return fft.irfft(fft.rfft(jnp.sin(jnp.arange(997.0) * x[0]) / 20)[:400] ** 2, 601)[::100]


def stft(x: jnp.ndarray, window: jnp.ndarray) -> jnp.ndarray:
    """With a hop of 3."""
    starts = range(0, x.shape[-1] - len(window) + 1, 3)
    frames = jnp.stack([x[..., at : at + len(window)] for at in starts], -2) * window
    return fft.fft(frames) if jnp.iscomplexobj(x) else fft.rfft(frames)


OPS = [
    op("fft::fft", fft.fft, Z, V, wide(WAVES), INTS, Z[:1], real(0, 3)),
    op("fft::ifft", partial(fft.ifft, axis=0), WAVES, DOUBLE),
    op("fft::rfft", partial(fft.rfft, axis=0), V, M.T, DOUBLE),
    op("fft::irfft", lambda x: [fft.irfft(x, n, 1) for n in (6, 7, 3, 10, 1)], WAVES, wide(WAVES)),
    op("fft::irfft/long", long, DOUBLE),
    op("fft::fftn", fft.fftn, WAVES, T),
    op("fft::ifftn", partial(fft.ifftn, axes=(2, 0)), T),
    op("fft::rfftn", partial(fft.rfftn, axes=(2, 1)), T, wide(FOUR)),
    op("fft::rfftn/four axes", lambda x: (fft.fft(fft.rfftn(x, axes=(1, 2, 3)), axis=0), x), FOUR),
    op("fft::irfftn", lambda x: [fft.irfftn(x, (3, n)) for n in (6, 7)], WAVES),
    op("fft::fftfreq", lambda: [fft.fftfreq(n, 0.1) for n in (4, 5, 1)]),
    op("fft::rfftfreq", lambda: [fft.rfftfreq(n, 0.1) for n in (4, 5)]),
    op("fft::stft", stft, (real(2, 11), real(4)), (WAVES, real(4))),
    op("fft::fftshift", fft.fftshift, M, Z),
    op("fft::ifftshift", partial(fft.ifftshift, axes=0), M),
]
