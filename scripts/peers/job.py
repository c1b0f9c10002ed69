"""What the sides of a training comparison share: its settings, and how an epoch is reported."""

import json
from dataclasses import dataclass

RATE = 0.003
MOMENTUM = 0.9
LOSS_SCALE = 128.0


@dataclass(frozen=True)
class Job:
    """A model and the size of its epochs. The first epoch warms up, and is not timed."""

    model: str
    width: int
    batch: int
    steps: int
    epochs: int
    # Whether it computes in f16, with weights in f32 and the loss multiplied by LOSS_SCALE.
    is_half: bool = False

    @property
    def image(self) -> tuple[int, int, int]:
        return (28, 28, 1) if self.model == "mlp" else (32, 32, 3)


def report(seconds: float, loss: float) -> None:
    """As `traxel train --json` does."""
    print(json.dumps({"event": "epoch", "train_seconds": seconds, "train_loss": loss}), flush=True)
