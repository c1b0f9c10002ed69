"""Talks to the `sweep` example, which runs traxel's ops on the arrays that it is sent."""

import base64
import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
PROGRAM = TARGET / "debug/examples/sweep"
# So many cases are compiled as one program.
BATCH = 24


@dataclass
class Array:
    dtype: str
    shape: Sequence[int]
    data: bytes

    def encoded(self) -> dict[str, Any]:
        data = base64.b64encode(self.data).decode()
        return {"dtype": self.dtype, "shape": list(self.shape), "data": data}


@dataclass
class Case:
    op: str
    inputs: list[Array]
    settings: list[Any] = field(default_factory=list)
    # One for each float result, if the gradients of the float inputs are wanted.
    cotangents: list[Array] | None = None

    def encoded(self) -> dict[str, Any]:
        inputs = [x.encoded() for x in self.inputs]
        cotangents = None if self.cotangents is None else [x.encoded() for x in self.cotangents]
        return {
            "op": self.op,
            "inputs": inputs,
            "settings": self.settings,
            "cotangents": cotangents,
        }


@dataclass
class Outcome:
    results: list[Array]
    gradients: list[Array]
    error: str | None


def decoded(arrays: list[dict[str, Any]]) -> list[Array]:
    return [Array(x["dtype"], x["shape"], base64.b64decode(x["data"])) for x in arrays]


def run(cases: Sequence[Case]) -> list[Outcome]:
    if not PROGRAM.exists():
        raise SystemExit(f"there is no {PROGRAM}: run `cargo build --example sweep`")
    batches = [cases[start : start + BATCH] for start in range(0, len(cases), BATCH)]
    lines = "".join(json.dumps([case.encoded() for case in batch]) + "\n" for batch in batches)
    output = subprocess.run([PROGRAM], input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return [
        Outcome(decoded(it.get("results", [])), decoded(it.get("gradients", [])), it.get("error"))
        for line in output.stdout.splitlines()
        for it in json.loads(line)
    ]
