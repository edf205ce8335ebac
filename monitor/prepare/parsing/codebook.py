"""The codebook: how a version's cells are read. It is learnt once, from the reference, and given to every batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detectors.core.arrays import Array, Floats, Ints
from detectors.core.censoring import Incidence
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.segment import level_key
from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.core.record import Record
from monitor.core.rows import Rows
from monitor.prepare.labels.weighting import names_the_untreated
from monitor.prepare.parsing.numbers import NumberStyle, is_text, marks_used, read_numbers
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.parsing.words import count_values, negative_among, read_yes_no, with_synonyms
from monitor.prepare.scoring.surrogate import Surrogate
from monitor.sources.midnights import MIDNIGHT, UTC_MIDNIGHT, count_slots, dated_slots
from monitor.sources.table import NOT_A_VALUE, RawTable
from monitor.sources.times import event_times, orders_shown


def common_levels(rows: Rows, name: str) -> list[str]:
    """A column's levels that have 11 patients or more."""
    column = (rows.features | rows.groups)[name]
    size = len(column.categories) + 1
    patients = rows.patients.count_by(column.codes.astype(np.intp) % size, size)[:-1]
    return list(column.categories[patients >= MIN_PATIENTS])


class Codebook(Record):
    negatives: dict[str, list[str]] = {}
    """The value that means no event, by column, where the configuration names only the event's."""
    decimal: str | None = None
    date_orders: dict[str, str] = {}
    """This and the decimal mark settle only what a table leaves open."""
    whole_days: list[str] | None = None
    utc_days: list[str] = []
    """The columns in which the reference shows that midnight means a date, and those in which midnight in UTC does.

    Releases before 0.3 learnt neither.
    """
    levels: dict[str, dict[str, str]] = {}
    """Each column's level names, by key. A level of fewer than 11 patients is not listed."""
    apart: dict[str, list[str]] = {}
    """The keys whose spellings the model scores differently, by column, where it does not list its levels."""
    precisions: dict[str, Precision | None] = {}
    """Of the model's risks, under "", and of each shadow's. Empty until it is learnt, together with `apart`."""
    surrogate: Surrogate | None = None
    """Of the logged scores just before the first correction."""
    jump: Recalibration | None = None
    """A recalibration that the log shows from `since` on, and the configuration does not name."""
    incidence: Incidence | None = None
    """For a survival task, how the reference's risk built up over its follow-up."""
    design_effect: float = 1.0
    """Of patients who have several rows, where no column names them."""
    untreated_unknown: bool = False
    """No level of the treatment column plainly means untreated, so every row is judged."""

    def with_levels(self, reference: Rows, columns: Sequence[str]) -> "Codebook":
        """The codebook with the names that these rows use, for levels that have none yet."""
        levels = {}
        for name in columns:
            common = common_levels(reference, name)
            levels[name] = {level_key(level): level for level in common} | self.levels.get(name, {})
        return self.model_copy(update={"levels": levels})


@dataclass(frozen=True)
class Survey:
    """What one batch of rows shows of how its cells are written."""

    values: dict[str, Counter[str]]
    marks: set[str]
    orders: dict[str, set[str]]
    slots: dict[str, Ints]
    treatments: set[str]
    statuses: set[str]


def number_columns(version: Version) -> list[str]:
    """The columns that together show which decimal mark a table uses."""
    duration = filter(None, [version.outcome.duration])
    return [*duration, *version.inputs.numeric, *version.scoring.columns, *version.inputs.embedding_columns[:3]]


def only_numbers(version: Version) -> list[str]:
    """The inputs and scores that are read as numbers and as nothing else."""
    inputs, scoring = version.inputs, version.scoring
    rest: dict[str, Any] = {"inputs": inputs.model_copy(update={"numeric": [], "embeddings": {}})}
    if version.outcome.task not in ("multiclass", "ordinal") or all(
        isinstance(columns, dict) for columns in (scoring.score, *scoring.shadow_scores.values())
    ):  # Otherwise a score is the name of a class.
        rest["scoring"] = scoring.model_copy(update={"score": None, "shadows": []})
    others = version.model_copy(update=rest).columns
    return [name for name in (*inputs.numeric, *scoring.columns, *inputs.embedding_columns) if name not in others]


