"""Planners: pure functions that choose each op's kernel and size its launches. They import nothing of the runtime."""

from opwright.plans.core import Candidate, DeviceFacts, MatrixUnits, planner

__all__ = ["Candidate", "DeviceFacts", "MatrixUnits", "planner"]
