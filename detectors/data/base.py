"""What every data drift detector has in common."""

from typing import Any, Protocol

from detectors.core.finding import Check, Kind
from detectors.core.patients import MIN_PATIENTS, Patients


class DataDetector(Protocol):
    """Built as `Detector(reference, patients=None, *, subject=...)`."""

    def check(self, window: Any, patients: Any = None) -> Check: ...


def too_few(kind: Kind, subject: str, reference: Patients, window: Patients) -> Check | None:
    """The check to return when either side has too few patients to test or to describe."""
    for side, patients in (("reference", reference), ("window", window)):
        if patients.count < MIN_PATIENTS:
            amount = f"values from fewer than {MIN_PATIENTS} patients" if patients.count else "no values"
            return Check(kind, subject, f"The {side} has {amount}.")
    return None
