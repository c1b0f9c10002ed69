"""Shows the measurements of a comparison: as a table, and as a chart of ratios."""

import math
from html import escape
from statistics import geometric_mean, median

# The figure of each round, by work and then by side. They are seconds, or bytes for memory.
Results = dict[str, dict[str, list[float]]]

COLOURS = {"jax": "#3b6fd4", "torch": "#d9662b", "candle": "#7a8591"}
MATMUL_FLOPS = 2 * 2048**3


def show(work: str, figure: float) -> str:
    if work.endswith("memory"):
        return f"{figure / 2**20:.0f} MiB"
    scale, unit = next((x for x in ((1, "s"), (1e-3, "ms")) if figure >= x[0]), (1e-6, "µs"))
    rate = f", {MATMUL_FLOPS / figure / 1e9:.0f} GFLOP/s" if work == "matmul_2048" else ""
    return f"{figure / scale:.3g} {unit}{rate}"


def ratios(figures: list[float], ours: list[float]) -> list[float]:
    """Within each round, so that a slow spell of the machine falls on both sides."""
    return [figure / our for figure, our in zip(figures, ours, strict=False)]


def table(results: Results, base: str) -> str:
    lines = [
        f"| work | side | median | over {base}: median (range) |",
        "| --- | --- | ---: | --- |",
    ]
    for work, sides in results.items():
        for side, figures in sides.items():
            each = ratios(figures, sides.get(base, [])) if side != base else []
            ratio = f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})" if each else ""
            lines.append(f"| {work} | {side} | {show(work, median(figures))} | {ratio} |")
    return "\n".join(lines)


def beside_the_faster(results: Results) -> str:
    """A row for each work that traxel, JAX and PyTorch did in that order, and the mean of all.

    PyTorch counts in the fastest of its forms.
    """
    lines, least = ["", "| work | traxel | JAX | PyTorch |", "| --- | ---: | ---: | ---: |"], []
    for work, sides in results.items():
        ours, *peers = sides.values()
        jax, *forms = [median(ratios(peer, ours)) for peer in peers]
        each = [jax, min(forms)]
        least.append(min(each))
        lines.append(f"| `{work}` | {show(work, median(ours))} | {each[0]:.2f} | {each[1]:.2f} |")
    mean, ahead = geometric_mean(min(ratio, 4) for ratio in least), sum(x >= 1 for x in least)
    return "\n".join([*lines, "", f"Ahead of both on {ahead} of {len(least)}, by {mean:.2f}."])


def chart(results: Results, base: str) -> str:
    """A bar for each peer's best form, on a logarithmic axis that is level at 1."""

    def x(ratio: float) -> str:
        return f"{330 + 50 * math.log2(ratio):.1f}"

    shapes, y = [], 50
    for work, sides in results.items():
        for peer, colour in COLOURS.items():
            forms = [figures for side, figures in sides.items() if side.split()[0] == peer]
            if not forms or base not in sides:
                continue
            each = ratios(min(forms, key=median), sides[base])
            shapes += [
                f'<text x="230" y="{y + 4}" text-anchor="end">{escape(work)}, {peer}</text>',
                f'<path d="M{x(1)} {y}H{x(median(each))}" stroke="{colour}" stroke-width="12"/>',
                f'<path d="M{x(min(each))} {y}H{x(max(each))}" stroke="black"/>',
                f'<text x="{x(max(1, *each) * 1.07)}" y="{y + 4}">{median(each):.1f}</text>',
            ]
            y += 17
    for tick in (0.5, 1, 2, 4, 16, 64, 256):
        shade = "black" if tick == 1 else "#ddd"
        shapes.insert(0, f'<path d="M{x(tick)} 40V{y}" stroke="{shade}"/>')
        shapes.append(f'<text x="{x(tick)}" y="35" text-anchor="middle">{tick}</text>')
    title = "The peer's time or memory over traxel's: traxel is ahead right of 1. Lines are ranges."
    return "\n".join(
        [
            (
                f'<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{y + 10}"'
                ' font-family="sans-serif" font-size="12">'
            ),
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="400" y="16" text-anchor="middle">{title}</text>',
            *shapes,
            "</svg>\n",
        ]
    )
