"""Decide whether a rewritten model, and each graph captured from it, equals the original."""

from traceready.runtime.conditions import Condition
from traceready.verification.comparison import Comparison, compare
from traceready.verification.inputs import Probe, Probes, derive_inputs
from traceready.verification.options import Options
from traceready.verification.report import Report, Result, Verdict, VerificationError
from traceready.verification.verifier import Verifier, verify

__all__ = [
    "Comparison",
    "Condition",
    "Options",
    "Probe",
    "Probes",
    "Report",
    "Result",
    "Verdict",
    "VerificationError",
    "Verifier",
    "compare",
    "derive_inputs",
    "verify",
]
