"""Draws the step times of a run as an SVG: `python -m benchmarks.chart results.json docs/steps.svg`."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

WIDTH, LABELS, BARS, ROW = 680, 250, 340, 24


def step_times(results: list[dict[str, object]]) -> dict[str, dict[str, float]]:
    """For each model, every contender's milliseconds."""
    models: dict[str, dict[str, float]] = {}
    for result in results:
        if row := re.fullmatch(r"(\w+) step, (\w+), against (.+)", str(result["work"])):
            times = models.setdefault(row[1], {})
            times[f"opwright, {row[2]}"] = float(str(result["ours"]))
            times[row[3] if "transformers" in row[3] else f"PyTorch, {row[3]}"] = float(str(result["peer"]))
    return models


def draw(models: dict[str, dict[str, float]]) -> str:
    parts, y = [], 0
    for model, times in models.items():
        y += ROW + 8
        parts.append(
            f'<text x="12" y="{y}" font-weight="bold">The {model} training step, in ms. Shorter is faster.</text>'
        )
        for name, time in sorted(times.items(), key=lambda item: item[1]):
            y += ROW
            length = BARS * time / max(times.values())
            colour = "#2563eb" if name.startswith("opwright") else "#9ca3af"
            parts += [
                f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.0f}" y="{y}">{time:.3g}</text>',
            ]
    size = f'width="{WIDTH}" height="{y + 16}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#111827">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text(draw(step_times(json.loads(source.read_text("utf-8"))["results"])), "utf-8")
