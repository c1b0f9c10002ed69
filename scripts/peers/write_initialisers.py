"""Records the initialisers that tests/train/building.rs expects, from JAX."""

import json
from pathlib import Path

import jax

SCALED = [f"{who}_{kind}" for who in ("lecun", "glorot", "he") for kind in ("normal", "uniform")]
CASES: list[tuple[str, tuple[int, ...]]] = [(name, (2, 3, 5)) for name in SCALED]
CASES += [("orthogonal", shape) for shape in ((2, 3, 4), (3, 7), (200, 200))]


def main() -> None:
    lines = []
    for name, shape in CASES:
        weights = getattr(jax.nn.initializers, name)()(jax.random.key(7), shape)
        last = [float(f"{x:.7g}") for x in weights.ravel()[-30:].tolist()]
        lines.append(f'"{name} {list(shape)}": {json.dumps(last)}')
    path = Path(__file__).resolve().parents[2] / "tests/train/fixtures/initialisers.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
