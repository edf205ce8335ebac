"""What may be published: nothing about fewer than 11 patients. This never decides which rows are tested together."""

from typing import SupportsFloat, TypeVar

Figure = TypeVar("Figure")
# The usual small-cell rule for health data, as in the cell size policy of the US Centers for Medicare & Medicaid.
MIN_PATIENTS = 11
FEW = f"fewer than {MIN_PATIENTS}"


def enough(patients: SupportsFloat) -> bool:
    """Whether a figure may describe this many patients."""
    return float(patients) >= MIN_PATIENTS


def is_small(patients: float) -> bool:
    """Whether a count of patients must be withheld. A count of none tells of nobody."""
    return 0 < patients < MIN_PATIENTS


def published(figure: Figure, patients: float) -> Figure | None:
    """A figure about this many patients, or None if it must be withheld."""
    return None if is_small(patients) else figure
