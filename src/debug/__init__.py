"""Seeing inside a run: probes, a trace of ops, an anomaly mode and logit checks. `docs/debugging.md` describes them."""

from opwright.debug.logits import LogitCheck, check_logits
from opwright.debug.probes import Probe, Reading, probe, probes_from_file
from opwright.debug.statistics import Statistics
from opwright.debug.tracing import Trace, TracedOp, detect_anomaly, trace

__all__ = [
    "LogitCheck",
    "Probe",
    "Reading",
    "Statistics",
    "Trace",
    "TracedOp",
    "check_logits",
    "detect_anomaly",
    "probe",
    "probes_from_file",
    "trace",
]
