"""What a search for a new fit may use."""

from dataclasses import dataclass

from monitor.config.checks import UpdateSettings
from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.prepare.scoring.base import Scorer

# The search costs time by the row, and sees by the event.
_USUAL_ROWS, _MOST_ROWS, _EVENTS_WANTED = 12_000, 100_000, 400
# A fit with many terms needs more, or its noise hides its gain.
_EVENTS_A_TERM, _TERMS_A_CATEGORY = 30, 8


@dataclass(frozen=True)
class SearchSpace:
    inputs: InputSettings
    settings: UpdateSettings
    scoring: ScoringSettings
    scorer: Scorer
    training_period: Span | None = None
    training: Rows | None = None
    history: Rows | None = None
    """The mature rows from before those of the study, back to the reference's."""


def rows_to_study(inputs: InputSettings, settings: UpdateSettings, rows_an_event: float) -> int:
    terms = len(inputs.numbers) + len(inputs.embedding_columns) + _TERMS_A_CATEGORY * len(inputs.categorical)
    wanted = int(max(_EVENTS_WANTED, _EVENTS_A_TERM * terms) * rows_an_event)
    return settings.max_rows or min(max(wanted, _USUAL_ROWS), _MOST_ROWS)
