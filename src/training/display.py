"""What a training run shows in the terminal."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from opwright.training.trainer import Metrics

_LOG_LINES = 10


class Output:
    """Standard output, for a run that has to be saved even if the pipe's reader or the terminal goes away."""

    def __init__(self) -> None:
        self._stream, self.lost = sys.stdout, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            if self._stream:
                self._stream.write(text)
                self._stream.flush()
        except OSError as error:
            if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
                raise
            self.lost = True
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())  # or the flush at exit fails too
        return len(text)

    def flush(self) -> None:
        """Each write is flushed."""


@contextlib.contextmanager
def progress(console: Console, done: int, steps: int) -> Iterator[Callable[[Metrics], None]]:
    """A bar with the loss, tokens/s and the time left. In a log, it is a line for each tenth of the run."""
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn(compact=True))
    with Progress(*columns, TextColumn("left"), console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("compiling shaders", total=steps, completed=done)
        started, tokens = 0.0, 0

        def show(metrics: Metrics) -> None:
            nonlocal started, tokens
            status, left = figures(metrics.means), ""
            if metrics.step == done + 1:  # timing starts after the step that compiled
                started = time.perf_counter()
            else:
                elapsed, tokens = time.perf_counter() - started, tokens + metrics.tokens
                status += f"  {tokens / elapsed:,.0f} tokens/s"
                left = f"  {elapsed / (metrics.step - done - 1) * (steps - metrics.step):.0f} s left"
            bar.update(task, completed=metrics.step, description=status)
            if not console.is_terminal and (
                metrics.step in (done + 1, steps) or metrics.step % -(-steps // _LOG_LINES) == 0
            ):
                console.print(f"step {metrics.step}/{steps}  {status}{left}")

        yield show


def figures(means: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.3f}" for name, value in means.items())


def loss_curve(losses: Sequence[float], width: int = 64, height: int = 10, ascii_only: bool = False) -> str:
    """A chart of the losses in text, each column the mean of its steps."""
    shades = " ____####" if ascii_only else " ▁▂▃▄▅▆▇█"
    columns = np.array([part.mean() for part in np.array_split(np.array(losses), min(width, len(losses)))])
    top = max(losses)
    bottom = columns.min() - max(top - columns.min(), 1e-3) / height / 2
    levels = np.round((columns - bottom) / (top - bottom) * height * 8).astype(int)
    lines = [
        f"{bottom + (top - bottom) * (row + 1) / height:6.2f} |"
        + "".join(shades[n] for n in np.clip(levels - 8 * row, 0, 8))
        for row in reversed(range(height))
    ]
    axis = f"{'':8}step 1{len(losses):>{max(len(columns) - 6, 5)}}"
    return "\n".join([*(line.rstrip() for line in lines), f"{'':7}+{'-' * len(columns)}", axis])