def event_columns(version: Version) -> list[str]:
    """The columns that say when something happened after the prediction."""
    outcome = version.outcome
    named = outcome.event_time, outcome.follow_up_end, version.inputs.treatment_time, outcome.competing_time
    return list(filter(None, named))


def survey(version: Version, table: RawTable) -> Survey:
    names = set(table.data.column_names)

    def present(columns: Sequence[str | None]) -> list[str]:
        return [name for name in columns if name and name in names]

    outcome = version.outcome
    worded = [*present(outcome.columns), *(n for n in present(version.scoring.columns) if is_text(table.data[n]))]
    events = present(event_columns(version))
    zoned = present([version.source.time]) if outcome.event_time and version.source.timezone != "UTC" else []
    return Survey(
        {name: count_values(table, name) for name in worded if outcome.positive and not outcome.negative},
        marks_used(table, present(number_columns(version))),
        {name: orders_shown(table, name) for name in [*present([version.source.time]), *events]},
        {name: count_slots(table, name, version.source) for name in [*events, *zoned]},
        {key for name in present([version.inputs.treatment]) for key in count_values(table, name)},
        {key for name in present(outcome.columns) if outcome.duration for key in count_values(table, name)},
    )


def _refuse_doubtful_status(version: Version, statuses: set[str]) -> None:
    """R's survival package codes censoring as 1 and death as 2, where the default takes 1 for the event."""
    outcome = version.outcome
    named = set(map(level_key, [*outcome.competing, *version.source.missing]))
    if not outcome.positive and statuses - named - NOT_A_VALUE == {"1", "2"}:
        raise InputError(
            f"'{outcome.label}' holds 1 and 2 but no 0, so either may be the event. "
            'Set positive = "2" if 1 means censored, as in R, or else positive = "1".'
        )


def dated_columns(surveys: Sequence[Survey]) -> dict[str, list[str]]:
    """The codebook's `whole_days` and `utc_days`."""
    slots = dict[str, Ints]()
    for batch in surveys:
        slots |= {name: counts + slots.get(name, 0) for name, counts in batch.slots.items()}
    dated = {name: dated_slots(counts) for name, counts in slots.items()}
    kinds = {"whole_days": MIDNIGHT, "utc_days": UTC_MIDNIGHT}
    return {field: [name for name in dated if slot in dated[name]] for field, slot in kinds.items()}


def learn_codebook(version: Version, surveys: Sequence[Survey]) -> Codebook:
    """The codebook without its levels, which are named once the rows are typed."""
    values, marks, orders = dict[str, Counter[str]](), set[str](), dict[str, set[str]]()
    for batch in surveys:
        values |= {name: values.get(name, Counter()) + counts for name, counts in batch.values.items()}
        marks |= batch.marks
        orders |= {name: orders.get(name, set()) | shown for name, shown in batch.orders.items()}
    _refuse_doubtful_status(version, {key for batch in surveys for key in batch.statuses})
    positive = version.outcome.positive
    treatments = {key for batch in surveys for key in batch.treatments} - set(map(level_key, version.source.missing))
    return Codebook(
        negatives={
            name: negative_among(counts, positive, version.source.missing)
            for name, counts in values.items()
            if name in version.outcome.columns or with_synonyms(positive) & counts.keys()
        },
        decimal=marks.pop() if len(marks) == 1 else None,
        date_orders={name: shown.pop() for name, shown in orders.items() if len(shown) == 1},
        untreated_unknown=not (version.inputs.untreated or names_the_untreated(treatments)),
    ).model_copy(update=dated_columns(surveys))


@dataclass(frozen=True)
class Cells:
    table: RawTable
    settings: SourceSettings
    codebook: Codebook
    number_columns: Sequence[str] = ()

    def numbers(self, column: str, percent: str | None = "fraction") -> Floats:
        """`percent` says how 5% is read; None refuses it."""
        settings, columns = self.settings, self.number_columns
        style = NumberStyle(columns, settings.decimal, percent, settings.missing, self.codebook.decimal)
        return read_numbers(self.table, column, style)

    def yes_no(
        self, column: str, positive: Sequence[str] = (), negative: Sequence[str] = (), blank: float = np.nan
    ) -> Floats:
        negative = negative or (self.codebook.negatives.get(column, []) if positive else [])
        return read_yes_no(self.table, column, positive, negative, self.settings.missing, blank)

    def times(self, column: str) -> Array:
        return event_times(self.table, column, self.settings, self.codebook.date_orders.get(column))
