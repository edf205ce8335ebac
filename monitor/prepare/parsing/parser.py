"""The row parser: gives each configured column its type, joins the other tables, and hashes each row."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats
from detectors.core.segment import level_key
from monitor.config import Version
from monitor.config.outcome import OutcomeSettings
from monitor.core.errors import InputError
from monitor.core.rows import (
    ACTED_ON,
    BLANK,
    FOLD,
    IN_DOUBT,
    LEAD,
    PROXY,
    SILENT,
    STAY,
    TREATED,
    WITHOUT_ID,
    Rows,
    hashable,
    mix,
    scramble,
)
from monitor.prepare.joins.joins import Joins
from monitor.prepare.joins.reviews import Reviews
from monitor.prepare.labels.follow_up import read_follow_up
from monitor.prepare.labels.timeline import Timeline
from monitor.prepare.labels.weighting import treated_by_level, treated_by_time
from monitor.prepare.parsing.codebook import Cells, Codebook, number_columns
from monitor.prepare.parsing.words import read_identifiers, read_levels, read_notes, with_synonyms
from monitor.prepare.protocols import Coding
from monitor.sources.table import NOT_A_VALUE, RawTable
from monitor.sources.times import is_later


def _content(time: Array, scores: Floats, columns: dict[str, Any]) -> Array:
    return reduce(mix, map(hashable, [scores, *columns.values()]), scramble(time.view(np.uint64)))


def _identified(table: RawTable, column: str, content: Array) -> Array:
    identifiers = read_identifiers(table, column)
    if (unnamed := identifiers.absent).any():
        table.notes.add(f"'{column}' is empty in some rows: each counts as a patient of its own.")
    return np.where(unnamed, content, identifiers.hashes)


def _read_proxy(cells: Cells, column: str, outcome: OutcomeSettings) -> Floats:
    """It says yes or no, in the label's words or the usual ones. Any other answer, such as "unsure", is missing."""
    codes, texts = cells.table.distinct(column)
    yes, no = (with_synonyms([*named, usual]) for named, usual in ((outcome.positive, "yes"), (outcome.negative, "no")))
    keys = [level_key(text) for text in texts]
    answers = np.array([1.0 if key in yes else 0.0 if key in no else np.nan for key in keys])
    if any(np.isnan(answers[code]) and keys[code] not in NOT_A_VALUE for code in np.unique(codes)):
        cells.table.notes.add(f"Some values of '{column}' are neither yes nor no, nor 1 or 0: they count as missing.")
    return np.asarray(answers[codes])


