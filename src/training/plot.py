"""The loss curve as an SVG."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _TOP, _MOST_POINTS = 640, 320, 60, 30, 800
_SERIES = {"loss": ("training", "#2563eb"), "held_out_loss": ("held out", "#ea580c")}


def loss_plot(history: Sequence[Mapping[str, Any]]) -> str:
    """Of the lines of metrics.jsonl. A long run's losses are averaged over neighbouring steps."""
    curves = {}
    for key in _SERIES:
        start = [(0, row[f"initial_{key}"]) for row in history[:1] if f"initial_{key}" in row]
        if points := start + [(row["step"], row[key]) for row in history if key in row]:
            curves[key] = np.array([part.mean(0) for part in np.array_split(points, min(len(points), _MOST_POINTS))])
    every = np.concatenate(list(curves.values()))
    low, span = every.min(0), np.maximum(np.ptp(every, axis=0), (1, 1e-3))

    def place(step: float, loss: float) -> tuple[float, float]:
        return _LEFT + (step - low[0]) / span[0] * _WIDTH, _TOP + (1 - (loss - low[1]) / span[1]) * _HEIGHT

    parts = [f'<text x="{_LEFT}" y="18">Loss, in nats a token, by step</text>']
    for step, loss in np.linspace(low, low + span, 5):
        x, y = place(round(step), loss)
        parts.append(f'<path d="M{_LEFT} {y:.1f}h{_WIDTH}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4:.1f}" text-anchor="end">{loss:.2f}</text>')
        parts.append(f'<text x="{x:.1f}" y="{_TOP + _HEIGHT + 20}" text-anchor="middle">{round(step)}</text>')
    for index, (key, curve) in enumerate(curves.items()):
        label, colour = _SERIES[key]
        places = [place(*point) for point in curve]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in places if len(places) < 40]
        parts.append(f'<text x="{_LEFT + _WIDTH - 140 + 80 * index}" y="18" fill="{colour}">{label}</text>')
    size = f'width="{_LEFT + _WIDTH + 30}" height="{_TOP + _HEIGHT + 35}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
