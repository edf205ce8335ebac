"""What every data drift detector has in common."""

from typing import Any, Protocol

from detectors.core.disclosure import FEW, enough
from detectors.core.finding import Check, Kind
from detectors.core.patients import Headcount, Patients


class DataDetector(Protocol):
    """A test of windows against a reference, built as `Detector(reference, patients=None, *, subject=...)`.

    Each is a dataclass of aggregates, which pydantic can store and load.
    """

    def check(self, window: Any, patients: Any = None, *, allowance: float = 0.0) -> Check:
        """`allowance` is the ordinary variation of such a window (see `seasons`). Only a change beyond it counts."""


def too_few(kind: Kind, subject: str, reference: Headcount, window: Patients | Headcount) -> Check | None:
    """The check to return when either side has too few patients to test or to describe."""
    for side, patients in (("reference", reference), ("window", window)):
        if not enough(patients.count):
            amount = f"values from {FEW} patients" if patients.count else "no values"
            return Check(kind, subject, f"The {side} has {amount}.")
    return None


def rows_gone(kind: Kind, subject: str, seen: str) -> Check:
    """The check to return when the aggregates show nothing material: without the rows, that is no all-clear."""
    return Check(kind, subject, f"The reference's rows are gone, so only some of the tests could be run. {seen}")


def allowed(material: bool, allowance: float) -> str:
    """What to add to the message of a change that would be material, were it not for ordinary variation."""
    return " The reference's own periods varied too, which is allowed for." if material and allowance else ""