class RowParser:
    def __init__(self, version: Version, coding: Coding, codebook: Codebook, joins: Joins | None = None) -> None:
        self.joins = joins or Joins(version)
        self.version, self.coding, self.codebook = version, coding, codebook
        self.reviews = Reviews(version, coding, codebook) if version.outcome.reviews else None
        self.measurements = self.joins.measurements if version.inputs.measurements else None
        time, in_utc = (
            version.source.time,
            [*codebook.utc_days, *(self.joins.events.utc_days if self.joins.events else ())],
        )
        if time in in_utc and (others := [name for name in in_utc if name != time]):
            raise InputError(
                f"'{time}' and '{others[0]}' are both at midnight in UTC, so they may be a day apart in timezone. If "
                f"both are dates, set timezone = \"UTC\". Otherwise export '{others[0]}' without a time."
            )
        self.digest = [*([self.reviews.digest] if self.reviews else []), *self.joins.digest]

    def _inputs(self, cells: Cells) -> tuple[dict[str, Any], dict[str, pd.Categorical]]:
        inputs, table = self.version.inputs, cells.table
        # Drift does not care whether 5% is 5 or 0.05, but a model that is given the value does.
        scoring = self.version.scoring
        percent = cells.settings.percent or ("fraction" if scoring.update_in_log or not scoring.has_file else None)
        levels = {name: read_levels(table, name, cells.settings.missing) for name in inputs.leveled}
        features = {
            **{name: cells.numbers(name, percent) for name in inputs.numeric},
            **{name: levels[name] for name in inputs.categorical},
            **{name: read_notes(table, name, inputs.sections.get(name)) for name in inputs.text},
        }
        for name, columns in inputs.embeddings.items():
            features[name] = np.stack([cells.numbers(column, percent) for column in columns], axis=1)
        return features, {name: levels[name] for name in inputs.groupings}

    def _treatment(self, timeline: Timeline, groups: dict[str, pd.Categorical], event: Array) -> dict[str, Array]:
        inputs, horizon = self.version.inputs, self.version.outcome.horizon
        if inputs.treatment_time:
            start = timeline.until(inputs.treatment_time).first
            treated, acted_on = treated_by_time(start, event, np.timedelta64(horizon) if horizon else None)
        elif not inputs.treatment:
            return {}
        elif self.codebook.untreated_unknown:
            timeline.cells.table.notes.add(
                f"No level of '{inputs.treatment}' plainly means untreated, so treated patients are judged too. "
                'Name it, as in untreated = ["usual care"].'
            )
            return {}
        else:
            treated = acted_on = treated_by_level(groups[inputs.treatment], inputs.untreated)
        return {TREATED: treated.astype(float), ACTED_ON: acted_on.astype(float)}

    def __call__(self, batch: RawTable, time: Array) -> Rows:
        source, outcome, scoring = self.version.source, self.version.outcome, self.version.scoring
        table, time, of_feeds = self.joins(batch, time)
        cells = Cells(table, source, self.codebook, number_columns(self.version))
        features, groups = self._inputs(cells)
        scores = self.coding.read_scores(cells, scoring.score)
        extras = {name: self.coding.read_scores(cells, columns) for name, columns in scoring.shadow_scores.items()}
        content = without_id = _content(time, scores, groups | features | extras)
        if source.id:
            extras[source.id] = read_identifiers(table, source.id).texts
            content = _content(time, scores, groups | features | extras)
        identified = [_identified(table, name, content) for name in (source.patient, source.stay) if name]
        joined = list(identified)
        if source.stay or (outcome.horizon and identified):
            extras[STAY] = identified[-1]
        if self.measurements:
            later = is_later(table, source.time, source, time, unknown=False)
            owners, extras[FOLD] = self.measurements.owners(extras[STAY], groups), later.astype(float)
            summaries, hashes = self.measurements.summarise(owners, time, batch, later)
            features, joined = features | summaries, [*joined, hashes]
        content = reduce(mix, joined, content)
        if source.id:
            extras[WITHOUT_ID] = reduce(mix, joined, without_id)
        timeline = Timeline(cells, time, outcome.horizon)
        event = timeline.until(outcome.event_time)
        hours = event.outcome / np.timedelta64(1, "h")
        if outcome.horizon:
            labels, follow_up = read_follow_up(timeline, outcome, event)
            extras |= follow_up if outcome.has_follow_up else {}
            extras[LEAD] = np.where(labels == 1, hours, np.nan)
        else:
            labels = self.coding.read_labels(cells)
        if outcome.blank_label == "negative" and outcome.columns and not outcome.horizon:
            written = [cells.yes_no(name, outcome.positive, outcome.negative) for name in outcome.columns]
            extras[BLANK] = np.isnan(written).all(axis=0).astype(float)
        if outcome.proxy_label:
            extras[PROXY] = _read_proxy(cells, outcome.proxy_label, outcome)
        extras |= self._treatment(timeline, groups, event.outcome) | of_feeds
        if SILENT in extras:
            labels[(extras[SILENT] == 1) | extras.pop(IN_DOUBT)] = np.nan
        patient = identified[0] if identified else None
        # A score at the moment of onset is no warning.
        too_late = hours <= 0 if outcome.horizon and outcome.task == "binary" else hours < 0
        rows = Rows(time, content, patient, labels, scores, np.ones(len(time)), too_late, features, groups, extras)
        if self.reviews is None:
            return rows
        if table.whole and self.reviews.has_unmatched(rows):
            table.notes.add(f"Some reviewed rows match no '{source.id}' in the source, and are not used.")
        return self.reviews.join(rows)
