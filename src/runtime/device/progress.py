"""Says that kernels are being compiled, once that has held the program up for more than a moment."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_MOMENT = 2.0
_LONGEST_SILENCE = 15.0


class Progress:
    """The lines go to the `opwright` logger: as warnings in a terminal or a notebook, and elsewhere as information."""

    def __init__(self) -> None:
        self.kernels, self.seconds, self._due = 0, 0.0, _MOMENT
        self.quiet = False
        """For a command that shows its own progress."""

    def add(self, seconds: float, kernels: int = 0) -> None:
        self.kernels += kernels
        self.seconds += seconds
        if self.seconds >= self._due and not self.quiet:
            self._due = self.seconds + min(self.seconds, _LONGEST_SILENCE)
            watched = "ipykernel" in sys.modules or (sys.__stderr__ is not None and sys.__stderr__.isatty())
            logging.getLogger("opwright").log(
                logging.WARNING if watched else logging.INFO,
                "opwright: compiling kernels at their first use: %d so far, in %.0f s",
                self.kernels,
                self.seconds,
            )

    def timed(self, wait: Callable[[], T]) -> Callable[[], T]:
        def waiting() -> T:
            began = time.perf_counter()
            result = wait()
            self.add(time.perf_counter() - began)
            return result

        return waiting
