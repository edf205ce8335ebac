"""Faults in the flow of rows and labels: too few, duplicated, or no longer labelled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, month_numbers
from detectors.core.disclosure import FEW, enough, is_small
from detectors.core.finding import Cause, Check
from detectors.core.shares import Share
from detectors.data.feed import p_of_fewer, p_of_rise
from monitor.audit.checks.labels import silent_events
from monitor.audit.checks.volume import Volume
from monitor.config.outcome import OutcomeSettings
from monitor.config.schedule import PeriodSettings
from monitor.core.rows import LEAD, LIMIT, SILENT, STAY, UNLISTED, UNMATCHED, UNMEASURED, Rows
from monitor.prepare.joins.account import STOPPED, UNMATCHED_EXTRA
from monitor.prepare.joins.events import LONG_WEEKEND, LONGEST_GAPS, MEAN_GAPS
from monitor.prepare.reader import Window
from monitor.tasks.protocols import Measures

_DUPLICATES_EXTRA = 0.05
_LABELS_DRIED = 0.6
# Where a blank means no event, a dead label feed shows only as events vanishing. Elsewhere, all of them must.
_EVENTS_VANISHED = 0.1
# A run of rows without a match is judged as if matches had become this much rarer, as events may in a season.
_MATCHES_SLACK = 0.5
# A month is off season with this share of the usual events, at 5% over a year's twelve months.
_OFF_SEASON, _SEASON_ALPHA = 1 / 3, 0.05 / 12


def _check(cause: Cause, message: str, p: float | None = None, *, broken: bool = False) -> Check:
    """Without a p-value, it could not be run."""
    return Check("quality", cause.value, message, p=p if broken or p is None else 1.0, material=broken, cause=cause)


def _cases(rows: Rows) -> Rows:
    """The first row of each stay or patient."""
    owners = rows.extras.get(STAY, rows.patient)
    return rows if owners is None else rows[~pd.Index(owners).duplicated()]


def _unmatched(rows: Rows, key: str) -> Share | None:
    """The share of cases that a joined table lacks, if the rows have that key of `extras`."""
    cases = _cases(rows)
    return Share.of(cases.extras[key] == 1, cases.patients) if key in rows.extras else None


def _outcomes_key(rows: Rows) -> str:
    return UNMATCHED if UNMATCHED in rows.extras else UNLISTED


def _longest_run(holds: Bools) -> range:
    breaks = np.flatnonzero(np.r_[True, ~holds, True])
    index = np.diff(breaks).argmax()
    return range(breaks[index], breaks[index + 1] - 1)


def _p_of_run(unmatched: Bools, rate: float) -> float:
    """A bound on the chance of so long a run without a match, if each case has one at this rate."""
    return min(1.0, float((1 + len(unmatched) * rate) * (1 - rate) ** len(_longest_run(unmatched))))


def _p_of_unmatched(rows: Rows, key: str, before: Share, *, risen: bool) -> float:
    """That so many cases in a row lack a match; or, if the share has `risen` materially, so many in all."""
    cases = _cases(rows)
    unmatched = cases.extras[key] == 1
    p, run = _p_of_run(unmatched, _MATCHES_SLACK * (1 - before.value)), _longest_run(unmatched)
    # A night's downtime leaves a run too. That matters only where it would read as non-events.
    if key != UNMATCHED and run and cases.time[run[-1]] - cases.time[run[0]] <= LONG_WEEKEND:
        p = 1.0
    return min(p, p_of_rise(before, Share.of(unmatched, cases.patients))) if risen else p


def _longest_lull(labelled: Rows) -> int | None:
    """The most rows in a row that chance may leave without an event, if the labels come from a table of events."""
    if not labelled.extras.keys() >= {SILENT, LEAD} or not (cases := len(_cases(labelled[labelled.labels == 1]))):
        return None
    longest = len(_longest_run(labelled.labels == 0))
    return max(MEAN_GAPS * len(labelled) // cases, LONGEST_GAPS * longest)


def _off_season(measures: Measures, labelled: Rows) -> tuple[int, ...]:
    """A season may come a month early or late. A month counts only if chance does not explain its lack of events."""
    months, (events, patients) = month_numbers(labelled.time), (measures.support(labelled), labelled.patients.count)
    parts = ((int(month), labelled[months == month]) for month in np.unique(months))
    quiet = [
        month
        for month, rows in parts
        if (seen := measures.support(rows)) * patients <= _OFF_SEASON * events * rows.patients.count
        and p_of_fewer(seen, rows.patients.count, events, patients) <= _SEASON_ALPHA
    ]
    return tuple(sorted({(month + shift) % 12 for month in quiet for shift in (-1, 0, 1)}))


@dataclass(frozen=True)
class FlowReference:
    """The reference's flow of rows and labels."""

    volume: Volume
    duplicates: Share
    coinciding: float
    """The part of `duplicates` that chance explains."""
    copied: Share
    unlabelled: Share
    support: int
    labelled_patients: int
    unmatched: Share | None = None
    """Cases that the outcomes table lacks."""
    longest_lull: int | None = None
    off_season: tuple[int, ...] = ()
    """The months of the year, from 0, in or beside which it had hardly any events."""
    unmeasured: Share | None = None
    """Stays that the table of measurements lacks."""

    @classmethod
    def fit(cls, periods: PeriodSettings, measures: Measures, reference: Window) -> "FlowReference":
        rows = reference.rows.without_features()
        labelled, duplicates = rows.labelled(), Share.of(reference.repeats.repeated, rows.patients).coarsened()
        unmatched, unmeasured = _unmatched(rows[reference.mature], _outcomes_key(rows)), _unmatched(rows, UNMEASURED)
        return cls(
            Volume.fit(periods, reference),
            duplicates,
            0.0 if duplicates.withheld else round(reference.repeats.by_chance, 2),
            Share.of(reference.repeats.copied, rows.patients).coarsened(),
            Share.of(~rows.accounted_for[reference.mature], rows.patients[reference.mature]).coarsened(),
            measures.support(labelled),
            labelled.patients.count,
            unmatched and unmatched.coarsened(),
            _longest_lull(rows.with_outcomes()),
            _off_season(measures, labelled),
            unmeasured and unmeasured.coarsened(),
        )

    def checks(self, window: Window, outcome: OutcomeSettings, measures: Measures) -> list[Check]:
        volume = self.volume.check(window.size, window.span.days, few=is_small(window.rows.patients.count))
        return [volume, self.repeated(window), self._labels(window, outcome, measures), *self._measurements(window)]

    def _measurements(self, window: Window) -> list[Check]:
        rows, before = window.rows.without_features(), self.unmeasured
        if before is None or (share := _unmatched(rows, UNMEASURED)) is None:
            return []
        if not enough(rows.patients.count):
            return [_check(Cause.MEASUREMENTS, f"The window has {FEW} patients.")]
        p = _p_of_unmatched(rows, UNMEASURED, before, risen=share.value - before.value > UNMATCHED_EXTRA)
        message = f"Stays that the table of measurements lacks: {share}, against {before} in the reference."
        if p < STOPPED:
            message += (
                " Too many of them, or too many in a row, for chance. Likely cause: measurements no longer reach the "
                "table, or its keys have changed."
            )
        return [_check(Cause.MEASUREMENTS, message, p, broken=p < STOPPED)]

    def repeated(self, window: Window) -> Check:
        if not enough(window.rows.patients.count):
            return _check(Cause.DUPLICATES, f"The window has {FEW} patients.")
        repeats, patients = window.repeats, window.rows.patients
        share, copied = Share.of(repeats.repeated, patients), Share.of(repeats.copied, patients)
        # With coarse columns, rows coincide by chance: more often as volume grows, or as scores become fewer.
        growth = max(1.0, window.size / window.span.days / self.volume.daily_rows)
        by_volume = 1 - (1 - self.duplicates.value) ** (1.5 * growth)
        by_values = repeats.by_chance + max(0.0, self.duplicates.value - self.coinciding)
        expected = min(1.0, max(by_volume, by_values))
        rises = [(Share(expected, self.duplicates.effective, withheld=False), share), (self.copied, copied)]
        tests = [p_of_rise(before, now) for before, now in rises if now.value > before.value + _DUPLICATES_EXTRA]
        message = f"Rows that repeat another: {share}, against {self.duplicates} in the reference."
        if tests:
            message += " Likely cause: an export loaded twice, or a join that multiplies rows."
        elif share.value > self.duplicates.value + _DUPLICATES_EXTRA:
            message += " With such coarse columns, chance explains that."
        return _check(Cause.DUPLICATES, message, min(tests, default=1.0), broken=bool(tests))

    def _joined_feed(self, mature: Rows, outcome: OutcomeSettings) -> Check | None:
        """The fault, if the table of outcomes or of events has stopped, or has stopped matching."""
        if message := silent_events(mature, outcome):
            return _check(Cause.LABELS, message, 0.0, broken=True)
        before, key = self.unmatched, _outcomes_key(mature)
        if before is None or (share := _unmatched(mature, key)) is None:
            return None
        # Where no match means no event, fewer matches may be fewer events, unless the table lists nearly everyone.
        lists_all = key == UNLISTED or before.value < UNMATCHED_EXTRA
        p = _p_of_unmatched(mature, key, before, risen=lists_all and share.value - before.value > UNMATCHED_EXTRA)
        message = (
            f"Cases that the outcomes table lacks: {share}, against {before} in the reference. Too many of them, or "
            "too many in a row, for chance. Likely cause: outcomes no longer reach the table, its keys have "
            "changed, or label_delay is too short."
        )
        return _check(Cause.LABELS, message, p, broken=True) if p < STOPPED else None

    def _lull(self, labelled: Rows) -> Check | None:
        """The fault, if these rows' events have stopped while the table's others go on, as one site's may."""
        if self.longest_lull is None or len(run := _longest_run(labelled.labels == 0)) <= self.longest_lull:
            return None
        rows = labelled[run.start : run.stop]
        if rows.time[-1] - rows.time[0] <= LONG_WEEKEND or not enough(rows.patients.count):
            return None
        message = (
            "These patients have a run without events far longer than any in the reference. Likely cause: their "
            "events no longer reach the table, or label_delay is too short."
        )
        return _check(Cause.LABELS, message, 0.0, broken=True)

    def _labels(self, window: Window, outcome: OutcomeSettings, measures: Measures) -> Check:
        mature = window.rows.without_features()[window.mature]
        if outcome.reviews:
            return _check(Cause.LABELS, "Labels come from reviewed samples, so most rows are expected to lack one.")
        if not enough(mature.patients.count):
            return _check(Cause.LABELS, f"{FEW.capitalize()} patients have mature rows.")
        if stopped := self._joined_feed(mature, outcome):
            return stopped
        share = Share.of(~mature.accounted_for, mature.patients)
        message = f"Mature rows without a label: {share}, against {self.unlabelled} in the reference."
        p, broken = p_of_rise(self.unlabelled, share), 1 - share.value < _LABELS_DRIED * (1 - self.unlabelled.value)
        # Early in its follow-up, a window is expected to have next to no events.
        followed = mature[mature.extras[LIMIT] >= outcome.horizon_days] if LIMIT in mature.extras else mature
        if not broken and len(labelled := followed.with_outcomes()):
            if stopped := self._lull(labelled):
                return stopped
            in_season = labelled[~np.isin(month_numbers(labelled.time) % 12, self.off_season)]
            seen, patients = measures.support(labelled), in_season.patients.count
            floor = _EVENTS_VANISHED * self.support / self.labelled_patients * (outcome.blank_label == "negative")
            if broken := patients > 0 and seen / patients <= floor:
                message = "Nearly every patient now has the same outcome, as if a default were written in its place."
                p = p_of_fewer(seen, patients, self.support, self.labelled_patients)
        if broken:
            message += " Likely cause: outcomes no longer reach the export, or label_delay is too short."
        return _check(Cause.LABELS, message, p, broken=broken)
