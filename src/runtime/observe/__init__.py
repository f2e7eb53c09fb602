"""How tools see ops, launches and values."""

from opwright.runtime.observe.observers import Launched, Work, observing
from opwright.runtime.observe.watchers import Finding, Watcher, show

__all__ = ["Finding", "Launched", "Watcher", "Work", "observing", "show"]
