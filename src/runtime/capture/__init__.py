"""Recording a function's launches, and replaying them while its guards hold."""

from opwright.runtime.capture.cache import capture

__all__ = ["capture"]
