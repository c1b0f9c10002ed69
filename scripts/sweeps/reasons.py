"""Where traxel differs from PyTorch on purpose. Each reason says which elements it explains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from counterparts import Tensor


@dataclass
class Difference:
    op: str
    dtype: str
    # `value`, `gradient N`, `shape` or `error`.
    what: str
    inputs: list[Tensor]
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

    def show(self, settings: list[Any]) -> str:
        shapes = [list(x.shape) for x in self.inputs]
        if self.text:
            return f"{self.what} for {shapes} {settings}: {self.text.splitlines()[0]}"
        places = self.where.reshape(-1).nonzero()[:, 0]
        lines = [f"{self.what} for {shapes} {settings}: {len(places)} differ"]
        for at in places[:: -(-len(places) // 4)]:
            given = [f"{x.reshape(-1)[at]:.6g}" for x in self.inputs if x.shape == self.ours.shape]
            ours, theirs = (x.reshape(-1)[at] for x in (self.ours, self.theirs))
            lines.append(f"({', '.join(given)}): {ours:.8g}, not {theirs:.8g}")
        return "; ".join(lines)


REASONS: list[Callable[[Difference], Any]] = []
