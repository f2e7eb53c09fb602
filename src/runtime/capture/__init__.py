"""Recording a function's launches, and replaying them while its guards hold."""

from opwright.runtime.capture.cache import capture
from opwright.runtime.capture.recording import retire

__all__ = ["capture", "retire"]
