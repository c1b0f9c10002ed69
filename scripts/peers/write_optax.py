"""Records the weights that tests/train/optimizers.rs expects, from optax."""

import json
from pathlib import Path

import jax.numpy as jnp
import optax

STEPS = 8
OPTIMIZERS = {
    "sgd": optax.sgd(0.1),
    "momentum": optax.sgd(0.1, 0.9),
    "nesterov": optax.sgd(0.1, 0.9, nesterov=True),
    "adam": optax.adam(0.1),
    "adam with options": optax.adam(0.1, b1=0.5, b2=0.8, eps=0.1),
    "adamw": optax.adamw(0.1, weight_decay=0.3),
    "clip": optax.chain(optax.clip(0.7), optax.sgd(0.1)),
    "clip by norm": optax.chain(optax.clip_by_global_norm(2.0), optax.sgd(0.1)),
    "weight decay": optax.chain(optax.add_decayed_weights(0.3), optax.sgd(0.1, 0.9)),
    "linear": optax.sgd(optax.linear_schedule(0.2, 0.05, 5)),
    "stairs": optax.sgd(optax.piecewise_constant_schedule(0.2, {2: 0.5, 5: 0.5})),
    "cosine": optax.sgd(optax.warmup_cosine_decay_schedule(0.0, 0.2, 2, 6)),
    "one cycle": optax.sgd(
        optax.join_schedules(
            [optax.linear_schedule(0, 0.2, 2), optax.linear_schedule(0.2, 0, 4)], [2]
        )
    ),
    "nadam": optax.nadam(0.1),
    "lion": optax.lion(0.1, weight_decay=0.3),
    "lion with options": optax.lion(0.1, b1=0.5, b2=0.8, weight_decay=0.0),
    "masked": optax.adamw(0.1, weight_decay=0.3, mask=[True, False]),
    "only": optax.partition({"a": optax.adam(0.1), "b": optax.set_to_zero()}, ["b", "a"]),
    "by path": optax.partition({"a": optax.adam(0.1), "b": optax.sgd(0.1, 0.9)}, ["a", "b"]),
    "accumulate": optax.MultiSteps(
        optax.adamw(optax.linear_schedule(0.2, 0.05, 2), weight_decay=0.3), 3
    ),
    "muon": optax.contrib.muon(0.1, weight_decay=0.3),
    "average": optax.sgd(0.1),
}


def main() -> None:
    lines = []
    for name, optimizer in OPTIMIZERS.items():
        weights = [jnp.array([1.0, -2.0, 0.5]), jnp.array([3.0])]
        if name == "muon":
            squares = jnp.sin(jnp.arange(15.0) ** 2)
            weights += [squares.reshape(3, 5), squares.reshape(5, 3)]
        average = optax.ema(0.8)
        mean = average.init(weights)
        state, history = optimizer.init(weights), []
        for step in range(STEPS):
            gradients = [w * jnp.cos(w + step) for w in weights]
            updates, state = optimizer.update(gradients, state, weights)
            weights = optax.apply_updates(weights, updates)
            averaged, mean = average.update(weights, mean)
            shown = [leaf.ravel() for leaf in (averaged if name == "average" else weights)]
            history += [float(f"{x:.8g}") for x in jnp.concatenate(shown).tolist()]
        lines.append(f"{json.dumps(name)}: {json.dumps(history)}")
    path = Path(__file__).resolve().parents[2] / "tests/train/fixtures/optax.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
