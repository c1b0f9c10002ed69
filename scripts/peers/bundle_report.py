"""What the bundle's steps came to, and the report of that."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from language_weights import HEAD
from results import show

# How far a side's figure may be from ours. Each rounds to 8 or 11 bits.
TOLERANCE = 5e-2


@dataclass
class Row:
    work: str
    seconds: float
    # What all sides must agree on.
    figure: float
    remark: str = ""


@dataclass
class Result:
    seconds: float = 0
    has_failed: bool = False
    # What is worth reading of its output.
    text: str = ""
    rows: list[Row] = field(default_factory=list)


class Report:
    """It is whole on disk at every moment, and has the steps of earlier calls too."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self.store = path, folder / "results.json"
        stored = json.loads(self.store.read_text()) if self.store.exists() else {}
        self.results = {
            name: Result(**result | {"rows": [Row(**row) for row in result["rows"]]})
            for name, result in stored.items()
        }

    def add(self, step: str, result: Result) -> None:
        self.results[step] = result
        self.store.write_text(json.dumps({name: asdict(it) for name, it in self.results.items()}))
        self.path.write_text("\n".join(map(self.section, ["", *self.results])))

    def ours(self, row: Row) -> Row | None:
        """The same work, as traxel does it by default."""
        own = (result for name, result in self.results.items() if name.endswith("/traxel"))
        return next((it for result in own for it in result.rows if it.work == row.work), None)

    def differs(self, row: Row) -> bool:
        expected = (self.ours(row) or row).figure
        return not math.isclose(row.figure, expected, rel_tol=TOLERANCE)

    def has_failed(self, step: str) -> bool:
        return self.results[step].has_failed or any(map(self.differs, self.results[step].rows))

    def section(self, step: str) -> str:
        if not step:
            platform, cores = os.environ["TRAXEL_PLATFORM"], len(os.sched_getaffinity(0))
            return f"# traxel on {platform}, with {cores} cores\n"
        result = self.results[step]
        verdict = "**failed**" if self.has_failed(step) else "ok"
        lines = [f"## {step}: {verdict}, in {result.seconds:.0f} s", ""]
        if result.rows:
            lines += [
                "| work | time | over traxel | figure | |",
                "| --- | ---: | ---: | ---: | --- |",
            ]
            lines += [*map(self.line, result.rows), ""]
        if result.text:
            lines += ["```", result.text, "```", ""]
        return "\n".join(lines)

    def line(self, row: Row) -> str:
        ours = self.ours(row)
        ratio = f"{row.seconds / ours.seconds:.2f}" if ours else ""
        figure = f"{row.figure:.5g}" + " **differs**" * self.differs(row)
        remark = row.remark or bandwidth(row)
        return f"| {row.work} | {show(row.work, row.seconds)} | {ratio} | {figure} | {remark} |"


def bandwidth(row: Row) -> str:
    """How fast decoding reads the weights, all of which it needs for each token."""
    kind, *sizes = row.work.split("-")
    if kind != "llama":
        return ""
    layers, width, hidden, key_heads, words, _ = map(int, sizes)
    weights = width * (words + layers * (2 * width + 2 * key_heads * HEAD + 3 * hidden))
    return f"{2 * weights / row.seconds / 1e9:.0f} GB/s"
