"""Ops that a running program defines, with no project."""

from opwright.defined.library import Library, define

__all__ = ["Library", "define"]
