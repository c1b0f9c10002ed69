"""The made-up language models of benches/workloads/language.rs, which both peers compute."""

import numpy as np
from workloads import Array, weight

HEAD = 64
PROMPT = 8
# A block's arrays. GPT-2 has a weight and a bias for each norm and each product.
PER_GPT2_BLOCK, PER_LLAMA_BLOCK = 12, 7
RATE, DECAY = 1e-4, 0.1


def gpt2_weights(layers: int, length: int, width: int, words: int) -> list[Array]:
    def dense(inputs: int, outputs: int) -> list[Array]:
        return [weight(inputs, outputs), np.zeros(outputs, np.float32)]

    norm = [np.ones(width, np.float32), np.zeros(width, np.float32)]
    attention = [*norm, *dense(width, 3 * width), *dense(width, width)]
    rest = [*norm, *dense(width, 4 * width), *dense(4 * width, width)]
    return [weight(words, width), weight(length, width), *norm, *(attention + rest) * layers]


def llama_weights(layers: int, width: int, hidden: int, key_heads: int, words: int) -> list[Array]:
    """The embedding, and then each block's query, key, value, output, gate, up and down."""
    square, narrow = weight(width, width), weight(width, key_heads * HEAD)
    wide = weight(width, hidden)
    block = [square, narrow, narrow, square, wide, wide, weight(hidden, width)]
    return [weight(words, width), *block * layers]


def turns(tokens: int) -> Array:
    """The rotary angle of each feature of a head, at each position."""
    angles = np.outer(np.arange(tokens), 1e4 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
    return np.tile(angles, 2).astype(np.float32)
