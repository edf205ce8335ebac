"""Faults in the flow of rows and labels: too few, duplicated, or no longer labelled."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, is_small
from detectors.core.shares import Share
from detectors.data.feed import p_of_fewer, p_of_rise
from monitor.audit.budget import alpha
from monitor.config.outcome import OutcomeSettings
from monitor.config.schedule import PeriodSettings
from monitor.core.periods import Length, Span, period_index, period_of
from monitor.prepare.reader import Window
from monitor.tasks.protocols import Measures

# Causes that alert, but leave the inputs fit to judge by.
LABELS, LOW_VOLUME = "labels", "low_volume"
# Of the quietest period in the reference. Seasons and strikes can halve a service; they rarely take two thirds.
_LOW = 1 / 3
# Below this, what is left cannot stand for the rest.
_COLLAPSED = 1 / 6
_DUPLICATES_EXTRA = 0.05
_LABELS_DRIED = 0.6
# Where a blank means no event, a dead label feed shows only as events vanishing. Elsewhere, all of them must.
_EVENTS_VANISHED = 0.1


def _check(subject: str, cause: str, message: str, p: float, *, broken: bool) -> Check:
    return Check("quality", subject, message, p=p if broken else 1.0, material=broken, details={"cause": cause})


@dataclass(frozen=True)
class Volume:
    """How many rows to expect, going by the reference's own periods."""

    length: Length
    longest_gap: int
    """The most periods in a row without any rows."""
    quiet_rows: int
    quiet_days: int
    rows_a_patient: float
    daily_rows: float

    @classmethod
    def fit(cls, periods: PeriodSettings, reference: Window) -> "Volume":
        rows, spans = reference.rows, periods.reference_periods
        counts = np.bincount(period_index(rows.time, spans), minlength=len(spans)) / reference.share
        days = np.array([span.days for span in spans])
        whole = np.array([span == period_of(span.start, periods.window) for span in spans])
        busy = np.flatnonzero(whole & (counts > 0))
        quietest = busy[[(counts / days)[busy].argmin()]] if len(busy) else np.arange(len(spans))
        return cls(
            length=periods.window,
            longest_gap=max((len(list(run)) for empty, run in groupby(counts[whole] == 0) if empty), default=0),
            quiet_rows=int(counts[quietest].sum()),
            quiet_days=int(days[quietest].sum()),
            rows_a_patient=len(rows) / rows.patients.count,
            daily_rows=float(counts.sum() / days[counts > 0].sum()),
        )

    def _p_of_so_few(self, size: int, days: int) -> float:
        return p_of_fewer(
            round(size / self.rows_a_patient), days, self.quiet_rows / self.rows_a_patient, self.quiet_days
        )

    def has_stopped(self, silent: list[Span]) -> bool:
        """Whether these windows without a row are more than the reference's own gaps, or chance, explain."""
        days = sum(span.days for span in silent)
        return len(silent) > self.longest_gap and self._p_of_so_few(0, days) <= alpha("feed", self.length)

    def check(self, size: int, days: int, *, few: bool) -> Check:
        """`few` says that the rows are of fewer than 11 patients."""
        if not size and self.longest_gap:
            return Check("quality", "volume", "The window has no data. The reference had such gaps too.")
        if days < 7 and self.length != "day":
            return Check("quality", "volume", "The window is too short to judge its volume.")
        usual = self.quiet_rows * days / self.quiet_days
        broken, cause = size < _LOW * usual, "volume" if size < _COLLAPSED * usual else LOW_VOLUME
        amount = f"Rows of fewer than {MIN_PATIENTS} patients" if few else f"{size:,} rows"
        message = f"{amount}, where the quietest part of the reference would give {usual:,.0f}."
        if broken:
            message += " Likely cause: a stopped or filtered export."
        return replace(_check("volume", cause, message, self._p_of_so_few(size, days), broken=broken), withheld=few)


@dataclass(frozen=True)
class FlowWatch:
    """The reference's flow of rows and labels."""

    volume: Volume
    duplicates: Share
    coinciding: float
    """The part of `duplicates` that chance explains."""
    copied: Share
    unlabelled: Share
    support: int
    labelled_patients: int

    @classmethod
    def fit(cls, periods: PeriodSettings, measures: Measures, reference: Window) -> "FlowWatch":
        rows = reference.rows.without_features()
        labelled, duplicates = rows.labelled(), Share.of(reference.repeats.repeated, rows.patients).coarsened()
        return cls(
            Volume.fit(periods, reference),
            duplicates,
            0.0 if duplicates.withheld else round(reference.repeats.by_chance, 2),
            Share.of(reference.repeats.copied, rows.patients).coarsened(),
            Share.of(~rows.has_label[reference.mature], rows.patients[reference.mature]).coarsened(),
            measures.support(labelled),
            labelled.patients.count,
        )

    def checks(self, window: Window, outcome: OutcomeSettings, measures: Measures) -> list[Check]:
        volume = self.volume.check(window.size, window.span.days, few=is_small(window.rows.patients.count))
        return [volume, self._duplicates(window), self._labels(window, outcome, measures)]

    def _duplicates(self, window: Window) -> Check:
        if window.rows.patients.count < MIN_PATIENTS:
            return Check("quality", "duplicates", f"The window has fewer than {MIN_PATIENTS} patients.")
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
        return _check("duplicates", "duplicates", message, min(tests, default=1.0), broken=bool(tests))

    def _labels(self, window: Window, outcome: OutcomeSettings, measures: Measures) -> Check:
        mature = window.rows.without_features()[window.mature]
        if outcome.reviews:
            return Check("quality", LABELS, "Labels come from reviewed samples, so most rows are expected to lack one.")
        if mature.patients.count < MIN_PATIENTS:
            return Check("quality", LABELS, f"Fewer than {MIN_PATIENTS} patients have mature rows.")
        share = Share.of(~mature.has_label, mature.patients)
        message = f"Mature rows without a label: {share}, against {self.unlabelled} in the reference."
        p, broken = p_of_rise(self.unlabelled, share), 1 - share.value < _LABELS_DRIED * (1 - self.unlabelled.value)
        if not broken and len(labelled := mature.labelled()):
            seen, patients = measures.support(labelled), labelled.patients.count
            floor = _EVENTS_VANISHED * self.support / self.labelled_patients * (outcome.blank_label == "negative")
            if broken := seen / patients <= floor:
                message = "Nearly every patient now has the same outcome, as if a default were written in its place."
                p = p_of_fewer(seen, patients, self.support, self.labelled_patients)
        if broken:
            message += " Likely cause: outcomes no longer reach the export, or label_delay is too short."
        return _check(LABELS, LABELS, message, p, broken=broken)
