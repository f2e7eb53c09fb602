"""Which of a recorded run's tensors share a buffer in its replays."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence


def assign(
    sizes: Sequence[int],
    spans: Mapping[int, tuple[int, int]],
    results: Collection[int],
    largest_for: Callable[[int], int],
) -> tuple[dict[int, int], list[int]]:
    """Each tensor's slot, and each slot's size. `spans` has the first and the last command that need each tensor.

    The largest tensors go first, each into the smallest slot that is idle throughout its span. Results outlive the
    replay, as gradients do while later passes add to them, so they take no larger slot than they need.
    """
    slots: dict[int, int] = {}
    made: list[int] = []
    busy: list[int] = []  # of each slot, a bit for each command
    for tensor in sorted(spans, key=lambda tensor: (-sizes[tensor], spans[tensor])):
        size, (first, last) = sizes[tensor], spans[tensor]
        span = (2 << last) - (1 << first)
        fitting = bisect_left(made, -(size if tensor in results else largest_for(size)), key=int.__neg__)
        slot = next((slot for slot in reversed(range(fitting, len(made))) if not busy[slot] & span), len(made))
        if slot == len(made):
            made.append(size)
            busy.append(0)
        busy[slot] |= span
        slots[tensor] = slot
    return slots, made
